"""Reads a log once, in pieces, and partitions its rows so that each request's lie together.

What all rows have to agree on is settled on the way: the kinds of the features, the first position, and the
distinct ads, sites, queries, pages and users.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import structs

from adrank.core.cluster import remote_map
from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.core.threads import ahead, thread_map
from adrank.io import checks
from adrank.io.clicklog.spill import Spill
from adrank.io.entities import distinct
from adrank.io.files import Source, raw_pieces, single_sources
from adrank.io.frames import FILE, WIDEST_FIRST, Frame, header_score, read_frame, stacked, understand
from adrank.io.raw import ROW, RawTable
from adrank.io.schema import (
    CLICKS,
    HIERARCHY,
    LOG,
    REPORT_AD_ID,
    REPORT_ID_COLUMNS,
    ColumnKind,
    ReadOptions,
    is_report,
)

# A longer log goes to disk, and is worked on in shards of about this many rows.
SHARD_ROWS = 2_000_000
# This is the number of hash partitions that a long log is split into. A shard is made of several.
PARTITIONS = 256
SCREENED_ROWS = 200_000
REQUEST_COLUMNS = ["site", "query", "page_id", "user_id"]
# This column holds a row's index in the whole log.
LOG_ROW = "__at__"
# This column of the screened rows holds a hash of what the row says.
ROW_HASH = "__hash__"
# This column holds the number of rows in which a variant of an ad appears.
COUNT = "__count__"
# What a log may say about an ad that can change its click rate. Money never does.
_DESCRIBES_AD = ["title", "description", "keywords", "categories", *HIERARCHY]


class _Widened(Exception):
    """A feature column has turned out to be of a wider kind than its first rows were."""


class Spool:
    """Holds a parsed log, in memory or on disk, and hands it out in shards of whole requests.

    Attributes:
        frame: Describes the whole log. It has the columns and the row count, but no rows.
        filled: The columns that have a value in any row.
        is_aggregated: Whether rows are counts of impressions, and not single ones.
        distinct_values: The sorted values of each of `REQUEST_COLUMNS`.
        variants: Each ad with each set of values that the log gives it.
        screened: With `for_screening`, a random part of the rows, with the left-out columns as text.
        written: With `keep_written`, a loader for each piece of the log as it was written.
    """

    distinct_values: dict[str, pl.Series]
    variants: pl.DataFrame
    _lowest_position: int

    def __init__(
        self,
        source: Source,
        reading: ReadOptions,
        *,
        clicks: Source | None = None,
        labelled: bool = True,
        ad_features: frozenset[str] = frozenset(),
        keep_written: bool = False,
        for_screening: bool = False,
    ) -> None:
        """A `--feature` column among `ad_features` is that row's value for the ad; the others are context."""
        self._ad_features = ad_features
        self._keep_written = keep_written
        self._for_screening = for_screening
        optional = [] if labelled and clicks is None else ["click"]
        click_table = None if clicks is None else _ClickTable(read_frame(clicks, CLICKS, reading))
        kinds = dict(reading.kinds)
        while True:
            try:
                options = structs.replace(reading, kinds=dict(kinds))
                self._read(_frames(source, options, optional), click_table, kinds)
                break
            except _Widened:
                say("Reading again, because a column has values of another kind further on")
        if not self.frame.rows:
            raise InputError(f"{self.frame.name}: there are no rows below the header. Export it again.")
        self.first_position = 0 if self._lowest_position == 0 else reading.first_position
        self.notes = click_table.finish(self.frame) if click_table else []
        reports = [file["columns"] for file in self.frame.files if is_report(file["columns"])]
        if any(columns.keys().isdisjoint(REPORT_ID_COLUMNS) for columns in reports):
            self.notes.append(
                f"No column names an ad, campaign or keyword, so all rows are of one ad, {REPORT_AD_ID!r}. "
                "If a column does, name it with --column ad_id=NAME."
            )
        if reports:
            self.notes.append(
                "Platforms hide rare search terms, so these click rates hold for reported terms only."
            )

    def _read(
        self, frames: Iterator[Frame], click_table: _ClickTable | None, kinds: dict[str, ColumnKind]
    ) -> None:
        """Reads the log from its start. If a feature's kind widens, it updates `kinds` and raises."""
        self._reset()
        for frame in ahead(frames):
            for name, kind in frame.features.items():
                known_kind = self.frame.features.get(name, kind)
                if known_kind != kind:
                    kinds[f"log.{name}"] = min(known_kind, kind, key=WIDEST_FIRST.index)
                    raise _Widened
            if click_table:
                click_table.join(frame)
            self._add(frame)
        self.variants = self.variants.sort(pl.exclude(FILE, ROW, COUNT))
        self.distinct_values = {name: values.sort() for name, values in self.distinct_values.items()}

    def _reset(self) -> None:
        self.frame = Frame(
            schema=LOG,
            values=pl.DataFrame(),
            written=pl.DataFrame(),
            files=[],
            features={},
            left_out={},
            set_aside=[],
        )
        self.filled: set[str] = set()
        self.is_aggregated = False
        self.distinct_values = {name: pl.Series(name, dtype=pl.String) for name in REQUEST_COLUMNS}
        self.variants = pl.DataFrame(schema={"ad_id": pl.String})
        self.written: list[Callable[[], pl.DataFrame]] = []
        self.screened = pl.DataFrame()
        self._sampled_one_in = 1
        self._lowest_position = 1
        self._spill = Spill()
        self._in_memory: list[pl.DataFrame] = []
        self._partitions: list[list[Callable[[], pl.DataFrame]]] = [[] for _ in range(PARTITIONS)]

    def _add(self, frame: Frame) -> None:
        """Checks a piece of the log, notes what it holds, and stores its rows."""
        checks.click_is_zero_or_one(frame)
        checks.counted_rows_have_impressions(frame)
        checks.position_is_in_range(frame)
        values = self._extend_frame(frame)
        self._note_columns(values)
        self._note_distinct_values(values)
        self._note_variants(values)
        if self._keep_written:
            self.written.append(self._spill.put(frame.written, on_disk=self.is_long))
        if self._for_screening and (frame.left_out or frame.features):
            self._extend_screened(values, frame)
        self._in_memory.append(values)
        while self.is_long and self._in_memory:
            self._partition(self._in_memory.pop())

    def _extend_screened(self, values: pl.DataFrame, piece: Frame) -> None:
        left_out = piece.written.select(name for name in piece.left_out if name in piece.written)
        left_out = left_out.with_columns(pl.selectors.list(pl.selectors.string()).list.join("|"))
        # Times and durations are screened as numbers.
        left_out = left_out.select(~pl.selectors.nested()).with_columns(pl.selectors.temporal().to_physical())
        rows = values.drop(FILE, ROW, LOG_ROW).with_columns(pl.selectors.list().list.first())
        rows = rows.hstack(left_out.cast(pl.String))
        # A row's hash leaves out its click, and does not depend on where the row stands.
        rows = rows.with_columns(pl.struct(pl.exclude("click")).hash().alias(ROW_HASH))
        is_drawn = pl.col(ROW_HASH) % self._sampled_one_in == 0
        self.screened = pl.concat([self.screened, rows.filter(is_drawn)], how="diagonal_relaxed")
        while self.screened.height > SCREENED_ROWS:
            self._sampled_one_in *= 2
            self.screened = self.screened.filter(pl.col(ROW_HASH) % self._sampled_one_in == 0)

    def _extend_frame(self, piece: Frame) -> pl.DataFrame:
        """Adds a piece to the log's description, and returns its rows numbered within the whole log."""
        whole = self.frame
        known_files = 1 if piece.files[0]["continued"] else 0
        first_file = len(whole.files) - known_files
        values = piece.values.with_columns(pl.col(FILE) + first_file)
        values = values.with_columns(pl.int_range(whole.rows, whole.rows + values.height).alias(LOG_ROW))
        whole.files += piece.files[known_files:]
        whole.set_aside += piece.set_aside
        whole.features |= piece.features
        left_out = whole.left_out | piece.left_out
        whole.left_out = {name: reason for name, reason in left_out.items() if name not in whole.features}
        whole.values = pl.concat([whole.values, values.clear()], how="diagonal")
        whole.written = stacked([whole.written, piece.written.clear()])
        whole.rows += values.height
        return values

    def _note_columns(self, values: pl.DataFrame) -> None:
        self.filled |= {column.name for column in values if column.count()}
        if "impressions" in values:
            counts_impressions = (values["impressions"] != 1).any()
            if counts_impressions or ("click" in values and (values["click"] > 1).any()):
                self.is_aggregated = True
        if "position" in values and values["position"].min() == 0:
            self._lowest_position = 0

    def _note_distinct_values(self, values: pl.DataFrame) -> None:
        def merged(name: str) -> pl.Series:
            return distinct(pl.concat([self.distinct_values[name], values[name]]))

        names = [name for name in REQUEST_COLUMNS if name in values]
        self.distinct_values.update(zip(names, thread_map(merged, names), strict=True))

    def _note_variants(self, values: pl.DataFrame) -> None:
        columns = [name for name in self.ad_columns if name in values]
        first_place = pl.col(FILE, ROW).first()
        variants = values.group_by("ad_id", *columns).agg(first_place, pl.len().cast(pl.Int64).alias(COUNT))
        self.variants = (
            pl.concat([self.variants, variants], how="diagonal")
            .group_by("ad_id", *self.ad_columns)
            .agg(first_place, pl.col(COUNT).sum())
        )

    @property
    def is_long(self) -> bool:
        """Says whether the log is too long for one shard, and so is kept on disk."""
        return self.frame.rows > SHARD_ROWS

    @property
    def ad_columns(self) -> list[str]:
        """Lists the log's columns that describe the ad, and not the request or its context."""
        features = self._ad_features & self.frame.features.keys()
        return [name for name in self.frame.values.columns if name in _DESCRIBES_AD or name in features]

    def _partition(self, values: pl.DataFrame) -> None:
        """Writes rows to disk, partitioned by a hash of their request."""
        # Rows without a request go by what they say, so that repeats meet.
        content = pl.selectors.by_name("ad_id", "time", *REQUEST_COLUMNS, require_all=False)
        row_hash = pl.struct(content).hash()
        if "request_id" in values:
            request_id = pl.col("request_id")
            row_hash = pl.when(request_id.is_not_null()).then(request_id.hash()).otherwise(row_hash)
        values = values.with_columns(__partition__=row_hash % PARTITIONS)
        parts = values.partition_by("__partition__", include_key=False, as_dict=True)
        loaders = thread_map(self._spill.put, parts.values())
        for (partition,), load in zip(parts, loaders, strict=True):
            self._partitions[partition].append(load)

    def shard_count(self) -> int:
        return min(math.ceil(self.frame.rows / SHARD_ROWS), PARTITIONS)

    def shards(self, count: int | None = None) -> Iterator[Frame]:
        """Yields the log in shards of whole requests. Each shard is a random sample of the log."""
        count = count or self.shard_count()
        for number in range(count):
            loaders = [load for partition in self._partitions[number::count] for load in partition]
            parts = self._in_memory or thread_map(lambda load: load(), loaders)
            values = pl.concat([self.frame.values, *parts], how="diagonal", rechunk=self.is_long)
            if values.height:
                yield replace(self.frame, values=values.sort(LOG_ROW) if self.is_long else values)


def _frames(source: Source, reading: ReadOptions, optional: list[str]) -> Iterator[Frame]:
    """Parses a log in pieces. With a cluster, its workers read the files."""
    sources = single_sources(source)
    if not sources:
        raise InputError("No log file was given. Name at least one.")
    if all(isinstance(single_source, str | Path) for single_source in sources):
        frames_by_file = remote_map(partial(_all_frames, reading=reading, optional=optional), sources)
        if frames_by_file is not None:
            return chain.from_iterable(frames_by_file)
    return _local_frames(sources, reading, optional)


def _all_frames(source: Any, reading: ReadOptions, optional: list[str]) -> list[Frame]:
    return list(_local_frames([source], reading, optional))


def _local_frames(sources: list[Any], reading: ReadOptions, optional: list[str]) -> Iterator[Frame]:
    """Yields frames of about half a shard at most. Small files are parsed together."""
    max_rows = SHARD_ROWS // 2
    score = partial(header_score, [LOG], reading)
    tables: list[RawTable] = []
    rows = 0
    for table in raw_pieces(sources, LOG.name, score, reading.encoding, max_rows):
        if tables and (table.continued or rows + table.frame.height > max_rows):
            yield understand(tables, LOG, reading, optional, may_be_empty=True)
            tables = []
            rows = 0
        tables.append(table)
        rows += table.frame.height
    yield understand(tables, LOG, reading, optional, may_be_empty=True)


class _ClickTable:
    """Joins clicks that came in a table of their own to the log, by request and ad."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.pairs = _request_ad_pairs(frame)
        if "click" in frame.values:
            self.is_click = frame.values["click"].fill_null(1) > 0
        else:
            self.is_click = self.pairs.is_not_null()
        self.unmatched = self.is_click

    def join(self, log: Frame) -> None:
        """Sets the click column of a piece of the log."""
        if "request_id" not in log.values:
            raise InputError(
                f"{log.name}: --clicks joins on request_id, which it lacks. "
                "Name it with --column request_id=NAME."
            )
        shown = _request_ad_pairs(log)
        clicked = shown.is_in(self.pairs.filter(self.is_click).implode())
        self.unmatched = self.unmatched & ~self.pairs.is_in(shown.filter(clicked).implode())
        click = clicked.cast(pl.Int64).alias("click")
        if "click" in log.values:
            click = pl.select(pl.max_horizontal(click, log.values["click"])).to_series()
        log.values = log.values.with_columns(click)
        log.written = log.written.with_columns(click)

    def finish(self, log: Frame) -> list[str]:
        """Adds this table to the log's description, and returns a note on any clicks that matched no row."""
        log.set_aside += self.frame.set_aside
        log.files[0]["headers"] = log.files[0]["headers"] + self.frame.headers
        note = checks.clicks_without_impression(self.frame, self.unmatched)
        return [note] if note else []


def _request_ad_pairs(frame: Frame) -> pl.Series:
    return frame.values.select(pl.struct("request_id", "ad_id")).to_series()

"""Reads a log once, in pieces, and deals its rows out so that each request's lie together.

What all rows have to agree on is settled on the way: the kinds of the features, the first position, and the
distinct ads, sites, queries, pages and users.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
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
from adrank.io.schema import CLICKS, HIERARCHY, LOG, ColumnKind, ReadOptions, is_report

# A longer log goes to disk, and is worked on in shards of about this many rows.
SHARD_ROWS = 2_000_000
HANDS = 256
OF_REQUEST = ["site", "query", "page_id", "user_id"]
AT, COUNT = "__at__", "__count__"
# What a log may say about an ad that can change its click rate. Money never does.
_DESCRIBES_AD = ["title", "description", "keywords", "categories", *HIERARCHY]


class _Widened(Exception):
    """A feature column has turned out to be of a wider kind than its first rows were."""


class Spool:
    def __init__(
        self,
        source: Source,
        reading: ReadOptions,
        *,
        clicks: Source | None = None,
        labelled: bool = True,
        ad_features: frozenset[str] = frozenset(),
        keep_written: bool = False,
    ) -> None:
        """A `--feature` column among `ad_features` is that row's value for the ad; the others are context."""
        self._ad_features, self._keep_written = ad_features, keep_written
        optional = [] if labelled and clicks is None else ["click"]
        joining = None if clicks is None else _Clicks(read_frame(clicks, CLICKS, reading))
        kinds = dict(reading.kinds)
        while True:
            try:
                self._read(
                    _frames(source, structs.replace(reading, kinds=dict(kinds)), optional), joining, kinds
                )
                break
            except _Widened:
                say("Reading again, because a column has values of another kind further on")
        if not self.frame.rows:
            raise InputError(f"{self.frame.name}: there are no rows below the header. Export it again.")
        self.first_position = 0 if self._lowest_position == 0 else reading.first_position
        self.notes = joining.close(self.frame) if joining else []
        if any(is_report(file["columns"]) for file in self.frame.files):
            self.notes.append(
                "Platforms hide rare search terms, so these click rates hold for reported terms only."
            )

    def _read(self, frames: Iterator[Frame], joining: _Clicks | None, kinds: dict[str, ColumnKind]) -> None:
        self.frame = Frame(
            LOG, pl.DataFrame(), pl.DataFrame(), [], {}, {}, []
        )  # describes it, and has no rows
        self.filled: set[str] = set()
        self.counted, self._lowest_position = False, 1
        self.names = {name: pl.Series(name, dtype=pl.String) for name in OF_REQUEST}
        self.variants = pl.DataFrame(
            schema={"ad_id": pl.String}
        )  # each ad with each set of values that it has
        self.written: list[Callable[[], pl.DataFrame]] = []
        self._spill, self._held = Spill(), list[pl.DataFrame]()
        self._hands: list[list[Callable[[], pl.DataFrame]]] = [[] for _ in range(HANDS)]
        for frame in ahead(frames):
            for name, kind in frame.features.items():
                if (known := self.frame.features.get(name, kind)) != kind:
                    kinds[f"log.{name}"] = min(known, kind, key=WIDEST_FIRST.index)
                    raise _Widened
            if joining:
                joining.join(frame)
            self._note(frame)
        self.variants = self.variants.sort(pl.exclude(FILE, ROW, COUNT))
        self.names = {name: names.sort() for name, names in self.names.items()}

    def _note(self, frame: Frame) -> None:
        checks.click_is_zero_or_one(frame)
        checks.counted_rows_have_impressions(frame)
        checks.position_is_in_range(frame)
        whole = self.frame
        goes_on = frame.files[0]["continued"]
        values = frame.values.with_columns(pl.col(FILE) + (len(whole.files) - goes_on))
        values = values.with_columns(pl.int_range(whole.rows, whole.rows + values.height).alias(AT))
        whole.files += frame.files[goes_on:]
        whole.set_aside += frame.set_aside
        whole.features |= frame.features
        whole.left_out = {
            name: why for name, why in (whole.left_out | frame.left_out).items() if name not in whole.features
        }
        whole.values = pl.concat([whole.values, values.clear()], how="diagonal")
        whole.written = stacked([whole.written, frame.written.clear()])
        whole.rows += values.height
        self.filled |= {column.name for column in values if column.count()}
        if "impressions" in values:
            self.counted |= bool(
                (values["impressions"] != 1).any() or ("click" in values and (values["click"] > 1).any())
            )
        if "position" in values and values["position"].min() == 0:
            self._lowest_position = 0
        names = [name for name in OF_REQUEST if name in values]
        self.names.update(
            zip(
                names,
                thread_map(lambda name: distinct(pl.concat([self.names[name], values[name]])), names),
                strict=True,
            )
        )
        described = ["ad_id", *(name for name in self.of_ad if name in values)]
        seen = values.group_by(described).agg(pl.col(FILE, ROW).first(), pl.len().cast(pl.Int64).alias(COUNT))
        self.variants = (
            pl.concat([self.variants, seen], how="diagonal")
            .group_by("ad_id", *self.of_ad)
            .agg(pl.col(FILE, ROW).first(), pl.col(COUNT).sum())
        )
        if self._keep_written:
            self.written.append(self._spill.put(frame.written, self.is_long))
        self._held.append(values)
        while self.is_long and self._held:
            self._deal(self._held.pop())

    @property
    def is_long(self) -> bool:
        return self.frame.rows > SHARD_ROWS

    @property
    def of_ad(self) -> list[str]:
        features = self._ad_features & self.frame.features.keys()
        return [name for name in self.frame.values.columns if name in _DESCRIBES_AD or name in features]

    def _deal(self, values: pl.DataFrame) -> None:
        # Rows without a request are dealt by what they say, so that repeats meet.
        alone = pl.struct(pl.selectors.by_name("ad_id", "time", *OF_REQUEST, require_all=False)).hash()
        lot = (
            pl.when(pl.col("request_id").is_not_null()).then(pl.col("request_id").hash()).otherwise(alone)
            if "request_id" in values
            else alone
        )
        hands = values.with_columns(__hand__=lot % HANDS).partition_by(
            "__hand__", include_key=False, as_dict=True
        )
        for (hand,), stored in zip(hands, thread_map(self._spill.put, hands.values()), strict=True):
            self._hands[hand].append(stored)

    def shard_count(self) -> int:
        return min(-(-self.frame.rows // SHARD_ROWS), HANDS)

    def shards(self, count: int | None = None) -> Iterator[Frame]:
        """Whole requests. Each shard is a random sample of the log."""
        count = count or self.shard_count()
        for number in range(count):
            stored = [get for hand in self._hands[number::count] for get in hand]
            parts = self._held or thread_map(lambda get: get(), stored)
            values = pl.concat([self.frame.values, *parts], how="diagonal", rechunk=self.is_long)
            if values.height:
                yield replace(self.frame, values=values.sort(AT) if self.is_long else values)


def _frames(source: Source, reading: ReadOptions, optional: list[str]) -> Iterator[Frame]:
    """With a cluster, its workers read the files."""
    sources = single_sources(source)
    if not sources:
        raise InputError("No log file was given. Name at least one.")
    are_files = all(isinstance(one, str | Path) for one in sources)
    read = (
        remote_map(partial(_all_frames, reading=reading, optional=optional), sources) if are_files else None
    )
    return (
        (frame for frames in read for frame in frames) if read else _local_frames(sources, reading, optional)
    )


def _all_frames(source: Any, reading: ReadOptions, optional: list[str]) -> list[Frame]:
    return list(_local_frames([source], reading, optional))


def _local_frames(sources: list[Any], reading: ReadOptions, optional: list[str]) -> Iterator[Frame]:
    tables: list[RawTable] = []
    rows, pieces = (
        0,
        raw_pieces(
            sources, LOG.name, partial(header_score, [LOG], reading), reading.encoding, SHARD_ROWS // 2
        ),
    )
    for table in pieces:
        if tables and (table.continued or rows + table.frame.height > SHARD_ROWS // 2):
            yield understand(tables, LOG, reading, optional, may_be_empty=True)
            tables, rows = [], 0
        tables.append(table)
        rows += table.frame.height
    yield understand(tables, LOG, reading, optional, may_be_empty=True)


class _Clicks:
    """Clicks that are a table of their own."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.pairs = frame, frame.values.select(pl.struct("request_id", "ad_id")).to_series()
        self.real = (
            frame.values["click"].fill_null(1) > 0 if "click" in frame.values else self.pairs.is_not_null()
        )
        self.stray = self.real

    def join(self, log: Frame) -> None:
        if "request_id" not in log.values:
            raise InputError(
                f"{log.name}: --clicks joins on request_id, which it lacks. "
                "Name it with --column request_id=NAME."
            )
        shown = log.values.select(pl.struct("request_id", "ad_id")).to_series()
        clicked = shown.is_in(self.pairs.filter(self.real).implode())
        self.stray = self.stray & ~self.pairs.is_in(shown.filter(clicked).implode())
        click = clicked.cast(pl.Int64).alias("click")
        if "click" in log.values:
            click = pl.select(pl.max_horizontal(click, log.values["click"])).to_series()
        log.values, log.written = log.values.with_columns(click), log.written.with_columns(click)

    def close(self, log: Frame) -> list[str]:
        """Returns a note on strays."""
        log.set_aside += self.frame.set_aside
        log.files[0]["headers"] = log.files[0]["headers"] + self.frame.headers
        return list(filter(None, [checks.clicks_without_impression(self.frame, self.stray)]))

"""Reads a user's tables and encodes them, once, for whichever models are then fitted."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.keys import KeyIndex
from adrank.core.progress import say
from adrank.core.ragged import INDEX
from adrank.core.table import Table
from adrank.core.threads import both
from adrank.features.documents import ad_document
from adrank.features.encoding import (
    BLANK,
    NOBODY,
    EncodedTables,
    EntityTable,
    Vocabulary,
    query_table,
)
from adrank.features.friends import Friends
from adrank.io import checks
from adrank.io.clicklog.shards import ClickLog
from adrank.io.clicklog.spool import Spool
from adrank.io.clicklog.stream import Stream
from adrank.io.clicklog.watermark import Watermark
from adrank.io.entities import read_entities
from adrank.io.frames import Frame
from adrank.io.rows import table_of
from adrank.io.schema import ADS, PAGES, USERS, ReadOptions, check_names_used
from adrank.io.taxonomy import read_taxonomy
from adrank.models.artifact import ModelArtifact
from adrank.text.terms import Document
from adrank.text.words import Tokeniser
from adrank.training.sources import Sources, from_servers, read_friends
from adrank.training.vocabularies import carry_vocabulary, fit_vocabulary


@dataclass
class TrainingData:
    stream: Stream | None
    frames: list[Frame]
    reading: ReadOptions
    ads: Table  # the inventory: the first rows of `scene.ad`, followed there by NOBODY's
    ads_are_listed: bool
    vocabulary: Vocabulary
    catalogs: dict[str, EntityTable]
    site_names: list[str]
    encoded_tables: EncodedTables
    has_lists: bool
    retrieval: list[str]
    friends: Friends | None

    @property
    def batch(self) -> Batch:
        return self.stream.sample if self.stream else Batch.empty()

    @property
    def timed(self) -> bool:
        return bool(self.stream and self.stream.timed)


def prepare(
    sources: Sources, reading: ReadOptions, old: ModelArtifact | None = None, max_rows: float | None = None
) -> TrainingData:
    """With `old`, in that model's terms and without what it has seen."""
    sources.check()
    say("Reading")
    named, reading = reading, old.reading.changed(reading) if old else reading
    sources, reading, served_pages = from_servers(sources, reading, afresh=not old)
    paths = [] if sources.taxonomy is None else read_taxonomy(sources.taxonomy, reading.encoding)
    given = {"ad": (sources.ads, ADS), "user": (sources.users, USERS), "page": (sources.pages, PAGES)}
    read = {side: read_entities(*pair, reading) for side, pair in given.items() if pair[0] is not None}
    tables, frames = {side: table for side, (table, _) in read.items()}, [frame for _, frame in read.values()]
    if old and "ad" not in tables and old.inventory.listed:
        tables["ad"] = old.inventory.ads
    kinds = reading.kinds | {
        f"{frame.schema.name}.{name}": kind for frame in frames for name, kind in frame.features.items()
    }
    tokeniser, documents, listed = Tokeniser(), dict[str, Document](), "ad" in tables

    def read_the_log() -> Stream | None:
        if sources.log is None:
            return None
        of_ads = {name.removeprefix("ads."): kind for name, kind in kinds.items() if name.startswith("ads.")}
        alike = replace(reading, kinds=kinds | {f"log.{name}": kind for name, kind in of_ads.items()})
        spool = Spool(sources.log, alike, clicks=sources.clicks, ad_features=frozenset(of_ads))
        return Stream(
            ClickLog(spool, sources.negative_rate),
            max_rows,
            (old.seen or Watermark.nothing()) if old else None,
        )

    def read_the_ads() -> None:
        if listed and not old:
            documents["ad"] = ad_document(tables["ad"].stacked(NOBODY), tokeniser)
            KeyIndex.from_keys(tables["ad"].keys[:1])  # The first kernel call loads numba's compiler.

    # One waits on polars and the other on Python, so they overlap.
    stream = both(read_the_log, read_the_ads)[0]
    if stream:
        frames = [stream.logs.frame, *frames]
        kinds |= {f"log.{name}": kind for name, kind in frames[0].features.items()}
        checks.named_features_are_there(frames[0], named.features)
        if stream.rows:
            checks.log_has_clicks_and_skips(frames[0], stream.clicks, stream.impressions)
    headers = [header for frame in frames for header in frame.headers]
    friends = read_friends(sources, reading, stream, headers)
    check_names_used(named, headers)

    ads = _logged_ads(stream, old) if stream and not listed else tables["ad"]
    tables["ad"] = _with_logged_ads(ads.stacked(NOBODY), stream, listed) if stream else ads.stacked(NOBODY)
    kept = {side: catalog for side, catalog in old.catalogs.items() if side not in tables} if old else {}
    indexes = _add_logged_ids(tables, stream, kept, table_of(served_pages))
    tables["query"] = query_table(stream.logs.queries if stream else [""])
    tables["context"] = stream.contexts if stream else BLANK

    say("Encoding %s ads", f"{len(ads):,}")
    if len(tables["ad"]) > len(ads) + len(NOBODY):
        documents.clear()
    if old:
        vocabulary, encoded_tables = carry_vocabulary(old, tables, kept)
    else:
        batch = stream.sample if stream else Batch.empty()
        vocabulary, encoded_tables = fit_vocabulary(tables, batch, tokeniser, documents, sources, paths)
    return TrainingData(
        stream,
        frames,
        replace(reading, kinds=kinds, first_position=stream.logs.spool.first_position if stream else 1),
        ads,
        listed,
        vocabulary,
        {side: EntityTable(index, getattr(encoded_tables, side)) for side, index in indexes.items()},
        tables["site"].ids.tolist(),
        encoded_tables,
        bool(stream and stream.logs.has_lists),
        old.sources if old else list(sources.retrieval),
        friends,
    )


def _lacking(table: Table, known: KeyIndex) -> Table:
    return table.take(np.flatnonzero((known.find(table.keys) < 0) & (table.keys > 0)))


def _logged_ads(stream: Stream, old: ModelArtifact | None) -> Table:
    ads = stream.latest_ads()
    if not old:
        return ads
    ads = ads.stacked(_lacking(old.inventory.ads, KeyIndex.from_keys(ads.keys)))
    return ads.filled_from(old.inventory.ads, old.inventory.catalog.index.find(ads.keys)).in_order()


def _with_logged_ads(ads: Table, stream: Stream, listed: bool) -> Table:
    """Adds the ads that only the log has or that it gives other values, and points the log's rows at them."""
    logged = stream.logs.ads
    rows = KeyIndex.from_keys(ads.keys).find(logged.keys)
    if listed:
        stream.logs.note_missing_ads(rows < 0)
    extra = np.flatnonzero((rows < 0) | bool(logged.labels or logged.numbers))
    added = logged.take(extra)
    added = added.filled_from(ads, rows[extra]) if listed else added
    rows[extra] = len(ads) + np.arange(len(extra))
    stream.renumber("ad", rows.astype(INDEX))
    return ads.stacked(added) if len(extra) else ads


def _add_logged_ids(
    tables: dict[str, Table], stream: Stream | None, kept: dict[str, EntityTable], served_pages: Table
) -> dict[str, KeyIndex]:
    """Completes the tables of users, pages and sites, and points the log's requests at their rows."""
    indexes, logs = {}, stream and stream.logs
    for side, ids in zip(
        ("user", "page", "site"),
        (logs.user_ids, logs.page_ids, logs.sites) if logs else ([],) * 3,
        strict=True,
    ):
        table, logged = tables.get(side, Table.from_ids([])), Table.from_ids(ids)
        index = kept[side].index if side in kept else KeyIndex.from_keys(table.keys)
        for further in [served_pages, logged] if side == "page" else [logged]:
            table, index = table.stacked(_lacking(further, index)), index.extended(further.keys)[0]
        tables[side], indexes[side], rows = table.stacked(NOBODY), index, index.find(logged.keys)
        if stream:
            stream.renumber(side, np.where(rows < 0, len(index), rows).astype(INDEX))
    return indexes

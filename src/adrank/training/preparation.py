"""Reads a user's tables and encodes them, once, for whichever models are then fitted."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from adrank.data import checks
from adrank.data.batch import Batch
from adrank.data.entities import read_entities
from adrank.data.frames import Frame
from adrank.data.keys import KeyIndex
from adrank.data.log import Logs
from adrank.data.ragged import INDEX
from adrank.data.rows import table_of
from adrank.data.schema import ADS, PAGES, USERS, Reading, check_names_used
from adrank.data.seen import Seen
from adrank.data.spool import Spool
from adrank.data.stream import Stream
from adrank.data.table import Table
from adrank.data.taxonomy import read_taxonomy
from adrank.features.documents import ad_document
from adrank.features.encoding import (
    BLANK,
    NOBODY,
    Catalog,
    Scene,
    Vocabulary,
    query_table,
)
from adrank.features.friends import Friends
from adrank.model.content import Content
from adrank.runtime.progress import say
from adrank.runtime.threads import both
from adrank.text.terms import Document
from adrank.text.words import Tokeniser
from adrank.training.sources import Sources, from_servers, read_friends
from adrank.training.vocabularies import carry_vocabulary, fit_vocabulary


@dataclass
class Prepared:
    stream: Stream | None
    frames: list[Frame]
    reading: Reading
    ads: Table  # the inventory: the first rows of `scene.ad`, followed there by NOBODY's
    ads_are_listed: bool
    vocabulary: Vocabulary
    catalogs: dict[str, Catalog]
    site_names: list[str]
    scene: Scene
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
    sources: Sources, reading: Reading, old: Content | None = None, most_rows: float | None = None
) -> Prepared:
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
            Logs(spool, sources.negative_rate), most_rows, (old.seen or Seen.nothing()) if old else None
        )

    def read_the_ads() -> None:
        if listed and not old:
            documents["ad"] = ad_document(tables["ad"].stacked(NOBODY), tokeniser)
            KeyIndex.of(tables["ad"].keys[:1])  # The first kernel call loads numba's compiler.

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
        vocabulary, scene = carry_vocabulary(old, tables, kept)
    else:
        batch = stream.sample if stream else Batch.empty()
        vocabulary, scene = fit_vocabulary(tables, batch, tokeniser, documents, sources, paths)
    return Prepared(
        stream,
        frames,
        replace(reading, kinds=kinds, first_position=stream.logs.spool.first_position if stream else 1),
        ads,
        listed,
        vocabulary,
        {side: Catalog(index, getattr(scene, side)) for side, index in indexes.items()},
        tables["site"].ids.tolist(),
        scene,
        bool(stream and stream.logs.has_lists),
        old.sources if old else list(sources.retrieval),
        friends,
    )


def _lacking(table: Table, known: KeyIndex) -> Table:
    return table.take(np.flatnonzero((known.find(table.keys) < 0) & (table.keys > 0)))


def _logged_ads(stream: Stream, old: Content | None) -> Table:
    ads = stream.latest_ads()
    if not old:
        return ads
    ads = ads.stacked(_lacking(old.inventory.ads, KeyIndex.of(ads.keys)))
    return ads.filled_from(old.inventory.ads, old.inventory.catalog.index.find(ads.keys)).in_order()


def _with_logged_ads(ads: Table, stream: Stream, listed: bool) -> Table:
    """Adds the ads that only the log has or that it gives other values, and points the log's rows at them."""
    logged = stream.logs.ads
    rows = KeyIndex.of(ads.keys).find(logged.keys)
    if listed:
        stream.logs.note_missing_ads(rows < 0)
    extra = np.flatnonzero((rows < 0) | bool(logged.labels or logged.numbers))
    added = logged.take(extra)
    added = added.filled_from(ads, rows[extra]) if listed else added
    rows[extra] = len(ads) + np.arange(len(extra))
    stream.renumber("ad", rows.astype(INDEX))
    return ads.stacked(added) if len(extra) else ads


def _add_logged_ids(
    tables: dict[str, Table], stream: Stream | None, kept: dict[str, Catalog], served_pages: Table
) -> dict[str, KeyIndex]:
    """Completes the tables of users, pages and sites, and points the log's requests at their rows."""
    indexes, logs = {}, stream and stream.logs
    for side, ids in zip(
        ("user", "page", "site"),
        (logs.user_ids, logs.page_ids, logs.sites) if logs else ([],) * 3,
        strict=True,
    ):
        table, logged = tables.get(side, Table.of([])), Table.of(ids)
        index = kept[side].index if side in kept else KeyIndex.of(table.keys)
        for further in [served_pages, logged] if side == "page" else [logged]:
            table, index = table.stacked(_lacking(further, index)), index.extended(further.keys)[0]
        tables[side], indexes[side], rows = table.stacked(NOBODY), index, index.find(logged.keys)
        if stream:
            stream.renumber(side, np.where(rows < 0, len(index), rows).astype(INDEX))
    return indexes

"""Reads a user's tables and encodes them, once, for whichever models are then fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.keys import KeyIndex
from adrank.core.progress import say
from adrank.core.ragged import INDEX
from adrank.core.table import Table
from adrank.core.threads import both
from adrank.features.documents import ad_document
from adrank.features.encoded import BLANK, NOBODY, EncodedTables, EntityTable
from adrank.features.encoding import Vocabulary, query_table
from adrank.features.friends import Friends
from adrank.io import checks
from adrank.io.clicklog.shards import ClickLog
from adrank.io.clicklog.spool import Spool
from adrank.io.clicklog.stream import Stream
from adrank.io.clicklog.watermark import Watermark
from adrank.io.entities import read_entities
from adrank.io.frames import Frame
from adrank.io.judgments import read_judgments
from adrank.io.rows import table_of
from adrank.io.schema import ADS, PAGES, USERS, ColumnKind, ReadOptions, check_names_used
from adrank.io.taxonomy import read_taxonomy
from adrank.models.artifact import ModelArtifact, RetrievalSettings
from adrank.text.terms import Document
from adrank.text.words import Tokeniser
from adrank.training.relevance import refit_relevance
from adrank.training.sources import Sources, from_servers, read_friends
from adrank.training.vocabularies import carry_vocabulary, fit_vocabulary


@dataclass
class TrainingData:
    """Holds the log and the encoded tables that models are fitted on."""

    stream: Stream | None  # None without a click log
    frames: list[Frame]
    reading: ReadOptions
    ads: Table  # the inventory: the first rows of `encoded_tables.ad`, followed there by NOBODY's
    ads_are_listed: bool  # whether they come from a table of ads, and not from the log
    vocabulary: Vocabulary
    entities: dict[str, EntityTable]
    site_names: list[str]
    encoded_tables: EncodedTables
    has_lists: bool
    retrieval: RetrievalSettings
    relevance_fit: dict[str, Any] | None  # what judgments taught the relevance model
    friends: Friends | None

    @property
    def batch(self) -> Batch:
        """Returns the sample of the log to fit on, which is empty without a log."""
        return self.stream.sample if self.stream else Batch.empty()

    @property
    def timed(self) -> bool:
        return bool(self.stream and self.stream.timed)


def prepare(
    sources: Sources, reading: ReadOptions, old: ModelArtifact | None = None, max_rows: float | None = None
) -> TrainingData:
    """Reads and encodes all the sources. The sample of the log has about `max_rows` rows at most.

    To update a model, give it as `old`: its vocabulary is kept, and the requests it has seen are left out.
    """
    sources.check()
    say("Reading")
    user_options = reading
    if old:
        reading = old.read_options.changed(reading)
    sources, reading, served = from_servers(sources, reading, afresh=not old)
    category_paths = [] if sources.taxonomy is None else read_taxonomy(sources.taxonomy, reading.encoding)
    tables, frames = _read_entity_tables(sources, reading)
    if old and "ad" not in tables and old.inventory.listed:
        tables["ad"] = old.inventory.ads
    ads_are_listed = "ad" in tables
    kinds = dict(reading.kinds)
    for frame in frames:
        kinds |= _feature_kinds(frame)

    tokeniser = Tokeniser()
    documents: dict[str, Document] = {}

    def tokenise_ads() -> None:
        if ads_are_listed and not old:
            documents["ad"] = ad_document(tables["ad"].stacked(NOBODY), tokeniser, sources.language)
            KeyIndex.from_keys(tables["ad"].keys[:1])  # The first kernel call loads numba's compiler.

    # One waits on polars and the other on Python, so they overlap.
    log_options = served.options(replace(reading, kinds=kinds))
    stream, _ = both(lambda: _read_log(sources, log_options, old, max_rows), tokenise_ads)
    if stream:
        log_frame = stream.logs.frame
        frames = [log_frame, *frames]
        kinds |= _feature_kinds(log_frame)
        checks.named_features_are_there(log_frame, user_options.features)
        # A few new rows may well have no click.
        if stream.rows and not old:
            checks.log_has_clicks_and_skips(log_frame, stream.clicks, stream.impressions)
    judgments = (
        None
        if sources.judgments is None
        else read_judgments(sources.judgments, reading, sources.relevant_from)
    )
    headers = [header for frame in frames for header in frame.headers] + (
        judgments.headers if judgments else []
    )
    friends = read_friends(sources, reading, stream, headers)
    check_names_used(user_options, headers)

    ads = _logged_ads(stream, old) if stream and not ads_are_listed else tables["ad"]
    tables["ad"] = ads.stacked(NOBODY)
    if stream:
        tables["ad"] = _with_logged_ads(tables["ad"], stream, ads_are_listed)
    old_entities = old.entities if old else {}
    kept_entities = {side: table for side, table in old_entities.items() if side not in tables}
    indexes = _add_logged_ids(tables, stream, kept_entities, table_of(served.pages))
    tables["query"] = query_table(stream.logs.queries if stream else [""])
    tables["context"] = stream.contexts if stream else BLANK

    say("Encoding %s ads", f"{len(ads):,}")
    if len(tables["ad"]) > len(ads) + len(NOBODY):
        # The log added rows, so the ads must be tokenised again.
        documents.clear()
    if old:
        vocabulary, encoded_tables = carry_vocabulary(old, tables, kept_entities)
    else:
        batch = stream.sample if stream else Batch.empty()
        vocabulary, encoded_tables = fit_vocabulary(
            tables, batch, tokeniser, documents, sources, category_paths
        )
    relevance_fit = None
    if judgments:
        inventory_rows = encoded_tables.ad.head(len(ads) + len(NOBODY))
        vocabulary.relevance, relevance_fit = refit_relevance(vocabulary, ads, inventory_rows, judgments)
    first_position = stream.logs.spool.first_position if stream else 1
    entities = {
        side: EntityTable(index=index, encoded=getattr(encoded_tables, side))
        for side, index in indexes.items()
    }
    return TrainingData(
        stream=stream,
        frames=frames,
        reading=replace(reading, kinds=kinds, first_position=first_position),
        ads=ads,
        ads_are_listed=ads_are_listed,
        vocabulary=vocabulary,
        entities=entities,
        site_names=tables["site"].ids.tolist(),
        encoded_tables=encoded_tables,
        has_lists=bool(stream and stream.logs.has_lists),
        retrieval=old.retrieval if old else RetrievalSettings(list(sources.retrieval), sources.language),
        relevance_fit=relevance_fit,
        friends=friends,
    )


def _read_entity_tables(sources: Sources, reading: ReadOptions) -> tuple[dict[str, Table], list[Frame]]:
    """Reads any tables of ads, users and pages. Returns the tables by side, and their frames."""
    tables = {}
    frames = []
    for side, source, schema in (
        ("ad", sources.ads, ADS),
        ("user", sources.users, USERS),
        ("page", sources.pages, PAGES),
    ):
        if isinstance(source, Table):
            tables[side] = source
        elif source is not None:
            tables[side], frame = read_entities(source, schema, reading)
            frames.append(frame)
    return tables, frames


def _feature_kinds(frame: Frame) -> dict[str, ColumnKind]:
    """Returns the kinds of a frame's features, under names such as `ads.price`."""
    return {f"{frame.schema.name}.{name}": kind for name, kind in frame.features.items()}


def _read_log(
    sources: Sources, reading: ReadOptions, old: ModelArtifact | None, max_rows: float | None
) -> Stream | None:
    if sources.log is None:
        return None
    # A feature that the ads table has too must be of the same kind in the log.
    ad_kinds = {
        name.removeprefix("ads."): kind for name, kind in reading.kinds.items() if name.startswith("ads.")
    }
    log_kinds = {f"log.{name}": kind for name, kind in ad_kinds.items()}
    reading = replace(reading, kinds=reading.kinds | log_kinds)
    spool = Spool(
        sources.log, reading, clicks=sources.clicks, ad_features=frozenset(ad_kinds), for_screening=not old
    )
    watermark = None
    if old:
        watermark = old.watermark or Watermark.nothing()
    return Stream(ClickLog(spool, sources.negative_rate), max_rows, watermark)


def _unknown_rows(table: Table, known: KeyIndex) -> Table:
    """Returns the rows whose id is neither in `known` nor blank."""
    is_unknown = known.find(table.keys) < 0
    return table.take(np.flatnonzero(is_unknown & (table.keys > 0)))


def _logged_ads(stream: Stream, old: ModelArtifact | None) -> Table:
    """Builds the inventory from the log and the old model, for when there is no table of ads."""
    ads = stream.latest_ads()
    if not old:
        return ads
    inventory = old.inventory
    ads = ads.stacked(_unknown_rows(inventory.ads, KeyIndex.from_keys(ads.keys)))
    return ads.filled_from(inventory.ads, inventory.entities.index.find(ads.keys)).in_order()


def _with_logged_ads(ads: Table, stream: Stream, ads_are_listed: bool) -> Table:
    """Adds the ads that only the log has or that it gives other values, and points the log's rows at them."""
    logged = stream.logs.ads
    rows = KeyIndex.from_keys(ads.keys).find(logged.keys)
    if ads_are_listed:
        stream.logs.note_missing_ads((rows < 0) & (logged.digests() == 0))
    log_describes_ads = bool(logged.labels or logged.numbers)
    to_add = np.flatnonzero((rows < 0) | log_describes_ads)
    added = logged.take(to_add)
    if ads_are_listed:
        added = added.filled_from(ads, rows[to_add])
    rows[to_add] = len(ads) + np.arange(len(to_add))
    stream.renumber("ad", rows.astype(INDEX))
    return ads.stacked(added) if len(to_add) else ads


def _add_logged_ids(
    tables: dict[str, Table],
    stream: Stream | None,
    kept_entities: dict[str, EntityTable],
    served_pages: Table,
) -> dict[str, KeyIndex]:
    """Completes the tables of users, pages and sites, and points the log's requests at their rows.

    Returns the index of each of these sides.
    """
    logged_ids: dict[str, list[str]] = {"user": [], "page": [], "site": []}
    if stream:
        logged_ids = {"user": stream.logs.user_ids, "page": stream.logs.page_ids, "site": stream.logs.sites}
    indexes = {}
    for side, ids in logged_ids.items():
        table = tables.get(side, Table.from_ids([]))
        logged = Table.from_ids(ids)
        index = kept_entities[side].index if side in kept_entities else KeyIndex.from_keys(table.keys)
        additions = [served_pages, logged] if side == "page" else [logged]
        for addition in additions:
            table = table.stacked(_unknown_rows(addition, index))
            index, _ = index.extended(addition.keys)
        tables[side] = table.stacked(NOBODY)
        indexes[side] = index
        if stream:
            rows = index.find(logged.keys)
            nobody_row = len(index)
            stream.renumber(side, np.where(rows < 0, nobody_row, rows).astype(INDEX))
    return indexes

"""Reads a user's tables and encodes them, once, for whichever models are then fitted."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from adrank.data import checks
from adrank.data.batch import Batch
from adrank.data.entities import read_entities
from adrank.data.files import Source
from adrank.data.frames import Frame
from adrank.data.keys import KeyIndex, keys_of
from adrank.data.log import Log, read_log
from adrank.data.network import Numbering, read_edges
from adrank.data.ragged import INDEX
from adrank.data.rows import Row, table_of
from adrank.data.schema import ADS, PAGES, USERS, Reading, check_names_used, plain_name
from adrank.data.table import Table
from adrank.data.taxonomy import read_taxonomy
from adrank.features.categories import fit_families
from adrank.features.documents import KeywordFinder, ad_document, page_document
from adrank.features.encoding import (
    BLANK,
    NOBODY,
    Catalog,
    Encoder,
    Scene,
    Vocabulary,
    query_table,
)
from adrank.features.friends import Friends
from adrank.features.relevance import DEFAULT_SOURCES, SOURCES
from adrank.keywords.extractor import Demand, Extractor
from adrank.model.served import live_ads, serving_model
from adrank.runtime.errors import InputError
from adrank.runtime.progress import say, warn
from adrank.runtime.threads import both, thread_map
from adrank.social.network import graph_of
from adrank.store.history import states_among, with_served
from adrank.text.embeddings import Embeddings
from adrank.text.language import Language
from adrank.text.pages import page_texts
from adrank.text.terms import Document
from adrank.text.words import Tokeniser


@dataclass
class Sources:
    log: Source | None = None
    ads: Source | None = None
    users: Source | None = None
    pages: Source | None = None
    clicks: Source | None = None
    negative_rate: float = 1.0
    retrieval: Sequence[str] = tuple(DEFAULT_SOURCES)
    embeddings: str | None = None
    taxonomy: Source | None = None
    extractor: Extractor | str | os.PathLike[str] | None = None
    graph: Source | None = None
    undirected: bool = False


@dataclass
class Prepared:
    log: Log | None
    frames: list[Frame]
    reading: Reading
    ads: Table  # the inventory: the first rows of `scene.ad`, followed there by NOBODY's
    ads_are_listed: bool
    vocabulary: Vocabulary
    catalogs: dict[str, Catalog]
    site_names: list[str]
    scene: Scene
    batch: Batch
    timed: bool
    has_lists: bool
    retrieval: list[str]
    friends: Friends | None


def prepare(sources: Sources, reading: Reading) -> Prepared:
    if sources.log is None and sources.ads is None:
        raise InputError("There is nothing to train on. Give a click log, a table of ads, or both.")
    retrieval = set(sources.retrieval)
    if not retrieval or retrieval - set(SOURCES) or {"meaning", "topics"} <= retrieval:
        raise InputError(
            f"Retrieval is by {sorted(retrieval)}. Choose from {', '.join(SOURCES)}, "
            "but not both meaning and topics."
        )
    if sources.taxonomy is not None and "meaning" not in retrieval:
        raise InputError("A taxonomy is matched by meaning. Add meaning to --retrieval.")
    say("Reading")
    sources, reading, served_pages = _from_servers(sources, reading)
    paths = [] if sources.taxonomy is None else read_taxonomy(sources.taxonomy, reading.encoding)
    given = {"ad": (sources.ads, ADS), "user": (sources.users, USERS), "page": (sources.pages, PAGES)}
    read = {side: read_entities(*pair, reading) for side, pair in given.items() if pair[0] is not None}
    tables, frames = {side: table for side, (table, _) in read.items()}, [frame for _, frame in read.values()]
    if served_pages:
        listed, logged = tables.get("page", Table.of([])), table_of(served_pages)
        tables["page"] = listed.stacked(
            logged.take(np.flatnonzero(KeyIndex.of(listed.keys).find(logged.keys) < 0))
        )
    tokeniser, documents = Tokeniser(), dict[str, Document]()

    def read_the_log() -> Log | None:
        if sources.log is None:
            return None
        of_ads = read["ad"][1].features if "ad" in read else {}
        alike = replace(reading, kinds=reading.kinds | {f"log.{name}": kind for name, kind in of_ads.items()})
        return read_log(
            sources.log,
            alike,
            clicks=sources.clicks,
            ad_features=frozenset(of_ads),
            negative_rate=sources.negative_rate,
        )

    def read_the_ads() -> None:
        if "ad" in tables:
            documents["ad"] = ad_document(tables["ad"].stacked(NOBODY), tokeniser)
            KeyIndex.of(tables["ad"].keys[:1])  # The first kernel call loads numba's compiler.

    # One waits on polars and the other on Python, so they overlap.
    log, batch = both(read_the_log, read_the_ads)[0], Batch.empty()
    if log:
        checks.named_features_are_there(log.frame, reading.features)
        checks.log_has_clicks_and_skips(log.frame, log.batch.clicks.sum(), log.batch.weight.sum(dtype=float))
        frames, batch = [log.frame, *frames], replace(log.batch)
    headers = [header for frame in frames for header in frame.headers]
    friends = _friends(sources, reading, log, headers)
    check_names_used(reading, headers)

    ads = log.latest_ads() if log and "ad" not in tables else tables["ad"]
    tables["ad"] = ads.stacked(NOBODY)
    if log:
        tables["ad"], rows = _with_logged_ads(tables["ad"], log, "ad" in read)
        batch.ad = rows[batch.ad]
    indexes = {}
    for side, ids in zip(
        ("user", "page", "site"), (log.user_ids, log.page_ids, log.sites) if log else ([],) * 3, strict=True
    ):
        listed, logged = tables.get(side, Table.of([])), Table.of(ids)
        indexes[side], rows = KeyIndex.of(listed.keys).extended(logged.keys)
        tables[side] = listed.stacked(logged.take(np.flatnonzero(rows >= len(listed)))).stacked(NOBODY)
        setattr(batch, side, np.where(rows < 0, len(indexes[side]), rows).astype(INDEX)[getattr(batch, side)])
    tables["query"], tables["context"] = (
        query_table(log.queries if log else [""]),
        log.contexts if log else BLANK,
    )

    say("Encoding %s ads", f"{len(ads):,}")
    if len(tables["ad"]) > len(ads) + len(NOBODY):
        documents.clear()
    vocabulary, scene = _encode(tables, batch, tokeniser, documents, sources, paths)
    kinds = {f"{frame.schema.name}.{name}": kind for frame in frames for name, kind in frame.features.items()}
    return Prepared(
        log,
        frames,
        replace(reading, kinds=kinds, first_position=log.first_position if log else 1),
        ads,
        "ad" in read,
        vocabulary,
        {side: Catalog(index, getattr(scene, side)) for side, index in indexes.items()},
        tables["site"].ids.tolist(),
        scene,
        batch,
        bool(log and log.timed),
        bool(log and log.has_lists),
        list(sources.retrieval),
        friends,
    )


def _friends(sources: Sources, reading: Reading, log: Log | None, headers: list[str]) -> Friends | None:
    if sources.graph is None:
        return None
    if not (log and log.timed and log.has("user_id")):
        raise InputError(
            "A graph is used for friends' earlier clicks, so it needs a log with user_id and time."
        )
    users = Numbering()
    edges = read_edges(sources.graph, reading, users, headers)
    ids, graph = graph_of(edges, users, sources.undirected)
    index = KeyIndex.of(keys_of(ids))
    if index.find(keys_of(log.user_ids)).max() < 0:
        raise InputError("No user of the log is in the graph. Check that both write ids alike.")
    return Friends.of(index, graph)


def _from_servers(sources: Sources, reading: Reading) -> tuple[Sources, Reading, dict[str, Row]]:
    """A state folder gives a log, pages and, unless others are named, its ads and its model's features."""
    states = states_among(sources.log)
    if not states:
        return sources, reading, {}
    named = bool(reading.features)
    if model := serving_model(states[0]):
        known, kinds = model.content.reading, {table["kind"] for table in model.summary["tables"]}
        own = {name: kind for name, kind in known.kinds.items() if name.startswith("log.") or not sources.ads}
        reading = replace(reading, features=reading.features or known.features, kinds=own)
        for kind in kinds.intersection(["users", "pages"]):
            if getattr(sources, kind) is None:
                warn(
                    "The model that serves had a table of %s. Give --%s, or the new one knows less.",
                    kind,
                    kind,
                )
    log, pages = with_served(sources.log, reading.features)
    if len(log) == 1 and not named:
        reading = replace(
            reading, features=[name for name in reading.features if log[0][plain_name(name)].count()]
        )
    ads = live_ads(states[0]) if sources.ads is None else sources.ads
    return dataclasses.replace(sources, log=log, ads=ads), reading, pages


def _with_logged_ads(ads: Table, log: Log, listed: bool) -> tuple[Table, np.ndarray]:
    """Adds the ads that only the log has or that it gives other values, and says where each of its ads is."""
    rows = KeyIndex.of(ads.keys).find(log.ads.keys)
    if listed:
        log.note_missing_ads(rows < 0)
    extra = np.flatnonzero((rows < 0) | bool(log.ads.labels or log.ads.numbers))
    added = log.ads.take(extra)
    added = added.filled_from(ads, rows[extra]) if listed else added
    rows[extra] = len(ads) + np.arange(len(extra))
    return ads.stacked(added) if len(extra) else ads, rows.astype(INDEX)


def _encode(
    tables: dict[str, Table],
    batch: Batch,
    tokeniser: Tokeniser,
    ready: dict[str, Document],
    sources: Sources,
    paths: list[list[str]],
) -> tuple[Vocabulary, Scene]:
    finder = _keyword_finder(tables, sources) if "keywords" in sources.retrieval else None
    documents = {"ad": ready.get("ad") or ad_document(tables["ad"], tokeniser)}
    documents["page"] = page_document(page_texts(tables["page"]), tokeniser, finder)
    vectors: Embeddings | Literal["topics"] | None = "topics" if "topics" in sources.retrieval else None
    if "meaning" in sources.retrieval and len(documents["ad"].words.keys):
        vectors = Embeddings.load(sources.embeddings)
    language, documents["query"] = Language.fit(
        documents["ad"], documents["page"], tables["query"].ids.tolist(), vectors
    )
    uses = {side: np.bincount(getattr(batch, side), minlength=len(tables[side])) for side in Scene._fields}
    vocabulary = Vocabulary(language, {}, finder)
    read = thread_map(lambda side: vocabulary.read(side, tables[side], documents.get(side)), uses)
    texts = dict(zip(uses, read, strict=True))
    if paths or "categories" in sources.retrieval:
        vocabulary.families = fit_families(tables["ad"], texts["ad"].vectors, paths, language)
    filled = {side: vocabulary.categorised(tables[side], texts[side]) for side in uses}
    for side in uses:
        # A query's category only counts where an ad shares it.
        vocabulary.encoders[side] = Encoder.fit(
            side, (tables if side == "query" else filled)[side], uses[side]
        )
    return vocabulary, Scene(
        *thread_map(lambda side: vocabulary.encoders[side].encode(filled[side], texts[side]), uses)
    )


def _keyword_finder(tables: dict[str, Table], sources: Sources) -> KeywordFinder:
    bid_on, extractor = tables["ad"].labels.get("keywords"), sources.extractor
    # Logs that hide their queries number them.
    queries = [query for query in tables["query"].ids.tolist() if not query.isdigit()]
    demand = Demand.of(bid_on.names.tolist() if bid_on else [], queries)
    return KeywordFinder(
        demand, Extractor.load(extractor) if isinstance(extractor, str | os.PathLike) else extractor
    )

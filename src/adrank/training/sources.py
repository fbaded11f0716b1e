"""Describes what training is given, and adds to it what a server's state folder holds."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from adrank.core.errors import InputError
from adrank.core.keys import KeyIndex, keys_of
from adrank.core.progress import warn
from adrank.events.history import Served, states_among, with_served
from adrank.features.friends import Friends
from adrank.io.clicklog.stream import Stream
from adrank.io.files import Source
from adrank.io.network import Numbering, read_edges
from adrank.io.schema import ReadOptions, plain_name
from adrank.io.state import State
from adrank.keywords.extractor import Extractor
from adrank.models.artifact import DEFAULT_SOURCES, SOURCES
from adrank.models.deployed import live_ads, serving_model
from adrank.social.network import graph_of
from adrank.text.grammar import grammar_of


@dataclass
class Sources:
    """Holds the tables to train on, and the options for how ads are retrieved."""

    log: Source | None = None
    ads: Source | None = None
    users: Source | None = None
    pages: Source | None = None
    clicks: Source | None = None
    negative_rate: float = 1.0
    retrieval: Sequence[str] = DEFAULT_SOURCES
    embeddings: str | None = None
    taxonomy: Source | None = None
    extractor: Extractor | str | os.PathLike[str] | None = None
    graph: Source | None = None
    undirected: bool = False
    language: str | None = None
    judgments: Source | None = None
    relevant_from: float | None = None

    def check(self) -> None:
        """Refuses a combination that cannot work, before anything is read."""
        if self.log is None and self.ads is None:
            raise InputError("There is nothing to train on. Give a click log, a table of ads, or both.")
        retrieval = set(self.retrieval)
        unknown = retrieval - set(SOURCES)
        if not retrieval or unknown or {"meaning", "topics"} <= retrieval:
            raise InputError(
                f"Retrieval is by {sorted(retrieval)}. Choose from {', '.join(SOURCES)}, "
                "but not both meaning and topics."
            )
        if self.language is not None:
            grammar_of(self.language)
        if self.relevant_from is not None and self.judgments is None:
            raise InputError("--relevant-from says which grades are relevant. Give it with --judgments.")
        if self.taxonomy is not None and "meaning" not in retrieval:
            raise InputError("A taxonomy is matched by meaning. Add meaning to --retrieval.")


def read_friends(
    sources: Sources, reading: ReadOptions, stream: Stream | None, headers: list[str]
) -> Friends | None:
    """Reads the social graph, if there is one, and adds its files' headers to `headers`."""
    if sources.graph is None:
        return None
    if not (stream and stream.timed and stream.logs.has("user_id")):
        raise InputError(
            "A graph is used for friends' earlier clicks, so it needs a log with user_id and time."
        )
    users = Numbering()
    edges = read_edges(sources.graph, reading, users, headers)
    ids, graph = graph_of(edges, users, sources.undirected)
    index = KeyIndex.from_keys(keys_of(ids))
    if index.find(keys_of(stream.logs.user_ids)).max() < 0:
        raise InputError("No user of the log is in the graph. Check that both write ids alike.")
    return Friends.from_graph(index, graph)


def from_servers(sources: Sources, reading: ReadOptions, afresh: bool) -> tuple[Sources, ReadOptions, Served]:
    """Reads the state folders among the log's sources, and returns new sources, options and what was read.

    A state folder gives a log, pages and, unless others are named, its ads. When a model is trained `afresh`,
    and not updated, it also gives the features of the model that it serves.
    """
    states = states_among(sources.log)
    if not states:
        return sources, reading, Served(sources.log)
    features_were_named = bool(reading.features)
    if afresh:
        reading = _like_serving_model(states[0], sources, reading)
    served = with_served(sources.log, reading.features)
    if not (features_were_named or served.has_files):
        # An inherited feature that no request sent is dropped, where a named one would be an error.
        filled_features = [name for name in reading.features if plain_name(name) in served.filled]
        reading = replace(reading, features=filled_features)
    ads = live_ads(states[0]) if sources.ads is None else sources.ads
    return dataclasses.replace(sources, log=served.log, ads=ads), reading, served


def _like_serving_model(state: State, sources: Sources, reading: ReadOptions) -> ReadOptions:
    """Takes over the serving model's features, and warns of tables that it had and `sources` lacks."""
    model = serving_model(state)
    if not model:
        return reading
    table_kinds = {table["kind"] for table in model.artifact.summary["tables"]}
    for kind in table_kinds.intersection(["users", "pages"]):
        if getattr(sources, kind) is None:
            warn("The model that serves had a table of %s. Give --%s, or the new one knows less.", kind, kind)
    serving = model.artifact.read_options
    kinds = {
        name: kind for name, kind in serving.kinds.items() if name.startswith("log.") or sources.ads is None
    }
    return replace(reading, features=reading.features or serving.features, kinds=kinds)

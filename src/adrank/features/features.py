"""The list of feature groups, and the one path from a batch to its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.threads import thread_map
from adrank.features.click_graph import ClickGraph
from adrank.features.combinations import Combinations
from adrank.features.crosses import CommonCategories, Crosses
from adrank.features.encoded import LINEAGE, EncodedTables
from adrank.features.encoding import Vocabulary
from adrank.features.exposure import Exposure
from adrank.features.friends import Friends
from adrank.features.group import Block, CountedBatch, FeatureKind
from adrank.features.lexical import LexicalMatch
from adrank.features.match import Match
from adrank.features.profile import Fields, Presence, Text
from adrank.features.relevance import Relevance
from adrank.features.statistics import ClickStatistics, choose_statistics
from adrank.features.user_affinity import PastQueries, UserAffinity

AnyGroup = (
    Match
    | Relevance
    | CommonCategories
    | Crosses
    | ClickStatistics
    | Combinations
    | ClickGraph
    | LexicalMatch
    | UserAffinity
    | PastQueries
    | Friends
    | Presence
    | Text
    | Fields
)


class Columns(NamedTuple):
    dense: np.ndarray  # float32 (columns, rows): those for the linear model first
    blocks: list[tuple[Block, slice]]  # each with its span of the sparse columns


class Features(Struct, dict=True):
    groups: list[AnyGroup]
    exposure: Exposure

    @cached_property
    def kinds(self) -> dict[str, FeatureKind]:
        return {name: kind for group in self.groups for name, kind in group.columns.items()}

    @cached_property
    def linear_count(self) -> int:
        return sum(kind in ("number", "rate") for kind in self.kinds.values())

    @property
    def width(self) -> int:
        return sum(group.width for group in self.groups)

    @cached_property
    def friends(self) -> Friends | None:
        return next((group for group in self.groups if isinstance(group, Friends)), None)

    @cached_property
    def combinations(self) -> Combinations | None:
        return next((group for group in self.groups if isinstance(group, Combinations)), None)

    @cached_property
    def layout(self) -> list[tuple[AnyGroup, slice, slice]]:
        """Each group with its spans of the dense and of the sparse columns."""
        spans = []
        dense = sparse = slice(0, 0)
        for group in self.groups:
            dense = slice(dense.stop, dense.stop + len(group.columns))
            sparse = slice(sparse.stop, sparse.stop + group.width)
            spans.append((group, dense, sparse))
        return spans

    def prior_weights(self) -> np.ndarray:
        """Returns the linear weights before any click: the odds of a click are in proportion to relevance."""
        weights = np.zeros(self.linear_count)
        for group, span, _ in self.layout:
            weights[span] = isinstance(group, Relevance)
        return weights

    def is_ad_id(self) -> np.ndarray:
        """Says for each sparse column whether it stands for an ad's id."""
        is_id = np.zeros(self.width, bool)
        for group, _, span in self.layout:
            if isinstance(group, Fields) and group.side == "ad":
                is_id[span.stop - group.ids : span.stop] = True
        return is_id

    def columns(self, batch: Batch, tables: EncodedTables, spare: int = 0) -> Columns:
        """Computes a batch's features. `spare` columns of zeros follow the dense ones."""
        dense = np.zeros((len(self.kinds) + spare, batch.rows), np.float32)
        blocks = []
        for group, dense_span, sparse_span in self.layout:
            if block := group.fill(batch, tables, dense[dense_span]):
                blocks.append((block, sparse_span))
        return Columns(dense, blocks)

    def counted(self, batch: Batch, tables: EncodedTables, fade: float = 1.0) -> Features:
        """Returns the features after they have counted more of the log."""
        if not batch.rows:
            return self
        exposure, expected = self.exposure.counted(batch, tables.ad.keys)
        past = CountedBatch(batch, tables, batch.clicks, expected, fade)
        return Features(thread_map(lambda group: group.counted(past), self.groups), exposure)

    def with_sampled(self, sample: Batch, tables: EncodedTables) -> Features:
        """Returns the features after their combinations have counted more of the log's sample."""
        group = self.combinations
        return self.with_combinations(group and group.with_rows(sample, tables, self.exposure))

    def with_combinations(self, combinations: Combinations | None) -> Features:
        groups = [
            combinations if combinations and group is self.combinations else group for group in self.groups
        ]
        return Features(groups, self.exposure)


def choose_features(
    vocabulary: Vocabulary,
    batch: Batch,
    tables: EncodedTables,
    extended: bool,
    timed: bool,
    prepared: Sequence[AnyGroup | None] = (),
    rows: int = 0,
) -> Features:
    """Returns the groups that a log of `rows` rows has data for: the paper's, or with `extended` all.

    The `prepared` groups come first.
    """
    groups: list[AnyGroup] = [group for group in prepared if group]
    if batch.rows:
        groups += _groups(vocabulary, _coverage(batch, tables), extended, timed, rows)
    return Features(groups, Exposure.empty(len(tables.site.keys)))


@dataclass
class _Coverage:
    """The sides that a log says something about."""

    present: set[str] = field(default_factory=set)  # also the levels of the ads' lineage
    worded: set[str] = field(default_factory=set)
    categorised: set[str] = field(default_factory=set)
    optional: list[str] = field(default_factory=list)  # present in some requests only


def _coverage(batch: Batch, tables: EncodedTables) -> _Coverage:
    coverage = _Coverage()
    for side, table in tables._asdict().items():
        used = np.bincount(getattr(batch, side), minlength=len(table.keys)) > 0
        if table.keys[used].any() and (side != "site" or used.sum() > 1):
            coverage.present.add(side)
            if side in ("query", "page", "user") and not table.keys[used].all():
                coverage.optional.append(side)
        if np.diff(table.texts.terms.tfidf.offsets)[used].any():
            coverage.worded.add(side)
        if np.diff(table.categories.offsets)[used].any():
            coverage.categorised.add(side)
        for level, keys in zip(LINEAGE, table.lineage[used].T, strict=False):
            if keys.any():
                coverage.present.add(level)
    return coverage


def _groups(
    vocabulary: Vocabulary, log: _Coverage, extended: bool, timed: bool, rows: int
) -> Iterator[AnyGroup]:
    encoders = vocabulary.encoders
    words = len(vocabulary.language.lexicon)
    has_searches = {"query", "ad"} <= log.worded
    for side in ("query", "page"):
        if {side, "ad"} <= log.worded:
            yield Match.for_side(side, words)
            if extended:
                yield Relevance.for_side(side, vocabulary.relevance)
    for side in ("page", "user", "query") if extended else ("page", "user"):
        if {side, "ad"} <= log.categorised:
            yield CommonCategories.for_side(side)
    ad_tags = encoders["ad"].tag_count
    for side in ("user", "context", "page", "site") if extended else ("user", "context"):
        width = encoders[side].tag_count * ad_tags
        if width and (side != "site" or side in log.present):
            yield Crosses(side, ad_tags, title=f"{side} and ad", width=width)
    if extended and has_searches:
        yield LexicalMatch.create()
    if extended and "query" in log.present:
        yield ClickGraph.empty()
    yield ClickStatistics.empty(choose_statistics(log.present, extended, timed))
    if extended and log.optional:
        yield Presence.for_sides(log.optional)
    # The paper's users have interests. Where no table gives them, their history has to.
    if "user" in log.present and (extended or "user" not in log.categorised):
        yield UserAffinity.empty(encoders["ad"], rows)
    if extended and "user" in log.present and has_searches:
        yield PastQueries.empty()
    for side in EncodedTables._fields:
        if side in log.worded:
            yield Text(side, title=side, width=words)
    # These come last, because their dense columns are for trees alone.
    for encoder in encoders.values():
        if encoder.width:
            yield Fields.from_encoder(encoder, extended)

"""The list of feature groups, and the one path from a batch to its columns."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.threads import thread_map
from adrank.features.click_graph import ClickGraph
from adrank.features.crosses import CommonCategories, Crosses
from adrank.features.encoding import LINEAGE, EncodedTables, Vocabulary
from adrank.features.exposure import Exposure
from adrank.features.friends import Friends
from adrank.features.group import Block, CountedBatch, FeatureKind
from adrank.features.lexical import LexicalMatch
from adrank.features.match import Match
from adrank.features.profile import Fields, Presence, Text
from adrank.features.statistics import ClickStatistics, choose_statistics
from adrank.features.user_affinity import PastQueries, UserAffinity

AnyGroup = (
    Match
    | CommonCategories
    | Crosses
    | ClickStatistics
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

    @property
    def friends(self) -> Friends | None:
        return next((group for group in self.groups if isinstance(group, Friends)), None)

    @property
    def matched_sides(self) -> list[str]:
        return [group.side for group in self.groups if isinstance(group, Match)]

    @cached_property
    def layout(self) -> list[tuple[AnyGroup, slice, slice]]:
        """Each group with its spans of the dense and of the sparse columns."""
        spans, dense, sparse = [], 0, 0
        for group in self.groups:
            spans.append(
                (group, slice(dense, dense + len(group.columns)), slice(sparse, sparse + group.width))
            )
            dense, sparse = dense + len(group.columns), sparse + group.width
        return spans

    def is_ad_id(self) -> np.ndarray:
        """For each sparse column."""
        found = np.zeros(self.width, bool)
        for group, _, span in self.layout:
            if isinstance(group, Fields) and group.side == "ad":
                found[span.stop - group.ids : span.stop] = True
        return found

    def columns(self, batch: Batch, tables: EncodedTables, spare: int = 0) -> Columns:
        """`spare` rows of zeros follow the dense columns."""
        dense, blocks = np.zeros((len(self.kinds) + spare, batch.rows), np.float32), []
        for group, dense_span, sparse_span in self.layout:
            if block := group.fill(batch, tables, dense[dense_span]):
                blocks.append((block, sparse_span))
        return Columns(dense, blocks)

    def counted(self, batch: Batch, tables: EncodedTables, fade: float = 1.0) -> Features:
        if not batch.rows:
            return self
        exposure, expected = self.exposure.counted(batch, tables.ad.keys)
        past = CountedBatch(batch, tables, batch.clicks, expected, fade)
        return Features(thread_map(lambda group: group.counted(past), self.groups), exposure)


def choose_features(
    vocabulary: Vocabulary,
    batch: Batch,
    tables: EncodedTables,
    extended: bool,
    timed: bool,
    friends: Friends | None = None,
    rows: int = 0,
) -> Features:
    """The groups that this log has data for: the paper's, or with `extended` all. `rows` is its length."""
    groups = list(_groups(vocabulary, batch, tables, extended, timed, rows)) if batch.rows else []
    return Features([friends, *groups] if friends else groups, Exposure.empty(len(tables.site.keys)))


def _groups(
    vocabulary: Vocabulary, batch: Batch, tables: EncodedTables, extended: bool, timed: bool, rows: int
) -> Iterator[AnyGroup]:
    encoders, words = vocabulary.encoders, len(vocabulary.language.lexicon)
    present, worded, categorised, optional = set(), set(), set(), []
    for side, encoded in tables._asdict().items():
        used = np.bincount(getattr(batch, side), minlength=len(encoded.keys)) > 0
        if encoded.keys[used].any() and (side != "site" or used.sum() > 1):
            present.add(side)
        if side in present & {"query", "page", "user"} and not encoded.keys[used].all():
            optional.append(side)
        if np.diff(encoded.texts.terms.tfidf.offsets)[used].any():
            worded.add(side)
        if np.diff(encoded.categories.offsets)[used].any():
            categorised.add(side)
        present.update(
            name for name, keys in zip(LINEAGE, encoded.lineage[used].T, strict=False) if keys.any()
        )

    yield from (Match.for_side(side, words) for side in ("query", "page") if {side, "ad"} <= worded)
    sides = ("page", "user", "query") if extended else ("page", "user")
    yield from (CommonCategories.for_side(side) for side in sides if {side, "ad"} <= categorised)
    for side in ("user", "context", "page", "site") if extended else ("user", "context"):
        ad_tags = encoders["ad"].tag_count
        if width := encoders[side].tag_count * ad_tags * (side != "site" or side in present):
            yield Crosses(side, ad_tags, title=f"{side} and ad", width=width)
    if extended and {"query", "ad"} <= worded:
        yield LexicalMatch.create()
    if extended and "query" in present:
        yield ClickGraph.empty()
    yield ClickStatistics.empty(choose_statistics(present, extended, timed))
    if extended and optional:
        yield Presence.for_sides(optional)
    # The paper's users have interests. Where no table gives them, their history has to.
    if "user" in present and (extended or "user" not in categorised):
        yield UserAffinity.empty(encoders["ad"], rows)
    if extended and "user" in present and {"query", "ad"} <= worded:
        yield PastQueries.empty()
    yield from (Text(side, title=side, width=words) for side in EncodedTables._fields if side in worded)
    # Last, because their dense columns are for trees alone.
    yield from (Fields.from_encoder(encoder, extended) for encoder in encoders.values() if encoder.width)

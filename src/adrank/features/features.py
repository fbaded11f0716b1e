"""The list of feature groups, and the one path from a batch to its columns."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.data.batch import Batch
from adrank.features.click_graph import ClickGraph
from adrank.features.crosses import CommonCategories, Crosses
from adrank.features.encoding import LINEAGE, Scene, Vocabulary
from adrank.features.exposure import Exposure
from adrank.features.friends import Friends
from adrank.features.group import Block, Kind, Past
from adrank.features.lexical import LexicalMatch
from adrank.features.match import Match
from adrank.features.profile import Fields, Presence, Text
from adrank.features.statistics import ClickStatistics, choose_statistics
from adrank.features.tastes import PastQueries, Tastes
from adrank.runtime.threads import thread_map

AnyGroup = (
    Match
    | CommonCategories
    | Crosses
    | ClickStatistics
    | ClickGraph
    | LexicalMatch
    | Tastes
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
    def kinds(self) -> dict[str, Kind]:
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

    def columns(self, batch: Batch, scene: Scene, spare: int = 0) -> Columns:
        """`spare` rows of zeros follow the dense columns."""
        dense, blocks = np.zeros((len(self.kinds) + spare, batch.rows), np.float32), []
        for group, dense_span, sparse_span in self.layout:
            if block := group.fill(batch, scene, dense[dense_span]):
                blocks.append((block, sparse_span))
        return Columns(dense, blocks)

    def counted(self, batch: Batch, scene: Scene, fade: float = 1.0) -> "Features":
        if not batch.rows:
            return self
        exposure, expected = self.exposure.counted(batch, scene.ad.keys)
        past = Past(batch, scene, batch.clicks, expected, fade)
        return Features(thread_map(lambda group: group.counted(past), self.groups), exposure)


def choose_features(
    vocabulary: Vocabulary,
    batch: Batch,
    scene: Scene,
    extended: bool,
    timed: bool,
    friends: Friends | None = None,
    rows: int = 0,
) -> Features:
    """The groups that this log has data for: the paper's, or with `extended` all. `rows` is its length."""
    groups = list(_groups(vocabulary, batch, scene, extended, timed, rows)) if batch.rows else []
    return Features([friends, *groups] if friends else groups, Exposure.empty(len(scene.site.keys)))


def _groups(
    vocabulary: Vocabulary, batch: Batch, scene: Scene, extended: bool, timed: bool, rows: int
) -> Iterator[AnyGroup]:
    encoders, words = vocabulary.encoders, len(vocabulary.language.lexicon)
    present, worded, categorised, optional = set(), set(), set(), []
    for side, encoded in scene._asdict().items():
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

    yield from (Match.of(side, words) for side in ("query", "page") if {side, "ad"} <= worded)
    sides = ("page", "user", "query") if extended else ("page", "user")
    yield from (CommonCategories.of(side) for side in sides if {side, "ad"} <= categorised)
    for side in ("user", "context", "page", "site") if extended else ("user", "context"):
        ad_tags = encoders["ad"].tag_count
        if width := encoders[side].tag_count * ad_tags * (side != "site" or side in present):
            yield Crosses(side, ad_tags, title=f"{side} and ad", width=width)
    if extended and {"query", "ad"} <= worded:
        yield LexicalMatch.of()
    if extended and "query" in present:
        yield ClickGraph.of()
    yield ClickStatistics.of(choose_statistics(present, extended, timed))
    if extended and optional:
        yield Presence.of(optional)
    # The paper's users have interests. Where no table gives them, their history has to.
    if "user" in present and (extended or "user" not in categorised):
        yield Tastes.of(encoders["ad"], rows)
    if extended and "user" in present and {"query", "ad"} <= worded:
        yield PastQueries.of()
    yield from (Text(side, title=side, width=words) for side in Scene._fields if side in worded)
    # Last, because their dense columns are for trees alone.
    yield from (Fields.of(encoder, extended) for encoder in encoders.values() if encoder.width)

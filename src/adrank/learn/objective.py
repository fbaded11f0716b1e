"""The function that the solver minimises: ½ Σ penalty·(w - centre)² + C·loss over a design.

A pass over the data is split into lanes. A lane is a fixed list of shards, which one thread adds up.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adrank.core.mapped import releasing
from adrank.core.threads import thread_map
from adrank.learn.design import Design, Shard
from adrank.learn.losses import Curvature, Loss, new_curvature
from adrank.learn.passes import forward, gather, scatter, sweep
from adrank.learn.preconditioner import Preconditioner

MAX_LANES = 16
# A lane's private sums cost their length in each pass; it must have this many times more work than that.
WORK_PER_SUM = 24


def _lane_count(work: int, sums: int) -> int:
    """Returns a power of two that depends on the data alone, so any machine adds sums in one order."""
    lanes = 1 if work < 200_000 else 2
    while lanes < MAX_LANES and work > 2 * lanes * max(WORK_PER_SUM * sums, 1_000_000):
        lanes *= 2
    return lanes


def _shard_work(shard: Shard) -> int:
    """Estimates the cost of a pass over a shard, counting a sparse value as 1."""
    return shard.dense.size // 4 + len(shard.by_row.values) + 4 * len(shard.item)


def _balanced_lanes(design: Design) -> list[list[int]]:
    """Deals the shards' numbers out to lanes, the largest shard first and each to the lightest lane."""
    work = np.array([_shard_work(shard) for shard in design.shards])
    count = min(_lane_count(work.sum(), design.width + design.items.rows), len(work))
    lanes: list[list[int]] = [[] for _ in range(count)]
    for index in np.argsort(-work, kind="stable"):
        lightest = min(lanes, key=lambda lane: work[lane].sum())
        lightest.append(index)
    return lanes


def _item_spans(design: Design) -> list[tuple[int, int]]:
    """Cuts the items into one even span for each lane."""
    lanes = _lane_count(len(design.items.values), design.width)
    return list(pairwise(design.items.rows * lane // lanes for lane in range(lanes + 1)))


def _item_scores(design: Design, weights: np.ndarray) -> np.ndarray:
    scores = np.empty(design.items.rows)

    def score_span(span: tuple[int, int]) -> None:
        first, last = span
        gather(design.items, weights, first, last, scores)

    thread_map(score_span, _item_spans(design))
    return scores


def design_scores(design: Design, weights: np.ndarray) -> np.ndarray:
    """Returns the linear score of every row."""
    item_scores = _item_scores(design, weights)

    def score_shard(shard: Shard) -> np.ndarray:
        scores = np.empty(len(shard.item))
        forward(shard, weights, item_scores, 0, len(shard.offsets) - 1, scores)
        return scores

    return np.concatenate(thread_map(releasing(score_shard), design.shards))


class LaneSums(NamedTuple):
    """Holds one lane's part of the loss, and of the gradient or the Hessian product."""

    loss: float
    by_column: np.ndarray
    by_item: np.ndarray  # one coefficient an item, not yet spread over the item's columns


def lane_sums(
    loss: Loss,
    shards: list[Shard],
    states: list[Curvature],
    vector: np.ndarray,
    item_scores: np.ndarray,
    *,
    hessian: bool,
) -> LaneSums:
    """Adds up the shards' gradient at `vector` or, with `hessian`, their Hessian's product with it."""
    by_column = np.zeros(len(vector))
    by_item = np.zeros(len(item_scores))
    losses = [
        releasing(sweep)(loss, shard, state, hessian, vector, item_scores, by_column, by_item)
        for shard, state in zip(shards, states, strict=True)
    ]
    return LaneSums(loss=sum(losses), by_column=by_column, by_item=by_item)


class Objective:
    """Gives the solver the value, gradient and Hessian products of a regularised loss, on threads."""

    def __init__(
        self,
        design: Design,
        loss: Loss,
        C: float,
        penalty: np.ndarray | None = None,
        centre: np.ndarray | float = 0.0,
    ) -> None:
        self.design = design
        self.loss = loss
        self.C = C
        self.penalty = np.ones(design.width) if penalty is None else penalty
        self.centre = centre
        self.states = thread_map(lambda shard: new_curvature(shard, loss), design.shards)
        self.lanes = _balanced_lanes(design)

    def value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Evaluates at `weights`, where `hessian_product` and `preconditioner` work from then on."""
        loss, loss_gradient = self._pass(weights, hessian=False)
        offset = weights - self.centre
        penalty_gradient = self.penalty * offset
        value = self.C * loss + 0.5 * float(penalty_gradient @ offset)
        return value, loss_gradient + penalty_gradient

    def hessian_product(self, vector: np.ndarray) -> np.ndarray:
        _, product = self._pass(vector, hessian=True)
        return product + self.penalty * vector

    def preconditioner(self) -> Preconditioner:
        return Preconditioner(self.design, self.loss, self.states, self.C, self.penalty)

    def _lane_sums(self, vector: np.ndarray, item_scores: np.ndarray, hessian: bool) -> list[LaneSums]:
        def run_lane(lane: list[int]) -> LaneSums:
            shards = [self.design.shards[index] for index in lane]
            states = [self.states[index] for index in lane]
            return lane_sums(self.loss, shards, states, vector, item_scores, hessian=hessian)

        return thread_map(run_lane, self.lanes)

    def _pass(self, vector: np.ndarray, hessian: bool) -> tuple[float, np.ndarray]:
        """Goes over the data once. Returns the loss, and C times its gradient or its Hessian product."""
        design = self.design
        first_lane, *other_lanes = self._lane_sums(vector, _item_scores(design, vector), hessian)
        loss, total, by_item = first_lane
        for lane in other_lanes:
            loss += lane.loss
            total += lane.by_column
            by_item += lane.by_item

        def scatter_items(span: tuple[int, int]) -> np.ndarray:
            first, last = span
            # The first span adds straight to the total, which saves an array.
            out = total if first == 0 else np.zeros(design.width)
            scatter(design.items, by_item, first, last, out)
            return out

        for span_sums in thread_map(scatter_items, _item_spans(design))[1:]:
            total += span_sums
        total *= self.C
        return loss, total

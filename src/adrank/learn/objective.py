"""½ Σ penalty·(w - centre)² + C·loss over a design: its value, gradient and Hessian products."""

from itertools import pairwise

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
    """A power of two that depends on the data alone, so sums are added in one order on any machine."""
    lanes = 1 if work < 200_000 else 2
    while lanes < MAX_LANES and work > 2 * lanes * max(WORK_PER_SUM * sums, 1_000_000):
        lanes *= 2
    return lanes


def _item_spans(design: Design) -> list[tuple[int, int]]:
    lanes = _lane_count(len(design.items.values), design.width)
    return list(pairwise(design.items.rows * lane // lanes for lane in range(lanes + 1)))


def item_scores(design: Design, weights: np.ndarray) -> np.ndarray:
    scores = np.empty(design.items.rows)
    thread_map(lambda span: gather(design.items, weights, span[0], span[1], scores), _item_spans(design))
    return scores


def shard_scores(shard: Shard, weights: np.ndarray, by_item: np.ndarray) -> np.ndarray:
    scores = np.empty(len(shard.item))
    forward(shard, weights, by_item, 0, len(shard.offsets) - 1, scores)
    return scores


def design_scores(design: Design, weights: np.ndarray) -> np.ndarray:
    by_item = item_scores(design, weights)
    return np.concatenate(
        thread_map(releasing(lambda shard: shard_scores(shard, weights, by_item)), design.shards)
    )


# The loss, and the gradient or the Hessian's product: by column, and by item.
Sums = tuple[float, np.ndarray, np.ndarray]


def lane_sums(
    loss: Loss,
    shards: list[Shard],
    states: list[Curvature],
    hessian: bool,
    vector: np.ndarray,
    scores: np.ndarray,
) -> Sums:
    out, by_item = np.zeros(len(vector)), np.zeros(len(scores))
    losses = [
        releasing(sweep)(loss, shard, state, hessian, vector, scores, out, by_item)
        for shard, state in zip(shards, states, strict=True)
    ]
    return sum(losses), out, by_item


class Objective:
    def __init__(
        self,
        design: Design,
        loss: Loss,
        C: float,
        penalty: np.ndarray | None = None,
        centre: np.ndarray | float = 0.0,
    ) -> None:
        self.design, self.loss, self.C, self.centre = design, loss, C, centre
        self.penalty = np.ones(design.width) if penalty is None else penalty
        self.states = thread_map(lambda shard: new_curvature(shard, loss), design.shards)
        work = np.array([s.dense.size // 4 + len(s.by_row.values) + 4 * len(s.item) for s in design.shards])
        count = min(_lane_count(work.sum(), design.width + design.items.rows), len(work))
        self.lanes: list[list[int]] = [[] for _ in range(count)]
        for shard in np.argsort(-work, kind="stable"):
            min(self.lanes, key=lambda lane: work[lane].sum()).append(shard)

    def value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Also moves the point at which `hessian_product` and `preconditioner` work."""
        loss, gradient = self._pass(weights, hessian=False)
        away = weights - self.centre
        pull = self.penalty * away
        return self.C * loss + 0.5 * float(pull @ away), gradient + pull

    def hessian_product(self, vector: np.ndarray) -> np.ndarray:
        return self._pass(vector, hessian=True)[1] + self.penalty * vector

    def preconditioner(self) -> Preconditioner:
        return Preconditioner(self.design, self.loss, self.states, self.C, self.penalty)

    def _lane_sums(self, vector: np.ndarray, scores: np.ndarray, hessian: bool) -> list[Sums]:
        def run(lane: list[int]) -> Sums:
            shards, states = [self.design.shards[at] for at in lane], [self.states[at] for at in lane]
            return lane_sums(self.loss, shards, states, hessian, vector, scores)

        return thread_map(run, self.lanes)

    def _pass(self, vector: np.ndarray, hessian: bool) -> tuple[float, np.ndarray]:
        _, items, width = self.design
        (loss, total, by_item), *others = self._lane_sums(vector, item_scores(self.design, vector), hessian)
        for other in others:
            loss += other[0]
            total += other[1]
            by_item += other[2]

        def run_items(span: tuple[int, int]) -> np.ndarray:
            out = np.zeros(width) if span[0] else total
            scatter(items, by_item, span[0], span[1], out)
            return out

        for out in thread_map(run_items, _item_spans(self.design))[1:]:
            total += out
        total *= self.C
        return loss, total

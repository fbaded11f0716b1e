"""The solver's passes over shards that stay on a cluster's workers. Only weights and sums travel."""

from collections import defaultdict
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from adrank.core.cluster import Cluster, fetched
from adrank.learn.design import Design, Shard
from adrank.learn.losses import Curvature, Loss, new_curvature
from adrank.learn.objective import LaneSums, Objective, lane_sums
from adrank.learn.preconditioner import Preconditioner


class _GradientPass(NamedTuple):
    """Holds a lane's result at one point. The sums are fetched, and the states stay on the worker."""

    sums: LaneSums
    states: list[Curvature]


def _make_lane(*shards: Shard) -> list[Shard]:
    return list(shards)


def _gradient_pass(
    shards: list[Shard], loss: Loss, weights: np.ndarray, item_scores: np.ndarray
) -> _GradientPass:
    states = [new_curvature(shard, loss) for shard in shards]
    sums = lane_sums(loss, shards, states, weights, item_scores, hessian=False)
    return _GradientPass(sums=sums, states=states)


def _hessian_pass(
    shards: list[Shard], loss: Loss, gradient_pass: _GradientPass, vector: np.ndarray, item_scores: np.ndarray
) -> LaneSums:
    return lane_sums(loss, shards, gradient_pass.states, vector, item_scores, hessian=True)


class RemoteObjective(Objective):
    """An objective with one lane on each worker. `futures` are the design's shards on the cluster.

    Each point's curvature is a task's result too, so a worker may die between any two passes.
    """

    def __init__(
        self,
        cluster: Cluster,
        futures: list[Any],
        design: Design,
        loss: Loss,
        C: float,
        penalty: np.ndarray,
        centre: np.ndarray,
    ) -> None:
        super().__init__(design, loss, C, penalty, centre)
        self.cluster = cluster
        holders = cluster.client.who_has(futures)
        by_worker: defaultdict[str, list[Any]] = defaultdict(list)
        for index, future in enumerate(futures):
            # Shards that no worker holds yet are dealt out in turn.
            workers = holders.get(future.key) or [str(index % cluster.workers)]
            by_worker[min(workers)].append(future)
        self.remote_lanes = [cluster.task(_make_lane, *lane) for lane in by_worker.values()]
        self.gradient_passes: list[Any] = []

    def _lane_sums(self, vector: np.ndarray, item_scores: np.ndarray, hessian: bool) -> list[LaneSums]:
        cluster = self.cluster
        lanes = self.remote_lanes
        if hessian:
            futures = [
                cluster.task(_hessian_pass, lane, self.loss, gradient_pass, vector, item_scores)
                for lane, gradient_pass in zip(lanes, self.gradient_passes, strict=True)
            ]
        else:
            self.weights = vector
            self.item_scores = item_scores
            self.gradient_passes = [
                cluster.task(_gradient_pass, lane, self.loss, vector, item_scores) for lane in lanes
            ]
            futures = [cluster.task(attrgetter("sums"), future) for future in self.gradient_passes]
        cluster.rounds += 1
        cluster.bytes_sent += 2 * len(lanes) * (vector.nbytes + item_scores.nbytes)
        return list(map(fetched, futures))

    def preconditioner(self) -> Preconditioner:
        """Builds it locally, once or twice a fit, from the copy of the shards that the trees need anyway."""
        super()._lane_sums(self.weights, self.item_scores, hessian=False)
        return super().preconditioner()

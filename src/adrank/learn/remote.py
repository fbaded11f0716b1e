"""The solver's passes over shards that stay on a cluster's workers. Only weights and sums travel."""

from typing import Any

import numpy as np

from adrank.core.cluster import Cluster, fetched
from adrank.learn.design import Design, Shard
from adrank.learn.losses import Curvature, Loss, new_curvature
from adrank.learn.objective import Objective, Sums, lane_sums
from adrank.learn.preconditioner import Preconditioner


def _gathered(*shards: Shard) -> tuple[Shard, ...]:
    return shards


def _at_point(
    shards: list[Shard], loss: Loss, weights: np.ndarray, scores: np.ndarray
) -> tuple[Sums, list[Curvature]]:
    states = [new_curvature(shard, loss) for shard in shards]
    return lane_sums(loss, shards, states, False, weights, scores), states


def _sums_of(point: tuple[Sums, list[Curvature]]) -> Sums:
    return point[0]


def _product(shards: list[Shard], loss: Loss, point: Any, vector: np.ndarray, scores: np.ndarray) -> Sums:
    return lane_sums(loss, shards, point[1], True, vector, scores)


class RemoteObjective(Objective):
    """Each point's curvature is a task's result too, so a worker may die between any two passes."""

    def __init__(self, cluster: Cluster, futures: list[Any], design: Design, *settings: Any) -> None:
        super().__init__(design, *settings)
        self.cluster, homes, lanes = cluster, cluster.client.who_has(futures), dict[str, list[Any]]()
        for number, future in enumerate(futures):
            lanes.setdefault(min(homes.get(future.key) or [str(number % cluster.workers)]), []).append(future)
        self.points: list[Any] = []
        self.remote_lanes = [cluster.task(_gathered, *lane) for lane in lanes.values()]

    def _lane_sums(self, vector: np.ndarray, scores: np.ndarray, hessian: bool) -> list[Sums]:
        task, lanes = self.cluster.task, self.remote_lanes
        if hessian:
            futures = [
                task(_product, lane, self.loss, point, vector, scores)
                for lane, point in zip(lanes, self.points, strict=True)
            ]
        else:
            self.weights, self.scores = vector, scores
            self.points = [task(_at_point, lane, self.loss, vector, scores) for lane in lanes]
            futures = [task(_sums_of, point) for point in self.points]
        self.cluster.rounds += 1
        self.cluster.bytes_sent += 2 * len(lanes) * (vector.nbytes + scores.nbytes)
        return list(map(fetched, futures))

    def preconditioner(self) -> Preconditioner:
        """It is built once or twice a fit, from the copy of the shards that the trees need anyway."""
        super()._lane_sums(self.weights, self.scores, hessian=False)
        return super().preconditioner()

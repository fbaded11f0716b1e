"""Who can influence whom."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, lengths_of, offsets_of

NO_WEIGHTS = np.empty(0, np.float32)


class Graph(NamedTuple):
    """Each user's targets, rising, with no loop and no repeat."""

    offsets: np.ndarray
    targets: np.ndarray
    weights: np.ndarray  # float32, or empty

    @staticmethod
    def from_edges(parts: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], users: int) -> Graph:
        """From sources, targets and weights. Of an edge's repeats, the greatest weight counts."""
        offsets = offsets_of(reduce(np.add, (np.bincount(target, minlength=users) for _, target, _ in parts)))
        weights = np.empty(offsets[-1] if len(parts[0][2]) else 0, np.float32)
        backward, free = Graph(offsets, np.empty(offsets[-1], INDEX), weights), offsets.copy()
        for source, target, own in parts:
            _place(target, source, own, free, backward)
        return _distinct(backward.reversed())

    @property
    def users(self) -> int:
        return len(self.offsets) - 1

    @property
    def degrees(self) -> np.ndarray:
        return lengths_of(self.offsets)

    def reversed(self) -> Graph:
        return _reversed(self)

    def gathered(self, values: np.ndarray) -> np.ndarray:
        """For each user, the sum of its targets' rows of `values`."""
        return _sums(
            self.offsets,
            self.targets,
            np.ascontiguousarray(values, np.float32).reshape(self.users, -1),
            False,
        ).reshape(values.shape)

    def scattered(self, values: np.ndarray) -> np.ndarray:
        """For each user, the sum of its sources' rows."""
        return _sums(
            self.offsets, self.targets, np.ascontiguousarray(values, np.float32).reshape(self.users, -1), True
        ).reshape(values.shape)

    def weighted_cascade(self) -> Graph:
        """Each of a user's k sources gets it with probability 1/k."""
        sources = self.scattered(np.ones(self.users))
        return self._replace(weights=(1 / np.maximum(sources, 1)).astype(np.float32)[self.targets])


@kernel
def _place(
    owners: np.ndarray, others: np.ndarray, weights: np.ndarray, free: np.ndarray, graph: Graph
) -> None:
    for at in range(len(owners)):
        to = free[owners[at]]
        graph.targets[to], free[owners[at]] = others[at], to + 1
        if len(weights):
            graph.weights[to] = weights[at]


@kernel
def _reversed(graph: Graph) -> Graph:
    offsets = np.zeros_like(graph.offsets)
    for target in graph.targets:
        offsets[target + 1] += 1
    for user in range(len(offsets) - 1):
        offsets[user + 1] += offsets[user]
    turned, free = Graph(offsets, np.empty_like(graph.targets), np.empty_like(graph.weights)), offsets.copy()
    for user in range(len(offsets) - 1):
        for at in range(graph.offsets[user], graph.offsets[user + 1]):
            to = free[graph.targets[at]]
            turned.targets[to], free[graph.targets[at]] = user, to + 1
            if len(graph.weights):
                turned.weights[to] = graph.weights[at]
    return turned


@kernel
def _distinct(graph: Graph) -> Graph:
    """In place."""
    offsets, targets, weights = graph
    kept = start = 0
    for user in range(len(offsets) - 1):
        first, stop = kept, signed(offsets[user + 1])
        for at in range(start, stop):
            if targets[at] == user:
                continue
            repeat = kept > first and targets[kept - 1] == targets[at]
            kept += not repeat
            targets[kept - 1] = targets[at]
            if len(weights):
                weights[kept - 1] = max(weights[kept - 1], weights[at]) if repeat else weights[at]
        start, offsets[user + 1] = stop, kept
    return Graph(offsets, targets[:kept], weights[:kept])


@kernel
def _sums(offsets: np.ndarray, targets: np.ndarray, values: np.ndarray, scatter: bool) -> Any:
    sums = np.zeros(values.shape)
    for user in range(len(offsets) - 1):
        for target in targets[offsets[user] : offsets[user + 1]]:
            to, source = (signed(target), user) if scatter else (user, signed(target))
            for column in range(values.shape[1]):
                sums[to, column] += values[source, column]
    return sums

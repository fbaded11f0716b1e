"""The social graph, in which an edge runs from a source to a target whom the source can influence."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, lengths_of, offsets_of


class Graph(NamedTuple):
    """A graph lists each user's targets in rising order, with no loop and no repeat."""

    offsets: np.ndarray  # by user, into the targets
    targets: np.ndarray
    weights: np.ndarray  # float32 by edge, or empty

    @staticmethod
    def from_edges(parts: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], users: int) -> Graph:
        """Builds a graph from arrays of sources, targets and weights.

        Of an edge's repeats, the greatest weight counts.
        """
        in_degrees = reduce(np.add, (np.bincount(targets, minlength=users) for _, targets, _ in parts))
        offsets = offsets_of(in_degrees)
        edges = offsets[-1]
        _, _, first_weights = parts[0]
        # Grouping the edges by target and then reversing them sorts each user's targets.
        backward = Graph(
            offsets=offsets,
            targets=np.empty(edges, INDEX),
            weights=np.empty(edges if len(first_weights) else 0, np.float32),
        )
        next_slot = offsets.copy()
        for sources, targets, weights in parts:
            _insert_edges(targets, sources, weights, next_slot, backward)
        return _drop_loops_and_repeats(backward.reversed())

    @property
    def users(self) -> int:
        return len(self.offsets) - 1

    @property
    def degrees(self) -> np.ndarray:
        """This is each user's number of targets."""
        return lengths_of(self.offsets)

    def reversed(self) -> Graph:
        return _reversed(self)

    def sum_over_targets(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each user, the sum of its targets' rows of `values`."""
        return self._sum_over_neighbours(values, over_sources=False)

    def sum_over_sources(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each user, the sum of its sources' rows of `values`."""
        return self._sum_over_neighbours(values, over_sources=True)

    def _sum_over_neighbours(self, values: np.ndarray, over_sources: bool) -> np.ndarray:
        rows = np.ascontiguousarray(values, np.float32).reshape(self.users, -1)
        return _neighbour_sums(self.offsets, self.targets, rows, over_sources).reshape(values.shape)

    def weighted_cascade(self) -> Graph:
        """Returns the graph in which each of a user's k sources influences it with probability 1/k."""
        in_degrees = self.sum_over_sources(np.ones(self.users))
        probabilities = (1 / np.maximum(in_degrees, 1)).astype(np.float32)
        return self._replace(weights=probabilities[self.targets])


@kernel
def _insert_edges(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, next_slot: np.ndarray, graph: Graph
) -> None:
    """Writes each edge into the next free slot of its source."""
    for edge in range(len(sources)):
        slot = next_slot[sources[edge]]
        graph.targets[slot] = targets[edge]
        next_slot[sources[edge]] = slot + 1
        if len(weights):
            graph.weights[slot] = weights[edge]


@kernel
def _reversed(graph: Graph) -> Graph:
    users = len(graph.offsets) - 1
    offsets = np.zeros_like(graph.offsets)
    for target in graph.targets:
        offsets[target + 1] += 1
    for user in range(users):
        offsets[user + 1] += offsets[user]
    targets = np.empty_like(graph.targets)
    weights = np.empty_like(graph.weights)
    next_slot = offsets.copy()
    for user in range(users):
        for edge in range(graph.offsets[user], graph.offsets[user + 1]):
            target = graph.targets[edge]
            slot = next_slot[target]
            targets[slot] = user
            next_slot[target] = slot + 1
            if len(weights):
                weights[slot] = graph.weights[edge]
    return Graph(offsets=offsets, targets=targets, weights=weights)


@kernel
def _drop_loops_and_repeats(graph: Graph) -> Graph:
    """Compacts, in place, a graph whose targets are sorted."""
    offsets, targets, weights = graph
    kept = 0
    start = 0
    for user in range(len(offsets) - 1):
        first_kept = kept
        stop = signed(offsets[user + 1])
        for edge in range(start, stop):
            if targets[edge] == user:
                continue
            # A repeat overwrites its twin, which saves a branch.
            is_repeat = kept > first_kept and targets[kept - 1] == targets[edge]
            kept += not is_repeat
            targets[kept - 1] = targets[edge]
            if len(weights):
                weights[kept - 1] = max(weights[kept - 1], weights[edge]) if is_repeat else weights[edge]
        start = stop
        offsets[user + 1] = kept
    return Graph(offsets=offsets, targets=targets[:kept], weights=weights[:kept])


@kernel
def _neighbour_sums(
    offsets: np.ndarray, targets: np.ndarray, values: np.ndarray, over_sources: bool
) -> np.ndarray:
    sums = np.zeros(values.shape)
    for user in range(len(offsets) - 1):
        for target in targets[offsets[user] : offsets[user + 1]]:
            receiver = signed(target) if over_sources else user
            neighbour = user if over_sources else signed(target)
            for column in range(values.shape[1]):
                sums[receiver, column] += values[neighbour, column]
    return sums

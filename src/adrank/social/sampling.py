"""Draws random independent cascades: forward from seeds, and backward to those who would reach a user."""

import math
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.ragged import INDEX
from adrank.core.threads import thread_map
from adrank.social.graph import Graph

JOBS = 8
RUNS_PER_JOB = 50
MAX_RUNS = 10_000
# Simulation stops once the 95% interval is this share of the spread on each side.
PRECISION = 0.005
# Past this many unlikely edges, skipping to the next success beats a draw for each.
_MANY_EDGES = 24
_UNLIKELY = 0.1
_DRAW_RANGE = 2.0**32


class SamplingGraph(NamedTuple):
    """This is a graph with probabilities, in the form that is fastest to draw cascades from."""

    offsets: np.ndarray
    targets: np.ndarray
    thresholds: np.ndarray  # float32 by edge, its probability x 2^32
    max_probability: np.ndarray  # by user, among its edges

    @staticmethod
    def from_graph(graph: Graph) -> SamplingGraph:
        has_edges = graph.degrees > 0
        starts = graph.offsets[:-1][has_edges].astype(int)
        max_probability = np.zeros(graph.users, np.float32)
        max_probability[has_edges] = np.maximum.reduceat(graph.weights, starts)
        return SamplingGraph(
            offsets=graph.offsets,
            targets=graph.targets,
            thresholds=graph.weights * np.float32(_DRAW_RANGE),
            max_probability=max_probability,
        )

    @property
    def users(self) -> int:
        return len(self.max_probability)


@leaf
def _draw(rng_state: np.ndarray) -> float:
    """Returns the next number of the SplitMix64 generator, as a whole number below 2^32."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = rng_state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(signed(bits >> np.uint64(32)))


@leaf
def _spread_from(
    graph: SamplingGraph,
    root: int,
    queue: np.ndarray,
    size: int,
    visited: np.ndarray,
    stamp: int,
    rng_state: np.ndarray,
) -> int:
    """Appends a user and all whom it reaches to the queue, and returns the queue's new size.

    Users whose entry in `visited` is `stamp` are left out, so the array needs no clearing between cascades.
    """
    head = size
    queue[size] = root
    visited[root] = stamp
    size += 1
    while head < size:
        user = queue[head]
        head += 1
        edge = signed(graph.offsets[user])
        stop = signed(graph.offsets[user + 1])
        max_probability = graph.max_probability[user]
        # A skip is geometric at the user's greatest probability. The edge that it lands on is then accepted
        # with the ratio of its own probability to that.
        is_skipping = stop - edge > _MANY_EDGES and max_probability < _UNLIKELY
        stride = 0.0
        scale = np.float32(1)
        if is_skipping:
            stride = 1 / math.log1p(-max_probability - 1e-300)
            scale = max_probability
        while edge < stop:
            if is_skipping:
                uniform = (_draw(rng_state) + 1) / _DRAW_RANGE
                edge += signed(min(math.log(uniform) * stride, _DRAW_RANGE))
            if edge < stop and _draw(rng_state) * scale < graph.thresholds[edge]:
                target = graph.targets[edge]
                if visited[target] != stamp:
                    visited[target] = stamp
                    queue[size] = target
                    size += 1
            edge += 1
    return size


class ReachableSets(NamedTuple):
    """These are reverse-reachable sets: sets of users, any of whom would have reached the set's root."""

    singletons: np.ndarray  # by user, the number of sets that hold it only
    ends: np.ndarray  # of the other sets, among the members
    members: np.ndarray


@kernel
def sample_sets(backward: SamplingGraph, roots: np.ndarray, seed: np.uint64) -> ReachableSets:
    """Draws one set for each root, on the reversed graph."""
    users = len(backward.max_probability)
    rng_state = np.full(1, seed, np.uint64)
    visited = np.full(users, -1, np.int32)
    singletons = np.zeros(users, np.int64)
    ends = np.empty(len(roots), np.int64)
    members = np.empty(2 * len(roots) + users, INDEX)
    sets = 0
    size = 0
    for i in range(len(roots)):
        if size + users > len(members):
            members = np.concatenate((members, np.empty_like(members)))
        new_size = _spread_from(backward, signed(roots[i]), members, size, visited, i, rng_state)
        if new_size == size + 1:
            singletons[roots[i]] += 1
        else:
            ends[sets] = new_size
            sets += 1
            size = new_size
    return ReachableSets(singletons=singletons, ends=ends[:sets], members=members[:size])


@kernel
def _simulate_runs(graph: SamplingGraph, seeds: np.ndarray, runs: int, stream: np.uint64) -> np.ndarray:
    """Returns (runs, seeds): how many users had been reached after each seed was added."""
    users = len(graph.max_probability)
    rng_state = np.full(1, stream, np.uint64)
    visited = np.full(users, -1, np.int32)
    queue = np.empty(users, INDEX)
    sizes = np.empty((runs, len(seeds)), np.int32)
    for run in range(runs):
        size = 0
        for i in range(len(seeds)):
            if visited[seeds[i]] != run:
                size = _spread_from(graph, seeds[i], queue, size, visited, run, rng_state)
            sizes[run, i] = size
    return sizes


def simulate_spread(
    graph: SamplingGraph, seeds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Returns the mean spread of the first seed, the first two and so on, and the last one's margin.

    The margin is half the width of a 95% interval.
    """
    totals = np.zeros(len(seeds))
    if not len(seeds):
        return totals, 0.0
    spreads = np.empty(0)  # of all the seeds, in each run
    while True:
        streams = rng.integers(2**64, size=JOBS, dtype=np.uint64)
        parts = thread_map(lambda stream: _simulate_runs(graph, seeds, RUNS_PER_JOB, stream), streams)
        sizes = np.vstack(parts)
        totals += sizes.sum(axis=0)
        spreads = np.append(spreads, sizes[:, -1])
        runs = len(spreads)
        margin = 1.96 * float(spreads.std(ddof=1)) / math.sqrt(runs)
        if margin <= PRECISION * spreads.mean() or runs >= MAX_RUNS:
            return totals / runs, margin

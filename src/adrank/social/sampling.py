"""Random independent cascades: forward from seeds, and backward to those who would have reached a user."""

import math
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.ragged import INDEX
from adrank.core.threads import thread_map
from adrank.social.graph import Graph

RUNS_A_JOB, JOBS, MAX_RUNS = 50, 8, 10_000
# Simulation stops once the 95% interval is this share of the spread on each side.
PRECISION = 0.005
# Past this many edges, skipping to the next success beats a draw for each.
_MANY_EDGES = 24
_ONE = 2.0**32


class Dice(NamedTuple):
    """A graph with probabilities, ready for drawing."""

    offsets: np.ndarray
    targets: np.ndarray
    odds: np.ndarray  # float32, in 2^-32
    greatest: np.ndarray  # by user, its greatest probability

    @staticmethod
    def from_graph(graph: Graph) -> Dice:
        greatest, has = np.zeros(graph.users, np.float32), graph.degrees > 0
        greatest[has] = np.maximum.reduceat(graph.weights, graph.offsets[:-1][has].astype(int))
        return Dice(graph.offsets, graph.targets, graph.weights * np.float32(_ONE), greatest)


@leaf
def _draw(state: np.ndarray) -> float:
    """SplitMix64, as a number below 2^32."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return float(signed((mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB) >> np.uint64(32)))


@leaf
def _flood(
    dice: Dice, user: int, queue: np.ndarray, size: int, marks: np.ndarray, mark: int, state: np.ndarray
) -> int:
    """Appends a user and all whom it reaches, but for the marked. Returns the queue's new size."""
    head, queue[size], marks[user] = size, user, mark
    size += 1
    while head < size:
        user, head = queue[head], head + 1
        edge, stop, most = signed(dice.offsets[user]), signed(dice.offsets[user + 1]), dice.greatest[user]
        skipping = stop - edge > _MANY_EDGES and most < 0.1
        stride, scale = (1 / math.log1p(-most - 1e-300), most) if skipping else (0.0, np.float32(1))
        while edge < stop:
            if skipping:
                edge += signed(min(math.log((_draw(state) + 1) / _ONE) * stride, _ONE))
            if edge < stop and _draw(state) * scale < dice.odds[edge] and marks[dice.targets[edge]] != mark:
                queue[size], marks[dice.targets[edge]] = dice.targets[edge], mark
                size += 1
            edge += 1
    return size


class Samples(NamedTuple):
    """Sets of users, any of whom would have reached the set's root."""

    alone: np.ndarray  # by user, the sets that hold it only
    ends: np.ndarray  # of the other sets
    members: np.ndarray


@kernel
def sample_sets(backward: Dice, roots: np.ndarray, seed: np.uint64) -> Samples:
    users, state = len(backward.greatest), np.full(1, seed, np.uint64)
    alone, marks = np.zeros(users, np.int64), np.full(users, -1, np.int32)
    ends, members, count, size = np.empty(len(roots), np.int64), np.empty(2 * len(roots) + users, INDEX), 0, 0
    for number in range(len(roots)):
        if size + users > len(members):
            members = np.concatenate((members, np.empty_like(members)))
        grown = _flood(backward, signed(roots[number]), members, size, marks, number, state)
        if grown == size + 1:
            alone[roots[number]] += 1
        else:
            ends[count], count, size = grown, count + 1, grown
    return Samples(alone, ends[:count], members[:size])


@kernel
def _spreads(dice: Dice, seeds: np.ndarray, runs: int, seed: np.uint64) -> np.ndarray:
    users, state = len(dice.greatest), np.full(1, seed, np.uint64)
    marks, queue, sizes = (
        np.full(users, -1, np.int32),
        np.empty(users, INDEX),
        np.empty((runs, len(seeds)), np.int32),
    )
    for run in range(runs):
        size = 0
        for at in range(len(seeds)):
            if marks[seeds[at]] != run:
                size = _flood(dice, seeds[at], queue, size, marks, run, state)
            sizes[run, at] = size
    return sizes


def simulate_spread(dice: Dice, seeds: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The mean spread of the first seed, the first two and so on, and half the last one's 95% interval."""
    total, last = np.zeros(len(seeds)), np.empty(0)
    while len(seeds):
        streams = rng.integers(2**64, size=JOBS, dtype=np.uint64)
        sizes = np.vstack(thread_map(lambda stream: _spreads(dice, seeds, RUNS_A_JOB, stream), streams))
        total, last = total + sizes.sum(axis=0), np.append(last, sizes[:, -1])
        margin = 1.96 * float(last.std(ddof=1)) / math.sqrt(len(last))
        if margin <= PRECISION * last.mean() or len(last) >= MAX_RUNS:
            return total / len(last), margin
    return total, 0.0

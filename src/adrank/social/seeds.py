"""Whom to target, by reverse-reachable sampling.

Seeds are chosen greedily on one sample. It also bounds the best possible spread from above, and a second
sample bounds theirs from below. Both double until the ratio is 1 - 1/e - epsilon, as in OPIM-C (Tang et al.
2018), which then holds with probability 1 - 1/users.
"""

import math
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX
from adrank.core.threads import thread_map
from adrank.social.graph import Graph
from adrank.social.sampling import Dice, Samples, sample_sets

GREEDY = 1 - 1 / math.e
# The guarantee is met long before the seeds stop improving, so a sample has at least this many members.
MIN_MEMBERS, MEMBERS_A_USER, MAX_MEMBERS = 2_000_000, 2_000, 400_000_000
PILOT_SETS, JOBS, MAX_DOUBLINGS, CHECKING_SHARE = 256, 4, 24, 8
BARRED = -1


class Choice(NamedTuple):
    seeds: np.ndarray
    guarantee: float  # their spread is at least this share of the best possible
    sets: int


class _Sample:
    def __init__(self, backward: Dice, rng: np.random.Generator) -> None:
        self.backward, self.rng, self.sets, self.parts = backward, rng, 0, list[Samples]()

    def grow_to(self, sets: int) -> None:
        """Every user is the root equally often, but for a random remainder, which lowers the variance."""
        users, new = len(self.backward.greatest), max(sets - self.sets, 0)
        every = np.arange(users, dtype=INDEX).repeat(new // users)
        roots = np.array_split(
            np.append(every, self.rng.integers(users, size=new % users, dtype=INDEX)), JOBS
        )
        streams = self.rng.integers(2**64, size=JOBS, dtype=np.uint64)
        self.parts += thread_map(
            lambda job: sample_sets(self.backward, *job), zip(roots, streams, strict=True)
        )
        self.sets += new

    @property
    def members(self) -> int:
        return sum(len(part.members) + int(part.alone.sum()) for part in self.parts)

    def whole(self) -> Samples:
        starts = np.cumsum([0, *(len(part.members) for part in self.parts)])
        ends = np.concatenate(
            [[0], *(part.ends + start for part, start in zip(self.parts, starts, strict=False))]
        )
        alone = np.sum([part.alone for part in self.parts], axis=0)
        return Samples(alone, ends, np.concatenate([part.members for part in self.parts]))

    def covered(self, seeds: np.ndarray) -> int:
        is_seed = np.zeros(len(self.backward.greatest), bool)
        is_seed[seeds] = True
        return sum(
            int(
                part.alone[seeds].sum()
                + len(np.unique(part.ends.searchsorted(np.flatnonzero(is_seed[part.members]), "right")))
            )
            for part in self.parts
        )


def choose_seeds(
    graph: Graph, k: int, costs: np.ndarray, budget: int | None, epsilon: float, rng: np.random.Generator
) -> Choice:
    """`costs` are whole numbers, and BARRED for users who may not be chosen."""
    backward = Dice.from_graph(graph.reversed())
    choosing, checking = _Sample(backward, rng), _Sample(backward, rng)
    choosing.grow_to(PILOT_SETS)
    sets = max(min(MIN_MEMBERS, MEMBERS_A_USER * graph.users) * PILOT_SETS // choosing.members, PILOT_SETS)
    doubt = math.log(2 * MAX_DOUBLINGS * max(graph.users, 100))
    for doubling in range(MAX_DOUBLINGS):
        choosing.grow_to(sets << doubling)
        checking.grow_to(max((sets << doubling) // max(CHECKING_SHARE >> doubling, 1), PILOT_SETS))
        sample = choosing.whole()
        # Within a budget, neither the most for the money nor the most outright is always the better rule.
        rules = [False] if budget is None else [False, True]
        tried = [_greedy(sample, k, costs, 2**62 if budget is None else budget, by_cost) for by_cost in rules]
        seeds, covered, gains = max(tried, key=lambda one: one[1])
        best = covered + np.sort(gains[costs != BARRED])[-k:].sum()
        best = min(best, covered / GREEDY) if budget is None else best
        most = (math.sqrt(best + doubt / 2) + math.sqrt(doubt / 2)) ** 2 / choosing.sets
        least = (math.sqrt(checking.covered(seeds) + 2 * doubt / 9) - math.sqrt(doubt / 2)) ** 2 - doubt / 18
        guarantee = max(least, 0) / checking.sets / most
        wanted = GREEDY - epsilon if budget is None else (1 - epsilon) * covered / max(best, 1)
        if guarantee >= wanted or not len(seeds) or choosing.members + checking.members > MAX_MEMBERS / 2:
            break
    return Choice(seeds, guarantee, choosing.sets)


@kernel
def _greedy(
    sample: Samples, k: int, costs: np.ndarray, budget: int, by_cost: bool
) -> tuple[np.ndarray, int, np.ndarray]:
    """The seeds, the sets that they cover, and what each user would still add."""
    alone, offsets, members = sample
    starts = np.zeros(len(alone) + 1, np.int64)
    for user in members:
        starts[user + 1] += 1
    gains = alone + starts[1:]
    for user in range(len(alone)):
        starts[user + 1] += starts[user]
    free, sets_of = starts.copy(), np.empty(len(members), INDEX)
    for number in range(len(offsets) - 1):
        for at in range(offsets[number], offsets[number + 1]):
            sets_of[free[members[at]]] = number
            free[members[at]] += 1
    seeds, is_covered, is_open = np.empty(k, np.int64), np.zeros(len(offsets), np.bool_), costs != BARRED
    covered = count = 0
    while count < k:
        best, most = -1, -1.0
        for user in range(len(gains)):
            worth = gains[user] / (costs[user] + 1e-3) if by_cost else 1.0 * gains[user]
            if worth > most and is_open[user] and costs[user] <= budget:
                best, most = user, worth
        if best < 0:
            break
        seeds[count], is_open[best], count = best, False, count + 1
        covered, budget = covered + signed(gains[best]), budget - costs[best]
        for number in sets_of[starts[best] : starts[best + 1]]:
            for at in range(offsets[number], offsets[number] if is_covered[number] else offsets[number + 1]):
                gains[members[at]] -= 1
            is_covered[number] = True
        gains[best] = 0
    return seeds[:count], covered, gains


def first_affordable(merit: np.ndarray, k: int, costs: np.ndarray, budget: int | None) -> np.ndarray:
    """The simple rivals of the seeds: users in order of some merit."""
    chosen: list[int] = []
    for user in np.argsort(-merit, kind="stable").tolist():
        if len(chosen) == k:
            break
        if costs[user] != BARRED and (budget is None or costs[user] <= budget):
            chosen.append(user)
            budget = None if budget is None else budget - costs[user]
    return np.array(chosen, np.int64)

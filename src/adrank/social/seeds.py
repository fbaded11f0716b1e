"""Chooses whom to target, by reverse-reachable sampling.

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
from adrank.social.sampling import ReachableSets, SamplingGraph, sample_sets

# Greedy choice covers at least this share of what the best choice does.
GREEDY_RATIO = 1 - 1 / math.e
# The guarantee is met long before the seeds stop improving, so a sample has at least this many members,
MIN_MEMBERS = 2_000_000
# or this many for each user of a small graph.
MIN_MEMBERS_PER_USER = 2_000
MAX_MEMBERS = 400_000_000
PILOT_SETS = 256
MAX_DOUBLINGS = 24
# The validation sample starts this many times smaller than the other, and catches up as they double.
VALIDATION_DIVISOR = 8
JOBS = 4
# This is the cost of a user who may not be chosen.
EXCLUDED = -1
_NO_BUDGET = 2**62


class SeedLimits(NamedTuple):
    """These say how many seeds may be chosen, and at what cost."""

    k: int
    costs: np.ndarray  # by user, a whole number or EXCLUDED
    budget: int | None = None


class SeedSelection(NamedTuple):
    """These are the chosen users, in the order of their choice."""

    seeds: np.ndarray
    guarantee: float  # their spread is at least this share of the best possible


class _Coverage(NamedTuple):
    """This is the outcome of a greedy choice on one sample."""

    seeds: np.ndarray
    covered: int  # the sets that hold a seed
    gains: np.ndarray  # by user, the sets that it would still add


class _Sample:
    """This is a growing sample of reverse-reachable sets."""

    def __init__(self, backward: SamplingGraph, rng: np.random.Generator) -> None:
        self.backward = backward
        self.rng = rng
        self.sets = 0
        self.parts: list[ReachableSets] = []

    def grow_to(self, sets: int) -> None:
        """Draws sets until there are this many.

        Every user is the root equally often, but for a random remainder, which lowers the variance.
        """
        users = self.backward.users
        new_sets = max(sets - self.sets, 0)
        even_roots = np.arange(users, dtype=INDEX).repeat(new_sets // users)
        random_roots = self.rng.integers(users, size=new_sets % users, dtype=INDEX)
        roots = np.array_split(np.append(even_roots, random_roots), JOBS)
        streams = self.rng.integers(2**64, size=JOBS, dtype=np.uint64)
        self.parts += thread_map(
            lambda job: sample_sets(self.backward, roots[job], streams[job]), range(JOBS)
        )
        self.sets += new_sets

    @property
    def members(self) -> int:
        return sum(len(part.members) + int(part.singletons.sum()) for part in self.parts)

    def merged(self) -> ReachableSets:
        """Joins the parts. The result's `ends` begin with a 0, so that they serve as offsets."""
        ends = [np.zeros(1, np.int64)]
        start = 0
        for part in self.parts:
            ends.append(part.ends + start)
            start += len(part.members)
        return ReachableSets(
            singletons=np.sum([part.singletons for part in self.parts], axis=0),
            ends=np.concatenate(ends),
            members=np.concatenate([part.members for part in self.parts]),
        )

    def covered_by(self, seeds: np.ndarray) -> int:
        """Counts the sets that hold a seed."""
        is_seed = np.zeros(self.backward.users, bool)
        is_seed[seeds] = True
        covered = 0
        for part in self.parts:
            sets_with_seed = part.ends.searchsorted(np.flatnonzero(is_seed[part.members]), "right")
            covered += int(part.singletons[seeds].sum()) + len(np.unique(sets_with_seed))
        return covered


def choose_seeds(graph: Graph, limits: SeedLimits, epsilon: float, rng: np.random.Generator) -> SeedSelection:
    """Chooses the users whose expected spread is greatest. The graph's weights are probabilities."""
    backward = SamplingGraph.from_graph(graph.reversed())
    selection = _Sample(backward, rng)
    validation = _Sample(backward, rng)
    selection.grow_to(PILOT_SETS)
    min_members = min(MIN_MEMBERS, MIN_MEMBERS_PER_USER * graph.users)
    first_sets = max(min_members * PILOT_SETS // selection.members, PILOT_SETS)
    # This is log(1 / delta), where delta is the chance that one bound of one round fails.
    confidence = math.log(2 * MAX_DOUBLINGS * max(graph.users, 100))
    for doubling in range(MAX_DOUBLINGS):
        sets = first_sets << doubling
        divisor = max(VALIDATION_DIVISOR >> doubling, 1)
        selection.grow_to(sets)
        validation.grow_to(max(sets // divisor, PILOT_SETS))

        seeds, covered, gains = _best_coverage(selection.merged(), limits)
        max_covered = covered + np.sort(gains[limits.costs != EXCLUDED])[-limits.k :].sum()
        if limits.budget is None:
            max_covered = min(max_covered, covered / GREEDY_RATIO)
            goal = GREEDY_RATIO - epsilon
        else:
            goal = (1 - epsilon) * covered / max(max_covered, 1)
        best_share = _upper_bound(max_covered, confidence) / selection.sets
        seeds_share = _lower_bound(validation.covered_by(seeds), confidence) / validation.sets
        guarantee = seeds_share / best_share

        is_too_big_to_double = selection.members + validation.members > MAX_MEMBERS / 2
        if guarantee >= goal or not len(seeds) or is_too_big_to_double:
            break
    return SeedSelection(seeds=seeds, guarantee=guarantee)


def _upper_bound(covered: float, confidence: float) -> float:
    """Bounds from above the expected number of sets covered, given the number observed."""
    return (math.sqrt(covered + confidence / 2) + math.sqrt(confidence / 2)) ** 2


def _lower_bound(covered: float, confidence: float) -> float:
    """Bounds from below the expected number of sets covered, given the number observed."""
    root = math.sqrt(covered + 2 * confidence / 9) - math.sqrt(confidence / 2)
    return max(root**2 - confidence / 18, 0)


def _best_coverage(sample: ReachableSets, limits: SeedLimits) -> _Coverage:
    if limits.budget is None:
        return _greedy(sample, limits.k, limits.costs, _NO_BUDGET, per_cost=False)
    # Within a budget, neither the most for the money nor the most outright is always the better rule.
    outright = _greedy(sample, limits.k, limits.costs, limits.budget, per_cost=False)
    per_cost = _greedy(sample, limits.k, limits.costs, limits.budget, per_cost=True)
    return per_cost if per_cost.covered > outright.covered else outright


@kernel
def _sets_by_user(offsets: np.ndarray, members: np.ndarray, users: int) -> tuple[np.ndarray, np.ndarray]:
    """Inverts a sample. It returns offsets by user, and the sets that each user is in."""
    user_offsets = np.zeros(users + 1, np.int64)
    for user in members:
        user_offsets[user + 1] += 1
    for user in range(users):
        user_offsets[user + 1] += user_offsets[user]
    next_slot = user_offsets.copy()
    set_ids = np.empty(len(members), INDEX)
    for set_id in range(len(offsets) - 1):
        for i in range(offsets[set_id], offsets[set_id + 1]):
            set_ids[next_slot[members[i]]] = set_id
            next_slot[members[i]] += 1
    return user_offsets, set_ids


@kernel
def _greedy(sample: ReachableSets, k: int, costs: np.ndarray, budget: int, per_cost: bool) -> _Coverage:
    """Keeps choosing the affordable user who covers the most new sets, outright or for its cost."""
    singletons, offsets, members = sample
    user_offsets, set_ids = _sets_by_user(offsets, members, len(singletons))
    gains = singletons + user_offsets[1:] - user_offsets[:-1]
    is_covered = np.zeros(len(offsets), np.bool_)
    is_eligible = costs != EXCLUDED
    seeds = np.empty(k, np.int64)
    count = 0
    covered = 0
    while count < k:
        best = -1
        best_value = -1.0
        for user in range(len(gains)):
            value = gains[user] / (costs[user] + 1e-3) if per_cost else float(gains[user])
            if value > best_value and is_eligible[user] and costs[user] <= budget:
                best = user
                best_value = value
        if best < 0:
            break
        seeds[count] = best
        count += 1
        is_eligible[best] = False
        covered += signed(gains[best])
        budget -= costs[best]
        for set_id in set_ids[user_offsets[best] : user_offsets[best + 1]]:
            if is_covered[set_id]:
                continue
            is_covered[set_id] = True
            for i in range(offsets[set_id], offsets[set_id + 1]):
                gains[members[i]] -= 1
        gains[best] = 0
    return _Coverage(seeds=seeds[:count], covered=covered, gains=gains)


def top_affordable(scores: np.ndarray, limits: SeedLimits) -> np.ndarray:
    """Chooses users in order of a score, such as their degree, as a baseline for the seeds."""
    chosen: list[int] = []
    remaining = limits.budget
    for user in np.argsort(-scores, kind="stable").tolist():
        if len(chosen) == limits.k:
            break
        cost = limits.costs[user]
        if cost == EXCLUDED:
            continue
        if remaining is not None:
            if cost > remaining:
                continue
            remaining -= cost
        chosen.append(user)
    return np.array(chosen, np.int64)

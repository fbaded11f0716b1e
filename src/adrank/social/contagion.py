"""Learns the independent cascade model by expectation maximisation, and tests it on who adopts next.

An edge passes action a with probability 1 - exp(-rate x scale(a)). People also act unprompted, so that a keen
user's friends are not given the credit. An edge's rate is drawn toward its source's influence x its target's
susceptibility, which is what a rare edge gets. Those two and the scales have gamma priors.
"""

from typing import Any, NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.ragged import owners_of
from adrank.social.cascades import TIME_TOLERANCE, Adoptions, Cascades
from adrank.social.graph import Graph
from adrank.social.prediction import held_out_quarter

EM_ROUNDS = 30
# The priors' strengths are in adoptions.
EDGE_PRIOR = 1.0
USER_PRIOR = 1.0
ACTION_PRIOR = 3.0

MAX_TEST_CASCADES = 2_000
TESTS_PER_CASCADE = 50
# Hazards that are this close count as equal.
_TIE = 1e-12
# A tested adoption has three counts of exposed users: those who rank above it, those tied with it, and all.
_ABOVE, _TIED, _EXPOSED = range(3)


class Contagion(NamedTuple):
    """These are the learned parameters of the cascade model."""

    rates: np.ndarray  # by edge, for an action of scale 1, which is the usual one
    scales: np.ndarray  # by action
    unprompted: np.ndarray  # by user, its rate without any friend, in one window of a usual action

    def probabilities(self, action: int | None = None) -> np.ndarray:
        """Returns each edge's probability of passing on a known action or, with None, a usual one."""
        scale = 1 if action is None else self.scales[action]
        return -np.expm1(-self.rates * scale).astype(np.float32)


def learn_contagion(cascades: Cascades, included_actions: np.ndarray | None = None) -> Contagion:
    """Fits the model to the actions that a mask includes, or to all."""
    fit = _ContagionFit(cascades, included_actions)
    for _ in range(EM_ROUNDS):
        fit.update_edge_rates()
        fit.update_action_scales()
        fit.update_unprompted_rates()
        fit.assign_credit()
    return fit.result()


class _ContagionFit:
    """This is the state of the fit. The `update` methods are the M step, and `assign_credit` the E step."""

    # The M step sets these before they are read.
    rates: np.ndarray  # by edge
    user_share: np.ndarray  # by user, its share of all unprompted adoptions
    unprompted_in_window: np.ndarray  # by action, its unprompted adoptions in one window

    def __init__(self, cascades: Cascades, included_actions: np.ndarray | None) -> None:
        graph = cascades.graph
        adoptions = cascades.events
        self.adoptions = adoptions
        self.users = graph.users
        self.actions = adoptions.action_count
        self.edge_source = owners_of(graph.offsets)
        self.edge_target = graph.targets
        if included_actions is None:
            self.included = np.ones(adoptions.count, bool)
        else:
            self.included = included_actions[adoptions.action]
        self.passed = cascades.passed.where(self.included[cascades.passed.source])
        self.too_late = cascades.too_late.where(self.included[cascades.too_late.source])
        self.passed_action = adoptions.action[self.passed.source]
        self.too_late_action = adoptions.action[self.too_late.source]

        # A friend competes only with the unprompted adoptions that fall within its window.
        self.window_share = np.ones(self.actions)
        if cascades.window:
            durations = adoptions.time[adoptions.offsets[1:] - 1] - adoptions.time[adoptions.offsets[:-1]]
            self.window_share = np.minimum(cascades.window / np.maximum(durations, 1e-9), 1)

        self.scales = np.ones(self.actions)
        self.influence = np.ones(self.users)
        self.susceptibility = np.ones(self.users)
        # At first, an adoption's parents share half of the credit for it.
        children = self.passed.target
        self.link_credit = 0.5 / np.bincount(children, minlength=adoptions.count)[children]
        self.unprompted_credit = self.included - np.bincount(children, self.link_credit, adoptions.count)

    def update_edge_rates(self) -> None:
        source = self.edge_source
        target = self.edge_target
        edges = len(target)
        # An edge has a trial when its source adopts, unless its target already has. Trials count by scale.
        adoption_scales = self.included * self.scales[self.adoptions.action]
        adopted = np.bincount(self.adoptions.user, adoption_scales, self.users)
        too_late = np.bincount(self.too_late.edge, self.scales[self.too_late_action], edges)
        trials = np.maximum(adopted[source] - too_late, 0)
        successes = np.bincount(self.passed.edge, self.link_credit, edges)

        weighted_trials = trials @ (self.influence[source] * self.susceptibility[target])
        base_rate = (successes.sum() + 0.5) / (weighted_trials + 1)
        expected = base_rate * trials
        self.influence = self._user_factor(source, successes, expected * self.susceptibility[target])
        self.susceptibility = self._user_factor(target, successes, expected * self.influence[source])
        prior_rates = base_rate * self.influence[source] * self.susceptibility[target]
        self.rates = prior_rates * (successes + EDGE_PRIOR) / (trials * prior_rates + EDGE_PRIOR)

    def _user_factor(
        self, user_of_edge: np.ndarray, observed: np.ndarray, expected: np.ndarray
    ) -> np.ndarray:
        """Returns the smoothed ratio of observed to expected successes on each user's edges."""
        observed_by_user = np.bincount(user_of_edge, observed, self.users)
        expected_by_user = np.bincount(user_of_edge, expected, self.users)
        return (observed_by_user + USER_PRIOR) / (expected_by_user + USER_PRIOR)

    def update_action_scales(self) -> None:
        outgoing_rate = np.bincount(self.edge_source, self.rates, self.users)
        expected_by_adoption = self.included * outgoing_rate[self.adoptions.user]
        expected = np.bincount(self.adoptions.action, expected_by_adoption, self.actions)
        expected -= np.bincount(self.too_late_action, self.rates[self.too_late.edge], self.actions)
        expected = np.maximum(expected, 0)
        observed = np.bincount(self.passed_action, self.link_credit, self.actions)
        scales = (observed + ACTION_PRIOR) / (expected + ACTION_PRIOR)
        # The usual action keeps the scale 1.
        mean_scale = np.average(scales, weights=expected + 1e-9)
        self.scales = scales / mean_scale
        self.rates = self.rates * mean_scale

    def update_unprompted_rates(self) -> None:
        by_user = np.bincount(self.adoptions.user, self.unprompted_credit, self.users) + 1
        by_action = np.bincount(self.adoptions.action, self.unprompted_credit, self.actions)
        self.user_share = by_user / by_user.sum()
        self.unprompted_in_window = by_action * self.window_share

    def assign_credit(self) -> None:
        """Divides each adoption among its causes: given that it happened, how many times each struck."""
        adoptions = self.adoptions
        children = self.passed.target
        unprompted = self.user_share[adoptions.user] * self.unprompted_in_window[adoptions.action]
        link_hazard = self.rates[self.passed.edge] * self.scales[self.passed_action]
        hazard = np.maximum(unprompted + np.bincount(children, link_hazard, adoptions.count), 1e-12)
        self.link_credit = link_hazard / -np.expm1(-hazard[children])
        self.unprompted_credit = self.included * unprompted / hazard

    def result(self) -> Contagion:
        active_actions = max(np.count_nonzero(self.unprompted_in_window), 1)
        unprompted = self.user_share * self.unprompted_in_window.sum() / active_actions
        return Contagion(rates=self.rates, scales=self.scales, unprompted=unprompted)


def compare_next_adopters(cascades: Cascades) -> dict[str, Any]:
    """Reports how high, in held-out cascades, the next adopter ranks among those whom a friend exposed."""
    graph = cascades.graph
    adoptions = cascades.events
    is_test = held_out_quarter(adoptions.action_count)
    test_actions = np.flatnonzero(is_test)[:MAX_TEST_CASCADES]
    has_parent = np.bincount(cascades.passed.target, minlength=adoptions.count) > 0

    def evaluate(rates: np.ndarray, unprompted: np.ndarray) -> dict[str, Any]:
        ranks = _rank_adopters(graph, adoptions, rates, unprompted, test_actions, has_parent, cascades.window)
        return _ranking_measures(ranks)

    learned = learn_contagion(cascades, ~is_test)
    weighted_probabilities = np.minimum(graph.weighted_cascade().weights.astype(float), 0.999)
    never_unprompted = np.zeros(graph.users)
    return {
        "constant": evaluate(np.ones(len(graph.targets)), never_unprompted),
        "weighted_cascade": evaluate(-np.log1p(-weighted_probabilities), never_unprompted),
        "learned": evaluate(learned.rates, learned.unprompted),
    }


def _ranking_measures(ranks: np.ndarray) -> dict[str, Any]:
    above = ranks[:, _ABOVE]
    tied = ranks[:, _TIED]
    exposed = ranks[:, _EXPOSED]
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, exposed.max(initial=0) + 2)))
    # Ties are broken at random, and these are the means over every order.
    by_adoption = {
        "mean_reciprocal_rank": (harmonic[above + tied] - harmonic[above]) / tied,
        "hits_at_10": np.clip((10 - above) / tied, 0, 1),
        "auc": 1 - (above + (tied - 1) / 2) / np.maximum(exposed - 1, 1),
    }
    means = {name: float(values.mean()) if len(values) else None for name, values in by_adoption.items()}
    return means | {"adoptions": len(ranks)}


class _Exposure(NamedTuple):
    """This is each user's state while a cascade is replayed. Stamps of the action save clearing it."""

    hazard: np.ndarray
    active_sources: np.ndarray  # its sources who adopted within the window
    exposed_to: np.ndarray  # the last action that reached it
    adopted: np.ndarray  # the last action that it did
    reached: np.ndarray  # a list of the users whom the current action has reached


@kernel
def _rank_adopters(
    graph: Graph,
    adoptions: Adoptions,
    rates: np.ndarray,
    unprompted: np.ndarray,
    actions: np.ndarray,
    has_parent: np.ndarray,
    window: float,
) -> np.ndarray:
    """Replays each cascade, and ranks evenly spaced adopters by their hazard just before they adopted."""
    users = len(graph.offsets) - 1
    state = _Exposure(
        hazard=np.zeros(users),
        active_sources=np.zeros(users, np.int64),
        exposed_to=np.full(users, -1),
        adopted=np.full(users, -1),
        reached=np.empty(users, np.int64),
    )
    ranks = np.zeros((len(actions) * 2 * TESTS_PER_CASCADE, 3), np.int64)
    tested = 0
    for action in actions:
        start = signed(adoptions.offsets[action])
        stop = signed(adoptions.offsets[action + 1])
        step = max((stop - start) // TESTS_PER_CASCADE, 1)
        reached = 0
        # The adoptions between these two are in the window.
        oldest = start
        newest = start
        for adoption in range(start, stop):
            now = adoptions.time[adoption]
            while adoptions.time[newest] < now:
                reached = _expose(state, graph, rates, unprompted, action, adoptions.user[newest], reached)
                newest += 1
            while now - adoptions.time[oldest] > window + TIME_TOLERANCE:
                _expire(state, graph, rates, adoptions.user[oldest])
                oldest += 1
            adopter = adoptions.user[adoption]
            if has_parent[adoption] and (adoption - start) % step == 0:
                _count_rivals(state, action, adopter, reached, ranks[tested])
                if ranks[tested, _TIED] > 0:
                    tested += 1
            state.adopted[adopter] = action
    return ranks[:tested]


@leaf
def _expose(
    state: _Exposure,
    graph: Graph,
    rates: np.ndarray,
    unprompted: np.ndarray,
    action: int,
    source: int,
    reached: int,
) -> int:
    """Adds an adopter's rates to its targets' hazards, and returns the new number of users reached."""
    for edge in range(graph.offsets[source], graph.offsets[source + 1]):
        target = graph.targets[edge]
        if state.exposed_to[target] != action:
            state.exposed_to[target] = action
            state.hazard[target] = unprompted[target]
            state.active_sources[target] = 0
            state.reached[reached] = target
            reached += 1
        state.hazard[target] += rates[edge]
        state.active_sources[target] += 1
    return reached


@leaf
def _expire(state: _Exposure, graph: Graph, rates: np.ndarray, source: int) -> None:
    """Undoes `_expose` for an adopter whose window has passed."""
    for edge in range(graph.offsets[source], graph.offsets[source + 1]):
        target = graph.targets[edge]
        state.hazard[target] -= rates[edge]
        state.active_sources[target] -= 1


@leaf
def _count_rivals(state: _Exposure, action: int, adopter: int, reached: int, counts: np.ndarray) -> None:
    """Compares an adopter's hazard with that of every exposed user who has yet to adopt, itself included."""
    adopter_hazard = state.hazard[adopter]
    for i in range(reached):
        user = state.reached[i]
        if state.active_sources[user] and state.adopted[user] != action:
            gap = state.hazard[user] - adopter_hazard
            # Adding booleans avoids branches that could not be predicted.
            counts[_ABOVE] += gap > _TIE
            counts[_TIED] += abs(gap) <= _TIE
            counts[_EXPOSED] += 1

"""The independent cascade model, learned by expectation maximisation.

An edge passes action a with probability 1 - exp(-rate x scale(a)). People also act unprompted, so that a keen
user's friends are not given the credit. An edge's rate is drawn toward source's sway x target's openness,
which is what a rare edge gets. Those two and the scales have gamma priors.
"""

from typing import Any, NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import owners_of
from adrank.social.cascades import Cascades, Events
from adrank.social.graph import Graph
from adrank.social.prediction import lots

ROUNDS = 30
# In adoptions.
EDGE_PRIOR, USER_PRIOR, ACTION_PRIOR = 1.0, 1.0, 3.0
STEPS_A_CASCADE, MAX_CASCADES = 50, 2_000


class Contagion(NamedTuple):
    rates: np.ndarray  # by edge, for an action of scale 1, which is the usual one
    scales: np.ndarray  # by action
    unprompted: np.ndarray  # by user, its rate without any friend, in one window of a usual action

    def probabilities(self, action: int | None = None) -> np.ndarray:
        return -np.expm1(-self.rates * (1 if action is None else self.scales[action])).astype(np.float32)


def learn_contagion(cascades: Cascades, used: np.ndarray | None = None) -> Contagion:
    """From the `used` actions, or all."""
    graph, events = cascades.graph, cascades.events
    actions, users, edges = len(events.offsets) - 1, graph.users, len(graph.targets)
    counts = np.ones(events.count, bool) if used is None else used[events.action]
    passed, late = (links.where(counts[links.source]) for links in (cascades.passed, cascades.too_late))
    source, target, action = owners_of(graph.offsets), graph.targets, events.action[passed.source]
    scales, sway, openness = np.ones(actions), np.ones(users), np.ones(users)
    shares = 0.5 / np.bincount(passed.target, minlength=events.count)[passed.target]
    unprompted, rates = counts - np.bincount(passed.target, shares, events.count), np.zeros(edges)
    # A friend competes only with the unprompted adoptions that fall within its window.
    spans = events.time[events.offsets[1:] - 1] - events.time[events.offsets[:-1]]
    within = np.minimum(cascades.window / np.maximum(spans, 1e-9), 1) if cascades.window else np.ones(actions)
    for _ in range(ROUNDS):
        acted = np.bincount(events.user, counts * scales[events.action], users)
        tries = np.maximum(
            acted[source] - np.bincount(late.edge, scales[events.action[late.source]], edges), 0
        )
        hits = np.bincount(passed.edge, shares, edges)
        level = (hits.sum() + 0.5) / (tries @ (sway[source] * openness[target]) + 1)
        for own, side, other in ((sway, source, (openness, target)), (openness, target, (sway, source))):
            due = np.bincount(side, level * tries * other[0][other[1]], users)
            own[:] = (np.bincount(side, hits, users) + USER_PRIOR) / (due + USER_PRIOR)
        usual = level * sway[source] * openness[target]
        rates = usual * (hits + EDGE_PRIOR) / (tries * usual + EDGE_PRIOR)
        due = np.bincount(events.action, counts * np.bincount(source, rates, users)[events.user], actions)
        due -= np.bincount(events.action[late.source], rates[late.edge], actions)
        scales = (np.bincount(action, shares, actions) + ACTION_PRIOR) / (np.maximum(due, 0) + ACTION_PRIOR)
        mean = np.average(scales, weights=np.maximum(due, 0) + 1e-9)
        scales, rates = scales / mean, rates * mean
        keenness = np.bincount(events.user, unprompted, users) + 1
        stir = np.bincount(events.action, unprompted, actions) * within
        alone = (keenness / keenness.sum())[events.user] * stir[events.action]
        pressure = rates[passed.edge] * scales[action]
        total = np.maximum(alone + np.bincount(passed.target, pressure, events.count), 1e-12)
        # Given that it happened, how many times each cause struck.
        shares, unprompted = pressure / -np.expm1(-total[passed.target]), counts * alone / total
    return Contagion(rates, scales, keenness / keenness.sum() * stir.sum() / max(np.count_nonzero(stir), 1))


def compare_next_adopters(cascades: Cascades) -> dict[str, Any]:
    """In held-out cascades, how high the next adopter ranks among those whom a friend has exposed."""
    graph, events = cascades.graph, cascades.events
    tested = lots(len(events.offsets) - 1, 4, 0) == 0
    learned, none = learn_contagion(cascades, ~tested), np.zeros(graph.users)
    models = {
        "constant": np.ones(len(graph.targets)),
        "weighted_cascade": -np.log1p(-np.minimum(graph.weighted_cascade().weights.astype(float), 0.999)),
        "learned": learned.rates,
    }
    asked = np.bincount(cascades.passed.target, minlength=events.count) > 0
    result: dict[str, Any] = {}
    for name, rates in models.items():
        above, level, exposed = _places(
            graph,
            events,
            rates,
            learned.unprompted if name == "learned" else none,
            np.flatnonzero(tested)[:MAX_CASCADES],
            asked,
            cascades.window,
        ).T
        harmonic = np.append(0, np.cumsum(1 / np.arange(1, exposed.max(initial=0) + 2)))
        # Ties are broken by lot, and these are the means over it.
        measures = {
            "mean_reciprocal_rank": (harmonic[above + level] - harmonic[above]) / level,
            "hits_at_10": np.clip((10 - above) / level, 0, 1),
            "auc": 1 - (above + (level - 1) / 2) / np.maximum(exposed - 1, 1),
        }
        result[name] = {key: float(own.mean()) if len(own) else None for key, own in measures.items()} | {
            "adoptions": len(above)
        }
    return result


@kernel
def _places(
    graph: Graph,
    events: Events,
    rates: np.ndarray,
    base: np.ndarray,
    actions: np.ndarray,
    asked: np.ndarray,
    window: float,
) -> np.ndarray:
    """For some adoptions of each cascade: the exposed users who rank above, those level, and all of them."""
    users = len(graph.offsets) - 1
    pressure, sources, done, met = (
        np.zeros(users),
        np.zeros(users, np.int64),
        np.full(users, -1),
        np.full(users, -1),
    )
    touched, places, found = (
        np.empty(users, np.int64),
        np.zeros((len(actions) * 2 * STEPS_A_CASCADE, 3), np.int64),
        0,
    )
    for action in actions:
        start, stop = signed(events.offsets[action]), signed(events.offsets[action + 1])
        count, added, expired = 0, start, start
        for event in range(start, stop):
            while (
                events.time[added] < events.time[event]
                or events.time[event] - events.time[expired] > window + 1e-6
            ):
                sign = 1 if events.time[added] < events.time[event] else -1
                user = events.user[added if sign > 0 else expired]
                added, expired = added + (sign > 0), expired + (sign < 0)
                for edge in range(graph.offsets[user], graph.offsets[user + 1]):
                    other = graph.targets[edge]
                    if met[other] != action:
                        met[other], pressure[other], sources[other], touched[count] = (
                            action,
                            base[other],
                            0,
                            other,
                        )
                        count += 1
                    pressure[other] += sign * rates[edge]
                    sources[other] += sign
            if asked[event] and (event - start) % max((stop - start) // STEPS_A_CASCADE, 1) == 0:
                own, place = pressure[events.user[event]], places[found]
                for at in range(count):
                    if sources[touched[at]] and done[touched[at]] != action:
                        gap = pressure[touched[at]] - own
                        place[0], place[1], place[2] = (
                            place[0] + (gap > 1e-12),
                            place[1] + (abs(gap) <= 1e-12),
                            place[2] + 1,
                        )
                found += place[1] > 0
            done[events.user[event]] = action
    return places[:found]

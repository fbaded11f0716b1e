"""Computes the features that predict reach, from what known adoptions say about users and actions.

Influence is the share of a user's or an action's adoptions that have a child. An exposure is a friend's
adoption at a time when the user had not done that action; prone is the share of them that were followed.
Hop k is the mean over k steps along the edges, which takes k passes over the graph and lists no
neighbourhood.
"""

from typing import NamedTuple

import numpy as np

from adrank.social.cascades import Cascades, Links

HOPS = (1, 2, 3)
# A mean is drawn toward the mean of all as if by this many adoptions.
PRIOR_ADOPTIONS = 2.0

# These name the columns that `user_columns`, `action_columns` and `moment_columns` return, in order.
USER_FEATURES = [
    "influence",
    "prone",
    *(f"{name}, hop {hop}" for hop in HOPS for name in ("influence", "prone")),
    "user's mean",
    "user's adoptions",
    "friends' adoptions",
    "friends' mean",
    "friends' influence by adoptions",
    "friends",
    "neighbourhood",
]
ACTION_FEATURES = ["action's influence", "action's mean", "action's adoptions", "action's paths by adoptions"]
MOMENT_FEATURES = [
    "earlier adopters",
    "age of the action",
    "friends who had adopted",
    "friends left",
    "their adoptions",
    "their adoptions by influence",
    "known later adoptions",
    "expected followers",
    "share of known adoptions to come",
]

# The columns of `AdoptionTotals`. Only users have the last two.
ADOPTIONS = 0
WITH_CHILD = 1
LOG_REACH = 2
EXPOSURES = 3
FOLLOWED = 4


class AdoptionTotals(NamedTuple):
    """These are sums over a set of adoptions. They add up over sets, so a fold can be subtracted."""

    by_user: np.ndarray  # (users, 5)
    by_action: np.ndarray  # (actions, 3)

    @staticmethod
    def from_cascades(
        cascades: Cascades, included: np.ndarray, log_reach: np.ndarray, until: float = np.inf
    ) -> AdoptionTotals:
        """Sums over the `included` adoptions, and the responses to them up to the time `until`."""
        graph = cascades.graph
        adoptions = cascades.events
        included_reach = log_reach[included]

        def sums_by(group: np.ndarray, groups: int) -> list[np.ndarray]:
            return [
                np.bincount(group[included], minlength=groups),
                np.bincount(group[included], included_reach > 0, groups),
                np.bincount(group[included], included_reach, groups),
            ]

        def links_into_user(links: Links) -> np.ndarray:
            counted = included[links.source] & (adoptions.time[links.target] <= until)
            return np.bincount(adoptions.user[links.target], counted, graph.users)

        by_user = sums_by(adoptions.user, graph.users)
        exposures = graph.sum_over_sources(by_user[ADOPTIONS]) - links_into_user(cascades.too_late)
        followed = links_into_user(cascades.passed)
        return AdoptionTotals(
            by_user=np.column_stack([*by_user, exposures, followed]),
            by_action=np.column_stack(sums_by(adoptions.action, adoptions.action_count)),
        )

    def minus(self, part: AdoptionTotals) -> AdoptionTotals:
        return AdoptionTotals(by_user=self.by_user - part.by_user, by_action=self.by_action - part.by_action)


def _smoothed_mean(totals: np.ndarray, counts: np.ndarray, prior: float = 0.0) -> np.ndarray:
    overall = totals.sum() / max(counts.sum(), 1)
    return (totals + prior * overall) / np.maximum(counts + prior, 1e-9)


def _in_order(features: dict[str, np.ndarray], names: list[str]) -> np.ndarray:
    return np.column_stack([features[name] for name in names]).astype(np.float32)


def user_columns(cascades: Cascades, totals: AdoptionTotals) -> np.ndarray:
    """Returns the USER_FEATURES of every user. Its friends are its targets, and means are of log reach."""
    graph = cascades.graph
    adoptions = totals.by_user[:, ADOPTIONS]
    with_child = totals.by_user[:, WITH_CHILD]
    influence = _smoothed_mean(with_child, adoptions)
    prone = _smoothed_mean(totals.by_user[:, FOLLOWED], totals.by_user[:, EXPOSURES])
    mean = _smoothed_mean(totals.by_user[:, LOG_REACH], adoptions, PRIOR_ADOPTIONS)
    friends = graph.degrees
    divisor = np.maximum(friends, 1)

    # One pass over the graph sums all of these.
    summed = {
        "influence": influence,
        "prone": prone,
        "adoptions": adoptions,
        "mean": mean,
        "with child": with_child,
        "friends": friends,
    }
    sums = graph.sum_over_targets(np.column_stack(list(summed.values())))
    of_friends = dict(zip(summed, sums.T, strict=True))
    features = {
        "influence": influence,
        "prone": prone,
        "influence, hop 1": of_friends["influence"] / divisor,
        "prone, hop 1": of_friends["prone"] / divisor,
        "user's mean": mean,
        "user's adoptions": adoptions,
        "friends' adoptions": of_friends["adoptions"],
        "friends' mean": of_friends["mean"] / divisor,
        "friends' influence by adoptions": of_friends["with child"],
        "friends": friends,
        "neighbourhood": of_friends["friends"],
    }
    for hop in HOPS[1:]:
        nearer = np.column_stack([features[f"influence, hop {hop - 1}"], features[f"prone, hop {hop - 1}"]])
        influence_sum, prone_sum = graph.sum_over_targets(nearer).T
        features[f"influence, hop {hop}"] = influence_sum / divisor
        features[f"prone, hop {hop}"] = prone_sum / divisor
    return _in_order(features, USER_FEATURES)


def action_columns(totals: AdoptionTotals) -> np.ndarray:
    """Returns the ACTION_FEATURES of every action."""
    adoptions = totals.by_action[:, ADOPTIONS]
    with_child = totals.by_action[:, WITH_CHILD]
    log_reach = totals.by_action[:, LOG_REACH]
    features = {
        "action's influence": _smoothed_mean(with_child, adoptions),
        "action's mean": _smoothed_mean(log_reach, adoptions, PRIOR_ADOPTIONS),
        "action's adoptions": adoptions,
        "action's paths by adoptions": log_reach / np.maximum(with_child, 1),
    }
    return _in_order(features, ACTION_FEATURES)


def moment_columns(
    cascades: Cascades, totals: AdoptionTotals, is_known: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Returns the MOMENT_FEATURES of the adoptions `rows`: how far each one's cascade had come.

    Of what comes after an adoption, only the number of known adoptions is seen.
    """
    graph = cascades.graph
    adoptions = cascades.events
    too_late = cascades.too_late
    action = adoptions.action[rows]
    start = adoptions.offsets[action].astype(int)
    stop = adoptions.offsets[action + 1]

    # Friends are counted in three ways: once each, by their adoptions, and by those that have a child.
    weights = np.column_stack([np.ones(graph.users), totals.by_user[:, [ADOPTIONS, WITH_CHILD]]])
    earlier_friend = adoptions.user[too_late.target]
    had_adopted = [
        np.bincount(too_late.source, weight[earlier_friend], adoptions.count)[rows] for weight in weights.T
    ]
    all_friends = graph.sum_over_targets(weights)[adoptions.user[rows]].T
    friends_left, their_adoptions, their_influence = all_friends - had_adopted

    known_before = np.append(0, np.cumsum(is_known))
    known_later = known_before[stop] - known_before[rows + 1]
    known_in_cascade = known_before[stop] - known_before[start]
    features = {
        "earlier adopters": rows - start,
        "age of the action": adoptions.time[rows] - adoptions.time[start],
        "friends who had adopted": had_adopted[0],
        "friends left": friends_left,
        "their adoptions": their_adoptions,
        "their adoptions by influence": their_influence,
        "known later adoptions": known_later,
        "expected followers": known_later * their_adoptions / max(known_before[-1], 1),
        "share of known adoptions to come": known_later / np.maximum(known_in_cascade, 1),
    }
    return _in_order(features, MOMENT_FEATURES)

"""What some known events say about users, their neighbourhoods and actions.

Influence is the share of a user's or an action's events that have a child. An exposure is a friend's event at
a time when the user had not done that action; prone is the share of them that were followed. Hop k is the
mean over k steps along the edges, which takes k passes over the graph and lists no neighbourhood.
"""

from typing import NamedTuple

import numpy as np

from adrank.social.cascades import Cascades

HOPS = (1, 2, 3)
# In events: how far a mean is drawn toward the mean of all.
PRIOR = 2.0
OF_USER = [
    "influence", "prone", *(f"{name}, hop {hop}" for hop in HOPS for name in ("influence", "prone")),
    "user's mean", "user's events", "friends' events", "friends' mean", "friends' influence by events",
    "friends", "neighbourhood",
]  # fmt: skip
OF_ACTION = ["action's influence", "action's mean", "action's events", "action's paths by events"]
OF_MOMENT = [
    "earlier adopters", "age of the action", "friends who had adopted", "friends left", "their events",
    "their events by influence", "known later events", "expected followers", "share of known events to come",
]  # fmt: skip


class Known(NamedTuple):
    """Sums over some events, which add up over sets of them."""

    of_users: np.ndarray  # (users, 5): events, those with a child, log reach, exposures, those followed
    of_actions: np.ndarray  # (actions, 3): events, those with a child, log reach

    @staticmethod
    def from_cascades(
        cascades: Cascades, wanted: np.ndarray, log_reach: np.ndarray, until: float = np.inf
    ) -> Known:
        graph, events = cascades.graph, cascades.events
        by_user, by_action = (
            [
                np.bincount(owner[wanted], values, size)
                for values in (None, log_reach[wanted] > 0, log_reach[wanted])
            ]
            for owner, size in ((events.user, graph.users), (events.action, len(events.offsets) - 1))
        )
        late, followed = (
            np.bincount(
                events.user[links.target],
                wanted[links.source] & (events.time[links.target] <= until),
                graph.users,
            )
            for links in (cascades.too_late, cascades.passed)
        )
        return Known(
            np.column_stack([*by_user, graph.scattered(by_user[0]) - late, followed]),
            np.column_stack(by_action),
        )

    def minus(self, part: Known) -> Known:
        return Known(self.of_users - part.of_users, self.of_actions - part.of_actions)

    @property
    def mean(self) -> float:
        return float(self.of_users[:, 2].sum() / max(self.of_users[:, 0].sum(), 1))


def _share(hits: np.ndarray, tries: np.ndarray, prior: float = 0.0) -> np.ndarray:
    usual = hits.sum() / max(tries.sum(), 1)
    return (hits + prior * usual) / np.maximum(tries + prior, 1e-9)


def user_columns(cascades: Cascades, known: Known) -> np.ndarray:
    """(users, OF_USER)."""
    graph, (events, parents, reach, exposures, followed) = cascades.graph, known.of_users.T
    friends, mean = graph.degrees, _share(reach, events, PRIOR)
    columns = [np.column_stack([_share(parents, events), _share(followed, exposures)])]
    sums = graph.gathered(np.column_stack([columns[0], events, mean, parents, friends]))
    for hop in HOPS:
        columns.append(
            (sums[:, :2] if hop == 1 else graph.gathered(columns[-1])) / np.maximum(friends, 1)[:, None]
        )
    rest = [mean, events, sums[:, 2], sums[:, 3] / np.maximum(friends, 1), sums[:, 4], friends, sums[:, 5]]
    return np.column_stack([*columns, *rest]).astype(np.float32)


def action_columns(known: Known) -> np.ndarray:
    """(actions, OF_ACTION)."""
    events, parents, reach = known.of_actions.T
    columns = [_share(parents, events), _share(reach, events, PRIOR), events, reach / np.maximum(parents, 1)]
    return np.column_stack(columns).astype(np.float32)


def moment_columns(cascades: Cascades, known: Known, is_known: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(rows, OF_MOMENT). Of what comes after an event, only the number of known events is seen."""
    graph, events, late = cascades.graph, cascades.events, cascades.too_late
    user, action = events.user[rows], events.action[rows]
    start, stop = events.offsets[action].astype(int), events.offsets[action + 1]
    activity = np.column_stack([np.ones(graph.users), known.of_users[:, :2]])
    adopted = [
        np.bincount(late.source, own[events.user[late.target]], events.count)[rows] for own in activity.T
    ]
    left = graph.gathered(activity)[user].T - adopted
    before = np.append(0, np.cumsum(is_known))
    to_come = before[stop] - before[rows + 1]
    columns = [rows - start, events.time[rows] - events.time[start], adopted[0], *left, to_come]
    columns += [to_come * left[1] / max(before[-1], 1), to_come / np.maximum(before[stop] - before[start], 1)]
    return np.column_stack(columns).astype(np.float32)

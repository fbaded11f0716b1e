"""Traces how each action spread through the graph, and measures each user's reach.

An adoption is the first time that a user does an action, such as clicking an ad. An action passes from u to v
along an edge when v does it strictly later, within the window. Then v is a child of u, and

    reach(u) = sum over children of (1 + reach(child) / 2)

That counts paths. In credited reach, each of a child's k parents gets 1/k of its term.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, offsets_of
from adrank.core.threads import thread_map
from adrank.social.graph import Graph

# Paths multiply so fast that a dense cascade would overflow.
MAX_REACH = 1e300
# Times are floats, and the window is inclusive.
TIME_TOLERANCE = 1e-6
_ADOPTIONS_PER_JOB = 500_000


class Adoptions(NamedTuple):
    """This lists each user's first time at each action, sorted by action and then by time."""

    offsets: np.ndarray  # by action
    action: np.ndarray
    user: np.ndarray
    time: np.ndarray

    @staticmethod
    def from_actions(user: np.ndarray, action: np.ndarray, time: np.ndarray, actions: int) -> Adoptions:
        order = np.lexsort((user, time, action))
        order = order[_is_first_time(user[order], action[order])]
        return Adoptions(
            offsets=offsets_of(np.bincount(action[order], minlength=actions)),
            action=action[order],
            user=user[order],
            time=time[order],
        )

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.user)

    @property
    def action_count(self) -> int:
        return len(self.offsets) - 1


# features/friends.py imports the class by this name.


@kernel
def _is_first_time(user: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Tells, of rows sorted by action, which are the first of their user and action."""
    users = user.max() + 1 if len(user) else 0
    last_action = np.full(users, -1)
    is_first = np.empty(len(user), np.bool_)
    for row in range(len(user)):
        is_first[row] = last_action[user[row]] != action[row]
        last_action[user[row]] = action[row]
    return is_first


class Links(NamedTuple):
    """A link is an edge between two adoptions of one action. Links are in order of their source."""

    source: np.ndarray  # an adoption
    target: np.ndarray  # an adoption
    edge: np.ndarray  # of the graph

    def where(self, mask: np.ndarray) -> Links:
        return Links(source=self.source[mask], target=self.target[mask], edge=self.edge[mask])


class Cascades(NamedTuple):
    """This joins a graph and its users' adoptions, by the links along which each action could spread."""

    graph: Graph
    events: Adoptions
    window: float  # in seconds
    passed: Links  # from parent to child
    too_late: Links  # the target had done it already

    @staticmethod
    def from_events(graph: Graph, events: Adoptions, window: float) -> Cascades:
        # Each job takes whole actions.
        job_starts = events.offsets.searchsorted(np.arange(0, events.count, _ADOPTIONS_PER_JOB))
        bounds = np.unique([0, *job_starts, events.action_count])

        def find_links(actions: tuple[int, int]) -> np.ndarray:
            start, stop = actions
            return _find_links(graph, events, start, stop, window + TIME_TOLERANCE)

        parts = thread_map(find_links, pairwise(bounds))
        source, target, edge = np.concatenate([np.empty((0, 3), INDEX), *parts]).T
        links = Links(source=source, target=target, edge=edge)
        is_later = events.time[target] > events.time[source]
        return Cascades(
            graph=graph,
            events=events,
            window=window,
            passed=links.where(is_later),
            too_late=links.where(~is_later),
        )

    def reach(self, credited: bool = False, until: float = np.inf) -> np.ndarray:
        """Returns the reach of each adoption, as it was known at the time `until`."""
        links = self.passed
        if until != np.inf:
            links = links.where(self.events.time[links.target] <= until)
        if credited:
            parents = np.bincount(links.target, minlength=self.events.count)
            shares = 1 / np.maximum(parents, 1)
        else:
            shares = np.ones(self.events.count)
        return _reach(links.source, links.target, shares)


@kernel
def _find_links(
    graph: Graph, adoptions: Adoptions, start_action: int, stop_action: int, window: float
) -> np.ndarray:
    """Returns a row of source, target and edge for each link of a range of actions."""
    adoption_of_user = np.full(len(graph.offsets) - 1, -1, np.int32)
    links = np.empty((1024, 3), INDEX)
    count = 0
    for action in range(start_action, stop_action):
        cascade = range(adoptions.offsets[action], adoptions.offsets[action + 1])
        if len(cascade) < 2:
            continue
        for adoption in cascade:
            adoption_of_user[adoptions.user[adoption]] = adoption
        for source in cascade:
            if count + len(cascade) > len(links):
                links = np.concatenate((links, np.empty((count + len(cascade), 3), INDEX)))
            user = adoptions.user[source]
            for edge in range(graph.offsets[user], graph.offsets[user + 1]):
                target = adoption_of_user[graph.targets[edge]]
                if target >= 0 and adoptions.time[target] - adoptions.time[source] <= window:
                    links[count, 0] = source
                    links[count, 1] = target
                    links[count, 2] = edge
                    count += 1
        for adoption in cascade:
            adoption_of_user[adoptions.user[adoption]] = -1
    return links[:count].copy()


@kernel
def _reach(parents: np.ndarray, children: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Sums reach over the links. A child comes after its parent, so one pass from the end needs no stack."""
    reach = np.zeros(len(shares))
    for link in range(len(parents) - 1, -1, -1):
        parent = signed(parents[link])
        child = signed(children[link])
        reach[parent] = min(reach[parent] + shares[child] * (1 + reach[child] / 2), MAX_REACH)
    return reach

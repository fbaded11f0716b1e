"""Action graphs and reach.

An action passes from u to v along an edge when v does it strictly later, within the window.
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
GREATEST_REACH = 1e300
# Times are floats, and the window is inclusive.
_ROUNDING, _EVENTS_A_JOB = 1e-6, 500_000


class Events(NamedTuple):
    """Each user's first time at each action, by action and then by time."""

    offsets: np.ndarray  # by action
    action: np.ndarray
    user: np.ndarray
    time: np.ndarray

    @staticmethod
    def from_actions(user: np.ndarray, action: np.ndarray, time: np.ndarray, actions: int) -> Events:
        order = np.lexsort((user, time, action))
        order = order[_firsts(user[order], action[order])]
        return Events(
            offsets_of(np.bincount(action[order], minlength=actions)), action[order], user[order], time[order]
        )

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.user)


@kernel
def _firsts(user: np.ndarray, action: np.ndarray) -> np.ndarray:
    last, first = np.full(user.max() + 1 if len(user) else 0, -1), np.empty(len(user), np.bool_)
    for at in range(len(user)):
        first[at], last[user[at]] = last[user[at]] != action[at], action[at]
    return first


class Links(NamedTuple):
    """Edges between two events of one action, in order of the first."""

    source: np.ndarray
    target: np.ndarray
    edge: np.ndarray

    def where(self, wanted: np.ndarray) -> Links:
        return Links(*(part[wanted] for part in self))


class Cascades(NamedTuple):
    graph: Graph
    events: Events
    window: float
    passed: Links  # from parent to child
    too_late: Links  # the target had done it already

    @staticmethod
    def from_events(graph: Graph, events: Events, window: float) -> Cascades:
        cuts = np.unique(
            [
                0,
                *events.offsets.searchsorted(np.arange(0, events.count, _EVENTS_A_JOB)),
                len(events.offsets) - 1,
            ]
        )
        parts = thread_map(lambda span: _links(graph, events, *span, window + _ROUNDING), pairwise(cuts))
        links = np.concatenate([np.empty((0, 3), INDEX), *parts])
        passed = events.time[links[:, 1]] > events.time[links[:, 0]]
        return Cascades(
            graph, events, window, *(Links(*links.T).where(wanted) for wanted in (passed, ~passed))
        )

    def reach(self, credited: bool = False, until: float = np.inf) -> np.ndarray:
        """Of each event, as it was known at a time."""
        links = (
            self.passed
            if until == np.inf
            else self.passed.where(self.events.time[self.passed.target] <= until)
        )
        shares = (
            1 / np.maximum(np.bincount(links.target, minlength=self.events.count), 1)
            if credited
            else np.ones(self.events.count)
        )
        return _reach(links.source, links.target, shares)


@kernel
def _links(graph: Graph, events: Events, first: int, last: int, window: float) -> np.ndarray:
    event_of, links, count = np.full(len(graph.offsets) - 1, -1, np.int32), np.empty((1024, 3), INDEX), 0
    for action in range(first, last):
        own = range(events.offsets[action], events.offsets[action + 1])
        for event in own:
            event_of[events.user[event]] = event
        for event in own:
            start, stop = graph.offsets[events.user[event]], graph.offsets[events.user[event] + 1]
            if count + len(own) > len(links):
                links = np.concatenate((links, np.empty((count + len(own), 3), INDEX)))
            for edge in range(start, stop if len(own) > 1 else start):
                other = event_of[graph.targets[edge]]
                if other >= 0 and events.time[other] - events.time[event] <= window:
                    links[count, 0], links[count, 1], links[count, 2] = event, other, edge
                    count += 1
        for event in own:
            event_of[events.user[event]] = -1
    return links[:count].copy()


@kernel
def _reach(parent: np.ndarray, child: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A child comes after its parent, so one pass from the end needs no stack."""
    reach = np.zeros(len(shares))
    for at in range(len(parent) - 1, -1, -1):
        own, other = signed(parent[at]), signed(child[at])
        reach[own] = min(reach[own] + shares[other] * (1 + reach[other] / 2), GREATEST_REACH)
    return reach

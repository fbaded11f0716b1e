"""What a user's friends clicked before, the user's own influence, and the reach that a click would bring."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.keys import KEY, KeyIndex, slot_of
from adrank.core.ragged import INDEX, group_by, run_sums
from adrank.features.encoded import EncodedTables
from adrank.features.group import CountedBatch, FeatureGroup, FeatureKind
from adrank.social.cascades import Adoptions, Cascades
from adrank.social.graph import Graph

# A request looks at this many friends, and at the latest clicks of each.
MAX_FRIENDS, KEPT_CLICKS = 500, 64
# In clicks.
PRIOR = 4.0
_COLUMNS: dict[str, FeatureKind] = {
    "a friend clicked the ad": "rate",
    "friends' clicks on the ad": "rate",
    "a friend clicked the advertiser": "rate",
    "friends' clicks on the advertiser": "rate",
    "friends' clicks": "number",
    "user's influence": "number",
}


class Friends(FeatureGroup, tag="friends"):
    users: KeyIndex
    sources: Graph  # for each user, those who can influence it
    click_offsets: np.ndarray  # by user, oldest first
    clicks: np.ndarray  # uint64 (clicks, 2): ad, advertiser
    times: np.ndarray
    of_users: np.ndarray  # (users + 1, 2): influence, and credited reach of a click
    ads: KeyIndex
    of_ads: np.ndarray  # how much further than usual a click on it reaches

    @staticmethod
    def from_graph(users: KeyIndex, graph: Graph) -> Friends:
        clicks = (np.zeros(len(users) + 1, INDEX), np.empty((0, 2), KEY), np.empty(0))
        learned = (np.zeros((len(users) + 1, 2), np.float32), KeyIndex.empty(), np.ones(1))
        sources = graph._replace(weights=graph.weights[:0]).reversed()
        return Friends(users, sources, *clicks, *learned, title="friends", columns=_COLUMNS)

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        user = self.users.find(tables.user.keys[batch.user])
        keys = np.concatenate([tables.ad.keys[batch.ad], tables.ad.lineage[batch.ad, 0]]).reshape(2, -1)
        _count(batch.offsets, user, keys, self.sources, self.click_offsets, self.clicks, out)
        out[-1] = batch.spread(self.of_users[user, 0])

    def knows_clicks(self, batch: Batch, tables: EncodedTables) -> np.ndarray:
        """For each request, whether a friend of its user has clicked one of its ads or advertisers."""
        self.fill(batch, tables, out := np.zeros((len(self.columns), batch.rows), np.float32))
        return run_sums(batch.offsets, out[0] + out[2]) > 0

    def reach(self, batch: Batch, tables: EncodedTables) -> np.ndarray:
        of_users = self.of_users[self.users.find(tables.user.keys[batch.user]), 1]
        return batch.spread(of_users) * self.of_ads[self.ads.find(tables.ad.keys[batch.ad])]

    def counted(self, past: CountedBatch) -> Self:
        batch, tables = past.batch, past.tables
        user = batch.spread(self.users.find(tables.user.keys[batch.user]))
        rows = np.flatnonzero((past.clicks > 0) & (user >= 0))
        owners = np.append(
            np.repeat(np.arange(len(self.users)), np.diff(self.click_offsets)), user[rows]
        ).astype(INDEX)
        offsets, order = group_by(owners, len(self.users))
        order = order[offsets[owners[order] + 1] - np.arange(len(order)) <= KEPT_CLICKS]
        new = np.column_stack([tables.ad.keys[batch.ad[rows]], tables.ad.lineage[batch.ad[rows], 0]])
        owners, clicks, times = (
            owners[order],
            np.vstack([self.clicks, new])[order],
            np.append(self.times, batch.spread(batch.time)[rows])[order],
        )
        ads, ad = KeyIndex.empty().extended(np.ascontiguousarray(clicks[:, 0]))
        graph = self.sources.reversed()
        cascades = Cascades.from_events(
            graph, Adoptions.from_actions(owners, ad.astype(INDEX), times, len(ads)), np.inf
        )
        events, reach, has_friends = (
            cascades.events,
            cascades.reach(credited=True),
            np.append(graph.degrees > 0, False),
        )
        usual, users = reach.mean() if reach.any() else 0.0, len(self.users) + 1
        made = np.bincount(events.user, minlength=users) + PRIOR
        influence = np.bincount(events.user, reach > 0, users) / made
        of_users = (np.bincount(events.user, reach, users) + PRIOR * usual) / made * has_friends
        got, due = (
            np.bincount(events.action, own, len(ads) + 1) + PRIOR for own in (reach, of_users[events.user])
        )
        return replace(
            self,
            click_offsets=group_by(owners, len(self.users))[0],
            clicks=clicks,
            times=times,
            of_users=np.column_stack([influence, of_users]).astype(np.float32),
            ads=ads,
            of_ads=got / due,
        )


@kernel
def _count(
    offsets: np.ndarray,
    user: np.ndarray,
    keys: np.ndarray,
    sources: Graph,
    click_offsets: np.ndarray,
    clicks: np.ndarray,
    out: np.ndarray,
) -> None:
    for request in range(len(user)):
        if user[request] < 0:
            continue
        start, stop, size = signed(offsets[request]), signed(offsets[request + 1]), 64
        while size < 4 * (stop - start):
            size *= 2
        friends = sources.targets[sources.offsets[user[request]] : sources.offsets[user[request] + 1]][
            :MAX_FRIENDS
        ]
        for side in range(2):
            # The first row that has a key collects its count.
            own, slots, counts, total = keys[side], np.full(size, -1, np.int32), np.zeros(size), 0
            for row in range(stop - 1, start - 1, -1):
                slots[slot_of(own, slots, own[row])] = row
            for friend in friends:
                for at in range(click_offsets[friend], click_offsets[friend + 1]):
                    counts[slot_of(own, slots, clicks[at, side])] += clicks[at, side] > 0
                    total += 1
            for row in range(start, stop):
                count = counts[slot_of(own, slots, own[row])]
                out[2 * side, row], out[2 * side + 1, row], out[4, row] = (
                    count > 0,
                    np.log1p(count),
                    np.log1p(total) / 4,
                )

"""Features from a social graph: what a user's friends clicked, and how far the user's clicks spread."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.keys import KEY, KeyIndex, slot_of
from adrank.core.ragged import INDEX, group_by, owners_of, run_sums
from adrank.features.encoded import EncodedTables
from adrank.features.group import CountedBatch, FeatureGroup, FeatureKind
from adrank.social.cascades import Adoptions, Cascades
from adrank.social.graph import Graph

# A request looks at this many friends, and at the latest clicks of each.
MAX_FRIENDS = 500
MAX_CLICKS_PER_USER = 64
# Averages are smoothed with this many imagined clicks.
PRIOR_CLICKS = 4.0
_COLUMNS: dict[str, FeatureKind] = {
    "a friend clicked the ad": "rate",
    "friends' clicks on the ad": "rate",
    "a friend clicked the advertiser": "rate",
    "friends' clicks on the advertiser": "rate",
    "friends' clicks": "number",
    "user's influence": "number",
}
# These are the columns of `Friends.of_users`.
_INFLUENCE = 0
_REACH = 1


class Friends(FeatureGroup, tag="friends"):
    """Holds the graph and each user's latest clicks. A click's reach is the further clicks that it brings."""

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
        return Friends(
            users=users,
            sources=graph._replace(weights=graph.weights[:0]).reversed(),
            click_offsets=np.zeros(len(users) + 1, INDEX),
            clicks=np.empty((0, 2), KEY),
            times=np.empty(0),
            of_users=np.zeros((len(users) + 1, 2), np.float32),
            ads=KeyIndex.empty(),
            of_ads=np.ones(1),
            title="friends",
            columns=_COLUMNS,
        )

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        user = self._find_users(batch, tables)
        keys = np.concatenate([tables.ad.keys[batch.ad], tables.ad.lineage[batch.ad, 0]]).reshape(2, -1)
        _count_friends_clicks(batch.offsets, user, keys, self.sources, self.click_offsets, self.clicks, out)
        out[-1] = batch.spread(self.of_users[user, _INFLUENCE])

    def knows_clicks(self, batch: Batch, tables: EncodedTables) -> np.ndarray:
        """Returns, for each request, whether a friend of its user clicked one of its ads or advertisers."""
        columns = np.zeros((len(self.columns), batch.rows), np.float32)
        self.fill(batch, tables, columns)
        clicked_ad = columns[0]
        clicked_advertiser = columns[2]
        return run_sums(batch.offsets, clicked_ad + clicked_advertiser) > 0

    def reach(self, batch: Batch, tables: EncodedTables) -> np.ndarray:
        """Returns, for each row, how many further clicks a click on it is expected to bring."""
        user_reach = self.of_users[self._find_users(batch, tables), _REACH]
        ad_factor = self.of_ads[self.ads.find(tables.ad.keys[batch.ad])]
        return batch.spread(user_reach) * ad_factor

    def counted(self, past: CountedBatch) -> Self:
        owners, clicks, times = self._latest_clicks(past)
        ads, ad_numbers = KeyIndex.empty().extended(np.ascontiguousarray(clicks[:, 0]))
        graph = self.sources.reversed()
        adoptions = Adoptions.from_actions(owners, ad_numbers.astype(INDEX), times, len(ads))
        cascades = Cascades.from_events(graph, adoptions, np.inf)
        events = cascades.events
        reach = cascades.reach(credited=True)
        influence, user_reach = _user_averages(graph, events.user, reach)
        observed = np.bincount(events.action, reach, len(ads) + 1) + PRIOR_CLICKS
        expected = np.bincount(events.action, user_reach[events.user], len(ads) + 1) + PRIOR_CLICKS
        return replace(
            self,
            click_offsets=group_by(owners, len(self.users))[0],
            clicks=clicks,
            times=times,
            of_users=np.column_stack([influence, user_reach]).astype(np.float32),
            ads=ads,
            of_ads=observed / expected,
        )

    def _find_users(self, batch: Batch, tables: EncodedTables) -> np.ndarray:
        """Returns each request's user as a number in the graph, or -1."""
        return self.users.find(tables.user.keys[batch.user])

    def _latest_clicks(self, past: CountedBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the users, keys and times of each user's latest clicks, the stored and the new together."""
        batch = past.batch
        user = batch.spread(self._find_users(batch, past.tables))
        rows = np.flatnonzero((past.clicks > 0) & (user >= 0))
        ad_rows = batch.ad[rows]
        new_clicks = np.column_stack([past.tables.ad.keys[ad_rows], past.tables.ad.lineage[ad_rows, 0]])

        owners = np.append(owners_of(self.click_offsets), user[rows]).astype(INDEX)
        clicks = np.vstack([self.clicks, new_clicks])
        times = np.append(self.times, batch.spread(batch.time)[rows])

        offsets, order = group_by(owners, len(self.users))
        rank_from_latest = offsets[owners[order] + 1] - np.arange(len(order))
        kept = order[rank_from_latest <= MAX_CLICKS_PER_USER]
        return owners[kept], clicks[kept], times[kept]


def _user_averages(graph: Graph, clickers: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the share of each user's clicks that spread, and their mean reach. Both are smoothed."""
    # The extra last entry stands for a user who is not in the graph.
    has_friends = np.append(graph.degrees > 0, False)
    size = len(has_friends)
    overall_reach = reach.mean() if reach.any() else 0.0
    clicks = np.bincount(clickers, minlength=size) + PRIOR_CLICKS
    influence = np.bincount(clickers, reach > 0, size) / clicks
    mean_reach = (np.bincount(clickers, reach, size) + PRIOR_CLICKS * overall_reach) / clicks
    return influence, mean_reach * has_friends


@kernel
def _count_friends_clicks(
    offsets: np.ndarray,
    user: np.ndarray,
    keys: np.ndarray,
    sources: Graph,
    click_offsets: np.ndarray,
    clicks: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fills the first five columns. `keys` holds the rows' ads in `keys[0]` and advertisers in `keys[1]`."""
    for request in range(len(user)):
        viewer = user[request]
        if viewer < 0:
            continue
        start = signed(offsets[request])
        stop = signed(offsets[request + 1])
        table_size = 64
        while table_size < 4 * (stop - start):
            table_size *= 2
        friends = sources.targets[sources.offsets[viewer] : sources.offsets[viewer + 1]][:MAX_FRIENDS]
        for level in range(2):
            row_keys = keys[level]
            # In this hash table, the first row that has a key collects its count.
            slots = np.full(table_size, -1, np.int32)
            counts = np.zeros(table_size)
            total = 0
            for row in range(stop - 1, start - 1, -1):
                slots[slot_of(row_keys, slots, row_keys[row])] = row
            for friend in friends:
                for click in range(click_offsets[friend], click_offsets[friend + 1]):
                    key = clicks[click, level]
                    counts[slot_of(row_keys, slots, key)] += key > 0
                    total += 1
            for row in range(start, stop):
                count = counts[slot_of(row_keys, slots, row_keys[row])]
                out[2 * level, row] = count > 0
                out[2 * level + 1, row] = np.log1p(count)
                out[4, row] = np.log1p(total) / 4

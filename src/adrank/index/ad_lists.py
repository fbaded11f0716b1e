"""Ready lists of ads: those that bid on a keyword, and those clicked for a query, a page or a user."""

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.ragged import INDEX, Sparse, group_by, owners_of
from adrank.index.click_graph import ClickEdges, neighbours

KEPT = 30
SIMILAR_FROM = 0.5
# An ad vouched for by this many clicks, at this share of the query's usual rate, needs no words in common.
VOUCHING_CLICKS, VOUCHING_RATE = 2, 0.5


class AdLists(Struct):
    keys: KeyIndex
    ads: Sparse  # by key, rows of the inventory, the best first; the value is 1 where relevance is proven

    @staticmethod
    def from_pairs(keys: np.ndarray, ads: np.ndarray, merit: np.ndarray, proven: np.ndarray) -> AdLists:
        best = np.argsort(-merit, kind="stable")
        index, owner = KeyIndex.empty().extended(keys[best])
        offsets, order = group_by(owner.astype(INDEX), len(index))
        return AdLists(
            index, Sparse(offsets, ads[best][order].astype(INDEX), proven[best][order].astype(np.float32))
        )

    def before(self, older: AdLists) -> AdLists:
        """Each key's ads, and then those that only the older lists have."""
        keys = np.concatenate([one.keys.keys[owners_of(one.ads.offsets)] for one in (self, older)])
        _, ads, proven = self.ads.stacked(older.ads)
        _, firsts, pair = np.unique(
            mix(keys, ads.astype(KEY) + KEY(1)), return_index=True, return_inverse=True
        )
        both = AdLists.from_pairs(keys[firsts], ads[firsts], -firsts, np.bincount(pair, proven) > 0)
        both.ads = both.ads.renumbered(np.arange(ads.max(initial=0) + 1), KEPT)
        return both

    def spans(self, keys: np.ndarray) -> list[slice | None]:
        """Where each key's ads are."""
        offsets = self.ads.offsets
        return [
            slice(offsets[at], offsets[at + 1]) if at >= 0 else None for at in self.keys.find(keys).tolist()
        ]


def clicked_ads(
    asker_keys: np.ndarray, ad: np.ndarray, clicks: np.ndarray, shown: np.ndarray, borrowing: bool
) -> AdLists:
    """From a log's rows, where an ad of -1 is not in the inventory. `borrowing` adds similar askers' ads."""
    hits = np.flatnonzero((clicks > 0) & (asker_keys > 0) & (ad >= 0))
    askers = KeyIndex.from_keys(asker_keys[hits])
    asker = askers.find(asker_keys)
    known = np.flatnonzero((asker >= 0) & (ad >= 0))
    pairs, pair = KeyIndex.empty().extended(_pair_keys(asker[hits], ad[hits]))
    left, right, got = np.zeros(len(pairs), int), np.zeros(len(pairs), int), np.bincount(pair, clicks[hits])
    left[pair], right[pair] = asker[hits], ad[hits]
    seen = np.bincount(pairs.find(_pair_keys(asker[known], ad[known])) + 1, shown[known], len(pairs) + 1)[1:]
    usual = np.bincount(asker[known], clicks[known]) / np.bincount(asker[known], shown[known])
    proven = (got >= VOUCHING_CLICKS) & (got >= VOUCHING_RATE * usual[left] * seen)
    own = AdLists.from_pairs(askers.keys[left], right, got, proven)
    own.ads = own.ads.renumbered(np.arange(ad.max(initial=0) + 1), KEPT)
    if not borrowing or not len(hits):
        return own
    similar = neighbours(ClickEdges(left, right, got), len(askers), int(ad.max()) + 1)
    close = similar.values >= SIMILAR_FROM
    takers = np.append(np.arange(len(askers)), owners_of(similar.offsets)[close])
    lent = own.ads.take(own.keys.find(askers.keys[np.append(np.arange(len(askers)), similar.columns[close])]))
    taker = takers[owners_of(lent.offsets)]
    firsts = np.sort(np.unique(_pair_keys(taker, lent.columns), return_index=True)[1])
    both = AdLists.from_pairs(askers.keys[taker[firsts]], lent.columns[firsts], -firsts, lent.values[firsts])
    both.ads = both.ads.renumbered(np.arange(ad.max() + 1), KEPT)
    return both


def _pair_keys(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return mix(left.astype(KEY) + KEY(1), right.astype(KEY) + KEY(1))

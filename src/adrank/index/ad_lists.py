"""Ready lists of ads: those that bid on a keyword, and those clicked for a query, a page or a user."""

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.ragged import INDEX, Sparse, group_by, owners_of
from adrank.index.click_graph import ClickEdges, neighbours

MAX_CLICKED_ADS = 30
MIN_SIMILARITY = 0.5
# An ad with this many clicks, at this share of the query's usual rate, needs no words in common with it.
PROVING_CLICKS = 2
PROVING_RATE = 0.5


class AdLists(Struct):
    keys: KeyIndex
    ads: Sparse  # by key, rows of the inventory, the best first; the value is 1 where relevance is proven

    @staticmethod
    def from_pairs(keys: np.ndarray, ads: np.ndarray, merit: np.ndarray, proven: np.ndarray) -> AdLists:
        best_first = np.argsort(-merit, kind="stable")
        index, owners = KeyIndex.empty().extended(keys[best_first])
        offsets, order = group_by(owners.astype(INDEX), len(index))
        pairs = best_first[order]
        return AdLists(index, Sparse(offsets, ads[pairs].astype(INDEX), proven[pairs].astype(np.float32)))

    @property
    def pair_keys(self) -> np.ndarray:
        """The key of each entry of `ads`."""
        return self.keys.keys[owners_of(self.ads.offsets)]

    def before(self, older: AdLists) -> AdLists:
        """Returns each key's ads, followed by those that only the older lists have."""
        keys = np.append(self.pair_keys, older.pair_keys)
        _, ads, proven = self.ads.stacked(older.ads)
        _, firsts, pairs = np.unique(_pair_keys(keys, ads), return_index=True, return_inverse=True)
        is_proven = np.bincount(pairs, proven) > 0
        return AdLists.from_pairs(keys[firsts], ads[firsts], -firsts, is_proven).shortened()

    def shortened(self) -> AdLists:
        unchanged = np.arange(self.ads.columns.max(initial=0) + 1)
        return AdLists(self.keys, self.ads.renumbered(unchanged, MAX_CLICKED_ADS))

    def span(self, key: int) -> slice | None:
        """Returns where a key's ads are."""
        number = self.keys.get(key)
        offsets = self.ads.offsets
        return slice(offsets.item(number), offsets.item(number + 1)) if number >= 0 else None


def clicked_ads(keys: np.ndarray, ads: np.ndarray, clicks: np.ndarray, shown: np.ndarray) -> AdLists:
    """Lists the ads clicked for each key, from a log's rows. An ad of -1 is not in the inventory."""
    return _lists_of(*_click_edges(keys, ads, clicks, shown))


def clicked_for_similar(keys: np.ndarray, ads: np.ndarray, clicks: np.ndarray, shown: np.ndarray) -> AdLists:
    """As `clicked_ads`, followed by the ads of each key's neighbours in the click graph."""
    index, edges, proven = _click_edges(keys, ads, clicks, shown)
    lists = _lists_of(index, edges, proven)
    if not len(index):
        return lists
    similar = neighbours(edges, len(index), int(ads.max()) + 1)
    is_close = similar.values >= MIN_SIMILARITY
    themselves = np.arange(len(index))
    borrowers = np.append(themselves, owners_of(similar.offsets)[is_close])
    lenders = np.append(themselves, similar.columns[is_close])
    lent = lists.ads.take(lists.keys.find(index.keys[lenders]))
    borrowers = borrowers[owners_of(lent.offsets)]
    firsts = np.sort(np.unique(_pair_keys(borrowers, lent.columns), return_index=True)[1])
    borrower_keys = index.keys[borrowers[firsts]]
    return AdLists.from_pairs(borrower_keys, lent.columns[firsts], -firsts, lent.values[firsts]).shortened()


def _lists_of(index: KeyIndex, edges: ClickEdges, proven: np.ndarray) -> AdLists:
    return AdLists.from_pairs(index.keys[edges.left], edges.right, edges.clicks, proven).shortened()


def _click_edges(
    keys: np.ndarray, ads: np.ndarray, clicks: np.ndarray, shown: np.ndarray
) -> tuple[KeyIndex, ClickEdges, np.ndarray]:
    """Returns the keys that have a click, their edges to ads, and which edges prove relevance."""
    hits = np.flatnonzero((clicks > 0) & (keys > 0) & (ads >= 0))
    index = KeyIndex.from_keys(keys[hits])
    numbers = index.find(keys)
    pairs, pair_of_hit = KeyIndex.empty().extended(_pair_keys(numbers[hits], ads[hits]))
    left = np.zeros(len(pairs), int)
    right = np.zeros(len(pairs), int)
    left[pair_of_hit] = numbers[hits]
    right[pair_of_hit] = ads[hits]
    pair_clicks = np.bincount(pair_of_hit, clicks[hits])

    known = np.flatnonzero((numbers >= 0) & (ads >= 0))
    pair_of_row = pairs.find(_pair_keys(numbers[known], ads[known]))
    impressions = np.bincount(pair_of_row + 1, shown[known], len(pairs) + 1)[1:]
    usual_rates = np.bincount(numbers[known], clicks[known]) / np.bincount(numbers[known], shown[known])
    proven = (pair_clicks >= PROVING_CLICKS) & (pair_clicks >= PROVING_RATE * usual_rates[left] * impressions)
    return index, ClickEdges(left, right, pair_clicks), proven


def _pair_keys(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return mix(left.astype(KEY) + KEY(1), right.astype(KEY) + KEY(1))

"""The ads that were clicked for a query, on a page or by a user."""

import numpy as np
from msgspec import Struct

from adrank.data.keys import KeyIndex
from adrank.data.ragged import INDEX, Sparse, offsets_of

KEPT = 50


class Clicked(Struct):
    askers: KeyIndex
    ads: Sparse  # for each asker, rows of the inventory with their clicks, the most clicked first

    @staticmethod
    def of(asker_keys: np.ndarray, ad: np.ndarray, clicks: np.ndarray) -> "Clicked":
        """From rows of a log. An ad of -1 is not in the inventory."""
        rows = np.flatnonzero((clicks > 0) & (asker_keys > 0) & (ad >= 0))
        askers, asker = KeyIndex.empty().extended(asker_keys[rows])
        pairs, pair = np.unique(asker << 32 | ad[rows], return_inverse=True)
        sums = np.bincount(pair, clicks[rows]).astype(np.float32)
        order = np.lexsort((-sums, pairs >> 32))
        ads = Sparse(offsets_of(np.bincount(pairs >> 32)), pairs[order].astype(INDEX), sums[order])
        return Clicked(askers, ads.renumbered(np.arange(ad.max(initial=0) + 1), KEPT))

    def of_asker(self, key: np.ndarray) -> np.ndarray:
        asker = self.askers.find(key)[0]
        return (
            self.ads.columns[self.ads.offsets[asker] : self.ads.offsets[asker + 1]]
            if asker >= 0
            else self.ads.columns[:0]
        )

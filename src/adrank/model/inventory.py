"""The ads that can be served, apart from what was learned about them."""

from typing import Any

import numpy as np
from msgspec import Struct

from adrank.data.keys import KEY, KeyIndex, mix
from adrank.data.table import MICROS, NO_MONEY, Table
from adrank.features.encoding import NOBODY, Catalog, Encoded
from adrank.retrieval.lexical import LexicalIndex


class Inventory(Struct):
    ads: Table  # in order of id
    catalog: Catalog
    listed: (
        bool  # whether the ads came as a table. Otherwise they are the log's, and others may be candidates
    )
    bids: np.ndarray | None  # None if no ad has one
    lexical: LexicalIndex

    @staticmethod
    def of(ads: Table, encoded: Encoded, listed: bool, words: int) -> "Inventory":
        """`encoded` has the ads and then NOBODY's rows."""
        bids = ads.numbers.get("bid")
        bids = None if bids is None or (bids == NO_MONEY).all() else np.append(bids, [NO_MONEY] * len(NOBODY))
        return Inventory(
            ads, Catalog(KeyIndex.of(ads.keys), encoded), listed, bids, LexicalIndex.of(encoded.terms, words)
        )

    def __len__(self) -> int:
        return len(self.ads)

    def shown_fields(self, row: int) -> dict[str, Any]:
        known = row < len(self)
        fields: dict[str, Any] = {
            name: self.ads.text(name, row) if known else None
            for name in ("title", "description", "url", "image_url")
        }
        return fields | {"bid": None if self.bids is None else int(self.bids[row]) / MICROS}


def advertisers_of(encoded: Encoded, rows: np.ndarray, ad_keys: np.ndarray) -> np.ndarray:
    """An ad without an advertiser is its own, which is not the advertiser who has the same id."""
    advertisers = encoded.lineage[rows, 0]
    return np.where(advertisers > KEY(0), advertisers, mix(ad_keys, ad_keys))

"""The ads that can be served, apart from what was learned about them."""

from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.money import MICROS
from adrank.core.ragged import owners_of
from adrank.core.table import Table
from adrank.features.encoding import EncodedTable, EntityTable
from adrank.index.ad_lists import AdLists
from adrank.index.eligibility import Rules, keyword_clauses, rules_of
from adrank.index.lexical import LexicalIndex
from adrank.index.nearest import VectorIndex

Indexes = tuple[LexicalIndex, VectorIndex, AdLists]


class Inventory(Struct):
    ads: Table  # in order of id
    catalog: EntityTable
    listed: (
        bool  # whether the ads came as a table. Otherwise they are the log's, and others may be candidates
    )
    rules: Rules
    by_words: LexicalIndex
    by_meaning: VectorIndex
    by_keyword: AdLists
    longest_keyword: int
    popular: np.ndarray  # rows, from the best for a request that says nothing
    further_indexes: list[Indexes] = []  # over the ads that were edited since

    @staticmethod
    def build(ads: Table, encoded: EncodedTable, listed: bool, words: int) -> Inventory:
        """`encoded` has the ads and then NOBODY's rows."""
        clauses, matching, longest = keyword_clauses(ads)
        rules = rules_of(ads, encoded.categories, clauses)
        return Inventory(
            ads,
            EntityTable(KeyIndex.from_keys(ads.keys), encoded),
            listed,
            rules,
            LexicalIndex.build(encoded.texts.terms, words),
            VectorIndex.build(encoded.texts.vectors),
            AdLists.from_pairs(
                matching.keys, matching.ad, np.zeros(len(matching.ad)), np.ones(len(matching.ad))
            ),
            longest,
            np.arange(len(ads), dtype=np.uint32),
        )

    def ordered_by(self, q: np.ndarray) -> Inventory:
        """With its ready lists in order of bid x `q`, each ad's click rate in an empty request."""
        merit = q if self.bids is None else q * self.bids[: len(self)]
        offsets, ads, proven = self.by_keyword.ads
        by_keyword = AdLists.from_pairs(
            self.by_keyword.keys.keys[owners_of(offsets)], ads, merit[ads], proven
        )
        return replace(
            self, by_keyword=by_keyword, popular=np.argsort(-merit, kind="stable").astype(np.uint32)
        )

    def __len__(self) -> int:
        return len(self.ads)

    @property
    def indexes(self) -> list[Indexes]:
        return [(self.by_words, self.by_meaning, self.by_keyword), *self.further_indexes]

    def indexes_from(self, first: int) -> Indexes:
        """For these ads as the rows from `first` on of a larger inventory."""
        shift, bidders = np.uint32(first), self.by_keyword.ads
        return (
            self.by_words._replace(ads=self.by_words.ads + shift),
            self.by_meaning._replace(members=self.by_meaning.members + shift),
            replace(self.by_keyword, ads=bidders._replace(columns=bidders.columns + shift)),
        )

    @property
    def has_words(self) -> bool:
        return len(self.catalog.encoded.texts.terms.impacts) > 0

    @property
    def bids(self) -> np.ndarray | None:
        """None if no ad has one."""
        return self.rules.bids if len(self.rules.bids) else None

    def shown_fields(self, row: int) -> dict[str, Any]:
        known = row < len(self)
        fields: dict[str, Any] = {
            name: self.ads.text(name, row) if known else None
            for name in ("title", "description", "url", "image_url")
        }
        return fields | {"bid": None if self.bids is None else int(self.bids[row]) / MICROS}


def advertisers_of(encoded: EncodedTable, rows: np.ndarray, ad_keys: np.ndarray) -> np.ndarray:
    return owners_or_own(encoded.lineage[rows, 0], ad_keys)


def owners_or_own(owners: np.ndarray, ad_keys: np.ndarray) -> np.ndarray:
    """An ad without an advertiser or a campaign is its own, which is not the one that has the same id."""
    return np.where(owners > KEY(0), owners, mix(ad_keys, ad_keys))

"""The ads of a model with their search indexes, as the model file holds them."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from adrank.catalog.terms import CampaignTerms
from adrank.core.keys import KeyIndex
from adrank.core.money import NO_MONEY
from adrank.core.ragged import INDEX
from adrank.core.table import Table
from adrank.features.encoded import NOBODY, EncodedTable, EntityTable
from adrank.index.ad_lists import AdLists
from adrank.index.delivery import Delivery
from adrank.index.lexical import LexicalIndex
from adrank.index.nearest import VectorIndex
from adrank.index.rules import Rules, keyword_rules
from adrank.text.grammar import Grammar


class Inventory(Struct):
    ads: Table  # in order of id
    entities: EntityTable
    # Whether the ads came as a table. Otherwise they are the log's, and a request may name others.
    listed: bool
    rules: Rules
    delivery: Delivery
    campaigns: CampaignTerms
    by_words: LexicalIndex
    by_meaning: VectorIndex
    by_keyword: AdLists
    longest_keyword: int
    base_rates: np.ndarray  # float32: each ad's click rate in a request that says nothing
    by_merit: np.ndarray  # the rows in order of bid x base rate

    @staticmethod
    def build(ads: Table, encoded: EncodedTable, listed: bool, grammar: Grammar) -> Inventory:
        """`encoded` has the ads and then NOBODY's rows. The lists are in order of id until `with_rates`."""
        keywords = keyword_rules(ads, grammar)
        pairs = len(keywords.matching.ads)
        return Inventory(
            ads=ads,
            entities=EntityTable(KeyIndex.from_keys(ads.keys), encoded),
            listed=listed,
            rules=Rules.from_ads(ads, encoded.categories, keywords.clauses),
            delivery=delivery_of(ads),
            campaigns=CampaignTerms.from_ads(ads),
            by_words=LexicalIndex.build(encoded.texts.analyzed),
            by_meaning=VectorIndex.build(encoded.texts.analyzed.vectors),
            by_keyword=AdLists.from_pairs(
                keywords.matching.keys, keywords.matching.ads, merit=np.zeros(pairs), proven=np.zeros(pairs)
            ),
            longest_keyword=keywords.longest,
            base_rates=np.ones(len(ads), np.float32),
            by_merit=np.arange(len(ads), dtype=INDEX),
        )

    def with_rates(self, base_rates: np.ndarray) -> Inventory:
        """Returns the inventory with its lists in order of merit."""
        bids = self.delivery.bids[: len(self)]
        campaign_bids = self.campaigns.bids_of(self.delivery.campaigns[: len(self)])
        bids = np.where(bids == NO_MONEY, campaign_bids, bids)
        merit = base_rates * bids if (bids != NO_MONEY).any() else base_rates
        _, bidders, proven = self.by_keyword.ads
        return replace(
            self,
            by_keyword=AdLists.from_pairs(self.by_keyword.pair_keys, bidders, merit[bidders], proven),
            base_rates=base_rates.astype(np.float32),
            by_merit=np.argsort(-merit, kind="stable").astype(INDEX),
        )

    def __len__(self) -> int:
        return len(self.ads)


def delivery_of(ads: Table) -> Delivery:
    """Returns the terms of these ads, and of NOBODY's rows after them."""
    return Delivery.from_ads(ads.only(Delivery.columns()).stacked(NOBODY))

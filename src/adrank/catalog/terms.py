"""A campaign's terms, such as its budgets and dates, and the columns of the ads table that carry them."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from adrank.catalog.ids import campaign_keys
from adrank.core.keys import KeyIndex
from adrank.core.money import NO_MONEY
from adrank.core.ragged import lengths_of
from adrank.core.table import Table, is_missing

# The columns of an ad that can change without indexing it again.
AD_TERMS = ["bid", "status", "start", "end", "frequency_cap"]
# The brand of an ad's product is text that queries match. An ads table's own `brand` is only a feature.
FEED_BRAND = "feed_brand"
# For each field of a campaign, its column in the ads table.
CAMPAIGN_COLUMNS = {
    "status": "campaign_status",
    "start": "campaign_start",
    "end": "campaign_end",
    "daily_budget": "daily_budget",
    "total_budget": "total_budget",
    "frequency_cap": "campaign_frequency_cap",
    "bid": "campaign_bid",
}


class CampaignTerms(Struct, dict=True):
    """The terms that an ads table gives. `table` has a row for each campaign that has any."""

    keys: np.ndarray
    table: Table  # the columns of CAMPAIGN_COLUMNS, under the id of one of the campaign's ads

    @staticmethod
    def from_ads(ads: Table) -> CampaignTerms:
        """One ad of a campaign is enough to give a term."""
        filled = {name: _is_filled(ads, name) for name in CAMPAIGN_COLUMNS.values() if ads.has(name)}
        if not filled:
            return CampaignTerms.empty()
        all_keys = campaign_keys(ads)
        with_terms = np.flatnonzero(np.logical_or.reduce(list(filled.values())))
        keys, firsts = np.unique(all_keys[with_terms], return_index=True)
        table = ads.only(["advertiser_id", "campaign_id"]).take(with_terms[firsts])
        for name, is_filled in filled.items():
            sources = np.full(len(keys), -1)
            sources[np.searchsorted(keys, all_keys[is_filled])] = np.flatnonzero(is_filled)
            table = table.filled_from(ads.only([name]), sources)
        return CampaignTerms(keys, table)

    @staticmethod
    def empty() -> CampaignTerms:
        table = Table.from_ids([])
        return CampaignTerms(table.keys, table)

    @property
    def has_bids(self) -> bool:
        return self.table.has(CAMPAIGN_COLUMNS["bid"])

    def bids_of(self, keys: np.ndarray) -> np.ndarray:
        """Returns the bids of these campaigns, or NO_MONEY."""
        if (bids := self.table.numbers.get(CAMPAIGN_COLUMNS["bid"])) is None:
            return np.full(len(keys), NO_MONEY)
        return np.append(bids, NO_MONEY)[self._index.find(keys)]

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.from_keys(self.keys)


def _is_filled(ads: Table, name: str) -> np.ndarray:
    if name in ads.labels:
        return lengths_of(ads.labels[name].offsets) > 0
    return ~is_missing(ads.numbers[name])

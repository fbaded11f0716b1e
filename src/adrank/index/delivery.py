"""What changes every second: bids, status, dates, budgets and spend, as arrays that are updated in place."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adrank.catalog.ids import advertiser_keys, campaign_keys
from adrank.catalog.terms import AD_TERMS, CAMPAIGN_COLUMNS, CampaignTerms
from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keyed import KeyedRecords, slot_for
from adrank.core.keys import keys_of
from adrank.core.money import NO_MONEY, UNLIMITED
from adrank.core.packed import Packed, pack
from adrank.core.prefetch import prefetch
from adrank.core.ragged import owners_of
from adrank.core.table import Table, is_missing
from adrank.index.reserving import budget_left, reserve
from adrank.io.rows import TableRow
from adrank.io.statuses import is_paused, is_unapproved
from adrank.io.stock import STOCK_COLUMNS, is_sold_out

if TYPE_CHECKING:
    from adrank.catalog.advertisers import Advertiser

# The bits of an ad's flags. A repriced ad has another bid than when the lists were put in order of merit.
PAUSED, REMOVED, REPRICED, DATED, SOLD_OUT, UNAPPROVED = 1, 2, 4, 8, 16, 32
MAX_CAP = 2**31 - 1
# The record of a campaign or an advertiser. A prepaid balance is a `total_budget` of which nothing is spent.
_DEFAULT_ACCOUNT = {
    "start": -np.inf,
    "end": np.inf,
    "bid": NO_MONEY,
    "frequency_cap": 0,
    "daily_budget": UNLIMITED,
    "total_budget": UNLIMITED,
    "spent_today": 0,
    "spent": 0,  # with any that was carried over
    "reserved_here": 0.0,
    "reserved_elsewhere": 0.0,
    "reserved_at": 0.0,
    "paused": False,
}
# The flag that each of these columns may set, and the test of a value that does.
_FLAG_COLUMNS: dict[str, tuple[int, Callable[[Any], bool]]] = {
    "status": (PAUSED, is_paused),
    "review": (UNAPPROVED, is_unapproved),
    **{column: (SOLD_OUT, partial(is_sold_out, column)) for column in STOCK_COLUMNS},
}


class Delivery(NamedTuple):
    """The ads' own terms, and the keys of those that they belong to."""

    flags: np.ndarray  # uint8
    bids: np.ndarray  # int64 with NO_MONEY
    periods: np.ndarray  # (ads, 2): start and end, or NaN
    caps: np.ndarray  # int32; 0 is no cap
    ads: np.ndarray
    campaigns: np.ndarray
    advertisers: np.ndarray
    products: np.ndarray

    @staticmethod
    def columns() -> list[str]:
        return [*AD_TERMS, *_FLAG_COLUMNS, "advertiser_id", "campaign_id", "product_id"]

    @staticmethod
    def from_ads(ads: Table) -> Delivery:
        blank = np.full(len(ads), np.nan)
        periods = np.column_stack([ads.numbers.get(name, blank) for name in ("start", "end")])
        caps = np.nan_to_num(ads.numbers.get("frequency_cap", blank))
        flags = DATED * ~np.isnan(periods).all(axis=1)
        for column, (flag, is_set_by) in _FLAG_COLUMNS.items():
            flags |= flag * _rows_where(ads, column, is_set_by)
        return Delivery(
            flags=flags.astype(np.uint8),
            bids=ads.numbers.get("bid", np.full(len(ads), NO_MONEY)).copy(),
            periods=periods,
            caps=np.minimum(caps, MAX_CAP).astype(np.int32),
            ads=ads.keys,
            campaigns=campaign_keys(ads),
            advertisers=advertiser_keys(ads),
            products=ads.first_keys("product_id"),
        )

    def update(self, row: int, ad: TableRow) -> None:
        """Takes over an ad's flags, dates and cap. What is the same is not written, and so stays shared."""
        period = [ad.numbers.get(name, np.nan) for name in ("start", "end")]
        is_dated = "start" in ad.numbers or "end" in ad.numbers
        if is_dated and not np.array_equal(self.periods[row], period, equal_nan=True):
            self.periods[row] = period
        flags = self.flags.item(row) & REPRICED | DATED * is_dated
        for column in _FLAG_COLUMNS.keys() & (ad.labels.keys() | ad.numbers.keys()):
            flag, is_set_by = _FLAG_COLUMNS[column]
            flags |= flag * is_set_by(ad.first(column) or ad.numbers[column])
        cap = min(int(ad.numbers.get("frequency_cap", 0)), MAX_CAP)
        for array, value in ((self.flags, flags), (self.caps, cap)):
            if array.item(row) != value:
                array[row] = value


def _rows_where(table: Table, column: str, is_chosen: Callable[[Any], bool]) -> np.ndarray:
    """Says for each row whether it has a value in this column that `is_chosen`."""
    chosen = np.zeros(len(table), bool)
    if labels := table.labels.get(column):
        by_name = np.array(list(map(is_chosen, labels.names.tolist())), bool)
        chosen[owners_of(labels.offsets)] = by_name[labels.codes]
    elif (numbers := table.numbers.get(column)) is not None:
        values = np.unique(numbers[~np.isnan(numbers)]).tolist()
        chosen = np.isin(numbers, list(filter(is_chosen, values)))
    return chosen


class AccountArrays(NamedTuple):
    """The arrays of two `KeyedRecords`."""

    campaigns: np.ndarray
    advertisers: np.ndarray


class Accounts:
    """The terms and spend of campaigns, and the funds of advertisers. Those that it lacks have no limits."""

    def __init__(self) -> None:
        self.campaigns = KeyedRecords(_DEFAULT_ACCOUNT)
        self.advertisers = KeyedRecords(_DEFAULT_ACCOUNT)
        self.tables = {"campaigns": self.campaigns, "advertisers": self.advertisers}
        self._pack()

    @staticmethod
    def from_terms(terms: CampaignTerms) -> Accounts:
        """Returns the accounts of campaigns that have spent nothing yet."""
        accounts = Accounts()
        columns = {"paused": _rows_where(terms.table, CAMPAIGN_COLUMNS["status"], is_paused)}
        for field, column in CAMPAIGN_COLUMNS.items():
            if (values := terms.table.numbers.get(column)) is not None:
                columns[field] = np.where(is_missing(values), _DEFAULT_ACCOUNT[field], values)
        accounts.set_campaigns(terms.keys, columns)
        return accounts

    def set_campaigns(self, keys: np.ndarray, columns: dict[str, Any]) -> None:
        """Each column has a value for each key. None stands for no limit, no date or no bid."""
        if self.campaigns.set(keys, columns):
            self._pack()

    def set_advertisers(self, keys: np.ndarray, columns: dict[str, Any]) -> None:
        if self.advertisers.set(keys, columns):
            self._pack()

    def follow_advertisers(self, records: list[Advertiser]) -> None:
        columns = {
            "total_budget": [advertiser.funds for advertiser in records],
            "paused": [is_paused(advertiser.status) for advertiser in records],
        }
        self.set_advertisers(keys_of(advertiser.id for advertiser in records), columns)

    def reserve(self, table: str, keys: np.ndarray, amounts: np.ndarray, now: float) -> np.ndarray:
        """See `reserving.reserve`."""
        return reserve(self.tables[table].records, keys, amounts, float(now))

    def start_day(self) -> None:
        self.campaigns.records["spent_today"] = 0

    def _pack(self) -> None:
        self.packed = pack(AccountArrays(self.campaigns.records, self.advertisers.records))


@leaf
def account_slot(records: np.ndarray, keys: np.ndarray, ad: int) -> np.uint64:
    """Returns where the record of an ad's campaign or advertiser is."""
    return slot_for(records, keys[ad]) if len(records) > 1 else np.uint64(0)


@leaf
def prefetch_accounts(delivery: Delivery, accounts: AccountArrays, ad: int) -> None:
    """Asks for an ad's records, which lie far apart where there are many campaigns."""
    for records, keys in (
        (accounts.campaigns, delivery.campaigns),
        (accounts.advertisers, delivery.advertisers),
    ):
        if len(records) > 1:
            slot = signed(keys[ad] & np.uint64(len(records) - 1))
            prefetch(records, slot)
            prefetch(records, slot + 1)


@leaf
def bid_of(delivery: Delivery, accounts: AccountArrays, ad: int) -> int:
    """Returns an ad's own bid, or else its campaign's, or else NO_MONEY."""
    if delivery.bids[ad] != NO_MONEY:
        return delivery.bids[ad]
    return accounts.campaigns[account_slot(accounts.campaigns, delivery.campaigns, ad)]["bid"]


@kernel
def offers(
    packed_delivery: Packed[Delivery], packed_accounts: Packed[AccountArrays], ads: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the ads' full bids, their bids within what is left to spend, and their advertisers."""
    delivery = packed_delivery.value
    accounts = packed_accounts.value
    full = np.empty(len(ads), np.int64)
    limited = np.empty(len(ads), np.int64)
    advertisers = np.empty(len(ads), np.uint64)
    for i in range(len(ads)):
        ad = signed(ads[i])
        campaign = accounts.campaigns[account_slot(accounts.campaigns, delivery.campaigns, ad)]
        wallet = accounts.advertisers[account_slot(accounts.advertisers, delivery.advertisers, ad)]
        full[i] = bid_of(delivery, accounts, ad)
        limited[i] = min(full[i], budget_left(campaign), budget_left(wallet))
        advertisers[i] = delivery.advertisers[ad]
    return full, limited, advertisers

"""A worker's copy of budgets, balances and caps. It shapes auctions; the ledger has the last word."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Row, bindparam, select

from adrank.catalog.advertisers import Advertiser
from adrank.catalog.api_keys import ApiKey, keys_since
from adrank.catalog.campaigns import Campaign, campaigns_since
from adrank.catalog.ids import CampaignId, keys_of_campaigns
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.core.calendar import Calendar, Day
from adrank.core.keys import KEY
from adrank.index.delivery import Accounts
from adrank.io.database.connection import Database
from adrank.io.database.schema import ALL_TIME, advertisers, reservations, spent, views
from adrank.io.statuses import is_paused

_ADVERTISERS = select(advertisers).where(advertisers.c.seq > bindparam("after"))
_SPEND = select(spent.c.advertiser, spent.c.campaign, spent.c.amount + spent.c.carried).where(
    spent.c.day == bindparam("day"), spent.c.seq > bindparam("after")
)
_CAPS_REACHED = select(views).where(views.c.count >= views.c.cap, views.c.seq > bindparam("after"))
_RESERVATIONS = select(reservations).where(reservations.c.seq > bindparam("after"))
_NUMBER_TERMS = [field for field in CAMPAIGN_COLUMNS if field != "status"]
_FROM_THE_START = -1


class LedgerChanges(NamedTuple):
    """The rows that were written after the transaction `after`, up to `seq` at least."""

    after: int
    seq: int
    day: Day
    campaigns: list[Campaign]
    keys: list[ApiKey]
    advertisers: Sequence[Row]
    spent: Sequence[Row]
    spent_today: Sequence[Row]
    caps_reached: Sequence[Row]
    reservations: Sequence[Row]


class AccountFollower:
    """`fetch` may run on any thread. `apply` runs on the thread that decides."""

    def __init__(self, database: Database, calendar: Calendar) -> None:
        self._database = database
        self._calendar = calendar
        self.seq = _FROM_THE_START
        self.day = Day("", 0, 0)
        self.accounts = Accounts()
        # By viewer, today's impressions of the ads and campaigns whose cap was reached.
        self.views: dict[int, dict[int, int]] = {}

    def fetch(self, now: float) -> LedgerChanges | None:
        after = self.seq
        day = self._calendar.day(now)
        with self._database.reading() as reader:
            counters = reader.counters()
            if counters.seq == after and day == self.day:
                return None
            after_today = after if day == self.day else _FROM_THE_START
            is_edited = counters.catalog_seq > after
            return LedgerChanges(
                after=after,
                seq=counters.seq,
                day=day,
                campaigns=[*campaigns_since(reader, after).values()] if is_edited else [],
                keys=keys_since(reader, after) if is_edited else [],
                advertisers=reader.rows(_ADVERTISERS, after=after),
                spent=reader.rows(_SPEND, day=ALL_TIME, after=after),
                spent_today=reader.rows(_SPEND, day=day.name, after=after_today),
                caps_reached=reader.rows(_CAPS_REACHED, after=after_today),
                reservations=reader.rows(_RESERVATIONS, after=after),
            )

    def apply(self, changes: LedgerChanges) -> np.ndarray:
        """Returns the keys of the campaigns whose terms have changed."""
        self.seq = changes.seq
        if changes.day != self.day:
            self.day = changes.day
            self.accounts.start_day()
            self.views.clear()
        for row in changes.caps_reached:
            if row.day == self.day.name:
                self.views.setdefault(row.viewer, {})[row.subject % 2**64] = row._mapping["count"]
        for field, rows in (("spent", changes.spent), ("spent_today", changes.spent_today)):
            if rows:
                keys = keys_of_campaigns(
                    [CampaignId(advertiser, campaign) for advertiser, campaign, _ in rows]
                )
                self.accounts.set_campaigns(keys, {field: [amount for _, _, amount in rows]})
        if changes.advertisers:
            self.accounts.follow_advertisers(list(map(Advertiser.from_row, changes.advertisers)))
        return self._apply_campaigns(changes.campaigns)

    def _apply_campaigns(self, records: list[Campaign]) -> np.ndarray:
        if not records:
            return np.empty(0, KEY)
        keys = keys_of_campaigns([campaign.id for campaign in records])
        columns = {field: [getattr(campaign, field) for campaign in records] for field in _NUMBER_TERMS}
        columns["paused"] = [is_paused(campaign.status) for campaign in records]
        self.accounts.set_campaigns(keys, columns)
        return keys

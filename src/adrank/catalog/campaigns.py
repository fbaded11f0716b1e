"""Campaigns as records. A record is never deleted, because tokens that are out are billed against it."""

from collections.abc import Collection, Iterable
from itertools import batched
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Row, bindparam, select

from adrank.catalog.ids import CampaignId
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.io.database.connection import KEYS_A_STATEMENT, Reader, Transaction
from adrank.io.database.schema import campaigns
from adrank.io.rows import TableRow

BUDGETS = ("daily_budget", "total_budget")
MONEY_FIELDS = (*BUDGETS, "bid")
# An ad that moves to another campaign must not lose one of these unnoticed.
LIMITS = (*BUDGETS, "end", "frequency_cap")


class Campaign(Struct):
    advertiser: str
    campaign: str
    status: str | None = None
    start: float | None = None
    end: float | None = None
    daily_budget: int | None = None
    total_budget: int | None = None
    frequency_cap: int | None = None  # a user's impressions of all its ads in a day
    bid: int | None = None  # for its ads that have none
    # Whether any of its money was set on the campaign itself, and not by way of its ads.
    set_directly: bool = False
    # No table of ads changes a campaign that a seller made, or that has `products`.
    is_left_alone: bool = False
    removed: bool = False
    # The campaign that took over its ads and its budget. Its tokens are billed against that one's.
    successor_advertiser: str | None = None
    successor_campaign: str | None = None

    @staticmethod
    def from_row(row: Row) -> Campaign:
        return Campaign(*row)

    @property
    def id(self) -> CampaignId:
        return CampaignId(self.advertiser, self.campaign)

    @property
    def successor(self) -> CampaignId | None:
        if self.successor_campaign is None:
            return None
        return CampaignId(self.successor_advertiser or "", self.successor_campaign)

    @property
    def has_budget(self) -> bool:
        return self.daily_budget is not None or self.total_budget is not None

    def revived(self) -> Campaign:
        """Returns the record for when it is used again. Terms that went to a successor do not come back."""
        return Campaign(*self.id) if self.successor else replace(self, removed=False)

    def with_terms(self, row: TableRow, columns: Collection[str]) -> Campaign:
        """Takes over the terms in these columns of an ad's row. A blank clears a term."""
        values: dict[str, Any] = row.money | row.numbers | {name: row.first(name) for name in row.labels}
        terms = {field: values.get(column) for field, column in CAMPAIGN_COLUMNS.items() if column in columns}
        if terms.get("frequency_cap") is not None:
            terms["frequency_cap"] = int(terms["frequency_cap"] or 0)
        return replace(self, **terms)

    def terms(self) -> TableRow:
        """Returns the terms as the columns of an ad."""
        row = TableRow()
        for field, column in CAMPAIGN_COLUMNS.items():
            match getattr(self, field):
                case None:
                    pass
                case str(text):
                    row.labels[column] = [text]
                case amount if field in MONEY_FIELDS:
                    row.money[column] = amount
                case number:
                    row.numbers[column] = float(number)
        return row

    def limits(self) -> list[str]:
        """Returns the fields of the limits that it has. A frequency cap of 0 is none."""
        fields = [field for field in LIMITS if getattr(self, field) is not None]
        return [field for field in fields if field != "frequency_cap" or self.frequency_cap]


_ALL = select(*(campaigns.c[name] for name in Campaign.__struct_fields__))


def of_campaigns(table: Any) -> Any:
    """Returns the condition that `rows_of_campaigns` fills in. It also lets through other pairs of names."""
    advertisers = table.c.advertiser.in_(bindparam("advertisers", expanding=True))
    return advertisers & table.c.campaign.in_(bindparam("campaigns", expanding=True))


def rows_of_campaigns(
    reader: Reader, statement: Any, ids: Collection[CampaignId], **parameters: Any
) -> list[Row]:
    rows = []
    for part in batched(ids, KEYS_A_STATEMENT, strict=False):
        advertisers, names = (list(set(column)) for column in zip(*part, strict=True))
        wanted = set(part)
        for row in reader.rows(statement, advertisers=advertisers, campaigns=names, **parameters):
            if (row.advertiser, row.campaign) in wanted:
                rows.append(row)
    return rows


_SINCE = _ALL.where(campaigns.c.seq > bindparam("seq"))
_BY_ID = _ALL.where(of_campaigns(campaigns))


def load_campaigns(reader: Reader, ids: Collection[CampaignId]) -> dict[CampaignId, Campaign]:
    """Returns those of these campaigns that have a record, removed or not."""
    return _by_id(rows_of_campaigns(reader, _BY_ID, ids))


def campaigns_since(reader: Reader, seq: int = -1) -> dict[CampaignId, Campaign]:
    """Returns the campaigns that were written after a transaction, or by default all."""
    return _by_id(reader.rows(_SINCE, seq=seq))


def _by_id(rows: Iterable[Row]) -> dict[CampaignId, Campaign]:
    return {campaign.id: campaign for campaign in map(Campaign.from_row, rows)}


def find_campaign(reader: Reader, campaign_id: CampaignId) -> Campaign | None:
    campaign = load_campaigns(reader, [campaign_id]).get(campaign_id)
    return campaign if campaign and not campaign.removed else None


def list_campaigns(
    reader: Reader, advertiser: str, after: str = "", count: int | None = None
) -> list[Campaign]:
    is_wanted = (campaigns.c.advertiser == advertiser) & (campaigns.c.campaign > after) & ~campaigns.c.removed
    page = _ALL.where(is_wanted).order_by(campaigns.c.campaign).limit(count)
    return list(map(Campaign.from_row, reader.rows(page)))


def save_campaigns(transaction: Transaction, records: Collection[Campaign]) -> None:
    transaction.upsert(campaigns, [asdict(campaign) | {"seq": transaction.seq} for campaign in records])

"""What campaigns and prepaid advertisers have left, within one transaction of the ledger."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, select

from adrank.billing.events import Owners, Ticket
from adrank.catalog.advertisers import load_advertisers
from adrank.catalog.campaigns import Campaign, load_campaigns, of_campaigns, rows_of_campaigns
from adrank.catalog.ids import STAND_IN, CampaignId
from adrank.io.database import schema
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import ALL_TIME

_SPEND = select(schema.spent).where(
    of_campaigns(schema.spent), schema.spent.c.day.in_(bindparam("days", expanding=True))
)
_SET_BALANCE = schema.advertisers.update().where(schema.advertisers.c.advertiser == bindparam("id"))


class Spend(NamedTuple):
    amount: int = 0  # the campaign's own
    counted: int = 0  # against its budget


def spend_of(
    reader: Reader, ids: Collection[CampaignId], days: Collection[str]
) -> dict[tuple[CampaignId, str], Spend]:
    """Returns what these campaigns spent on these days and in ALL_TIME, where they spent anything."""
    return {
        (CampaignId(row.advertiser, row.campaign), row.day): Spend(row.amount, row.amount + row.carried)
        for row in rows_of_campaigns(reader, _SPEND, ids, days=[*days, ALL_TIME])
    }


def set_balance(transaction: Transaction, advertiser_id: str, balance: int) -> None:
    """A credit brings back an advertiser that was removed, so that its money is not hidden."""
    transaction.run(_SET_BALANCE, id=advertiser_id, balance=balance, removed=False, seq=transaction.seq)


class Payer(NamedTuple):
    """Who a charge falls on, by the names in its token."""

    advertiser: str
    campaign: str
    day: str

    @staticmethod
    def from_owners(owners: Owners) -> Payer:
        return Payer(owners.advertiser, owners.campaign, owners.day)

    @property
    def campaign_id(self) -> CampaignId:
        return CampaignId.from_names(self.advertiser, self.campaign)


class Budgets:
    """Reads what some payers have left, takes their charges one by one, and writes the result."""

    def __init__(self, reader: Reader, payers: Collection[Payer]) -> None:
        self._reader = reader
        self._campaigns: dict[CampaignId, Campaign] = {}
        ids = {payer.campaign_id for payer in payers}
        self._load(ids)
        self._load({CampaignId("", campaign_id.campaign) for campaign_id in ids - self._campaigns.keys()})
        with_budgets = [campaign.id for campaign in self._campaigns.values() if campaign.has_budget]
        self._spend = spend_of(reader, with_budgets, {payer.day for payer in payers})
        named = {payer.advertiser for payer in payers if not payer.advertiser.startswith(STAND_IN)}
        self._advertisers = load_advertisers(reader, named)
        self._amounts: Counter[tuple[CampaignId, str]] = Counter()
        self._carried: Counter[tuple[CampaignId, str]] = Counter()
        self._debits: Counter[str] = Counter()

    def _load(self, ids: set[CampaignId]) -> None:
        """Loads campaigns and their successors."""
        while ids := ids - self._campaigns.keys():
            loaded = load_campaigns(self._reader, ids)
            self._campaigns |= loaded
            ids = {campaign.successor for campaign in loaded.values() if campaign.successor}

    def successors(self, campaign_id: CampaignId) -> list[CampaignId]:
        """Returns the other campaigns whose budgets a charge counts against. The last one's decides."""
        successors = []
        campaign = self._campaigns.get(campaign_id)
        # Only a token from before ledger format 2 can name a campaign that has no record.
        if campaign is None and (campaign := self._campaigns.get(CampaignId("", campaign_id.campaign))):
            successors.append(campaign.id)
        while campaign and campaign.successor:
            successors.append(campaign.successor)
            campaign = self._campaigns.get(campaign.successor)
        return successors

    def prepaid_part(self, payer: Payer, amount: int) -> int:
        """Returns how much of an amount the advertiser's balance has to pay."""
        advertiser = self._advertisers.get(payer.advertiser)
        return amount if advertiser and advertiser.prepaid else 0

    def can_pay(self, payer: Payer, ticket: Ticket) -> bool:
        """A click has to fit the higher of each budget at its decision and now, and a prepaid balance now."""
        if self.prepaid_part(payer, ticket.price):
            balance = self._advertisers[payer.advertiser].balance - self._debits[payer.advertiser]
            if ticket.price > balance:
                return False
        campaign_id = [payer.campaign_id, *self.successors(payer.campaign_id)][-1]
        if (campaign := self._campaigns.get(campaign_id)) is None:
            return True
        for day, budget, budget_then in (
            (payer.day, campaign.daily_budget, ticket.daily_budget),
            (ALL_TIME, campaign.total_budget, ticket.total_budget),
        ):
            key = (campaign_id, day)
            spent = self._spend.get(key, Spend()).counted + self._amounts[key] + self._carried[key]
            if budget is not None and spent + ticket.price > max(budget, budget_then):
                return False
        return True

    def charge(self, payer: Payer, amount: int, from_balance: int) -> None:
        """A credit is a negative charge."""
        for day in (payer.day, ALL_TIME):
            self._amounts[payer.campaign_id, day] += amount
            for successor in self.successors(payer.campaign_id):
                self._carried[successor, day] += amount
        if from_balance:
            self._debits[payer.advertiser] += from_balance

    def write(self, transaction: Transaction) -> None:
        rows = []
        for key in self._amounts.keys() | self._carried.keys():
            campaign_id, day = key
            amounts = {"amount": self._amounts[key], "carried": self._carried[key]}
            rows.append(campaign_id._asdict() | amounts | {"day": day, "seq": transaction.seq})
        transaction.upsert(schema.spent, rows, summed=("amount", "carried"))
        for advertiser_id, debit in self._debits.items():
            set_balance(transaction, advertiser_id, self._advertisers[advertiser_id].balance - debit)

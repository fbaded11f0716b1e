"""What an ad takes along when a PUT or a sync moves it to another campaign."""

from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import select

from adrank.catalog.campaigns import BUDGETS, Campaign, of_campaigns, rows_of_campaigns, save_campaigns
from adrank.catalog.ids import CampaignId
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.io.database.connection import Transaction
from adrank.io.database.schema import spent

_SPEND = select(spent).where(of_campaigns(spent))


class Move(NamedTuple):
    source: Campaign
    target: CampaignId
    # Whether the target had no record before.
    is_to_new: bool

    @property
    def is_renaming(self) -> bool:
        """Says whether the ad only gains a campaign, or its campaign only gains or loses an advertiser."""
        source = self.source.id
        has_same_name = source.campaign == self.target.campaign and "" in (
            source.advertiser,
            self.target.advertiser,
        )
        return self.is_to_new and (source.is_stand_in or has_same_name)

    def inherited(self) -> Campaign:
        """Returns the record that a renaming starts from. A budget that other ads may share is not copied."""
        budgets = {} if self.source.id.is_stand_in else dict.fromkeys(BUDGETS)
        return replace(self.source, **self.target._asdict(), **budgets, set_directly=False)

    def lost_limits(self, target: Campaign) -> list[str]:
        """Returns the columns of the limits that the source has and the target lacks."""
        return [CAMPAIGN_COLUMNS[field] for field in self.source.limits() if field not in target.limits()]

    def carry_spend(self, transaction: Transaction, is_last_ad: bool) -> None:
        """Counts the source's spend against the target's budget.

        If no ad is left in the source, the target succeeds it, and pays for its tokens that are out.
        """
        if not (self.is_renaming and self.source.has_budget):
            return
        names = self.target._asdict()
        rows = [
            names | {"day": row.day, "amount": 0, "carried": row.amount + row.carried, "seq": transaction.seq}
            for row in rows_of_campaigns(transaction, _SPEND, [self.source.id])
        ]
        transaction.upsert(spent, rows, summed=("amount", "carried"))
        if is_last_ad:
            # It keeps its terms, by which workers serve the ad until they have indexed it again.
            successor = {
                "successor_advertiser": self.target.advertiser,
                "successor_campaign": self.target.campaign,
            }
            save_campaigns(transaction, [replace(self.source, removed=True, **successor)])

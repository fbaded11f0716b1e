"""What campaigns had spent, and what advertisers held, at an earlier moment."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Row, func, select

from adrank.billing.budgets import Budgets, Payer
from adrank.catalog.advertisers import Advertiser
from adrank.catalog.ids import CampaignId
from adrank.io.database.connection import Database
from adrank.io.database.schema import ALL_TIME, advertisers, entries, spent, transfers


class Standing(NamedTuple):
    spent: Counter[CampaignId]
    spent_today: Counter[CampaignId]
    advertisers: list[Advertiser]
    later_transfers: Sequence[Row]  # in order of time


def standing_at(database: Database, moment: float, day: str) -> Standing:
    """Takes back the charges and transfers since `moment`, which is on `day`."""
    owners = (entries.c.advertiser, entries.c.campaign, entries.c.day)
    sums = [func.sum(entries.c[name]).label(name) for name in ("charged", "from_balance")]
    counted: dict[str, Counter[CampaignId]] = {ALL_TIME: Counter(), day: Counter()}
    with database.reading() as reader:
        records = {row.advertiser: Advertiser.from_row(row) for row in reader.rows(select(advertisers))}
        for row in reader.rows(select(spent).where(spent.c.day.in_(counted))):
            counted[row.day][CampaignId(row.advertiser, row.campaign)] = row.amount + row.carried
        charges = reader.rows(select(*owners, *sums).where(entries.c.time >= moment).group_by(*owners))
        later = reader.rows(select(transfers).where(transfers.c.time >= moment).order_by(transfers.c.time))
        payers = [Payer(charge.advertiser, charge.campaign, charge.day) for charge in charges]
        budgets = Budgets(reader, payers)
    for charge, payer in zip(charges, payers, strict=True):
        for period in counted.keys() & {ALL_TIME, charge.day}:
            for campaign_id in (payer.campaign_id, *budgets.successors(payer.campaign_id)):
                counted[period][campaign_id] -= int(charge.charged)
        if charge.from_balance:
            records[charge.advertiser].balance += int(charge.from_balance)
    for transfer in later:
        records[transfer.advertiser].balance -= transfer.amount
    return Standing(counted[ALL_TIME], counted[day], list(records.values()), later)

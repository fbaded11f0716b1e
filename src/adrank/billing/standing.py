"""What campaigns had spent, and what advertisers held, at an earlier moment."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import func, select

from adrank.catalog.advertisers import Advertiser
from adrank.catalog.ids import CampaignId
from adrank.io.database.connection import Database
from adrank.io.database.schema import ALL_TIME, advertisers, entries, spent


class Standing(NamedTuple):
    spent: Counter[CampaignId]
    spent_today: Counter[CampaignId]
    advertisers: list[Advertiser]


def standing_at(database: Database, moment: float, day: str) -> Standing:
    """Takes back the charges since `moment`, which is on `day`. Later top-ups count as there already."""
    owners = (entries.c.advertiser, entries.c.campaign, entries.c.day)
    sums = [func.sum(entries.c[name]).label(name) for name in ("charged", "from_balance")]
    counted: dict[str, Counter[CampaignId]] = {ALL_TIME: Counter(), day: Counter()}
    with database.reading() as reader:
        records = {row.advertiser: Advertiser.from_row(row) for row in reader.rows(select(advertisers))}
        for row in reader.rows(select(spent).where(spent.c.day.in_(counted))):
            counted[row.day][CampaignId(row.advertiser, row.campaign)] = row.amount + row.carried
        charges = reader.rows(select(*owners, *sums).where(entries.c.time >= moment).group_by(*owners))
    for charge in charges:
        for period in counted.keys() & {ALL_TIME, charge.day}:
            counted[period][CampaignId.from_names(charge.advertiser, charge.campaign)] -= int(charge.charged)
        if charge.from_balance:
            records[charge.advertiser].balance += int(charge.from_balance)
    return Standing(counted[ALL_TIME], counted[day], list(records.values()))

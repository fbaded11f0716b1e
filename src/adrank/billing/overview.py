"""What the console shows of the ledger: each day's traffic, and the campaigns that spend most."""

from collections import defaultdict
from typing import Any

from sqlalchemy import func, select

from adrank.billing.coverage import impressions_work
from adrank.billing.spending import Scope, sums_by
from adrank.catalog.ids import STAND_IN
from adrank.core.money import MICROS, from_micros
from adrank.io.database.connection import Database, Reader
from adrank.io.database.schema import ALL_TIME, campaigns, spent, traffic

_DAILY_MEASURES = ("requests", "filled", "impressions", "predicted_clicks", "clicks", "spend")


def overview(database: Database, first: str, today: str, campaign_count: int) -> dict[str, Any]:
    """Returns each day's traffic since `first`, and the campaigns that have spent most today and ever."""
    with database.reading() as reader:
        return {"days": _days(reader, first), "campaigns": _top_campaigns(reader, today, campaign_count)}


def _days(reader: Reader, first: str) -> list[dict[str, Any]]:
    by_site = {}
    with_impressions = set()
    for day_and_site, sums in sums_by(reader, ["day", "site"], Scope(first)).items():
        by_site[day_and_site] = sums | {"spend": sums["spend"] / MICROS}
        if impressions_work(sums["believed_clicks"], sums["viewed_clicks"]):
            with_impressions.add(day_and_site)
    for served in reader.rows(select(traffic).where(traffic.c.day >= first)):
        counts = by_site.setdefault((served.day, served.site), {})
        counts |= {"requests": served.requests, "filled": served.filled}
        # Where a site's impressions work, only the ads that were seen could have been clicked.
        if (served.day, served.site) not in with_impressions:
            counts["predicted_clicks"] = served.predicted_clicks
    days: dict[str, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(_DAILY_MEASURES, 0))
    for (day, _), counts in sorted(by_site.items()):
        for name in _DAILY_MEASURES:
            days[day][name] += counts.get(name, 0)
        days[day]["clicks"] += counts.get("unbilled_clicks", 0)
    return [{"day": day} | counts for day, counts in days.items()]


def _top_campaigns(reader: Reader, day: str, count: int) -> list[dict[str, Any]]:
    ever = spent.alias("ever")
    today = spent.alias("today")

    def same_campaign(table: Any) -> Any:
        return (table.c.advertiser == ever.c.advertiser) & (table.c.campaign == ever.c.campaign)

    spend_today = func.coalesce(today.c.amount, 0).label("spend_today")
    top = (
        select(ever, spend_today, campaigns.c.daily_budget, campaigns.c.total_budget)
        .outerjoin(today, same_campaign(today) & (today.c.day == day))
        .outerjoin(campaigns, same_campaign(campaigns))
        .where(ever.c.day == ALL_TIME)
        .order_by(spend_today.desc(), ever.c.amount.desc())
        .limit(count)
    )
    return [
        {
            "campaign_id": row.campaign.removeprefix(STAND_IN),
            "advertiser_id": row.advertiser or None,
            "spend_today": row.spend_today / MICROS,
            "daily_budget": from_micros(row.daily_budget),
            "spend": row.amount / MICROS,
            "total_budget": from_micros(row.total_budget),
        }
        for row in reader.rows(top)
    ]

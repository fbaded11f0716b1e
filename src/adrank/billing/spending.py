"""Reads the ledger: what was charged, and what it brought."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
from typing import Any

from sqlalchemy import Row, case, func, select, union_all

from adrank.billing.coverage import impressions_work
from adrank.catalog.ids import STAND_IN
from adrank.core.errors import InputError
from adrank.core.money import MICROS, from_micros
from adrank.io.database.connection import Database, Reader
from adrank.io.database.schema import (
    ALL_TIME,
    MEASURES,
    SUMS,
    campaigns,
    entries,
    spent,
    totals,
    traffic,
    unsummed,
)

# What spend can be grouped by, with the name of its column in a report.
GROUPS = {
    "campaign": "campaign_id",
    "advertiser": "advertiser_id",
    "ad": "ad_id",
    "site": "site",
    "day": "day",
}
CLICK_COLUMNS = ["click_id", "time", *GROUPS.values(), "entry", "reason", "price", "spend"]
_MONEY = ("spend", "over_budget", "credited", "conversion_value")
_DAILY_MEASURES = ("requests", "filled", "impressions", "predicted_clicks", "clicks", "spend")


def spending(
    database: Database, by: list[str], first: str | None = None, last: str | None = None
) -> list[dict[str, Any]]:
    """Covers the days from `first` to `last`, both included. Credits are taken off `clicks` and `spend`."""
    if not by or set(by) - GROUPS.keys():
        raise InputError(
            f"Spend cannot be shown by {', '.join(by)}. Choose from {', '.join(GROUPS)}, or click alone."
        )
    with database.reading() as reader:
        return _totals(reader, by, _days_between(first, last))


def columns_of(by: list[str]) -> list[str]:
    names = [*(GROUPS[name] for name in by), *MEASURES, "return_on_spend"]
    return [*names, "advertiser_id"] if _needs_advertiser(by) else names


def _needs_advertiser(by: list[str]) -> bool:
    """Two advertisers' campaigns may have the same id."""
    return "campaign" in by and "advertiser" not in by


def _totals(reader: Reader, by: list[str], days: tuple[str, str]) -> list[dict[str, Any]]:
    return [_report_row(row, by) for row in _sums(reader, by, days)]


def _sums(reader: Reader, by: list[str], days: tuple[str, str]) -> list[Row]:
    parts = [select(table).where(table.c.day.between(*days)) for table in (totals, unsummed)]
    every = union_all(*parts).subquery()
    groups: list[Any] = [every.c[name] for name in by]
    if _needs_advertiser(by):
        is_stand_in = every.c.advertiser.startswith(STAND_IN)
        groups.append(case((is_stand_in, ""), else_=every.c.advertiser).label("campaign_advertiser"))
    sums = [func.sum(every.c[name]).label(name) for name in SUMS]
    rows = reader.rows(select(*groups, *sums).group_by(*groups))
    return sorted(rows, key=tuple)


def _report_row(row: Row, by: list[str]) -> dict[str, Any]:
    values = row._asdict()
    report: dict[str, Any] = {GROUPS[name]: values[name].removeprefix(STAND_IN) for name in by}
    for name in MEASURES:
        report[name] = values[name] if name == "predicted_clicks" else int(values[name])
    for name in _MONEY:
        report[name] /= MICROS
    report["return_on_spend"] = report["conversion_value"] / report["spend"] if report["spend"] else None
    if _needs_advertiser(by):
        report["advertiser_id"] = row.campaign_advertiser or None
    return report


def _days_between(first: str | None, last: str | None) -> tuple[str, str]:
    return _day(first or "0001-01-01"), _day(last or "9999-12-31")


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise InputError(f"{text!r} is not a day. Write it as 2026-03-14.") from None


def clicks(
    database: Database, first: str | None = None, last: str | None = None
) -> Iterator[list[dict[str, Any]]]:
    """Yields the clicks and credits of some days in order of time, in pieces. There is at least one piece."""
    days = _days_between(first, last)
    wanted = select(entries).where(entries.c.day.between(*days), entries.c.kind.in_(["click", "credit"]))
    with database.reading() as reader:
        pieces = (list(map(_click_row, piece)) for piece in reader.pieces(wanted.order_by(entries.c.time)))
        yield next(pieces, [])
        yield from pieces


def _click_row(entry: Row) -> dict[str, Any]:
    return {
        "click_id": f"{entry.decision.hex()}-{entry.position}",
        "time": datetime.fromtimestamp(entry.time, UTC).isoformat(),
        **{column: getattr(entry, name).removeprefix(STAND_IN) for name, column in GROUPS.items()},
        "entry": entry.kind,
        "price": entry.value / MICROS,
        "spend": entry.charged / MICROS,
        "reason": entry.note or None,
    }


def overview(database: Database, first: str, today: str, campaign_count: int) -> dict[str, Any]:
    """Returns each day's traffic since `first`, and the campaigns that have spent most today and ever."""
    with database.reading() as reader:
        return {"days": _days(reader, first), "campaigns": _top_campaigns(reader, today, campaign_count)}


def _days(reader: Reader, first: str) -> list[dict[str, Any]]:
    by_site = {}
    with_impressions = set()
    for row in _sums(reader, ["day", "site"], _days_between(first, None)):
        by_site[row.day, row.site] = _report_row(row, ["day", "site"])
        if impressions_work(int(row.believed_clicks), int(row.viewed_clicks)):
            with_impressions.add((row.day, row.site))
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

"""Reads the ledger: what was charged, and what it brought."""

from datetime import UTC, date, datetime
from typing import Any

from adrank.billing.ledger import MEASURES
from adrank.core.errors import InputError
from adrank.core.money import MICROS
from adrank.io.database.connection import Database

# An ad without a campaign or an advertiser is its own, which is not the one that has the same id.
OWN = "\x1f"
GROUPS = {
    "campaign": "campaign_id",
    "advertiser": "advertiser_id",
    "ad": "ad_id",
    "site": "site",
    "day": "day",
}
TOTALS = "(SELECT * FROM totals UNION ALL SELECT * FROM unsummed) AS every"
_MONEY = ("spend", "over_budget", "credited", "conversion_value")


def spending(
    database: Database, by: list[str], first: str | None = None, last: str | None = None
) -> list[dict[str, Any]]:
    """From the first day to the last, both included. Credits are taken off `clicks` and `spend`."""
    days = [_day(first or "0001-01-01"), _day(last or "9999-12-31")]
    if by == ["click"]:
        return _clicks(database, days)
    if not by or set(by) - GROUPS.keys():
        raise InputError(
            f"Spend cannot be shown by {', '.join(by)}. Choose from {', '.join(GROUPS)}, or click alone."
        )
    groups, sums = ", ".join(by), ", ".join(f"SUM({name})" for name in MEASURES)
    found = []
    for row in sorted(
        database.run(
            f"SELECT {groups}, {sums} FROM {TOTALS} WHERE day BETWEEN ? AND ? GROUP BY {groups}", *days
        )
    ):
        own: dict[str, Any] = {
            GROUPS[name]: value.removeprefix(OWN) for name, value in zip(by, row, strict=False)
        }
        for name, value in zip(MEASURES, row[len(by) :], strict=True):
            own[name] = (
                int(value) / MICROS if name in _MONEY else value if name == "predicted_clicks" else int(value)
            )
        found.append(
            own | {"return_on_spend": own["conversion_value"] / own["spend"] if own["spend"] else None}
        )
    return found


def columns_of(by: list[str]) -> list[str]:
    if by == ["click"]:
        return ["click_id", "time", *GROUPS.values(), "entry", "reason", "price", "spend"]
    return [*(GROUPS[name] for name in by), *MEASURES, "return_on_spend"]


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise InputError(f"{text!r} is not a day. Write it as 2026-03-14.") from None


def _clicks(database: Database, days: list[str]) -> list[dict[str, Any]]:
    sql = (
        "SELECT decision, position, time, kind, charged, value, note, campaign, advertiser, ad, site, day "
        "FROM entries WHERE day BETWEEN ? AND ? AND kind IN ('click', 'credit') ORDER BY time"
    )
    return [
        {"click_id": f"{decision.hex()}-{position}", "time": datetime.fromtimestamp(time, UTC).isoformat()}
        | {name: value.removeprefix(OWN) for name, value in zip(GROUPS.values(), owners, strict=True)}
        | {"entry": kind, "price": price / MICROS, "spend": charged / MICROS, "reason": note or None}
        for decision, position, time, kind, charged, price, note, *owners in database.run(sql, *days)
    ]


def count_traffic(database: Database, counts: dict[tuple[str, str], list[float]]) -> None:
    """By day and site: requests, those that got an ad, and the clicks predicted."""
    sums = ", ".join(
        f"{name} = traffic.{name} + excluded.{name}" for name in ("requests", "filled", "predicted_clicks")
    )
    with database.writing():
        database.insert(
            "traffic", [(*key, *own) for key, own in counts.items()], f"(day, site) DO UPDATE SET {sums}"
        )


def overview(database: Database, first: str, today: str, campaigns: int) -> dict[str, Any]:
    """Each day's traffic, and the campaigns that have spent most today and ever."""
    names = ("requests", "filled", "impressions", "predicted_clicks", "clicks", "spend")
    with database.reading():
        served = database.run(
            "SELECT day, site, requests, filled, predicted_clicks FROM traffic WHERE day >= ?", first
        )
        seen = {(row["day"], row["site"]): row for row in spending(database, ["day", "site"], first)}
        budgets = database.run(
            "SELECT ever.campaign, COALESCE(today.amount, 0), daily, ever.amount, total FROM spent AS ever "
            "LEFT JOIN spent AS today ON today.campaign = ever.campaign AND today.day = ? "
            "LEFT JOIN budgets ON budgets.campaign = ever.campaign WHERE ever.day = '' "
            "ORDER BY 2 DESC, 4 DESC LIMIT ?",
            today,
            campaigns,
        )
    for day, site, requests, filled, predicted in served:
        own = seen.setdefault((day, site), {})
        # Where a site reports impressions, only the ads that were seen could have been clicked.
        own |= {"requests": requests, "filled": filled} | (
            {} if own.get("impressions") else {"predicted_clicks": predicted}
        )
    days: dict[str, dict[str, Any]] = {}
    for (day, _), own in sorted(seen.items()):
        own["clicks"] = own.get("clicks", 0) + own.get("unbilled_clicks", 0)
        days[day] = {"day": day} | {name: days.get(day, {}).get(name, 0) + own.get(name, 0) for name in names}
    headers = ("spend_today", "daily_budget", "spend", "total_budget")
    return {
        "days": list(days.values()),
        "campaigns": [
            {"campaign_id": campaign.removeprefix(OWN)}
            | {
                name: None if amount is None else amount / MICROS
                for name, amount in zip(headers, amounts, strict=True)
            }
            for campaign, *amounts in budgets
        ],
    }

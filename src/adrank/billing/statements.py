"""An advertiser's monthly statement. It goes by when money moved, so a month that has ended never changes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import select

from adrank.catalog.advertisers import NO_SUCH_ADVERTISER, load_advertisers
from adrank.catalog.ids import STAND_IN
from adrank.core.calendar import Calendar
from adrank.core.currency import Currency
from adrank.core.errors import InputError, NotFound
from adrank.core.money import MICROS
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import MONTHLY_SUMS, months, transfers

# How each line changes the balance.
_SIGNS = {"top_ups": 1, "spend": -1, "credits": 1, "adjustments": 1, "postpaid_spend": 0}
_LINE_OF_TRANSFER = {"top-up": "top_ups", "adjustment": "adjustments"}


class Statement(Struct):
    """opening_balance + top_ups - spend + credits + adjustments = closing_balance, exactly."""

    advertiser_id: str
    month: str
    currency: str
    opening_balance: Annotated[float, Meta(description="Below 0 it is a debt.")]
    top_ups: float
    spend: float
    credits: float
    adjustments: float
    closing_balance: Annotated[float, Meta(description="Below 0 it is a debt.")]
    debt: float
    postpaid_spend: Annotated[float, Meta(description="To be invoiced. It is net of credits.")]


def count_in_months(
    transaction: Transaction, entries: Iterable[Mapping[str, Any]], calendar: Calendar
) -> None:
    """Adds new rows of `entries` to their advertisers' months."""
    sums: dict[tuple[str, str], dict[str, int]] = defaultdict(lambda: dict.fromkeys(MONTHLY_SUMS, 0))
    for entry in entries:
        if entry["charged"] and not entry["advertiser"].startswith(STAND_IN):
            month = sums[entry["advertiser"], calendar.month(entry["time"])]
            month["credits" if entry["kind"] == "credit" else "spend"] += abs(entry["from_balance"])
            month["postpaid_spend"] += entry["charged"] - entry["from_balance"]
    rows = [
        {"advertiser": advertiser, "month": month} | of_month
        for (advertiser, month), of_month in sums.items()
    ]
    transaction.upsert(months, rows, summed=MONTHLY_SUMS)


def statement(
    reader: Reader, advertiser_id: str, month: str, calendar: Calendar, currency: Currency
) -> Statement:
    """Each line is the growth of a running total that is rounded, so rounding never adds up over months."""
    if not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise InputError(f"{month[:80]!r} is not a month. Write it as 2026-03.")
    # The statements of an advertiser that was removed stay.
    if not load_advertisers(reader, [advertiser_id]):
        raise NotFound(NO_SUCH_ADVERTISER)
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for moved_in, line, amount in _movements(reader, advertiser_id, calendar):
        before[line] += amount if moved_in < month else 0
        after[line] += amount if moved_in <= month else 0

    def balance(totals: Counter[str]) -> int:
        return sum(sign * currency.rounded(totals[line]) for line, sign in _SIGNS.items())

    lines = {
        line: (currency.rounded(after[line]) - currency.rounded(before[line])) / MICROS for line in _SIGNS
    }
    return Statement(
        advertiser_id=advertiser_id,
        month=month,
        currency=currency.code,
        opening_balance=balance(before) / MICROS,
        closing_balance=balance(after) / MICROS,
        debt=max(-balance(after), 0) / MICROS,
        **lines,
    )


def _movements(reader: Reader, advertiser_id: str, calendar: Calendar) -> Iterable[tuple[str, str, int]]:
    """Yields a month, a line of the statement, and an amount."""
    for row in reader.rows(select(months).filter_by(advertiser=advertiser_id)):
        yield from ((row.month, line, getattr(row, line)) for line in MONTHLY_SUMS)
    for row in reader.rows(select(transfers).filter_by(advertiser=advertiser_id)):
        yield calendar.month(row.time), _LINE_OF_TRANSFER[row.kind], row.amount

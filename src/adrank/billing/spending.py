"""Reports of what was charged and what it brought. HTTP, `adrank spend` and CSV files all show these rows."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Table, case, func, select, union_all

from adrank.catalog.ids import STAND_IN
from adrank.core.calendar import iso_time
from adrank.core.errors import InputError
from adrank.core.money import MICROS
from adrank.io.database.connection import KEYS, Database, Reader
from adrank.io.database.schema import REPORTED_SUMS, SUMS, entries, term_totals, terms, totals, unsummed

# What spend can be grouped by, with the name of its column in a report.
GROUPS = {
    "campaign": "campaign_id",
    "advertiser": "advertiser_id",
    "ad": "ad_id",
    "product": "product_id",
    "query": "query",
    "site": "site",
    "day": "day",
}
MEASURES = ("impressions", "clicks", "spend", "orders", "sales", "halo_sales", "roas")
# `adrank spend` has these first. The last three are other names for `orders`, `sales` and `roas`.
_LEDGER_MEASURES = (
    *("impressions", "predicted_clicks", "clicks", "spend", "unbilled_clicks", "over_budget", "credited"),
    *("conversions", "conversion_value", "return_on_spend"),
)
_CLICK_OWNERS = ("campaign", "advertiser", "ad", "site", "day")
CLICK_COLUMNS = [
    "click_id",
    "time",
    *(GROUPS[name] for name in _CLICK_OWNERS),
    "entry",
    "reason",
    "price",
    "spend",
]
_MONEY = ("spend", "over_budget", "credited", "conversion_value", "halo_sales")
_QUERIES = select(terms).where(terms.c.term.in_(KEYS))
# Stands for the advertiser where only its campaigns are shown.
_OWNER = "owner"

type Sums = dict[str, Any]


class Scope(NamedTuple):
    """The days from `first` to `last`, both included, of one advertiser or of all."""

    first: str | None = None
    last: str | None = None
    advertiser: str | None = None
    max_rows: int | None = None

    def conditions(self, table: Table) -> list[ColumnElement[bool]]:
        first = checked_day(self.first or "0001-01-01")
        last = checked_day(self.last or "9999-12-31")
        if first > last:
            raise InputError(f"The first day, {first}, is after the last, {last}. Swap them.")
        in_days = table.c.day.between(first, last)
        return [in_days, table.c.advertiser == self.advertiser] if self.advertiser else [in_days]


_EVERYTHING = Scope()


def checked_day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise InputError(f"{text[:80]!r} is not a day. Write it as 2026-03-14.") from None


def groups_in(texts: Sequence[str]) -> list[str]:
    """Returns the names in arguments such as `campaign,day`."""
    return list(dict.fromkeys(name.strip() for name in ",".join(texts).lower().split(",")))


def spending(database: Database, by: list[str], scope: Scope = _EVERYTHING) -> list[dict[str, Any]]:
    """Credits are taken off `clicks` and `spend`, and refunds off `sales`."""
    if not by or set(by) - GROUPS.keys():
        raise InputError(f"A report cannot be by {', '.join(by)[:80]!r}. Choose from {', '.join(GROUPS)}.")
    groups = [*by, _OWNER] if _needs_advertiser(by) else by
    with database.reading() as reader:
        sums = _sums_by_query(reader, groups, scope) if "query" in by else sums_by(reader, groups, scope)
    return [_report_row(dict(zip(groups, names, strict=True)), sums[names]) for names in sorted(sums)]


def id_columns(by: list[str]) -> list[str]:
    names = [GROUPS[name] for name in by]
    return [*names, "advertiser_id"] if _needs_advertiser(by) else names


def all_columns(by: list[str]) -> list[str]:
    """Returns the columns of `adrank spend`, where new ones come last."""
    return list(dict.fromkeys([*id_columns(by)[: len(by)], *_LEDGER_MEASURES, *MEASURES, *id_columns(by)]))


def _needs_advertiser(by: list[str]) -> bool:
    """Two advertisers' campaigns may have the same id."""
    return "campaign" in by and "advertiser" not in by


def sums_by(reader: Reader, groups: list[str], scope: Scope) -> dict[tuple[Any, ...], Sums]:
    """By `term`, it has only the rows with a billed click. Money is in micros."""
    by_term = "term" in groups
    table = term_totals if by_term else totals
    recent = select(*(unsummed.c[column.name] for column in table.columns)).where(*scope.conditions(unsummed))
    every = union_all(select(table).where(*scope.conditions(table)), recent).subquery()
    owner = case((every.c.advertiser.startswith(STAND_IN), ""), else_=every.c.advertiser).label(_OWNER)
    names = [owner if name == _OWNER else every.c[name] for name in groups]
    sums = [func.coalesce(func.sum(every.c[name]), 0) for name in SUMS]
    statement = select(*names, *sums).group_by(*names)
    if by_term:
        statement = statement.where(every.c.term != 0).having(func.sum(every.c.clicks) > 0)
    rows = reader.rows(statement.limit(scope.max_rows and scope.max_rows + 1))
    if scope.max_rows and len(rows) > scope.max_rows:
        raise InputError(
            f"The report has over {scope.max_rows:,} rows. Ask for fewer days, or one advertiser."
        )
    return {tuple(row[: len(names)]): _as_sums(row[len(names) :]) for row in rows}


def _as_sums(values: Sequence[Any]) -> Sums:
    """PostgreSQL sums whole numbers to decimals."""
    pairs = zip(SUMS, values, strict=True)
    return {name: value if name == "predicted_clicks" else int(value) for name, value in pairs}


def _sums_by_query(reader: Reader, groups: list[str], scope: Scope) -> dict[tuple[Any, ...], Sums]:
    """People type private things, so a row names its query only if it has a billed click. "" has the rest."""
    place = groups.index("query")
    others = groups[:place] + groups[place + 1 :]
    rest = sums_by(reader, others, scope)
    named = sums_by(reader, [*others, "term"], scope)
    queries = {row.term: row.query for row in reader.rows_among(_QUERIES, {names[-1] for names in named})}
    sums = {}
    for (*names, term), of_term in named.items():
        sums[*names[:place], queries[term], *names[place:]] = of_term
        for measure, value in of_term.items():
            rest[tuple(names)][measure] -= value
    for other_names, of_rest in rest.items():
        if any(value for measure, value in of_rest.items() if measure != "predicted_clicks"):
            sums[*other_names[:place], "", *other_names[place:]] = of_rest
    return sums


def _report_row(names: dict[str, str], sums: Sums) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for group in filter(GROUPS.__contains__, names):
        name = names[group].removeprefix(STAND_IN)
        is_missing = not name and group in ("product", "query")
        row[GROUPS[group]] = None if is_missing else name
    row |= {name: sums[name] / MICROS if name in _MONEY else sums[name] for name in REPORTED_SUMS}
    row["orders"] = row["conversions"]
    row["sales"] = row["conversion_value"]
    row["roas"] = row["return_on_spend"] = row["sales"] / row["spend"] if row["spend"] else None
    if _OWNER in names:
        row["advertiser_id"] = names[_OWNER] or None
    return row


def clicks(database: Database, scope: Scope) -> Iterator[list[dict[str, Any]]]:
    """Yields clicks and credits in order of time, in pieces. There is at least one piece."""
    wanted = select(entries).where(*scope.conditions(entries), entries.c.kind.in_(["click", "credit"]))
    with database.reading() as reader:
        pieces = (list(map(_click_row, piece)) for piece in reader.pieces(wanted.order_by(entries.c.time)))
        yield next(pieces, [])
        yield from pieces


def _click_row(entry: Row) -> dict[str, Any]:
    return {
        "click_id": f"{entry.decision.hex()}-{entry.position}",
        "time": iso_time(entry.time),
        **{GROUPS[name]: getattr(entry, name).removeprefix(STAND_IN) for name in _CLICK_OWNERS},
        "entry": entry.kind,
        "price": entry.value / MICROS,
        "spend": entry.charged / MICROS,
        "reason": entry.note or None,
    }

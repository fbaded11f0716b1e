"""The ledger's chores: adding up totals and traffic, and removing what has expired."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Table, func, select, true, tuple_

from adrank.billing.events import LATE_SECONDS
from adrank.io.database.connection import Database, Transaction
from adrank.io.database.schema import (
    SUMS,
    ad_versions,
    orders,
    reservations,
    retired,
    seen,
    tallies,
    term_totals,
    totals,
    traffic,
    unsummed,
    user_clicks,
    views,
)

PRUNED_AT_ONCE = 5_000
# By then a reservation has faded to nothing.
RESERVATION_SECONDS = 15 * 60


class Traffic(Struct):
    requests: int = 0
    filled: int = 0  # the requests that got an ad
    predicted_clicks: float = 0.0

    def add(self, requests: int, filled: int, predicted_clicks: float) -> None:
        self.requests += requests
        self.filled += filled
        self.predicted_clicks += predicted_clicks


def count_traffic(database: Database, counts: Mapping[tuple[str, str], Traffic]) -> None:
    """Adds to the traffic of each day and site."""
    rows = [{"day": day, "site": site, **asdict(count)} for (day, site), count in counts.items()]
    with database.writing() as transaction:
        transaction.upsert(traffic, rows, summed=Traffic.__struct_fields__)


def sum_up(database: Database) -> None:
    """Adds to the totals what was appended since."""
    if not database.rows(select(unsummed.c.day).limit(1)):
        return
    with database.writing() as transaction:
        for table, is_added in ((totals, true()), (term_totals, unsummed.c.term != 0)):
            owners = [unsummed.c[column.name] for column in table.primary_key]
            # Without a WHERE, SQLite cannot tell the upsert's ON from a join's.
            sums = select(*owners, *(func.sum(unsummed.c[name]) for name in SUMS)).where(is_added)
            adding = transaction.upserting(table, tuple(SUMS), summed=tuple(SUMS))
            transaction.run(adding.from_select(table.columns.keys(), sums.group_by(*owners)))
        transaction.run(unsummed.delete())


def prune(database: Database, now: float, first_open_day: str, log_start: float, window: float) -> bool:
    """Removes some of what no token, purchase or logged row can meet any more. Says whether more may be left.

    `window` is how long after a click a purchase is credited to it.
    """
    # An order forgets its user no later than the clicks that it may be credited to are removed.
    is_settled = orders.c.viewer.is_not(None) & (orders.c.time < now - LATE_SECONDS)
    settled = select(orders.c.order_id).where(is_settled).limit(PRUNED_AT_ONCE).correlate(None)
    with database.writing() as transaction:
        forgotten = transaction.run(orders.update().where(orders.c.order_id.in_(settled)).values(viewer=None))
        removed = [
            _remove_some(transaction, seen, seen.c.expires < now),
            _remove_some(transaction, tallies, tallies.c.expires < now),
            _remove_some(transaction, reservations, reservations.c.time < now - RESERVATION_SECONDS),
            _remove_some(transaction, ad_versions, ad_versions.c.until < log_start),
            _remove_some(transaction, views, views.c.day < first_open_day),
            _remove_some(transaction, retired, retired.c.expires < now),
        ]
        if forgotten < PRUNED_AT_ONCE:
            is_old = user_clicks.c.time < now - LATE_SECONDS - window
            removed.append(_remove_some(transaction, user_clicks, is_old))
    return max(forgotten, *removed) >= PRUNED_AT_ONCE


def _remove_some(transaction: Transaction, table: Table, condition: ColumnElement[bool]) -> int:
    key = list(table.primary_key)
    some = select(*key).where(condition).limit(PRUNED_AT_ONCE).correlate(None)
    return transaction.run(table.delete().where(tuple_(*key).in_(some)))

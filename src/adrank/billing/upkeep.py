"""The ledger's chores: adding up totals and traffic, and removing what has expired."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Table, func, select, true, tuple_

from adrank.io.database.connection import Database, Transaction
from adrank.io.database.schema import (
    OWNERS,
    SUMS,
    ad_versions,
    reservations,
    retired,
    seen,
    tallies,
    totals,
    traffic,
    unsummed,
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
    owners = [unsummed.c[name] for name in OWNERS]
    # Without a WHERE, SQLite cannot tell the upsert's ON from a join's.
    sums = select(*owners, *(func.sum(unsummed.c[name]) for name in SUMS)).where(true()).group_by(*owners)
    with database.writing() as transaction:
        adding = transaction.upserting(totals, tuple(SUMS), summed=tuple(SUMS))
        transaction.run(adding.from_select([*OWNERS, *SUMS], sums))
        transaction.run(unsummed.delete())


def prune(database: Database, now: float, first_open_day: str, log_start: float) -> bool:
    """Removes some of what no token and no logged row can meet any more. Says whether more may be left."""
    with database.writing() as transaction:
        removed = [
            _remove_some(transaction, seen, seen.c.expires < now),
            _remove_some(transaction, tallies, tallies.c.expires < now),
            _remove_some(transaction, reservations, reservations.c.time < now - RESERVATION_SECONDS),
            _remove_some(transaction, ad_versions, ad_versions.c.until < log_start),
            _remove_some(transaction, views, views.c.day < first_open_day),
            _remove_some(transaction, retired, retired.c.expires < now),
        ]
    return max(removed) >= PRUNED_AT_ONCE


def _remove_some(transaction: Transaction, table: Table, condition: ColumnElement[bool]) -> int:
    key = list(table.primary_key)
    some = select(*key).where(condition).limit(PRUNED_AT_ONCE).correlate(None)
    return transaction.run(table.delete().where(tuple_(*key).in_(some)))

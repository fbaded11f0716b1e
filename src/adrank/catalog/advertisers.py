"""Advertisers as records. Only the ledger changes a balance."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import Row, select

from adrank.core.errors import NotFound
from adrank.io.database.connection import KEYS, Reader, Transaction
from adrank.io.database.schema import advertisers

NO_SUCH_ADVERTISER = "There is no such advertiser."
_BY_ID = select(advertisers).where(advertisers.c.advertiser.in_(KEYS))


class Advertiser(Struct):
    id: str
    prepaid: bool
    name: str | None = None
    status: str | None = None
    removed: bool = False
    balance: int = 0  # below 0 it is a debt

    @property
    def funds(self) -> int | None:
        """What it may still spend, or None if it is postpaid."""
        return self.balance if self.prepaid else None

    @staticmethod
    def from_row(row: Row) -> Advertiser:
        return Advertiser(
            id=row.advertiser,
            prepaid=row.prepaid,
            name=row.name,
            status=row.status,
            removed=row.removed,
            balance=row.balance,
        )


def load_advertisers(reader: Reader, ids: Collection[str]) -> dict[str, Advertiser]:
    """Returns those of these advertisers that have a record, removed or not."""
    return {row.advertiser: Advertiser.from_row(row) for row in reader.rows_among(_BY_ID, ids)}


def find_advertiser(reader: Reader, advertiser_id: str) -> Advertiser:
    advertiser = load_advertisers(reader, [advertiser_id]).get(advertiser_id)
    if advertiser is None or advertiser.removed:
        raise NotFound(NO_SUCH_ADVERTISER)
    return advertiser


def list_advertisers(reader: Reader, after: str, count: int) -> list[Advertiser]:
    is_wanted = (advertisers.c.advertiser > after) & ~advertisers.c.removed
    page = select(advertisers).where(is_wanted).order_by(advertisers.c.advertiser).limit(count)
    return list(map(Advertiser.from_row, reader.rows(page)))


def save_advertisers(transaction: Transaction, records: Collection[Advertiser]) -> None:
    rows = [
        {
            "advertiser": advertiser.id,
            "name": advertiser.name,
            "status": advertiser.status,
            "prepaid": advertiser.prepaid,
            "removed": advertiser.removed,
            "seq": transaction.seq,
        }
        for advertiser in records
    ]
    transaction.upsert(advertisers, rows)


def add_advertisers(transaction: Transaction, ids: Collection[str], prepaid: bool) -> None:
    """Adds those that are new. One that was removed comes back, and is billed as it was."""
    known = load_advertisers(transaction, ids)
    new = [Advertiser(advertiser_id, prepaid) for advertiser_id in ids if advertiser_id not in known]
    revived = [advertiser for advertiser in known.values() if advertiser.removed]
    for advertiser in revived:
        advertiser.removed = False
    save_advertisers(transaction, new + revived)

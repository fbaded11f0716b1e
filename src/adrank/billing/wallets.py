"""Money that an advertiser pays in, and corrections to its balance."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import select

from adrank.billing.budgets import set_balance
from adrank.catalog.advertisers import find_advertiser
from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY, MICROS
from adrank.io.database.connection import Database
from adrank.io.database.schema import transfers

MAX_BALANCE = 1_000 * MAX_MONEY * MICROS


class Transfer(Struct):
    advertiser: str
    kind: Literal["top-up", "adjustment"]
    reference: str
    time: float
    amount: int
    balance: int = 0  # after it
    reason: str = ""


def book(database: Database, transfer: Transfer) -> Transfer | None:
    """Books a transfer once for its reference, and returns it as it was first booked.

    Returns None if there is no such advertiser.
    """
    booked = select(transfers).filter_by(
        advertiser=transfer.advertiser, kind=transfer.kind, reference=transfer.reference
    )
    with database.writing() as transaction:
        if (advertiser := find_advertiser(transaction, transfer.advertiser)) is None:
            return None
        for row in transaction.rows(booked):
            return Transfer(**row._asdict())
        transfer.balance = advertiser.balance + transfer.amount
        if abs(transfer.balance) > MAX_BALANCE:
            raise InputError(f"The balance would pass {MAX_BALANCE // MICROS:,}. Check the amount.")
        transaction.insert(transfers, [asdict(transfer)])
        set_balance(transaction, advertiser.id, transfer.balance)
    return transfer

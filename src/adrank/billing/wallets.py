"""Money that an advertiser pays in, and corrections to its balance."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import select

from adrank.billing.budgets import set_balance
from adrank.catalog.advertisers import find_advertiser
from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY, MICROS
from adrank.io.database.connection import Transaction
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

    @property
    def is_chargeback(self) -> bool:
        """Only a reason that says so, and does not also speak of a refund, may leave a debt."""
        reason = self.reason.lower()
        return bool(re.search(r"charge[ _-]?back", reason)) and "refund" not in reason


def book(transaction: Transaction, transfer: Transfer) -> Transfer:
    """Books a transfer once for its reference, and returns it as it was first booked."""
    advertiser = find_advertiser(transaction, transfer.advertiser)
    booked = select(transfers).filter_by(
        advertiser=transfer.advertiser, kind=transfer.kind, reference=transfer.reference
    )
    if rows := transaction.rows(booked):
        return Transfer(**rows[0]._asdict())
    transfer.balance = advertiser.balance + transfer.amount
    if abs(transfer.balance) > MAX_BALANCE:
        raise InputError(f"The balance would pass {MAX_BALANCE // MICROS:,}. Check the amount.")
    if transfer.amount < 0 and transfer.balance < 0 and not transfer.is_chargeback:
        raise InputError(
            f"The balance is only {max(advertiser.balance, 0) / MICROS:.6f}, and a refund can take no more. "
            "If the payment was reversed, give the reason `chargeback`, which may leave a debt."
        )
    transaction.insert(transfers, [asdict(transfer)])
    set_balance(transaction, advertiser.id, transfer.balance)
    return transfer

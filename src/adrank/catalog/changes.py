"""The record of who changed what and when. Each is written in the transaction of its change."""

from typing import Any, NamedTuple

import msgspec
from sqlalchemy import select

from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import changes

COMMAND_LINE = "command line"


class Change(NamedTuple):
    time: float
    author: str  # "admin", the id of a key, or COMMAND_LINE
    action: str
    subject: str
    fields: Any = None  # what was sent, or what a sync came to
    advertiser: str | None = None


def record_change(transaction: Transaction, change: Change) -> None:
    row = change._asdict() | {"seq": transaction.seq, "fields": msgspec.json.encode(change.fields)}
    transaction.insert(changes, [row])


def list_changes(reader: Reader, advertiser: str | None, before: int | None, count: int) -> dict[int, Change]:
    """Returns changes by their numbers, the latest first."""
    page = select(changes).order_by(changes.c.seq.desc()).limit(count)
    if advertiser:
        page = page.filter_by(advertiser=advertiser)
    if before is not None:
        page = page.where(changes.c.seq < before)
    return {
        row.seq: Change(
            row.time, row.author, row.action, row.subject, msgspec.json.decode(row.fields), row.advertiser
        )
        for row in reader.rows(page)
    }

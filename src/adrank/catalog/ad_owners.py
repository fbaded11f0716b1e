"""Whose an ad's id is. Click statistics follow ids, so that of a seller's ad stays the seller's for ever."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import select, union

from adrank.core.errors import InputError
from adrank.io.database.connection import KEYS, Reader, Transaction
from adrank.io.database.schema import edits, former_ads

_FORMER = select(former_ads).where(former_ads.c.ad.in_(KEYS))


class Origin(StrEnum):
    """Who made an ad, or deleted it. A table of ads replaces only the operator's."""

    OPERATOR = ""
    SELLER = "seller"
    CAMPAIGN = "campaign"  # it is one of its campaign's `products`


class AdOwner(NamedTuple):
    advertiser: str  # "" for none
    origin: Origin

    def check_given_to(self, advertiser: str | None, ad_id: str) -> None:
        """The operator may give its own ids to any advertiser, and a seller's to no other."""
        if self.origin != Origin.OPERATOR and advertiser != self.advertiser:
            raise InputError(f"The id {ad_id!r} belongs to an ad of {self.advertiser!r}. Choose another.")


def former_owners(reader: Reader, ids: Collection[str]) -> dict[str, AdOwner]:
    """Returns the last owner of each of these ids whose ad has been removed."""
    return {row.ad: AdOwner(row.advertiser, Origin(row.origin)) for row in reader.rows_among(_FORMER, ids)}


def sellers_ids(reader: Reader) -> dict[str, AdOwner]:
    """Returns the owner of each id, live or removed, that is not the operator's."""
    parts = (
        select(table.c.ad, table.c.advertiser, table.c.origin).where(table.c.origin != Origin.OPERATOR)
        for table in (edits, former_ads)
    )
    return {row.ad: AdOwner(row.advertiser, Origin(row.origin)) for row in reader.rows(union(*parts))}


def save_former_owners(transaction: Transaction, owners: Mapping[str, AdOwner]) -> None:
    transaction.upsert(former_ads, [{"ad": ad_id, **owner._asdict()} for ad_id, owner in owners.items()])

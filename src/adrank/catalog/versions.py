"""What ads said before they were changed or removed, so that an old click trains on the ad as it was then."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import select

from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import ad_versions
from adrank.io.rows import TableRow
from adrank.io.schema import ADS, HIERARCHY

_DESCRIBING = ("title", "description", "keywords", "categories", *HIERARCHY)


class Version(NamedTuple):
    ad: str
    until: float
    fields: TableRow


def non_features(columns: Iterable[str]) -> list[str]:
    """Returns those of an ad's columns that no click rate depends on."""
    return [
        name
        for name in columns
        if name.startswith("target_") or (name in ADS.kinds and name not in _DESCRIBING)
    ]


def features_of(ad: TableRow) -> TableRow:
    return ad.without(non_features([*ad.labels, *ad.numbers, *ad.money]))


def save_versions(transaction: Transaction, ads: Mapping[str, TableRow], until: float) -> None:
    rows = [
        {"until": until, "ad": ad_id, "fields": msgspec.json.encode(features_of(ad))}
        for ad_id, ad in ads.items()
    ]
    # Of two versions that end at one moment, the second never served.
    transaction.insert_new(ad_versions, rows)


def versions_since(reader: Reader, moment: float, ad_ids: Container[str]) -> list[Version]:
    """Returns these ads' versions that ended after a moment."""
    pieces = reader.pieces(select(ad_versions).where(ad_versions.c.until > moment))
    rows = (row for piece in pieces for row in piece if row.ad in ad_ids)
    return [Version(row.ad, row.until, msgspec.json.decode(row.fields, type=TableRow)) for row in rows]

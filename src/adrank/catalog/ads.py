"""Ads as rows of the ledger: as they were written, and as they are served.

A served ad has the text and the stock of its product. Until it is approved, it has its last approved address.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, bindparam, func, select

from adrank.catalog.ad_owners import AdOwner, Origin, save_former_owners
from adrank.catalog.products import Product, find_products
from adrank.catalog.terms import AD_TERMS
from adrank.catalog.versions import save_versions
from adrank.core.calendar import DAY
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import edits, retired
from adrank.io.rows import TableRow
from adrank.io.statuses import is_unapproved
from adrank.io.stock import OUT_OF_STOCK

# How long the links of a removed ad still lead to its advertiser.
RETIRED_SECONDS = 90 * DAY
_IS_NEW = edits.c.seq > bindparam("seq")
_SINCE = select(edits.c.ad, edits.c.fields, edits.c.origin, edits.c.text_seq).where(_IS_NEW)
_COUNTS = select(func.count(), func.count().filter(edits.c.text_seq > bindparam("seq"))).where(_IS_NEW)
_decode = msgspec.json.Decoder(TableRow).decode


class StoredAd(NamedTuple):
    fields: TableRow | None  # None if it was deleted
    origin: Origin = Origin.OPERATOR

    @staticmethod
    def from_row(row: Row) -> StoredAd:
        return StoredAd(_decode(row.fields) if row.fields else None, Origin(row.origin))


class Edit(NamedTuple):
    ad: TableRow | None  # as it is served, or None if it was deleted
    text_seq: int  # the last transaction after which it had to be indexed again


def served(ad: TableRow, product: Product | None) -> TableRow:
    """What an ad says itself comes before what its product says, except that the product is out of stock."""
    if is_unapproved(ad.first("review")):
        ad = ad.with_label("url", ad.first("approved_url"))
    advertiser = ad.first("advertiser_id")
    # Two shops may use one id, and one's feed must not reword the other's ad.
    if product is None or (advertiser and product.advertiser not in ("", advertiser)):
        return ad
    ad = product.details.for_ads().updated(ad)
    ad.labels["product_id"] = [product.id]
    if not product.details.in_stock:
        ad.labels["availability"] = [OUT_OF_STOCK]
    return ad


def as_served(reader: Reader, ads: Mapping[str, TableRow]) -> dict[str, TableRow]:
    names = {ad_id: ad.first("product_id") or "" for ad_id, ad in ads.items()}
    products = find_products(reader, set(names.values()) - {""})
    return {ad_id: served(ad, products.get(names[ad_id])) for ad_id, ad in ads.items()}


def stored_since(reader: Reader, seq: int) -> dict[str, StoredAd]:
    return {row.ad: StoredAd.from_row(row) for row in reader.rows(_SINCE, seq=seq)}


def edits_since(reader: Reader, seq: int) -> dict[str, Edit]:
    rows = reader.rows(_SINCE, seq=seq)
    ads = as_served(reader, {row.ad: _decode(row.fields) for row in rows if row.fields})
    return {row.ad: Edit(ads.get(row.ad), row.text_seq) for row in rows}


def count_edits(reader: Reader, seq: int) -> tuple[int, int]:
    """Returns how many ads were edited after a transaction, and how many of them have to be indexed again."""
    edited, reworded = reader.rows(_COUNTS, seq=seq)[0]
    return edited, reworded


def save_ad(transaction: Transaction, ad_id: str, old: TableRow | None, new: StoredAd) -> None:
    is_reworded = old is None or new.fields is None or old.without(AD_TERMS) != new.fields.without(AD_TERMS)
    save_ads(transaction, {ad_id: new}, is_reworded)


def save_ads(transaction: Transaction, ads: Mapping[str, StoredAd], are_reworded: bool) -> None:
    """Workers index an ad again if it is new or reworded, and otherwise only take over its terms."""
    seqs = dict.fromkeys(["seq", "text_seq"] if are_reworded else ["seq"], transaction.seq)
    transaction.upsert(edits, [_as_row(ad_id, ad) | seqs for ad_id, ad in ads.items()])


def _as_row(ad_id: str, ad: StoredAd) -> dict[str, Any]:
    fields = ad.fields or TableRow()
    return {
        "ad": ad_id,
        "fields": ad.fields and msgspec.json.encode(ad.fields),
        "origin": ad.origin,
        "advertiser": fields.first("advertiser_id"),
        "campaign": fields.first("campaign_id"),
        "product": fields.first("product_id"),
        "review": (fields.first("review") or "").lower() or None,
    }


def live_fields(ads: Mapping[str, StoredAd]) -> dict[str, TableRow]:
    return {ad_id: ad.fields for ad_id, ad in ads.items() if ad.fields}


def remove_ads(
    transaction: Transaction, ads: Mapping[str, StoredAd], now: float, by_seller: bool = False
) -> None:
    """What a seller removes counts as the seller's, so that no table of ads brings it back."""
    origins = {ad_id: Origin.SELLER if by_seller else ad.origin for ad_id, ad in ads.items()}
    retire(transaction, as_served(transaction, live_fields(ads)), now, origins)
    save_ads(transaction, dict.fromkeys(ads, StoredAd(None)), are_reworded=False)
    transaction.note_catalog_change()


def retire(
    transaction: Transaction, ads: Mapping[str, TableRow], now: float, origins: Mapping[str, Origin] = {}
) -> None:
    """Takes served ads that are going away, and keeps their owners, their addresses and their text."""
    urls = {ad_id: ad.first("url") for ad_id, ad in ads.items()}
    rows = [{"ad": ad_id, "url": url, "expires": now + RETIRED_SECONDS} for ad_id, url in urls.items() if url]
    transaction.upsert(retired, rows)
    owners = {
        ad_id: AdOwner(ad.first("advertiser_id") or "", origins.get(ad_id, Origin.OPERATOR))
        for ad_id, ad in ads.items()
    }
    save_former_owners(transaction, owners)
    save_versions(transaction, ads, now)

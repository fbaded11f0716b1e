"""When an ad has to be reviewed, and where its links lead meanwhile."""

from collections.abc import Collection, Mapping
from hashlib import blake2b

import msgspec
from sqlalchemy import select

from adrank.core.errors import Conflict
from adrank.io.database.connection import KEYS, Database, Reader, Transaction
from adrank.io.database.schema import held_products, read_ads
from adrank.io.rows import TableRow
from adrank.io.statuses import APPROVED, PENDING, is_unapproved

# What visitors see or are led to.
OWN_TEXT = ("title", "description", "url", "image_url")
_SHOWN = (*OWN_TEXT, "product_id")
_HELD = select(held_products.c.product).where(held_products.c.product.in_(KEYS))


def _lone_product(ad: TableRow) -> str | None:
    """Returns the product of an ad that has no text of its own."""
    return None if ad.only(OWN_TEXT).labels else ad.first("product_id")


def reviews_of_products(reader: Reader, advertiser: str, ids: Collection[str]) -> dict[str, str]:
    """Returns the review that a new ad for each product starts with, if it has no text of its own."""
    held = {product for (product,) in reader.rows_among(_HELD.filter_by(advertiser=advertiser), ids)}
    return {product: PENDING if product in held else APPROVED for product in ids}


def after_sellers_edit(reader: Reader, seller: str, old: TableRow | None, ad: TableRow) -> TableRow:
    """Returns the ad with the review that it now has. Only the operator ends a wait or lifts a rejection."""
    if old and old.only(_SHOWN) == ad.only(_SHOWN):
        return ad
    product = _lone_product(ad)
    if product is None or is_unapproved(ad.first("review")):
        return ad.with_label("review", PENDING)
    return ad.with_label("review", reviews_of_products(reader, seller, [product])[product])


def _digest(ad: TableRow) -> bytes:
    return blake2b(msgspec.json.encode([ad.first(name) for name in _SHOWN]), digest_size=16).digest()


def note_reading(database: Database, ads: Mapping[str, TableRow]) -> None:
    """Remembers what the operator has been shown of those of these ads that are not approved."""
    rows = [
        {"ad": ad_id, "digest": _digest(ad)} for ad_id, ad in ads.items() if is_unapproved(ad.first("review"))
    ]
    if rows:
        with database.writing() as transaction:
            transaction.upsert(read_ads, rows)


def take_verdict(transaction: Transaction, ad_id: str, old: TableRow | None, ad: TableRow) -> None:
    """Takes the review that the operator gives. It approves no other text than the operator has read."""
    forgetting = read_ads.delete().filter_by(ad=ad_id).returning(read_ads.c.digest)
    digest = transaction.connection.scalar(forgetting)
    is_approval = old and is_unapproved(old.first("review")) and not is_unapproved(ad.first("review"))
    if old and is_approval and digest not in (None, _digest(old), _digest(ad)):
        raise Conflict("The ad has been edited since you read it. Read it again before you approve it.")
    _hold_or_release_product(transaction, ad)


def _hold_or_release_product(transaction: Transaction, ad: TableRow) -> None:
    """A verdict on an ad without text is one on its product. So no new ad gets round a rejection."""
    product = _lone_product(ad)
    advertiser = ad.first("advertiser_id")
    if not (product and advertiser):
        return
    names = {"advertiser": advertiser, "product": product}
    if is_unapproved(ad.first("review")):
        transaction.insert_new(held_products, [names])
    else:
        transaction.run(held_products.delete().filter_by(**names))


def with_approved_url(old: TableRow | None, ad: TableRow) -> TableRow:
    """Gives an ad that is no longer approved the address that it had, and takes that from one that is."""
    if not is_unapproved(ad.first("review")):
        return ad.without(["approved_url"])
    if old is None or is_unapproved(old.first("review")):
        return ad
    return ad.with_label("approved_url", old.first("url"))

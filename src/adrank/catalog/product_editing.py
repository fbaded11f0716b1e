"""Changes products, and passes what has changed on to the ads that point to them."""

import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from adrank.catalog.ad_store import AdStore
from adrank.catalog.ads import Origin, StoredAd, as_served, live_fields, remove_ads, save_ads
from adrank.catalog.advertisers import add_advertisers
from adrank.catalog.products import (
    Details,
    Product,
    delete_products,
    load_products,
    owners_of,
    save_products,
)
from adrank.catalog.versions import features_of, save_versions
from adrank.core.errors import InputError
from adrank.io.database.connection import Reader, Transaction
from adrank.io.rows import TableRow

# One writer has the workers index this many reworded ads themselves. The supervisor indexes any more.
MAX_LIVE_REWORDINGS = 1_000
# No row of a feed has it, so the next sync writes the product again.
_EDITED_DIGEST = 0


class StaleIndex(NamedTuple):
    """The last change of ads' text that workers were not told of. It needs a new index of all ads."""

    seq: int = 0
    time: float = 0.0


def stale_index(reader: Reader) -> StaleIndex:
    return msgspec.json.decode(reader.setting("stale_index") or "[]", type=StaleIndex)


class ProductWriter:
    """It may write in many transactions, and counts the ads that it has reworded in all of them."""

    def __init__(self, store: AdStore) -> None:
        self._store = store
        self.reworded_ads = 0

    def save(
        self, transaction: Transaction, new: Collection[Product], old: Mapping[str, Product], now: float
    ) -> None:
        """`old` has those that were there."""
        names = {name for product in new for name in _names_to_update(old.get(product.id), product)}
        ads = self._store.for_products(transaction, names)
        before = as_served(transaction, live_fields(ads))
        add_advertisers(transaction, {product.advertiser for product in new} - {""}, prepaid=True)
        save_products(transaction, new, old)
        self._update_ads(transaction, ads, before, now)

    def delete(self, transaction: Transaction, records: Collection[Product], now: float) -> None:
        """Sellers' ads for these products go with them. The operator's stay, with their own text."""
        ads = self._store.for_products(transaction, {name for product in records for name in product.names})
        kept = {ad_id: ad for ad_id, ad in ads.items() if ad.origin == Origin.OPERATOR}
        remove_ads(transaction, {ad_id: ads[ad_id] for ad_id in ads.keys() - kept.keys()}, now)
        before = as_served(transaction, live_fields(kept))
        delete_products(transaction, records)
        self._update_ads(transaction, kept, before, now)

    def _update_ads(
        self, transaction: Transaction, ads: dict[str, StoredAd], before: dict[str, TableRow], now: float
    ) -> None:
        after = as_served(transaction, live_fields(ads))
        stock = ["availability"]
        restocked = {
            ad_id: ads[ad_id] for ad_id in ads if before[ad_id].only(stock) != after[ad_id].only(stock)
        }
        reworded = {
            ad_id: ads[ad_id] for ad_id in ads if before[ad_id].without(stock) != after[ad_id].without(stock)
        }
        outdated = {
            ad_id: before[ad_id]
            for ad_id in reworded
            if features_of(before[ad_id]) != features_of(after[ad_id])
        }
        save_versions(transaction, outdated, now)
        save_ads(transaction, restocked, are_reworded=False)
        self.reworded_ads += len(reworded)
        if self.reworded_ads <= MAX_LIVE_REWORDINGS:
            save_ads(transaction, reworded, are_reworded=True)
        elif reworded:
            transaction.save_settings(
                stale_index=msgspec.json.encode(StaleIndex(transaction.seq, time.time())).decode()
            )
        if restocked or reworded:
            transaction.note_catalog_change()


def _names_to_update(old: Product | None, new: Product) -> list[str]:
    """Returns the names by which ads may point to a product, unless only its price has changed."""
    if old is None:
        return new.names
    is_same = (
        old.advertiser == new.advertiser and replace(old.details, price=new.details.price) == new.details
    )
    return [] if is_same else old.names + new.names


def foreign_name(reader: Reader, records: Collection[Product]) -> tuple[Product, str] | None:
    """Returns a product that claims an id or a SKU of another advertiser, if any does, and that name."""
    claims: dict[str, Product] = {}
    for product in records:
        for name in product.names:
            if claims.setdefault(name, product).advertiser != product.advertiser:
                return product, name
    for name, advertiser in owners_of(reader, claims):
        if advertiser not in ("", claims[name].advertiser):
            return claims[name], name
    return None


def put_products(
    transaction: Transaction, store: AdStore, changes: Mapping[str, Mapping[str, Any]], now: float
) -> list[Product]:
    """Adds products, or changes the named fields: those of `Details`, and `advertiser`."""
    old = load_products(transaction, changes)
    new = []
    for product_id, named in changes.items():
        product = old.get(product_id) or Product(product_id, "", Details())
        fields = dict(named)
        advertiser = fields.pop("advertiser", product.advertiser)
        digest = None if product.digest is None else _EDITED_DIGEST
        new.append(Product(product_id, advertiser, replace(product.details, **fields), product.feed, digest))
    if foreign := foreign_name(transaction, new):
        raise InputError(f"The id {foreign[1]!r} belongs to another advertiser. Choose another id.")
    ProductWriter(store).save(transaction, new, old, now)
    return new

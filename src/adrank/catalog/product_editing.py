"""Changes products, and passes what has changed on to the ads that point to them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from adrank.catalog.ad_owners import Origin
from adrank.catalog.ad_store import AdStore
from adrank.catalog.ads import StoredAd, as_served, live_fields, remove_ads, save_ads
from adrank.catalog.advertisers import add_advertisers
from adrank.catalog.ids import check_sellers_id
from adrank.catalog.products import (
    Details,
    Product,
    delete_products,
    load_products,
    owners_of,
    save_products,
)
from adrank.catalog.versions import save_versions
from adrank.core.errors import InputError
from adrank.io.database.connection import Reader, Transaction
from adrank.io.rows import TableRow

# Workers index this many reworded ads themselves. For more, the supervisor indexes all ads again.
MAX_LIVE_REWORDINGS = 1_000
# No row of a feed has it, so the next sync writes the product again.
_EDITED_DIGEST = 0
_STOCK = ["availability"]


class StaleIndex(NamedTuple):
    """The last change of ads' text that workers were not told of. It needs a new index of all ads."""

    seq: int = 0
    is_final: bool = True  # False while its sync may reword more


def stale_index(reader: Reader) -> StaleIndex:
    return msgspec.json.decode(reader.setting("stale_index") or "[]", type=StaleIndex)


def _note_stale_index(transaction: Transaction, is_final: bool) -> None:
    transaction.save_settings(stale_index=msgspec.json.encode(StaleIndex(transaction.seq, is_final)).decode())


class ProductWriter:
    """Stock reaches ads at once, and text with `finish`. Any earlier transaction ends with `pause`."""

    def __init__(self, store: AdStore) -> None:
        self._store = store
        self.reworded: set[str] = set()  # the ids of ads

    def pause(self, transaction: Transaction) -> None:
        """Has the new text indexed in the end, even if `finish` never comes."""
        if self.reworded:
            _note_stale_index(transaction, is_final=False)

    def finish(self, transaction: Transaction) -> None:
        if len(self.reworded) > MAX_LIVE_REWORDINGS:
            _note_stale_index(transaction, is_final=True)
        elif self.reworded:
            save_ads(transaction, self._store.load(transaction, self.reworded), are_reworded=True)
            transaction.note_catalog_change()

    def save(
        self, transaction: Transaction, new: Collection[Product], old: Mapping[str, Product], now: float
    ) -> None:
        """Writes products, and updates their ads. `old` has the records of those that exist."""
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
        delete_products(transaction, [product.id for product in records])
        self._update_ads(transaction, kept, before, now)

    def _update_ads(
        self, transaction: Transaction, ads: dict[str, StoredAd], before: dict[str, TableRow], now: float
    ) -> None:
        after = as_served(transaction, live_fields(ads))
        restocked = {}
        outdated = {}
        for ad_id, old in before.items():
            new = after[ad_id]
            if old.only(_STOCK) != new.only(_STOCK):
                restocked[ad_id] = ads[ad_id]
            if old.without(_STOCK) != new.without(_STOCK):
                self.reworded.add(ad_id)
                outdated[ad_id] = old
        save_versions(transaction, outdated, now)
        if restocked:
            save_ads(transaction, restocked, are_reworded=False)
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
        check_sellers_id(product_id)
        fields = dict(named)
        advertiser = fields.pop("advertiser", product.advertiser)
        digest = None if product.digest is None else _EDITED_DIGEST
        new.append(Product(product_id, advertiser, replace(product.details, **fields), product.feed, digest))
    if foreign := foreign_name(transaction, new):
        raise InputError(
            f"The id {foreign[1]!r} belongs to another advertiser. Choose another, or delete that product."
        )
    writer = ProductWriter(store)
    writer.save(transaction, new, old, now)
    writer.finish(transaction)
    return new


def remove_products(
    transaction: Transaction, store: AdStore, records: Collection[Product], now: float
) -> None:
    writer = ProductWriter(store)
    writer.delete(transaction, records, now)
    writer.finish(transaction)

"""Products as records. A product is also known by the ids and SKUs of its variants."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Row, select

from adrank.catalog.terms import FEED_BRAND
from adrank.core.errors import NotFound
from adrank.io.database.connection import KEYS, Reader, Transaction
from adrank.io.database.schema import products, variants
from adrank.io.rows import TableRow
from adrank.io.stock import OUT_OF_STOCK
from adrank.text.pages import plain_text

# Longer ones are cut.
_MAX_LENGTHS = {"title": 500, "description": 5_000}
_BY_ID = select(products).where(products.c.product.in_(KEYS))
# Of the rows of one variant, the one that counts comes last.
_BY_VARIANT = (
    select(variants)
    .where(variants.c.variant.in_(KEYS))
    .order_by(variants.c.is_listed, variants.c.product.desc())
)
_OWNERS = select(products.c.product, products.c.advertiser).where(products.c.product.in_(KEYS))
_VARIANT_OWNERS = (
    select(variants.c.variant, products.c.advertiser)
    .join(products, products.c.product == variants.c.product)
    .where(variants.c.variant.in_(KEYS))
)


class Details(Struct, omit_defaults=True):
    """What a feed says of a product."""

    title: str | None = None
    description: str | None = None
    url: str | None = None
    image_url: str | None = None
    brand: str | None = None
    categories: list[str] | None = None
    price: int | None = None
    currency: str | None = None  # if the feed names one
    in_stock: bool = True
    variants: list[str] = []

    def for_ads(self) -> TableRow:
        """Returns the columns that the product gives to the ads that point to it."""
        texts = {
            "title": self.title,
            "description": self.description,
            "url": self.url,
            "image_url": self.image_url,
            FEED_BRAND: self.brand,
        }
        row = TableRow({name: [text] for name, text in texts.items() if text})
        if self.categories:
            row.labels["categories"] = self.categories
        if not self.in_stock:
            row.labels["availability"] = [OUT_OF_STOCK]
        return row


def cleaned(field: str, text: str | None) -> str | None:
    """Returns a title or a description as plain text."""
    return plain_text(text or "")[: _MAX_LENGTHS[field]] or None


_decode = msgspec.json.Decoder(Details).decode


class Product(NamedTuple):
    id: str
    advertiser: str  # "" for none
    details: Details
    feed: str | None = None
    digest: int | None = None  # see the table `products`

    @staticmethod
    def from_row(row: Row) -> Product:
        product_id, advertiser, feed, digest, fields = row
        return Product(product_id, advertiser, _decode(fields), feed, digest)

    @property
    def names(self) -> list[str]:
        return [self.id, *self.details.variants]

    def is_named_like(self, other: Product | None) -> bool:
        return other is not None and (other.advertiser, other.names) == (self.advertiser, self.names)


def load_products(reader: Reader, ids: Collection[str]) -> dict[str, Product]:
    return {product.id: product for product in map(Product.from_row, reader.rows_among(_BY_ID, ids))}


def products_of_variants(reader: Reader, names: Collection[str]) -> dict[str, str]:
    """Returns the product's id for each of these that is or was a variant."""
    return {row.variant: row.product for row in reader.rows_among(_BY_VARIANT, names)}


def find_products(reader: Reader, names: Collection[str]) -> dict[str, Product]:
    """Returns the product for each of these names that is its id, or else a variant's."""
    found = load_products(reader, names)
    parents = products_of_variants(reader, [name for name in names if name not in found])
    by_id = load_products(reader, set(parents.values()))
    return found | {name: by_id[product_id] for name, product_id in parents.items()}


def own_products(reader: Reader, advertiser: str, names: Collection[str]) -> set[str]:
    """Returns the ids of the products with these names, which must all be this advertiser's."""
    found = find_products(reader, set(names))
    for name in names:
        if name not in found or found[name].advertiser != advertiser:
            raise NotFound(f"The advertiser has no product {name!r}. Load its feed, or correct the id.")
    return {product.id for product in found.values()}


def owners_of(reader: Reader, names: Collection[str]) -> list[Row]:
    """Returns pairs of a name that is taken, by a product or a variant, and the advertiser that has it."""
    return reader.rows_among(_OWNERS, names) + reader.rows_among(_VARIANT_OWNERS, names)


def list_products(reader: Reader, advertiser: str | None, after: str, count: int | None) -> list[Product]:
    page = select(products).where(products.c.product > after).order_by(products.c.product).limit(count)
    return list(
        map(Product.from_row, reader.rows(page.filter_by(advertiser=advertiser) if advertiser else page))
    )


def save_products(transaction: Transaction, new: Collection[Product], old: Mapping[str, Product]) -> None:
    """Writes products and their variants. `old` has the records of those that exist."""
    rows = [
        {
            "product": product.id,
            "advertiser": product.advertiser,
            "feed": product.feed,
            "digest": product.digest,
            "fields": msgspec.json.encode(product.details),
        }
        for product in new
    ]
    transaction.upsert(products, rows)
    before = _variant_pairs(old[product.id] for product in new if product.id in old)
    after = _variant_pairs(new)
    changed = [
        {"variant": name, "product": product_id, "is_listed": (name, product_id) in after}
        for name, product_id in sorted(before ^ after)
    ]
    transaction.upsert(variants, changed)


def delete_products(transaction: Transaction, ids: Collection[str]) -> None:
    for table in (products, variants):
        transaction.run_among(table.delete().where(table.c.product.in_(KEYS)), ids)


def _variant_pairs(records: Iterable[Product]) -> set[tuple[str, str]]:
    return {(name, product.id) for product in records for name in product.details.variants}

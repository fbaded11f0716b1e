"""Reads a Google Merchant feed, and our own table of products, which differs only in its headers."""

import polars as pl

from adrank.io.feeds.variants import Rows, has_passed, ids_in
from adrank.io.raw import ROW
from adrank.io.schema import Schema
from adrank.io.stock import STOCK_COLUMNS

_TEXTS = (
    *("title", "description", "url", "image_url", "brand", "currency", "status", "published"),
    *("price", "sale_price", "sale_price_effective_date", "google_product_category", "expiration_date"),
)
_SYNONYMS = {
    "product_id": "id item_id / offer_id listing_id / sku",
    "advertiser_id": "advertiser seller_id",
    "title": "product_title / product_name name",
    "url": "link product_url",
    "image_url": "image_link / image",
    "categories": "category product_type",
}
_KINDS: dict = {
    **dict.fromkeys(["product_id", "item_group_id", "sku", "advertiser_id"], "id"),
    **dict.fromkeys([*_TEXTS, *STOCK_COLUMNS], "text"),
    **dict.fromkeys(["categories", "variants"], "list"),
}


def _with_prefixed(name: str) -> str:
    """Text feeds that were made from XML keep its prefix, as in `g:id`."""
    synonyms = _SYNONYMS.get(name, "")
    return f"{synonyms} / " + " ".join(f"g_{word}" for word in [name, *synonyms.replace("/", "").split()])


MERCHANT = Schema("products", ["product_id"], _KINDS, {name: _with_prefixed(name) for name in _KINDS})


def merchant_variants(rows: Rows) -> pl.DataFrame:
    in_stock = pl.repeat(True, rows.values.height, eager=True)
    for name in rows.values.columns:
        if name in STOCK_COLUMNS:
            in_stock &= _stock_column(rows, name)
    days = rows["sale_price_effective_date"].str.split_exact("/", 1).struct.unnest()
    product_id = rows["item_group_id"].fill_null(rows["product_id"])
    variant_id = rows["product_id"].set(rows["product_id"] == product_id, None)
    variants = rows.variants(
        product_id=product_id,
        variants=ids_in(variant_id, rows["sku"], *_listed_variants(rows)),
        categories=_categories(rows),
        price=rows.price_today(*days),
        currency=rows.currency("price").fill_null(rows["currency"].str.to_uppercase()),
        # A variant that is a draft leaves the others for sale.
        in_stock=in_stock & ~rows.is_draft() & ~has_passed(rows["expiration_date"]),
        is_draft=pl.lit(False),
    )
    # A product takes its title and its link from the first variant that can be sold.
    has_groups = "item_group_id" in rows.values
    return variants.sort(~pl.col("in_stock"), ROW) if has_groups else variants


def _stock_column(rows: Rows, name: str) -> pl.Series:
    """A `quantity` may be that of a pack, such as `500 g`. Then it says nothing of the stock."""
    if name == "quantity":
        return (rows[name].cast(pl.Float64, strict=False) > 0).fill_null(True)
    return rows.in_stock(name)


def _categories(rows: Rows) -> pl.Expr:
    """Google's category stands in for the shop's own, unless it is only a number."""
    google = pl.lit(rows["google_product_category"])
    named = pl.when(google.str.contains(r"\D")).then(pl.concat_list(google))
    return pl.coalesce("categories", named) if "categories" in rows.values else named


def _listed_variants(rows: Rows) -> list[pl.Series]:
    return [rows["variants"].fill_null([])] if "variants" in rows.values else []

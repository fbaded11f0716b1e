"""Reads Shopify's export of products. A product is one handle, and only its first row describes it."""

import polars as pl

from adrank.io.feeds.variants import Rows, ids_in
from adrank.io.schema import Schema

# Shopify has changed its headers, and both spellings are about.
_HEADERS = {
    "product_id": "handle url_handle",
    "sku": "variant_sku",
    "variant_id": "",
    "title": "",
    "description": "body_html",
    "brand": "vendor",
    "product_category": "",
    "type": "product_type custom_product_type",
    "published": "published_on_online_store",
    "status": "",
    "option": "option1_value",
    "price": "variant_price",
    "tracker": "variant_inventory_tracker inventory_tracker",
    "stock": "variant_inventory_qty inventory_quantity",
    "policy": "variant_inventory_policy continue_selling_when_out_of_stock inventory_policy",
    "url": "",
    "image_url": "image_src product_image_url",
}
_KINDS: dict = dict.fromkeys(_HEADERS, "text") | dict.fromkeys(["product_id", "sku", "variant_id"], "id")
SHOPIFY = Schema("products", ["product_id"], _KINDS, _HEADERS)
SHOPIFY_SIGNS = (
    {"handle", "url_handle"},
    {"body_html", "variant_price", "variant_sku", "option1_value", "vendor"},
)
_SELLS_ON = ["continue", "true", "yes"]


def shopify_variants(rows: Rows) -> pl.DataFrame:
    has_units = (rows.cells("stock").as_number() > 0).fill_null(True)
    is_untracked = rows["tracker"].is_null() & ("tracker" in rows.values)
    sells_on = rows["policy"].str.to_lowercase().is_in(_SELLS_ON).fill_null(False)
    # Any other row only adds an image.
    is_variant = pl.any_horizontal(rows[name].is_not_null() for name in ("title", "price", "sku", "option"))
    categories = ids_in(rows["product_category"].replace("Uncategorized", None), rows["type"])
    return rows.variants(
        product_id=rows["product_id"],
        # An apostrophe keeps a spreadsheet from taking a SKU for a number.
        variants=ids_in(rows["sku"].str.strip_prefix("'"), rows["variant_id"]),
        categories=pl.when(categories.list.len() > 0).then(categories),
        price=rows.price("price"),
        in_stock=pl.when(is_variant).then(has_units | is_untracked | sells_on),
        is_draft=rows.is_draft(),
    )

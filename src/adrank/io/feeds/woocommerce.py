"""Reads WooCommerce's export of products. A variation names its parent by SKU, or as `id:741`."""

import polars as pl

from adrank.io.feeds.variants import Rows, ids_in
from adrank.io.schema import Schema
from adrank.io.statuses import is_active

_HEADERS = {
    "type": "",
    "id": "",
    "sku": "",
    "parent": "",
    "title": "name",
    "description": "",
    "short_description": "",
    "published": "",
    "in_stock": "",
    "price": "regular_price",
    "sale_price": "",
    "sale_start": "date_sale_price_starts",
    "sale_end": "date_sale_price_ends",
    "categories": "",
    "brand": "brands",
    "images": "",
    "url": "external_url",
}
_KINDS: dict = dict.fromkeys(_HEADERS, "text") | dict.fromkeys(["id", "sku", "parent"], "id")
WOOCOMMERCE = Schema("products", ["type"], _KINDS, _HEADERS)
WOOCOMMERCE_SIGNS = ({"type"}, {"regular_price", "visibility_in_catalog"}, {"id", "sku"})


def woocommerce_variants(rows: Rows) -> pl.DataFrame:
    own_id = rows["id"].fill_null(rows["sku"])
    rows.cells("id").refuse(own_id.is_null(), "stands where an ID or a SKU is needed", "Export either.")
    has_parent = rows["parent"].is_not_null() & ~rows["type"].str.contains("(?i)simple")
    is_variation = has_parent | rows["type"].str.contains("(?i)variation")
    product_id = _parent_ids(rows, own_id, is_variation).zip_with(is_variation, own_id)
    has_variations = own_id.is_in(product_id.filter(is_variation).implode()) & ~is_variation
    is_published = rows.answers("published", _is_published, "Write 1, or -1 for a draft.")
    description = rows["description"].fill_null(rows["short_description"])
    texts = {
        "title": pl.lit(rows["title"]),
        "description": pl.lit(description).str.replace_all(r"\n", " ", literal=True),
        "image_url": pl.lit(rows["images"]).str.extract(r"^(.*?)(?:,\s+|,http|$)"),
        "categories": _items(rows["categories"]),
        "brand": _items(rows["brand"]).list.first(),
    }
    return rows.variants(
        product_id=product_id,
        variants=ids_in(own_id.set(~is_variation, None), rows["sku"].set(rows["id"].is_null(), None)),
        price=rows.price_today(rows["sale_start"], rows["sale_end"]),
        in_stock=pl.when(~has_variations).then(rows.in_stock("in_stock") & is_published),
        is_draft=~is_published & ~is_variation,
        **{name: pl.when(~is_variation).then(text) for name, text in texts.items()},
    )


def _is_published(word: str) -> bool | None:
    """0 is private, -1 is a draft, and 2 waits for review."""
    return False if word == "2" else is_active(word)


def _parent_ids(rows: Rows, own_id: pl.Series, is_variation: pl.Series) -> pl.Series:
    parents = pl.DataFrame({"id": own_id, "sku": rows["sku"]}).filter(~is_variation).rows()
    by_name = {name: id_ for id_, sku in parents for name in (f"id:{id_}", sku) if name}
    ids = pl.Series(list(map(by_name.get, rows["parent"])), dtype=pl.String)
    rows.cells("parent").refuse(
        is_variation & ids.is_null(), "is no product of this file", "Export variations with their products."
    )
    return ids


def _items(cells: pl.Series) -> pl.Expr:
    """Splits on commas. One that is part of a name has a backslash before it."""
    item = pl.element().str.replace_all(r"\,", ",", literal=True).str.strip_chars()
    return pl.lit(cells).str.extract_all(r"(?:\\,|[^,])+").list.eval(item)

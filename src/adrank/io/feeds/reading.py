"""Reads a feed in any of its layouts into a row for each product. One fault refuses the whole feed."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from adrank.core.errors import InputError
from adrank.core.progress import warn
from adrank.io import checks
from adrank.io.feeds.merchant import MERCHANT, merchant_variants
from adrank.io.feeds.shopify import SHOPIFY, SHOPIFY_SIGNS, shopify_variants
from adrank.io.feeds.variants import Rows, merged
from adrank.io.feeds.woocommerce import WOOCOMMERCE, WOOCOMMERCE_SIGNS, woocommerce_variants
from adrank.io.feeds.xml import is_xml, read_items
from adrank.io.files import read_raw
from adrank.io.frames import Frame, header_score, understand
from adrank.io.limits import MAX_ID_BYTES
from adrank.io.raw import ROW, RawTable
from adrank.io.schema import LOG, ReadOptions, Schema, candidates_for, plain_name
from adrank.io.stock import STOCK_COLUMNS
from adrank.io.urls import destination

_XML_ELEMENTS = (
    *("id", "item_group_id", "title", "description", "link", "image_link", "brand", "availability"),
    *("price", "sale_price", "sale_price_effective_date", "product_type", "google_product_category"),
    "expiration_date",
)
_PLAIN_ADDRESS = r"^https?://[\w.-]+(?:[/?#][^\p{C}]*)?$"
# A table with one of these is about ads or their clicks, although it may have a price or an availability.
_NOT_OF_PRODUCTS = {
    *("bid", "campaign_id", "keywords", "daily_budget", "total_budget"),
    *("click", "request_id", "position", "user_id", "query", "page_id"),
}


class Layout(NamedTuple):
    schema: Schema
    variants: Callable[[Rows], pl.DataFrame]
    # Its headers have a name from each of these sets.
    signs: Iterable[set[str]] = ()


_SHOPS = [
    Layout(SHOPIFY, shopify_variants, SHOPIFY_SIGNS),
    Layout(WOOCOMMERCE, woocommerce_variants, WOOCOMMERCE_SIGNS),
]
_TABLE = Layout(MERCHANT, merchant_variants)
FEED_SCHEMAS = [layout.schema for layout in (*_SHOPS, _TABLE)]


class Feed(NamedTuple):
    frame: Frame  # says how the file was read
    # `product_id`, `variants`, `in_stock`, `price` in micros, ROW, and any of `variants.FIELDS`.
    products: pl.DataFrame

    def place(self, product_id: str) -> str:
        """Names the file and the row of a product, for messages."""
        return self.frame.place_of_row(self.products.filter(product_id=product_id)[ROW][0])


def read_feed(path: Path, options: ReadOptions) -> Feed:
    table = _only_table(path, options)
    layout = _layout_of(table.headers)
    frame = understand([table], layout.schema, options)
    _check_end(frame, table)
    rows = Rows(frame, table)
    if layout is _TABLE:
        checks.id_is_unique(frame)
        _check_groups(rows)
    _check_ids(rows, layout.schema)
    variants = layout.variants(rows)
    feed = Feed(frame, merged(variants))
    return feed._replace(products=_with_web_addresses(feed))


def is_feed(headers: list[str], options: ReadOptions) -> bool:
    """Says whether a table is more likely one of products than one of ads, or a log."""
    if _layout_of(headers) is not _TABLE:
        return True
    if "ad_id" in map(plain_name, headers) or _NOT_OF_PRODUCTS & candidates_for(LOG, headers, options).keys():
        return False
    columns = candidates_for(MERCHANT, headers, options).keys()
    return "product_id" in columns and bool(columns & {"availability", "price"})


def _only_table(path: Path, options: ReadOptions) -> RawTable:
    if is_xml(path):
        return read_items(path, _XML_ELEMENTS)
    table, *others = read_raw(
        path, "products", partial(header_score, FEED_SCHEMAS, options), options.encoding
    )
    if others:
        raise InputError(f"{path}: it holds {len(others) + 1} tables. Give each feed in a file of its own.")
    return table


def _layout_of(headers: list[str]) -> Layout:
    names = set(map(plain_name, headers))
    shops = () if "product_id" in names else _SHOPS
    return next((layout for layout in shops if all(names & signs for signs in layout.signs)), _TABLE)


def _check_end(frame: Frame, table: RawTable) -> None:
    """Refuses a last row that lacks cells, or that stops just before its stock, where a blank means some."""
    last_columns = [name for name, header in frame.files[0]["columns"].items() if header == table.headers[-1]]
    stock = [frame.values[name] for name in last_columns if name in STOCK_COLUMNS]
    lacks_stock = any(column[-1] is None and 1 == column.null_count() < frame.rows for column in stock)
    if frame.values[ROW][-1] == table.cut_row or (lacks_stock and not table.ends_in_newline):
        raise InputError(
            f"{frame.place(frame.rows - 1)}: it has fewer cells than the header, so the file is cut short. "
            "Fetch or export it again."
        )


def _check_ids(rows: Rows, schema: Schema) -> None:
    for name in rows.values.columns:
        if schema.kinds.get(name) == "id":
            is_wrong = (rows[name].str.len_bytes() > MAX_ID_BYTES) | rows[name].str.contains(r"\p{Cc}")
            remedy = f"Give {MAX_ID_BYTES} bytes at most, on one line."
            rows.cells(name).refuse(is_wrong, "is no id", remedy)


def _check_groups(rows: Rows) -> None:
    if "item_group_id" in rows.values and "advertiser_id" in rows.values:
        advertiser = pl.col("advertiser_id")
        product = pl.coalesce("item_group_id", "product_id")
        differs = rows.values.select(
            advertiser != advertiser.first(ignore_nulls=True).over(product)
        ).to_series()
        remedy = "Give each advertiser's products ids of their own."
        rows.cells("advertiser_id").refuse(differs, "has a variant of another advertiser's product", remedy)


def _with_web_addresses(feed: Feed) -> pl.DataFrame:
    """Completes addresses that lack their scheme. A product can do without its image, but not its link."""
    products = feed.products
    for name in {"url", "image_url"}.intersection(products.columns):
        unusual = products.filter(~pl.col(name).str.contains(_PLAIN_ADDRESS)).select("product_id", name)
        addresses = {url: destination(url) for _, url in unusual.rows()}
        if wrong := [(product_id, url) for product_id, url in unusual.rows() if not addresses[url]]:
            product_id, url = wrong[0]
            problem = f"{feed.place(product_id)}: {url[:80]!r} is no web address ({len(wrong):,} in all)."
            if name == "url":
                raise InputError(f"{problem} Correct it.")
            warn("%s Those products have no image.", problem)
        if addresses:
            products = products.with_columns(pl.col(name).replace(addresses))
    return products

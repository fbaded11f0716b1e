"""What the operator says about a feed: whose it is, and what goes into its ids and addresses."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import polars as pl

from adrank.catalog.ids import check_id
from adrank.core.errors import InputError
from adrank.io.feeds.reading import FEED_SCHEMAS, Feed, read_feed
from adrank.io.limits import MAX_ID_BYTES
from adrank.io.raw import ROW
from adrank.io.schema import ReadOptions, check_names_used
from adrank.io.urls import destination


@dataclass(frozen=True)
class FeedOptions:
    advertiser: str | None = None
    name: str | None = None
    prefix: str = ""
    url: str | None = None  # for products that have none, with `{id}` for the id
    force: bool = False

    def __post_init__(self) -> None:
        for thing, name in (("advertiser", self.advertiser), ("feed", self.name)):
            if name is not None:
                check_id(thing, name)
        if self.url and not (destination(self.url) and "{id}" in self.url):
            raise InputError(f"--url is {self.url!r}. Give one such as https://shop.example/products/{{id}}.")
        if not self.prefix.isprintable() or self.prefix != self.prefix.lstrip():
            raise InputError(f"--prefix is {self.prefix!r}. Give one such as acme-.")


def read_with_options(path: Path, reading: ReadOptions, options: FeedOptions) -> Feed:
    """Returns a feed whose products have their advertisers, addresses, prefixed ids, and digests."""
    feed = read_feed(path, reading)
    check_names_used(reading, feed.frame.headers, FEED_SCHEMAS)
    rows = feed.products
    for name in {"advertiser_id", "url"}.difference(rows.columns):
        rows = rows.with_columns(pl.lit(None, pl.String).alias(name))
    if options.advertiser:
        is_anothers = rows["advertiser_id"] != options.advertiser
        _refuse(feed, is_anothers, f"its advertiser is not {options.advertiser!r}. Correct either.")
    is_too_long = rows["product_id"].str.len_bytes() + len(options.prefix.encode()) > MAX_ID_BYTES
    _refuse(feed, is_too_long, f"with --prefix its id has over {MAX_ID_BYTES} bytes. Give a shorter one.")
    if template := destination(options.url):
        urls = [template.replace("{id}", quote(product_id, safe="")) for product_id in rows["product_id"]]
        rows = rows.with_columns(pl.col("url").fill_null(pl.Series(urls)))
    rows = rows.with_columns(pl.col("advertiser_id").fill_null(options.advertiser or ""))
    if options.prefix:
        rows = rows.with_columns(
            product_id=options.prefix + pl.col("product_id"),
            variants=pl.col("variants").list.eval(options.prefix + pl.element()),
        )
    # If a release of polars hashes otherwise, one sync only takes longer.
    hashes = rows.select(sorted(set(rows.columns) - {ROW})).hash_rows()
    return feed._replace(products=rows.with_columns(digest=(hashes | 1).reinterpret(signed=True)))


def _refuse(feed: Feed, is_wrong: pl.Series, problem: str) -> None:
    if is_wrong.any():
        raise InputError(f"{feed.frame.place_of_row(feed.products[ROW].filter(is_wrong)[0])}: {problem}")

"""Brings the products of one feed up to date. It writes only those whose rows have changed.

All checks come before the first write. The writing is done in short transactions, so that clicks do not wait
for it, and a sync that is interrupted is completed by the next.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec
import polars as pl
from msgspec.structs import replace
from sqlalchemy import Text, cast, func, select

from adrank.catalog.ad_store import AdStore
from adrank.catalog.changes import COMMAND_LINE, Change, record_change
from adrank.catalog.ids import check_id
from adrank.catalog.product_editing import ProductWriter, foreign_name
from adrank.catalog.products import Details, Product, cleaned, load_products
from adrank.core.errors import InputError
from adrank.core.progress import warn
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import products
from adrank.io.feeds.reading import FEED_SCHEMAS, Feed, read_feed
from adrank.io.limits import MAX_ID_LENGTH
from adrank.io.raw import ROW
from adrank.io.schema import ReadOptions, check_names_used
from adrank.io.state import State
from adrank.io.urls import destination

PRODUCTS_A_TRANSACTION = 500
# A feed is refused if it drops over half of its products, and at least this many.
MIN_SUSPICIOUS_LOSS = 5
# No id has this character.
_SEPARATOR = "\n"
_decode = msgspec.json.Decoder(Details).decode_lines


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


class FeedReport(NamedTuple):
    products: int
    in_stock: int
    added: int
    changed: int
    removed: int  # no longer listed, and so out of stock
    left_alone: int  # loaded by another feed, or added over HTTP
    reworded_ads: int


def sync_feed(state: State, path: Path, reading: ReadOptions, options: FeedOptions, now: float) -> FeedReport:
    sync = _FeedSync(AdStore(state), _read(path, reading, options), options, now)
    *steps, last_step = sync.plan()
    for step in steps:
        with state.database.writing() as transaction:
            step(transaction)
            sync.writer.pause(transaction)
    with state.database.writing() as transaction:
        last_step(transaction)
        sync.writer.finish(transaction)
        report = sync.report()
        subject = f"feed {sync.name}".strip()
        record_change(
            transaction, Change(now, COMMAND_LINE, "sync", subject, report._asdict(), sync.advertiser)
        )
    _warn_of_surprises(sync.feed.products, report, state.currency.code)
    return report


def _warn_of_surprises(rows: pl.DataFrame, report: FeedReport, currency: str) -> None:
    if report.left_alone:
        warn(
            "%s products were loaded by another feed or over HTTP, and stay as they are.",
            f"{report.left_alone:,}",
        )
    if unowned := (rows["advertiser_id"] == "").sum():
        warn(
            "%s products have no advertiser, so no seller can advertise them. Give --advertiser.",
            f"{unowned:,}",
        )
    if unlinked := rows["url"].null_count():
        warn(
            "%s products have no address, so a click link for them leads nowhere. Give --url.",
            f"{unlinked:,}",
        )
    if "currency" in rows and (others := set(rows["currency"].drop_nulls().unique()) - {currency}):
        warn(
            "Prices are in %s, and the ledger is in %s. They are not converted.",
            " and ".join(sorted(others)),
            currency,
        )


def _read(path: Path, reading: ReadOptions, options: FeedOptions) -> Feed:
    """Returns a feed whose products have their advertisers, addresses, prefixed ids, and digests."""
    feed = read_feed(path, reading)
    check_names_used(reading, feed.frame.headers, FEED_SCHEMAS)
    rows = feed.products
    for name in {"advertiser_id", "url"}.difference(rows.columns):
        rows = rows.with_columns(pl.lit(None, pl.String).alias(name))
    if options.advertiser:
        for product_id, other in (
            rows.filter(pl.col("advertiser_id") != options.advertiser)["product_id", "advertiser_id"]
            .head(1)
            .rows()
        ):
            raise InputError(
                f"{feed.place(product_id)}: its advertiser is {other!r}. Leave out --advertiser."
            )
    for product_id in rows["product_id"].filter(
        rows["product_id"].str.len_chars() + len(options.prefix) > MAX_ID_LENGTH
    ):
        raise InputError(
            f"{feed.place(product_id)}: with --prefix its id has over {MAX_ID_LENGTH} characters."
        )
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


class _FeedSync:
    def __init__(self, store: AdStore, feed: Feed, options: FeedOptions, now: float) -> None:
        self.database = store.database
        self.feed = feed
        self.options = options
        self.now = now
        self.writer = ProductWriter(store)
        advertisers = feed.products["advertiser_id"].unique()
        only_advertiser = advertisers.item() if len(advertisers) == 1 and not options.name else None
        # If it is one advertiser's feed, another's may have the same name.
        self.advertiser = options.advertiser or only_advertiser
        self.name = options.name or self.advertiser or ""
        self.added = self.changed = self.removed = self.left_alone = 0

    def plan(self) -> list[Callable[[Transaction], None]]:
        """Returns what each transaction has to write, or refuses the feed. There is at least one."""
        with self.database.reading() as reader:
            changed, missing = self._compare(reader)
        records = list(self._records(changed))
        with self.database.reading() as reader:
            self._check_owners(reader, records)
        saving = [
            partial(self._save, batch) for batch in batched(records, PRODUCTS_A_TRANSACTION, strict=False)
        ]
        unlisting = [
            partial(self._unlist, ids) for ids in batched(missing, PRODUCTS_A_TRANSACTION, strict=False)
        ]
        return [*saving, *unlisting] or [partial(self._save, ())]

    def report(self) -> FeedReport:
        return FeedReport(
            products=self.feed.products.height,
            in_stock=int(self.feed.products["in_stock"].sum()),
            added=self.added,
            changed=self.changed,
            removed=self.removed,
            left_alone=self.left_alone,
            reworded_ads=len(self.writer.reworded),
        )

    def _compare(self, reader: Reader) -> tuple[pl.DataFrame, list[str]]:
        """Returns the rows that are new or have changed, and the ids that the feed no longer lists."""
        rows = self.feed.products
        before = self._listed(reader)
        unmatched = before.join(rows.select("digest"), on="digest", how="anti")
        changed = rows.join(before.select("digest"), on="digest", how="anti", maintain_order="left")
        missing = unmatched.join(changed, on="product_id", how="anti")["product_id"]
        if (
            not self.options.force
            and len(missing) >= MIN_SUSPICIOUS_LOSS
            and 2 * len(missing) > before.height
        ):
            last_row = self.feed.frame.place(self.feed.frame.rows - 1)
            raise InputError(
                f"{last_row}: the feed ends here, and lacks {len(missing):,} of its {before.height:,} "
                "products. Check that it is whole and has the same --prefix, or pass --force."
            )
        return changed, missing.to_list()

    def _listed(self, reader: Reader) -> pl.DataFrame:
        """Returns the id and digest of what the feed listed last, which come quickest as two long texts."""
        texts = [
            func.aggregate_strings(cast(products.c[name], Text), _SEPARATOR) for name in ("product", "digest")
        ]
        listed = select(*texts).where(products.c.feed == self.name, products.c.digest.is_not(None))
        if self.advertiser:
            listed = listed.where(products.c.advertiser == self.advertiser)
        ids, digests = (
            pl.Series([text], dtype=pl.String).str.split(_SEPARATOR).explode()
            for text in reader.rows(listed)[0]
        )
        return pl.DataFrame({"product_id": ids, "digest": digests.cast(pl.Int64)}).drop_nulls()

    def _records(self, rows: pl.DataFrame) -> Iterator[Product]:
        # In order of id, a transaction writes few pages.
        for part in rows.sort("product_id").iter_slices():
            fields = part.select(pl.selectors.by_name(*Details.__struct_fields__, require_all=False))
            owners = part.select("product_id", "advertiser_id", "digest").rows()
            for (product_id, advertiser, digest), details in zip(
                owners, _decode(fields.write_ndjson()), strict=True
            ):
                try:
                    details.title = cleaned("title", details.title)
                    details.description = cleaned("description", details.description)
                except InputError as error:
                    raise InputError(f"{self.feed.place(product_id)}: {error}") from error
                yield Product(product_id, advertiser, details, self.name, digest)

    def _check_owners(self, reader: Reader, records: list[Product]) -> None:
        if foreign := foreign_name(reader, records):
            product, name = foreign
            raise InputError(
                f"{self.feed.place(product.id)}: the id {name!r} belongs to another advertiser. "
                "Keep this shop's ids apart with --prefix."
            )

    def _save(self, records: tuple[Product, ...], transaction: Transaction) -> None:
        old = load_products(transaction, [product.id for product in records])
        # Another sync may have taken a name since they were checked.
        self._check_owners(
            transaction, [product for product in records if not product.is_named_like(old.get(product.id))]
        )
        own = [product for product in records if product.id not in old or self._may_change(old[product.id])]
        self.writer.save(transaction, own, old, self.now)
        self.left_alone += len(records) - len(own)
        self.added += len(records) - len(old)
        self.changed += sum(
            product.id in old and product.details != old[product.id].details for product in own
        )

    def _may_change(self, product: Product) -> bool:
        """A product that another feed has dropped may move to this one."""
        return product.feed == self.name or (product.feed is not None and product.digest is None)

    def _unlist(self, ids: tuple[str, ...], transaction: Transaction) -> None:
        old = load_products(transaction, ids)
        dropped = [
            product._replace(details=replace(product.details, in_stock=False), digest=None)
            for product in old.values()
            if product.feed == self.name
        ]
        self.writer.save(transaction, dropped, old, self.now)
        self.removed += len(dropped)

"""Brings the products of one feed up to date. It writes only those whose rows have changed.

All checks come before the first write. The writing is done in short transactions, so that clicks do not wait
for it, and a sync that is interrupted is completed by the next.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace
from sqlalchemy import Text, cast, func, select

from adrank.catalog.ad_store import AdStore
from adrank.catalog.changes import COMMAND_LINE, Change, record_change
from adrank.catalog.feed_options import FeedOptions, read_with_options
from adrank.catalog.product_editing import ProductWriter, foreign_name
from adrank.catalog.products import Details, Product, cleaned, load_products
from adrank.core.errors import InputError
from adrank.core.progress import warn
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import products
from adrank.io.feeds.reading import Feed
from adrank.io.schema import ReadOptions
from adrank.io.state import State

PRODUCTS_A_TRANSACTION = 500
# A feed is refused if it drops over half of its products, and at least this many.
MIN_SUSPICIOUS_LOSS = 5
# No id has this character.
_SEPARATOR = "\n"
# No name that is given can start like this.
_UNNAMED = " with "
_SAMPLE_PRODUCTS = 2_000
_decode = msgspec.json.Decoder(Details).decode_lines


class FeedReport(NamedTuple):
    products: int
    in_stock: int
    added: int
    changed: int
    removed: int  # no longer listed, and so out of stock
    left_alone: int  # loaded by another feed, or added over HTTP
    reworded_ads: int


def sync_feed(state: State, path: Path, reading: ReadOptions, options: FeedOptions, now: float) -> FeedReport:
    sync = _FeedSync(AdStore(state), read_with_options(path, reading, options), options, now)
    *steps, last_step = sync.plan()
    for step in steps:
        with state.database.writing() as transaction:
            step(transaction)
            sync.writer.pause(transaction)
    with state.database.writing() as transaction:
        last_step(transaction)
        sync.writer.finish(transaction)
        report = sync.report()
        subject = f"feed {sync.name.strip()}"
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


def _identity(reader: Reader, rows: pl.DataFrame, options: FeedOptions) -> tuple[str, str | None]:
    """Returns the feed's name, and its advertiser if it is only one's.

    A feed of several advertisers that was given no name is known again by its products.
    """
    if name := options.name or options.advertiser:
        return name, options.advertiser
    sample = rows["product_id"].gather_every(rows.height // _SAMPLE_PRODUCTS + 1).to_list()
    feeds = Counter(product.feed or "" for product in load_products(reader, sample).values())
    for name, _ in feeds.most_common():
        if name.startswith(_UNNAMED):
            return name, None
    first, *others = rows["advertiser_id"].unique()
    return (first, first) if first and not others else (_UNNAMED + sample[0], None)


class _FeedSync:
    def __init__(self, store: AdStore, feed: Feed, options: FeedOptions, now: float) -> None:
        self.database = store.database
        self.feed = feed
        self.options = options
        self.now = now
        self.writer = ProductWriter(store)
        with self.database.reading() as reader:
            # If it is one advertiser's feed, another's may have the same name.
            self.name, self.advertiser = _identity(reader, feed.products, options)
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

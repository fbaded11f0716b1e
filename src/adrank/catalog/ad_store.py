"""Finds a server's ads. They are in one whole table, unless they were added or changed since."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, reduce
from itertools import batched
from pathlib import Path

import numpy as np
from sqlalchemy import select

from adrank.catalog.ad_owners import Origin
from adrank.catalog.ads import StoredAd, as_served, live_fields
from adrank.catalog.campaigns import campaigns_since
from adrank.catalog.ids import campaign_keys, keys_of_campaigns
from adrank.catalog.products import find_products
from adrank.core.keys import KeyIndex, RowsByKey, key_of, keys_of
from adrank.core.table import Table
from adrank.io import container
from adrank.io.atomic import replacing
from adrank.io.database.connection import KEYS, KEYS_A_STATEMENT, Reader
from adrank.io.database.schema import edits, inventory, products, retired
from adrank.io.rows import StoredAds, TableRow, table_of
from adrank.io.state import State
from adrank.io.statuses import is_unapproved

# What ads can be found by: a column of the ads table, and its copy in `edits`.
_COPIES = {
    "advertiser_id": edits.c.advertiser,
    "campaign_id": edits.c.campaign,
    "product_id": edits.c.product,
    "review": edits.c.review,
}
_STORED = select(edits.c.ad, edits.c.fields, edits.c.origin)
_BY_ID = _STORED.where(edits.c.ad.in_(KEYS))
_BY_PRODUCT = _STORED.where(edits.c.product.in_(KEYS))
_EDITED = select(edits.c.ad).where(edits.c.ad.in_(KEYS))

# Values that ads must have, by some of the names of _COPIES.
type AdQuery = Mapping[str, str]


class _WholeTable:
    """The table, with the keys of each column that has been searched."""

    def __init__(self, name: str, ads: StoredAds) -> None:
        self.name = name
        self.ads = ads
        self._keys: dict[str, np.ndarray] = {}

    def keys(self, column: str) -> np.ndarray:
        if column not in self._keys:
            self._keys[column] = self.ads.table.first_keys(column)
        return self._keys[column]

    @cached_property
    def by_product(self) -> RowsByKey:
        keys = self.keys("product_id")
        return RowsByKey(np.flatnonzero(keys), keys)

    def rows_matching(self, query: AdQuery) -> np.ndarray:
        matches = np.ones(len(self.ads.table), bool)
        for column, value in query.items():
            matches &= self.keys(column) == key_of(value)
        return np.flatnonzero(matches)


class AdStore:
    """The whole table is mapped from a copy in the state folder, so that all workers share it."""

    def __init__(self, state: State) -> None:
        self.database = state.database
        self._folder = state.indexes
        self._mapped = _WholeTable("", StoredAds(Table.from_ids([]), listed=True))

    def table_file(self, reader: Reader) -> Path | None:
        checksum = reader.setting("ads_checksum")
        return self._folder / f"ads-{checksum}.table" if checksum else None

    def _whole(self, reader: Reader) -> _WholeTable:
        whole = self._mapped
        path = self.table_file(reader)
        if path and path.name != whole.name:
            if not path.exists():
                with replacing(path, private=True) as file:
                    file.write(reader.rows(select(inventory.c.ads))[0].ads)
            whole = self._mapped = _WholeTable(path.name, container.read(path, StoredAds, container.ADS)[0])
        return whole

    def written(self, reader: Reader, operators_only: bool = False) -> StoredAds:
        """Returns all ads as they were written, without their campaigns' terms."""
        rows = reader.rows(_STORED.filter_by(origin=Origin.OPERATOR) if operators_only else _STORED)
        edited = {row.ad: StoredAd.from_row(row) for row in rows}
        return _with_rows(self._whole(reader).ads, edited.keys(), [table_of(live_fields(edited))])

    def served(self, reader: Reader) -> StoredAds:
        """Returns all ads as they are served, without their campaigns' terms."""
        whole = self._whole(reader).ads
        replaced: set[str] = set()
        parts = []
        for piece in reader.pieces(_STORED):
            edited = {row.ad: StoredAd.from_row(row) for row in piece}
            replaced.update(edited)
            parts.append(table_of(as_served(reader, live_fields(edited))))
        differing = rows_by_id(whole.table, _served_differently(reader, whole.table))
        differing = {ad_id: ad for ad_id, ad in differing.items() if ad_id not in replaced}
        parts.append(table_of(as_served(reader, differing)))
        return _with_rows(whole, replaced | differing.keys(), parts)

    def load(self, reader: Reader, ids: Collection[str]) -> dict[str, StoredAd]:
        """Returns those of these ads that exist."""
        edited = {row.ad: StoredAd.from_row(row) for row in reader.rows_among(_BY_ID, ids)}
        table = self._whole(reader).ads.table
        ads = {ad_id: edited.get(ad_id) or StoredAd(row_in(table, ad_id)) for ad_id in ids}
        return {ad_id: ad for ad_id, ad in ads.items() if ad.fields}

    def ids_matching(
        self, reader: Reader, query: AdQuery, after: str = "", count: int | None = None
    ) -> list[str]:
        """Returns the ids of the ads that match, in order, from the one after `after`."""
        conditions = [_COPIES[column] == value for column, value in query.items()]
        page = select(edits.c.ad).where(edits.c.ad > after, edits.c.fields.is_not(None), *conditions)
        edited = [ad_id for (ad_id,) in reader.rows(page.order_by(edits.c.ad).limit(count))]
        whole = self._whole(reader)
        ids = whole.ads.table.ids
        rows = whole.rows_matching(query)
        unedited: list[str] = []
        for part in batched(rows[rows >= bisect_right(ids, after)], KEYS_A_STATEMENT, strict=False):
            unedited += _unedited(reader, ids.some(list(part)))
            if count and len(unedited) >= count:
                break
        return sorted(edited + unedited)[:count]

    def for_products(self, reader: Reader, names: Collection[str]) -> dict[str, StoredAd]:
        """Returns the ads whose `product_id` is one of these."""
        ads = {row.ad: StoredAd.from_row(row) for row in reader.rows_among(_BY_PRODUCT, names)}
        whole = self._whole(reader)
        if names and whole.ads.table.has("product_id"):
            listed = rows_by_id(whole.ads.table, whole.by_product.with_any(keys_of(names)).tolist())
            ads |= {ad_id: StoredAd(listed[ad_id]) for ad_id in _unedited(reader, listed)}
        return ads

    def url(self, ad_id: str) -> str | None:
        """Returns where an ad leads, even after it was removed."""
        with self.database.reading() as reader:
            if ads := as_served(reader, live_fields(self.load(reader, [ad_id]))):
                return ads[ad_id].first("url")
            return reader.connection.scalar(select(retired.c.url).filter_by(ad=ad_id))


def _unedited(reader: Reader, ids: Collection[str]) -> list[str]:
    edited = {ad_id for (ad_id,) in reader.rows_among(_EDITED, ids)}
    return [ad_id for ad_id in ids if ad_id not in edited]


def _served_differently(reader: Reader, ads: Table) -> list[int]:
    """Returns the rows that wait for review, or point to a product."""
    differs = np.zeros(len(ads), bool)
    if reviews := ads.labels.get("review"):
        differs |= np.isin(ads.first_keys("review"), keys_of(filter(is_unapproved, reviews.names.tolist())))
    if (names := ads.labels.get("product_id")) and reader.has_rows(products):
        differs |= np.isin(ads.first_keys("product_id"), keys_of(find_products(reader, names.names.tolist())))
    return np.flatnonzero(differs).tolist()


def _with_rows(ads: StoredAds, replaced: Collection[str], parts: list[Table]) -> StoredAds:
    """Returns the ads without those that are `replaced`, and with the rows of these tables."""
    if not replaced:
        return ads
    kept = np.flatnonzero(KeyIndex.from_keys(keys_of(replaced)).find(ads.table.keys) < 0)
    parts = [ads.table.take(kept), *parts]
    # Stacking in pairs copies each row only a few times.
    while len(parts) > 1:
        parts = [reduce(Table.stacked, pair) for pair in batched(parts, 2, strict=False)]
    return StoredAds(parts[0].in_order(), listed=True)


def row_in(ads: Table, ad_id: str) -> TableRow | None:
    """Looks an ad up in a table that is in order of id."""
    row = bisect_left(ads.ids, ad_id)
    return TableRow.at(ads, row) if row < len(ads) and ads.ids[row] == ad_id else None


def rows_by_id(ads: Table, rows: Iterable[int]) -> dict[str, TableRow]:
    return {ads.ids[row]: TableRow.at(ads, row) for row in rows}


def with_campaign_terms(reader: Reader, ads: Table) -> Table:
    """Returns the flat table, in which each ad also has its campaign's terms."""
    campaigns = list(campaigns_since(reader).values())
    terms = table_of({f"{number:010}": campaign.terms() for number, campaign in enumerate(campaigns)})
    index = KeyIndex.from_keys(keys_of_campaigns([campaign.id for campaign in campaigns]))
    return ads.filled_from(terms, index.find(campaign_keys(ads)))

"""The ads that a server owns: one whole table, and each ad's latest edit since."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import bindparam, func, select

from adrank.catalog.campaigns import campaigns_since
from adrank.catalog.ids import campaign_keys, keys_of_campaigns
from adrank.catalog.terms import AD_TERMS
from adrank.catalog.versions import save_versions
from adrank.core.calendar import DAY
from adrank.core.keys import KeyIndex, keys_of
from adrank.core.table import Table
from adrank.io import container
from adrank.io.atomic import replacing
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import edits, inventory, retired, settings
from adrank.io.rows import StoredAds, TableRow, table_of
from adrank.io.state import State

# How long the links of a removed ad still lead to its advertiser.
RETIRED_SECONDS = 90 * DAY
_CHECKSUM = select(settings.c.value).filter_by(name="ads_checksum")
_EDIT = select(edits.c.fields).where(edits.c.ad == bindparam("ad"))
_EDITS_SINCE = select(edits.c.ad, edits.c.fields, edits.c.text_seq).where(edits.c.seq > bindparam("seq"))
_EDIT_COUNTS = select(func.count(), func.count().filter(edits.c.text_seq > bindparam("seq"))).where(
    edits.c.seq > bindparam("seq")
)


class Edit(NamedTuple):
    ad: TableRow | None  # None if it was deleted
    text_seq: int  # the last transaction after which it had to be indexed again


class AdStore:
    """The whole table is mapped from a copy in the state folder, so that all workers share it."""

    def __init__(self, state: State) -> None:
        self.database = state.database
        self._folder = state.indexes
        self._mapped = ("", StoredAds(Table.from_ids([]), listed=True))

    def table_file(self, reader: Reader) -> Path | None:
        return next((self._folder / f"ads-{checksum}.table" for (checksum,) in reader.rows(_CHECKSUM)), None)

    def whole(self, reader: Reader) -> StoredAds:
        """Returns the whole table, without the edits."""
        name, ads = self._mapped
        path = self.table_file(reader)
        if path and path.name != name:
            if not path.exists():
                with replacing(path, private=True) as file:
                    file.write(reader.rows(select(inventory.c.ads))[0].ads)
            ads = container.read(path, StoredAds, container.ADS)[0]
            self._mapped = (path.name, ads)
        return ads

    def current(self, reader: Reader) -> StoredAds:
        """Returns the ads as they are now, without their campaigns' terms."""
        ads = self.whole(reader)
        if not (edited := edits_since(reader, 0)):
            return ads
        kept = np.flatnonzero(KeyIndex.from_keys(keys_of(edited)).find(ads.table.keys) < 0)
        rows = {ad_id: edit.ad for ad_id, edit in edited.items() if edit.ad}
        return StoredAds(ads.table.take(kept).stacked(table_of(rows)).in_order(), listed=True)

    def get(self, reader: Reader, ad_id: str) -> TableRow | None:
        for (fields,) in reader.rows(_EDIT, ad=ad_id):
            return _decoded(fields)
        return row_in(self.whole(reader).table, ad_id)

    def ids_after(self, reader: Reader, after: str, count: int) -> list[str]:
        """Returns the first `count` ids that come after `after`."""
        is_live = dict(map(tuple, reader.rows(select(edits.c.ad, edits.c.fields.is_not(None)))))
        ids = self.whole(reader).table.ids
        following = map(ids.__getitem__, range(bisect_right(ids, after), len(ids)))
        unedited = islice((ad_id for ad_id in following if ad_id not in is_live), count)
        edited = [ad_id for ad_id, live in is_live.items() if live and ad_id > after]
        return sorted([*unedited, *edited])[:count]

    def url(self, ad_id: str) -> str | None:
        """Returns where an ad leads, even after it was removed."""
        with self.database.reading() as reader:
            if ad := self.get(reader, ad_id):
                return ad.first("url")
            return next(
                (url for (url,) in reader.rows(select(retired.c.url).where(retired.c.ad == ad_id))), None
            )


def row_in(ads: Table, ad_id: str) -> TableRow | None:
    """Looks an ad up in a table that is in order of id."""
    row = bisect_left(ads.ids, ad_id)
    return TableRow.at(ads, row) if row < len(ads) and ads.ids[row] == ad_id else None


def with_campaign_terms(reader: Reader, ads: Table) -> Table:
    """Returns the flat table, in which each ad also has its campaign's terms."""
    campaigns = list(campaigns_since(reader).values())
    terms = table_of({f"{number:010}": campaign.terms() for number, campaign in enumerate(campaigns)})
    index = KeyIndex.from_keys(keys_of_campaigns([campaign.id for campaign in campaigns]))
    return ads.filled_from(terms, index.find(campaign_keys(ads)))


def edits_since(reader: Reader, seq: int) -> dict[str, Edit]:
    return {row.ad: Edit(_decoded(row.fields), row.text_seq) for row in reader.rows(_EDITS_SINCE, seq=seq)}


def count_edits(reader: Reader, seq: int) -> tuple[int, int]:
    """Returns how many ads were edited after a transaction, and how many of them have to be indexed again."""
    edited, reworded = reader.rows(_EDIT_COUNTS, seq=seq)[0]
    return edited, reworded


def _decoded(fields: bytes | None) -> TableRow | None:
    return msgspec.json.decode(fields, type=TableRow) if fields else None


def save_ad(transaction: Transaction, ad_id: str, old: TableRow | None, ad: TableRow) -> None:
    row = {"ad": ad_id, "fields": msgspec.json.encode(ad), "seq": transaction.seq}
    if old is None or old.without(AD_TERMS) != ad.without(AD_TERMS):
        row["text_seq"] = transaction.seq
    transaction.upsert(edits, [row])


def remove_ads(transaction: Transaction, ads: Mapping[str, TableRow], now: float) -> None:
    retire(transaction, ads, now)
    transaction.upsert(edits, [{"ad": ad_id, "fields": None, "seq": transaction.seq} for ad_id in ads])


def retire(transaction: Transaction, ads: Mapping[str, TableRow], now: float) -> None:
    """Keeps the addresses of ads that are going away, for their links, and their text, for training."""
    urls = {ad_id: ad.first("url") for ad_id, ad in ads.items()}
    rows = [{"ad": ad_id, "url": url, "expires": now + RETIRED_SECONDS} for ad_id, url in urls.items() if url]
    transaction.upsert(retired, rows)
    save_versions(transaction, ads, now)


def rows_by_id(ads: Table, rows: Iterable[int]) -> dict[str, TableRow]:
    return {ads.ids[row]: TableRow.at(ads, row) for row in rows}

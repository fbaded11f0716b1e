"""The ads that a server owns: one whole table, the edits since, and the campaigns' budgets."""

from collections.abc import Callable
from functools import cached_property

import msgspec
import numpy as np
from msgspec import Struct

from adrank.billing.spending import OWN
from adrank.core.calendar import DAY
from adrank.core.keys import KeyIndex, keys_of
from adrank.core.money import NO_MONEY
from adrank.core.table import Table
from adrank.io import container
from adrank.io.database.connection import Database
from adrank.io.rows import TableRow, table_of

BUDGETS = ("daily_budget", "total_budget")
# How long the links of a removed ad still lead to its advertiser.
RETIRED_SECONDS = 90 * DAY
_SET_BUDGETS = "(campaign) DO UPDATE SET daily = excluded.daily, total = excluded.total, seq = excluded.seq"

Edits = dict[str, TableRow | None]


class StoredAds(Struct, dict=True):
    table: Table
    listed: bool  # False while they are only those that a log named

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex.from_keys(self.table.keys)

    def edited(self, edits: Edits) -> StoredAds:
        if not edits:
            return self
        kept = np.flatnonzero(KeyIndex.from_keys(keys_of(edits)).find(self.table.keys) < 0)
        table = self.table.take(kept).stacked(table_of({ad: row for ad, row in edits.items() if row}))
        return StoredAds(table.in_order(), True)


def owner_of(given: str | None, ad_id: str) -> str:
    """A campaign or an advertiser."""
    return given or OWN + ad_id


class AdStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._whole: tuple[int, StoredAds] = (0, StoredAds(Table.from_ids([]), True))

    def whole(self) -> tuple[int, StoredAds]:
        """The generation, and its table without the edits."""
        known = self._whole
        for generation, data in self.database.run("SELECT * FROM inventory WHERE generation > ?", known[0]):
            known = self._whole = (
                generation,
                container.unpack(bytearray(data), StoredAds, container.ADS, "The ledger")[0],
            )
        return known

    def edits(self, after: int = 0) -> Edits:
        rows = self.database.run("SELECT ad, fields FROM edits WHERE seq > ?", after)
        return {ad: fields and msgspec.json.decode(fields, type=TableRow) for ad, fields in rows}

    def current(self) -> tuple[int, int, StoredAds]:
        """With the transaction and the generation that they are as of."""
        with self.database.reading():
            seq, (generation, ads), edits = self.database.counters()[0], self.whole(), self.edits()
        return seq, generation, ads.edited(edits)

    def replace(self, ads: StoredAds, now: float, only_first: bool = False) -> int:
        """All at once, with their budgets. Returns the generation."""
        database, table = self.database, ads.table
        if only_first and (generation := database.counters()[1]):
            return generation
        data, budgets, old = container.pack(ads, container.ADS), _budgets_of(table), self.current()[2].table
        gone = old.take(np.flatnonzero(ads.index.find(old.keys) < 0))
        self._retire(dict(zip(gone.ids.tolist(), gone.texts("url"), strict=True)), now)
        with database.writing() as seq:
            generation = database.counters()[1]
            if only_first and generation:
                return generation
            for name in ("inventory", "edits", "budgets"):
                database.run(f"DELETE FROM {name}")
            database.run("UPDATE counters SET generation = generation + 1")
            database.insert("inventory", [(generation + 1, data)])
            database.insert("budgets", [(campaign, *own, seq) for campaign, own in budgets.items()])
        return generation + 1

    def get(self, ad_id: str) -> TableRow | None:
        """With its campaign's budgets."""
        if edited := self.database.run("SELECT fields FROM edits WHERE ad = ?", ad_id):
            row = edited[0][0] and msgspec.json.decode(edited[0][0], type=TableRow)
        else:
            ads = self.whole()[1]
            at = ads.index.find(keys_of([ad_id])).item()
            row = TableRow.at(ads.table, at) if at >= 0 else None
        if row:
            limits = zip(BUDGETS, self._budgets(owner_of(row.first("campaign_id"), ad_id)), strict=True)
            row.money = {
                name: amount for name, amount in (row.money | dict(limits)).items() if amount is not None
            }
        return row

    def put(
        self, ad_id: str, changed: Callable[[TableRow | None], TableRow], budgets_given: set[str]
    ) -> TableRow:
        """`changed` makes the new row from the old. A budget that is given becomes its whole campaign's."""
        self.whole()
        with self.database.writing() as seq:
            row = changed(self.get(ad_id))
            campaign = owner_of(row.first("campaign_id"), ad_id)
            before = self._budgets(campaign)
            after = tuple(
                row.money.get(name) if name in budgets_given else old
                for name, old in zip(BUDGETS, before, strict=True)
            )
            if after != before:
                self.database.insert("budgets", [(campaign, *after, seq)], _SET_BUDGETS)
            self._edit(ad_id, msgspec.json.encode(row), seq)
            return self.get(ad_id) or row

    def delete(self, ad_id: str, now: float) -> bool:
        if row := self.get(ad_id):
            self._retire({ad_id: row.first("url") or ""}, now)
            with self.database.writing() as seq:
                self._edit(ad_id, None, seq)
        return bool(row)

    def url(self, ad_id: str) -> str | None:
        """Also of an ad that was removed."""
        if row := self.get(ad_id):
            return row.first("url")
        return next(
            (url for (url,) in self.database.run("SELECT url FROM retired WHERE ad = ?", ad_id)), None
        )

    def _budgets(self, campaign: str) -> tuple[int | None, ...]:
        rows = self.database.run("SELECT daily, total FROM budgets WHERE campaign = ?", campaign)
        return tuple(rows[0]) if rows else (None, None)

    def _edit(self, ad_id: str, fields: bytes | None, seq: int) -> None:
        latest = "(ad) DO UPDATE SET fields = excluded.fields, seq = excluded.seq"
        self.database.insert("edits", [(ad_id, fields, seq)], latest)

    def _retire(self, urls: dict[str, str], now: float) -> None:
        """In short transactions, so that clicks do not wait."""
        rows = [(ad, url, now + RETIRED_SECONDS) for ad, url in urls.items() if url]
        for at in range(0, len(rows), 5_000):
            with self.database.writing():
                latest = "(ad) DO UPDATE SET url = excluded.url, expires = excluded.expires"
                self.database.insert("retired", rows[at : at + 5_000], latest)


def _budgets_of(ads: Table) -> dict[str, list[int | None]]:
    budgets: dict[str, list[int | None]] = {}
    for place, name in enumerate(BUDGETS):
        if name in ads.numbers:
            for ad_id, campaign, amount in zip(
                ads.ids.tolist(), ads.texts("campaign_id"), ads.numbers[name].tolist(), strict=True
            ):
                if amount != NO_MONEY:
                    budgets.setdefault(owner_of(campaign, ad_id), [None, None])[place] = amount
    return budgets

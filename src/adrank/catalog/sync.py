"""Replaces the operator's ads by a table's, and gives their campaigns the table's terms.

What sellers made stays as it is, and so does a campaign that the table does not name. The slow work is done
before the ledger is locked, so that clicks do not wait for it.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np
from sqlalchemy import select

from adrank.catalog.ad_owners import Origin, sellers_ids
from adrank.catalog.ad_store import AdStore, row_in, rows_by_id
from adrank.catalog.ads import StoredAd, as_served, live_fields, retire, save_ad, stored_since
from adrank.catalog.advertisers import add_advertisers, load_advertisers
from adrank.catalog.campaigns import MONEY_FIELDS, Campaign, campaigns_since, save_campaigns
from adrank.catalog.changes import COMMAND_LINE, Change, record_change
from adrank.catalog.ids import CampaignId, campaign_ids, campaign_keys, keys_of_campaigns
from adrank.catalog.moves import Move
from adrank.catalog.terms import CAMPAIGN_COLUMNS, CampaignTerms
from adrank.catalog.versions import non_features, save_versions
from adrank.core.errors import InputError
from adrank.core.keys import KEY, KeyIndex, keys_of
from adrank.core.money import NO_MONEY
from adrank.core.table import Table
from adrank.io import container
from adrank.io.database import schema
from adrank.io.database.connection import Reader, Transaction
from adrank.io.rows import StoredAds, TableRow
from adrank.io.statuses import is_paused, is_unapproved
from adrank.io.urls import destination

# What old ads leave behind is stored in short transactions.
RETIRED_AT_ONCE = 2_000
# Ads keep these if the table lacks the column.
_KEPT_COLUMNS = frozenset(["status", "url", "review", "approved_url"])
_OWNER_COLUMNS = ("advertiser_id", "campaign_id")
_MONEY_COLUMNS = {CAMPAIGN_COLUMNS[field] for field in MONEY_FIELDS}
# Those that the last table filled. They show a loss even if every ad and campaign has a new id.
_LAST_MONEY_COLUMNS = select(schema.settings.c.value).filter_by(name="money_columns")


class NewAds(NamedTuple):
    table: Table  # in order of id, with any columns of campaigns' terms
    columns: Collection[str]  # those of its file, which include the blank ones
    listed: bool = True


class SyncReport(NamedTuple):
    ads: int
    added: int
    changed: int
    removed: int
    changed_campaigns: int  # those that were there, and have other terms now
    left_alone: int  # the table's rows that are ads of sellers


def import_first_ads(store: AdStore, ads: NewAds) -> None:
    """Gives a new state its model's ads. A state that has had ads keeps its own."""
    with store.database.reading() as reader:
        if reader.counters().generation or reader.has_rows(schema.edits):
            return
        sync = _Sync(store, reader, ads)
    with store.database.writing() as transaction:
        if not transaction.generation:
            sync.write(transaction)


def sync_ads(store: AdStore, ads: NewAds, force: bool, now: float) -> SyncReport:
    """Unless `force`, it refuses a table that takes away a bid or a limit, or that has a bad url."""
    with store.database.reading() as reader:
        sync = _Sync(store, reader, ads)
        if not force:
            sync.check_money_columns()
            sync.check_moves()
            sync.check_advertisers(reader)
            sync.check_urls()
            sync.check_approvals()
    report = sync.report()
    for keep, rows in ((retire, sync.removed_rows()), (save_versions, sync.reworded_rows())):
        for old_ads in _in_batches(sync.old, rows):
            with store.database.writing() as transaction:
                keep(transaction, as_served(transaction, old_ads), now)
    with store.database.writing() as transaction:
        sync.write(transaction)
        record_change(transaction, Change(now, COMMAND_LINE, "sync", "ads", report._asdict()))
    return report


def _in_batches(ads: Table, rows: np.ndarray) -> Iterator[dict[str, TableRow]]:
    return (rows_by_id(ads, batch) for batch in batched(rows.tolist(), RETIRED_AT_ONCE, strict=False))


def _without_sellers_ads(reader: Reader, ads: Table) -> Table:
    """Leaves out the ads that sellers have made or deleted, which an export may have."""
    owners = sellers_ids(reader)
    is_sellers = KeyIndex.from_keys(keys_of(owners)).find(ads.keys) >= 0
    for row in np.flatnonzero(is_sellers).tolist():
        owners[ads.ids[row]].check_given_to(ads.text("advertiser_id", row), ads.ids[row])
    return ads.take(np.flatnonzero(~is_sellers)) if is_sellers.any() else ads


class _Sync:
    """What a table changes, worked out from the catalog at one moment."""

    def __init__(self, store: AdStore, reader: Reader, ads: NewAds) -> None:
        given = len(ads.table)
        self.new = ads = ads._replace(table=_without_sellers_ads(reader, ads.table))
        self.left_alone = given - len(ads.table)
        self.seq = reader.counters().seq
        self.old = store.written(reader, operators_only=True).table
        # For each new ad its old row, or -1.
        self.old_rows = KeyIndex.from_keys(self.old.keys).find(ads.table.keys)
        self.records = campaigns_since(reader)
        self.last_money_columns = [
            name for (names,) in reader.rows(_LAST_MONEY_COLUMNS) for name in names.split()
        ]
        self.terms = self._terms_by_campaign()
        self.moves = self._moves()
        inherited = {move.target: move.inherited() for move in self.moves.values() if move.is_renaming}
        self.campaigns = {
            campaign_id: self._with_terms(
                self.records.get(campaign_id) or inherited.get(campaign_id), campaign_id
            )
            for campaign_id in self.terms.keys() | inherited.keys()
        }
        table = ads.table.without(CAMPAIGN_COLUMNS.values())
        table = table.filled_from(self.old.only(_KEPT_COLUMNS.difference(ads.columns)), self.old_rows)
        self.stored = StoredAds(table, ads.listed)
        self.packed = container.to_bytes(self.stored, container.ADS)
        self.checksum = self.stored.checksum()

    def _terms_by_campaign(self) -> dict[CampaignId, TableRow]:
        """An ad without a campaign is left out, unless it has terms or once had."""
        table = self.new.table
        keys, firsts = np.unique(campaign_keys(table), return_index=True)
        has_record = np.isin(keys, keys_of_campaigns(list(self.records)))
        needed = firsts[has_record | (table.first_keys("campaign_id")[firsts] > 0)]
        terms = dict.fromkeys(campaign_ids(table.only(_OWNER_COLUMNS).take(needed)), TableRow())
        given = CampaignTerms.from_ads(table).table
        return terms | {
            campaign_id: TableRow.at(given, row) for row, campaign_id in enumerate(campaign_ids(given))
        }

    def _with_terms(self, record: Campaign | None, campaign_id: CampaignId) -> Campaign:
        campaign = (record or Campaign(*campaign_id)).revived()
        if campaign.is_left_alone:
            return campaign
        # Money that came with the ads goes with them. What was set on the campaign itself stays.
        columns = {*self.new.columns, *(() if campaign.set_directly else _MONEY_COLUMNS)}
        return campaign.with_terms(self.terms.get(campaign_id, TableRow()), columns)

    def _moves(self) -> dict[str, Move]:
        """Returns each distinct move out of a recorded campaign, by the id of one ad that makes it."""
        records = list(self.records.values())
        stayed = np.flatnonzero(self.old_rows >= 0)
        old_keys = campaign_keys(self.old)[self.old_rows[stayed]]
        sources = KeyIndex.from_keys(keys_of_campaigns(list(self.records))).find(old_keys)
        has_moved = (sources >= 0) & (old_keys != campaign_keys(self.new.table)[stayed])
        moved = self.new.table.only(_OWNER_COLUMNS).take(stayed[has_moved])
        pairs = zip(sources[has_moved].tolist(), campaign_ids(moved), strict=True)
        examples = dict(zip(pairs, moved.ids.tolist(), strict=True))
        return {
            ad_id: Move(records[source], target, is_to_new=target not in self.records)
            for (source, target), ad_id in examples.items()
        }

    def removed_rows(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.old)), self.old_rows)

    def reworded_rows(self) -> np.ndarray:
        """Returns the old rows of the ads that stay, but with other features."""
        return self.old_rows[(self.old_rows >= 0) & self._feature_changes]

    @cached_property
    def _non_features(self) -> list[str]:
        tables = (self.old, self.stored.table)
        return non_features(name for table in tables for name in (*table.labels, *table.numbers))

    @cached_property
    def _feature_changes(self) -> np.ndarray:
        return self._differs(
            self.old.without(self._non_features), self.stored.table.without(self._non_features)
        )

    def _differs(self, old: Table, new: Table) -> np.ndarray:
        return np.append(old.digests(), KEY(0))[self.old_rows] != new.digests()

    def report(self) -> SyncReport:
        stays = self.old_rows >= 0
        other_changes = self._differs(
            self.old.only(self._non_features), self.stored.table.only(self._non_features)
        )
        known = self.campaigns.keys() & self.records.keys()
        return SyncReport(
            ads=len(stays),
            added=int((~stays).sum()),
            changed=int((stays & (self._feature_changes | other_changes)).sum()),
            removed=len(self.old) - int(stays.sum()),
            changed_campaigns=sum(self.campaigns[key] != self.records[key] for key in known),
            left_alone=self.left_alone,
        )

    def check_urls(self) -> None:
        """An address that an ad has now passes, so that one old fault does not stop every sync."""
        labels = self.new.table.labels.get("url")
        dead_ends = {url for url in (labels.names.tolist() if labels else ()) if not destination(url)}
        if dead_ends and (new := dead_ends.difference(self.old.texts("url"))):
            raise InputError(
                f"The url {min(new)[:80]!r} is not an http or https address ({len(new):,} in all), "
                "so its clicks would lead nowhere. Correct it, or pass --force."
            )

    def check_approvals(self) -> None:
        """A table without addresses must not approve one that a seller has entered."""
        if "url" in self.new.columns or "review" not in self.new.columns:
            return
        is_approved = np.array(
            [not is_unapproved(review or None) for review in self.new.table.texts("review")]
        )
        reviews = self.old.texts("review")
        for row in self.old_rows[(self.old_rows >= 0) & is_approved].tolist():
            if is_unapproved(reviews[row] or None) and self.old.text("url", row) != self.old.text(
                "approved_url", row
            ):
                raise InputError(
                    f"The file approves the ad {self.old.ids[row]!r} without giving its url, which has not "
                    "been reviewed. Add the column url, or pass --force."
                )

    def check_money_columns(self) -> None:
        lost = []
        if (
            "bid" in self.old.numbers
            and (self.old.numbers["bid"] != NO_MONEY).any()
            and not self.new.table.has("bid")
        ):
            lost.append("bid")
        kept = [
            (self.records[campaign_id], after)
            for campaign_id, after in self.campaigns.items()
            if campaign_id in self.records
        ]
        missed_by_new_ads = self.last_money_columns if (self.old_rows < 0).any() else []
        for field in MONEY_FIELDS:
            is_cleared = (getattr(before.revived(), field) != getattr(after, field) for before, after in kept)
            column = CAMPAIGN_COLUMNS[field]
            if column not in self.new.columns and (column in missed_by_new_ads or any(is_cleared)):
                lost.append(column)
        # Without these, a budget that ads shared would become one for each.
        if any(move.source.has_budget for move in self.moves.values()):
            lost += [name for name in _OWNER_COLUMNS if self.old.has(name) and name not in self.new.columns]
        if lost:
            raise InputError(
                f"The file has no {' and no '.join(lost)}, which the ads have now. Add the column, name it "
                f"with --column {lost[0]}=NAME, or pass --force to do without it."
            )

    def check_moves(self) -> None:
        for ad_id, move in self.moves.items():
            if lost := move.lost_limits(self.campaigns.get(move.target) or Campaign(*move.target)):
                raise InputError(
                    f"The ad {ad_id!r} moves from {move.source.id.describe()} to {move.target.describe()}, "
                    f"and would lose its {' and '.join(lost)}. Fill that in, or pass --force."
                )

    def check_advertisers(self, reader: Reader) -> None:
        """An advertiser's balance and its pause are limits too, and an ad without one has neither."""
        rows = self.old_rows[(self.old_rows >= 0) & (self.new.table.first_keys("advertiser_id") == 0)]
        orphans = self.old.only(["advertiser_id"]).take(rows)
        examples = dict(zip(orphans.texts("advertiser_id"), orphans.ids.tolist(), strict=True))
        for advertiser in load_advertisers(reader, examples).values():
            if advertiser.prepaid or is_paused(advertiser.status):
                raise InputError(
                    f"The ad {examples[advertiser.id]!r} would lose its advertiser {advertiser.id!r}, "
                    "which is prepaid or paused. Fill in its advertiser_id, or pass --force."
                )

    def write(self, transaction: Transaction) -> None:
        """Edits that were made meanwhile count as made before the sync."""
        late_edits = stored_since(transaction, self.seq)
        for ad_id, late in late_edits.items():
            if late.origin != Origin.OPERATOR and row_in(self.stored.table, ad_id):
                raise InputError(f"A seller has just made an ad with the id {ad_id!r}. Choose another.")
        for campaign_id, record in campaigns_since(transaction, self.seq).items():
            self.records[campaign_id] = record
            if campaign_id in self.campaigns:
                self.campaigns[campaign_id] = self._with_terms(record, campaign_id)
        generation = transaction.generation + 1
        transaction.run(schema.inventory.delete())
        transaction.run(schema.edits.delete().filter_by(origin=Origin.OPERATOR))
        transaction.run(schema.counters.update(), generation=generation, catalog_seq=transaction.seq)
        transaction.insert(schema.inventory, [{"generation": generation, "ads": self.packed}])
        money_columns = " ".join(filter(self.new.table.has, sorted(_MONEY_COLUMNS)))
        transaction.save_settings(ads_checksum=self.checksum, money_columns=money_columns)
        self._keep_late_edits(transaction, live_fields(late_edits))
        advertisers = self.stored.table.labels.get("advertiser_id")
        add_advertisers(transaction, set(advertisers.names.tolist() if advertisers else ()), prepaid=False)
        changed = [
            campaign for campaign in self.campaigns.values() if campaign != self.records.get(campaign.id)
        ]
        save_campaigns(transaction, changed)
        ways_out = Counter(move.source.id for move in self.moves.values())
        for move in self.moves.values():
            is_last_ad = move.source.id not in self.campaigns and ways_out[move.source.id] == 1
            move.carry_spend(transaction, is_last_ad)

    def _keep_late_edits(self, transaction: Transaction, edited: dict[str, TableRow]) -> None:
        kept_columns = _KEPT_COLUMNS.difference(self.new.columns)
        if "review" in self.new.columns:
            # The table's approval is not one of an address that came after it.
            kept_columns -= {"url", "approved_url"}
        for ad_id, late in edited.items():
            if ad := row_in(self.stored.table, ad_id):
                kept = ad.without(kept_columns).updated(late.only(kept_columns))
                save_ad(transaction, ad_id, ad, StoredAd(kept))

"""Replaces all ads by a table's, and gives their campaigns the table's terms.

A campaign that the table does not name stays as it is, with its budget and its spend.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import batched
from typing import NamedTuple

import numpy as np

from adrank.catalog.ads import AdStore, retire
from adrank.catalog.advertisers import add_advertisers
from adrank.catalog.campaigns import MONEY_FIELDS, Campaign, all_campaigns, hand_over, save_campaigns
from adrank.catalog.ids import CampaignId, campaign_ids, campaign_keys, keys_of_campaigns
from adrank.catalog.terms import CAMPAIGN_COLUMNS, CampaignTerms
from adrank.core.errors import InputError
from adrank.core.keys import KeyIndex
from adrank.core.money import NO_MONEY
from adrank.core.table import Table
from adrank.io import container
from adrank.io.database import schema
from adrank.io.database.connection import Reader, Transaction
from adrank.io.rows import StoredAds, TableRow

# Addresses are retired in short transactions, so that clicks do not wait.
RETIRED_AT_ONCE = 5_000


class NewAds(NamedTuple):
    table: Table  # in order of id, with any columns of campaigns' terms
    columns: Collection[str]  # those of its file, which include the blank ones
    listed: bool = True


class _Plan(NamedTuple):
    catalog_seq: int
    ads: StoredAds
    campaigns: list[Campaign]  # those that change
    successions: list[tuple[Campaign, CampaignId]]
    removed_urls: dict[str, str]


def import_first_ads(store: AdStore, ads: NewAds) -> None:
    """Gives a new state its model's ads. A state that has had ads keeps its own."""
    if not store.database.counters().generation:
        with store.database.writing() as transaction:
            if not transaction.before.generation:
                _write(transaction, _plan(store, transaction, ads, force=True))


def sync_ads(store: AdStore, ads: NewAds, force: bool, now: float) -> None:
    """Unless `force`, it refuses a table that would leave an ad without a bid or a limit unnoticed."""
    database = store.database
    with database.reading() as reader:
        plan = _plan(store, reader, ads, force)
    for urls in batched(plan.removed_urls.items(), RETIRED_AT_ONCE, strict=False):
        with database.writing() as transaction:
            retire(transaction, dict(urls), now)
    with database.writing() as transaction:
        if transaction.before.catalog_seq != plan.catalog_seq:
            plan = _plan(store, transaction, ads, force)
            retire(transaction, plan.removed_urls, now)
        _write(transaction, plan)


def _plan(store: AdStore, reader: Reader, ads: NewAds, force: bool) -> _Plan:
    catalog_seq = reader.counters().catalog_seq
    old = store.current(reader).table
    old_rows = KeyIndex.from_keys(old.keys).find(ads.table.keys)
    records = all_campaigns(reader)
    campaigns = _campaigns_in(ads, records)
    moves = _moves(old, ads.table, old_rows, records)
    if not force:
        _check_money_columns(old, ads, campaigns, records)
        _check_moves(moves, campaigns)
    table = ads.table.without(CAMPAIGN_COLUMNS.values())
    if "status" not in ads.columns:
        table = table.filled_from(old.only(["status"]), old_rows)
    gone = old.only(["url"]).take(np.setdiff1d(np.arange(len(old)), old_rows))
    return _Plan(
        catalog_seq=catalog_seq,
        ads=StoredAds(table, ads.listed),
        campaigns=[campaign for campaign in campaigns.values() if campaign != records.get(campaign.id)],
        successions=_successions(moves, campaigns, records),
        removed_urls=dict(zip(gone.ids.tolist(), gone.texts("url"), strict=True)),
    )


def _campaigns_in(ads: NewAds, records: dict[CampaignId, Campaign]) -> dict[CampaignId, Campaign]:
    """Returns the table's campaigns as they will be. An ad without one is left out if it never had terms."""
    table = ads.table
    terms = CampaignTerms.from_ads(table)
    rows = {
        campaign_id: TableRow.at(terms.table, row)
        for row, campaign_id in enumerate(campaign_ids(terms.table))
    }
    keys, firsts = np.unique(campaign_keys(table), return_index=True)
    is_needed = (table.first_keys("campaign_id")[firsts] > 0) | np.isin(
        keys, keys_of_campaigns(list(records))
    )
    needed = campaign_ids(table.only(["advertiser_id", "campaign_id"]).take(firsts[is_needed]))
    money_columns = {CAMPAIGN_COLUMNS[field] for field in MONEY_FIELDS}
    campaigns = {}
    for campaign_id in {*needed, *rows}:
        campaign = (records.get(campaign_id) or Campaign(*campaign_id)).in_use()
        # Money that came with the ads goes with them. What was set on the campaign itself stays.
        columns = {*ads.columns} if campaign.set_directly else {*ads.columns, *money_columns}
        campaigns[campaign_id] = campaign.with_terms(rows.get(campaign_id, TableRow()), columns)
    return campaigns


class _Move(NamedTuple):
    """An ad that leaves a campaign with limits. It stands for all that go the same way."""

    ad_id: str
    source: Campaign
    target: CampaignId


def _moves(old: Table, new: Table, old_rows: np.ndarray, records: dict[CampaignId, Campaign]) -> list[_Move]:
    limited = [campaign for campaign in records.values() if campaign.limits()]
    stayed = np.flatnonzero(old_rows >= 0)
    old_keys = campaign_keys(old)[old_rows[stayed]]
    sources = KeyIndex.from_keys(keys_of_campaigns([campaign.id for campaign in limited])).find(old_keys)
    has_moved = (sources >= 0) & (old_keys != campaign_keys(new)[stayed])
    moved = new.only(["advertiser_id", "campaign_id"]).take(stayed[has_moved])
    ways = zip(sources[has_moved].tolist(), campaign_ids(moved), strict=True)
    examples = dict(zip(ways, moved.ids.tolist(), strict=True))
    return [_Move(ad_id, limited[source], target) for (source, target), ad_id in examples.items()]


def _check_money_columns(
    old: Table, ads: NewAds, campaigns: dict[CampaignId, Campaign], records: dict[CampaignId, Campaign]
) -> None:
    lost = []
    had_bids = "bid" in old.numbers and (old.numbers["bid"] != NO_MONEY).any()
    if had_bids and not (ads.table.has("bid") or ads.table.has(CAMPAIGN_COLUMNS["bid"])):
        lost.append("bid")
    kept = [
        (records[campaign_id], campaign)
        for campaign_id, campaign in campaigns.items()
        if campaign_id in records
    ]
    for field in MONEY_FIELDS:
        is_cleared = (
            getattr(before, field) is not None and getattr(after, field) is None for before, after in kept
        )
        if CAMPAIGN_COLUMNS[field] not in ads.columns and any(is_cleared):
            lost.append(CAMPAIGN_COLUMNS[field])
    if lost:
        raise InputError(
            f"The file has no {' and no '.join(lost)}, which the ads have now. Add the column, name it with "
            f"--column {lost[0]}=NAME, or pass --force to do without it."
        )


def _check_moves(moves: list[_Move], campaigns: dict[CampaignId, Campaign]) -> None:
    for ad_id, source, target in moves:
        if lost := source.limits_lost_in(campaigns.get(target) or Campaign(*target)):
            columns = " and ".join(CAMPAIGN_COLUMNS[field] for field in lost)
            raise InputError(
                f"The ad {ad_id!r} moves from {source.id.describe()} to {target.describe()}, "
                f"and would lose its {columns}. Fill that in, or pass --force to do without it."
            )


def _successions(
    moves: list[_Move], campaigns: dict[CampaignId, Campaign], records: dict[CampaignId, Campaign]
) -> list[tuple[Campaign, CampaignId]]:
    """A budget goes on in a new campaign if its ads only gained a campaign or an advertiser."""
    targets = defaultdict(list)
    for move in moves:
        targets[move.source.id].append(move.target)
    return [
        (source, target)
        for _, source, target in moves
        if source.has_budget
        and (source.id.is_stand_in or source.id == CampaignId("", target.campaign))
        and source.id not in campaigns
        and targets[source.id] == [target]
        and target not in records
    ]


def _write(transaction: Transaction, plan: _Plan) -> None:
    generation = transaction.before.generation + 1
    data = container.to_bytes(plan.ads, container.ADS)
    transaction.run(schema.inventory.delete())
    transaction.run(schema.edits.delete())
    transaction.run(schema.counters.update(), generation=generation, catalog_seq=transaction.seq)
    transaction.insert(
        schema.inventory, [{"generation": generation, "ads": data, "checksum": plan.ads.checksum()}]
    )
    advertisers = plan.ads.table.labels.get("advertiser_id")
    add_advertisers(transaction, set(advertisers.names.tolist() if advertisers else ()), prepaid=False)
    save_campaigns(transaction, plan.campaigns)
    for campaign, successor in plan.successions:
        hand_over(transaction, campaign, successor)

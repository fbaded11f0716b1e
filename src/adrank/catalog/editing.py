"""Changes to one ad, campaign or advertiser. Each is one transaction."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from adrank.catalog.ads import AdStore, edits_since, remove_ads, rows_by_id, save_ad
from adrank.catalog.advertisers import (
    Advertiser,
    add_advertisers,
    find_advertiser,
    load_advertisers,
    save_advertisers,
)
from adrank.catalog.campaigns import (
    MONEY_FIELDS,
    Campaign,
    find_campaign,
    list_campaigns,
    load_campaigns,
    save_campaigns,
)
from adrank.catalog.ids import CampaignId, campaign_keys, keys_of_campaigns
from adrank.catalog.moves import Move
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.catalog.versions import features_of, save_versions
from adrank.core.errors import InputError
from adrank.core.keys import key_of
from adrank.core.money import MICROS
from adrank.core.table import Table
from adrank.io.database.connection import Database, Reader, Transaction
from adrank.io.rows import TableRow, table_of


class Changes(NamedTuple):
    """New values for some columns of the ads table."""

    values: TableRow
    named: set[str]  # a column that is named and has no value is cleared


def campaign_of(ad_id: str, ad: TableRow) -> CampaignId:
    return CampaignId.for_ad(ad_id, ad.first("advertiser_id"), ad.first("campaign_id"))


def read_ad(store: AdStore, reader: Reader, ad_id: str) -> TableRow | None:
    """Returns an ad with its campaign's terms."""
    if (ad := store.get(reader, ad_id)) is None:
        return None
    campaign = find_campaign(reader, campaign_of(ad_id, ad))
    return ad.updated(campaign.terms()) if campaign else ad


def put_ad(store: AdStore, ad_id: str, changes: Changes, now: float) -> TableRow:
    """Adds or changes an ad, and returns it with its campaign's terms. A budget becomes the campaign's."""
    with store.database.writing() as transaction:
        old = store.get(transaction, ad_id)
        ad = (
            (old or TableRow())
            .without(changes.named)
            .updated(changes.values.without(CAMPAIGN_COLUMNS.values()))
        )
        if ad != old:
            save_ad(transaction, ad_id, old, ad)
        if old and features_of(ad) != features_of(old):
            save_versions(transaction, {ad_id: old}, now)
        if "advertiser_id" in changes.named and (advertiser_id := ad.first("advertiser_id")):
            add_advertisers(transaction, [advertiser_id], prepaid=False)
        target = campaign_of(ad_id, ad)
        campaign = _join_campaign(transaction, campaign_of(ad_id, old) if old else target, target, changes)
        transaction.note_catalog_change()
    return ad.updated(campaign.terms())


def _join_campaign(
    transaction: Transaction, source: CampaignId, target: CampaignId, changes: Changes
) -> Campaign:
    """Updates the campaign that an ad is in now. It was in `source`."""
    records = load_campaigns(transaction, {source, target})
    before = records.get(target)
    move = (
        Move(records[source], target, is_to_new=before is None)
        if source != target and source in records
        else None
    )
    campaign = move.inherited() if move and move.is_renaming else before or Campaign(*target)
    campaign = campaign.revived().with_terms(changes.values, changes.named)
    if move:
        if lost := [column for column in move.lost_limits(campaign) if column not in changes.named]:
            raise InputError(
                f"In {target.describe()} the ad would lose its {' and '.join(lost)}. "
                f"Give {lost[0]} too, or null to do without it."
            )
        move.carry_spend(transaction, is_last_ad=source.is_stand_in)
    # An ad without a campaign needs a record only for its terms.
    if campaign != (before or (Campaign(*target) if target.is_stand_in else None)):
        save_campaigns(transaction, [campaign])
    return campaign


def delete_ad(store: AdStore, ad_id: str, now: float) -> bool:
    """Says whether there was such an ad."""
    with store.database.writing() as transaction:
        if ad := store.get(transaction, ad_id):
            remove_ads(transaction, {ad_id: ad}, now)
            transaction.note_catalog_change()
    return ad is not None


def put_campaign(database: Database, campaign_id: CampaignId, changes: Changes) -> Campaign:
    """A campaign that was removed comes back with its terms and its spend, but without its ads."""
    with database.writing() as transaction:
        add_advertisers(transaction, [campaign_id.advertiser], prepaid=True)
        campaign = load_campaigns(transaction, [campaign_id]).get(campaign_id) or Campaign(*campaign_id)
        campaign = campaign.revived().with_terms(changes.values, changes.named)
        campaign.set_directly |= any(CAMPAIGN_COLUMNS[field] in changes.named for field in MONEY_FIELDS)
        save_campaigns(transaction, [campaign])
        transaction.note_catalog_change()
    return campaign


def delete_campaign(store: AdStore, campaign_id: CampaignId, now: float) -> bool:
    """Removes a campaign and its ads, and says whether there was one. It keeps its budget and its spend."""
    (key,) = keys_of_campaigns([campaign_id])
    with store.database.writing() as transaction:
        if campaign := find_campaign(transaction, campaign_id):
            save_campaigns(transaction, [replace(campaign, removed=True)])
            _remove_ads_where(store, transaction, lambda ads: campaign_keys(ads) == key, now)
    return campaign is not None


def put_advertiser(database: Database, advertiser_id: str, fields: dict[str, Any]) -> Advertiser:
    with database.writing() as transaction:
        known = load_advertisers(transaction, [advertiser_id]).get(advertiser_id)
        advertiser = replace(known or Advertiser(advertiser_id, prepaid=True), removed=False, **fields)
        save_advertisers(transaction, [advertiser])
    return advertiser


def delete_advertiser(store: AdStore, advertiser_id: str, now: float) -> bool:
    """Removes an advertiser with its campaigns and its ads, and says whether there was one."""
    with store.database.writing() as transaction:
        if (advertiser := find_advertiser(transaction, advertiser_id)) is None:
            return False
        if advertiser.balance:
            raise InputError(
                f"The advertiser has a {'balance' if advertiser.balance > 0 else 'debt'} of "
                f"{abs(advertiser.balance) / MICROS:.6f}. Settle it with an adjustment first."
            )
        save_advertisers(transaction, [replace(advertiser, removed=True)])
        campaigns = list_campaigns(transaction, advertiser_id)
        save_campaigns(transaction, [replace(campaign, removed=True) for campaign in campaigns])
        key = key_of(advertiser_id)
        _remove_ads_where(store, transaction, lambda ads: ads.first_keys("advertiser_id") == key, now)
    return True


def _remove_ads_where(
    store: AdStore, transaction: Transaction, is_chosen: Callable[[Table], np.ndarray], now: float
) -> None:
    def chosen(ads: Table) -> dict[str, TableRow]:
        return rows_by_id(ads, np.flatnonzero(is_chosen(ads)).tolist())

    edited = edits_since(transaction, 0)
    ads = {ad_id: ad for ad_id, ad in chosen(store.whole(transaction).table).items() if ad_id not in edited}
    ads |= chosen(table_of({ad_id: edit.ad for ad_id, edit in edited.items() if edit.ad}))
    remove_ads(transaction, ads, now)
    transaction.note_catalog_change()

"""Changes to one ad, campaign or advertiser, within a transaction."""

from collections.abc import Collection
from typing import Any, NamedTuple

from msgspec.structs import replace

from adrank.catalog import sellers
from adrank.catalog.ad_owners import AdOwner, Origin, former_owners
from adrank.catalog.ad_store import AdQuery, AdStore
from adrank.catalog.ads import StoredAd, as_served, live_fields, remove_ads, save_ad
from adrank.catalog.advertisers import (
    Advertiser,
    add_advertisers,
    find_advertiser,
    load_advertisers,
    save_advertisers,
)
from adrank.catalog.api_keys import revoke_keys
from adrank.catalog.campaigns import (
    MONEY_FIELDS,
    Campaign,
    find_campaign,
    list_campaigns,
    load_campaigns,
    save_campaigns,
)
from adrank.catalog.ids import CampaignId, check_sellers_id
from adrank.catalog.moves import Move
from adrank.catalog.product_ads import set_products
from adrank.catalog.product_editing import remove_products
from adrank.catalog.products import list_products
from adrank.catalog.review import take_verdict, with_approved_url
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.catalog.versions import features_of, save_versions
from adrank.core.errors import InputError, NotFound
from adrank.core.money import MICROS
from adrank.io.database.connection import Reader, Transaction
from adrank.io.rows import TableRow

NO_SUCH_CAMPAIGN = "There is no such campaign."
_OWNERS = ("advertiser_id", "campaign_id", "product_id")


class Changes(NamedTuple):
    """New values for some columns of the ads table."""

    values: TableRow
    named: set[str]  # a column that is named and has no value is cleared


def campaign_of(ad_id: str, ad: TableRow) -> CampaignId:
    return CampaignId.for_ad(ad_id, ad.first("advertiser_id"), ad.first("campaign_id"))


def find_ad(reader: Reader, store: AdStore, ad_id: str, seller: str | None) -> StoredAd | None:
    """Returns None if there is no such ad. To a seller, another's ad is not found either, but is an error."""
    ad = store.load(reader, [ad_id]).get(ad_id)
    if seller and ad and ad.fields and ad.fields.first("advertiser_id") != seller:
        raise NotFound(sellers.NO_SUCH_AD)
    return ad


def with_terms(reader: Reader, ads: dict[str, StoredAd]) -> dict[str, TableRow]:
    """Returns ads with their campaigns' terms."""
    rows = live_fields(ads)
    ids = {ad_id: campaign_of(ad_id, ad) for ad_id, ad in rows.items()}
    campaigns = load_campaigns(reader, set(ids.values()))
    terms = {
        campaign_id: campaign.terms() for campaign_id, campaign in campaigns.items() if not campaign.removed
    }
    return {ad_id: ad.updated(terms.get(ids[ad_id], TableRow())) for ad_id, ad in rows.items()}


class AdEdit(NamedTuple):
    changes: Changes
    seller: str | None = None  # whose key makes it
    has_statistics: bool = False  # whether a model that serves has seen the ad's id in its log


def put_ad(transaction: Transaction, store: AdStore, ad_id: str, edit: AdEdit, now: float) -> TableRow:
    """Adds or changes an ad, and returns it with its campaign's terms. A budget becomes the campaign's."""
    changes = edit.changes
    seller = edit.seller
    stored = find_ad(transaction, store, ad_id, seller)
    old = stored.fields if stored else None
    ad = (old or TableRow()).without(changes.named).updated(changes.values.without(CAMPAIGN_COLUMNS.values()))
    if seller and not stored:
        sellers.check_new_id(transaction, seller, ad_id, edit.has_statistics)
    if seller:
        ad = sellers.as_written_by(transaction, seller, old, ad)
    origin = _origin_of_edited(ad_id, stored, ad) if stored else _origin_of_new(transaction, ad_id, ad, edit)
    if "review" in changes.named:
        take_verdict(transaction, ad_id, old, ad)
    if "approved_url" not in changes.named:
        ad = with_approved_url(old, ad)
    if ad != old:
        save_ad(transaction, ad_id, old, StoredAd(ad, origin))
    if old and features_of(ad) != features_of(old):
        save_versions(transaction, as_served(transaction, {ad_id: old}), now)
    if "advertiser_id" in changes.named and (advertiser_id := ad.first("advertiser_id")):
        add_advertisers(transaction, [advertiser_id], prepaid=False)
    target = campaign_of(ad_id, ad)
    source = campaign_of(ad_id, old) if old else target
    campaign = _join_campaign(transaction, source, target, changes, bool(seller))
    transaction.note_catalog_change()
    return ad.updated(campaign.terms())


def _origin_of_new(reader: Reader, ad_id: str, ad: TableRow, edit: AdEdit) -> Origin:
    """An id that was a seller's stays that seller's, whoever uses it again."""
    former = former_owners(reader, [ad_id]).get(ad_id, AdOwner("", Origin.OPERATOR))
    former.check_given_to(ad.first("advertiser_id"), ad_id)
    return Origin.SELLER if edit.seller or former.origin != Origin.OPERATOR else Origin.OPERATOR


def _origin_of_edited(ad_id: str, stored: StoredAd, ad: TableRow) -> Origin:
    """The origin stays. A seller's ad keeps its advertiser, and a campaign's product stays what it is."""
    old = stored.fields or TableRow()
    AdOwner(old.first("advertiser_id") or "", stored.origin).check_given_to(ad.first("advertiser_id"), ad_id)
    if stored.origin == Origin.CAMPAIGN and old.only(_OWNERS) != ad.only(_OWNERS):
        raise InputError("This ad is one of its campaign's `products`. Change that list instead.")
    return stored.origin


def _join_campaign(
    transaction: Transaction, source: CampaignId, target: CampaignId, changes: Changes, by_seller: bool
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
        campaign.is_left_alone |= by_seller and before is None
        save_campaigns(transaction, [campaign])
    return campaign


def delete_ad(
    transaction: Transaction, store: AdStore, ad_id: str, seller: str | None, now: float
) -> TableRow:
    """Returns the ad as it was."""
    if (ad := find_ad(transaction, store, ad_id, seller)) is None:
        raise NotFound(sellers.NO_SUCH_AD)
    remove_ads(transaction, {ad_id: ad}, now, by_seller=bool(seller))
    return live_fields({ad_id: ad})[ad_id]


class CampaignEdit(NamedTuple):
    terms: Changes
    products: Collection[str] | None  # None leaves them as they are
    by_seller: bool


def put_campaign(
    transaction: Transaction, store: AdStore, campaign_id: CampaignId, edit: CampaignEdit, now: float
) -> Campaign:
    """A campaign that was removed comes back with its terms and its spend, but without its ads."""
    add_advertisers(transaction, [campaign_id.advertiser], prepaid=True)
    known = load_campaigns(transaction, [campaign_id]).get(campaign_id)
    if edit.by_seller and known is None:
        check_sellers_id(campaign_id.campaign)
    campaign = (known or Campaign(*campaign_id)).revived().with_terms(edit.terms.values, edit.terms.named)
    campaign.set_directly |= any(CAMPAIGN_COLUMNS[field] in edit.terms.named for field in MONEY_FIELDS)
    campaign.is_left_alone |= bool(edit.products) or (edit.by_seller and known is None)
    save_campaigns(transaction, [campaign])
    if edit.products is not None:
        set_products(transaction, store, campaign_id, edit.products, now)
    transaction.note_catalog_change()
    return campaign


def delete_campaign(
    transaction: Transaction, store: AdStore, campaign_id: CampaignId, by_seller: bool, now: float
) -> None:
    """Removes a campaign and its ads. It keeps its budget and its spend."""
    if (campaign := find_campaign(transaction, campaign_id)) is None:
        raise NotFound(NO_SUCH_CAMPAIGN)
    save_campaigns(transaction, [replace(campaign, removed=True)])
    owners = {"advertiser_id": campaign_id.advertiser, "campaign_id": campaign_id.campaign}
    remove_ads(transaction, _ads_matching(transaction, store, owners), now, by_seller)


def put_advertiser(transaction: Transaction, advertiser_id: str, fields: dict[str, Any]) -> Advertiser:
    known = load_advertisers(transaction, [advertiser_id]).get(advertiser_id)
    advertiser = replace(known or Advertiser(advertiser_id, prepaid=True), removed=False, **fields)
    save_advertisers(transaction, [advertiser])
    return advertiser


def delete_advertiser(transaction: Transaction, store: AdStore, advertiser_id: str, now: float) -> None:
    """Removes an advertiser with its keys, campaigns, ads and products."""
    advertiser = find_advertiser(transaction, advertiser_id)
    if advertiser.balance:
        raise InputError(
            f"The advertiser has a {'balance' if advertiser.balance > 0 else 'debt'} of "
            f"{abs(advertiser.balance) / MICROS:.6f}. Settle it with an adjustment first."
        )
    save_advertisers(transaction, [replace(advertiser, removed=True)])
    revoke_keys(transaction, advertiser=advertiser_id)
    campaigns = list_campaigns(transaction, advertiser_id)
    save_campaigns(transaction, [replace(campaign, removed=True) for campaign in campaigns])
    remove_ads(transaction, _ads_matching(transaction, store, {"advertiser_id": advertiser_id}), now)
    remove_products(transaction, store, list_products(transaction, advertiser_id, "", None), now)


def _ads_matching(reader: Reader, store: AdStore, query: AdQuery) -> dict[str, StoredAd]:
    return store.load(reader, store.ids_matching(reader, query))

"""The ads that a campaign's `products` become, one for each."""

from collections.abc import Collection
from hashlib import blake2b
from urllib.parse import quote

from sqlalchemy import select

from adrank.catalog.ad_owners import Origin
from adrank.catalog.ad_store import AdStore
from adrank.catalog.ads import StoredAd, remove_ads, save_ads
from adrank.catalog.campaigns import of_campaigns, rows_of_campaigns
from adrank.catalog.ids import CampaignId
from adrank.catalog.products import own_products
from adrank.catalog.review import reviews_of_products
from adrank.core.errors import InputError
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import edits
from adrank.io.limits import MAX_ID_BYTES
from adrank.io.rows import TableRow

MAX_CAMPAIGN_PRODUCTS = 10_000
_OF_CAMPAIGNS = select(edits.c.advertiser, edits.c.campaign, edits.c.product, edits.c.ad).where(
    of_campaigns(edits), edits.c.origin == Origin.CAMPAIGN
)


def ad_id_for(campaign: CampaignId, product_id: str) -> str:
    """Returns `advertiser:campaign:product`. One that is too long ends in a hash."""
    owners = (name.replace("%", quote("%")).replace(":", quote(":")) for name in campaign)
    ad_id = ":".join([*owners, product_id])
    if len(ad_id.encode()) <= MAX_ID_BYTES:
        return ad_id
    ending = "::" + blake2b(ad_id.encode(), digest_size=16).hexdigest()
    return ad_id.encode()[: MAX_ID_BYTES - len(ending)].decode(errors="ignore") + ending


def is_reserved_id(ad_id: str) -> bool:
    return ad_id.count(":") >= 2


def products_of_campaigns(reader: Reader, ids: Collection[CampaignId]) -> dict[CampaignId, dict[str, str]]:
    """Returns, for each campaign, the ids of its ads by their products."""
    ads: dict[CampaignId, dict[str, str]] = {campaign_id: {} for campaign_id in ids}
    for row in rows_of_campaigns(reader, _OF_CAMPAIGNS, ids):
        ads[CampaignId(row.advertiser, row.campaign)][row.product] = row.ad
    return ads


def set_products(
    transaction: Transaction, store: AdStore, campaign: CampaignId, names: Collection[str], now: float
) -> None:
    """Makes these the campaign's products. The ads of those that it had already stay as they are."""
    wanted = own_products(transaction, campaign.advertiser, names)
    ad_ids = products_of_campaigns(transaction, [campaign])[campaign]
    remove_ads(transaction, store.load(transaction, [ad_ids[gone] for gone in ad_ids.keys() - wanted]), now)
    new = {ad_id_for(campaign, product_id): product_id for product_id in wanted - ad_ids.keys()}
    if taken := store.load(transaction, new):
        raise InputError(f"The id {min(taken)!r} is another ad's. Give the campaign another id.")
    reviews = reviews_of_products(transaction, campaign.advertiser, new.values())
    ads = {ad_id: _ad(campaign, product_id, reviews[product_id]) for ad_id, product_id in new.items()}
    save_ads(transaction, ads, are_reworded=True)


def _ad(campaign: CampaignId, product_id: str, review: str) -> StoredAd:
    labels = {
        "advertiser_id": [campaign.advertiser],
        "campaign_id": [campaign.campaign],
        "product_id": [product_id],
        "review": [review],
    }
    return StoredAd(TableRow(labels), Origin.CAMPAIGN)

"""The routes of an advertiser's campaigns."""

import asyncio
from collections import defaultdict
from typing import Annotated, Literal

from litestar import delete, get, put
from litestar.params import FromPath, JSONBody
from msgspec import UNSET, Meta, Struct, UnsetType

from adrank.billing.budgets import Spend, spend_of
from adrank.catalog import editing
from adrank.catalog.advertisers import find_advertiser
from adrank.catalog.campaigns import Campaign, find_campaign, list_campaigns
from adrank.catalog.ids import CampaignId, check_id
from adrank.catalog.product_ads import MAX_CAMPAIGN_PRODUCTS, products_of_campaigns
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.core.calendar import iso_time
from adrank.core.errors import Forbidden, InputError, NotFound
from adrank.core.money import MICROS, from_micros
from adrank.decision.request import as_id
from adrank.io.database.connection import Reader
from adrank.io.database.schema import ALL_TIME
from adrank.server.fields import Count, Money, Name, Time, read_changes
from adrank.server.routes.advertisers import ADVERTISER_PATH
from adrank.server.routes.common import (
    DEFAULT_PAGE_SIZE,
    After,
    ApiRequest,
    Limit,
    check_same_id,
    next_cursor,
    path_id,
)
from adrank.server.worker import Worker

_CAMPAIGNS_PATH = ADVERTISER_PATH + "/campaigns"
_CAMPAIGN_PATH = _CAMPAIGNS_PATH + "/{campaign_id:str}"


class CampaignChanges(Struct, forbid_unknown_fields=True):
    """A field that is left out stays as it is, and null clears one."""

    advertiser_id: Name | int | UnsetType = UNSET
    campaign_id: Name | int | UnsetType = UNSET
    status: Name | UnsetType | None = UNSET
    start: Time | UnsetType | None = UNSET
    end: Time | UnsetType | None = UNSET
    daily_budget: Money | UnsetType | None = UNSET
    total_budget: Money | UnsetType | None = UNSET
    frequency_cap: Count | UnsetType | None = UNSET
    bid: Money | UnsetType | None = UNSET
    products: Annotated[list[Name | int], Meta(max_length=MAX_CAMPAIGN_PRODUCTS)] | UnsetType | None = UNSET
    pricing: Literal["cpc"] = "cpc"
    priority: Annotated[Name, Meta(description="Always `auction`.")] = "auction"
    bidding: Literal["manual"] = "manual"


class CampaignView(Struct):
    advertiser_id: str
    campaign_id: str
    status: str
    start: str | None
    end: str | None
    daily_budget: float | None
    total_budget: float | None
    frequency_cap: int | None
    bid: float | None
    products: list[str]
    spend: float
    spend_today: float
    budget_left: Annotated[float | None, Meta(description="What it may still spend today.")]
    pricing: Literal["cpc"] = "cpc"
    priority: Literal["auction"] = "auction"
    bidding: Literal["manual"] = "manual"


class CampaignList(Struct):
    campaigns: list[CampaignView]
    next: str | None


@get(_CAMPAIGNS_PATH, summary="List an advertiser's campaigns")
async def get_campaigns(
    request: ApiRequest, advertiser_id: FromPath[str], after: After = "", limit: Limit = DEFAULT_PAGE_SIZE
) -> CampaignList:
    advertiser_id = path_id("advertiser", advertiser_id)

    def read_page(reader: Reader) -> CampaignList:
        find_advertiser(reader, advertiser_id)
        records = list_campaigns(reader, advertiser_id, after, limit + 1)
        cursor = next_cursor([campaign.campaign for campaign in records], limit)
        return CampaignList(_views(request.worker, reader, records[:limit]), cursor)

    return await request.read(read_page)


@get(_CAMPAIGN_PATH, summary="Read a campaign")
async def get_campaign(
    request: ApiRequest, advertiser_id: FromPath[str], campaign_id: FromPath[str]
) -> CampaignView:
    def read(reader: Reader) -> CampaignView:
        if (campaign := find_campaign(reader, _in_path(advertiser_id, campaign_id))) is None:
            raise NotFound(editing.NO_SUCH_CAMPAIGN)
        return _views(request.worker, reader, [campaign])[0]

    return await request.read(read)


@put(_CAMPAIGN_PATH, summary="Add a campaign, or change the given fields")
async def put_campaign(
    request: ApiRequest,
    advertiser_id: FromPath[str],
    campaign_id: FromPath[str],
    data: JSONBody[CampaignChanges],
) -> CampaignView:
    named = _in_path(advertiser_id, campaign_id)
    check_same_id("advertiser_id", data.advertiser_id, named.advertiser)
    check_same_id("campaign_id", data.campaign_id, named.campaign)
    if data.priority != "auction":
        raise (Forbidden if request.seller else InputError)("The priority must be auction. Leave it out.")
    values = {column: getattr(data, field) for field, column in CAMPAIGN_COLUMNS.items()}
    fields = {column: value for column, value in values.items() if value is not UNSET}
    products = None
    if data.products is not UNSET:
        products = [check_id("product", as_id(name)) for name in data.products or ()]
    worker = request.worker
    terms = await asyncio.to_thread(read_changes, fields, {}, worker.state.calendar.zone)
    edit = editing.CampaignEdit(terms, products, by_seller=bool(request.seller))
    campaign = await request.edit(
        lambda transaction: editing.put_campaign(transaction, worker.store, named, edit, request.now)
    )
    return await request.read(lambda reader: _views(request.worker, reader, [campaign])[0])


@delete(_CAMPAIGN_PATH, summary="Remove a campaign and its ads")
async def delete_campaign(
    request: ApiRequest, advertiser_id: FromPath[str], campaign_id: FromPath[str]
) -> None:
    store = request.worker.store
    named = _in_path(advertiser_id, campaign_id)
    await request.edit(
        lambda transaction: editing.delete_campaign(
            transaction, store, named, bool(request.seller), request.now
        )
    )


def _in_path(advertiser_id: str, campaign_id: str) -> CampaignId:
    return CampaignId(path_id("advertiser", advertiser_id), path_id("campaign", campaign_id))


def _views(worker: Worker, reader: Reader, campaigns: list[Campaign]) -> list[CampaignView]:
    day = worker.state.calendar.day(worker.settings.clock()).name
    ids = [campaign.id for campaign in campaigns]
    spend = defaultdict(Spend, spend_of(reader, ids, [day]))
    products = products_of_campaigns(reader, ids)
    return [
        _view(campaign, sorted(products[campaign.id]), spend[campaign.id, day], spend[campaign.id, ALL_TIME])
        for campaign in campaigns
    ]


def _view(campaign: Campaign, products: list[str], today: Spend, ever: Spend) -> CampaignView:
    budgets = ((campaign.daily_budget, today), (campaign.total_budget, ever))
    left = [max(budget - spend.counted, 0) for budget, spend in budgets if budget is not None]
    return CampaignView(
        advertiser_id=campaign.advertiser,
        campaign_id=campaign.campaign,
        status=campaign.status or "active",
        start=_iso_time(campaign.start),
        end=_iso_time(campaign.end),
        daily_budget=from_micros(campaign.daily_budget),
        total_budget=from_micros(campaign.total_budget),
        frequency_cap=campaign.frequency_cap,
        bid=from_micros(campaign.bid),
        products=products,
        spend=ever.amount / MICROS,
        spend_today=today.amount / MICROS,
        budget_left=from_micros(min(left, default=None)),
    )


def _iso_time(seconds: float | None) -> str | None:
    return None if seconds is None else iso_time(seconds)

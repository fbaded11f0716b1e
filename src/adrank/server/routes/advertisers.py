"""The routes of advertisers and their balances."""

from typing import Annotated, Any, Literal

from litestar import delete, get, post, put
from litestar.params import FromPath, JSONBody
from msgspec import UNSET, Meta, Struct, UnsetType

from adrank.billing.wallets import Transfer, book
from adrank.catalog import editing
from adrank.catalog.advertisers import Advertiser, find_advertiser, list_advertisers
from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY, MICROS, to_micros
from adrank.decision.request import as_id
from adrank.server.fields import Name, Words, check_status
from adrank.server.routes.common import (
    DEFAULT_PAGE_SIZE,
    After,
    ApiRequest,
    Limit,
    check_same_id,
    next_cursor,
    path_id,
)

ADVERTISER_PATH = "/v1/advertisers/{advertiser_id:str}"

Billing = Literal["prepaid", "postpaid"]


class AdvertiserChanges(Struct, forbid_unknown_fields=True):
    """A field that is left out stays as it is. The balance changes only by a top-up or an adjustment."""

    advertiser_id: Name | int | UnsetType = UNSET
    name: Words | UnsetType | None = UNSET
    status: Words | UnsetType | None = UNSET
    billing: Billing | UnsetType = UNSET


class AdvertiserView(Struct):
    advertiser_id: str
    name: str | None
    status: str
    billing: Billing
    balance: float
    debt: Annotated[
        float, Meta(description="What chargebacks took beyond the balance. Top-ups pay it first.")
    ]

    @staticmethod
    def from_record(advertiser: Advertiser) -> AdvertiserView:
        return AdvertiserView(
            advertiser_id=advertiser.id,
            name=advertiser.name,
            status=advertiser.status or "active",
            billing="prepaid" if advertiser.prepaid else "postpaid",
            **_balance_and_debt(advertiser.balance),
        )


class AdvertiserList(Struct):
    advertisers: list[AdvertiserView]
    next: str | None


class TopUp(Struct, forbid_unknown_fields=True):
    amount: Annotated[float, Meta(gt=0, le=MAX_MONEY)]
    reference: Words | int


class Adjustment(Struct, forbid_unknown_fields=True):
    """It takes no more than the balance, unless its reason says `chargeback`."""

    amount: Annotated[float, Meta(ge=-MAX_MONEY, le=MAX_MONEY)]
    reference: Words | int
    reason: Annotated[str, Meta(min_length=1, max_length=2_000, pattern=r"^[^\x00]*$")]


class Receipt(Struct):
    """The balance and the debt are those just after the transfer."""

    advertiser_id: str
    reference: str
    amount: float
    balance: float
    debt: float


def _balance_and_debt(balance: int) -> dict[str, float]:
    return {"balance": max(balance, 0) / MICROS, "debt": max(-balance, 0) / MICROS}


@get("/v1/advertisers", summary="List advertisers")
async def get_advertisers(
    request: ApiRequest, after: After = "", limit: Limit = DEFAULT_PAGE_SIZE
) -> AdvertiserList:
    records = await request.read(lambda reader: list_advertisers(reader, after, limit + 1))
    cursor = next_cursor([advertiser.id for advertiser in records], limit)
    return AdvertiserList(list(map(AdvertiserView.from_record, records[:limit])), cursor)


@get(ADVERTISER_PATH, summary="Read an advertiser")
async def get_advertiser(request: ApiRequest, advertiser_id: FromPath[str]) -> AdvertiserView:
    advertiser = await request.read(
        lambda reader: find_advertiser(reader, path_id("advertiser", advertiser_id))
    )
    return AdvertiserView.from_record(advertiser)


@put(ADVERTISER_PATH, summary="Add an advertiser, or change the given fields")
async def put_advertiser(
    request: ApiRequest, advertiser_id: FromPath[str], data: JSONBody[AdvertiserChanges]
) -> AdvertiserView:
    advertiser_id = path_id("advertiser", advertiser_id)
    check_same_id("advertiser_id", data.advertiser_id, advertiser_id)
    fields: dict[str, Any] = {}
    if data.name is not UNSET:
        fields["name"] = data.name
    if data.status is not UNSET:
        fields["status"] = check_status(data.status) if data.status else None
    if data.billing is not UNSET:
        fields["prepaid"] = data.billing == "prepaid"
    advertiser = await request.edit(
        lambda transaction: editing.put_advertiser(transaction, advertiser_id, fields)
    )
    return AdvertiserView.from_record(advertiser)


@delete(ADVERTISER_PATH, summary="Remove an advertiser, with its keys, campaigns, ads and products")
async def delete_advertiser(request: ApiRequest, advertiser_id: FromPath[str]) -> None:
    store = request.worker.store
    advertiser_id = path_id("advertiser", advertiser_id)
    await request.edit(
        lambda transaction: editing.delete_advertiser(transaction, store, advertiser_id, request.now)
    )


@post(ADVERTISER_PATH + "/top-ups", summary="Add money to a balance, once for a reference", status_code=200)
async def top_up(request: ApiRequest, advertiser_id: FromPath[str], data: JSONBody[TopUp]) -> Receipt:
    return await _book(request, advertiser_id, data)


@post(ADVERTISER_PATH + "/adjustments", summary="Correct a balance, once for a reference", status_code=200)
async def adjust(request: ApiRequest, advertiser_id: FromPath[str], data: JSONBody[Adjustment]) -> Receipt:
    return await _book(request, advertiser_id, data)


async def _book(request: ApiRequest, advertiser_id: str, data: TopUp | Adjustment) -> Receipt:
    transfer = Transfer(
        advertiser=path_id("advertiser", advertiser_id),
        kind="top-up" if isinstance(data, TopUp) else "adjustment",
        reference=as_id(data.reference),
        time=request.now,
        amount=to_micros(data.amount),
        reason=data.reason if isinstance(data, Adjustment) else "",
    )
    if not transfer.reference:
        raise InputError("The reference is empty. Give one that names this payment, so that it counts once.")
    if not transfer.amount:
        raise InputError("The amount is under a millionth. Give a larger one.")
    booked = await request.edit(lambda transaction: book(transaction, transfer))
    return Receipt(
        booked.advertiser, booked.reference, booked.amount / MICROS, **_balance_and_debt(booked.balance)
    )

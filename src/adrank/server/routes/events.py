"""The route by which a backend records impressions, clicks, conversions, purchases and refunds."""

from datetime import datetime
from typing import Annotated, Literal

from litestar import post
from litestar.params import JSONBody
from msgspec import Meta, Struct

from adrank.billing.events import EventKind, Purchase, PurchasedItem, Refund, RefundedItem
from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY, to_micros
from adrank.decision.request import as_id
from adrank.io.limits import MAX_ID_LENGTH
from adrank.server.events import BACKEND_SECONDS, Hit
from adrank.server.fields import Money, Words
from adrank.server.routes.common import ApiRequest
from adrank.server.settings import MAX_EVENTS, MAX_ORDER_ITEMS
from adrank.server.worker import Worker

Id = Annotated[str, Meta(max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")] | int
Quantity = Annotated[float, Meta(gt=0, le=1_000_000)]
# ISO 8601, or Unix seconds. Without a zone it is in the server's.
EventTime = datetime | float


class TokenEvent(Struct, tag_field="type", forbid_unknown_fields=True):
    token: str
    value: Annotated[float, Meta(ge=0, le=MAX_MONEY, description="A conversion's.")] | None = None
    order_id: Words | int | None = None
    user_agent: Annotated[str, Meta(description="The visitor's, to tell known bots.")] | None = None
    ip: Annotated[Words, Meta(description="The visitor's, for the limits on one address.")] | None = None
    time: EventTime | None = None


class ImpressionEvent(TokenEvent, tag="impression"):
    pass


class ClickEvent(TokenEvent, tag="click"):
    """Its `time` places it among the user's purchases, if it is sent later than it happened."""


class ConversionEvent(TokenEvent, tag="conversion"):
    pass


class Item(Struct, forbid_unknown_fields=True):
    product_id: Id
    price: Annotated[Money, Meta(description="Of one.")]
    quantity: Quantity = 1
    advertiser_id: Id | None = None


class PurchaseEvent(Struct, tag_field="type", tag="purchase", forbid_unknown_fields=True):
    user_id: Id
    order_id: Id
    items: Annotated[list[Item], Meta(min_length=1, max_length=MAX_ORDER_ITEMS)]
    time: EventTime | None = None
    log_user: Annotated[bool, Meta(description="False credits it to no click.")] = True


class ReturnedItem(Struct, forbid_unknown_fields=True):
    product_id: Id
    quantity: Quantity = 1


class RefundEvent(Struct, tag_field="type", tag="refund", forbid_unknown_fields=True):
    """Without `items`, it gives back the whole order. Its `time` changes nothing."""

    order_id: Id
    refund_id: Id
    items: Annotated[list[ReturnedItem], Meta(min_length=1, max_length=MAX_ORDER_ITEMS)] | None = None
    time: EventTime | None = None


SentEvent = ImpressionEvent | ClickEvent | ConversionEvent | PurchaseEvent | RefundEvent
_KINDS: dict[type, EventKind] = {
    ImpressionEvent: "impression",
    ClickEvent: "click",
    ConversionEvent: "conversion",
}


class SentEvents(Struct, forbid_unknown_fields=True):
    events: Annotated[list[SentEvent], Meta(max_length=MAX_EVENTS)]


class EventResult(Struct):
    status: Literal["accepted", "duplicate", "rejected"]
    reason: str | None


class EventResults(Struct):
    results: list[EventResult]


@post("/v1/events", summary="Record events", status_code=200)
async def events(request: ApiRequest, data: JSONBody[SentEvents]) -> EventResults:
    worker = request.worker
    now = request.now
    received = [await _received(worker, event, now) for event in data.events]
    results = await worker.events.record(received, BACKEND_SECONDS, now)
    return EventResults([EventResult(*result) for result in results])


async def _received(worker: Worker, event: SentEvent, now: float) -> Hit | Purchase | Refund:
    if isinstance(event, PurchaseEvent):
        return _purchase(worker, event, now)
    if isinstance(event, RefundEvent):
        items = [RefundedItem(as_id(item.product_id), item.quantity) for item in event.items or ()]
        return Refund(as_id(event.order_id), as_id(event.refund_id), items or None)
    return Hit(
        kind=_KINDS[type(event)],
        token=await worker.open_token(event.token),
        user_agent=event.user_agent or "",
        address=event.ip or "",
        value=to_micros(event.value or 0),
        order=as_id(event.order_id) if isinstance(event, ConversionEvent) else "",
        time=None if event.time is None else _seconds(worker, event.time),
    )


def _purchase(worker: Worker, event: PurchaseEvent, now: float) -> Purchase:
    items = []
    for item in event.items:
        name = as_id(item.product_id)
        if item.quantity * item.price > MAX_MONEY:
            raise InputError(f"The item {name!r} comes to over {MAX_MONEY:,}. Check its price and quantity.")
        price = to_micros(item.price)
        items.append(
            PurchasedItem(name, item.quantity, price, as_id(item.advertiser_id), worker.advertiser_of(name))
        )
    return Purchase(
        order=as_id(event.order_id),
        viewer=worker.codec.pseudonym("user", as_id(event.user_id)) if event.log_user else 0,
        time=now if event.time is None else _seconds(worker, event.time),
        received=now,
        items=items,
    )


def _seconds(worker: Worker, time: EventTime) -> float:
    if isinstance(time, datetime):
        return time.replace(tzinfo=time.tzinfo or worker.state.calendar.zone).timestamp()
    return time

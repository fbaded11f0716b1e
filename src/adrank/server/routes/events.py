"""The route by which a backend records impressions, clicks and conversions."""

from typing import Annotated, Literal

from litestar import post
from litestar.params import JSONBody
from msgspec import Meta, Struct

from adrank.core.money import MAX_MONEY, to_micros
from adrank.decision.request import as_id
from adrank.server.events import BACKEND_SECONDS, Hit
from adrank.server.routes.common import ApiRequest
from adrank.server.settings import MAX_EVENTS, MAX_ID_LENGTH

Name = Annotated[str, Meta(max_length=MAX_ID_LENGTH, pattern="^[^\\x00]*$")]


class SentEvent(Struct, forbid_unknown_fields=True):
    type: Literal["impression", "click", "conversion"]
    token: str
    value: Annotated[float, Meta(ge=0, le=MAX_MONEY, description="A conversion's.")] | None = None
    order_id: Name | int | None = None
    user_agent: Annotated[str, Meta(description="The visitor's, to tell known bots.")] | None = None
    ip: Annotated[Name, Meta(description="The visitor's, for the limits on one address.")] | None = None


class SentEvents(Struct, forbid_unknown_fields=True):
    events: Annotated[list[SentEvent], Meta(max_length=MAX_EVENTS)]


class EventResult(Struct):
    status: Literal["accepted", "duplicate", "rejected"]
    reason: str | None


class EventResults(Struct):
    results: list[EventResult]


@post("/v1/events", summary="Record events", status_code=200)
async def events(request: ApiRequest, data: JSONBody[SentEvents]) -> EventResults:
    hits = [
        Hit(
            kind=event.type,
            token=await request.worker.open_token(event.token),
            user_agent=event.user_agent or "",
            address=event.ip or "",
            value=to_micros(event.value or 0),
            order=as_id(event.order_id) if event.type == "conversion" else "",
        )
        for event in data.events
    ]
    return EventResults(
        [EventResult(*result) for result in await request.worker.events.record(hits, BACKEND_SECONDS)]
    )

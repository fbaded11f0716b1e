"""The routes that record impressions, clicks and conversions."""

from typing import Annotated, Literal
from urllib.parse import quote, unquote

from litestar import Response, get, post
from litestar.exceptions import NotFoundException
from litestar.params import FromPath, JSONBody
from msgspec import Meta, Struct

from adrank.billing.events import EventKind, Result
from adrank.core.errors import Unavailable
from adrank.core.money import MAX_MONEY, to_micros
from adrank.decision.request import as_id
from adrank.server import screening
from adrank.server.events import UNAVAILABLE, Hit
from adrank.server.routes.common import ApiRequest
from adrank.server.settings import MAX_EVENTS, MAX_ID_LENGTH, is_web_address
from adrank.server.tokens import OpenedToken

PIXEL = bytes.fromhex(
    "47494638396101000100800000000000ffffff21f90401000000002c00000000010001000002024401003b"
)
# What may stand in an address as it is.
_URL_MARKS = ":/%#?=@[]!$&'()*+,;"

Name = Annotated[str, Meta(max_length=MAX_ID_LENGTH, pattern="^[^\\x00]*$")]


class SentEvent(Struct, forbid_unknown_fields=True):
    type: Literal["impression", "click", "conversion"]
    token: str
    value: Annotated[float, Meta(ge=0, le=MAX_MONEY, description="A conversion's.")] | None = None
    order_id: Name | int | None = None
    user_agent: Annotated[str, Meta(description="The visitor's, to tell known bots.")] | None = None
    ip: Annotated[Name, Meta(description="The visitor's, to tell repeats where there is no user.")] | None = (
        None
    )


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
    return EventResults([EventResult(*result) for result in await request.worker.events.record(hits)])


@get("/v1/click/{token:str}", summary="Record a click and redirect", status_code=302)
async def click(request: ApiRequest, token: FromPath[str]) -> Response[bytes]:
    token = unquote(token)
    opened = await request.worker.open_token(token)
    result = await _record(request, "click", opened)
    headers = _headers(result)
    if opened is None:
        raise NotFoundException("This link is not valid.", headers=headers)
    url = await request.worker.url_of(opened.ticket.ad)
    if url and is_web_address(url):
        headers["Location"] = quote(url.replace("{token}", token), _URL_MARKS)
        return Response(b"", headers=headers, media_type="text/plain")
    return Response(
        b"", status_code=503 if result == UNAVAILABLE else 204, headers=headers, media_type="text/plain"
    )


@get("/v1/impression/{token:str}", summary="Record an impression", media_type="image/gif")
async def impression(request: ApiRequest, token: FromPath[str]) -> Response[bytes]:
    result = await _record(request, "impression", await request.worker.open_token(unquote(token)))
    status = {"forged": 404, "unavailable": 503}.get(result.reason or "", 200)
    return Response(PIXEL, status_code=status, headers=_headers(result), media_type="image/gif")


async def _record(request: ApiRequest, kind: EventKind, token: OpenedToken | None) -> Result:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in request.scope["headers"]}
    hit = Hit(
        kind=kind,
        token=token,
        user_agent=headers.get("user-agent", ""),
        address=request.client.host if request.client else "",
        refusal=screening.request_refusal(request.scope["state"]["method"], headers),
    )
    try:
        return (await request.worker.events.record([hit]))[0]
    except Unavailable:
        return UNAVAILABLE


def _headers(result: Result) -> dict[str, str]:
    headers = {"Cache-Control": "no-store", "X-Robots-Tag": "noindex", "Adrank-Status": result.status}
    return headers | {"Adrank-Reason": result.reason} if result.reason else headers

"""The two links that a visitor's browser follows. What a person can see here is a page, and never JSON."""

import ipaddress
from typing import Any
from urllib.parse import quote

from litestar import Response, get
from litestar.params import FromPath
from litestar.types import Receive, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from adrank.billing.events import EventKind, Result
from adrank.core.errors import Unavailable
from adrank.server import screening
from adrank.server.events import UNAVAILABLE, VISITOR_SECONDS, Hit
from adrank.server.routes.common import ApiRequest
from adrank.server.routes.direct import Answer
from adrank.server.tokens import OpenedToken
from adrank.server.worker import Worker

CLICK_PATH = "/v1/click/"
IMPRESSION_PATH = "/v1/impression/"
PIXEL = bytes.fromhex(
    "47494638396101000100800000000000ffffff21f90401000000002c00000000010001000002024401003b"
)
# What may stand in an address as it is.
_URL_MARKS = ":/%#?=@[]!$&'()*+,;"
_PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    "<title>{0}</title><p>{0}</p></html>"
)


@get(
    CLICK_PATH + "{token:str}", summary="Record a click and redirect", status_code=302, media_type="text/html"
)
async def click(request: ApiRequest, token: FromPath[str]) -> Response[bytes]:
    return (await _click(request.worker, request.scope, token)).for_framework()


@get(IMPRESSION_PATH + "{token:str}", summary="Record an impression", media_type="image/gif")
async def impression(request: ApiRequest, token: FromPath[str]) -> Response[bytes]:
    return (await _impression(request.worker, request.scope, token)).for_framework()


class DirectLinks:
    """Answers as `click` and `impression` do, without the framework, once it has the visitor's address."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._behind_proxy: Any = ProxyHeadersMiddleware(self._answer, worker.settings.trusted_proxies)

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        peer = scope["client"][0] if scope.get("client") else ""
        if peer not in self._behind_proxy.trusted_hosts and b"x-forwarded-for" in dict(scope["headers"]):
            self._note_untrusted_proxy(peer)
        await self._behind_proxy(scope, receive, send)

    async def _answer(self, scope: Any, _: Any, send: Any) -> None:
        path = scope["path"]
        if path.startswith(CLICK_PATH):
            answer = await _click(self._worker, scope, path.removeprefix(CLICK_PATH))
        else:
            answer = await _impression(self._worker, scope, path.removeprefix(IMPRESSION_PATH))
        await answer.send(send)

    def _note_untrusted_proxy(self, peer: str) -> None:
        """Anyone can send that header, so only a peer inside the network makes the server unhealthy."""
        message = (
            f"{peer} sends X-Forwarded-For but is not trusted, so all its visitors count as one address, "
            f"and most of their clicks are not billed. If it is your proxy, add --trusted-proxy {peer}."
        )
        try:
            is_inside = ipaddress.ip_address(peer).is_private
        except ValueError:
            is_inside = False
        self._worker.note_proxy(message, is_inside)


async def _click(worker: Worker, scope: Any, token: str) -> Answer:
    opened = await worker.open_token(token)
    try:
        url = await worker.destination_of(opened.ticket.ad) if opened else None
    except Unavailable:
        return _page(503, "This ad cannot be opened just now. Please try again.", _headers(UNAVAILABLE))
    result = await _record(worker, scope, "click", opened, leads_nowhere=url is None)
    headers = _headers(result)
    if result.reason == "prefetch":
        # A browser keeps a redirect that it fetched ahead, and then does not send the real click.
        return _page(403, "This link is not fetched ahead.", headers)
    if url is None:
        return _page(404, "This ad is no longer available." if opened else "This link is not valid.", headers)
    return Answer(
        302, b"", "text/html", headers | {"Location": quote(url.replace("{token}", token), _URL_MARKS)}
    )


async def _impression(worker: Worker, scope: Any, token: str) -> Answer:
    result = await _record(worker, scope, "impression", await worker.open_token(token))
    status = {"forged": 404, "prefetch": 403, "unavailable": 503}.get(result.reason or "", 200)
    return Answer(status, PIXEL, "image/gif", _headers(result))


async def _record(
    worker: Worker, scope: Any, kind: EventKind, token: OpenedToken | None, leads_nowhere: bool = False
) -> Result:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    hit = Hit(
        kind=kind,
        token=token,
        user_agent=headers.get("user-agent", ""),
        address=scope["client"][0] if scope.get("client") else "",
        refusal=screening.request_refusal(scope["method"], headers),
        leads_nowhere=leads_nowhere,
    )
    try:
        return (await worker.events.record([hit], VISITOR_SECONDS, worker.settings.clock()))[0]
    except Unavailable:
        return UNAVAILABLE


def _headers(result: Result) -> dict[str, str]:
    headers = {"Cache-Control": "no-store", "X-Robots-Tag": "noindex", "Adrank-Status": result.status}
    return headers | {"Adrank-Reason": result.reason} if result.reason else headers


def _page(status: int, sentence: str, headers: dict[str, str]) -> Answer:
    return Answer(status, _PAGE.format(sentence).encode(), "text/html; charset=utf-8", headers)

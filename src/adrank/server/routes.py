"""The HTTP routes."""

import asyncio
import base64
import hashlib
import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from adrank.billing.ledger import EventKind, Result, Ticket
from adrank.billing.spending import overview
from adrank.core.calendar import DAY
from adrank.core.errors import InputError, Unavailable
from adrank.core.money import MICROS
from adrank.decision.request import as_id
from adrank.io.state import Models
from adrank.server import messages, screening
from adrank.server.ad_edits import check_ad_id, merged, read_changes
from adrank.server.openapi import openapi
from adrank.server.settings import OTHER_BYTES, RANK_BYTES, is_web_address
from adrank.server.worker import Hit, Worker

PIXEL = bytes.fromhex(
    "47494638396101000100800000000000ffffff21f90401000000002c00000000010001000002024401003b"
)
CONSOLE_DAYS, CONSOLE_CAMPAIGNS = 14, 50
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_CONSOLE_POLICY = "default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"

Handler = Callable[[Request], Awaitable[Response]]


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


async def _body(request: Request, most: int, kind: Any = Any) -> Any:
    too_large = HTTPException(413, f"The body has over {most:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise too_large
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"The body is not valid: {error}.") from error


class Routes:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.key = worker, worker.api_key.encode()

    def has_key(self, request: Request) -> bool:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(key.strip().encode("latin-1"), self.key)

    async def rank(self, request: Request) -> Response:
        return _json(await self.worker.rank(self.worker.ranker.parse(await _body(request, RANK_BYTES))))

    async def preview(self, request: Request) -> Response:
        return _json(await self.worker.preview(self.worker.ranker.parse(await _body(request, RANK_BYTES))))

    async def events(self, request: Request) -> Response:
        hits = [
            Hit(one.type, one.token, one.user_agent or "", one.ip or "")._replace(
                value=round((one.value or 0) * MICROS), order=as_id(one.order_id) * (one.type == "conversion")
            )
            for one in (await _body(request, OTHER_BYTES, messages.Events)).events
        ]
        results = await self.worker.record(hits, [await self.worker.open(hit.token) for hit in hits])
        return _json(messages.Results([messages.Result(*result) for result in results]))

    async def _hit(self, request: Request, kind: EventKind) -> tuple[Ticket | None, dict[str, str]]:
        headers, token = dict(request.headers.items()), request.path_params["token"]
        address, opened = request.client.host if request.client else "", await self.worker.open(token)
        hit = Hit(
            kind, token, headers.get("user-agent", ""), address, screening.of_hit(request.method, headers)
        )
        try:
            (result,) = await self.worker.record([hit], [opened])
        except Unavailable:
            result = Result("rejected", "unavailable")
        answer = {"Cache-Control": "no-store", "X-Robots-Tag": "noindex", "Adrank-Status": result.status}
        return opened and opened[0], answer | ({"Adrank-Reason": result.reason} if result.reason else {})

    async def click(self, request: Request) -> Response:
        ticket, headers = await self._hit(request, "click")
        if not ticket:
            raise HTTPException(404, "This link is not valid.", headers)
        url = await self.worker.address_of(ticket.ad)
        if url and is_web_address(url):
            return RedirectResponse(url.replace("{token}", request.path_params["token"]), 302, headers)
        return Response(
            status_code=503 if headers.get("Adrank-Reason") == "unavailable" else 204, headers=headers
        )

    async def impression(self, request: Request) -> Response:
        headers = (await self._hit(request, "impression"))[1]
        status = {"forged": 404, "unavailable": 503}.get(headers.get("Adrank-Reason", ""), 200)
        return Response(PIXEL, status, headers, "image/gif")

    async def ad(self, request: Request) -> Response:
        ad_id, worker, store = request.path_params["id"], self.worker, self.worker.loader.store
        check_ad_id(ad_id)
        content = worker.loader.loaded.arms[0].decider.artifact
        ads = content.inventory.ads
        # Columns that the model has not learned from are still the ads' own.
        kinds: dict[str, Any] = {f"ads.{name}": "list" for name in ads.labels} | {
            f"ads.{name}": "number" for name in ads.numbers
        }
        kinds |= content.reading.kinds
        if request.method == "PUT":
            new, given = await asyncio.to_thread(
                read_changes, ad_id, await _body(request, OTHER_BYTES), kinds
            )
            found: Any = await asyncio.to_thread(store.put, ad_id, lambda old: merged(old, new, given), given)
        elif request.method == "DELETE":
            found = await asyncio.to_thread(store.delete, ad_id, worker.settings.clock())
        else:
            found = await asyncio.to_thread(store.get, ad_id)
        if not found:
            raise HTTPException(404, "There is no such ad.")
        if request.method in ("PUT", "DELETE"):
            with suppress(Unavailable, InputError):
                await worker.after_edit()
        return Response(status_code=204) if found is True else _json({"ad_id": ad_id} | found.written(kinds))

    async def health(self, _: Request) -> Response:
        """A worker listens only once it is warm. It serves on while it is degraded."""
        model, troubles = self.worker.loader.loaded.arms[0].decider.name, sorted(self.worker.troubles)
        return _json({"status": "degraded" if troubles else "ok", "model": model, "failing": troubles})

    async def metrics(self, _: Request) -> Response:
        return Response(
            await asyncio.to_thread(self.worker.metrics.text), media_type="text/plain; version=0.0.4"
        )

    async def schema(self, _: Request) -> Response:
        return _json(openapi())

    async def summary(self, _: Request) -> Response:
        state, now, lineup = self.worker.state, self.worker.settings.clock(), self.worker.loader.loaded.lineup
        first, today = (state.calendar.day(now - days * DAY).name for days in (CONSOLE_DAYS - 1, 0))
        found = await asyncio.to_thread(overview, state.database, first, today, CONSOLE_CAMPAIGNS)
        models = {
            "models": list(lineup.files),
            "share": lineup.share,
            "refused": state.read("models.json", Models).refused,
        }
        return _json(
            found | models | {"time_zone": state.calendar.zone.key, "troubles": self.worker.troubles}
        )

    async def console(self, request: Request) -> Response:
        """Without the key it is a 401 with the same page, which holds no data and asks for the key."""
        page = files("adrank.server").joinpath("console.html").read_bytes()
        script = base64.b64encode(
            hashlib.sha256(page.partition(b"<script>")[2].partition(b"</script>")[0]).digest()
        )
        headers = {"Content-Security-Policy": f"{_CONSOLE_POLICY}; script-src 'sha256-{script.decode()}'"}
        return Response(page, 200 if self.has_key(request) else 401, headers | _CHALLENGE, "text/html")

    def problem(self, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return _json(messages.Problem(error.detail), error.status_code, error.headers)
        if isinstance(error, Unavailable):
            self.worker.metrics.overloaded.inc()
            return _json(messages.Problem(f"{error} Send it again."), 503, {"Retry-After": "1"})
        return _json(messages.Problem(str(error)), 400)


@dataclass
class _Endpoint:
    routes: Routes
    handler: Handler
    public: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            if not (self.public or self.routes.has_key(request)):
                raise HTTPException(401, "Send the API key as `Authorization: Bearer KEY`.", _CHALLENGE)
            response = await self.handler(request)
        except (HTTPException, InputError, Unavailable, ClientDisconnect) as error:
            response = self.routes.problem(error)
        await response(scope, receive, send)


def application(worker: Worker) -> Router:
    own = Routes(worker)
    routes = [
        Route("/v1/rank", _Endpoint(own, own.rank), methods=["POST"]),
        Route("/v1/click/{token}", _Endpoint(own, own.click, public=True), methods=["GET"]),
        Route("/v1/impression/{token}", _Endpoint(own, own.impression, public=True), methods=["GET"]),
        Route("/v1/events", _Endpoint(own, own.events), methods=["POST"]),
        Route("/v1/ads/{id:path}", _Endpoint(own, own.ad), methods=["GET", "PUT", "DELETE"]),
        Route("/v1/preview", _Endpoint(own, own.preview), methods=["POST"]),
        Route("/v1/summary", _Endpoint(own, own.summary), methods=["GET"]),
        Route("/health", _Endpoint(own, own.health, public=True), methods=["GET"]),
        Route("/metrics", _Endpoint(own, own.metrics), methods=["GET"]),
        Route("/openapi.json", _Endpoint(own, own.schema), methods=["GET"]),
        Route("/", _Endpoint(own, own.console, public=True), methods=["GET"]),
    ]
    # A bare router, because Starlette's middleware costs a click as much as its own work does.
    # Its slash redirects would go to whichever Host the caller names.
    return Router(routes, redirect_slashes=False, lifespan=worker.running)

"""The routes that say how the server is doing, and the console's page."""

import asyncio
import base64
import hashlib
from importlib.resources import files
from typing import Any, Literal

from litestar import Response, get
from msgspec import Struct

from adrank.billing.overview import overview
from adrank.core.calendar import DAY
from adrank.io.state import Models
from adrank.server.access import CHALLENGE
from adrank.server.routes.common import ApiRequest

CONSOLE_DAYS = 14
CONSOLE_CAMPAIGNS = 50
_CONSOLE_POLICY = "default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"


class Health(Struct):
    status: Literal["ok", "degraded"]
    model: str
    failing: list[str]


@get("/health", summary="Whether it serves")
async def health(request: ApiRequest) -> Health:
    """A worker listens only once it is warm. It serves on while it is degraded."""
    failing = sorted(request.worker.board.troubles())
    return Health("degraded" if failing else "ok", request.worker.loaded.engines[0].name, failing)


@get("/metrics", summary="Prometheus metrics", media_type="text/plain; version=0.0.4")
async def metrics(request: ApiRequest) -> bytes:
    return request.worker.metrics.text()


@get("/openapi.json", include_in_schema=False)
async def openapi(request: ApiRequest) -> dict[str, Any]:
    return request.app.state.describe()


@get("/v1/summary", summary="Traffic, spend and models")
async def summary(request: ApiRequest) -> dict[str, Any]:
    worker = request.worker
    calendar = worker.state.calendar
    now = worker.settings.clock()
    first = calendar.day(now - (CONSOLE_DAYS - 1) * DAY).name
    ledger = await asyncio.to_thread(
        overview, worker.state.database, first, calendar.day(now).name, CONSOLE_CAMPAIGNS
    )
    return ledger | {
        "models": list(worker.loaded.deployment.files),
        "share": worker.loaded.deployment.share,
        "refused": worker.state.read("models.json", Models).refused,
        "time_zone": calendar.zone.key,
        "troubles": worker.board.troubles(),
    }


@get("/", include_in_schema=False)
async def console(request: ApiRequest) -> Response[bytes]:
    """Without the key it is a 401 with the same page, which holds no data and asks for the key."""
    page = files("adrank.server").joinpath("console.html").read_bytes()
    script = page.partition(b"<script>")[2].partition(b"</script>")[0]
    digest = base64.b64encode(hashlib.sha256(script).digest()).decode()
    headers = CHALLENGE | {"Content-Security-Policy": f"{_CONSOLE_POLICY}; script-src 'sha256-{digest}'"}
    status = 200 if request.worker.keys.is_admin(request.scope["headers"]) else 401
    return Response(page, status_code=status, headers=headers, media_type="text/html")

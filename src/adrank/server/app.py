"""The HTTP application. Litestar routes it, and generates its OpenAPI description from the types."""

from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import msgspec
from litestar import Litestar, Response, Router
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Receive, Send

from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import logger
from adrank.server.routes import ads, advertisers, campaigns, decisions, events, links, status
from adrank.server.routes.common import ApiRequest, Problem, describe_problem, require_key
from adrank.server.settings import MAX_BODY_BYTES
from adrank.server.worker import Worker

_PUBLIC = [links.click, links.impression, status.health, status.console]
_WITH_KEY = [
    decisions.rank,
    decisions.preview,
    events.events,
    *(ads.list_ads, ads.get_ad, ads.put_ad, ads.delete_ad),
    *(advertisers.get_advertisers, advertisers.get_advertiser, advertisers.put_advertiser),
    *(advertisers.delete_advertiser, advertisers.top_up, advertisers.adjust),
    *(campaigns.get_campaigns, campaigns.get_campaign, campaigns.put_campaign, campaigns.delete_campaign),
    *(status.summary, status.metrics, status.openapi),
]
_LINKS = (links.CLICK_PATH, links.IMPRESSION_PATH)
_AD_PREFIX = ads.ADS_PATH + "/"


def application(worker: Worker) -> ASGIApp:
    framework = _framework(
        state=State({"worker": worker, "describe": _description}),
        lifespan=[lambda _: worker.running()],
        openapi_config=None,
    )
    direct_links = links.DirectLinks(worker)

    async def app(scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await framework(scope, receive, send)
        elif scope["path"] == decisions.RANK_PATH and scope["method"] == "POST":
            await decisions.rank_directly(worker, scope, receive, send)
        elif scope["path"].startswith(_LINKS) and scope["method"] in ("GET", "HEAD"):
            await direct_links(scope, receive, send)
        else:
            await framework(_for_routing(scope), receive, send)

    return app


def _for_routing(scope: dict[str, Any]) -> Any:
    """An id may hold a slash, so paths are routed with their percent signs. A HEAD is routed as a GET."""
    path = scope["raw_path"].decode("latin-1").partition("?")[0]
    # An ad's id ends its path, and so its slashes need no percent sign.
    if scope["path"].startswith(_AD_PREFIX):
        path = _AD_PREFIX + quote(scope["path"].removeprefix(_AD_PREFIX), safe="")
    method = scope["method"]
    return scope | {
        "path": path,
        "method": "GET" if method == "HEAD" else method,
    }


def _framework(**options: Any) -> Litestar:
    with_key = Router("/", route_handlers=_WITH_KEY, guards=[_require_key], security=[{"key": []}])
    return Litestar(
        [*_PUBLIC, with_key],
        request_class=ApiRequest,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: _answer_problem},
        logging_config=None,
        **options,
    )


async def _require_key(connection: ASGIConnection, _: Any) -> None:
    require_key(connection.app.state.worker, connection.scope["headers"])


def _answer_problem(request: Any, error: Exception) -> Response[Problem]:
    if not isinstance(error, HTTPException | InputError | Unavailable):
        logger.error("%s failed", request.url.path, exc_info=error)
        return Response(Problem("The server failed. What it printed says why."), status_code=500)
    problem, status_code, headers = describe_problem(request.app.state.worker, error)
    return Response(problem, status_code=status_code, headers=headers)


@cache
def _description() -> dict[str, Any]:
    """It comes from an application of its own, because Litestar would also serve it without the key."""
    key = Components(security_schemes={"key": SecurityScheme(type="http", scheme="bearer")})
    config = OpenAPIConfig(title="adrank", version=version("adrank"), components=key)
    description = _framework(openapi_config=config).openapi_schema.to_schema()
    problem = {
        "description": "A problem: 400 or 413 for bad input, 401, 404, or 503 for a request to send again",
        "content": {"application/json": {"schema": msgspec.json.schema(Problem)["$defs"]["Problem"]}},
    }
    for operations in description["paths"].values():
        for operation in operations.values():
            # Litestar describes its own answer to bad input, which this application replaces.
            operation["responses"].pop("400", None)
            operation["responses"]["default"] = problem
    return description

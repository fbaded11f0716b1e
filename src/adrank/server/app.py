"""The HTTP application. Litestar routes it, and generates its OpenAPI description from the types."""

from functools import cache
from importlib.metadata import version
from itertools import chain
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from litestar import Litestar, Response, Router
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Components, SecurityScheme
from litestar.types import ASGIApp, Receive, Send

from adrank.catalog.api_keys import Role
from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import logger
from adrank.server.access import DECIDING, SELLING, advertiser_for
from adrank.server.routes import (
    ads,
    advertisers,
    campaigns,
    changes,
    decisions,
    events,
    keys,
    links,
    products,
    reports,
    status,
)
from adrank.server.routes.common import ApiRequest, Problem, describe_problem
from adrank.server.settings import MAX_BODY_BYTES
from adrank.server.worker import Worker

_PUBLIC = [links.click, links.impression, status.health, status.console]
# A route is open to the roles that it is listed under. A seller's must keep to `request.seller`.
_BY_ROLES: dict[tuple[Role, ...], list[Any]] = {
    (*DECIDING, "advertiser"): [status.openapi],
    DECIDING: [decisions.rank, decisions.preview, events.events],
    SELLING: [
        *(ads.list_ads, ads.get_ad, ads.put_ad, ads.delete_ad),
        *(campaigns.get_campaigns, campaigns.get_campaign, campaigns.put_campaign, campaigns.delete_campaign),
        *(advertisers.get_advertiser, products.get_products, products.get_product),
        *(reports.get_report, reports.get_statement),
    ],
    ("admin",): [
        *(advertisers.get_advertisers, advertisers.put_advertiser, advertisers.delete_advertiser),
        *(advertisers.top_up, advertisers.adjust),
        *(products.put_product_batch, products.put_product, products.delete_product),
        *(keys.post_key, keys.get_keys, keys.get_key, keys.delete_key),
        *(changes.get_changes, status.summary, status.metrics),
    ],
}
_ROLES = {handler.fn: roles for roles, handlers in _BY_ROLES.items() for handler in handlers}
_LINKS = (links.CLICK_PATH, links.IMPRESSION_PATH)
# The id of an ad or a product ends its path, and so its slashes need no percent sign.
_ID_PREFIXES = (ads.ADS_PATH + "/", products.PRODUCTS_PATH + "/")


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
    for prefix in filter(scope["path"].startswith, _ID_PREFIXES):
        path = prefix + quote(scope["path"].removeprefix(prefix), safe="")
    method = scope["method"]
    return scope | {
        "path": path,
        "method": "GET" if method == "HEAD" else method,
    }


def _framework(**options: Any) -> Litestar:
    guarded = Router(
        "/", route_handlers=list(chain(*_BY_ROLES.values())), guards=[_guard], security=[{"key": []}]
    )
    return Litestar(
        [*_PUBLIC, guarded],
        request_class=ApiRequest,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={Exception: _answer_problem},
        logging_config=None,
        **options,
    )


async def _guard(connection: ASGIConnection, handler: Any) -> None:
    roles = _ROLES.get(handler.fn, ("admin",))
    caller = await connection.app.state.worker.keys.caller(connection.scope["headers"], roles)
    if named := connection.path_params.get("advertiser_id"):
        advertiser_for(caller, unquote(named))
    connection.state.caller = caller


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
        "description": "A problem: 400 or 413 for bad input, 401, 403, 404, 409, or 503 to send it again",
        "content": {"application/json": {"schema": msgspec.json.schema(Problem)["$defs"]["Problem"]}},
    }
    for operations in description["paths"].values():
        for operation in operations.values():
            # Litestar describes its own answer to bad input, which this application replaces.
            operation["responses"].pop("400", None)
            operation["responses"]["default"] = problem
    return description

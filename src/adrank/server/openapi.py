"""The OpenAPI description, made from the types that the routes decode."""

from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from adrank.decision.request import Decision
from adrank.io.schema import AD_KINDS
from adrank.server import messages
from adrank.server.ad_edits import TYPES
from adrank.server.ranking import ServedRequest

Ad = msgspec.defstruct(
    "Ad", [(name, TYPES[kind] | None, None) for name, kind in ({"ad_id": "id"} | AD_KINDS).items()]
)
_PROBLEMS = {
    400: "The request is not valid",
    401: "The key is missing or wrong",
    404: "There is no such thing",
    413: "The body is too large",
    503: "Overloaded, or the ledger is unavailable. Send it again",
}


def _content(name: str) -> dict[str, Any]:
    if "/" in name:
        return {"content": {name: {}}}
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}}


def _operation(
    summary: str, answers: dict[int, str], problems: list[int], body: str = "", parameter: str = ""
) -> dict[str, Any]:
    responses = {
        str(code): {"description": summary} | (_content(name) if name else {})
        for code, name in answers.items()
    }
    responses |= {str(code): {"description": _PROBLEMS[code], **_content("Problem")} for code in problems}
    operation: dict[str, Any] = {"summary": summary, "responses": responses}
    if body:
        operation["requestBody"] = {"required": True, **_content(body)}
    if parameter:
        schema = {"type": "string", "minLength": 1}
        operation["parameters"] = [{"name": parameter, "in": "path", "required": True, "schema": schema}]
    return operation | {"security": [{"key": []}] if 401 in problems else []}


@cache
def openapi() -> dict[str, Any]:
    types = [ServedRequest, Decision, messages.Events, messages.Results, messages.Problem, Ad]
    schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")[1]
    for name, field in schemas["ServedRequest"]["properties"].items():
        # In a request, null stands for the default.
        if "type" in field:
            schemas["ServedRequest"]["properties"][name] = {"anyOf": [field, {"type": "null"}]}
    posted, of_ad, json = [400, 401, 413, 503], [400, 401, 404, 503], "application/json"
    pixel = _operation(
        "Record an impression", dict.fromkeys([200, 404, 503], "image/gif"), [], parameter="token"
    )
    pixel["responses"]["404"]["content"] |= _content("Problem")["content"]
    paths = {
        "/v1/rank": {"post": _operation("Decide a request", {200: "Decision"}, posted, "ServedRequest")},
        "/v1/preview": {
            "post": _operation("Decide without tokens or logging", {200: "Decision"}, posted, "ServedRequest")
        },
        "/v1/events": {"post": _operation("Record events", {200: "Results"}, posted, "Events")},
        "/v1/click/{token}": {
            "get": _operation("Record a click and redirect", {302: "", 204: "", 503: ""}, [404], "", "token")
        },
        "/v1/impression/{token}": {"get": pixel},
        "/v1/ads/{id}": {
            "get": _operation("Read an ad", {200: "Ad"}, of_ad, "", "id"),
            "put": _operation(
                "Add an ad, or change the given fields", {200: "Ad"}, [*of_ad, 413], "Ad", "id"
            ),
            "delete": _operation("Remove an ad", {204: ""}, of_ad, "", "id"),
        },
        "/v1/summary": {"get": _operation("Traffic, spend and models", {200: json}, [401, 503])},
        "/health": {"get": _operation("Whether it serves", {200: json}, [])},
        "/metrics": {"get": _operation("Prometheus metrics", {200: "text/plain"}, [401])},
    }
    components = {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "adrank", "version": version("adrank")},
        "paths": paths,
        "components": components,
    }

"""The routes that ask for ads."""

import msgspec
from litestar import post
from litestar.exceptions import HTTPException
from litestar.params import JSONBody
from litestar.types import HTTPScope, Receive, Send

from adrank.core.errors import InputError, Unavailable
from adrank.decision.request import Decision
from adrank.server.journal import ServedRequest
from adrank.server.routes.common import ApiRequest, Problem, decode_body, describe_problem, require_key
from adrank.server.settings import MAX_RANK_BYTES
from adrank.server.worker import Worker

RANK_PATH = "/v1/rank"
_JSON = (b"content-type", b"application/json")


@post(RANK_PATH, summary="Decide a request", status_code=200, request_max_body_size=MAX_RANK_BYTES)
async def rank(request: ApiRequest, data: JSONBody[ServedRequest]) -> Decision:
    return await request.worker.decisions.rank(data)


@post(
    "/v1/preview",
    summary="Decide without tokens or logging",
    status_code=200,
    request_max_body_size=MAX_RANK_BYTES,
)
async def preview(request: ApiRequest, data: JSONBody[ServedRequest]) -> Decision:
    return await request.worker.decisions.preview(data)


async def rank_directly(worker: Worker, scope: HTTPScope, receive: Receive, send: Send) -> None:
    """Answers as `rank` does, without the framework, which would add a third to a decision's time."""
    answer: Decision | Problem
    try:
        require_key(worker, scope["headers"])
        answer = await worker.decisions.rank(decode_body(await _read_body(receive), ServedRequest))
        status = 200
        headers = []
    except (HTTPException, InputError, Unavailable) as error:
        answer, status, named = describe_problem(worker, error)
        headers = [(name.lower().encode(), value.encode()) for name, value in named.items()]
    body = msgspec.json.encode(answer)
    headers += (_JSON, (b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})


async def _read_body(receive: Receive) -> bytes:
    chunks = []
    size = 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message["body"])
        size += len(message["body"])
        if size > MAX_RANK_BYTES:
            raise HTTPException(status_code=413)
        if not message.get("more_body"):
            return b"".join(chunks)
    raise InputError("The connection was closed before the body's end.")

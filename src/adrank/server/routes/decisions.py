"""The routes that ask for ads."""

import msgspec
from litestar import post
from litestar.exceptions import HTTPException
from litestar.params import JSONBody
from litestar.types import HTTPScope, Receive, Send

from adrank.core.errors import InputError, Unavailable
from adrank.decision.request import Decision
from adrank.server.access import DECIDING
from adrank.server.journal import ServedRequest
from adrank.server.routes.common import ApiRequest, decode_body, describe_problem
from adrank.server.routes.direct import Answer
from adrank.server.settings import MAX_RANK_BYTES
from adrank.server.worker import Worker

RANK_PATH = "/v1/rank"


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
    try:
        await worker.keys.caller(scope["headers"], DECIDING)
        decision = await worker.decisions.rank(decode_body(await _read_body(receive), ServedRequest))
        answer = Answer(200, msgspec.json.encode(decision), "application/json")
    except (HTTPException, InputError, Unavailable) as error:
        problem, status, headers = describe_problem(worker, error)
        answer = Answer(status, msgspec.json.encode(problem), "application/json", headers)
    await answer.send(send)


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

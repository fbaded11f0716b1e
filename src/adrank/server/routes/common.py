"""What all routes share: the request, its body, its key, paging, and the answer to a problem."""

import asyncio
import hmac
from collections.abc import Callable, Iterable
from typing import Annotated, Any
from urllib.parse import unquote

import litestar
import msgspec
from litestar.exceptions import HTTPException, NotAuthorizedException
from litestar.params import QueryParameter
from msgspec import Struct

from adrank.core.errors import InputError, Unavailable
from adrank.decision.request import read_request
from adrank.io.database.connection import Reader
from adrank.server.fields import check_id
from adrank.server.journal import ServedRequest
from adrank.server.settings import MAX_BODY_BYTES, MAX_ID_LENGTH, MAX_RANK_BYTES
from adrank.server.worker import Worker

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1_000
CHALLENGE = {"WWW-Authenticate": "Bearer"}

After = Annotated[
    str,
    QueryParameter(
        description="The `next` of the page before.", max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$"
    ),
]
Limit = Annotated[int, QueryParameter(description="How many to list.", ge=1, le=MAX_PAGE_SIZE)]


class Problem(Struct):
    error: str


class ApiRequest(litestar.Request):
    @property
    def worker(self) -> Worker:
        return self.app.state.worker

    async def json(self) -> Any:
        """Decodes the body strictly as the handler's `data`. Litestar's own decoding would take "3" for 3."""
        field = self.route_handler.parsed_data_field
        return decode_body(await self.body(), field.annotation if field else Any)

    async def read[Result](self, look_up: Callable[[Reader], Result]) -> Result:
        """Reads from the ledger on a thread."""

        def run() -> Result:
            with self.worker.state.database.reading() as reader:
                return look_up(reader)

        return await asyncio.to_thread(run)

    async def edit[Result](self, change: Callable[..., Result], *arguments: Any) -> Result:
        """Makes a change to the ledger on a thread, and waits until this worker serves it."""
        result = await asyncio.to_thread(change, *arguments)
        await self.worker.after_edit()
        return result


def decode_body(body: bytes, kind: Any) -> Any:
    try:
        body = body.removeprefix(b"\xef\xbb\xbf")
        if kind is ServedRequest:
            return read_request(msgspec.json.decode(body), ServedRequest, strict=True)
        return msgspec.json.decode(body, type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InputError(f"The body is not valid: {error}.") from error


def has_key(worker: Worker, headers: Iterable[tuple[bytes, bytes]]) -> bool:
    for name, value in headers:
        if name == b"authorization":
            scheme, _, key = value.partition(b" ")
            return scheme.lower() == b"bearer" and hmac.compare_digest(key.strip(), worker.api_key)
    return False


def require_key(worker: Worker, headers: Iterable[tuple[bytes, bytes]]) -> None:
    if not has_key(worker, headers):
        raise NotAuthorizedException("Send the API key as `Authorization: Bearer KEY`.", headers=CHALLENGE)


def path_id(thing: str, quoted: str) -> str:
    """Returns the id in a part of the path, which is routed with its percent signs."""
    return check_id(thing, unquote(quoted))


def check_same_id(name: str, in_body: Any, in_path: str) -> None:
    if in_body not in (None, msgspec.UNSET) and str(in_body).strip() != in_path:
        raise InputError(f"The {name} differs from the one in the path. Leave it out.")


def next_cursor(ids: list[str], limit: int) -> str | None:
    """Takes the ids of a page that was fetched with one more than its limit."""
    return ids[limit - 1] if len(ids) > limit else None


def describe_problem(worker: Worker, error: Exception) -> tuple[Problem, int, dict[str, str]]:
    """Returns the body, the status and the headers of the answer to an error."""
    if isinstance(error, Unavailable):
        worker.metrics.count("unavailable")
        return Problem(f"{error} Send it again."), 503, {"Retry-After": "1"}
    if not isinstance(error, HTTPException):
        return Problem(str(error)), 400, {}
    detail = error.detail
    if error.status_code == 413:
        detail = (
            f"The body is too large. Send {MAX_BODY_BYTES:,} bytes at most, or to rank {MAX_RANK_BYTES:,}."
        )
    if isinstance(error.extra, list):
        detail = " ".join(
            f"The {cause.get('key')} is not valid: {cause['message']}." for cause in error.extra
        )
    return Problem(detail), error.status_code, error.headers or {}

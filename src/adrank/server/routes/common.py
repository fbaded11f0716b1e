"""What all routes share: the request, its body, its changes, paging, and the answer to a problem."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import unquote

import litestar
import msgspec
from litestar.exceptions import HTTPException
from litestar.params import QueryParameter
from msgspec import Struct

from adrank.catalog.api_keys import ApiKey
from adrank.catalog.changes import Change, record_change
from adrank.catalog.ids import check_id
from adrank.core.errors import Conflict, Forbidden, InputError, NotFound, Unavailable
from adrank.decision.request import read_request
from adrank.io.database.connection import Reader, Transaction
from adrank.io.limits import MAX_ID_LENGTH
from adrank.server.journal import ServedRequest
from adrank.server.settings import MAX_BODY_BYTES, MAX_RANK_BYTES
from adrank.server.worker import Worker

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1_000
_STATUSES: dict[type, int] = {NotFound: 404, Forbidden: 403, Conflict: 409}

After = Annotated[
    str,
    QueryParameter(
        description="The `next` of the page before.", max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$"
    ),
]
AdvertiserFilter = Annotated[
    str | None,
    QueryParameter(
        description="Only this advertiser's.", min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$"
    ),
]
Limit = Annotated[int, QueryParameter(description="How many to list.", ge=1, le=MAX_PAGE_SIZE)]


class Problem(Struct):
    error: str


class ApiRequest(litestar.Request):
    @property
    def worker(self) -> Worker:
        return self.app.state.worker

    @property
    def caller(self) -> ApiKey:
        return self.state.caller

    @property
    def seller(self) -> str | None:
        """The advertiser whose key the request has, or None for any other key."""
        return self.caller.advertiser

    @property
    def now(self) -> float:
        return self.worker.settings.clock()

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

    async def edit[Result](
        self,
        change: Callable[[Transaction], Result],
        describe: Callable[[Result], tuple[str | None, Any]] | None = None,
    ) -> Result:
        """Makes a change and records it, in one transaction. Returns once this worker serves it.

        `describe` gives the advertiser and the fields to record, in place of the path's and the body.
        """
        body = await self.body()
        advertiser = unquote(self.path_params.get("advertiser_id", "")) or None

        def run() -> Result:
            with self.worker.state.database.writing() as transaction:
                result = change(transaction)
                if transaction.has_written:
                    owner, fields = describe(result) if describe else (advertiser, None)
                    if fields is None and self.method != "DELETE":
                        fields = decode_body(body, Any)
                    subject = unquote(self.scope["path"])
                    record_change(
                        transaction, Change(self.now, self.caller.id, self.method, subject, fields, owner)
                    )
            return result

        result = await asyncio.to_thread(run)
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
        return Problem(str(error)), _STATUSES.get(type(error), 400), {}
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

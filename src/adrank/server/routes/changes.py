"""The route that says who changed what and when."""

from typing import Annotated, Any

from litestar import get
from litestar.params import QueryParameter
from msgspec import Meta, Struct

from adrank.catalog.changes import list_changes
from adrank.core.calendar import iso_time
from adrank.server.routes.common import DEFAULT_PAGE_SIZE, AdvertiserFilter, ApiRequest, Limit, next_cursor

_Cursor = Annotated[int | None, QueryParameter(description="The `next` of the page before.", ge=0, le=2**62)]


class ChangeView(Struct):
    time: str
    author: Annotated[str, Meta(description="`admin`, `command line`, or the id of a key.")]
    action: str
    subject: str
    advertiser_id: str | None
    fields: Any


class ChangeList(Struct):
    changes: list[ChangeView]
    next: str | None


@get("/v1/changes", summary="List changes, the latest first")
async def get_changes(
    request: ApiRequest,
    advertiser_id: AdvertiserFilter = None,
    after: _Cursor = None,
    limit: Limit = DEFAULT_PAGE_SIZE,
) -> ChangeList:
    changes = await request.read(lambda reader: list_changes(reader, advertiser_id, after, limit + 1))
    views = [
        ChangeView(
            time=iso_time(change.time),
            author=change.author,
            action=change.action,
            subject=change.subject,
            advertiser_id=change.advertiser,
            fields=change.fields,
        )
        for change in changes.values()
    ]
    return ChangeList(views[:limit], next_cursor(list(map(str, changes)), limit))

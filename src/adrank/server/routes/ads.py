"""The routes of ads."""

from typing import Any

import msgspec
from litestar import delete, get, put
from litestar.exceptions import NotFoundException
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody

from adrank.catalog import editing
from adrank.io.database.connection import Reader
from adrank.io.rows import TableRow
from adrank.io.schema import ADS, ColumnKind
from adrank.server.fields import TYPES, read_changes
from adrank.server.routes.common import (
    DEFAULT_PAGE_SIZE,
    After,
    ApiRequest,
    Limit,
    check_same_id,
    decode_body,
    next_cursor,
    path_id,
)
from adrank.server.worker import Worker

ADS_PATH = "/v1/ads"
_AD_PATH = ADS_PATH + "/{id:str}"
_NO_SUCH_AD = "There is no such ad."

# An ad may also have `target_<field>` and the model's features.
Ad: Any = msgspec.defstruct("Ad", [(name, TYPES[kind] | None, None) for name, kind in ADS.kinds.items()])
AdList: Any = msgspec.defstruct("AdList", [("ads", list[Ad]), ("next", str | None)])
_AN_AD = {200: ResponseSpec(Ad, description="The ad, with its campaign's terms", generate_examples=False)}
_A_LIST = {200: ResponseSpec(AdList, description="A page of ads, in order of id", generate_examples=False)}


@get(ADS_PATH, summary="List ads", responses=_A_LIST)
async def list_ads(
    request: ApiRequest, after: After = "", limit: Limit = DEFAULT_PAGE_SIZE
) -> dict[str, Any]:
    store = request.worker.store
    kinds = _feature_kinds(request.worker)

    def read_page(reader: Reader) -> dict[str, Any]:
        ids = store.ids_after(reader, after, limit + 1)
        ads = [_written(ad_id, editing.read_ad(store, reader, ad_id), kinds) for ad_id in ids[:limit]]
        return {"ads": ads, "next": next_cursor(ids, limit)}

    return await request.read(read_page)


@get(_AD_PATH, summary="Read an ad", responses=_AN_AD)
async def get_ad(request: ApiRequest, id: FromPath[str]) -> dict[str, Any]:
    ad_id = path_id("ad", id)
    ad = await request.read(lambda reader: editing.read_ad(request.worker.store, reader, ad_id))
    return _written(ad_id, ad, _feature_kinds(request.worker))


@put(_AD_PATH, summary="Add an ad, or change the given fields", responses=_AN_AD)
async def put_ad(request: ApiRequest, id: FromPath[str], data: JSONBody[Ad]) -> dict[str, Any]:
    ad_id = path_id("ad", id)
    # `data` has only the fields that every ad may have, and cannot tell null from a field that is left out.
    fields = decode_body(await request.body(), dict[str, Any])
    check_same_id("ad_id", fields.pop("ad_id", None), ad_id)
    kinds = _feature_kinds(request.worker)
    worker = request.worker

    def change() -> TableRow:
        changes = read_changes(fields, kinds, worker.state.calendar.zone)
        return editing.put_ad(worker.store, ad_id, changes, worker.settings.clock())

    ad = await request.edit(change)
    return _written(ad_id, ad, kinds)


@delete(_AD_PATH, summary="Remove an ad")
async def delete_ad(request: ApiRequest, id: FromPath[str]) -> None:
    worker = request.worker
    if not await request.edit(editing.delete_ad, worker.store, path_id("ad", id), worker.settings.clock()):
        raise NotFoundException(_NO_SUCH_AD)


def _written(ad_id: str, ad: TableRow | None, kinds: dict[str, ColumnKind]) -> dict[str, Any]:
    if ad is None:
        raise NotFoundException(_NO_SUCH_AD)
    return {"ad_id": ad_id} | ad.written(kinds)


def _feature_kinds(worker: Worker) -> dict[str, ColumnKind]:
    """Columns that the model has not learned from are still the ads' own."""
    artifact = worker.loaded.engines[0].artifact
    ads = artifact.inventory.ads
    kinds: dict[str, ColumnKind] = {f"ads.{name}": "list" for name in ads.labels}
    kinds |= {f"ads.{name}": "number" for name in ads.numbers}
    return kinds | artifact.read_options.kinds

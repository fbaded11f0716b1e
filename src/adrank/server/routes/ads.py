"""The routes of ads."""

import asyncio
from typing import Annotated, Any, Literal

import msgspec
from litestar import delete, get, put
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody, QueryParameter

from adrank.catalog import editing, sellers
from adrank.catalog.review import note_reading
from adrank.core.errors import NotFound
from adrank.core.keys import keys_of
from adrank.decision.request import as_id
from adrank.io.database.connection import Reader
from adrank.io.rows import TableRow
from adrank.io.schema import ADS, DEFAULT_KINDS, ColumnKind
from adrank.server.access import advertiser_for
from adrank.server.fields import TYPES, read_changes
from adrank.server.routes.common import (
    DEFAULT_PAGE_SIZE,
    AdvertiserFilter,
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
_Review = Annotated[
    Literal["pending", "rejected"] | None, QueryParameter(description="Only ads with this review.")
]

# An ad may also have `target_<field>` and the model's features.
_FIELDS = ADS.kinds | {name.removeprefix("ads."): kind for name, kind in DEFAULT_KINDS.items()}
Ad: Any = msgspec.defstruct("Ad", [(name, TYPES[kind] | None, None) for name, kind in _FIELDS.items()])
AdList: Any = msgspec.defstruct("AdList", [("ads", list[Ad]), ("next", str | None)])
_AN_AD = {200: ResponseSpec(Ad, description="The ad, with its campaign's terms", generate_examples=False)}
_A_LIST = {200: ResponseSpec(AdList, description="A page of ads, in order of id", generate_examples=False)}


@get(ADS_PATH, summary="List ads", responses=_A_LIST)
async def list_ads(
    request: ApiRequest,
    advertiser_id: AdvertiserFilter = None,
    review: _Review = None,
    after: After = "",
    limit: Limit = DEFAULT_PAGE_SIZE,
) -> dict[str, Any]:
    store = request.worker.store
    wanted = {"advertiser_id": advertiser_for(request.caller, advertiser_id), "review": review}
    query = {column: value for column, value in wanted.items() if value}

    def read_page(reader: Reader) -> tuple[dict[str, TableRow], str | None]:
        ids = store.ids_matching(reader, query, after, limit + 1)
        return editing.with_terms(reader, store.load(reader, ids[:limit])), next_cursor(ids, limit)

    ads, cursor = await request.read(read_page)
    return {"ads": await _shown(request, ads), "next": cursor}


@get(_AD_PATH, summary="Read an ad", responses=_AN_AD)
async def get_ad(request: ApiRequest, id: FromPath[str]) -> dict[str, Any]:
    ad_id = path_id("ad", id)

    def read(reader: Reader) -> dict[str, TableRow]:
        if (ad := editing.find_ad(reader, request.worker.store, ad_id, request.seller)) is None:
            raise NotFound(sellers.NO_SUCH_AD)
        return editing.with_terms(reader, {ad_id: ad})

    return (await _shown(request, await request.read(read)))[0]


@put(_AD_PATH, summary="Add an ad, or change the given fields", responses=_AN_AD)
async def put_ad(request: ApiRequest, id: FromPath[str], data: JSONBody[Ad]) -> dict[str, Any]:
    ad_id = path_id("ad", id)
    worker = request.worker
    seller = request.seller
    # `data` has only the fields that every ad may have, and cannot tell null from a field that is left out.
    fields = decode_body(await request.body(), dict[str, Any])
    check_same_id("ad_id", fields.pop("ad_id", None), ad_id)
    has_statistics = False
    if seller:
        if as_id(fields.get("advertiser_id")) == seller:
            del fields["advertiser_id"]
        sellers.check_writable(fields)
        has_statistics = any(
            engine.impressions_of(keys_of([ad_id])).any() for engine in worker.loaded.engines
        )
    changes = await asyncio.to_thread(
        read_changes, fields, _feature_kinds(worker), worker.state.calendar.zone
    )
    edit = editing.AdEdit(changes, seller, has_statistics)
    ad = await request.edit(
        lambda transaction: editing.put_ad(transaction, worker.store, ad_id, edit, request.now),
        describe=lambda ad: (ad.first("advertiser_id"), None),
    )
    return (await _shown(request, {ad_id: ad}))[0]


@delete(_AD_PATH, summary="Remove an ad")
async def delete_ad(request: ApiRequest, id: FromPath[str]) -> None:
    store = request.worker.store
    await request.edit(
        lambda transaction: editing.delete_ad(
            transaction, store, path_id("ad", id), request.seller, request.now
        ),
        describe=lambda ad: (ad.first("advertiser_id"), None),
    )


async def _shown(request: ApiRequest, ads: dict[str, TableRow]) -> list[dict[str, Any]]:
    """Returns ads as the caller may see them."""
    kinds = _feature_kinds(request.worker)
    if request.seller:
        ads = {ad_id: ad.only(sellers.READABLE) for ad_id, ad in ads.items()}
    elif any("review" in ad.labels for ad in ads.values()):
        await asyncio.to_thread(note_reading, request.worker.state.database, ads)
    return [{"ad_id": ad_id} | ad.written(kinds) for ad_id, ad in ads.items()]


def _feature_kinds(worker: Worker) -> dict[str, ColumnKind]:
    """Columns that the model has not learned from are still the ads' own."""
    artifact = worker.loaded.engines[0].artifact
    ads = artifact.inventory.ads
    kinds: dict[str, ColumnKind] = {f"ads.{name}": "list" for name in ads.labels}
    kinds |= {f"ads.{name}": "number" for name in ads.numbers}
    return kinds | DEFAULT_KINDS | artifact.read_options.kinds

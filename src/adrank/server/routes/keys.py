"""The routes of backends' and sellers' keys."""

from typing import Annotated, Literal

from litestar import delete, get, post
from litestar.params import FromPath, JSONBody
from msgspec import Meta, Struct

from adrank.catalog.api_keys import ApiKey, Role, find_key, list_keys, make_key, revoke_keys
from adrank.catalog.ids import check_id
from adrank.core.calendar import iso_time
from adrank.core.errors import InputError
from adrank.decision.request import as_id
from adrank.io.database.connection import Transaction
from adrank.server.fields import Name
from adrank.server.routes.common import (
    DEFAULT_PAGE_SIZE,
    AdvertiserFilter,
    After,
    ApiRequest,
    Limit,
    next_cursor,
    path_id,
)

_KEYS_PATH = "/v1/keys"
_KEY_PATH = _KEYS_PATH + "/{id:str}"


class KeyRequest(Struct, forbid_unknown_fields=True):
    role: Literal["backend", "advertiser"]
    advertiser_id: Name | int | None = None


class KeyView(Struct):
    id: str
    role: Role
    advertiser_id: str | None
    created: str

    @staticmethod
    def from_record(key: ApiKey) -> KeyView:
        return KeyView(key.id, key.role, key.advertiser, iso_time(key.created))


class NewKey(Struct):
    id: str
    key: Annotated[str, Meta(description="It is shown only this once.")]


class KeyList(Struct):
    keys: list[KeyView]
    next: str | None


@post(_KEYS_PATH, summary="Make a key", status_code=200)
async def post_key(request: ApiRequest, data: JSONBody[KeyRequest]) -> NewKey:
    if (data.role == "advertiser") == (data.advertiser_id is None):
        raise InputError("Give an advertiser_id with the role advertiser, and none with the role backend.")
    advertiser = None if data.advertiser_id is None else check_id("advertiser", as_id(data.advertiser_id))
    key, secret = await request.edit(
        lambda transaction: make_key(transaction, data.role, advertiser, request.now),
        describe=lambda made: (advertiser, KeyView.from_record(made[0])),
    )
    return NewKey(key.id, secret)


@get(_KEYS_PATH, summary="List the keys that are not revoked")
async def get_keys(
    request: ApiRequest,
    advertiser_id: AdvertiserFilter = None,
    after: After = "",
    limit: Limit = DEFAULT_PAGE_SIZE,
) -> KeyList:
    keys = await request.read(lambda reader: list_keys(reader, advertiser_id, after, limit + 1))
    return KeyList(list(map(KeyView.from_record, keys[:limit])), next_cursor([key.id for key in keys], limit))


@get(_KEY_PATH, summary="Read what a key is for")
async def get_key(request: ApiRequest, id: FromPath[str]) -> KeyView:
    return KeyView.from_record(await request.read(lambda reader: find_key(reader, path_id("key", id))))


@delete(_KEY_PATH, summary="Revoke a key")
async def delete_key(request: ApiRequest, id: FromPath[str]) -> None:
    def revoke(transaction: Transaction) -> ApiKey:
        key = find_key(transaction, path_id("key", id))
        revoke_keys(transaction, id=key.id)
        return key

    await request.edit(revoke, describe=lambda key: (key.advertiser, None))

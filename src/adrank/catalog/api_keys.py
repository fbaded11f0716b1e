"""The keys of backends and sellers. The ledger holds only their hashes."""

import secrets
from hashlib import sha256
from typing import Literal, NamedTuple

from sqlalchemy import Row, bindparam, select

from adrank.catalog.advertisers import add_advertisers
from adrank.core.errors import NotFound
from adrank.io.database.connection import Reader, Transaction
from adrank.io.database.schema import api_keys

Role = Literal["admin", "backend", "advertiser"]
# It lets a scanner find a key that has leaked.
KEY_PREFIX = "adrank_"
_SINCE = select(api_keys).where(api_keys.c.seq > bindparam("seq"))


class ApiKey(NamedTuple):
    id: str
    role: Role
    advertiser: str | None = None
    created: float = 0.0
    hash: bytes = b""
    revoked: bool = False

    @staticmethod
    def from_row(row: Row) -> ApiKey:
        return ApiKey(*(getattr(row, name) for name in ApiKey._fields))


ADMIN = ApiKey("admin", "admin")


def hash_of(secret: bytes) -> bytes:
    """A key has 256 random bits, so it needs no salt and no slow hash."""
    return sha256(secret).digest()


def make_key(transaction: Transaction, role: Role, advertiser: str | None, now: float) -> tuple[ApiKey, str]:
    """Returns the key's record and its secret."""
    secret = KEY_PREFIX + secrets.token_urlsafe(32)
    key = ApiKey(f"key-{secrets.token_hex(8)}", role, advertiser, now, hash_of(secret.encode()))
    if advertiser:
        add_advertisers(transaction, [advertiser], prepaid=True)
    transaction.insert(api_keys, [key._asdict() | {"seq": transaction.seq}])
    transaction.note_catalog_change()
    return key, secret


def revoke_keys(transaction: Transaction, **fields: str) -> None:
    """Revokes the keys that have this `id`, or this `advertiser`."""
    transaction.run(api_keys.update().filter_by(**fields).values(revoked=True, seq=transaction.seq))
    transaction.note_catalog_change()


def find_key(reader: Reader, key_id: str) -> ApiKey:
    if not (rows := reader.rows(select(api_keys).filter_by(id=key_id, revoked=False))):
        raise NotFound("There is no such key.")
    return ApiKey.from_row(rows[0])


def list_keys(reader: Reader, advertiser: str | None, after: str, count: int) -> list[ApiKey]:
    page = select(api_keys).where(api_keys.c.id > after, ~api_keys.c.revoked).order_by(api_keys.c.id)
    if advertiser:
        page = page.filter_by(advertiser=advertiser)
    return list(map(ApiKey.from_row, reader.rows(page.limit(count))))


def keys_since(reader: Reader, seq: int) -> list[ApiKey]:
    return list(map(ApiKey.from_row, reader.rows(_SINCE, seq=seq)))

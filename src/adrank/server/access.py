"""Who is calling, and whether that role may use a route."""

import hmac
from collections.abc import Awaitable, Callable, Collection, Iterable

from litestar.exceptions import NotAuthorizedException

from adrank.catalog.advertisers import NO_SUCH_ADVERTISER
from adrank.catalog.api_keys import ADMIN, KEY_PREFIX, ApiKey, Role, hash_of
from adrank.core.errors import Forbidden, NotFound

CHALLENGE = {"WWW-Authenticate": "Bearer"}
DECIDING: tuple[Role, ...] = ("admin", "backend")
SELLING: tuple[Role, ...] = ("admin", "advertiser")

type Headers = Iterable[tuple[bytes, bytes]]


class KeyRing:
    """The keys that a worker accepts. `catch_up` has it told of those that were made a moment ago."""

    def __init__(self, admin_key: str, catch_up: Callable[[], Awaitable[None]]) -> None:
        self._admin_key = admin_key.encode()
        self._catch_up = catch_up
        self._by_hash: dict[bytes, ApiKey] = {}

    def follow(self, keys: Iterable[ApiKey]) -> None:
        for key in keys:
            if key.revoked:
                self._by_hash.pop(key.hash, None)
            else:
                self._by_hash[key.hash] = key

    def is_admin(self, headers: Headers) -> bool:
        return hmac.compare_digest(_bearer(headers), self._admin_key)

    async def caller(self, headers: Headers, roles: Collection[Role]) -> ApiKey:
        """Returns the key that a request has, which must have one of these roles."""
        key = ADMIN if self.is_admin(headers) else await self._find(_bearer(headers))
        if key is None:
            raise NotAuthorizedException(
                "Send a valid key as `Authorization: Bearer KEY`.", headers=CHALLENGE
            )
        if key.role not in roles:
            raise Forbidden(f"The role {key.role} may not do this. It needs the role {' or '.join(roles)}.")
        return key

    async def _find(self, secret: bytes) -> ApiKey | None:
        digest = hash_of(secret)
        if digest not in self._by_hash and secret.startswith(KEY_PREFIX.encode()):
            await self._catch_up()
        return self._by_hash.get(digest)


def _bearer(headers: Headers) -> bytes:
    for name, value in headers:
        if name == b"authorization":
            scheme, _, key = value.partition(b" ")
            return key.strip() if scheme.lower() == b"bearer" else b""
    return b""


def advertiser_for(caller: ApiKey, named: str | None) -> str | None:
    """Returns the advertiser that a request is limited to. To a seller, no other exists."""
    if caller.advertiser and named not in (None, caller.advertiser):
        raise NotFound(NO_SUCH_ADVERTISER)
    return caller.advertiser or named

"""Tokens fix an ad's request, position and price, and show none of them. They are sealed with AES-SIV."""

import base64
import struct
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from adrank.billing.events import Ticket
from adrank.io.state import Secrets

FORMAT_VERSION = 2
MAX_TOKEN_LENGTH = 16_000
# The format's version, and the number of the key.
_HEADER = struct.Struct(">BH")
# These have fixed widths, so that a token's length says nothing of its price.
_NUMBERS = struct.Struct(">16sHdqfqI?")
# Format 2 has these next. Then comes JSON with four names, and in format 2 three further fields.
_FURTHER_NUMBERS = struct.Struct(">qqqIf")
_OWNER_NAMES = 4
_TAG_SIZE = 16
_PADDING = 24


class OpenedToken(NamedTuple):
    ticket: Ticket
    is_revoked: bool


class TokenCodec:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._ciphers = [AESSIV(key.secret) for key in secrets.keys]
        self._header = _HEADER.pack(FORMAT_VERSION, len(self._ciphers) - 1)

    def seal(self, ticket: Ticket) -> str:
        plain = _NUMBERS.pack(
            ticket.decision,
            ticket.position,
            ticket.time,
            ticket.price,
            ticket.ctr,
            ticket.viewer,
            ticket.cap,
            ticket.from_bot,
        )
        plain += _FURTHER_NUMBERS.pack(
            ticket.address, ticket.daily_budget, ticket.total_budget, ticket.issuer, ticket.expected_clicks
        )
        names = (ticket.campaign, ticket.advertiser, ticket.ad, ticket.site)
        plain += msgspec.json.encode((*names, ticket.product, ticket.query, int(ticket.log_user)))
        # With the header and the tag it fills whole groups of base64, so a token has one spelling.
        plain += b" " * (-(len(plain) + _HEADER.size + _TAG_SIZE) % _PADDING)
        sealed = self._ciphers[-1].encrypt(plain, [self._header])
        return base64.urlsafe_b64encode(self._header + sealed).decode()

    def open(self, token: str) -> OpenedToken | None:
        """Returns None for a token that is not one of ours."""
        try:
            data = base64.b64decode(token[:MAX_TOKEN_LENGTH], b"-_", validate=True)
            version, key = _HEADER.unpack_from(data)
            plain = self._ciphers[key].decrypt(data[_HEADER.size :], [data[: _HEADER.size]])
        except ValueError, IndexError, struct.error, InvalidTag:
            return None
        further = _FURTHER_NUMBERS.unpack_from(plain, _NUMBERS.size) if version > 1 else ()
        names = msgspec.json.decode(plain[_NUMBERS.size + (_FURTHER_NUMBERS.size if further else 0) :])
        owners = names[:_OWNER_NAMES]
        for_sales = names[_OWNER_NAMES:]
        # These parts have the fields in the order of `Ticket`.
        ticket = Ticket(*_NUMBERS.unpack_from(plain), *owners, *further, *for_sales)
        return OpenedToken(ticket, self._secrets.keys[key].revoked)

    def pseudonym(self, kind: str, name: str) -> int:
        """Returns a keyed hash of a user or an address, so that the ledger holds neither. Nobody's is 0."""
        if not name:
            return 0
        digest = blake2b(f"{kind} {name}".encode(), digest_size=8, key=self._secrets.salt).digest()
        return int.from_bytes(digest) >> 1 | 1

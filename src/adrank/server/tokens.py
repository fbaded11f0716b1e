"""Tokens fix an ad's request, position and price, and show none of them. They are sealed with AES-SIV."""

import base64
import struct
from hashlib import blake2b

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from adrank.billing.ledger import Ticket
from adrank.io.state import Secrets

FORMAT_VERSION, MAX_TOKEN_LENGTH = 1, 8_000
# Fixed widths, so that a token's length says nothing of its price.
_HEADER, _NUMBERS = struct.Struct(">BH"), struct.Struct(">16sHdqfqI?")
_PADDING = 24


class TokenCodec:
    def __init__(self, secrets: Secrets) -> None:
        self.secrets, self._ciphers = secrets, [AESSIV(key.secret) for key in secrets.keys]
        self._header = _HEADER.pack(FORMAT_VERSION, len(self._ciphers) - 1)

    def seal(self, ticket: Ticket) -> str:
        fields = msgspec.structs.astuple(ticket)
        plain = _NUMBERS.pack(*fields[:-4]) + msgspec.json.encode(fields[-4:])
        # With the header and the tag it fills whole groups of base64, so a token has one spelling.
        plain += b" " * (-(len(plain) + _HEADER.size + 16) % _PADDING)
        sealed = self._ciphers[-1].encrypt(plain, [self._header])
        return base64.urlsafe_b64encode(self._header + sealed).decode()

    def open(self, token: str) -> tuple[Ticket, bool] | None:
        """Also says whether its key was revoked. None if it is not ours."""
        try:
            data = base64.b64decode(token[:MAX_TOKEN_LENGTH], b"-_", validate=True)
            key = _HEADER.unpack_from(data)[1]
            plain = self._ciphers[key].decrypt(data[_HEADER.size :], [data[: _HEADER.size]])
        except ValueError, IndexError, struct.error, InvalidTag:
            return None
        ticket = Ticket(*_NUMBERS.unpack_from(plain), *msgspec.json.decode(plain[_NUMBERS.size :]))
        return ticket, self.secrets.keys[key].revoked

    def pseudonym(self, kind: str, name: str) -> int:
        """Of a user or an address, so that the ledger holds neither. 0 for nobody."""
        if not name:
            return 0
        digest = blake2b(f"{kind} {name}".encode(), digest_size=8, key=self.secrets.salt).digest()
        return int.from_bytes(digest) >> 1 | 1

"""Answers that go straight to the HTTP server, on the routes where the framework would cost too much time."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from litestar import Response
from litestar.types import Send


class Answer(NamedTuple):
    status: int
    body: bytes
    media_type: str
    headers: Mapping[str, str] = MappingProxyType({})

    async def send(self, send: Send) -> None:
        headers = [(b"content-type", self.media_type.encode()), (b"content-length", b"%d" % len(self.body))]
        headers += [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": False})

    def for_framework(self) -> Response[bytes]:
        return Response(self.body, status_code=self.status, media_type=self.media_type, headers=self.headers)

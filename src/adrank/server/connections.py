"""Keeps connections that send slowly, or nothing, from using up a worker."""

import math
import resource
import time
from contextlib import suppress
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from adrank.server.settings import MAX_CONNECTIONS

# A whole request has to arrive in this time.
REQUEST_SECONDS = 10
# These files are left for the ledger, the log and connections that are being refused.
SPARE_FILES = 256


def raise_file_limit() -> int:
    """Allows as many open files as the connections need, and returns how many connections that makes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CONNECTIONS + SPARE_FILES
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE,
                (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard),
            )
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return min(MAX_CONNECTIONS, max(soft - SPARE_FILES, soft // 2))
    return MAX_CONNECTIONS


class GuardedProtocol(HttpToolsProtocol):
    """At the limit, a new connection takes the place of the one that has waited longest for a request."""

    max_connections: ClassVar[int] = MAX_CONNECTIONS
    # The connections that no answer is being worked out for, the oldest first, each with its deadline.
    _waiting: ClassVar[dict[GuardedProtocol, float]] = {}

    @classmethod
    def close_overdue(cls) -> None:
        now = time.monotonic()
        for connection in [connection for connection, deadline in cls._waiting.items() if deadline < now]:
            connection._drop()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > self.max_connections and self._waiting:
            next(iter(self._waiting))._drop()
        self._wait_until(time.monotonic() + REQUEST_SECONDS)

    def on_message_begin(self) -> None:
        self._wait_until(time.monotonic() + REQUEST_SECONDS)
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._waiting.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        # uvicorn itself ends a connection that stays idle.
        if not self.transport.is_closing():
            self._waiting.setdefault(self, math.inf)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._waiting.pop(self, None)
        super().connection_lost(exc)

    def _wait_until(self, deadline: float) -> None:
        self._waiting.pop(self, None)
        self._waiting[self] = deadline

    def _drop(self) -> None:
        del self._waiting[self]
        self.connections.discard(self)
        self.transport.abort()

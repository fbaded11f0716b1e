"""The sockets that a server's workers listen on."""

import socket
import sys
from typing import Any, NamedTuple

from adrank.core.errors import InputError


class Address(NamedTuple):
    host: str
    port: int  # 0 for any that is free

    def url(self, listener: socket.socket) -> str:
        """Returns where this machine reaches a socket that is bound to the address."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def listeners(address: Address, count: int) -> list[socket.socket]:
    """Linux spreads connections evenly over sockets on one port. On one socket, one worker takes most."""
    try:
        family, *_, resolved = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        # It is bound alone first, or a second server would silently share the port.
        alone = _bound(family, resolved, socket.SO_REUSEADDR)
        if count == 1 or sys.platform != "linux":
            return [alone] * count
        with alone:
            resolved = alone.getsockname()
        return [_bound(family, resolved, socket.SO_REUSEADDR, socket.SO_REUSEPORT) for _ in range(count)]
    except (OSError, OverflowError) as error:
        raise InputError(
            f"{address.host}:{address.port} cannot be listened on ({error}). Choose another --host or --port."
        ) from error


def _bound(family: int, address: Any, *options: int) -> socket.socket:
    """Its worker listens on it once it is warm. Until then, connections are refused and not kept waiting."""
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        for option in options:
            bound.setsockopt(socket.SOL_SOCKET, option, 1)
        bound.bind(address)
    except OSError:
        bound.close()
        raise
    return bound

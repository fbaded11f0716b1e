"""Connections to PostgreSQL, on which every wait has a deadline."""

import re
from typing import Any
from urllib.parse import unquote

from adrank.core.errors import InputError

LOCK_SECONDS = 10


def require_driver() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError as error:
        raise InputError("PostgreSQL needs the extra postgres: pip install '.[postgres]'.") from error


def connect(address: Any, patience: float) -> Any:
    import psycopg

    class Connection(psycopg.Connection):
        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            """No setting of the server's ends a commit that stalls, or helps when the server is frozen."""
            try:
                return super().wait(gen, interval, timeout or patience)
            except psycopg.errors._WaitTimeout:
                self.close()
                raise psycopg.OperationalError(f"it did not answer within {patience:g} seconds") from None

    connection = Connection.connect(
        address,
        autocommit=True,
        prepare_threshold=None,
        connect_timeout=2,
        tcp_user_timeout=1000 * LOCK_SECONDS,
        keepalives_idle=5,
    )
    connection.execute(
        f"SET lock_timeout = '{LOCK_SECONDS}s';"
        "SELECT set_config('synchronous_commit', 'on', false) "
        "WHERE current_setting('synchronous_commit') = 'off'"
    )
    return connection


def without_password(message: str, address: str) -> str:
    """A password with an unescaped `@` or `/` is taken for a host or a port, so its parts are hidden too."""
    passwords = re.findall(r"://[^:]*:(.*)@", address) + re.findall(r"password=([^&]*)", address)
    secrets = {part for password in passwords for part in (password, *re.split(r"[@/:?#,&=]", password))}
    for secret in sorted(filter(None, secrets | set(map(unquote, secrets))), key=len, reverse=True):
        message = message.replace(secret, "***")
    return message

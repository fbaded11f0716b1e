"""The ledger's database, SQLite or PostgreSQL. Writers take turns, so a transaction sees all before it."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

from adrank.core.errors import InputError, Unavailable
from adrank.io.atomic import locked

FORMAT_VERSION = 1
WAIT_SECONDS, ROWS_A_STATEMENT = 10, 500
# Any number, the same for all who write.
_POSTGRES_LOCK = int.from_bytes(b"adrank")

Row = Sequence[Any]


def is_postgres(address: str | Path) -> bool:
    return isinstance(address, str) and address.startswith(("postgresql://", "postgres://"))


class Database:
    """Each thread has its own connection, which is made again after a failure. Statements use `?`."""

    def __init__(self, address: str | Path) -> None:
        self.address, self.shared, self._local = address, is_postgres(address), threading.local()
        self._driver: Any = sqlite3
        if self.shared:
            try:
                import psycopg
            except ImportError as error:
                raise InputError("PostgreSQL needs the extra postgres: pip install '.[postgres]'.") from error
            self._driver = psycopg

    def _connect(self) -> Any:
        if self.shared:
            limits = {"connect_timeout": 2, "tcp_user_timeout": 1000 * WAIT_SECONDS, "keepalives_idle": 5}
            connection = self._driver.connect(self.address, autocommit=True, prepare_threshold=None, **limits)
            for limit in ("lock_timeout", "idle_in_transaction_session_timeout"):
                connection.execute(f"SET {limit} = '{WAIT_SECONDS}s'")
            if connection.execute("SHOW synchronous_commit").fetchone()[0] == "off":
                connection.execute("SET synchronous_commit = on")
            return connection
        connection = sqlite3.connect(self.address, WAIT_SECONDS, isolation_level=None, cached_statements=512)
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
        )
        connection.executescript("PRAGMA cache_size = -32000; PRAGMA journal_size_limit = 67108864")
        connection.execute("PRAGMA wal_autocheckpoint = 8000")
        return connection

    def close(self) -> None:
        if connection := self._local.__dict__.pop("connection", None):
            with suppress(self._driver.Error):
                connection.close()

    def run(self, sql: str, *values: Any) -> list[Any]:
        try:
            if not hasattr(self._local, "connection"):
                self._local.connection = self._connect()
            cursor = self._local.connection.execute(sql.replace("?", "%s") if self.shared else sql, values)
            return cursor.fetchall() if cursor.description else []
        except self._driver.Error as error:
            self.close()
            raise Unavailable(f"The ledger is unavailable ({str(error).strip().splitlines()[0]}).") from error

    def among(self, sql: str, keys: Sequence[Any]) -> list[Any]:
        """`sql` has `{}` where the list of keys goes."""
        parts = (keys[at : at + ROWS_A_STATEMENT] for at in range(0, len(keys), ROWS_A_STATEMENT))
        return [row for part in parts for row in self.run(sql.format(",".join("?" * len(part))), *part)]

    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Many rows a statement: each statement is a round trip, or a wait for the interpreter's lock."""
        for at in range(0, len(rows), ROWS_A_STATEMENT):
            part = rows[at : at + ROWS_A_STATEMENT]
            values = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
            ending = on_conflict and f"ON CONFLICT {on_conflict}"
            self.run(f"INSERT INTO {table} VALUES {values} {ending}", *chain.from_iterable(part))

    @contextmanager
    def _transaction(self, *opening: str) -> Iterator[None]:
        try:
            for statement in opening:
                self.run(statement)
            yield
            self.run("COMMIT")
        except BaseException:
            # Closing rolls back, even where the connection is broken.
            self.close()
            raise

    def reading(self) -> Any:
        """All that is read inside it is of one moment."""
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ" if self.shared else "BEGIN")

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if self.shared:
            lock = f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})"
            with self._transaction(f"BEGIN ISOLATION LEVEL READ COMMITTED; {lock}"):
                yield
        else:
            # SQLite's own waiting is by ever longer sleeps, in which one worker can starve.
            with locked(Path(f"{self.address}-turn")), self._transaction("BEGIN IMMEDIATE"):
                yield

    @contextmanager
    def writing(self) -> Iterator[int]:
        """Yields the transaction's number. It is durable once the block has ended."""
        with self._exclusive():
            yield self.run("UPDATE counters SET seq = seq + 1 RETURNING seq")[0][0]

    def counters(self) -> tuple[int, int]:
        """The last transaction, and the inventory's generation."""
        return self.run("SELECT seq, generation FROM counters")[0]

    def settings(self) -> dict[str, str]:
        settings = dict(self.run("SELECT name, value FROM settings"))
        if int(settings["format"]) > FORMAT_VERSION:
            raise InputError(
                f"The ledger has format version {settings['format']}, newer than this adrank's "
                f"{FORMAT_VERSION}. Upgrade adrank."
            )
        return settings

    def create(self, settings: dict[str, str]) -> None:
        """Leaves a ledger that is already there as it is."""
        exists = "SELECT 1 FROM sqlite_master WHERE name = 'counters'"
        with self._exclusive():
            if self.run("SELECT 1 WHERE to_regclass('counters') IS NOT NULL" if self.shared else exists):
                return
            lines = files("adrank.io.database").joinpath("schema.sql").read_text("utf-8").splitlines()
            for statement in filter(
                str.strip, " ".join(line.partition("--")[0] for line in lines).split(";")
            ):
                self.run(statement.replace("WITHOUT ROWID", "") if self.shared else statement)
            self.insert("settings", list((settings | {"format": str(FORMAT_VERSION)}).items()))

    def copy_to(self, path: Path) -> None:
        """Of SQLite: one moment's copy, while others write."""
        self.run("VACUUM INTO ?", str(path))

"""The ledger's database, SQLite or PostgreSQL. Writers take turns, so a transaction sees all before it."""

import sqlite3
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    Executable,
    Row,
    Table,
    bindparam,
    create_engine,
    inspect,
    literal,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import QueuePool

from adrank.core.errors import InputError, Unavailable
from adrank.io.atomic import locked
from adrank.io.database import postgres, schema

WAIT_SECONDS = 10
DEFAULT_PATIENCE = 3_600
KEPT_CONNECTIONS = 4
KEYS_A_STATEMENT = 500
PIECE_ROWS = 20_000
# Any number would do, as long as all who write use the same.
_POSTGRES_LOCK = int.from_bytes(b"adrank")
_SQLITE_SETTINGS = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST;
    PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 8000;
"""
# What `rows_among` and `run_among` fill in.
KEYS: Any = bindparam("keys", expanding=True)
_COUNTERS = select(schema.counters)
_SETTING = select(schema.settings.c.value).where(schema.settings.c.name == bindparam("name"))
_NEXT_SEQ = schema.counters.update().values(seq=schema.counters.c.seq + 1).returning(*schema.counters.c)


class Counters(NamedTuple):
    seq: int  # the last transaction
    generation: int  # of the inventory
    catalog_seq: int  # the last transaction that changed ads, campaigns or keys


def is_postgres(address: str | Path) -> bool:
    return isinstance(address, str) and address.startswith(("postgresql://", "postgres://"))


class Reader:
    """Runs statements on one connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def rows(self, statement: Executable, **parameters: Any) -> Sequence[Row]:
        return self.connection.execute(statement, parameters).all()

    def pieces(self, statement: Executable) -> Iterator[Sequence[Row]]:
        """Yields a long result in pieces, of which one is in memory at a time."""
        with self.connection.execute(statement, execution_options={"yield_per": PIECE_ROWS}) as result:
            yield from result.partitions()

    def rows_among(self, statement: Executable, keys: Collection[Any], **parameters: Any) -> list[Row]:
        """Runs a statement that has the expanding parameter `keys`, for any number of keys."""
        parts = batched(keys, KEYS_A_STATEMENT, strict=False)
        return [row for part in parts for row in self.rows(statement, keys=part, **parameters)]

    def counters(self) -> Counters:
        return Counters(*self.rows(_COUNTERS)[0])

    def setting(self, name: str) -> str | None:
        return self.connection.scalar(_SETTING, {"name": name})

    def has_rows(self, table: Table) -> bool:
        return bool(self.rows(select(literal(1)).select_from(table).limit(1)))


class Transaction(Reader):
    """The one transaction that writes at this moment. `seq` is its number."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        counters = Counters(*self.rows(_NEXT_SEQ)[0])
        self.seq = counters.seq
        self.generation = counters.generation
        self.has_written = False

    def _write(self, statement: Executable, parameters: Any) -> int:
        self.has_written = True
        return self.connection.execute(statement, parameters).rowcount

    def run(self, statement: Executable, **parameters: Any) -> int:
        """Returns how many rows it changed."""
        return self._write(statement, parameters)

    def run_among(self, statement: Executable, keys: Collection[Any], **parameters: Any) -> None:
        """Runs a statement that has the expanding parameter `keys`, for any number of keys."""
        for part in batched(keys, KEYS_A_STATEMENT, strict=False):
            self.run(statement, keys=part, **parameters)

    def insert(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self._write(table.insert(), rows)

    def upsert(self, table: Table, rows: Sequence[Mapping[str, Any]], summed: Collection[str] = ()) -> None:
        """Inserts rows. Where a key is there, the `summed` columns are added to and the others are set."""
        if rows:
            self._write(self.upserting(table, tuple(rows[0]), tuple(summed)), rows)

    def insert_new(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Inserts the rows whose keys are not there yet."""
        dialect: Any = sqlite if self.connection.dialect.name == "sqlite" else postgresql
        if rows:
            self._write(dialect.insert(table).on_conflict_do_nothing(), rows)

    def upserting(self, table: Table, columns: tuple[str, ...], summed: tuple[str, ...]) -> Any:
        return _upserting(self.connection.dialect.name, table, columns, summed)

    def save_settings(self, **settings: str) -> None:
        self.upsert(schema.settings, [{"name": name, "value": value} for name, value in settings.items()])

    def note_catalog_change(self) -> None:
        self.run(schema.counters.update(), catalog_seq=self.seq)


@cache
def _upserting(dialect: str, table: Table, columns: tuple[str, ...], summed: tuple[str, ...]) -> Any:
    statement: Any = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    values = {
        name: table.c[name] + statement.excluded[name] if name in summed else statement.excluded[name]
        for name in columns
        if not table.c[name].primary_key
    }
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=values)


class Database:
    def __init__(self, address: str | Path, patience: float = DEFAULT_PATIENCE) -> None:
        """`patience` is how many seconds PostgreSQL may take to answer."""
        self.address = address
        self.shared = is_postgres(address)
        if self.shared:
            postgres.require_driver()
        self._engine = create_engine(
            "postgresql+psycopg://" if self.shared else "sqlite://",
            creator=partial(postgres.connect, address, patience)
            if self.shared
            else partial(_connect_to_sqlite, address),
            poolclass=QueuePool,
            pool_size=KEPT_CONNECTIONS,
            max_overflow=-1,
            pool_use_lifo=True,
            pool_pre_ping=self.shared,
        )
        # Many rows go in one statement, because each statement waits for the interpreter's lock.
        self._engine.dialect.use_insertmanyvalues_wo_returning = not self.shared
        weakref.finalize(self, self._engine.dispose)

    def close(self) -> None:
        """Closes the idle connections. The next statement opens a new one."""
        self._engine.dispose()

    @contextmanager
    def _connection(self, begin: str = "") -> Iterator[Connection]:
        """Without `begin`, each statement is a transaction of its own."""
        try:
            with self._engine.connect() as connection:
                if begin:
                    connection.exec_driver_sql(begin)
                yield connection
                connection.commit()
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            cause = postgres.without_password(cause, str(self.address)) if self.shared else cause
            # The driver's own error may hold the password too.
            raise Unavailable(f"The ledger is unavailable ({cause}).") from None

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        """All that is read inside it is of one moment."""
        with self._connection(
            "BEGIN ISOLATION LEVEL REPEATABLE READ" if self.shared else "BEGIN"
        ) as connection:
            yield Reader(connection)

    def rows(self, statement: Executable, **parameters: Any) -> Sequence[Row]:
        with self._connection() as connection:
            return Reader(connection).rows(statement, **parameters)

    def counters(self) -> Counters:
        return Counters(*self.rows(_COUNTERS)[0])

    @contextmanager
    def exclusive(self, idle_seconds: int = WAIT_SECONDS) -> Iterator[Connection]:
        """A transaction that no other writer runs beside. PostgreSQL ends one that idles, unless given 0."""
        with ExitStack() as stack:
            if self.shared:
                begin = (
                    "BEGIN ISOLATION LEVEL READ COMMITTED;"
                    f"SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s';"
                    f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})"
                )
            else:
                # SQLite's own waiting is by ever longer sleeps, in which one worker can starve.
                stack.enter_context(locked(Path(f"{self.address}-turn")))
                begin = "BEGIN IMMEDIATE"
            yield stack.enter_context(self._connection(begin))

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """The transaction is durable once the block has ended."""
        with self.exclusive() as connection:
            yield Transaction(connection)

    def settings(self) -> dict[str, str]:
        settings = {row.name: row.value for row in self.rows(select(schema.settings))}
        if int(settings["format"]) > schema.FORMAT_VERSION:
            raise InputError(
                f"The ledger has format version {settings['format']}, newer than this adrank's "
                f"{schema.FORMAT_VERSION}. Upgrade adrank."
            )
        return settings

    def create(self, settings: dict[str, str]) -> None:
        """Makes the tables, unless a ledger is there already."""
        with self.exclusive() as connection:
            if inspect(connection).has_table(schema.counters.name):
                return
            schema.metadata.create_all(connection)
            connection.execute(schema.counters.insert(), {"seq": 0, "generation": 0})
            settings = settings | {"format": str(schema.FORMAT_VERSION)}
            rows = [{"name": name, "value": value} for name, value in settings.items()]
            connection.execute(schema.settings.insert(), rows)

    def copy_to(self, path: Path) -> None:
        """Copies an SQLite ledger as it is at one moment, while others write."""
        with self._connection() as connection:
            connection.execute(text("VACUUM INTO :path"), {"path": str(path)})


def _connect_to_sqlite(path: Any) -> Any:
    connection = sqlite3.connect(
        path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=512
    )
    try:
        connection.executescript(_SQLITE_SETTINGS)
    except sqlite3.Error:
        connection.close()
        raise
    return connection

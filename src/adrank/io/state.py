"""A server's state folder, which only its owner may read.

state.json     the format, and where the ledger is if it is in PostgreSQL
.reserve       disk space that is given up to start on a full disk
.status        what the running processes report
ledger.sqlite  money, sales and the catalog
secrets.json   the keys of the tokens
api-key
models.json    which of models/ serve
log/           decisions and events
serving.json   which of indexes/ the workers load. These two are built again when they are missing
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from adrank.core.calendar import Calendar
from adrank.core.currency import DEFAULT_CURRENCY, Currency
from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.io.atomic import locked, rename_durably, replacing
from adrank.io.database import schema
from adrank.io.database.connection import DEFAULT_PATIENCE, Database, is_postgres

FORMAT_VERSION = 1
# SQLite needs 32 KB even to read a ledger.
RESERVE_BYTES = 128 * 2**10
_FOLDERS = ("log", "models", "indexes")


class Marker(Struct):
    format: int = FORMAT_VERSION
    ledger: str | None = None


class Key(Struct):
    secret: bytes
    revoked: bool = False


class Secrets(Struct):
    salt: bytes  # for hashing users and addresses
    keys: list[Key]  # the last one seals


class Models(Struct):
    history: list[str] = []  # the last one serves
    challenger: str | None = None
    share: float = 0.0
    experiment: str = ""  # names the latest split of traffic
    watched: str = ""  # the model that was last met at the server's path
    refused: str = ""  # why that one does not serve

    @property
    def serving(self) -> list[str]:
        return [*self.history[-1:], *filter(None, [self.challenger])]


def is_state(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and (Path(source) / "state.json").is_file()


class State:
    def __init__(self, folder: str | os.PathLike[str], patience: float = DEFAULT_PATIENCE) -> None:
        """`patience` is how many seconds a ledger in PostgreSQL may take to answer."""
        self._patience = patience
        self.folder = Path(folder)
        if not is_state(folder):
            raise InputError(
                f"{folder}: this is not a server's state folder. `adrank serve --state` makes one."
            )
        self.marker = self.read("state.json", Marker)
        if self.marker.format > FORMAT_VERSION:
            raise InputError(
                f"{folder}: it has format version {self.marker.format}, too new. Upgrade adrank."
            )
        self.log = self.folder / "log"
        self.models = self.folder / "models"
        self.indexes = self.folder / "indexes"

    @staticmethod
    def prepare(
        folder: str | os.PathLike[str], ledger: str | None, zone: str | None, currency: str | None = None
    ) -> State:
        """Opens a state folder for a server, and makes what is missing."""
        folder = Path(folder)
        calendar = Calendar(zone or "UTC")
        first_currency = Currency.from_code(currency) if currency else DEFAULT_CURRENCY
        if ledger and not is_postgres(ledger):
            raise InputError("The ledger's address must start with postgresql://. Leave it out for SQLite.")
        if not is_state(folder) and any(any(folder.glob(f"{name}/*")) for name in _FOLDERS):
            raise InputError(
                f"{folder}: it has other files in {', '.join(_FOLDERS)}. Give a new folder as --state."
            )
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
            with locked(folder / ".lock"):
                for name in _FOLDERS:
                    (folder / name).mkdir(0o700, exist_ok=True)
                if not is_state(folder):
                    _start(folder, ledger, calendar, first_currency)
                _keep_or_free_reserve(folder / ".reserve")
        except OSError as error:
            raise InputError(
                f"{folder}: cannot hold the state ({error.strerror}). Choose another folder."
            ) from error
        state = State(folder)
        if ledger and not state.marker.ledger:
            raise InputError(f"{folder}: its ledger is in SQLite. Give a new --state for PostgreSQL.")
        if ledger and ledger != state.marker.ledger:
            Database(ledger).settings()
            state.write("state.json", Marker(ledger=ledger))
            state = State(folder)
        if zone and zone != state.calendar.zone.key:
            raise InputError(
                f"{folder}: its days are those of {state.calendar.zone.key}. Leave out --time-zone."
            )
        if currency:
            state._set_currency(first_currency)
        state.share_secrets()
        return state

    def _set_currency(self, currency: Currency) -> None:
        """A ledger of format 1 has none, until a server is started with one."""
        if "currency" not in self.database.settings():
            with self.database.writing() as transaction:
                transaction.insert_new(schema.settings, [{"name": "currency", "value": currency.encoded()}])
        if self.currency.code != currency.code:
            raise InputError(f"{self.folder}: its money is in {self.currency.code}. Leave out --currency.")

    @cached_property
    def currency(self) -> Currency:
        stored = self.database.settings().get("currency")
        return msgspec.json.decode(stored, type=Currency) if stored else DEFAULT_CURRENCY

    @cached_property
    def database(self) -> Database:
        path = self.folder / "ledger.sqlite"
        if not (self.marker.ledger or path.exists()):
            raise InputError(f"{path}: the ledger is missing. Restore it from a backup.")
        database = Database(self.marker.ledger or path, self._patience)
        if int(database.settings()["format"]) < schema.FORMAT_VERSION:
            self._migrate(database)
        return database

    def _migrate(self, database: Database) -> None:
        from adrank.io.database.migrations import migrate

        with locked(self.folder / ".lock"), locked(self.folder / ".running", wait=0) as is_idle:
            # Another command may have converted it meanwhile.
            if int(database.settings()["format"]) == schema.FORMAT_VERSION:
                return
            if not is_idle:
                raise InputError(
                    f"{self.folder}: an earlier release of adrank serves from it. Stop that first."
                )
            say("Converting the ledger to format %s", schema.FORMAT_VERSION)
            migrate(database)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.database.settings()["time_zone"])

    def model_file(self, name: str) -> Path:
        return self.models / f"{name}.adrank"

    def read[Stored](self, name: str, kind: type[Stored]) -> Stored:
        try:
            return msgspec.json.decode((self.folder / name).read_bytes(), type=kind)
        except (OSError, msgspec.MsgspecError) as error:
            raise InputError(
                f"{self.folder / name}: cannot be read ({error}). Restore it from a backup."
            ) from error

    def write(self, name: str, value: Any) -> None:
        _write(self.folder / name, value)

    @contextmanager
    def changing_models(self) -> Iterator[Models]:
        with locked(self.folder / ".lock"):
            models = self.read("models.json", Models)
            yield models
            if models != self.read("models.json", Models):
                self.write("models.json", models)

    def remove_drafts(self, before: float) -> None:
        """Removes the half-written files that a killed process left, if they are older than a moment."""
        for folder in (self.folder, self.log, self.models, self.indexes):
            for draft in folder.glob(".*.part"):
                with suppress(FileNotFoundError):
                    if draft.is_file() and draft.stat().st_mtime <= before:
                        draft.unlink()

    def api_key(self) -> str:
        path = self.folder / "api-key"
        if key := os.environ.get("ADRANK_API_KEY", "").strip():
            return key
        with locked(self.folder / ".lock"):
            if not (path.exists() and path.read_bytes().strip()):
                with replacing(path, private=True) as file:
                    file.write(secrets.token_urlsafe(32).encode() + b"\n")
        return path.read_text("utf-8").strip()

    def share_secrets(self) -> None:
        """Servers on one PostgreSQL have to open each other's tokens, so there the database's keys count."""
        if self.database.shared:
            shared = msgspec.json.decode(self.database.settings()["secrets"], type=Secrets)
            if shared != self.read("secrets.json", Secrets):
                self.write("secrets.json", shared)

    def rotate(self, revoke: bool) -> None:
        """Earlier tokens stay good unless they are revoked. Even then they lead to the advertiser."""
        with self.database.writing() as transaction:
            self.share_secrets()
            old = self.read("secrets.json", Secrets)
            earlier_keys = [Key(key.secret, key.revoked or revoke) for key in old.keys]
            new = Secrets(old.salt, [*earlier_keys, Key(secrets.token_bytes(64))])
            if self.database.shared:
                transaction.save_settings(secrets=msgspec.json.encode(new).decode())
            self.write("secrets.json", new)

    def back_up(self, target: Path) -> None:
        """The copy is a state folder itself. It appears whole or not at all."""
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{target}: this exists already. Name a new folder.")
        draft = target.absolute().with_name(f".adrank-{secrets.token_hex(8)}.part")
        try:
            draft.mkdir(0o700, parents=True)
            if not self.database.shared:
                self.database.copy_to(draft / "ledger.sqlite")
            with locked(self.folder / ".lock"):
                for name in ("state.json", "secrets.json", "models.json", "api-key"):
                    if (self.folder / name).exists():
                        shutil.copy2(self.folder / name, draft)
                shutil.copytree(self.models, draft / "models", ignore=shutil.ignore_patterns(".*"))
            shutil.copytree(self.log, draft / "log", ignore=shutil.ignore_patterns(".*"))
            rename_durably(draft, target)
        except OSError as error:
            raise InputError(f"{target}: cannot be written ({error}). Choose another place.") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _write(path: Path, value: Any) -> None:
    with replacing(path, private=True) as file:
        file.write(msgspec.json.encode(value) + b"\n")


def _keep_or_free_reserve(path: Path) -> None:
    free = shutil.disk_usage(path.parent).free
    if free < RESERVE_BYTES:
        path.unlink(missing_ok=True)
    elif free > 4 * RESERVE_BYTES and not path.exists():
        with replacing(path, private=True) as file:
            # A file system may compress zeros to nothing.
            file.write(os.urandom(RESERVE_BYTES))


def _start(folder: Path, ledger: str | None, calendar: Calendar, currency: Currency) -> None:
    first_secrets = Secrets(secrets.token_bytes(32), [Key(secrets.token_bytes(64))])
    shared = {"secrets": msgspec.json.encode(first_secrets).decode()} if ledger else {}
    if not ledger:
        (folder / "ledger.sqlite").touch(0o600)
    settings = {"time_zone": calendar.zone.key, "currency": currency.encoded(), **shared}
    Database(ledger or folder / "ledger.sqlite").create(settings)
    for name, value in (
        ("secrets.json", first_secrets),
        ("models.json", Models()),
        ("state.json", Marker(ledger=ledger)),
    ):
        if not (folder / name).exists():
            _write(folder / name, value)

"""The log that the next model learns from: one JSON object a line, after a first line with the format."""

import os
import secrets
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import warn
from adrank.io.atomic import locked, replacing

FORMAT_VERSION = 1
FILE_BYTES, WAITING_BYTES = 256 * 2**20, 32 * 2**20


class Header(Struct, tag="header"):
    format: int


class LoggedAd(Struct, omit_defaults=True):
    ad_id: str
    bid: float | None
    q: float  # the click rate at position 1
    position: int = 0  # 0 for a rival that was not shown
    ctr: float | None = None
    price: float | None = None
    propensity: float | None = None
    explored: bool = False


class LoggedDecision(Struct, tag="decision", omit_defaults=True):
    id: str
    time: float
    model: str
    ads: list[LoggedAd]
    slots: int
    floor: float
    request_id: str = ""  # the caller's own
    query: str = ""
    page_id: str = ""
    keywords: list[str] = []  # the page's
    user_id: str = ""
    site: str = ""
    context: dict[str, Any] = {}
    categories: list[str] = []
    bot: bool = False
    experiment: str = ""
    challenger: bool = False


class LoggedPage(Struct, tag="page", omit_defaults=True):
    """Once in each file that has a decision for it. Of a page known by its id, `text` is its terms."""

    id: str
    url: str = ""
    title: str = ""
    text: str = ""
    categories: list[str] = []


class LoggedEvent(Struct, tag="event", omit_defaults=True):
    kind: str
    decision: str
    position: int
    time: float
    status: str
    reason: str | None = None
    value: float | None = None  # a click's price, or a conversion's value


Record = LoggedDecision | LoggedPage | LoggedEvent
_encode, _decode = msgspec.json.Encoder().encode_lines, msgspec.json.Decoder(Header | Record).decode


class LogWriter:
    """`add` waits on no disk. Each writer has files of its own, a new one every hour."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.pages = folder, set[str]()
        self._waiting, self._adding, self._writing = bytearray(), threading.Lock(), threading.Lock()
        self._path: Path | None = None

    def add(self, records: list[Record]) -> bool:
        """False if they are dropped, because the disk has not kept up."""
        lines = _encode(records)
        with self._adding:
            if len(self._waiting) > WAITING_BYTES:
                return False
            self._waiting += lines
        return True

    def flush(self, now: float) -> None:
        with self._writing:
            with self._adding:
                lines, self._waiting = self._waiting, bytearray()
            if not lines:
                return
            hour, start = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H"), None
            if not (self._path and self._path.name.startswith(hour)):
                self._path = self.folder / f"{hour}-{secrets.token_hex(6)}.jsonl"
                self.pages.clear()
            try:
                # Opened each time, because erasing a user replaces the file.
                with locked(self._path), self._path.open("ab", buffering=0) as file:
                    start = file.tell()
                    data = lines if start else _encode([Header(FORMAT_VERSION)]) + lines
                    if file.write(data) != len(data):
                        file.truncate(start)
                        raise OSError("the disk is full")
            except OSError as error:
                with self._adding:
                    self._waiting[:0] = lines
                raise Unavailable(f"The log cannot be written ({error.strerror or error}).") from error
            if start > FILE_BYTES:
                self._path = None


def log_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.jsonl"))


def read_records(path: Path, last_bytes: int | None = None) -> Iterator[Record]:
    """A torn line loses only itself."""
    with path.open("rb") as file:
        if last_bytes and os.fstat(file.fileno()).st_size > last_bytes:
            file.seek(-last_bytes, os.SEEK_END)
            file.readline()
        for number, line in enumerate(file, 1):
            try:
                record = _decode(line)
            except msgspec.MsgspecError, UnicodeError:
                if line.endswith(b"\n"):
                    warn("%s, line %s is damaged and is left out.", path, number)
                continue
            if not isinstance(record, Header):
                yield record
            elif record.format > FORMAT_VERSION:
                raise InputError(
                    f"{path}: this log has format version {record.format}, too new. Upgrade adrank."
                )


def erase(folder: Path, user_id: str) -> int:
    """Removes a user's decisions, and returns how many there were. Their events then belong to nobody."""
    mark, erased = b'"user_id":' + msgspec.json.encode(user_id), 0

    def is_theirs(line: bytes) -> bool:
        try:
            return mark in line and getattr(_decode(line), "user_id", None) == user_id
        except msgspec.MsgspecError, UnicodeError:
            return True

    for path in log_files(folder):
        if mark in path.read_bytes():
            with locked(path):
                lines = path.read_bytes().splitlines(keepends=True)
                kept = [line for line in lines if not is_theirs(line)]
                with replacing(path) as file:
                    file.writelines(kept)
            erased += len(lines) - len(kept)
    return erased

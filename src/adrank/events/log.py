"""The log that the next model learns from: one JSON object a line, after a first line with the format."""

import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import filterfalse
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from adrank.core.calendar import iso_time
from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import warn
from adrank.io.atomic import locked, replacing

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 2**20
MAX_WAITING_BYTES = 32 * 2**20
_ID_WITHIN_BYTES = 120
_DECISION_ID = re.compile(rb'"decision"(?:,"id")?:"([0-9a-f]+)"')
_FILE_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d\d-[0-9a-f]+\.jsonl")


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
    address: int = 0  # a keyed hash of the request's
    site: str = ""
    context: dict[str, Any] = {}
    categories: list[str] = []
    bot: bool = False
    experiment: str = ""
    challenger: bool = False


class LoggedPage(Struct, tag="page", omit_defaults=True):
    """A page is logged once in each file that has a decision for it.

    For a page that is known by its id, `text` holds its terms.
    """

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
    address: int = 0  # a keyed hash of a click's


Record = LoggedDecision | LoggedPage | LoggedEvent
_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(Header | Record).decode


class LogWriter:
    """Buffers records and writes them out. Each writer has files of its own, a new one every hour."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pages: set[str] = set()  # the ids of the pages that the current file has
        self._waiting = bytearray()
        self._waiting_lock = threading.Lock()
        self._file_lock = threading.Lock()
        self._path: Path | None = None

    def add(self, records: list[Record]) -> bool:
        """Queues records without touching the disk. Returns False and drops them if the queue is full."""
        lines = _encode(records)
        with self._waiting_lock:
            if len(self._waiting) > MAX_WAITING_BYTES:
                return False
            self._waiting += lines
        return True

    def flush(self, now: float) -> None:
        """Writes the queued records. If that fails, they stay queued."""
        with self._file_lock:
            with self._waiting_lock:
                lines = self._waiting
                self._waiting = bytearray()
            if not lines:
                return
            path = self._current_file(now)
            try:
                size_before = _append(path, lines)
            except OSError as error:
                with self._waiting_lock:
                    self._waiting[:0] = lines
                raise Unavailable(f"The log cannot be written ({error.strerror or error}).") from error
            if size_before > MAX_FILE_BYTES:
                self._path = None

    def _current_file(self, now: float) -> Path:
        """Returns the file to write to, which is a new one if the hour has changed or the last is full."""
        hour = _hour_name(now)
        if not (self._path and self._path.name.startswith(hour)):
            self._path = self.folder / f"{hour}-{secrets.token_hex(6)}.jsonl"
            self.pages.clear()
        return self._path


def _append(path: Path, lines: bytearray) -> int:
    """Appends all of the lines or none, and returns the size that the file had before."""
    # The file is opened each time, because erasing a user replaces it.
    with locked(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        data = lines if size else _encode([Header(FORMAT_VERSION)]) + lines
        if file.write(data) != len(data):
            file.truncate(size)
            raise OSError("the disk is full")
    return size


def log_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.jsonl"))


def remove_logs(folder: Path, before: float) -> None:
    """Removes the files of the hours that had ended by a moment."""
    for path in log_files(folder):
        if _FILE_NAME.fullmatch(path.name) and path.name < _hour_name(before):
            path.unlink(missing_ok=True)


def _hour_name(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H")


def read_records(path: Path, share: float = 1.0) -> Iterator[Record]:
    """Yields a file's records, or those of a share of the decisions. A damaged line is skipped."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            # An id ends in random digits, so a decision and its events are chosen together, in any file.
            if share < 1 and int((_decision_id(line) or b"ffff")[-4:], 16) >= share * 0xFFFF:
                continue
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
    """Removes a user's decisions with their events, and returns how many decisions there were."""
    marker = b'"user_id":' + msgspec.json.encode(user_id)
    erased: set[bytes] = set()

    def is_theirs(line: bytes) -> bool:
        if marker not in line:
            return False
        # A damaged line that names the user is erased too.
        with suppress(msgspec.MsgspecError, UnicodeError):
            if getattr(_decode(line), "user_id", None) != user_id:
                return False
        erased.add(_decision_id(line) or line)
        return True

    for path in log_files(folder):
        _remove_lines(path, is_theirs)
    for path in log_files(folder) if erased else ():
        _remove_lines(path, lambda line: _decision_id(line) in erased)
    return len(erased)


def requests_of(folder: Path, user_id: str) -> list[dict[str, Any]]:
    """Returns a user's requests in order of time, each with the ads that it was shown and their events."""
    requests: dict[str, dict[str, Any]] = {}
    for path in log_files(folder):
        for record in read_records(path):
            if isinstance(record, LoggedDecision) and user_id and record.user_id == user_id:
                asked = {
                    name: getattr(record, name)
                    for name in ("query", "page_id", "site", "context", "categories")
                }
                shown = [ad.ad_id for ad in record.ads if ad.position]
                requests[record.id] = {"time": iso_time(record.time), **asked, "ads": shown, "events": []}
    for path in log_files(folder) if requests else ():
        for record in read_records(path):
            if isinstance(record, LoggedEvent) and (request := requests.get(record.decision)):
                ad_id = request["ads"][record.position - 1]
                request["events"].append({"type": record.kind, "time": iso_time(record.time), "ad_id": ad_id})
    return sorted(requests.values(), key=lambda request: request["time"])


def _decision_id(line: bytes) -> bytes | None:
    found = _DECISION_ID.search(line, endpos=_ID_WITHIN_BYTES)
    return found[1] if found else None


def _remove_lines(path: Path, is_removed: Callable[[bytes], bool]) -> None:
    with path.open("rb") as lines:
        if not any(map(is_removed, lines)):
            return
    with locked(path), path.open("rb") as lines, replacing(path, private=True) as file:
        file.writelines(filterfalse(is_removed, lines))

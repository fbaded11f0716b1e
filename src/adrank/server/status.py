"""What each of a server's processes counts and reports, in one small file that all of them map.

The file is written in full when the server starts, so a full disk cannot silence it.
"""

import mmap
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
import numpy as np
from msgspec import Struct

from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import logger, warn
from adrank.io.state import State

SUPERVISOR = 0
COUNTERS = 128
MAX_MESSAGE_LENGTH = 400
# Of one thing that keeps failing, this many different messages are printed.
MAX_PRINTED = 20
_SLOT_BYTES = 16_384
_COUNTER_BYTES = 8 * COUNTERS


class Status(Struct):
    troubles: dict[str, str] = {}  # by the name of what is failing
    # What a worker serves.
    generation: int = 0
    models: list[str] = []
    share: float = 0.0


class StatusBoard:
    """The supervisor has the slot 0, and the workers those after it."""

    def __init__(self, state: State) -> None:
        with (state.folder / ".status").open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        self._slots = np.frombuffer(self._memory, np.uint8).reshape(-1, _SLOT_BYTES)
        self.counters = self._slots[:, :_COUNTER_BYTES].view(np.float64)

    @staticmethod
    def reset(state: State, workers: int) -> None:
        path = state.folder / ".status"
        try:
            path.touch(0o600)
            with path.open("r+b") as file:
                file.write(bytes(_SLOT_BYTES * (workers + 1)))
                file.truncate()
        except OSError as error:
            raise Unavailable(f"{path}: cannot be written ({error.strerror}).") from error

    def post(self, slot: int, status: Status) -> None:
        text = msgspec.json.encode(status).ljust(_SLOT_BYTES - _COUNTER_BYTES)
        self._slots[slot, _COUNTER_BYTES:] = np.frombuffer(text, np.uint8)

    def statuses(self) -> list[Status]:
        return [_decoded(slot[_COUNTER_BYTES:]) for slot in self._slots]

    def troubles(self) -> dict[str, str]:
        return {name: message for status in self.statuses() for name, message in status.troubles.items()}


def _decoded(text: np.ndarray) -> Status:
    # A second try passes over a moment at which it was being written.
    for _ in range(2):
        with suppress(msgspec.MsgspecError, UnicodeError):
            return msgspec.json.decode(text.tobytes(), type=Status)
    return Status()


class Reporter:
    """Keeps one process's status on the board. A trouble is printed once, when it begins."""

    def __init__(self, board: StatusBoard, slot: int) -> None:
        self.board = board
        self.slot = slot
        self.status = Status()
        self._printed: dict[str, set[str]] = defaultdict(set)
        self.post()

    def post(self) -> None:
        self.board.post(self.slot, self.status)

    def report(self, name: str, trouble: str | None) -> None:
        """None says that all is well with `name`."""
        troubles = self.status.troubles
        printed = self._printed[name]
        if not trouble:
            printed.clear()
        elif trouble not in printed and len(printed) < MAX_PRINTED:
            printed.add(trouble)
            warn("%s: %s", name, trouble)
        if trouble:
            troubles[name] = trouble[:MAX_MESSAGE_LENGTH]
        if trouble or troubles.pop(name, None):
            self.post()

    @contextmanager
    def watching(self, name: str) -> Iterator[None]:
        """Reports how a chore went, and keeps its error from ending the process."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, Unavailable | InputError | OSError) and name not in self.status.troubles:
                logger.exception("%s failed", name)
            self.report(name, str(error) or repr(error))
        else:
            self.report(name, None)

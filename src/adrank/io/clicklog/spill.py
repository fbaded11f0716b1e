"""Keeps values on disk until needed. The file has no name, so it is gone however the process ends."""

import io
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import IO, Any

import polars as pl

from adrank.core.errors import InputError


class Spill:
    """Appends values to one temporary file, from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix="adrank-")  # noqa: SIM115
        # Unlike __del__, this closes the file before the collector finds it open in a reference cycle.
        weakref.finalize(self, file.close)
        return file

    def put[Value](self, value: Value, on_disk: bool = True) -> Callable[[], Value]:
        """Stores a value, and returns the function that loads it."""
        if not on_disk:
            return lambda: value
        decode: Callable[[bytes], Any]
        if isinstance(value, pl.DataFrame):
            buffer = io.BytesIO()
            value.write_ipc(buffer, compression="lz4")
            data = buffer.getvalue()
            decode = pl.read_ipc
        else:
            data = pickle.dumps(value, protocol=5)
            decode = pickle.loads
        try:
            with self._lock:
                start = self._file.seek(0, io.SEEK_END)
                self._file.write(data)
        except OSError as error:
            place = tempfile.gettempdir()
            raise InputError(
                f"{place}: the log cannot be sorted there ({error.strerror}). Set TMPDIR."
            ) from error
        return partial(self._load, start, len(data), decode)

    def _load(self, start: int, size: int, decode: Callable[[bytes], Any]) -> Any:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return decode(data)

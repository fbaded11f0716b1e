"""Keeps values on disk until needed. The file has no name, so it is gone however the process ends."""

import io
import pickle
import tempfile
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import IO, Any, TypeVar

import polars as pl

from adrank.core.errors import InputError

Value = TypeVar("Value")


class Spill:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(prefix="adrank-")

    def __del__(self) -> None:
        if "_file" in self.__dict__:
            self._file.close()

    def put(self, value: Value, on_disk: bool = True) -> Callable[[], Value]:
        """Returns what brings it back."""
        if not on_disk:
            return lambda: value
        if isinstance(value, pl.DataFrame):
            value.write_ipc(buffer := io.BytesIO(), compression="lz4")
        data = buffer.getvalue() if isinstance(value, pl.DataFrame) else pickle.dumps(value, 5)
        try:
            with self._lock:
                start = self._file.seek(0, io.SEEK_END)
                self._file.write(data)
        except OSError as error:
            place = tempfile.gettempdir()
            raise InputError(
                f"{place}: the log cannot be sorted there ({error.strerror}). Set TMPDIR."
            ) from error
        return partial(
            self._get, start, len(data), pl.read_ipc if isinstance(value, pl.DataFrame) else pickle.loads
        )

    def _get(self, start: int, size: int, decode: Callable[[bytes], Any]) -> Any:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return decode(data)

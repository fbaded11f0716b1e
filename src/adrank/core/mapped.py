"""Keeps arrays in temporary files, so that they are in memory only while they are used."""

import mmap
import tempfile
import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from adrank.core.errors import InputError

CHUNK_BYTES = 2**30
_ALIGNMENT = 64
_chunks: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class MappedArrays:
    """Packs arrays into memory-mapped chunks, each of which is a temporary file."""

    def __init__(self) -> None:
        self._chunk: mmap.mmap | None = None
        self._used = 0

    def copy(self, array: np.ndarray) -> np.ndarray:
        """Returns a copy of an array that is backed by a file."""
        padding = -array.nbytes % _ALIGNMENT
        size = array.nbytes + padding
        try:
            if self._chunk is None or self._used + size > len(self._chunk):
                self._start_chunk(max(size, CHUNK_BYTES))
            # Written and not assigned, because a mapping answers a full disk with a signal.
            self._file.seek(self._used)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()}: features cannot be kept there ({error.strerror}). Set TMPDIR."
            ) from error
        offset = self._used
        self._used += size
        return np.ndarray(array.shape, array.dtype, buffer=self._chunk, offset=offset)

    def _start_chunk(self, size: int) -> None:
        self._file: Any = tempfile.TemporaryFile(prefix="adrank-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self._chunk = mmap.mmap(self._file.fileno(), 0)
        self._used = 0
        _chunks.add(self._chunk)


def release_mapped() -> None:
    """Hands mapped arrays' pages back to the system, which reads them again when they are next used."""
    if not hasattr(mmap, "MADV_DONTNEED"):
        return
    for chunk in list(_chunks):
        chunk.madvise(mmap.MADV_DONTNEED)


def releasing[Function: Callable[..., Any]](function: Function) -> Function:
    """Wraps a function that works on one shard after another, to release mapped pages after each call."""

    def released(*arguments: Any) -> Any:
        result = function(*arguments)
        release_mapped()
        return result

    return cast(Function, released)

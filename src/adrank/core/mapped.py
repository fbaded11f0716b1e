"""Arrays that live in a temporary file, and are in memory only while they are used."""

import mmap
import tempfile
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from adrank.core.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
CHUNK_BYTES = 2**30
_chunks: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class MappedArrays:
    def __init__(self) -> None:
        self._chunk: mmap.mmap | None = None
        self._used = 0

    def copy(self, array: np.ndarray) -> np.ndarray:
        size = array.nbytes + -array.nbytes % 64
        try:
            if self._chunk is None or self._used + size > len(self._chunk):
                self._file: Any = tempfile.TemporaryFile(prefix="adrank-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                self._file.truncate(max(size, CHUNK_BYTES))
                self._chunk, self._used = mmap.mmap(self._file.fileno(), 0), 0
                _chunks.add(self._chunk)
            # Written and not assigned, because a mapping answers a full disk with a signal.
            self._file.seek(self._used)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{tempfile.gettempdir()}: features cannot be kept there ({error.strerror}). Set TMPDIR."
            ) from error
        self._used += size
        return np.ndarray(array.shape, array.dtype, self._chunk, self._used - size)


def release_mapped() -> None:
    """Hands their pages back to the system, which reads them again when they are next used."""
    for chunk in list(_chunks) if hasattr(mmap, "MADV_DONTNEED") else ():
        chunk.madvise(mmap.MADV_DONTNEED)


def releasing[Function: Callable[..., Any]](function: Function) -> Function:
    """For work on one shard after another."""

    def released(*arguments: Any) -> Any:
        result = function(*arguments)
        release_mapped()
        return result

    return cast(Function, released)

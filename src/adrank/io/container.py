"""Saved models: a header, JSON, and aligned arrays that are mapped and not read. They hold no code.

bytes 0-7    what kind of model it is
      8-11   format version, little-endian like all numbers
      12-19  XXH3-64 of everything from byte 20
      20-27  length of the JSON, in which an array is {"dtype", "shape", "at"}
`at` counts from the first multiple of 64 after the JSON.
"""

import math
import mmap
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from xxhash import xxh3_64

from adrank.core.errors import InputError
from adrank.io.atomic import replacing

ALIGNMENT = 64
_HEADER, _LENGTH = struct.Struct("<8sIQ"), struct.Struct("<Q")

Stored = TypeVar("Stored")


class Format(NamedTuple):
    magic: bytes
    version: int
    name: str
    command: str

    def holds(self, path: str | os.PathLike[str]) -> bool:
        try:
            with Path(path).open("rb") as file:
                return file.read(len(self.magic)) == self.magic
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error

    def check(self, path: str | os.PathLike[str]) -> None:
        if not self.holds(path):
            raise InputError(f"{path}: this is not {self.name}. Give a file that `{self.command}` wrote.")


MODEL = Format(b"ADRANK\r\n", 2, "an adrank model", "adrank train")
EXTRACTOR = Format(b"ADRKEY\r\n", 1, "a keyword extractor", "adrank keywords train")
ADS = Format(b"ADRADS\r\n", 1, "a table of ads", "adrank ads sync")


def _pieces(content: Any) -> Iterator[bytes | memoryview]:
    """What follows the header."""
    arrays: list[np.ndarray] = []
    places: dict[tuple[int, int], int] = {}
    end = 0

    def refer(value: np.ndarray | np.generic) -> Any:
        nonlocal end
        if isinstance(value, np.generic):
            return value.item()
        array = np.ascontiguousarray(value)
        memory = (array.ctypes.data, array.nbytes)
        if memory not in places:
            arrays.append(array)
            places[memory], end = end, end + array.nbytes + -array.nbytes % ALIGNMENT
        return {"dtype": array.dtype.str, "shape": array.shape, "at": places[memory]}

    text = msgspec.json.encode(content, enc_hook=refer)
    yield _LENGTH.pack(len(text)) + text + bytes(-(_HEADER.size + _LENGTH.size + len(text)) % ALIGNMENT)
    for array in arrays:
        yield array.reshape(-1).view(np.uint8).data
        yield bytes(-array.nbytes % ALIGNMENT)


def checksum(content: Any) -> int:
    digest = xxh3_64()
    for piece in _pieces(content):
        digest.update(piece)
    return digest.intdigest()


def write(content: Any, path: str | os.PathLike[str], form: Format) -> None:
    header = _HEADER.pack(form.magic, form.version, checksum(content))
    with replacing(path) as file:
        file.write(header)
        file.writelines(_pieces(content))


def pack(content: Any, form: Format) -> bytes:
    return b"".join([_HEADER.pack(form.magic, form.version, checksum(content)), *_pieces(content)])


def read[Stored](path: str | os.PathLike[str], kind: type[Stored], form: Format) -> tuple[Stored, int]:
    """Also returns the checksum."""
    form.check(path)
    with Path(path).open("rb") as file:
        # Private and writable, because numba compiles a second time for read-only arrays.
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return unpack(mapped, kind, form, path)


def unpack[Stored](
    mapped: mmap.mmap | bytearray, kind: type[Stored], form: Format, path: object
) -> tuple[Stored, int]:
    damaged = InputError(f"{path}: this model file is damaged or cut short. Copy it again, or train again.")
    if len(mapped) < ALIGNMENT:
        raise damaged
    _, version, expected = _HEADER.unpack_from(mapped)
    if version > form.version:
        raise InputError(
            f"{path}: this model has format version {version}, newer than this adrank's {form.version}. "
            "Upgrade adrank."
        )
    if version < 1 or xxh3_64(memoryview(mapped)[_HEADER.size :]).intdigest() != expected:
        raise damaged
    start = _HEADER.size + _LENGTH.size
    stop = start + _LENGTH.unpack_from(mapped, _HEADER.size)[0]

    def array(_: type, reference: dict[str, Any]) -> np.ndarray:
        shape, at = reference["shape"], stop + -stop % ALIGNMENT + reference["at"]
        if not re.fullmatch(r"[<|][biuf][1248]", reference["dtype"]):
            raise damaged
        return np.frombuffer(mapped, reference["dtype"], math.prod(shape), at).reshape(shape)

    try:
        return msgspec.json.decode(mapped[start:stop], type=kind, dec_hook=array), expected
    except (ValueError, KeyError, OverflowError, RecursionError) as error:
        raise damaged from error

"""Saved models: a header, JSON, and aligned arrays that are mapped and not read. They hold no code.

bytes 0-7    what kind of model it is
      8-11   format version, little-endian like all numbers
      12-19  XXH3-64 of everything from byte 20
      20-27  length of the JSON, in which an array is {"dtype", "shape", "at"}
`at` counts from the first multiple of 64 after the JSON.
"""

import json
import math
import mmap
import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64

from adrank.core.errors import InputError
from adrank.io.atomic import replacing

ALIGNMENT = 64
_HEADER = struct.Struct("<8sIQ")
_LENGTH = struct.Struct("<Q")
_ARRAY_FIELDS = {"dtype", "shape", "at"}

# For each earlier version, the step that changes a file's tree to the next version's.
type Migrations = Mapping[int, Callable[[dict[str, Any]], None]]


class Header(NamedTuple):
    magic: bytes
    version: int
    checksum: int


class Format(NamedTuple):
    magic: bytes
    version: int
    name: str
    command: str

    def holds(self, path: str | os.PathLike[str]) -> bool:
        return read_header(path).magic == self.magic

    def check(self, path: str | os.PathLike[str]) -> None:
        if not self.holds(path):
            raise InputError(f"{path}: this is not {self.name}. Give a file that `{self.command}` wrote.")


MODEL = Format(b"ADRANK\r\n", 3, "an adrank model", "adrank train")
EXTRACTOR = Format(b"ADRKEY\r\n", 1, "a keyword extractor", "adrank keywords train")
RELEVANCE = Format(b"ADRREL\r\n", 1, "a relevance model", "scripts/build_relevance.py")
ADS = Format(b"ADRADS\r\n", 1, "a table of ads", "adrank ads sync")


def read_header(path: str | os.PathLike[str]) -> Header:
    try:
        with Path(path).open("rb") as file:
            return Header(*_HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0")))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def _padding(size: int) -> int:
    return -size % ALIGNMENT


def _pieces(content: Any) -> Iterator[bytes | memoryview]:
    """Yields what follows the header. Arrays that share their memory are stored once."""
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
            places[memory] = end
            end += array.nbytes + _padding(array.nbytes)
        return {"dtype": array.dtype.str, "shape": array.shape, "at": places[memory]}

    text = msgspec.json.encode(content, enc_hook=refer)
    yield _LENGTH.pack(len(text)) + text + bytes(_padding(_HEADER.size + _LENGTH.size + len(text)))
    for array in arrays:
        yield array.reshape(-1).view(np.uint8).data
        yield bytes(_padding(array.nbytes))


def checksum(content: Any) -> int:
    digest = xxh3_64()
    for piece in _pieces(content):
        digest.update(piece)
    return digest.intdigest()


def write(content: Any, path: str | os.PathLike[str], form: Format, private: bool = False) -> None:
    header = _HEADER.pack(form.magic, form.version, checksum(content))
    with replacing(path, private) as file:
        file.write(header)
        file.writelines(_pieces(content))


def to_bytes(content: Any, form: Format) -> bytes:
    return b"".join([_HEADER.pack(form.magic, form.version, checksum(content)), *_pieces(content)])


def read[Stored](
    path: str | os.PathLike[str], kind: type[Stored], form: Format, migrations: Migrations | None = None
) -> tuple[Stored, int]:
    """Returns a file's content and its checksum."""
    form.check(path)
    with Path(path).open("rb") as file:
        # Private and writable: bids change in place, and numba compiles a second time for read-only arrays.
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return from_bytes(mapped, kind, form, path, migrations)


def from_bytes[Stored](
    data: mmap.mmap | bytearray,
    kind: type[Stored],
    form: Format,
    path: object,
    migrations: Migrations | None = None,
) -> tuple[Stored, int]:
    damaged = InputError(f"{path}: this model file is damaged or cut short. Copy it again, or train again.")
    if len(data) < ALIGNMENT:
        raise damaged
    header = Header(*_HEADER.unpack_from(data))
    if header.version > form.version:
        raise InputError(
            f"{path}: this model has format version {header.version}, newer than this adrank's "
            f"{form.version}. Upgrade adrank."
        )
    if header.version < 1 or xxh3_64(memoryview(data)[_HEADER.size :]).intdigest() != header.checksum:
        raise damaged
    start = _HEADER.size + _LENGTH.size
    stop = start + _LENGTH.unpack_from(data, _HEADER.size)[0]

    def with_array(node: dict[str, Any]) -> Any:
        if node.keys() != _ARRAY_FIELDS:
            return node
        if not re.fullmatch(r"[<|][biuf][1248]", node["dtype"]):
            raise damaged
        offset = stop + _padding(stop) + node["at"]
        return np.frombuffer(data, node["dtype"], math.prod(node["shape"]), offset).reshape(node["shape"])

    try:
        tree = json.loads(data[start:stop], object_hook=with_array)
        for version in range(header.version, form.version):
            (migrations or {})[version](tree)
        return msgspec.convert(tree, kind, str_keys=True), header.checksum
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise damaged from error

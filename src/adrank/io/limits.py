"""Limits that keep a small file from expanding to gigabytes as it is read."""

import re

import numpy as np

from adrank.core.errors import InputError

MAX_LINE_BYTES = 32_000_000
MAX_COLUMNS = 16_384
MAX_JSON_DEPTH = 32
MAX_XML_DEPTH = 64
# Of an id over HTTP, or on the command line.
MAX_ID_LENGTH = 256
# Of an id that a seller or its feed chooses. The ids of one row of totals must fit a key of PostgreSQL.
MAX_ID_BYTES = 256
# A compressed file may unpack to this many times its size, and to the allowance besides.
MAX_EXPANSION = 100
EXPANSION_ALLOWANCE = 16_000_000
# A table may have this many cells beyond those that the size of its content accounts for.
CELL_ALLOWANCE = 5_000_000

_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def max_unpacked(packed_bytes: int) -> int:
    """Returns the size that so many compressed bytes may unpack to."""
    return EXPANSION_ALLOWANCE + MAX_EXPANSION * packed_bytes


def check_expansion(unpacked: int, packed_bytes: int, place: str, remedy: str) -> None:
    if unpacked > max_unpacked(packed_bytes):
        raise InputError(f"{place}: it unpacks to over {MAX_EXPANSION} times its size. {remedy}")


def check_columns(columns: int, place: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{place}: there are over {MAX_COLUMNS:,} columns. Export only those you need.")


def check_text_cells(rows: int, columns: int, characters: int, place: str) -> None:
    """Refuses text that spells out few of its table's cells, as an empty cell takes memory too."""
    if rows * columns > CELL_ALLOWANCE + 2 * characters:
        raise InputError(
            f"{place}: nearly all cells of {rows:,} rows and {columns:,} columns are empty. "
            "Remove the blank lines and the unused columns."
        )


def check_json_depth(data: bytes, place: str) -> None:
    """Refuses deep nesting, on which the JSON parser would overflow its stack."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    structure = unescaped.translate(None, _NOT_JSON_STRUCTURE).replace(b'""', b"")
    brackets = np.frombuffer(re.sub(rb'"[^"]*"?', b"", structure), np.uint8)
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_JSON_DEPTH:
        raise InputError(f"{place}: its JSON is nested over {MAX_JSON_DEPTH} deep. Flatten it.")

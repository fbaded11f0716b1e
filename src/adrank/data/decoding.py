"""A file as bytes, and bytes as text."""

import gzip
import io
import zlib
from pathlib import Path

from adrank.runtime.errors import InputError

# All that spreadsheets write. An encoding missing here would be garbled silently.
ENCODINGS = [
    *["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "cp850"],
    *[
        "cp874",
        "cp932",
        "cp949",
        "gb18030",
        "big5hkscs",
        "euc_jis_2004",
        *(f"cp{page}" for page in range(1250, 1259)),
    ],
]


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{path}: cannot be read ({cause}). Check the path, and that the file is whole."
        ) from error


def decode(data: bytes, place: str, encoding: str | None = None) -> tuple[str, str]:
    """Text with plain line ends, and its encoding."""
    import chardet

    encoding = (
        encoding or chardet.detect(data, max_bytes=max(len(data), 1), include_encodings=ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise InputError(
            f"{place}: this is not text. Give CSV, TSV, Parquet, JSON Lines or xlsx, with its extension."
        )
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff"), encoding.lower()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{place}: cannot be read as {encoding} ({error}). Name its encoding with --encoding."
        ) from error

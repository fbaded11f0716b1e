"""A file as bytes, and bytes as text."""

import codecs
import gzip
import io
import re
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
_MARKUP = re.compile(r"<(!doctype|html|head|body|title|p|div|h1)[\s>]", re.I)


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


def read_page(path: Path, encoding: str | None = None) -> dict[str, str]:
    """A file as a page's `html` or its `text`."""
    data = read_bytes(path)
    is_html = path.name.lower().removesuffix(".gz").endswith((".html", ".htm", ".xhtml"))
    if not is_html or encoding or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = decode(data, str(path), encoding)[0] if data else ""
        if not (is_html or _MARKUP.search(text)):
            return {"text": text}
        if encoding or b"\0" in data:
            return {"html": text}
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding

    return {"html": bytes_to_str(data, detect_encoding(data) or "utf-8", fallback_encodings=())}

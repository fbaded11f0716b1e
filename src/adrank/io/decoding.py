"""Reads a file, which may be gzipped, as bytes or as text in a detected encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adrank.core.errors import InputError

# These are all that spreadsheets write. An encoding missing here would be garbled silently.
ENCODINGS = [
    *["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "cp850"],
    *["cp874", "cp932", "cp949", "gb18030", "big5hkscs", "euc_jis_2004"],
    *(f"cp{page}" for page in range(1250, 1259)),
]
_GZIP_MAGIC = b"\x1f\x8b"
_MARKUP = re.compile(r"<(!doctype|html|head|body|title|p|div|h1)[\s>]", re.I)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(_GZIP_MAGIC):
                with gzip.GzipFile(fileobj=file) as unzipped:
                    yield unzipped
            else:
                yield file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{path}: cannot be read ({cause}). Check the path, and that the file is whole."
        ) from error


def read_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return file.read()


def text_blocks(path: Path, encoding: str | None, size: int = -1) -> Iterator[tuple[str, str]]:
    """Yields a file's text in blocks of whole lines, of about `size` bytes, each with the encoding.

    Every line end becomes a plain newline.
    """
    with _opened(path) as file:
        data = file.read(size)
        if not data:
            return
        encoding = encoding or _detect_encoding(data, path)
        try:
            # Only the first block was seen, and a later one may have an accent.
            decoder = codecs.getincrementaldecoder("utf-8" if encoding == "ascii" else encoding)()
            newline_decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
            byte_order_mark = "\ufeff"
            partial_line = ""
            while data:
                next_data = file.read(size)
                text = newline_decoder.decode(data, final=not next_data).removeprefix(byte_order_mark)
                text = partial_line + text
                end = text.rfind("\n") + 1 if next_data else len(text)
                partial_line = text[end:]
                data = next_data
                byte_order_mark = ""  # Only the first block can start with one.
                if end:
                    yield text[:end], encoding.lower()
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path}: cannot be read as {encoding} ({error}). Name its encoding with --encoding."
            ) from error


def _detect_encoding(data: bytes, path: Path) -> str:
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(
            f"{path}: this is not text. Give CSV, TSV, Parquet, JSON Lines or xlsx, with its extension."
        )
    return encoding


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(text for text, _ in text_blocks(path, encoding))


def read_page(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Reads a file as a page, and returns its content under the key `html` or `text`."""
    data = read_bytes(path)
    is_html = path.name.lower().removesuffix(".gz").endswith((".html", ".htm", ".xhtml"))
    if not is_html or encoding or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = read_text(path, encoding)
        if not (is_html or _MARKUP.search(text)):
            return {"text": text}
        if encoding or b"\0" in data:
            return {"html": text}
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding

    return {"html": bytes_to_str(data, detect_encoding(data) or "utf-8", fallback_encodings=())}

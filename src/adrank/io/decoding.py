"""Reads a file, which may be gzipped, as bytes or as text in a detected encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from adrank.core.errors import InputError
from adrank.io import limits

# These are all that spreadsheets write. An encoding missing here would be garbled silently.
ENCODINGS = [
    *["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "cp850"],
    *["cp874", "cp932", "cp949", "gb18030", "big5hkscs", "euc_jis_2004", "iso8859-2"],
    *(f"cp{page}" for page in range(1250, 1259)),
]
# An unsure guess holds if it scores this many times any encoding that reads the non-ASCII words differently.
_CLEAR_LEAD = 1.3
# As unsure guesses, these are mostly Windows text with a few curly quotes or trademark signs.
_RARE_ENCODINGS = ("mac-roman", "cp850")
_NON_ASCII_WORD = re.compile(rb"(?<![0-9@-\xff])[0-9@-\x7f]*+[\x80-\xff][0-9@-\xff]*")
_SAMPLE_WORDS = 10_000
_CHUNK_BYTES = 1_000_000
_GZIP_MAGIC = b"\x1f\x8b"
_MARKUP = re.compile(r"<(!doctype|html|head|body|title|p|div|h1)[\s>]", re.I)


class _CountedFile:
    """Counts the bytes that are read from a file, since a pipe can tell neither its size nor its position."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.bytes_read = 0

    def read(self, size: int = -1) -> bytes:
        data = self.file.read(size)
        self.bytes_read += len(data)
        return data


def chunks_of(path: Path, size: int = _CHUNK_BYTES) -> Iterator[bytes]:
    """Yields a file's bytes, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            if not file.peek(2).startswith(_GZIP_MAGIC):
                yield from iter(partial(file.read, size), b"")
                return
            packed: Any = _CountedFile(file)
            with gzip.GzipFile(fileobj=packed, mode="rb") as unzipped:
                while chunk := unzipped.read(size):
                    remedy = "If it is not mostly blank or repeated, unpack it first."
                    limits.check_expansion(unzipped.tell(), packed.bytes_read, str(path), remedy)
                    yield chunk
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{path}: cannot be read ({cause}). Check the path, and that the file is whole."
        ) from error


def read_bytes(path: Path) -> bytes:
    return b"".join(chunks_of(path))


def _byte_blocks(path: Path, size: int) -> Generator[bytes]:
    """Yields about `size` bytes at a time, or all if it is negative, and refuses an endless line."""
    chunks = []
    block_bytes = 0
    line_bytes = 0
    for chunk in chunks_of(path, size if 0 < size < _CHUNK_BYTES else _CHUNK_BYTES):
        line_bytes = 0 if b"\n" in chunk or b"\r" in chunk else line_bytes + len(chunk)
        if line_bytes > limits.MAX_LINE_BYTES:
            raise InputError(
                f"{path}: a line is over {limits.MAX_LINE_BYTES:,} bytes long. Put each row on its own line."
            )
        chunks.append(chunk)
        block_bytes += len(chunk)
        if 0 < size <= block_bytes:
            yield _drained(chunks)
            block_bytes = 0
    if chunks:
        yield _drained(chunks)


def _drained(chunks: list[bytes]) -> bytes:
    """Joins chunks and empties their list, so that a block is in memory only once."""
    block = b"".join(chunks)
    chunks.clear()
    return block


def text_blocks(path: Path, encoding: str | None, size: int = -1) -> Iterator[tuple[str, str]]:
    """Yields a file's text in blocks of whole lines, of about `size` bytes, each with the encoding.

    Every line end becomes a plain newline.
    """
    with closing(_byte_blocks(path, size)) as blocks:
        data = next(blocks, b"")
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
                next_data = next(blocks, b"")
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

    guess = chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS)
    encoding = guess["encoding"]
    if encoding is None:
        raise InputError(
            f"{path}: this is not text. Give CSV, TSV, Parquet, JSON Lines or xlsx, with its extension."
        )
    if guess["confidence"] < chardet.MINIMUM_THRESHOLD and not _has_clear_lead(encoding, data):
        raise InputError(
            f"{path}: it is not UTF-8, and its letters leave its encoding unclear. Save it as UTF-8, "
            "or name the encoding with --encoding, such as cp1252 (Western Europe and the Americas), "
            "cp1250 or latin2 (Central Europe), or cp932 (Japan)."
        )
    return encoding


def _has_clear_lead(encoding: str, data: bytes) -> bool:
    """Says whether chardet is sure of an encoding when it sees only the words that are not ASCII.

    Ids and numbers fit every encoding alike, so its confidence in a whole table is low even when it is right.
    """
    import chardet

    if codecs.lookup(encoding).name in _RARE_ENCODINGS:
        return False
    words = b" ".join(word[0] for word in islice(_NON_ASCII_WORD.finditer(data), _SAMPLE_WORDS))
    text = words.decode(encoding, "replace")
    agreeing = [0.0]
    differing = [0.0]
    for guess in chardet.detect_all(words, ignore_threshold=True, include_encodings=ENCODINGS):
        agrees = words.decode(guess["encoding"] or "ascii", "replace") == text
        (agreeing if agrees else differing).append(guess["confidence"])
    return max(agreeing) > _CLEAR_LEAD * max(differing)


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

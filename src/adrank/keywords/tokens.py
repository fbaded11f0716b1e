"""Turns pages into arrays of tokens, which the keyword kernels read.

A chunk is the text between two spaces, and may hold several tokens: "(dog's)" has four. Each distinct chunk
is tokenised once and then cached.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate, chain
from struct import Struct
from typing import NamedTuple

import numpy as np

from adrank.core.keys import KEY, key_of
from adrank.keywords import tags
from adrank.text.embeddings import shipped_embeddings
from adrank.text.pages import PageText
from adrank.text.words import spellings, stem

# A page's fields, in the order of their tokens. The first three are its main text.
FIELDS = 5
TITLE, BODY, DESCRIPTION, HEADINGS, LINKS = range(FIELDS)

MAX_CACHED_CHUNKS = 200_000
MAX_CHUNK_CHARACTERS = 2_000
MAX_WORD_CHARACTERS = 40

# The bits of a token's flags.
CAPITAL = 1 << 0
ALL_CAPITALS = 1 << 1
HYPHEN = 1 << 2
IS_ENGLISH = 1 << 3
IS_WORD = 1 << 4
UNSPACED = 1 << 5  # in a script without spaces, such as Chinese
STARTS_CHUNK = 1 << 6
ONE_CHARACTER = 1 << 7

# A phrase's key is a polynomial in its stems' keys, so "web-based" and "web based" are one phrase.
HASH_BASE = 0x9E3779B97F4A7C15
_LOW_64_BITS = 2**64 - 1

TOKEN = np.dtype(
    [
        ("key", "<u8"),  # the polynomial of its stems, or 0 if it has none
        ("power", "<u8"),  # HASH_BASE to the number of its stems
        ("spelling", "<u8"),  # the key of its spelling in lower case
        ("embedding", "<u4"),  # its row of the shipped embeddings, or 0
        ("span", "<u2", 2),  # its start and stop within its chunk
        ("tag", "u1"),
        ("lower_tag", "u1"),  # the tag that it would have in lower case
        ("flags", "u1"),
    ],
    align=True,
)
_TOKEN_LAYOUT = Struct("<QQQIHHBBB5x")

_HIRAGANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9f"
# Thai, Lao, Burmese, Khmer and Chinese, where each character is a token.
_SINGLE = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3400-\u9fff"
_MARK = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff\u00ad"
_WORD = rf"(?:[^\W_{_HIRAGANA}{_KATAKANA}{_SINGLE}]|[{_MARK}])+"
_TOKEN_REGEX = re.compile(
    rf"(?P<address>https?://.*|www\..*|[\w.]{{1,64}}@\w+\..*)|(?P<kana>[{_HIRAGANA}]+)"
    rf"|(?P<unspaced>[{_KATAKANA}]+|[{_SINGLE}][\u0e31\u0e34-\u0e3a\u0e47-\u0e4e]*)"
    rf"|(?P<possessive>(?<=\w)['’][sS]\b)"
    r"|(?P<word>(?:[A-Za-z]\.){2,}|(?:Mrs?|Ms|Dr|St|Mt|Sen|Rep|Gov|Gen|Lt|Jr|Co|Inc|Corp|[A-Z])\.(?!\w)"
    rf"|{_WORD}(?:(?:[-&/‐]|['’](?![sS]\b)|(?<=\d)[.,](?=\d)){_WORD})*\+*)|."
)
_PUNCTUATION = {
    **dict.fromkeys(".!?¶。！？", tags.STOP),
    **dict.fromkeys("([（", tags.OPENING),
    **dict.fromkeys(")]）", tags.CLOSING),
}
# A line that goes on in lower case was only wrapped.
_LINE_END = re.compile(r"\n(?![a-z])")


class Tokens(NamedTuple):
    """The tokens of a batch of pages lie end to end here, page by page and field by field."""

    offsets: np.ndarray  # (pages x FIELDS + 1), into the tokens
    tokens: np.ndarray  # of TOKEN
    chunks: list[str]

    def main_text(self, page: int) -> np.ndarray:
        """Returns the tokens of a page's title, body and description."""
        start = self.offsets[page * FIELDS]
        stop = self.offsets[page * FIELDS + HEADINGS]
        return self.tokens[start:stop]

    def texts(self, firsts: np.ndarray, lengths: np.ndarray) -> list[str]:
        """Returns phrases as they are written, given each one's first token and number of tokens."""
        lasts = firsts + lengths - 1
        chunk_of_token = np.cumsum(self.tokens["flags"] & STARTS_CHUNK > 0) - 1
        bounds = zip(
            chunk_of_token[firsts].tolist(),
            chunk_of_token[lasts].tolist(),
            self.tokens["span"][firsts, 0].tolist(),
            self.tokens["span"][lasts, 1].tolist(),
            strict=True,
        )
        texts = []
        for first_chunk, last_chunk, start, stop in bounds:
            chunks = [*self.chunks[first_chunk:last_chunk], self.chunks[last_chunk][:stop]]
            texts.append(" ".join(chunks)[start:])
        return texts


def _polynomial(text: str) -> tuple[int, int]:
    """Returns the key of a text's stems, and HASH_BASE to the number of them."""
    key = 0
    power = 1
    for word in spellings(text):
        key = (key * HASH_BASE + key_of(stem(word))) & _LOW_64_BITS
        power = (power * HASH_BASE) & _LOW_64_BITS
    return key, power


def _pack(
    span: tuple[int, int],
    *,
    tag: int,
    lower_tag: int,
    flags: int,
    key: int = 0,
    power: int = 1,
    spelling: int = 0,
    embedding: int = 0,
) -> bytes:
    """Returns the bytes of one TOKEN. The defaults leave a phrase's key unchanged."""
    start, stop = span
    return _TOKEN_LAYOUT.pack(key, power, spelling, embedding, start, stop, tag, lower_tag, flags)


def _pack_word(text: str, span: tuple[int, int], flags: int) -> bytes:
    lower = text.lower()
    lower_tag = tags.known_tag(lower)
    tag = tags.tag_of(text.replace("’", "'"))
    flags |= IS_WORD
    if text[0].isupper():
        flags |= CAPITAL
    if text.isupper() and len(text) > 1:
        flags |= ALL_CAPITALS
    if "-" in text:
        flags |= HYPHEN
    if lower_tag is not None and len(text) > 1:
        flags |= IS_ENGLISH
    last_part = lower.rpartition("-")[2].replace(".", "")
    key, power = _polynomial(text)
    return _pack(
        span,
        tag=tag,
        lower_tag=tag if lower_tag is None else lower_tag,
        flags=flags,
        key=key,
        power=power,
        spelling=key_of(lower),
        embedding=shipped_embeddings().row_of(last_part),
    )


def _pack_unspaced(text: str, span: tuple[int, int], flags: int) -> bytes:
    flags |= IS_WORD | UNSPACED
    is_katakana = "\u30a1" <= text[0] <= "\u30ff"
    if not is_katakana:
        flags |= ONE_CHARACTER
    key, power = _polynomial(text)
    return _pack(
        span, tag=tags.NOUN, lower_tag=tags.NOUN, flags=flags, key=key, power=power, spelling=key_of(text)
    )


def _pack_match(match: re.Match[str]) -> bytes:
    text = match[0]
    span = match.span()
    flags = STARTS_CHUNK if match.start() == 0 else 0
    if match.lastgroup == "word" and len(text) <= MAX_WORD_CHARACTERS:
        return _pack_word(text, span, flags)
    if match.lastgroup == "unspaced":
        return _pack_unspaced(text, span, flags)
    if match.lastgroup == "possessive":
        return _pack(span, tag=tags.POSSESSIVE, lower_tag=tags.POSSESSIVE, flags=flags | IS_WORD)
    tag = _PUNCTUATION.get(text, tags.COMMA)
    return _pack(span, tag=tag, lower_tag=tag, flags=flags)


class _ChunkCache(dict[str, bytes]):
    """Maps a chunk to its packed tokens, and works them out on first use."""

    def __missing__(self, chunk: str) -> bytes:
        packed = b"".join(map(_pack_match, _TOKEN_REGEX.finditer(chunk)))
        if len(self) >= MAX_CACHED_CHUNKS:
            self.clear()
        if len(chunk) <= 2 * MAX_WORD_CHARACTERS:
            self[chunk] = packed
        return packed


_CHUNK_CACHE = _ChunkCache()


def _chunks_of(text: str) -> list[str]:
    """Splits a text at spaces, marks the ends of lines with ¶, and cuts overlong chunks into pieces."""
    limit = MAX_CHUNK_CHARACTERS
    chunks = _LINE_END.sub(" ¶ ", text).split()
    if len(text) <= limit or max(map(len, chunks), default=0) <= limit:
        return chunks
    return [chunk[start : start + limit] for chunk in chunks for start in range(0, len(chunk), limit)]


def tokenise(pages: Sequence[PageText]) -> Tokens:
    """Tokenises a batch of pages. Every field that has text ends in a full stop."""
    chunks: list[str] = []
    packed_fields = []
    for page in pages:
        for field in (page.title, page.body, page.description, page.headings, page.links):
            field_chunks = [*_chunks_of(field), "¶"] if field else []
            chunks += field_chunks
            packed_fields.append(b"".join(map(_CHUNK_CACHE.__getitem__, field_chunks)))
    byte_offsets = np.array(list(accumulate(map(len, packed_fields), initial=0)))
    return Tokens(
        offsets=byte_offsets // TOKEN.itemsize,
        tokens=np.frombuffer(bytearray().join(packed_fields), TOKEN),
        chunks=chunks,
    )


def phrase_keys(phrases: Iterable[str]) -> np.ndarray:
    """Returns the keys that these phrases would have as candidates in a page."""

    @cache
    def polynomials(chunk: str) -> list[tuple[int, int]]:
        if chunk.isascii() and chunk.isalnum():
            return [_polynomial(chunk)]
        matches = _TOKEN_REGEX.finditer(chunk)
        return [_polynomial(match[0]) for match in matches if match.lastgroup in ("word", "unspaced")]

    def key_of_phrase(phrase: str) -> int:
        key = 0
        for word_key, power in chain.from_iterable(map(polynomials, phrase.split())):
            key = (key * power + word_key) & _LOW_64_BITS
        return key

    return np.fromiter(map(key_of_phrase, phrases), KEY)

"""Pages as arrays of tokens. Each distinct chunk between spaces is worked out once."""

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

TITLE, BODY, DESCRIPTION, HEADINGS, LINKS = range(5)
FIELDS = 5
MAX_CHUNKS, LONGEST_CHUNK, LONGEST_WORD = 200_000, 2_000, 40
CAPITAL, ALL_CAPITALS, HYPHEN, IS_ENGLISH, IS_WORD, UNSPACED, STARTS_CHUNK, ONE_CHARACTER = (
    1 << bit for bit in range(8)
)
# A phrase's key is a polynomial in its stems' keys, so "web-based" and "web based" are one phrase.
BASE, _LOW = 0x9E3779B97F4A7C15, 2**64 - 1
TOKEN = np.dtype(
    [
        ("key", "<u8"),
        ("power", "<u8"),  # BASE to the number of its stems
        ("written", "<u8"),  # the key of its spelling in lower case
        ("row", "<u4"),  # of the shipped embeddings, or 0
        ("span", "<u2", 2),  # within its chunk
        *((name, "u1") for name in ("tag", "lower_tag", "flags")),
    ],
    align=True,
)
_PACKED = Struct("<QQQIHHBBB5x")
_HIRAGANA, _KATAKANA = "\u3041-\u309f", "\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9f"
_SINGLE = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3400-\u9fff"
_MARK = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff\u00ad"
_WORD = rf"(?:[^\W_{_HIRAGANA}{_KATAKANA}{_SINGLE}]|[{_MARK}])+"
_TOKEN = re.compile(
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
    offsets: np.ndarray  # (pages x FIELDS + 1), into the tokens
    tokens: np.ndarray  # of TOKEN
    chunks: list[str]

    def of_page(self, page: int) -> np.ndarray:
        """Its title, body and description."""
        return self.tokens[self.offsets[page * FIELDS] : self.offsets[page * FIELDS + HEADINGS]]

    def texts(self, firsts: np.ndarray, lengths: np.ndarray) -> list[str]:
        """Phrases as they are written."""
        chunk_of, lasts = np.cumsum(self.tokens["flags"] & STARTS_CHUNK > 0) - 1, firsts + lengths - 1
        places = (
            chunk_of[firsts],
            chunk_of[lasts],
            self.tokens["span"][firsts, 0],
            self.tokens["span"][lasts, 1],
        )
        return [
            " ".join([*self.chunks[first:last], self.chunks[last][:stop]])[start:]
            for first, last, start, stop in zip(*(one.tolist() for one in places), strict=True)
        ]


def _polynomial(text: str) -> tuple[int, int]:
    key, power = 0, 1
    for word in spellings(text):
        key, power = key * BASE + key_of(stem(word)) & _LOW, power * BASE & _LOW
    return key, power


def _word(text: str) -> tuple[int, int, int, int, int, int, int]:
    lower, embeddings = text.lower(), shipped_embeddings()
    lower_tag = tags.known_tag(lower)
    tag = tags.tag_of(text.replace("’", "'"))
    flags = IS_WORD | CAPITAL * text[0].isupper() | ALL_CAPITALS * (text.isupper() and len(text) > 1)
    flags |= HYPHEN * ("-" in text) | IS_ENGLISH * (lower_tag is not None and len(text) > 1)
    row = embeddings.row_of(lower.rpartition("-")[2].replace(".", ""))
    return *_polynomial(text), key_of(lower), row, tag, tag if lower_tag is None else lower_tag, flags


class _Chunks(dict[str, bytes]):
    def __missing__(self, chunk: str) -> bytes:
        packed: list[bytes] = []
        for found in _TOKEN.finditer(chunk):
            text, kind, (start, stop) = found[0], found.lastgroup, found.span()
            key, power, written, row, flags = 0, 1, 0, 0, 0
            tag = lower_tag = tags.POSSESSIVE if kind == "possessive" else _PUNCTUATION.get(text, tags.COMMA)
            if kind == "word" and len(text) <= LONGEST_WORD:
                key, power, written, row, tag, lower_tag, flags = _word(text)
            elif kind == "unspaced":
                (key, power), written, tag, lower_tag = _polynomial(text), key_of(text), tags.NOUN, tags.NOUN
                flags = IS_WORD | UNSPACED | ONE_CHARACTER * (not "\u30a1" <= text[0] <= "\u30ff")
            elif kind == "possessive":
                flags = IS_WORD
            flags |= STARTS_CHUNK * (not packed)
            packed.append(_PACKED.pack(key, power, written, row, start, stop, tag, lower_tag, flags))
        if len(self) >= MAX_CHUNKS:
            self.clear()
        joined = b"".join(packed)
        if len(chunk) <= 2 * LONGEST_WORD:
            self[chunk] = joined
        return joined


_KNOWN_CHUNKS = _Chunks()


def _chunks_of(text: str) -> list[str]:
    chunks = _LINE_END.sub(" ¶ ", text).split()
    if len(text) <= LONGEST_CHUNK or max(map(len, chunks), default=0) <= LONGEST_CHUNK:
        return chunks
    return [chunk[at : at + LONGEST_CHUNK] for chunk in chunks for at in range(0, len(chunk), LONGEST_CHUNK)]


def tokenise(pages: Sequence[PageText]) -> Tokens:
    """Every field ends in a full stop."""
    fields = ((page.title, page.body, page.description, page.headings, page.links) for page in pages)
    chunks = [[*_chunks_of(field), "¶"] if field else [] for field in chain.from_iterable(fields)]
    packed = [b"".join(map(_KNOWN_CHUNKS.__getitem__, own)) for own in chunks]
    offsets = np.array(list(accumulate(map(len, packed), initial=0))) // TOKEN.itemsize
    return Tokens(offsets, np.frombuffer(bytearray().join(packed), TOKEN), list(chain.from_iterable(chunks)))


def phrase_keys(phrases: Iterable[str]) -> np.ndarray:
    """The keys that these phrases have as candidates."""

    @cache
    def terms(chunk: str) -> list[tuple[int, int]]:
        if chunk.isascii() and chunk.isalnum():
            return [_polynomial(chunk)]
        return [
            _polynomial(found[0])
            for found in _TOKEN.finditer(chunk)
            if found.lastgroup in ("word", "unspaced")
        ]

    def key_of_phrase(phrase: str) -> int:
        key = 0
        for own, power in chain.from_iterable(map(terms, phrase.split())):
            key = key * power + own & _LOW
        return key

    return np.fromiter(map(key_of_phrase, phrases), KEY)

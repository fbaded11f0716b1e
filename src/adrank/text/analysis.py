"""Texts as searches and the relevance model read them: words in order, each with its role in its phrase.

A phrase's head is the word that names the thing: `seat` in "raised toilet seat with handles". What follows a
preposition, here `handles`, is in the tail.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf
from adrank.core.keys import KEY, key_of
from adrank.core.ragged import INDEX, owners_of, stacked_offsets
from adrank.text import english
from adrank.text.grammar import Grammar, grammar_of, may_start_word, unspaced_words
from adrank.text.words import bigrams, written_words

# The zones of a text: its first phrase, its later ones, what follows a preposition, and a description.
MAIN, LATER, TAIL, BODY = range(4)
# A field of this zone is parsed into the first three.
PARSED = 4
# A role is a zone, and above these bits the distance to the phrase's head, in words.
ZONE_BITS = 2
MAX_DISTANCE = 7
# The kinds of word. Only the first two can be a head, and the last three are not kept.
NOUN, BIGRAM, NUMBER, UNIT_NAME, ATTRIBUTE, FILLER, FUNCTION_WORD, PREPOSITION, BREAK = range(9)
MAX_WORDS = 128
LETTERS = 12
# A compound has a part of this many letters, and a rest of this many.
MIN_PART_LETTERS = 4
MIN_REST_LETTERS = 3
CACHED_WORDS = 2**16
# These weigh a request's word in each zone.
REQUEST_WEIGHTS = (1.0, 0.7, 0.6, 0.2)
_MAX_CHUNK = 200
_SPELT_BYTES = 32
_BREAKS = re.compile(
    r"(?:(?<!\d)[,:]|[,:](?!\d)|[;()\[\]{}|!?>•·–—、。，（）【】「」]|^[-/+]+$|(?<=[^\W\d]{4})\.$)"
)
# No word can be spelt like this.
_BREAK_MARK = "|"

WORD = np.dtype(
    [
        ("form", "<u8"),  # the key that it shares with its plural
        ("stem", "<u8"),
        ("rarity", "<f4"),  # from 0 to 1
        ("head_share", "<f4"),  # of the ads that have it in their title, those whose head it is
        ("kind", "u1"),
        ("may_be_compound", "u1"),
        ("length", "u1"),  # of its stem
        ("start", "u1", LETTERS),  # its stem's first letters
        ("end", "u1", LETTERS),  # and its last ones, backwards
        ("spelling", f"S{_SPELT_BYTES}"),  # for explanations
    ],
    align=True,
)


class Analyzed(NamedTuple):
    """Some texts, with a table of the words that they use."""

    offsets: np.ndarray  # by text
    words: np.ndarray  # uint32, into the table
    roles: np.ndarray  # uint8
    vectors: np.ndarray  # int8, by text
    table: np.ndarray  # uint8 (words, bytes), which `records` reads
    word_vectors: np.ndarray

    @staticmethod
    def blank(rows: int) -> Analyzed:
        return Analyzed(
            offsets=np.zeros(rows + 1, INDEX),
            words=np.empty(0, INDEX),
            roles=np.empty(0, np.uint8),
            vectors=np.empty((rows, 0), np.int8),
            table=np.empty((0, WORD.itemsize), np.uint8),
            word_vectors=np.empty((0, 0), np.int8),
        )

    @property
    def records(self) -> np.ndarray:
        return self.table.view(WORD).ravel()

    @property
    def arrays(self) -> AnalyzedArrays:
        """The texts as kernels take them. A plain tuple reaches a kernel sooner than a named one."""
        return self.offsets, self.words, self.roles, self.vectors, self.records, self.word_vectors

    def has_words(self, row: int) -> bool:
        return self.offsets.item(row) < self.offsets.item(row + 1)

    def head_forms(self) -> np.ndarray:
        """Returns the key of each text's head in its noun form, or 0 if it has none."""
        records = self.records[self.words]
        is_head = (self.roles == MAIN) & (records["kind"] == NOUN)
        forms = np.zeros(len(self.vectors), KEY)
        forms[owners_of(self.offsets)[is_head]] = records["form"][is_head]
        return forms

    def first_rows(self, rows: int) -> Analyzed:
        end = self.offsets[rows]
        return self._replace(
            offsets=self.offsets[: rows + 1],
            words=self.words[:end],
            roles=self.roles[:end],
            vectors=self.vectors[:rows],
        )

    def stacked(self, lower: Analyzed) -> Analyzed:
        return Analyzed(
            offsets=stacked_offsets(self.offsets, lower.offsets),
            words=np.append(self.words, lower.words + INDEX(len(self.table))),
            roles=np.append(self.roles, lower.roles),
            vectors=np.vstack([self.vectors, lower.vectors]),
            table=np.vstack([self.table, lower.table]),
            word_vectors=np.vstack([self.word_vectors, lower.word_vectors]),
        )


type AnalyzedArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Parsed(NamedTuple):
    """The first half of an analysis, which needs to know nothing but the language."""

    offsets: np.ndarray
    words: np.ndarray
    roles: np.ndarray
    spellings: list[str]
    records: np.ndarray
    language: str


def parse_texts(fields: Sequence[tuple[int, Sequence[str]]], language: str) -> Parsed:
    """Each field is a zone, and a text for each row."""
    reader = _Reader(language)
    numbers_of = reader.__getitem__
    packed = [
        b"".join(map(numbers_of, english.plain_wording(text).split(maxsplit=2 * MAX_WORDS)[: 2 * MAX_WORDS]))
        for _, texts in fields
        for text in texts
    ]
    ends = np.array([end >> 2 for end in accumulate(map(len, packed), initial=0)], INDEX)
    spellings = list(reader.numbers)
    records = np.frombuffer(bytearray().join([_record(word, language) for word in spellings]), WORD)
    numbers = np.frombuffer(bytearray().join(packed), INDEX)
    zones = np.array([zone for zone, _ in fields])
    offsets, words, roles = _assign_roles(ends, numbers, zones, records, grammar_of(language).is_head_first)
    return Parsed(offsets, words, roles, spellings, records, language)


class _Reader(dict[str, bytes]):
    """Works out each distinct chunk between spaces once, as the packed numbers of its words."""

    def __init__(self, language: str) -> None:
        self.language = language
        self.numbers: dict[str, int] = {}

    def __missing__(self, chunk: str) -> bytes:
        numbers = self.numbers
        words = _words_of(chunk[:_MAX_CHUNK], self.language)
        packed = b"".join([numbers.setdefault(word, len(numbers)).to_bytes(4, "little") for word in words])
        self[chunk] = packed
        return packed


@lru_cache(CACHED_WORDS)
def _words_of(chunk: str, language: str) -> list[str]:
    words: list[str] = []
    for part in _BREAKS.split(chunk):
        written = written_words(part)
        for run, word in written:
            # Inside `walk-in` or `ready-to-use` no tail starts.
            if word and not (len(written) > 1 and word in grammar_of(language).function_words):
                words.append(word)
            for piece in unspaced_words(run):
                is_cut = len(piece) > 2 and not may_start_word(piece, 1)
                words += [gram for gram in bigrams(piece) if not (is_cut and gram in (piece[1], piece[1:3]))]
        words.append(_BREAK_MARK)
    return words[:-1]


@lru_cache(CACHED_WORDS)
def _record(word: str, language: str) -> bytes:
    grammar = grammar_of(language)
    kind = _kind_of(word, grammar)
    spelling = word.encode()[:_SPELT_BYTES]
    if kind == UNIT_NAME:
        word = english.UNITS[english.singular(word)]
    stem = grammar.stem(word)
    letters = bytes([ord(letter) % 255 + 1 for letter in stem]) if kind == NOUN else b""
    return b"".join(
        [
            key_of(grammar.noun_form(word)).to_bytes(8, "little"),
            key_of(stem).to_bytes(8, "little"),
            bytes(8),
            bytes([kind, grammar.has_compounds, min(len(letters), 255)]),
            letters[:LETTERS].ljust(LETTERS, b"\0"),
            letters[::-1][:LETTERS].ljust(LETTERS, b"\0"),
            spelling,
        ]
    ).ljust(WORD.itemsize, b"\0")


def spelling_of(record: np.void) -> str:
    return record["spelling"].decode(errors="ignore")


def _kind_of(word: str, grammar: Grammar) -> int:
    if word == _BREAK_MARK:
        return BREAK
    if word in grammar.function_words:
        return PREPOSITION if word in grammar.prepositions else FUNCTION_WORD
    if word[0].isdigit():
        return NUMBER
    singular = english.singular(word)
    if singular in english.UNITS:
        return UNIT_NAME
    if singular in english.FILLERS:
        return FILLER
    if singular in english.ATTRIBUTES or len(word) == 1:
        return ATTRIBUTE
    return BIGRAM if written_words(word)[0][0] else NOUN


@kernel
def _assign_roles(
    ends: np.ndarray, numbers: np.ndarray, field_zones: np.ndarray, records: np.ndarray, is_head_first: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's kept words and their roles. `ends` has the texts of one field after another."""
    rows = (len(ends) - 1) // len(field_zones)
    offsets = np.zeros(rows + 1, INDEX)
    words = np.empty(len(numbers), INDEX)
    roles = np.empty(len(numbers), np.uint8)
    kept = 0
    for row in range(rows):
        limit = kept + MAX_WORDS
        for field, field_zone in enumerate(field_zones):
            zone = MAIN if field_zone == PARSED else field_zone
            first = phrase = kept
            for i in range(ends[field * rows + row], ends[field * rows + row + 1]):
                kind = records[numbers[i]]["kind"]
                if kind < FUNCTION_WORD and kept < limit:
                    words[kept] = numbers[i]
                    roles[kept] = zone
                    kept += 1
                elif kind > FUNCTION_WORD:
                    has_head = _mark_distances(words, roles, phrase, kept, records, is_head_first)
                    phrase = kept
                    if field_zone == PARSED and kind == PREPOSITION and has_head:
                        zone = TAIL
                    # One word before a break is a brand, and not yet the first phrase.
                    elif field_zone == PARSED and kind == BREAK and kept - first > 1:
                        zone = LATER
            _mark_distances(words, roles, phrase, kept, records, is_head_first)
        offsets[row + 1] = kept
    return offsets, words[:kept], roles[:kept]


@leaf
def _mark_distances(
    words: np.ndarray, roles: np.ndarray, start: int, stop: int, records: np.ndarray, is_head_first: bool
) -> bool:
    """Adds to a phrase's roles how many nouns lie between each word and the head. Says if it has a head."""
    nouns = 0
    for step in range(stop - start):
        i = start + step if is_head_first else stop - 1 - step
        roles[i] |= min(nouns, MAX_DISTANCE) << ZONE_BITS
        # Where scripts have no spaces, nothing shows which word is the head.
        nouns += records[words[i]]["kind"] == NOUN
    return nouns > 0


@leaf
def zone_of(role: int) -> int:
    return role & 2**ZONE_BITS - 1


@leaf
def distance_of(role: int) -> int:
    return role >> ZONE_BITS

"""Texts as searches and the relevance model read them: words in order, each with its role in its phrase.

A phrase's head is the word that names the thing: `seat` in "raised toilet seat with handles". What follows a
preposition, here `handles`, is in the tail.
"""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import KeyIndex, key_of, number_of
from adrank.core.packed import Packed, pack
from adrank.core.ragged import INDEX, Sparse, stacked_offsets
from adrank.text import english
from adrank.text.embeddings import dot, summed_vectors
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
NOUN, BIGRAM, NUMBER, UNIT, ATTRIBUTE, FILLER, FUNCTION_WORD, PREPOSITION, BREAK = range(9)
MAX_WORDS = 128
LETTERS = 12
# A compound has a part of this many letters, and a rest of this many.
MIN_PART_LETTERS = 4
MIN_REST_LETTERS = 3
# Rarity is reckoned as if there were this many more ads, so that a few ads cannot make a word seem common.
PRIOR_ADS = 2_000
FILLER_WEIGHT = 0.1
# A text gets no vector from a few loanwords.
MIN_SHARE_WITH_VECTORS = 0.35
CACHED_WORDS = 2**16
# These weigh a request's word in each zone.
REQUEST_WEIGHTS = (1.0, 0.7, 0.6, 0.2)
# These weigh a word of each zone in a text's vector.
_VECTOR_WEIGHTS = (1.0, 0.7, 0.5, 0.15)
_HEAD_WEIGHT = 1.5
_WEIGHT_BESIDE_NOUNS = 0.3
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

    def head(self, rows: int) -> Analyzed:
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
                words += [gram for gram in bigrams(piece) if not (is_cut and gram == piece[1:3])]
        words.append(_BREAK_MARK)
    return words[:-1]


@lru_cache(CACHED_WORDS)
def _record(word: str, language: str) -> bytes:
    grammar = grammar_of(language)
    kind = _kind_of(word, grammar)
    spelling = word.encode()[:_SPELT_BYTES]
    if kind == UNIT:
        word = english.UNITS[english.singular(word)]
    stem = grammar.stem(word)
    letters = bytes([ord(letter) % 255 + 1 for letter in stem]) if kind == NOUN else b""
    return b"".join(
        [
            key_of(grammar.noun_form(word)).to_bytes(8, "little"),
            key_of(stem).to_bytes(8, "little"),
            bytes(8),
            bytes([kind, grammar.has_compounds, len(letters)]),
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
        return UNIT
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


class _Statistics(NamedTuple):
    stems: tuple[np.ndarray, np.ndarray]
    rarity: np.ndarray
    head_share: np.ndarray


class Analyzer(Struct, dict=True):
    """Knows the ads' language, how rare each stem is among them, and how often it is their head."""

    language: str
    stems: KeyIndex
    rarity: np.ndarray  # float32, with one more for a stem that no ad has
    head_share: np.ndarray

    @staticmethod
    def fit(ads: Parsed) -> Analyzer:
        stems, stem_of_word = KeyIndex.empty().extended(np.ascontiguousarray(ads.records["stem"]))
        total = np.count_nonzero(np.diff(ads.offsets)) + PRIOR_ADS
        anywhere, in_title, as_head = _count_stems(
            ads.offsets, stem_of_word[ads.words], ads.roles, len(stems)
        )
        return Analyzer(
            language=ads.language,
            stems=stems,
            rarity=(np.log(total / (anywhere + 1)) / np.log(total)).astype(np.float32),
            head_share=((as_head + 0.25) / (in_title + 1)).astype(np.float32),
        )

    @property
    def grammar(self) -> Grammar:
        return grammar_of(self.language)

    @cached_property
    def _packed(self) -> Packed[_Statistics]:
        return pack(_Statistics(self.stems.arrays, self.rarity, self.head_share))

    def analyze(self, parsed: Parsed, word_vectors: np.ndarray, in_dictionary: np.ndarray) -> Analyzed:
        """The last two arguments have a row for each of the parsed spellings."""
        offsets, words, roles, _, records, _ = parsed
        vectors = _complete(self._packed, offsets, words, roles, records, word_vectors, in_dictionary)
        table = records.view(np.uint8).reshape(-1, WORD.itemsize)
        return Analyzed(offsets, words, roles, vectors, table, word_vectors)


@kernel
def _count_stems(offsets: np.ndarray, stems: np.ndarray, roles: np.ndarray, count: int) -> np.ndarray:
    """Returns for each stem, and for one more, the ads that have it and its uses in titles and as a head."""
    counts = np.zeros((3, count + 1), np.int64)
    last_ad = np.full(count, -1)
    for ad in range(len(offsets) - 1):
        for i in range(offsets[ad], offsets[ad + 1]):
            counts[0, stems[i]] += last_ad[stems[i]] != ad
            counts[1, stems[i]] += zone_of(roles[i]) != BODY
            counts[2, stems[i]] += roles[i] == MAIN
            last_ad[stems[i]] = ad
    return counts


@kernel
def _complete(
    packed: Packed[_Statistics],
    offsets: np.ndarray,
    words: np.ndarray,
    roles: np.ndarray,
    records: np.ndarray,
    word_vectors: np.ndarray,
    in_dictionary: np.ndarray,
) -> np.ndarray:
    """Writes the statistics into the words' records, and returns the texts' vectors."""
    statistics = packed.value
    for number in range(len(records)):
        record = records[number]
        stem = signed(number_of(statistics.stems, record["stem"]))
        record["rarity"] = statistics.rarity[stem] * (FILLER_WEIGHT if record["kind"] == FILLER else 1)
        record["head_share"] = statistics.head_share[stem]
        # An English word that no dictionary has is often two: barstool.
        is_possible = record["may_be_compound"] or not in_dictionary[number]
        record["may_be_compound"] = is_possible and record["length"] >= MIN_PART_LETTERS + MIN_REST_LETTERS
    weights = np.empty(len(words), np.float32)
    for text in range(len(offsets) - 1):
        total = with_vectors = 0.0
        for i in range(offsets[text], offsets[text + 1]):
            record = records[words[i]]
            weights[i] = record["rarity"] * _VECTOR_WEIGHTS[zone_of(roles[i])]
            if record["kind"] > BIGRAM:
                weights[i] *= _WEIGHT_BESIDE_NOUNS
                continue
            weights[i] *= _HEAD_WEIGHT if roles[i] == MAIN else 1
            total += weights[i]
            with_vectors += weights[i] * (dot(word_vectors, words[i], word_vectors, words[i]) > 0)
        if with_vectors < MIN_SHARE_WITH_VECTORS * total:
            weights[offsets[text] : offsets[text + 1]] = 0
    return summed_vectors(Sparse(offsets, words, weights), word_vectors, words[:0], word_vectors[:0])

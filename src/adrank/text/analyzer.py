"""Completes parsed texts with what the ads say of each word, and with a vector for each text."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, signed
from adrank.core.keys import KeyIndex, number_of
from adrank.core.packed import Packed, pack
from adrank.core.ragged import Sparse
from adrank.text.analysis import (
    BIGRAM,
    BODY,
    FILLER,
    MAIN,
    MIN_PART_LETTERS,
    MIN_REST_LETTERS,
    WORD,
    Analyzed,
    Parsed,
    zone_of,
)
from adrank.text.embeddings import dot, summed_vectors
from adrank.text.grammar import Grammar, grammar_of

# Rarity is reckoned as if there were this many more ads, so that a few ads cannot make a word seem common.
PRIOR_ADS = 2_000
FILLER_WEIGHT = 0.1
# A text gets no vector from a few loanwords.
MIN_SHARE_WITH_VECTORS = 0.35
# These weigh a word of each zone in a text's vector.
_VECTOR_WEIGHTS = (1.0, 0.7, 0.5, 0.15)
_HEAD_WEIGHT = 1.5
_WEIGHT_BESIDE_NOUNS = 0.3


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

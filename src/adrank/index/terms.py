"""The terms by which ads are indexed and searched: their words' stems, and the parts of their compounds.

`Hundefutter` is also indexed under every start and end of four letters or more, so `Futter` finds it.
"""

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import KEY, KeyIndex, mix_two, number_of
from adrank.core.ragged import INDEX, Sparse, owners_of, run_sums
from adrank.text.analysis import (
    BIGRAM,
    LETTERS,
    MAIN,
    MIN_PART_LETTERS,
    MIN_REST_LETTERS,
    NOUN,
    REQUEST_WEIGHTS,
    ZONE_BITS,
    Analyzed,
    AnalyzedArrays,
    zone_of,
)

# BM25's parameters. An ad's length is its number of nouns, each with its zone's weight.
K1 = 0.5
B = 0.4
USUAL_LENGTH = 7
# A word counts this much in each zone, and more as the head of the first phrase or just before it.
ZONE_WEIGHTS = np.array([1.0, 0.9, 0.8, 0.3])
HEAD_WEIGHTS = (2.0, 1.3)
PART_WEIGHT = 0.4
_MAX_TERMS_A_WORD = 2 * LETTERS
_MAX_REQUEST_TERMS = 64


def ad_impacts(ads: Analyzed) -> tuple[KeyIndex, Sparse]:
    """Returns the terms of some ads, and each ad's terms with their BM25 impacts."""
    records = ads.records
    offsets, keys, part_weights = _terms_of_words(records)
    terms, numbers = KeyIndex.empty().extended(keys)
    zone_weights = ZONE_WEIGHTS[ads.roles % 2**ZONE_BITS]
    lengths = run_sums(ads.offsets, zone_weights * (records["kind"][ads.words] <= BIGRAM))
    weights = zone_weights.astype(np.float32)
    for distance, weight in enumerate(HEAD_WEIGHTS):
        weights[ads.roles == MAIN | distance << ZONE_BITS] *= weight
    by_word = Sparse(offsets, numbers.astype(INDEX), part_weights)
    counts = _count_terms(ads.offsets, ads.words, weights, by_word, len(terms))
    damping = K1 * (1 - B + B * lengths / USUAL_LENGTH)
    impacts = counts.values / (counts.values + damping[owners_of(counts.offsets)])
    return terms, counts._replace(values=impacts.astype(np.float32))


@kernel
def _count_terms(
    offsets: np.ndarray, words: np.ndarray, weights: np.ndarray, by_word: Sparse, term_count: int
) -> Sparse:
    """Returns each ad's distinct terms, with the sum of their weights over its words."""
    capacity = 0
    for word in words:
        capacity += signed(by_word.offsets[word + 1] - by_word.offsets[word])
    counts = Sparse(np.zeros(len(offsets), INDEX), np.empty(capacity, INDEX), np.zeros(capacity, np.float32))
    places = np.full(term_count, -1)
    size = 0
    for ad in range(len(offsets) - 1):
        for i in range(offsets[ad], offsets[ad + 1]):
            for part in range(by_word.offsets[words[i]], by_word.offsets[words[i] + 1]):
                term = by_word.columns[part]
                if places[term] < counts.offsets[ad]:
                    places[term] = size
                    counts.columns[size] = term
                    size += 1
                counts.values[places[term]] += weights[i] * by_word.values[part]
        counts.offsets[ad + 1] = size
    return Sparse(counts.offsets, counts.columns[:size], counts.values[:size])


@kernel
def _terms_of_words(records: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.zeros(len(records) + 1, INDEX)
    keys = np.empty(len(records) * _MAX_TERMS_A_WORD, KEY)
    weights = np.full(len(keys), PART_WEIGHT, np.float32)
    size = 0
    for word in range(len(records)):
        weights[size] = 1
        size += _write_terms(records[word], keys[size:])
        offsets[word + 1] = size
    return offsets, keys[:size], weights[:size]


@leaf
def _write_terms(record: np.void, keys: np.ndarray) -> int:
    """Writes the key of a word and then those of its parts, and returns how many they are."""
    keys[0] = _own_key(record)
    count = 1
    if record["may_be_compound"]:
        for letters in range(MIN_PART_LETTERS, min(record["length"] - MIN_REST_LETTERS, LETTERS) + 1):
            keys[count] = _letters_key(record["end"], 0, letters, 1)
            keys[count + 1] = _letters_key(record["start"], letters - 1, -1, -1)
            count += 2
    return count


@leaf
def _own_key(record: np.void) -> np.uint64:
    if record["kind"] != NOUN:
        return record["stem"]
    return _letters_key(record["end"], 0, min(record["length"], LETTERS), 1)


@leaf
def _letters_key(letters: np.ndarray, start: int, stop: int, step: int) -> np.uint64:
    key = KEY(1)
    for i in range(start, stop, step):
        key = mix_two(key, KEY(letters[i]))
    return key


@kernel
def request_terms(
    terms: tuple[np.ndarray, np.ndarray], texts: AnalyzedArrays, text: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of a text's first terms that an index has, and their shares of a weight of 1."""
    offsets, words, roles, _, records, _ = texts
    numbers = np.empty(_MAX_REQUEST_TERMS, np.int64)
    weights = np.zeros(_MAX_REQUEST_TERMS)
    keys = np.empty(_MAX_TERMS_A_WORD, KEY)
    count = 0
    total = 0.0
    for i in range(offsets[text], offsets[text + 1]):
        record = records[words[i]]
        for part in range(_write_terms(record, keys)):
            number = signed(number_of(terms, keys[part]))
            place = 0
            while place < count and numbers[place] != number:
                place += 1
            if number >= 0 and place < _MAX_REQUEST_TERMS:
                weight = record["rarity"] * REQUEST_WEIGHTS[zone_of(roles[i])] * (PART_WEIGHT if part else 1)
                numbers[place] = number
                weights[place] += weight
                total += weight
                count = max(count, place + 1)
    for place in range(count):
        weights[place] /= total
    return numbers[:count], weights[:count]


@kernel
def own_terms(terms: tuple[np.ndarray, np.ndarray], records: np.ndarray) -> np.ndarray:
    """Returns the number of each word's own term, or none at all if an index lacks one."""
    numbers = np.empty(len(records), np.int64)
    for word in range(len(records)):
        numbers[word] = number_of(terms, _own_key(records[word]))
        if numbers[word] < 0:
            return numbers[:0]
    return numbers

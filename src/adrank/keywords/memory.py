"""What labelled documents say about words and phrases: how often they occur, and how often as keywords."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.ragged import owners_of
from adrank.keywords.candidates import EVERY_PATTERN, LENGTH, PATTERN, SHOWN, Phrases, find_candidates
from adrank.keywords.tokens import FIELDS, Tokens, phrase_keys

# A pattern is kept if this share of the labelled phrases has it, and this share of its phrases is labelled.
MIN_PATTERN_SHARE, MIN_PATTERN_PRECISION = 0.001, 0.002
NO_KEYS = np.empty(0, KEY)


class Labelled(NamedTuple):
    """Documents with their keywords."""

    tokens: Tokens
    pairs: KeyIndex  # of a document's number and a keyword
    keywords: list[list[str]]

    @staticmethod
    def from_tokens(tokens: Tokens, keywords: list[list[str]]) -> Labelled:
        owners = np.repeat(np.arange(len(keywords)), list(map(len, keywords)))
        keys = phrase_keys(keyword for own in keywords for keyword in own)
        return Labelled(tokens, KeyIndex.from_keys(_pairs(owners, keys)), keywords)

    def labels(self, candidates: Phrases) -> np.ndarray:
        return self.pairs.find(_pairs(owners_of(candidates.offsets), candidates.keys)) >= 0


def _pairs(owners: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return mix(owners.astype(KEY) + KEY(1), keys)


class Patterns(Struct):
    codes: np.ndarray  # sorted
    precision: np.ndarray

    @staticmethod
    def learn(labelled: Labelled) -> Patterns:
        """The most frequent among the labelled phrases, as the paper has it."""
        grams = find_candidates(labelled.tokens, EVERY_PATTERN, NO_KEYS)
        codes, pattern = np.unique(grams.column(PATTERN), return_inverse=True)
        hits, seen = np.bincount(pattern, labelled.labels(grams)), np.bincount(pattern)
        kept = (hits > 0) & (hits >= MIN_PATTERN_SHARE * hits.sum()) & (hits >= MIN_PATTERN_PRECISION * seen)
        return Patterns(codes[kept].astype(np.int64), (hits / seen)[kept].astype(np.float32))


class Memory(Struct):
    index: KeyIndex
    # uint16 (keys + 1, 6): documents that have it as a candidate, and as a keyword; then as a word, and as a
    # word of a keyword, its first and its last.
    counts: np.ndarray
    documents: int

    @staticmethod
    def fit(labelled: Labelled, candidates: Phrases, wanted: np.ndarray) -> Memory:
        """Of the `wanted` documents."""
        tokens, labels, page = labelled.tokens, labelled.labels(candidates), owners_of(candidates.offsets)
        word_keys, word_page = tokens.tokens["key"], owners_of(tokens.offsets[::FIELDS])
        first, length = candidates.counts[labels, SHOWN], candidates.counts[labels, LENGTH]
        inside = np.concatenate([(first + place)[length > place] for place in range(length.max(initial=1))])
        lists = [(page, candidates.keys), (page[labels], candidates.keys[labels]), (word_page, word_keys)]
        lists += [(word_page[at], word_keys[at]) for at in (inside, first, first + length - 1)]
        index = KeyIndex.from_keys(np.append(candidates.keys[wanted[page]], word_keys[wanted[word_page]]))
        counts = np.zeros((len(index) + 1, len(lists)), np.int64)
        for column, (owners, keys) in enumerate(lists):
            own = wanted[owners] & (keys > 0)
            once = np.unique(_pairs(owners[own], keys[own]), return_index=True)[1]
            counts[:, column] = np.bincount(index.find(keys[own][once]), minlength=len(counts))
        # A phrase that was seen once and not chosen says next to nothing, and most are such.
        kept = np.flatnonzero((counts[:-1, 0] > 1) | counts[:-1, 1:].any(axis=1))
        scale = min(1, (2**16 - 1) / max(wanted.sum(), 1))
        counts = np.rint(counts[np.append(kept, -1)] * scale).astype(np.uint16)
        return Memory(KeyIndex.from_keys(index.keys[kept]), counts, round(wanted.sum() * scale))

"""Weighted terms of ads, pages and queries: the tf-idf and BM25 impacts that click features read."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import KEY, KeyIndex, number_of
from adrank.core.ragged import Sparse, sort_start
from adrank.core.table import Labels, Strings
from adrank.text.analysis import Parsed
from adrank.text.words import STOP_WORDS, Tokeniser, Words

# BM25's parameters.
K1 = 0.9
B = 0.75
# Words that the lexicon lacks get hashed columns from this one on, so that they still match each other.
FIRST_OUTSIDE = 2**31
OUTSIDE_SHIFT = 33


class Document(NamedTuple):
    """The words of some rows, one field after another."""

    words: Words
    weights: np.ndarray  # for each field
    first_field: Sequence[str]
    tokeniser: Tokeniser
    gist: Document | None = None  # the words that make its vector, where not all do
    keywords: Labels | None = None
    parsed: Parsed | None = None  # of ads and queries, for searches and the relevance model
    is_sensitive: np.ndarray | None = None  # of pages

    @staticmethod
    def from_fields(
        fields: Sequence[Sequence[str]], weights: Sequence[float], tokeniser: Tokeniser
    ) -> Document:
        words = tokeniser.words([text for field in fields for text in field])
        return Document(words, np.array(weights), fields[0], tokeniser)


class Terms(NamedTuple):
    """Each row's terms, sorted by column."""

    tfidf: Sparse  # each row has length 1
    impacts: np.ndarray  # for each value: an ad's BM25 term weight, or a request's share of its own weight


class Lexicon(Struct):
    """The stems that a model knows, each with a column and its rarity."""

    index: KeyIndex
    spellings: Strings
    idf: np.ndarray  # one more, for words outside it; 0 for a stop word
    mean_length: float

    @staticmethod
    def fit(tokeniser: Tokeniser, ads: Document, pages: Document) -> tuple[Lexicon, Sparse]:
        """Takes every word met so far, with its rarity among ads and pages. Also returns the ads' counts."""
        stop_keys = tokeniser.words([STOP_WORDS]).keys
        first_spellings: dict[int, str] = {}
        for word, key in reversed(tokeniser.spelt.items()):
            first_spellings[key] = word
        index = KeyIndex.from_keys(np.fromiter(reversed(first_spellings), KEY))
        idf = np.ones(len(index) + 1, np.float32)
        idf[index.find(stop_keys)] = 0
        ad_counts = count_terms(*ads.words, ads.weights, index.arrays, idf)
        page_counts = count_terms(*pages.words, pages.weights, index.arrays, idf)
        frequency = np.bincount(np.append(ad_counts.columns, page_counts.columns), minlength=len(idf))
        worded_ads = int(np.count_nonzero(np.diff(ad_counts.offsets)))
        worded_pages = int(np.count_nonzero(np.diff(page_counts.offsets)))
        idf *= np.log1p((worded_ads + worded_pages - frequency + 0.5) / (frequency + 0.5))
        mean_length = max(float(ad_counts.values.sum(dtype=float)) / max(worded_ads, 1), 1.0)
        spellings = Strings.from_texts(reversed(first_spellings.values()))
        return Lexicon(index, spellings, idf, mean_length), ad_counts

    def extended(self, tokeniser: Tokeniser) -> Lexicon:
        """Returns the lexicon with the words met since, which are as rare as can be."""
        index, numbers = self.index.extended(np.fromiter(tokeniser.spelt.values(), KEY))
        numbered = zip(numbers.tolist(), tokeniser.spelt, strict=True)
        new_words = {number: word for number, word in numbered if number >= len(self)}
        idf = np.append(self.idf, np.full(len(new_words), self.idf[-1]))
        spellings = self.spellings.stacked(Strings.from_texts(new_words.values()))
        return Lexicon(index, spellings, idf, self.mean_length)

    def __len__(self) -> int:
        return len(self.index)

    def spelling(self, column: int) -> str:
        """Returns the word of a column, or "" for a column outside the lexicon."""
        return self.spellings[column] if column < len(self) else ""


@kernel
def count_terms(
    offsets: np.ndarray,
    keys: np.ndarray,
    field_weights: np.ndarray,
    lexicon: tuple[np.ndarray, np.ndarray],
    idf: np.ndarray,
) -> Sparse:
    """Counts each row's terms other than stop words, each occurrence with the weight of its field."""
    rows = (len(offsets) - 1) // len(field_weights)
    starts = np.zeros(rows + 1, np.uint32)
    columns = np.empty(len(keys), np.uint32)
    counts = np.empty(len(keys), np.float32)
    # A term's column and its field share one integer, so that one sort brings repeats together.
    tagged = np.empty(len(keys), np.int64)
    kept = 0
    for row in range(rows):
        length = 0
        for field in range(len(field_weights)):
            for i in range(offsets[field * rows + row], offsets[field * rows + row + 1]):
                term = signed(number_of(lexicon, keys[i]))
                if idf[term] > 0:
                    if term < 0:
                        term = signed(keys[i] >> np.uint64(OUTSIDE_SHIFT)) + FIRST_OUTSIDE
                    tagged[length] = term << 8 | field
                    length += 1
        sort_start(tagged, length)
        for i in range(length):
            if i == 0 or tagged[i] >> 8 != tagged[i - 1] >> 8:
                columns[kept] = tagged[i] >> 8
                counts[kept] = 0
                kept += 1
            counts[kept - 1] += field_weights[tagged[i] & 255]
        starts[row + 1] = kept
    return Sparse(starts, columns[:kept], counts[:kept])


@kernel
def weigh_terms(counts: Sparse, idf: np.ndarray, mean_length: float, max_terms: int) -> Terms:
    """Turns counts into tf-idf and impacts. `mean_length` is that of the ads, or 0 for a request.

    A row with more than `max_terms` keeps its heaviest ones among the lexicon's.
    """
    offsets = np.zeros(len(counts.offsets), np.uint32)
    columns = np.empty(len(counts.values), np.uint32)
    values = np.empty(len(counts.values), np.float32)
    impacts = np.empty(len(counts.values), np.float32)
    weights = np.empty(len(counts.values), np.float32)
    ranks = np.empty(len(counts.values), np.int64)
    outside = len(idf) - 1
    kept = 0
    for row in range(len(offsets) - 1):
        start = signed(counts.offsets[row])
        stop = signed(counts.offsets[row + 1])
        length = squares = total = 0.0
        for i in range(start, stop):
            weights[i] = math.log1p(counts.values[i]) * idf[min(counts.columns[i], outside)]
            length += counts.values[i]
            squares += weights[i] ** 2
            total += weights[i]
        lightest = 0
        if stop - start > max_terms:
            for i in range(start, stop):
                ranks[i - start] = _rank(weights[i], counts.columns[i])
            sort_start(ranks, stop - start)
            lightest = max(ranks[stop - start - max_terms], 1)
        full = kept + max_terms
        for i in range(start, stop):
            if kept == full or (lightest and _rank(weights[i], counts.columns[i]) < lightest):
                continue
            columns[kept] = counts.columns[i]
            values[kept] = weights[i] / math.sqrt(squares)
            if mean_length:
                count = counts.values[i]
                impacts[kept] = count / (count + K1 * (1 - B + B * length / mean_length))
            else:
                impacts[kept] = weights[i] / total
            kept += 1
        offsets[row + 1] = kept
    return Terms(Sparse(offsets, columns[:kept], values[:kept]), impacts[:kept])


@leaf
def _rank(weight: float, column: int) -> int:
    """A word that the lexicon lacks ranks last."""
    return signed(weight * 1e6) if column < FIRST_OUTSIDE else 0

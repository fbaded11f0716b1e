"""Weighted terms of ads, pages and queries: tf-idf for features, and BM25 impacts for relevance."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, signed
from adrank.core.keys import KEY, KeyIndex, slot_of
from adrank.core.ragged import Sparse, sort_start
from adrank.core.table import Labels, Strings
from adrank.text.words import STOP_WORDS, Tokeniser, Words

K1, B = 0.9, 0.75


class Document(NamedTuple):
    """The words of some rows, one field after another."""

    words: Words
    weights: np.ndarray  # for each field
    first_field: Sequence[str]
    tokeniser: Tokeniser
    gist: Document | None = None  # the words that make its vector, where not all do
    keywords: Labels | None = None

    @staticmethod
    def from_fields(
        fields: Sequence[Sequence[str]], weights: Sequence[float], tokeniser: Tokeniser
    ) -> Document:
        words = tokeniser.words([text for field in fields for text in field])
        return Document(words, np.array(weights), fields[0], tokeniser)


class Terms(NamedTuple):
    """Columns are sorted. A word outside the lexicon has a hashed column beyond it, so it still matches."""

    tfidf: Sparse  # of length 1
    impacts: np.ndarray  # for each value: an ad's BM25 term weight, or a request's share of its own weight


class Lexicon(Struct):
    index: KeyIndex
    spellings: Strings
    idf: np.ndarray  # one more, for words outside it; 0 for a stop word
    mean_length: float

    @staticmethod
    def fit(tokeniser: Tokeniser, ads: Document, pages: Document) -> tuple[Lexicon, Sparse]:
        """Holds every word met so far, with its rarity among ads and pages. Also returns the ads' counts."""
        stop_keys = tokeniser.words([STOP_WORDS]).keys
        spelt = {key: word for word, key in reversed(tokeniser.spelt.items())}
        index = KeyIndex.from_keys(np.fromiter(reversed(spelt), KEY))
        idf = np.ones(len(index) + 1, np.float32)
        idf[index.find(stop_keys)] = 0
        counted = [_counts(*part.words, part.weights, index.keys, index.slots, idf) for part in (ads, pages)]
        holding = sum(np.bincount(counts.columns, minlength=len(idf)) for counts in counted)
        filled = [int(np.count_nonzero(np.diff(counts.offsets))) for counts in counted]
        idf *= np.log1p((sum(filled) - holding + 0.5) / (holding + 0.5))
        mean_length = max(float(counted[0].values.sum(dtype=float)) / max(filled[0], 1), 1.0)
        return Lexicon(index, Strings.from_texts(reversed(spelt.values())), idf, mean_length), counted[0]

    def extended(self, tokeniser: Tokeniser) -> Lexicon:
        """With the words met since, which are as rare as can be."""
        index, numbers = self.index.extended(np.fromiter(tokeniser.spelt.values(), KEY))
        new = {
            number: word
            for word, number in zip(tokeniser.spelt, numbers.tolist(), strict=True)
            if number >= len(self)
        }
        idf = np.append(self.idf, np.full(len(new), self.idf[-1]))
        return Lexicon(index, self.spellings.stacked(Strings.from_texts(new.values())), idf, self.mean_length)

    def __len__(self) -> int:
        return len(self.index)

    def terms(self, document: Document, is_ad: bool, most: int = 2**31) -> Terms:
        """Each row's `most` heaviest terms."""
        counts = _counts(*document.words, document.weights, self.index.keys, self.index.slots, self.idf)
        return Terms(*_weighed(counts, self.idf, self.mean_length if is_ad else 0.0, most))


@kernel
def outside_column(key: Any) -> Any:
    """Of a word, or of each of several, that the lexicon lacks."""
    return (key >> np.uint64(33)) + np.uint64(2**31)


@kernel
def _counts(
    offsets: np.ndarray,
    keys: np.ndarray,
    weights: np.ndarray,
    known: np.ndarray,
    slots: np.ndarray,
    idf: np.ndarray,
) -> Sparse:
    rows = (len(offsets) - 1) // len(weights)
    out = Sparse(
        np.zeros(rows + 1, np.uint32), np.empty(len(keys), np.uint32), np.empty(len(keys), np.float32)
    )
    # A term's number and its field in one integer, so that one sort brings repeats together.
    tagged = np.empty(len(keys), np.int64)
    kept = 0
    for row in range(rows):
        count = 0
        for field in range(len(weights)):
            for at in range(offsets[field * rows + row], offsets[field * rows + row + 1]):
                term = signed(slots[slot_of(known, slots, keys[at])])
                if idf[term] > 0:
                    term = term if term >= 0 else signed(outside_column(keys[at]))
                    tagged[count] = term << 8 | field
                    count += 1
        sort_start(tagged, count)
        for at in range(count):
            if at == 0 or tagged[at] >> 8 != tagged[at - 1] >> 8:
                out.columns[kept], out.values[kept] = tagged[at] >> 8, 0
                kept += 1
            out.values[kept - 1] += weights[tagged[at] & 255]
        out.offsets[row + 1] = kept
    return Sparse(out.offsets, out.columns[:kept], out.values[:kept])


@kernel
def _weighed(counts: Sparse, idf: np.ndarray, mean_length: float, most: int) -> tuple[Sparse, np.ndarray]:
    offsets, columns, values = counts.offsets.copy(), counts.columns.copy(), counts.values.copy()
    impacts, weights = np.empty_like(values), np.empty_like(values)
    ranked, outside = np.empty(len(values), np.int64), len(idf) - 1
    kept = 0
    for row in range(len(offsets) - 1):
        start, stop = signed(counts.offsets[row]), signed(counts.offsets[row + 1])
        length = squares = total = 0.0
        for at in range(start, stop):
            count = counts.values[at]
            weights[at] = math.log1p(count) * idf[min(counts.columns[at], outside)]
            length, squares, total = length + count, squares + weights[at] ** 2, total + weights[at]
        lightest = 0
        if stop - start > most:
            for at in range(start, stop):
                ranked[at - start] = signed(weights[at] * 1e6) * (counts.columns[at] < outside)
            sort_start(ranked, stop - start)
            lightest = max(ranked[stop - start - most], 1)
        full = kept + most
        for at in range(start, stop):
            if kept < full and signed(weights[at] * 1e6) * (counts.columns[at] < outside) >= lightest:
                count, term = counts.values[at], counts.columns[at]
                columns[kept], values[kept] = term, weights[at] / math.sqrt(squares)
                if mean_length:
                    impacts[kept] = count / (count + K1 * (1 - B + B * length / mean_length))
                else:
                    impacts[kept] = weights[at] / total
                kept += 1
        offsets[row + 1] = kept
    return Sparse(offsets, columns[:kept], values[:kept]), impacts[:kept]

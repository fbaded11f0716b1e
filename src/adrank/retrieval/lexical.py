"""BM25 over an inverted index."""

import numpy as np
from msgspec import Struct

from adrank.data.ragged import Sparse
from adrank.runtime.jit import kernel
from adrank.text.terms import Terms


class LexicalIndex(Struct):
    postings: Sparse
    ads: int

    @staticmethod
    def of(terms: Terms, words: int) -> "LexicalIndex":
        return LexicalIndex(terms.tfidf._replace(values=terms.impacts).transposed(words), terms.tfidf.rows)

    def search(self, terms: np.ndarray, weights: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
        scores = _scan(self.postings, terms, weights, self.ads) * allowed
        found = np.flatnonzero(scores)
        return found[np.argsort(-scores[found], kind="stable")[:count]]


@kernel
def _scan(postings: Sparse, terms: np.ndarray, weights: np.ndarray, ads: int) -> np.ndarray:
    scores = np.zeros(ads, np.float32)
    for at, term in enumerate(terms):
        if term < len(postings.offsets) - 1:
            for posting in range(postings.offsets[term], postings.offsets[term + 1]):
                scores[postings.columns[posting]] += weights[at] * postings.values[posting]
    return scores

"""A page or a query with an ad: similarities and shared terms. Tagami's group 4."""

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.prefetch import prefetch
from adrank.core.ragged import Sparse
from adrank.features.encoding import EncodedTables, Vocabulary
from adrank.features.group import Block, FeatureGroup
from adrank.text.embeddings import UNIT, dot, prefetch_row
from adrank.text.terms import Terms

MEASURES = [
    "cosine",
    "BM25",
    "weight covered",
    "words covered",
    "all words covered",
    "any word shared",
    "ad covered",
    "meaning",
]


class Match(FeatureGroup):
    side: str

    @staticmethod
    def for_side(side: str, terms: int) -> Match:
        names = [f"{side} and ad: {measure}" for measure in MEASURES]
        return Match(side, title=f"{side} and ad", columns=dict.fromkeys(names, "rate"), width=terms)

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        asked, offered, askers = getattr(tables, self.side).texts, tables.ad.texts, getattr(batch, self.side)
        return Block(
            match(
                batch.offsets,
                askers,
                asked.terms,
                asked.vectors,
                batch.ad,
                offered.terms,
                offered.vectors,
                out,
            )
        )

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        return f"{self.side} and ad share {vocabulary.language.lexicon.spellings[column]}"


@kernel
def match(
    offsets: np.ndarray,
    asker: np.ndarray,
    asked: Terms,
    asked_vectors: np.ndarray,
    ad: np.ndarray,
    offered: Terms,
    offered_vectors: np.ndarray,
    out: np.ndarray,
) -> Sparse:
    """Writes MEASURES, and returns the shared terms."""
    (left_offsets, left, left_values), (right_offsets, right, right_values) = asked.tfidf, offered.tfidf
    most = 0
    for request in range(len(asker)):
        length = left_offsets[asker[request] + 1] - left_offsets[asker[request]]
        most += length * (offsets[request + 1] - offsets[request])
    shared = Sparse(np.zeros(len(ad) + 1, np.uint32), np.empty(most, np.uint32), np.empty(most, np.float32))
    kept = 0
    for request in range(len(asker)):
        start, stop = signed(left_offsets[asker[request]]), signed(left_offsets[asker[request] + 1])
        for row in range(offsets[request], offsets[request + 1] if stop > start else offsets[request]):
            own = right_offsets[ad[row]]
            prefetch(right, own)
            prefetch(right_values, own)
            prefetch(offered.impacts, own)
            prefetch_row(offered_vectors, ad[row])
        for row in range(offsets[request], offsets[request + 1]):
            mine, theirs, end = start, signed(right_offsets[ad[row]]), signed(right_offsets[ad[row] + 1])
            cosine = bm25 = covered = of_ad = 0.0
            first = kept
            while mine < stop and theirs < end:
                one, other = left[np.uint64(mine)], right[np.uint64(theirs)]
                if one == other:
                    product = left_values[mine] * right_values[theirs]
                    cosine, of_ad = cosine + product, of_ad + right_values[theirs] ** 2
                    bm25 += asked.impacts[mine] * offered.impacts[theirs]
                    covered += asked.impacts[mine]
                    shared.columns[kept], shared.values[kept] = one, np.sqrt(product)
                    kept += 1
                mine += one <= other
                theirs += other <= one
            shared.offsets[row + 1] = kept
            if stop > start:
                out[7, row] = (
                    max(dot(asked_vectors, signed(asker[request]), offered_vectors, signed(ad[row])), 0)
                    / UNIT**2
                )
            if kept > first:
                out[0, row], out[1, row], out[2, row] = cosine, bm25, covered
                out[3, row], out[4, row] = (kept - first) / (stop - start), kept - first == stop - start
                out[5, row], out[6, row] = 1, of_ad
    return Sparse(shared.offsets, shared.columns[:kept], shared.values[:kept])

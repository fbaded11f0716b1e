"""A page or a query with an ad: similarities and shared terms. Tagami's group 4."""

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.packed import Packed
from adrank.core.prefetch import prefetch
from adrank.core.ragged import Sparse
from adrank.features.encoded import EncodedTable, EncodedTables, TableArrays
from adrank.features.encoding import Vocabulary
from adrank.features.group import Block, FeatureGroup
from adrank.text.embeddings import UNIT, dot, prefetch_row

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
COSINE, BM25, WEIGHT_COVERED, WORDS_COVERED, ALL_COVERED, ANY_SHARED, AD_COVERED, MEANING = range(8)
MEASURE_COUNT = len(MEASURES)
_FILTER_SIZE = 1024

# The offsets, columns, tf-idf and impacts of queries or pages, and their vectors.
type RequestTexts = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def request_texts(table: EncodedTable) -> RequestTexts:
    """A request's table is used once, so a plain tuple reaches a kernel sooner than a packed one."""
    (offsets, columns, tfidf), impacts = table.texts.terms
    return offsets, columns, tfidf, impacts, table.texts.vectors


class Match(FeatureGroup, tag="match"):
    side: str

    @staticmethod
    def for_side(side: str, terms: int) -> Match:
        names = [f"{side} and ad: {measure}" for measure in MEASURES]
        return Match(side, title=f"{side} and ad", columns=dict.fromkeys(names, "rate"), width=terms)

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        texts = request_texts(getattr(tables, self.side))
        shared = match(batch.offsets, getattr(batch, self.side), texts, batch.ad, tables.ad.packed, out)
        return Block(Sparse(*shared))

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        return f"{self.side} and ad share {vocabulary.language.lexicon.spelling(column)}"


def match_measures(batch: Batch, tables: EncodedTables, side: str) -> np.ndarray:
    """Returns MEASURES for each row of a batch, between its ad and its request's query or page."""
    measures = np.zeros((MEASURE_COUNT, batch.rows), np.float32)
    texts = request_texts(getattr(tables, side))
    match(batch.offsets, getattr(batch, side), texts, batch.ad, tables.ad.packed, measures)
    return measures


@kernel
def match(
    offsets: np.ndarray,
    text_rows: np.ndarray,
    texts: RequestTexts,
    ad_rows: np.ndarray,
    packed_ads: Packed[TableArrays],
    out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Writes MEASURES for each row into `out`, and returns the shared terms."""
    text_offsets, text_terms, text_tfidf, text_impacts, text_vectors = texts
    ads = packed_ads.value
    ad_offsets, ad_terms, ad_tfidf = ads.terms.tfidf
    ad_impacts = ads.terms.impacts
    capacity = 0
    for request, text in enumerate(text_rows):
        capacity += (text_offsets[text + 1] - text_offsets[text]) * (offsets[request + 1] - offsets[request])
    shared_offsets = np.zeros(len(ad_rows) + 1, np.uint32)
    shared_terms = np.empty(capacity, np.uint32)
    shared_values = np.empty(capacity, np.float32)
    # Marks the low bits of the request's terms, so that most terms of an ad are passed over at once.
    may_share = np.zeros(_FILTER_SIZE, np.bool_)
    kept = 0
    for request, text in enumerate(text_rows):
        rows = range(offsets[request], offsets[request + 1])
        start = signed(text_offsets[text])
        stop = signed(text_offsets[text + 1])
        if start == stop:
            for row in rows:
                shared_offsets[row + 1] = kept
            continue
        for i in range(start, stop):
            may_share[text_terms[i] % _FILTER_SIZE] = True
        for row in rows:
            prefetch(ad_terms, ad_offsets[ad_rows[row]])
            prefetch(ad_tfidf, ad_offsets[ad_rows[row]])
            prefetch(ad_impacts, ad_offsets[ad_rows[row]])
            prefetch_row(ads.vectors, ad_rows[row])
        for row in rows:
            ad = ad_rows[row]
            cosine = bm25 = weight_covered = ad_covered = 0.0
            count = 0
            i = start
            for j in range(ad_offsets[ad], ad_offsets[ad + 1]):
                term = ad_terms[j]
                if not may_share[term % _FILTER_SIZE]:
                    continue
                while i + 1 < stop and text_terms[i] < term:
                    i += 1
                if text_terms[i] == term:
                    product = text_tfidf[i] * ad_tfidf[j]
                    cosine += product
                    ad_covered += ad_tfidf[j] ** 2
                    bm25 += text_impacts[i] * ad_impacts[j]
                    weight_covered += text_impacts[i]
                    shared_terms[kept + count] = term
                    shared_values[kept + count] = np.sqrt(product)
                    count += 1
            kept += count
            shared_offsets[row + 1] = kept
            out[COSINE, row] = cosine
            out[BM25, row] = bm25
            out[WEIGHT_COVERED, row] = weight_covered
            out[WORDS_COVERED, row] = count / (stop - start)
            out[ALL_COVERED, row] = count == stop - start
            out[ANY_SHARED, row] = count > 0
            out[AD_COVERED, row] = ad_covered
            out[MEANING, row] = max(dot(text_vectors, text, ads.vectors, ad), 0) / UNIT**2
        for i in range(start, stop):
            may_share[text_terms[i] % _FILTER_SIZE] = False
    return shared_offsets, shared_terms[:kept], shared_values[:kept]

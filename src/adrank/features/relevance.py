"""How relevant an ad is to a query or a page, from 0 to 1, without any clicks to learn from."""

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.features.encoding import EncodedTables
from adrank.features.match import MEASURES, match
from adrank.index.top import entry, keep_best
from adrank.text.language import Texts

SOURCES = ("words", "meaning", "topics", "keywords", "categories", "clicks")
DEFAULT_SOURCES = ["words", "meaning", "keywords", "categories", "clicks"]
_WEIGHTS = {
    "query": {"BM25": 0.3, "weight covered": 0.1, "cosine": 0.1, "words covered": 0.3, "meaning": 0.2},
    "page": {"cosine": 0.45, "ad covered": 0.2, "meaning": 0.35},
}
# An ad passes with this much relevance, and this share of the best ad's.
LEAST = {"query": 0.3, "page": 0.26}
MIN_SHARE_OF_BEST = 0.36
# Vectors alone bring in an ad that has this cosine, and nearly the best.
MIN_COSINE, COSINE_BEHIND_BEST = 0.55, 0.12
ACCIDENT_BEHIND_BEST = 0.9
USUAL_QUERY_WORDS = 2
# Vectors also propose ads down to this cosine, which then pass or fail on their words.
SEARCHED_COSINE = 0.45
# An ad of the request's own category may fill an empty slot with this much.
TOPICAL_COSINE = 0.35


def relevance_weights(sources: list[str]) -> dict[str, np.ndarray]:
    used = dict.fromkeys(MEASURES, "words" in sources) | {
        "meaning": bool({"meaning", "topics"} & set(sources))
    }
    weights = {
        side: np.array([own.get(name, 0) * used[name] for name in MEASURES]) for side, own in _WEIGHTS.items()
    }
    return {side: own / (own.sum() or 1) for side, own in weights.items()}


def passing(
    side: str,
    texts: Texts,
    askers: np.ndarray,
    offsets: np.ndarray,
    measures: np.ndarray,
    relevance: np.ndarray,
    meaning_weight: float,
    count: int,
) -> np.ndarray:
    """The relevance gate, for the ads that some requests found. Each request keeps `count` at most."""
    # Less is asked of a long query, and of a text without a vector, which cannot earn that weight.
    least = LEAST[side] * np.where(texts.vectors[askers].any(axis=1), 1, (1 - meaning_weight) ** 2)
    if side == "query":
        words = texts.terms.tfidf.offsets[askers + 1] - texts.terms.tfidf.offsets[askers]
        least /= np.sqrt(np.maximum(words / USUAL_QUERY_WORDS, 1))
    return _passing(offsets, measures[-1], measures[MEASURES.index("words covered")], relevance, least, count)


@kernel
def _passing(
    offsets: np.ndarray,
    cosine: np.ndarray,
    covered: np.ndarray,
    relevance: np.ndarray,
    least: np.ndarray,
    count: int,
) -> np.ndarray:
    passes, entries = np.zeros(len(relevance), np.bool_), np.empty(len(relevance), np.int64)
    for request in range(len(least)):
        start, stop = signed(offsets[request]), signed(offsets[request + 1])
        best, nearest, bar = start, 0.0, 0
        for at in range(start, stop):
            best, nearest = at if relevance[at] > relevance[best] else best, max(nearest, cosine[at])
            entries[at - start] = entry(signed(relevance[at] * 2**30), at)
        if stop - start > count:
            bar = keep_best(entries, stop - start, count)
        for at in range(start, stop):
            by_meaning = cosine[at] >= max(MIN_COSINE, nearest - COSINE_BEHIND_BEST)
            # With fewer of the words than the best ad, and far from it in meaning, they are an accident.
            leeway = ACCIDENT_BEHIND_BEST * covered[at] / max(covered[best], 1e-9)
            accident = covered[at] < covered[best] and cosine[at] < cosine[best] - leeway
            by_words = not accident and relevance[at] >= max(
                least[request], MIN_SHARE_OF_BEST * relevance[best]
            )
            passes[at] = (by_meaning or by_words) and entry(signed(relevance[at] * 2**30), at) >= bar
    return passes


def match_measures(
    offsets: np.ndarray, askers: np.ndarray, ad: np.ndarray, tables: EncodedTables, side: str
) -> np.ndarray:
    measures, asked, offered = (
        np.zeros((len(MEASURES), len(ad)), np.float32),
        getattr(tables, side).texts,
        tables.ad.texts,
    )
    match(offsets, askers, asked.terms, asked.vectors, ad, offered.terms, offered.vectors, measures)
    return measures

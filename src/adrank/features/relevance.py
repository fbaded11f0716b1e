"""How relevant an ad is to a query or a page, from 0 to 1, without any clicks to learn from."""

import numpy as np

from adrank.features.encoding import Scene
from adrank.features.match import MEASURES, match

SOURCES = ("words", "meaning", "topics", "clicks")
DEFAULT_SOURCES = ["words", "meaning", "clicks"]
_WEIGHTS = {
    "query": {"BM25": 0.3, "weight covered": 0.1, "cosine": 0.1, "words covered": 0.3, "meaning": 0.2},
    "page": {"cosine": 0.45, "ad covered": 0.2, "meaning": 0.35},
}
# An ad passes with this much relevance, and this share of the best ad's.
LEAST = {"query": 0.3, "page": 0.3}
LEAST_SHARE_OF_BEST = 0.36
# Vectors alone bring in an ad that has this cosine, and nearly the best.
LEAST_COSINE, COSINE_BEHIND_BEST = 0.55, 0.12
ACCIDENT_BEHIND_BEST = 0.9
USUAL_QUERY_WORDS = 2
# Vectors also propose ads down to this cosine, which then pass or fail on their words.
SEARCHED_COSINE = 0.45


def relevance_weights(sources: list[str]) -> dict[str, np.ndarray]:
    used = dict.fromkeys(MEASURES, "words" in sources) | {
        "meaning": bool({"meaning", "topics"} & set(sources))
    }
    weights = {
        side: np.array([own.get(name, 0) * used[name] for name in MEASURES]) for side, own in _WEIGHTS.items()
    }
    return {side: own / (own.sum() or 1) for side, own in weights.items()}


def passing(measures: np.ndarray, relevance: np.ndarray, least: float) -> np.ndarray:
    """The relevance gate, for the ads that one request found."""
    if not len(relevance):
        return relevance > 0
    best, cosine, covered = relevance.argmax(), measures[-1], measures[MEASURES.index("words covered")]
    by_meaning = cosine >= max(LEAST_COSINE, cosine.max() - COSINE_BEHIND_BEST)
    # An ad with fewer of the words than the best one, and far from it in meaning, shares them by accident.
    leeway = ACCIDENT_BEHIND_BEST * covered / (covered[best] or 1)
    accident = (covered < covered[best]) & (cosine < cosine[best] - leeway)
    return by_meaning | (~accident & (relevance >= max(least, LEAST_SHARE_OF_BEST * relevance[best])))


def least_relevance(side: str, words: int, missing_weight: float) -> float:
    """Less is asked of a long query, and of a text without a vector, which cannot earn that weight."""
    length = max(words / USUAL_QUERY_WORDS, 1) if side == "query" else 1
    return LEAST[side] * (1 - missing_weight) ** 2 / length**0.5


def match_measures(
    offsets: np.ndarray, askers: np.ndarray, ad: np.ndarray, scene: Scene, side: str
) -> np.ndarray:
    measures, asked, offered = (
        np.zeros((len(MEASURES), len(ad)), np.float32),
        getattr(scene, side).texts,
        scene.ad.texts,
    )
    match(offsets, askers, asked.terms, asked.vectors, ad, offered.terms, offered.vectors, measures)
    return measures

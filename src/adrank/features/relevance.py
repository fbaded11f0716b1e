"""How relevant an ad is to a query or a page, from 0 to 1, without any clicks to learn from."""

import numpy as np

from adrank.features.encoding import Scene
from adrank.features.match import MEASURES, match

SOURCES = ("words", "meaning", "topics", "clicks")
DEFAULT_SOURCES = ["words", "meaning", "clicks"]
_WEIGHTS = {
    "query": {"BM25": 0.45, "weight covered": 0.15, "cosine": 0.05, "words covered": 0.1, "meaning": 0.25},
    "page": {"cosine": 0.45, "ad covered": 0.2, "meaning": 0.35},
}
# An ad passes with this much relevance, and this share of the best ad's.
LEAST = {"query": 0.2, "page": 0.15}
LEAST_SHARE_OF_BEST = 0.4
# Vectors alone bring in an ad from this cosine.
LEAST_COSINE = 0.5


def relevance_weights(sources: list[str]) -> dict[str, np.ndarray]:
    used = dict.fromkeys(MEASURES, "words" in sources) | {
        "meaning": bool({"meaning", "topics"} & set(sources))
    }
    weights = {
        side: np.array([own.get(name, 0) * used[name] for name in MEASURES]) for side, own in _WEIGHTS.items()
    }
    return {side: own / (own.sum() or 1) for side, own in weights.items()}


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

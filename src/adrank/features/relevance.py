"""How relevant an ad is to a query or a page, from 0 to 1, without any clicks to learn from."""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.sums import weighted_sum
from adrank.features.match import MEANING, MEASURES, WORDS_COVERED, RequestTexts
from adrank.index.top import entry, keep_best
from adrank.text.embeddings import dot

SOURCES = ("words", "meaning", "topics", "keywords", "categories", "clicks")
DEFAULT_SOURCES = ("words", "meaning", "keywords", "categories", "clicks")
_WEIGHTS = {
    "query": {"BM25": 0.3, "weight covered": 0.1, "cosine": 0.1, "words covered": 0.3, "meaning": 0.2},
    "page": {"cosine": 0.45, "ad covered": 0.2, "meaning": 0.35},
}


class Gate(NamedTuple):
    """The thresholds that keep ads that are not relevant out of the auction. A model stores its own."""

    # An ad passes on its words with this much relevance, and this share of the best ad's.
    min_relevance: float
    min_share_of_best: float
    # Less is asked of a text with more words than this.
    usual_words: float
    # An ad passes on its vector alone with this cosine, if that is nearly the best.
    min_cosine: float
    cosine_behind_best: float
    # Its shared words are an accident if it has fewer than the best ad and is this far behind in cosine.
    accident_behind_best: float
    # Vectors propose ads down to this cosine, which then pass or fail on their words.
    searched_cosine: float
    # An ad of the request's own category may fill an empty slot with this cosine.
    topical_cosine: float


_QUERY_GATE = Gate(
    min_relevance=0.3,
    min_share_of_best=0.36,
    usual_words=2.0,
    min_cosine=0.55,
    cosine_behind_best=0.12,
    accident_behind_best=0.9,
    searched_cosine=0.45,
    topical_cosine=0.35,
)
DEFAULT_GATES = {"query": _QUERY_GATE, "page": _QUERY_GATE._replace(min_relevance=0.26, usual_words=1e9)}


def relevance_weights(sources: list[str]) -> dict[str, np.ndarray]:
    """Returns, for a query and for a page, the weight of each measure of a match. They sum to 1."""
    is_used = dict.fromkeys(MEASURES, "words" in sources)
    is_used["meaning"] = "meaning" in sources or "topics" in sources
    by_side = {}
    for side, named in _WEIGHTS.items():
        weights = np.array([named.get(name, 0) * is_used[name] for name in MEASURES])
        by_side[side] = weights / (weights.sum() or 1)
    return by_side


@kernel
def judge_relevance(
    thresholds: tuple[float, ...],
    weights: np.ndarray,
    texts: RequestTexts,
    text: int,
    rows: np.ndarray,
    measures: np.ndarray,
    proven: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the relevance of the ads found for a text, and which of them pass a gate with these thresholds.

    Beside the `proven` ones, `count` pass at most.
    """
    gate = Gate(*thresholds)
    relevance = weighted_sum(weights, measures)
    cosine = measures[MEANING]
    covered = measures[WORDS_COVERED]
    entries = np.empty(len(rows), np.int64)
    best = 0
    best_cosine = 0.0
    for i in range(len(rows)):
        if relevance[i] > relevance[best] or (relevance[i] == relevance[best] and rows[i] < rows[best]):
            best = i
        best_cosine = max(best_cosine, cosine[i])
        entries[i] = entry(signed(relevance[i] * 2**30), rows[i])
    bar = keep_best(entries.copy(), len(rows), count) if len(rows) > count else 0
    min_relevance = gate.min_relevance * _leniency(gate, weights[MEANING], texts, text)
    passes = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        by_meaning = cosine[i] >= max(gate.min_cosine, best_cosine - gate.cosine_behind_best)
        leeway = gate.accident_behind_best * covered[i] / max(covered[best], 1e-9)
        is_accident = (covered[i] < covered[best]) & (cosine[i] < cosine[best] - leeway)
        enough = max(min_relevance, gate.min_share_of_best * relevance[best])
        by_words = (not is_accident) & (relevance[i] >= enough)
        passes[i] = proven[i] | ((by_meaning | by_words) & (entries[i] >= bar))
    return relevance, passes


@leaf
def _leniency(gate: Gate, meaning_weight: float, texts: RequestTexts, text: int) -> float:
    """Less is asked of a long query, and of a text without a vector, which cannot earn meaning's weight."""
    offsets, _, _, _, vectors = texts
    share = 1.0 if dot(vectors, text, vectors, text) else (1 - meaning_weight) ** 2
    return share / np.sqrt(max((offsets[text + 1] - offsets[text]) / gate.usual_words, 1))

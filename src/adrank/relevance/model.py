"""The relevance model: trees that turn a match's measures into a probability, and the gate's thresholds."""

from functools import cache, cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, signed
from adrank.core.packed import Packed, pack
from adrank.io import container
from adrank.learn.forest import Forest, forest_values
from adrank.relevance.measures import MEASURE_COUNT, measure
from adrank.text.analysis import AnalyzedArrays

SHIPPED = Path(__file__).with_name("shipped") / "relevance.adrank"


class Judge(Struct, dict=True):
    """Says how likely a person is to call an ad a good match, for one kind of request."""

    forest: Forest  # its values are log-odds
    # By default, an ad enters the auction with this much relevance and this share of the best ad's.
    min_relevance: float
    min_share_of_best: float

    @cached_property
    def _packed(self) -> Packed[Forest]:
        return pack(self.forest)

    def relevance(
        self, texts: AnalyzedArrays, text: int, ads: Packed[AnalyzedArrays], rows: np.ndarray
    ) -> np.ndarray:
        """Returns the relevance of some ads to one text, which must have words."""
        return _of_one(self._packed, texts, text, ads, rows)

    def write_relevance(self, pairs: Pairs, out: np.ndarray) -> None:
        """Writes the relevance of the pairs' rows into `out`."""
        measures, rows = pairs.measures()
        out[rows] = _probabilities(self._packed, measures)

    def passes(self, relevance: np.ndarray, best_elsewhere: float = 0.0) -> np.ndarray:
        """Says which of one request's ads pass the default gate, given the best relevance of any others."""
        bar = max(self.min_relevance, self.min_share_of_best * best_elsewhere)
        return _passes(relevance, bar, self.min_share_of_best)


class RelevanceModel(Struct):
    query: Judge  # it also judges products that are like one
    page: Judge


class Pairs(Struct):
    """Some requests, each with a text and a run of ads."""

    texts: AnalyzedArrays
    text_rows: np.ndarray  # int64, by request; -1 leaves a request out
    offsets: np.ndarray  # by request, into `ad_rows`
    ads: Packed[AnalyzedArrays]
    ad_rows: np.ndarray

    def measures(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the measures of the requests that are not left out, and their places in `ad_rows`."""
        return _measures(self.texts, self.text_rows, self.offsets, self.ads, self.ad_rows)


@cache
def shipped_relevance() -> RelevanceModel:
    return container.read(SHIPPED, RelevanceModel, container.RELEVANCE)[0]


@kernel
def _of_one(
    forest: Packed[Forest], texts: AnalyzedArrays, text: int, ads: Packed[AnalyzedArrays], rows: np.ndarray
) -> np.ndarray:
    measures = np.empty((MEASURE_COUNT, len(rows)), np.float32)
    measure(texts, text, ads.value, rows, measures, signed(0))
    return _probabilities(forest, measures)


@kernel
def _measures(
    texts: AnalyzedArrays,
    text_rows: np.ndarray,
    offsets: np.ndarray,
    ads: Packed[AnalyzedArrays],
    ad_rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    places = np.empty(len(ad_rows), np.int64)
    count = 0
    for request in range(len(text_rows)):
        for place in range(offsets[request], offsets[request + 1]):
            places[count] = place
            count += text_rows[request] >= 0
    measures = np.empty((MEASURE_COUNT, count), np.float32)
    first = signed(0)
    for request in range(len(text_rows)):
        if text_rows[request] >= 0:
            rows = ad_rows[offsets[request] : offsets[request + 1]]
            measure(texts, text_rows[request], ads.value, rows, measures, first)
            first += len(rows)
    return measures, places[:count]


@kernel
def _probabilities(forest: Packed[Forest], measures: np.ndarray) -> np.ndarray:
    values = forest_values(forest.value, measures)
    for row in range(len(values)):
        values[row] = 1 / (1 + np.exp(-values[row]))
    return values


@kernel
def _passes(relevance: np.ndarray, min_relevance: float, min_share_of_best: float) -> np.ndarray:
    bar = min_relevance
    for value in relevance:
        bar = max(bar, min_share_of_best * value)
    passes = np.empty(len(relevance), np.bool_)
    for row in range(len(relevance)):
        passes[row] = relevance[row] >= bar
    return passes

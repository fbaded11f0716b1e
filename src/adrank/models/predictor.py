"""What was learned: scores and click rates for any batch."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.ragged import take_runs
from adrank.core.sums import weighted_sum
from adrank.core.threads import thread_map
from adrank.features.encoded import EncodedTables
from adrank.features.features import Columns, Features
from adrank.features.match import Match, match_measures
from adrank.features.relevance import RELEVANCE_FLOOR, log_relevance
from adrank.metrics.clicks import sigmoid
from adrank.models.scorer import Scorer
from adrank.relevance.model import RelevanceModel

SHARD_ROWS = 16_384


class Predictor(Struct, dict=True):
    features: Features
    scorers: list[Scorer]  # the shared one first
    scorer_of_site: np.ndarray
    relevance: RelevanceModel
    # Where the log had no queries or no pages to learn from, odds go with this power of relevance.
    relevance_power: float = 3.0
    # A model from 0.1.0 takes that power of a weighted sum of its match measures, with weights for each side.
    measure_weights: dict[str, np.ndarray] = {}

    def scorer_for(self, batch: Batch) -> Scorer:
        """Returns the scorer of requests that share one."""
        return self.scorers[self.scorer_of_site.item(batch.site.item(0))]

    def scores(self, batch: Batch, tables: EncodedTables) -> tuple[np.ndarray, Columns]:
        """Returns the scores of requests that share a scorer, and the features that they came from."""
        columns = self.features.columns(batch, tables, spare=1)
        scores = self.scorer_for(batch).scores(batch, columns)
        self.add_relevance(batch, tables, scores)
        return scores, columns

    @cached_property
    def _unlearned_sides(self) -> list[str]:
        learned = {group.side for group in self.features.groups if isinstance(group, Match)}
        return [side for side in ("query", "page") if side not in learned]

    def add_relevance(self, batch: Batch, tables: EncodedTables, scores: np.ndarray) -> None:
        """Adds the log-odds that relevance gives, for the sides that the log could teach nothing about."""
        for side in self._unlearned_sides:
            if self.measure_weights:
                scores += self.relevance_power * self._log_weighted_measures(batch, tables, side)
            elif batch.relevance is not None or len(getattr(tables, side).texts.analyzed.words):
                scores += self.relevance_power * log_relevance(self.relevance, batch, tables, side)

    def _log_weighted_measures(self, batch: Batch, tables: EncodedTables, side: str) -> np.ndarray | float:
        terms = getattr(tables, side).texts.terms
        if not (len(terms.impacts) and len(tables.ad.texts.terms.impacts)):
            return 0.0
        rows = getattr(batch, side)
        has_words = batch.spread(terms.tfidf.offsets[rows + 1] > terms.tfidf.offsets[rows])
        total = weighted_sum(self.measure_weights[side], match_measures(batch, tables, side))
        return has_words * np.log(np.maximum(total, RELEVANCE_FLOOR))

    def predict(self, batch: Batch, tables: EncodedTables) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's click rate and its score."""
        ctr = np.empty(batch.rows)
        scores = np.empty(batch.rows)

        def predict_shard(span: tuple[int, int]) -> None:
            first, last = span
            scorer_numbers = self.scorer_of_site[batch.site[first:last]]
            for number in np.unique(scorer_numbers):
                requests = first + np.flatnonzero(scorer_numbers == number)
                offsets, rows = take_runs(batch.offsets, requests)
                shard = batch.select(requests, offsets, rows)
                scores[rows], columns = self.scores(shard, tables)
                ctr[rows] = sigmoid(self.scorers[number].logits(shard, scores[rows], columns.dense))

        thread_map(predict_shard, pairwise(batch.shard_cuts(SHARD_ROWS)))
        return ctr, scores

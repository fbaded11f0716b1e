"""What was learned: scores and click rates for any batch."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.ragged import take_runs
from adrank.core.threads import thread_map
from adrank.features.encoding import EncodedTables
from adrank.features.features import Columns, Features
from adrank.features.relevance import match_measures
from adrank.metrics.clicks import sigmoid
from adrank.models.scorer import Scorer, weighted_sum

SHARD_ROWS = 16_384
MIN_RELEVANCE, RELEVANCE_POWER = 0.01, 3.0


class Predictor(Struct):
    features: Features
    scorers: list[Scorer]  # the shared one first
    scorer_of_site: np.ndarray
    relevance: dict[str, np.ndarray]  # for a query and a page, the weight of each measure of a match

    def scorer_for(self, batch: Batch) -> Scorer:
        """For requests of one site."""
        return self.scorers[self.scorer_of_site[batch.site[0]]]

    def scores(self, batch: Batch, tables: EncodedTables) -> tuple[np.ndarray, Columns]:
        """For requests that share a scorer."""
        columns = self.features.columns(batch, tables, spare=1)
        return self.scorer_for(batch).scores(batch, columns) + self.relevance_terms(batch, tables), columns

    def relevance_terms(self, batch: Batch, tables: EncodedTables) -> np.ndarray | float:
        """Where the log had no queries or no pages to learn from, odds go with the cube of relevance."""
        total: np.ndarray | float = 0.0
        for side in ("query", "page"):
            terms, rows = getattr(tables, side).texts.terms, getattr(batch, side)
            if (
                side not in self.features.matched_sides
                and len(terms.impacts)
                and len(tables.ad.texts.terms.impacts)
            ):
                relevance = weighted_sum(
                    self.relevance[side], match_measures(batch.offsets, rows, batch.ad, tables, side)
                )
                worded = batch.spread(terms.tfidf.offsets[rows + 1] > terms.tfidf.offsets[rows])
                total = total + worded * RELEVANCE_POWER * np.log(np.maximum(relevance, MIN_RELEVANCE))
        return total

    def predict(self, batch: Batch, tables: EncodedTables) -> tuple[np.ndarray, np.ndarray]:
        """Each row's ctr and score."""
        ctr, scores = np.empty(batch.rows), np.empty(batch.rows)
        scorer = self.scorer_of_site[batch.site]

        def run(span: tuple[int, int]) -> None:
            for number in np.unique(scorer[span[0] : span[1]]):
                requests = span[0] + np.flatnonzero(scorer[span[0] : span[1]] == number)
                offsets, rows = take_runs(batch.offsets, requests)
                shard = batch.select(requests, offsets, rows)
                own, columns = self.scores(shard, tables)
                ctr[rows], scores[rows] = sigmoid(self.scorers[number].logits(shard, own, columns.dense)), own

        thread_map(run, pairwise(batch.shard_cuts(SHARD_ROWS)))
        return ctr, scores

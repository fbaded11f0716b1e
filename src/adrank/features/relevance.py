"""The relevance model's verdict as a click feature."""

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.features.encoded import EncodedTables
from adrank.features.group import FeatureGroup
from adrank.relevance.model import Pairs, RelevanceModel

# Lower relevance than this counts as this.
RELEVANCE_FLOOR = 0.01


def log_relevance(model: RelevanceModel, batch: Batch, tables: EncodedTables, side: str) -> np.ndarray:
    """Returns the log of each row's relevance to its query or its page, and 0 for the rows of other requests.

    A request that has a query is judged by that alone.
    """
    has_query = tables.query.keys[batch.query] > 0
    is_of_side = has_query if side == "query" else ~has_query
    relevance = batch.relevance
    if relevance is None:
        relevance = np.full(batch.rows, np.nan)
        if len(tables.ad.texts.analyzed.words):
            texts = getattr(tables, side).texts.analyzed
            rows = getattr(batch, side).astype(np.int64)
            rows[~is_of_side | (texts.offsets[rows] == texts.offsets[rows + 1])] = -1
            pairs = Pairs(texts.arrays, rows, batch.offsets, tables.ad.packed_words, batch.ad)
            getattr(model, side).write_relevance(pairs, relevance)
    return _logs(batch.offsets, is_of_side, relevance)


@kernel
def _logs(offsets: np.ndarray, is_wanted: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    logs = np.zeros(len(relevance))
    for request in range(len(is_wanted)):
        for row in range(offsets[request], offsets[request + 1]):
            if is_wanted[request] and not np.isnan(relevance[row]):
                logs[row] = np.log(max(relevance[row], RELEVANCE_FLOOR))
    return logs


class Relevance(FeatureGroup, tag="relevance"):
    side: str
    model: RelevanceModel

    @staticmethod
    def for_side(side: str, model: RelevanceModel) -> Relevance:
        return Relevance(side, model, title=f"{side} and ad", columns={f"relevance to the {side}": "rate"})

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        out[0] = log_relevance(self.model, batch, tables, self.side)

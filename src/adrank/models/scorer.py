"""From a batch's columns to log-odds: at position 1 (the score), and where each ad was shown."""

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.prefetch import prefetch
from adrank.core.ragged import Sparse, lengths_of
from adrank.core.sums import weighted_sum
from adrank.features.features import Columns
from adrank.features.lists import list_columns
from adrank.learn.forest import Trees


class ListStage(Struct):
    """Adjusts the reported ctr for the other ads shown, in lists as long as those of the log."""

    numbers: list[int]  # dense columns that are compared within a list
    weights: np.ndarray  # for the log-odds, 1, and the list's columns
    shortest: int
    longest: int

    def adjusted(self, batch: Batch, logits: np.ndarray, scores: np.ndarray, dense: np.ndarray) -> np.ndarray:
        lengths = lengths_of(batch.offsets)
        applies = (lengths >= self.shortest) & (lengths <= self.longest) & (batch.depth > 0)
        columns = list_columns(batch.offsets, logits, scores, dense[self.numbers])
        adjusted = self.weights[0] * logits + self.weights[1] + weighted_sum(self.weights[2:], columns)
        return np.where(batch.spread(applies), adjusted, logits)


class Scorer(Struct):
    """score = linear_share x linear + tree_share x trees(dense columns, linear) + the site's level."""

    dense: np.ndarray
    sparse: np.ndarray  # float32
    linear_share: float
    site_levels: np.ndarray
    site_slopes: np.ndarray  # in log position, beside the curve
    curve: np.ndarray  # by position; element 0, an unknown position, is 0 like element 1
    depth_terms: np.ndarray  # by depth; element 0 is an unknown depth
    trees: Trees | None = None
    tree_share: float = 0.0
    lists: ListStage | None = None

    def scores(self, batch: Batch, columns: Columns) -> np.ndarray:
        """Returns each row's score. The last dense column is spare, and gets the linear score."""
        linear = weighted_sum(self.dense, columns.dense)
        for (matrix, rows, per), span in columns.blocks:
            chosen = _EVERY_ROW if rows is None else rows
            _add_block(*matrix, chosen, batch.offsets, per == "request", self.sparse[span], linear)
        columns.dense[-1] = linear
        from_trees = self.trees.predict(columns.dense) if self.trees else np.zeros(batch.rows)
        return self.blend(batch, linear, from_trees)

    def blend(self, batch: Batch, linear: np.ndarray, from_trees: np.ndarray) -> np.ndarray:
        """Combines each row's linear score and its trees' output into its score."""
        level = batch.spread(self.site_levels[batch.site])
        return self.linear_share * linear + self.tree_share * from_trees + level

    def logits(self, batch: Batch, scores: np.ndarray, dense: np.ndarray) -> np.ndarray:
        terms = (self.curve, self.depth_terms, self.site_slopes)
        logits = _placed(batch.offsets, batch.position, batch.depth, batch.site, *terms, scores)
        return self.lists.adjusted(batch, logits, scores, dense) if self.lists else logits


_EVERY_ROW = Sparse.empty(0).columns


@kernel
def _add_block(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    chosen: np.ndarray,
    offsets: np.ndarray,
    per_request: bool,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    for owner in range(len(offsets) - 1 if per_request else len(out)):
        source = signed(chosen[owner]) if len(chosen) else owner
        if len(chosen):
            coming = starts[chosen[min(owner + 8, len(chosen) - 1)]]
            prefetch(columns, coming)
            prefetch(values, coming)
        total = 0.0
        for i in range(starts[source], starts[source + 1]):
            # Words that training never met lie beyond the weights.
            if columns[i] < len(weights):
                total += np.float64(weights[columns[i]]) * values[i]
        if per_request:
            for row in range(offsets[owner], offsets[owner + 1]):
                out[row] += total
        else:
            out[owner] += total


@kernel
def _placed(
    offsets: np.ndarray,
    position: np.ndarray,
    depth: np.ndarray,
    site: np.ndarray,
    curve: np.ndarray,
    depth_terms: np.ndarray,
    site_slopes: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    logits = np.empty_like(scores)
    deepest = len(curve) - 1
    # Past the log's deepest position the curve falls on at its average slope.
    tail = min(curve[deepest], 0.0) / np.log(max(deepest, 2))
    for request in range(len(depth)):
        level = depth_terms[min(depth[request], len(depth_terms) - 1)]
        for row in range(offsets[request], offsets[request + 1]):
            known = max(min(position[row], deepest), 1)
            logits[row] = scores[row] + level + curve[known] + site_slopes[site[request]] * np.log(known)
            if position[row] > deepest:
                logits[row] += tail * np.log(position[row] / deepest)
    return logits

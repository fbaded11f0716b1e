"""A cheap stand-in for the Hessian, which conjugate gradients invert at each step.

It is a full matrix for the dense columns, and for the sparse ones a diagonal D plus the exact
contribution U'U of the most shown items. Such an item ties all its features together, which a
diagonal cannot see. Woodbury: (D + U'U)^-1 = D^-1 - D^-1 U' (I + U D^-1 U')^-1 U D^-1.
"""

import numpy as np
from scipy import sparse

from adrank.core.mapped import release_mapped
from adrank.core.ragged import run_sums
from adrank.core.threads import thread_map
from adrank.learn.design import Design, Shard
from adrank.learn.losses import Curvature, Loss, bend
from adrank.learn.passes import scatter_squares

HEAVY_ITEMS = 400
SAMPLE_ROWS = 20_000


class Preconditioner:
    def __init__(
        self, design: Design, loss: Loss, states: list[Curvature], C: float, penalty: np.ndarray
    ) -> None:
        shards, items, width = design
        self.dense_width = len(shards[0].dense)
        sampled = min(1.0, SAMPLE_ROWS / sum(len(shard.item) for shard in shards))
        grams = thread_map(lambda pair: _dense_gram(loss, *pair, sampled), zip(shards, states, strict=True))
        gram = C * np.sum(grams, axis=0)
        # The small ridge keeps collinear columns invertible.
        self.dense_inverse = np.linalg.inv(
            gram + np.diag(penalty[: self.dense_width] + 1e-6 * gram.diagonal())
        )

        diagonal, by_item = np.zeros(width), np.zeros(items.rows)
        for shard, state in zip(shards, states, strict=True):
            scatter_squares(shard.by_row, state.diagonal, diagonal)
            by_item += np.bincount(shard.item, state.diagonal, items.rows)
            if loss.points:
                scatter_squares(shard.by_request, run_sums(shard.offsets, state.points), diagonal)
            release_mapped()
        heavy = np.argsort(-by_item, kind="stable")[:HEAVY_ITEMS]
        offsets, columns, values = items.take(heavy)
        self.heavy = sparse.csr_array((values, columns, offsets), (len(heavy), width), dtype=float)
        self.heavy = sparse.diags_array(np.sqrt(C * by_item[heavy])) @ self.heavy
        by_item[heavy] = 0
        scatter_squares(items, by_item, diagonal)
        self.inverse = 1 / (penalty + C * diagonal)
        scaled = self.heavy.copy()
        scaled.data *= self.inverse[scaled.indices]
        self.spread = scaled.T
        self.core = np.linalg.inv(np.eye(len(heavy)) + (self.heavy @ self.spread).toarray())

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        solved = self.inverse * residual
        solved -= self.spread @ (self.core @ (self.heavy @ solved))
        solved[: self.dense_width] = self.dense_inverse @ residual[: self.dense_width]
        return solved


def _dense_gram(loss: Loss, shard: Shard, state: Curvature, sampled: float) -> np.ndarray:
    """The Hessian of the dense columns, estimated from the shard's first requests."""
    requests = int(np.ceil(sampled * (len(shard.offsets) - 1)))
    rows = int(shard.offsets[requests])
    columns = shard.dense[:, :rows].astype(float)
    bent = np.empty_like(columns)
    for column, out in zip(columns, bent, strict=True):
        bend(loss, shard, state, 0, requests, column, out)
    return columns @ bent.T * (len(shard.item) / max(rows, 1))

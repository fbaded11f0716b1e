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
from adrank.learn.losses import Curvature, Loss, hessian_product
from adrank.learn.passes import scatter_squares

# The number of items in U.
HEAVY_ITEMS = 400
# The dense columns' Hessian is estimated from about this many rows.
SAMPLE_ROWS = 20_000


class Preconditioner:
    """Multiplies a vector by the inverse of the stand-in, when it is called."""

    def __init__(
        self, design: Design, loss: Loss, states: list[Curvature], C: float, penalty: np.ndarray
    ) -> None:
        self.dense_width = len(design.shards[0].dense)
        dense_hessian = C * _dense_hessian(design, loss, states)
        # The small ridge keeps collinear columns invertible.
        ridge = penalty[: self.dense_width] + 1e-6 * dense_hessian.diagonal()
        self.dense_inverse = np.linalg.inv(dense_hessian + np.diag(ridge))

        diagonal, by_item = _sparse_curvature(design, loss, states)
        heavy = np.argsort(-by_item, kind="stable")[:HEAVY_ITEMS]
        offsets, columns, values = design.items.take(heavy)
        heavy_features = sparse.csr_array((values, columns, offsets), (len(heavy), design.width), dtype=float)
        self.low_rank = sparse.diags_array(np.sqrt(C * by_item[heavy])) @ heavy_features  # U

        # Only the other items go into the diagonal.
        by_item[heavy] = 0
        scatter_squares(design.items, by_item, diagonal)
        self.diagonal_inverse = 1 / (penalty + C * diagonal)  # D^-1

        scaled = self.low_rank.copy()
        scaled.data *= self.diagonal_inverse[scaled.indices]
        self.scaled_transpose = scaled.T  # D^-1 U'
        capacitance = np.eye(len(heavy)) + (self.low_rank @ self.scaled_transpose).toarray()
        self.capacitance_inverse = np.linalg.inv(capacitance)  # (I + U D^-1 U')^-1

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        solved = self.diagonal_inverse * residual
        solved -= self.scaled_transpose @ (self.capacitance_inverse @ (self.low_rank @ solved))
        solved[: self.dense_width] = self.dense_inverse @ residual[: self.dense_width]
        return solved


def _sparse_curvature(design: Design, loss: Loss, states: list[Curvature]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the Hessian's diagonal for the rows' and requests' features, and each item's curvature."""
    diagonal = np.zeros(design.width)
    by_item = np.zeros(design.items.rows)
    for shard, state in zip(design.shards, states, strict=True):
        scatter_squares(shard.by_row, state.diagonal, diagonal)
        by_item += np.bincount(shard.item, state.diagonal, design.items.rows)
        if loss.points:
            scatter_squares(shard.by_request, run_sums(shard.offsets, state.points), diagonal)
        release_mapped()
    return diagonal, by_item


def _dense_hessian(design: Design, loss: Loss, states: list[Curvature]) -> np.ndarray:
    """Estimates the loss's Hessian in the dense columns from each shard's first requests."""
    sampled_share = min(1.0, SAMPLE_ROWS / sum(len(shard.item) for shard in design.shards))

    def estimate(shard_and_state: tuple[Shard, Curvature]) -> np.ndarray:
        shard, state = shard_and_state
        requests = int(np.ceil(sampled_share * (len(shard.offsets) - 1)))
        rows = int(shard.offsets[requests])
        columns = shard.dense[:, :rows].astype(float)
        products = np.empty_like(columns)
        for column, product in zip(columns, products, strict=True):
            hessian_product(loss, shard, state, 0, requests, column, product)
        return columns @ products.T * (len(shard.item) / max(rows, 1))

    return np.sum(thread_map(estimate, zip(design.shards, states, strict=True)), axis=0)

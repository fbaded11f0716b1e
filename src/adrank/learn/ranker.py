"""The pairwise ranker alone, for people who bring their own features."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from adrank.core.errors import InputError
from adrank.core.kernels import kernel
from adrank.core.ragged import INDEX, Sparse, group_by, take_runs
from adrank.core.threads import thread_map
from adrank.learn.design import SHARD_ROWS, Design, Shard
from adrank.learn.losses import MARGINS, Loss
from adrank.learn.newton import minimise
from adrank.learn.objective import Objective

# The preconditioner inverts a matrix of this size.
MAX_DENSE_COLUMNS = 1024
# A column this full is cheaper to keep dense.
DENSE_SHARE = 0.2


class PairwiseRanker(BaseEstimator):
    """A linear ranker: minimises ½ w·w + C Σ loss(w·(x_i - x_j)) over rows of a group with y_i > y_j.

    `loss` is "squared_hinge", "logistic" or "smooth_hinge". Fitting ends when a Newton step gains less
    than `tol` times the objective.
    """

    def __init__(self, C: float = 1.0, *, loss: str = "squared_hinge", tol: float | None = None) -> None:
        self.C = C
        self.loss = loss
        self.tol = tol

    def fit(self, X: Any, y: Any, groups: Any, items: Any = None, item_features: Any = None) -> Self:
        """Learns the weights. Row i is `X[i]` followed by `item_features[items[i]]`, as is `coef_`."""
        if self.loss not in MARGINS:
            raise InputError(f"loss is {self.loss!r}. Choose one of {', '.join(MARGINS)}.")
        if not 0 < self.C < np.inf:
            raise InputError(f"C is {self.C}. It must be a positive number.")
        X, item, item_features = _checked_features(X, items, item_features)
        labels = _finite("y", _per_row("y", y, X).astype(float))
        _, grades = np.unique(labels, return_inverse=True)
        design, column_order = _design(X, grades, _per_row("groups", groups, X), item, item_features)
        objective = Objective(design, Loss(pairs=MARGINS[self.loss]), self.C)
        if not any(len(state.winners) for state in objective.states):
            raise InputError(
                "No group holds two rows with different labels, so there is no pair to learn from."
            )
        tolerance = self.tol
        if tolerance is None:
            # Small problems are solved to the last digits, which costs them milliseconds.
            tolerance = 1e-11 if X.shape[0] < 50_000 else 1e-4
        solution = minimise(objective, np.zeros(design.width), tolerance)
        self.coef_ = np.empty(design.width)
        self.coef_[column_order] = solution.weights
        self.objective_ = solution.value
        self.n_iter_ = solution.passes
        self.converged_ = solution.converged
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X: Any, items: Any = None, item_features: Any = None) -> np.ndarray:
        """Returns a score for each row. Within a group, a higher score ranks first."""
        if not hasattr(self, "coef_"):
            raise InputError("This ranker is not fitted. Call fit first.")
        X, item, item_features = _checked_features(X, items, item_features)
        row_width = X.shape[1]
        item_width = item_features.shape[1]
        if row_width + item_width != len(self.coef_):
            raise InputError(
                f"X and item_features have {row_width} + {item_width} columns, but the ranker was fitted "
                f"on {len(self.coef_)}. Pass the same columns as to fit."
            )
        item_scores = item_features @ self.coef_[row_width:]
        return _finite("X", X @ self.coef_[:row_width] + item_scores[item])

    decision_function = predict


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN, infinity or a value too large for float32. Fill or scale it.")
    return values


def _per_row(name: str, values: Any, X: Any) -> np.ndarray:
    values = np.asarray(values)
    if values.shape != X.shape[:1]:
        raise InputError(
            f"{name} has shape {values.shape}, but X has {X.shape[0]} rows. Give one value a row."
        )
    return values


def _matrix(name: str, values: Any) -> Any:
    """Returns `values` as a dense array or a CSR array of floats."""
    matrix = sparse.csr_array(values) if sparse.issparse(values) else np.asarray(values)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} has shape {matrix.shape} and type {matrix.dtype}. Give a 2-D table of numbers."
        )
    return matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float32)


def _checked_features(X: Any, items: Any, item_features: Any) -> tuple[Any, np.ndarray, sparse.csr_array]:
    """Checks and converts the three arguments. Without items, all rows share one that has no features."""
    X = _matrix("X", X)
    if (items is None) != (item_features is None):
        raise InputError("items and item_features go together. Pass both or neither.")
    if items is None:
        return X, np.zeros(X.shape[0], INDEX), sparse.csr_array((1, 0))
    item_features = sparse.csr_array(_matrix("item_features", item_features))
    items = _per_row("items", items, X)
    if items.dtype.kind not in "iu" or ((items < 0) | (items >= item_features.shape[0])).any():
        raise InputError(
            f"items must be row numbers of item_features, from 0 to {item_features.shape[0] - 1}."
        )
    return X, items.astype(INDEX), item_features


def _design(
    X: Any, grades: np.ndarray, groups: np.ndarray, item: np.ndarray, item_features: sparse.csr_array
) -> tuple[Design, np.ndarray]:
    """Returns the design, and for each of its columns the caller's column."""
    if not X.shape[0]:
        raise InputError("X has no rows. Give at least one group with two rows.")
    if not sparse.issparse(X) and X.shape[1] > MAX_DENSE_COLUMNS:
        X = sparse.csr_array(X)
    dense_width, column_order = _dense_first(X)
    new_column = np.argsort(column_order).astype(INDEX)
    group_names, group = np.unique(groups, return_inverse=True)
    group_offsets, rows_by_group = group_by(group.astype(INDEX), len(group_names))

    def make_shard(span: tuple[int, int]) -> Shard:
        first, last = span
        offsets, taken = take_runs(group_offsets, np.arange(first, last))
        rows = rows_by_group[taken]
        if sparse.issparse(X):
            dense, *sparse_arrays = _split(X.indptr, X.indices, X.data, rows, new_column, dense_width)
            by_row = Sparse(*sparse_arrays)
        else:
            dense = np.ascontiguousarray(X[rows].T, np.float32)
            by_row = Sparse.empty(len(rows))
        _finite("X", dense)
        _finite("X", by_row.values)
        return Shard(
            offsets=offsets,
            dense=dense,
            by_row=by_row,
            by_request=Sparse.empty(last - first),
            item=item[rows],
            label=grades[rows].astype(np.float32),
            weight=np.ones(len(rows), np.float32),
        )

    first_groups = np.searchsorted(group_offsets, np.arange(0, len(item), SHARD_ROWS))
    cuts = np.unique(np.append(first_groups, len(group_names)))
    items = Sparse(
        offsets=item_features.indptr.astype(INDEX),
        columns=(item_features.indices + X.shape[1]).astype(INDEX),
        values=_finite("item_features", item_features.data.astype(np.float32)),
    )
    width = X.shape[1] + item_features.shape[1]
    design = Design(shards=thread_map(make_shard, pairwise(cuts)), items=items, width=width)
    return design, np.append(column_order, np.arange(X.shape[1], width))


def _dense_first(X: Any) -> tuple[int, np.ndarray]:
    """Returns how many columns to keep dense, and an order of the columns that puts those first."""
    if not sparse.issparse(X):
        return X.shape[1], np.arange(X.shape[1])
    sample = X[:: max(1, X.shape[0] // 20_000)]
    filled = np.bincount(sample.indices, minlength=X.shape[1])
    # Frequent columns side by side share cache lines.
    order = np.argsort(-filled, kind="stable")
    full_columns = int((filled >= DENSE_SHARE * sample.shape[0]).sum())
    return min(full_columns, MAX_DENSE_COLUMNS), order


@kernel
def _split(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    new_column: np.ndarray,
    dense_width: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Splits chosen rows of a CSR matrix into dense columns, and the offsets, columns and values left."""
    dense = np.zeros((dense_width, len(rows)), np.float32)
    capacity = 0
    for row in rows:
        capacity += indptr[row + 1] - indptr[row]
    offsets = np.zeros(len(rows) + 1, np.uint32)
    columns = np.empty(capacity, np.uint32)
    values = np.empty(capacity, np.float32)
    kept = 0
    for new_row, row in enumerate(rows):
        for i in range(indptr[row], indptr[row + 1]):
            column = new_column[indices[i]]
            if column < dense_width:
                dense[column, new_row] += data[i]
            else:
                columns[kept] = column
                values[kept] = data[i]
                kept += 1
        offsets[new_row + 1] = kept
    return dense, offsets, columns[:kept], values[:kept]

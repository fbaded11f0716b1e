"""The pairwise ranker alone, for people who bring their own features."""

import inspect
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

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


class PairwiseRanker:
    """A linear ranker: minimises ½ w·w + C Σ loss(w·(x_i - x_j)) over rows of a group with y_i > y_j.

    `loss` is "squared_hinge", "logistic" or "smooth_hinge". Fitting ends when a Newton step gains less
    than `tol` times the objective.
    """

    def __init__(self, C: float = 1.0, *, loss: str = "squared_hinge", tol: float | None = None) -> None:
        self.C, self.loss, self.tol = C, loss, tol

    def fit(self, X: Any, y: Any, groups: Any, items: Any = None, item_features: Any = None) -> Self:
        """Row i is `X[i]` followed by `item_features[items[i]]`, and `coef_` is in that order."""
        if self.loss not in MARGINS:
            raise InputError(f"loss is {self.loss!r}. Choose one of {', '.join(MARGINS)}.")
        if not 0 < self.C < np.inf:
            raise InputError(f"C is {self.C}. It must be a positive number.")
        X, item, item_features = _checked_features(X, items, item_features)
        grades = np.unique(_finite("y", _per_row("y", y, X).astype(float)), return_inverse=True)[1]
        design, order = _design(X, grades, _per_row("groups", groups, X), item, item_features)
        objective = Objective(design, Loss(pairs=MARGINS[self.loss]), self.C)
        if not any(len(state.winners) for state in objective.states):
            raise InputError(
                "No group holds two rows with different labels, so there is no pair to learn from."
            )
        # Small problems are solved to the last digits, which costs them milliseconds.
        default = 1e-11 if X.shape[0] < 50_000 else 1e-4
        solution = minimise(objective, np.zeros(design.width), default if self.tol is None else self.tol)
        self.coef_ = np.empty(design.width)
        self.coef_[order] = solution.weights
        self.objective_, self.n_iter_, self.converged_ = solution[1:]
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X: Any, items: Any = None, item_features: Any = None) -> np.ndarray:
        """Scores; within a group, higher ranks first."""
        if not hasattr(self, "coef_"):
            raise InputError("This ranker is not fitted. Call fit first.")
        X, item, item_features = _checked_features(X, items, item_features)
        widths = X.shape[1], item_features.shape[1]
        if sum(widths) != len(self.coef_):
            raise InputError(
                f"X and item_features have {widths[0]} + {widths[1]} columns, but the ranker was fitted "
                f"on {len(self.coef_)}. Pass the same columns as to fit."
            )
        scores = X @ self.coef_[: widths[0]] + (item_features @ self.coef_[widths[0] :])[item]
        return _finite("X", scores)

    decision_function = predict

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(
                f"Unknown parameter {min(unknown)!r}. Choose from {', '.join(self.get_params())}."
            )
        vars(self).update(params)
        return self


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
    matrix = sparse.csr_array(values) if sparse.issparse(values) else np.asarray(values)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} has shape {matrix.shape} and type {matrix.dtype}. Give a 2-D table of numbers."
        )
    return matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float32)


def _checked_features(X: Any, items: Any, item_features: Any) -> tuple[Any, np.ndarray, sparse.csr_array]:
    X = _matrix("X", X)
    if (items is None) != (item_features is None):
        raise InputError("items and item_features go together. Pass both or neither.")
    if items is None:
        return X, np.zeros(X.shape[0], INDEX), sparse.csr_array((1, 0))
    item_features, items = (
        sparse.csr_array(_matrix("item_features", item_features)),
        _per_row("items", items, X),
    )
    if items.dtype.kind not in "iu" or ((items < 0) | (items >= item_features.shape[0])).any():
        raise InputError(
            f"items must be row numbers of item_features, from 0 to {item_features.shape[0] - 1}."
        )
    return X, items.astype(INDEX), item_features


def _design(
    X: Any, grades: np.ndarray, groups: np.ndarray, item: np.ndarray, item_features: sparse.csr_array
) -> tuple[Design, np.ndarray]:
    """The design, and for each of its columns the caller's column."""
    if not X.shape[0]:
        raise InputError("X has no rows. Give at least one group with two rows.")
    if not sparse.issparse(X) and X.shape[1] > MAX_DENSE_COLUMNS:
        X = sparse.csr_array(X)
    dense_width, order = _dense_first(X)
    place = np.argsort(order).astype(INDEX)
    names, group = np.unique(groups, return_inverse=True)
    offsets, by_group = group_by(group.astype(INDEX), len(names))

    def shard(span: tuple[int, int]) -> Shard:
        own_offsets, taken = take_runs(offsets, np.arange(*span))
        rows = by_group[taken]
        if sparse.issparse(X):
            dense, *rest = _split(X.indptr, X.indices, X.data, rows, place, dense_width)
            by_row = Sparse(*rest)
        else:
            dense, by_row = np.ascontiguousarray(X[rows].T, np.float32), Sparse.empty(len(rows))
        _finite("X", dense)
        _finite("X", by_row.values)
        label, weight = grades[rows].astype(np.float32), np.ones(len(rows), np.float32)
        return Shard(own_offsets, dense, by_row, Sparse.empty(span[1] - span[0]), item[rows], label, weight)

    cuts = np.unique(np.append(np.searchsorted(offsets, np.arange(0, len(item), SHARD_ROWS)), len(names)))
    items = Sparse(
        item_features.indptr.astype(INDEX),
        (item_features.indices + X.shape[1]).astype(INDEX),
        _finite("item_features", item_features.data.astype(np.float32)),
    )
    width = X.shape[1] + item_features.shape[1]
    return Design(thread_map(shard, pairwise(cuts)), items, width), np.append(
        order, np.arange(X.shape[1], width)
    )


def _dense_first(X: Any) -> tuple[int, np.ndarray]:
    if not sparse.issparse(X):
        return X.shape[1], np.arange(X.shape[1])
    sample = X[:: max(1, X.shape[0] // 20_000)]
    filled = np.bincount(sample.indices, minlength=X.shape[1])
    # Frequent columns side by side share cache lines.
    order = np.argsort(-filled, kind="stable")
    return min(int((filled >= DENSE_SHARE * sample.shape[0]).sum()), MAX_DENSE_COLUMNS), order


@kernel
def _split(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    place: np.ndarray,
    dense_width: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Chosen rows of a CSR matrix, as dense columns and a sparse rest."""
    dense = np.zeros((dense_width, len(rows)), np.float32)
    most = 0
    for row in rows:
        most += indptr[row + 1] - indptr[row]
    offsets, columns, values = (
        np.zeros(len(rows) + 1, np.uint32),
        np.empty(most, np.uint32),
        np.empty(most, np.float32),
    )
    kept = 0
    for own, row in enumerate(rows):
        for at in range(indptr[row], indptr[row + 1]):
            column = place[indices[at]]
            if column < dense_width:
                dense[column, own] += data[at]
            else:
                columns[kept], values[kept] = column, data[at]
                kept += 1
        offsets[own + 1] = kept
    return dense, offsets, columns[:kept], values[:kept]

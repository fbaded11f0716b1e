"""A weighted sum that gives a row the same result in any batch, which BLAS does not promise."""

import numpy as np

from adrank.core.kernels import kernel


@kernel
def weighted_sum(weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Sums the first `len(weights)` of `columns`, which has the shape (columns, rows)."""
    total = np.zeros(columns.shape[1])
    for column in range(len(weights)):
        for row in range(len(total)):
            total[row] += weights[column] * columns[column, row]
    return total

"""One pass over a shard: score its rows, apply the loss, scatter back. No pair is ever built."""

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import Sparse
from adrank.learn.design import Shard
from adrank.learn.losses import Curvature, Loss, hessian_product, loss_and_gradient

# Requests at a time: few enough that their features are still in the cache on the way back.
BLOCK = 128


@kernel
def gather(matrix: Sparse, weights: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    """Sets out[first:last] = matrix[first:last] @ weights."""
    offsets, columns, values = matrix
    # Unsigned indices are faster, since numba does not check them for negative values.
    for row in range(np.uint32(first), np.uint32(last)):
        total = 0.0
        for i in range(offsets[row], offsets[row + np.uint32(1)]):
            total += weights[columns[i]] * values[i]
        out[row] = total


@kernel
def scatter(matrix: Sparse, coefficients: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    """Adds coefficients[first:last] @ matrix[first:last] to `out`."""
    offsets, columns, values = matrix
    for row in range(np.uint32(first), np.uint32(last)):
        coefficient = coefficients[row]
        if coefficient != 0:
            for i in range(offsets[row], offsets[row + np.uint32(1)]):
                out[columns[i]] += coefficient * values[i]


@kernel
def scatter_squares(matrix: Sparse, coefficients: np.ndarray, out: np.ndarray) -> None:
    """Adds coefficients @ matrix² to `out`, where each value is squared on its own."""
    offsets, columns, values = matrix
    for row in range(len(coefficients)):
        for i in range(offsets[row], offsets[row + 1]):
            out[columns[i]] += coefficients[row] * values[i] * values[i]


@kernel
def forward(
    shard: Shard, weights: np.ndarray, item_scores: np.ndarray, first: int, last: int, out: np.ndarray
) -> None:
    """Writes the scores of the rows of requests first..last to `out`."""
    start = signed(shard.offsets[first])
    stop = signed(shard.offsets[last])
    gather(shard.by_row, weights, start, stop, out)

    scores = out[start:stop]
    item = shard.item[start:stop]
    for row in range(len(scores)):
        scores[row] += item_scores[item[row]]

    for column in range(len(shard.dense)):
        dense_values = shard.dense[column, start:stop]
        weight = weights[column]
        for row in range(len(scores)):
            scores[row] += weight * dense_values[row]

    offsets, columns, values = shard.by_request
    if len(columns):
        for request in range(first, last):
            total = 0.0
            for i in range(offsets[request], offsets[request + 1]):
                total += weights[columns[i]] * values[i]
            for row in range(shard.offsets[request], shard.offsets[request + 1]):
                out[row] += total


@kernel
def backward(
    shard: Shard, coefficients: np.ndarray, first: int, last: int, out: np.ndarray, by_item: np.ndarray
) -> None:
    """Applies the transpose of `forward`. The items' part stays as one coefficient an item."""
    start = signed(shard.offsets[first])
    stop = signed(shard.offsets[last])
    scatter(shard.by_row, coefficients, start, stop, out)

    block = coefficients[start:stop]
    item = shard.item[start:stop]
    if len(by_item) > 1:
        for row in range(len(block)):
            by_item[item[row]] += block[row]
    elif len(by_item) == 1:
        # A sum is faster than adding to the same element row by row.
        by_item[0] += block.sum()

    for column in range(len(shard.dense)):
        dense_values = shard.dense[column, start:stop]
        total = 0.0
        for row in range(len(block)):
            total += block[row] * dense_values[row]
        out[column] += total

    offsets, columns, values = shard.by_request
    if len(columns):
        for request in range(first, last):
            total = 0.0
            for row in range(shard.offsets[request], shard.offsets[request + 1]):
                total += coefficients[row]
            for i in range(offsets[request], offsets[request + 1]):
                out[columns[i]] += total * values[i]


@kernel
def sweep(
    loss: Loss,
    shard: Shard,
    state: Curvature,
    hessian: bool,
    vector: np.ndarray,
    item_scores: np.ndarray,
    out: np.ndarray,
    by_item: np.ndarray,
) -> float:
    """Adds the gradient at `vector` and returns the loss, or adds the Hessian's product with `vector`."""
    requests = len(shard.offsets) - 1
    total = 0.0
    coefficients = np.empty(len(shard.label))
    scores = np.empty(len(shard.label)) if hessian else state.scores
    for first in range(0, requests, BLOCK):
        last = min(first + BLOCK, requests)
        forward(shard, vector, item_scores, first, last, scores)
        if hessian:
            hessian_product(loss, shard, state, first, last, scores, coefficients)
        else:
            total += loss_and_gradient(loss, shard, state, first, last, coefficients)
        backward(shard, coefficients, first, last, out, by_item)
    return total

"""One pass over a shard: score its rows, apply the loss, scatter back. No pair is ever built."""

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import Sparse
from adrank.learn.design import Shard
from adrank.learn.losses import Curvature, Loss, bend, slopes

# Requests at a time: few enough that their features are still in the cache on the way back.
BLOCK = 128


@kernel
def gather(matrix: Sparse, weights: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    """out[first:last] = matrix[first:last] @ weights"""
    offsets, columns, values = matrix
    for row in range(np.uint32(first), np.uint32(last)):
        total = 0.0
        for at in range(offsets[row], offsets[row + np.uint32(1)]):
            total += weights[columns[at]] * values[at]
        out[row] = total


@kernel
def scatter(matrix: Sparse, coefficients: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    """out += coefficients[first:last] @ matrix[first:last]"""
    offsets, columns, values = matrix
    for row in range(np.uint32(first), np.uint32(last)):
        coefficient = coefficients[row]
        if coefficient != 0:
            for at in range(offsets[row], offsets[row + np.uint32(1)]):
                out[columns[at]] += coefficient * values[at]


@kernel
def forward(
    shard: Shard, weights: np.ndarray, item_scores: np.ndarray, first: int, last: int, out: np.ndarray
) -> None:
    """`out` gets the scores of the rows of requests first..last."""
    start, stop = signed(shard.offsets[first]), signed(shard.offsets[last])
    gather(shard.by_row, weights, start, stop, out)
    scores, item = out[start:stop], shard.item[start:stop]
    for row in range(len(scores)):
        scores[row] += item_scores[item[row]]
    for column in range(len(shard.dense)):
        values, weight = shard.dense[column, start:stop], weights[column]
        for row in range(len(scores)):
            scores[row] += weight * values[row]
    offsets, columns, values = shard.by_request
    for request in range(first, last if len(columns) else first):
        total = 0.0
        for at in range(offsets[request], offsets[request + 1]):
            total += weights[columns[at]] * values[at]
        for row in range(shard.offsets[request], shard.offsets[request + 1]):
            out[row] += total


@kernel
def backward(
    shard: Shard, coefficients: np.ndarray, first: int, last: int, out: np.ndarray, by_item: np.ndarray
) -> None:
    """The transpose of `forward`. The items' part stays as one coefficient an item."""
    start, stop = signed(shard.offsets[first]), signed(shard.offsets[last])
    scatter(shard.by_row, coefficients, start, stop, out)
    own, item = coefficients[start:stop], shard.item[start:stop]
    for row in range(len(own) if len(by_item) > 1 else 0):
        by_item[item[row]] += own[row]
    if len(by_item) == 1:
        by_item[0] += own.sum()
    for column in range(len(shard.dense)):
        values, total = shard.dense[column, start:stop], 0.0
        for row in range(len(own)):
            total += own[row] * values[row]
        out[column] += total
    offsets, columns, values = shard.by_request
    for request in range(first, last if len(columns) else first):
        total = 0.0
        for row in range(shard.offsets[request], shard.offsets[request + 1]):
            total += coefficients[row]
        for at in range(offsets[request], offsets[request + 1]):
            out[columns[at]] += total * values[at]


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
    requests, total = len(shard.offsets) - 1, 0.0
    coefficients = np.empty(len(shard.label))
    scores = np.empty(len(shard.label)) if hessian else state.scores
    for first in range(0, requests, BLOCK):
        last = min(first + BLOCK, requests)
        forward(shard, vector, item_scores, first, last, scores)
        if hessian:
            bend(loss, shard, state, first, last, scores, coefficients)
        else:
            total += slopes(loss, shard, state, first, last, coefficients)
        backward(shard, coefficients, first, last, out, by_item)
    return total


@kernel
def scatter_squares(matrix: Sparse, coefficients: np.ndarray, out: np.ndarray) -> None:
    offsets, columns, values = matrix
    for row in range(len(coefficients)):
        for at in range(offsets[row], offsets[row + 1]):
            out[columns[at]] += coefficients[row] * values[at] * values[at]

"""The losses, and their first and second derivatives in the scores of a request's rows.

With scores s, labels y, weights v and a margin function m, a request costs the sum of any of

    pairs    sum over y_i > y_j of  v_i m(s_i - s_j)
    points   sum of  v_i (y_i m(s_i) + (1 - y_i) m(-s_i))
    softmax  sum of  v_i y_i (log sum_j exp(s_j) - s_i)

The kernels work on the requests from `first` up to, but not including, `last`. Their inner loops
multiply by a comparison in place of branching on it, for speed.
"""

import math
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel
from adrank.learn.design import Shard

# The margin functions, as integers that kernels can take.
NONE = 0
SQUARED_HINGE = 1
LOGISTIC = 2
SMOOTH_HINGE = 3
MARGINS = {"squared_hinge": SQUARED_HINGE, "logistic": LOGISTIC, "smooth_hinge": SMOOTH_HINGE}


class Loss(NamedTuple):
    """Says which of the three terms a loss has. `pairs` and `points` each name a margin function."""

    pairs: int = NONE
    points: int = NONE
    softmax: bool = False

    @property
    def name(self) -> str:
        margin_names = {kind: name for name, kind in MARGINS.items()}
        terms = []
        if self.pairs:
            terms.append(f"{margin_names[self.pairs]} on pairs")
        if self.points:
            terms.append(f"{margin_names[self.points]} on rows")
        if self.softmax:
            terms.append("softmax")
        return " + ".join(terms)


@kernel
def _margin(kind: int, z: float) -> tuple[float, float, float]:
    """Returns m(z), m'(z) and m''(z)."""
    if kind == LOGISTIC:
        small = math.exp(-abs(z))  # This cannot overflow, as exp(-z) could.
        error_rate = (small if z > 0 else 1.0) / (1.0 + small)
        return math.log1p(small) + max(-z, 0.0), -error_rate, error_rate * (1.0 - error_rate)
    gap = max(1.0 - z, 0.0)
    if kind == SMOOTH_HINGE and gap > 1.0:
        return gap - 0.5, -1.0, 0.0
    scale = 0.5 if kind == SMOOTH_HINGE else 1.0
    return scale * gap * gap, -2.0 * scale * gap, 2.0 * scale * (gap > 0.0)


class Curvature(NamedTuple):
    """Holds what a gradient pass over one shard leaves for the Hessian products at the same point."""

    winners: np.ndarray  # uint32: rows that outrank another row of their request
    winner_offsets: np.ndarray  # uint32 (requests + 1), into winners
    scores: np.ndarray  # float64 (rows)
    points: np.ndarray  # float64 (rows): second derivative of the pointwise part
    share: np.ndarray  # float64 (rows): softmax of the scores
    diagonal: np.ndarray  # float64 (rows): second derivative of everything in the row's own score


def new_curvature(shard: Shard, loss: Loss) -> Curvature:
    """Finds a shard's winners, and allocates the arrays that a gradient pass fills."""
    rows = len(shard.label)
    winners, winner_offsets = _find_winners(shard.offsets, shard.label)
    return Curvature(
        winners=winners,
        winner_offsets=winner_offsets,
        scores=np.empty(rows),
        points=np.empty(rows if loss.points else 0),
        share=np.empty(rows if loss.softmax else 0),
        diagonal=np.empty(rows),
    )


@kernel
def _find_winners(offsets: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    winners = np.empty(len(label), np.uint32)
    winner_offsets = np.zeros(len(offsets), np.uint32)
    count = 0
    for request in range(len(offsets) - 1):
        lowest = np.inf
        for row in range(offsets[request], offsets[request + 1]):
            lowest = min(lowest, label[row])
        for row in range(offsets[request], offsets[request + 1]):
            # Branch-free for speed: every row is written, and the next one overwrites a loser.
            winners[count] = row
            count += label[row] > lowest
        winner_offsets[request + 1] = count
    return winners[:count].copy(), winner_offsets


@kernel
def loss_and_gradient(
    loss: Loss, shard: Shard, state: Curvature, first: int, last: int, out: np.ndarray
) -> float:
    """Returns the loss at `state.scores`, and writes its derivative in each row's score to `out`.

    It also fills in the rest of `state`.
    """
    offsets = shard.offsets
    label = shard.label
    weight = shard.weight
    scores = state.scores
    diagonal = state.diagonal
    total = 0.0
    for row in range(offsets[first], offsets[last]):
        out[row] = 0.0
        diagonal[row] = 0.0

    if loss.points:
        for row in range(offsets[first], offsets[last]):
            # A row is part click and part skip. Adding 0.0 gives both parts one type, as numba needs.
            for sign, part in ((1.0, 0.0 + label[row]), (-1.0, 1.0 - label[row])):
                if part > 0:
                    value, derivative, curvature = _margin(loss.points, sign * scores[row])
                    total += weight[row] * part * value
                    out[row] += weight[row] * part * derivative * sign
                    diagonal[row] += weight[row] * part * curvature
            state.points[row] = diagonal[row]

    if loss.pairs:
        for request in range(first, last):
            for index in range(state.winner_offsets[request], state.winner_offsets[request + 1]):
                winner = state.winners[index]
                winner_gradient = 0.0
                winner_curvature = 0.0
                for row in range(offsets[request], offsets[request + 1]):
                    value, derivative, curvature = _margin(loss.pairs, scores[winner] - scores[row])
                    pair_weight = weight[winner] * (label[row] < label[winner])
                    total += pair_weight * value
                    out[row] -= pair_weight * derivative
                    diagonal[row] += pair_weight * curvature
                    winner_gradient += pair_weight * derivative
                    winner_curvature += pair_weight * curvature
                out[winner] += winner_gradient
                diagonal[winner] += winner_curvature

    if loss.softmax:
        for request in range(first, last):
            rows = range(offsets[request], offsets[request + 1])
            top_score = -np.inf
            clicks = 0.0
            for row in rows:
                top_score = max(top_score, scores[row])
                clicks += weight[row] * label[row]
            if clicks == 0:
                continue
            normaliser = 0.0
            for row in rows:
                state.share[row] = math.exp(scores[row] - top_score)
                normaliser += state.share[row]
            total += clicks * (math.log(normaliser) + top_score)
            for row in rows:
                share = state.share[row] / normaliser
                state.share[row] = share
                total -= weight[row] * label[row] * scores[row]
                out[row] += clicks * share - weight[row] * label[row]
                diagonal[row] += clicks * share * (1.0 - share)
    return total


@kernel
def hessian_product(
    loss: Loss, shard: Shard, state: Curvature, first: int, last: int, vector: np.ndarray, out: np.ndarray
) -> None:
    """Writes to `out` the loss's Hessian in the scores, times `vector`, which has one value a row."""
    offsets = shard.offsets
    label = shard.label
    weight = shard.weight
    scores = state.scores
    for row in range(offsets[first], offsets[last]):
        out[row] = state.points[row] * vector[row] if loss.points else 0.0

    if loss.pairs:
        for request in range(first, last):
            for index in range(state.winner_offsets[request], state.winner_offsets[request + 1]):
                winner = state.winners[index]
                winner_product = 0.0
                for row in range(offsets[request], offsets[request + 1]):
                    pair_weight = weight[winner] * (label[row] < label[winner])
                    _, _, curvature = _margin(loss.pairs, scores[winner] - scores[row])
                    product = pair_weight * curvature * (vector[winner] - vector[row])
                    out[row] -= product
                    winner_product += product
                out[winner] += winner_product

    if loss.softmax:
        for request in range(first, last):
            rows = range(offsets[request], offsets[request + 1])
            clicks = 0.0
            for row in rows:
                clicks += weight[row] * label[row]
            if clicks == 0:
                continue
            mean = 0.0
            for row in rows:
                mean += state.share[row] * vector[row]
            for row in rows:
                out[row] += clicks * state.share[row] * (vector[row] - mean)

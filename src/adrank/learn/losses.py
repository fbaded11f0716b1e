"""Losses: the step of a pass that turns a request's scores into one coefficient a row.

With scores s, labels y, weights v and a margin function m, a request costs the sum of any of

    pairs    sum over y_i > y_j of  v_i m(s_i - s_j)
    points   sum of  v_i (y_i m(s_i) + (1 - y_i) m(-s_i))
    softmax  sum of  v_i y_i (log sum_j exp(s_j) - s_i)
"""

import math
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel
from adrank.learn.design import Shard

NONE, SQUARED_HINGE, LOGISTIC, SMOOTH_HINGE = range(4)
MARGINS = {"squared_hinge": SQUARED_HINGE, "logistic": LOGISTIC, "smooth_hinge": SMOOTH_HINGE}


class Loss(NamedTuple):
    pairs: int = NONE
    points: int = NONE
    softmax: bool = False

    @property
    def name(self) -> str:
        margins = {kind: name for name, kind in MARGINS.items()}
        parts = [
            f"{margins[kind]} on {what}"
            for kind, what in ((self.pairs, "pairs"), (self.points, "rows"))
            if kind
        ]
        return " + ".join(parts + ["softmax"] * self.softmax)


@kernel
def _margin(kind: int, z: float) -> tuple[float, float, float]:
    """m(z), m'(z) and m''(z)."""
    if kind == LOGISTIC:
        small = math.exp(-abs(z))
        wrong = (small if z > 0 else 1.0) / (1.0 + small)
        return math.log1p(small) + max(-z, 0.0), -wrong, wrong * (1.0 - wrong)
    gap = max(1.0 - z, 0.0)
    if kind == SMOOTH_HINGE and gap > 1.0:
        return gap - 0.5, -1.0, 0.0
    half = 0.5 if kind == SMOOTH_HINGE else 1.0
    return half * gap * gap, -2.0 * half * gap, 2.0 * half * (gap > 0.0)


class Curvature(NamedTuple):
    """What a gradient pass leaves for the Hessian products at the same point, for one shard."""

    winners: np.ndarray  # uint32: rows that outrank another row of their request
    winner_offsets: np.ndarray  # uint32 (requests + 1), into winners
    scores: np.ndarray  # float64 (rows)
    points: np.ndarray  # float64 (rows): second derivative of the pointwise part
    share: np.ndarray  # float64 (rows): softmax of the scores
    diagonal: np.ndarray  # float64 (rows): second derivative of everything in the row's own score


def new_curvature(shard: Shard, loss: Loss) -> Curvature:
    rows = len(shard.label)
    return Curvature(
        *_find_winners(shard.offsets, shard.label),
        np.empty(rows),
        np.empty(rows if loss.points else 0),
        np.empty(rows if loss.softmax else 0),
        np.empty(rows),
    )


@kernel
def _find_winners(offsets: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    winners = np.empty(len(label), np.uint32)
    winner_offsets = np.zeros(len(offsets), np.uint32)
    found = 0
    for request in range(len(offsets) - 1):
        lowest = np.inf
        for row in range(offsets[request], offsets[request + 1]):
            lowest = min(lowest, label[row])
        for row in range(offsets[request], offsets[request + 1]):
            winners[found] = row
            found += label[row] > lowest
        winner_offsets[request + 1] = found
    return winners[:found].copy(), winner_offsets


@kernel
def slopes(loss: Loss, shard: Shard, state: Curvature, first: int, last: int, out: np.ndarray) -> float:
    """The loss of requests first..last at `state.scores`. `out` gets its derivative in each row's score."""
    offsets, label, weight, scores, diagonal = (
        shard.offsets,
        shard.label,
        shard.weight,
        state.scores,
        state.diagonal,
    )
    total = 0.0
    for row in range(offsets[first], offsets[last]):
        out[row] = diagonal[row] = 0.0
    if loss.points:
        for row in range(offsets[first], offsets[last]):
            for sign, part in ((1.0, 0.0 + label[row]), (-1.0, 1.0 - label[row])):
                if part > 0:
                    value, slope, bend = _margin(loss.points, sign * scores[row])
                    total += weight[row] * part * value
                    out[row] += weight[row] * part * slope * sign
                    diagonal[row] += weight[row] * part * bend
            state.points[row] = diagonal[row]
    for request in range(first, last if loss.pairs else first):
        for at in range(state.winner_offsets[request], state.winner_offsets[request + 1]):
            winner = state.winners[at]
            pull = stiffness = 0.0
            for row in range(offsets[request], offsets[request + 1]):
                value, slope, bend = _margin(loss.pairs, scores[winner] - scores[row])
                counts = weight[winner] * (label[row] < label[winner])
                total += counts * value
                out[row] -= counts * slope
                diagonal[row] += counts * bend
                pull += counts * slope
                stiffness += counts * bend
            out[winner] += pull
            diagonal[winner] += stiffness
    for request in range(first, last if loss.softmax else first):
        rows = range(offsets[request], offsets[request + 1])
        top, clicks, mass = -np.inf, 0.0, 0.0
        for row in rows:
            top = max(top, scores[row])
            clicks += weight[row] * label[row]
        if clicks == 0:
            continue
        for row in rows:
            state.share[row] = math.exp(scores[row] - top)
            mass += state.share[row]
        total += clicks * (math.log(mass) + top)
        for row in rows:
            share = state.share[row] = state.share[row] / mass
            total -= weight[row] * label[row] * scores[row]
            out[row] += clicks * share - weight[row] * label[row]
            diagonal[row] += clicks * share * (1.0 - share)
    return total


@kernel
def bend(
    loss: Loss, shard: Shard, state: Curvature, first: int, last: int, change: np.ndarray, out: np.ndarray
) -> None:
    """`out` gets the loss's Hessian in the scores of requests first..last, times `change`."""
    offsets, label, weight, scores = shard.offsets, shard.label, shard.weight, state.scores
    for row in range(offsets[first], offsets[last]):
        out[row] = state.points[row] * change[row] if loss.points else 0.0
    for request in range(first, last if loss.pairs else first):
        for at in range(state.winner_offsets[request], state.winner_offsets[request + 1]):
            winner = state.winners[at]
            pull = 0.0
            for row in range(offsets[request], offsets[request + 1]):
                counts = weight[winner] * (label[row] < label[winner])
                stiffness = _margin(loss.pairs, scores[winner] - scores[row])[2]
                force = counts * stiffness * (change[winner] - change[row])
                out[row] -= force
                pull += force
            out[winner] += pull
    for request in range(first, last if loss.softmax else first):
        rows = range(offsets[request], offsets[request + 1])
        clicks = mean = 0.0
        for row in rows:
            clicks += weight[row] * label[row]
        if clicks == 0:
            continue
        for row in rows:
            mean += state.share[row] * change[row]
        for row in rows:
            out[row] += clicks * state.share[row] * (change[row] - mean)

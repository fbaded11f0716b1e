"""The paper's way from a ranker's score to a click rate: sigmoid(a x score - b).

Here `a` is called the slope, and `-b` the level.
"""

import numpy as np

from adrank.core.batch import Batch
from adrank.learn.boosting import TreeRows
from adrank.metrics.clicks import MICRO_LOG_LOSS, logit, micro_by_request, sigmoid

# The search for the slope looks at about this many rows.
SEARCHED_ROWS = 50_000
LOG_SLOPE_GRID = np.arange(-1.5, 2.6, 0.5)
MAX_NEWTON_STEPS = 50
LEVEL_TOLERANCE = 1e-4


def matching_level(logits: np.ndarray, batch: Batch | TreeRows) -> float:
    """Returns what to add to the logits so that they predict as many clicks as there were."""
    impressions = batch.weight.sum(dtype=float)
    clicks = np.clip(batch.clicks.sum(), 0.5, max(impressions - 0.5, 0.5))
    level = logit(clicks / max(impressions, 1)) - float(logits.mean())

    # For speed, rows with nearly the same logit act as one.
    bins_per_logit = min(500, 1e5 / (np.ptp(logits) or 1))
    bins = ((logits - logits.min()) * bins_per_logit).astype(np.int64)
    bin_weights = np.bincount(bins, batch.weight)
    bin_logits = np.bincount(bins, batch.weight * logits) / np.maximum(bin_weights, 1e-12)

    for _ in range(MAX_NEWTON_STEPS):
        ctr = sigmoid(bin_logits + level)
        expected = bin_weights * ctr
        derivative = max((expected * (1 - ctr)).sum(), 1e-12)
        step = np.clip((clicks - expected.sum()) / derivative, -1, 1)
        level += step
        if abs(step) < LEVEL_TOLERANCE:
            break
    return level


def micro_log_losses(logits: np.ndarray, batch: Batch) -> np.ndarray:
    """Returns each request's microLogLoss, once the level of the logits matches the clicks."""
    ctr = sigmoid(logits + matching_level(logits, batch))
    return micro_by_request(batch, ctr)[MICRO_LOG_LOSS]


def search_slope(logits: np.ndarray, batch: Batch) -> float:
    """Returns the slope with the lowest microLogLoss, from a parabola through a grid's best three points."""
    searched = batch.paired()
    rows_so_far = np.cumsum(searched * np.diff(batch.offsets))
    searched[np.searchsorted(rows_so_far, SEARCHED_ROWS) + 1 :] = False
    if not searched.any():
        return 1.0
    level = matching_level(logits, batch) + logits.mean()
    centred = (logits - logits.mean())[batch.spread(searched)]
    sample = batch.take(np.flatnonzero(searched))

    def cost(log_slope: float) -> float:
        ctr = sigmoid(np.exp(log_slope) * centred + level)
        return micro_by_request(sample, ctr)[MICRO_LOG_LOSS].mean()

    costs = np.array([cost(log_slope) for log_slope in LOG_SLOPE_GRID])
    best = int(np.clip(costs.argmin(), 1, len(costs) - 2))
    around_best = slice(best - 1, best + 2)
    quadratic, linear, _ = np.polyfit(LOG_SLOPE_GRID[around_best], costs[around_best], 2)
    if quadratic > 1e-12:
        vertex = -linear / (2 * quadratic)
        return float(np.exp(np.clip(vertex, LOG_SLOPE_GRID[0], LOG_SLOPE_GRID[-1])))
    return 1.0

"""The paper's way from a ranker's score to a click rate: sigmoid(a x score - b)."""

import numpy as np

from adrank.core.batch import Batch
from adrank.metrics.clicks import logit, micro_by_request, sigmoid

SEARCHED_ROWS = 50_000


def matching_level(logits: np.ndarray, batch: Batch) -> float:
    """What to add to the logits so that they predict as many clicks as there were."""
    clicks = np.clip(batch.clicks.sum(), 0.5, max(batch.weight.sum(dtype=float) - 0.5, 0.5))
    level = logit(clicks / max(batch.weight.sum(dtype=float), 1)) - float(logits.mean())
    # Rows with nearly the same logit act as one.
    bins = ((logits - logits.min()) * min(500, 1e5 / (np.ptp(logits) or 1))).astype(np.int64)
    weight = np.bincount(bins, batch.weight)
    logits = np.bincount(bins, batch.weight * logits) / np.maximum(weight, 1e-12)
    for _ in range(50):
        ctr = sigmoid(logits + level)
        expected = weight * ctr
        step = np.clip((clicks - expected.sum()) / max((expected * (1 - ctr)).sum(), 1e-12), -1, 1)
        level += step
        if abs(step) < 1e-4:
            break
    return level


def micro_log_losses(logits: np.ndarray, batch: Batch) -> np.ndarray:
    return micro_by_request(batch, sigmoid(logits + matching_level(logits, batch)))[2]


def search_slope(logits: np.ndarray, batch: Batch) -> float:
    """The `a` with the lowest microLogLoss: a grid in log a, and a parabola through its best three points."""
    paired = batch.paired()
    paired[np.searchsorted(np.cumsum(paired * np.diff(batch.offsets)), SEARCHED_ROWS) + 1 :] = False
    if not paired.any():
        return 1.0
    level, grid = matching_level(logits, batch) + logits.mean(), np.arange(-1.5, 2.6, 0.5)
    centred, batch = (logits - logits.mean())[batch.spread(paired)], batch.take(np.flatnonzero(paired))
    costs = np.array(
        [micro_by_request(batch, sigmoid(np.exp(at) * centred + level))[2].mean() for at in grid]
    )
    best = int(np.clip(costs.argmin(), 1, len(grid) - 2))
    bend, slope, _ = np.polyfit(grid[best - 1 : best + 2], costs[best - 1 : best + 2], 2)
    return float(np.exp(np.clip(-slope / (2 * bend), grid[0], grid[-1]) if bend > 1e-12 else 0.0))

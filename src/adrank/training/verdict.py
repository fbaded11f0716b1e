"""Judges a model on rows that it did not learn from: against position alone, and for its level."""

from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.ragged import run_sums
from adrank.metrics.calibration import position_only
from adrank.metrics.clicks import log_losses, measure

# With fewer clicks, or fewer skips, a model is little more than its prior.
MIN_CLICKS = 100
# Settings were chosen on the same rows, so this is more than the usual two standard errors.
BEYOND_CHANCE = 2.5
LEVEL_TOLERANCE = 0.03


def verdict(training: Batch, validation: Batch, ctr: np.ndarray, log_outcomes: float) -> dict[str, Any]:
    """`ctr` is for the validation rows, and `log_outcomes` is the whole log's `rarer_outcomes`."""
    if log_outcomes < MIN_CLICKS or not validation.rarer_outcomes:
        return {"too_small": True}
    baseline = position_only(training, validation.position)
    baseline_losses = validation.weight * log_losses(validation.label, baseline)
    gains = run_sums(
        validation.offsets, baseline_losses - validation.weight * log_losses(validation.label, ctr)
    )
    error = float(gains.std() * np.sqrt(len(gains)) / baseline_losses.sum())
    gain = float(gains.sum() / baseline_losses.sum())

    predicted = float(validation.weight @ ctr)
    level = predicted / float(validation.clicks.sum())
    level_error = float(1.96 * np.sqrt(validation.weight @ (ctr * (1 - ctr))) / predicted)
    return {
        "too_small": False,
        "has_positions": bool(np.ptp(training.position if training.rows else validation.position)),
        "gain": gain,  # the share of the baseline's log loss that the model saves
        "gain_error": 1.96 * error,
        "beyond_chance": abs(gain) > BEYOND_CHANCE * error,
        "baseline": measure(validation, baseline),
        "level": level,
        "level_is_right": abs(level - 1) <= max(LEVEL_TOLERANCE, level_error),
    }

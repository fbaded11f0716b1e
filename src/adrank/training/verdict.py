"""Judges a model on rows that it did not learn from: against position alone, and for its level."""

from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.ragged import run_sums
from adrank.metrics.calibration import position_only
from adrank.metrics.clicks import log_losses, measure, sigmoid
from adrank.training.sigmoid import matching_level

# With fewer clicks, skips or rows, a model is little more than its prior.
MIN_CLICKS = 100
# Settings were chosen on the same rows, so this is more than the usual two standard errors.
BEYOND_CHANCE = 2.5
# Fitting the blend on these rows gains about this much log likelihood, even on noise.
GAIN_FROM_FITTING = 2.0
LEVEL_TOLERANCE = 0.03


def verdict(training: Batch, validation: Batch, ctr: np.ndarray, is_fitted: bool) -> dict[str, Any]:
    """`ctr` is for the validation rows. `is_fitted` says whether its level and its blend were set on them."""
    log = Batch.joined([training, validation]) if is_fitted else validation
    too_small = min(log.rarer_outcomes, log.rows) < MIN_CLICKS
    if too_small or not validation.rarer_outcomes:
        return {"too_small": too_small, "judged": False}
    baseline = position_only(training, validation.position)
    # The baseline also gets to know the level of these rows.
    logits = np.log(baseline / (1 - baseline))
    baseline = sigmoid(logits + matching_level(logits, validation))
    baseline_losses = validation.weight * log_losses(validation.label, baseline)
    gains = run_sums(
        validation.offsets, baseline_losses - validation.weight * log_losses(validation.label, ctr)
    )
    chance = BEYOND_CHANCE * gains.std() * np.sqrt(len(gains)) + is_fitted * GAIN_FROM_FITTING
    gain_error = float(chance / baseline_losses.sum())
    gain = float(gains.sum() / baseline_losses.sum())

    predicted = float(validation.weight @ ctr)
    level = predicted / float(validation.clicks.sum())
    level_error = float(1.96 * np.sqrt(validation.weight @ (ctr * (1 - ctr))) / predicted)
    return {
        "too_small": False,
        "judged": True,
        "has_positions": bool(np.ptp(training.position if training.rows else validation.position)),
        "gain": gain,  # the share of the baseline's log loss that the model saves
        "gain_error": gain_error,
        "beyond_chance": abs(gain) > gain_error,
        "baseline": measure(validation, baseline),
        "level": level,
        "level_is_right": abs(level - 1) <= max(LEVEL_TOLERANCE, level_error),
    }

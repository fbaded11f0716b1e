"""Estimates what another policy would have earned, from the log of this one.

Throughout, `ratio` is the new policy's probability of the logged ad over the logging policy's, and `value`
is what a click is worth. Rows of a request vary together, so errors are summed by request.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.ragged import run_sums

# Half the width of a 95% interval, in standard errors.
Z_95 = 1.96


class Estimate(NamedTuple):
    """An estimated total, with what is needed to say how sure it is."""

    total: float
    errors: np.ndarray  # for each request, its part in the total's error
    one_click: float  # what one more click would add

    def interval(self, floor: float = 0.0) -> list[float]:
        """Returns the 95% interval. Two imagined clicks keep it honest where the log has next to none."""
        variance = np.square(self.errors).sum() + 2 * self.one_click**2
        half_width = Z_95 * float(np.sqrt(variance))
        return [max(self.total - half_width, floor), self.total + half_width]

    def minus(self, other: Estimate) -> Estimate:
        """Returns the paired difference of two estimates from the same log."""
        return Estimate(total=self.total - other.total, errors=self.errors - other.errors, one_click=0.0)


def summed(batch: Batch, values: np.ndarray, worth: np.ndarray) -> Estimate:
    """Estimates the total of `values`, which are for each impression. A click on a row adds its `worth`."""
    by_request = run_sums(batch.offsets, batch.weight * values)
    return Estimate(
        total=float(by_request.sum()),
        errors=by_request - by_request.mean(),
        one_click=float(batch.weight @ worth**2 / (batch.weight @ worth or 1)),
    )


def self_normalised(
    batch: Batch, ratio: np.ndarray, value: np.ndarray, filled: np.ndarray
) -> Estimate | None:
    """Returns the self-normalised inverse propensity estimate (SNIPS).

    `filled` says where the new policy shows an ad. The result is None if it never agrees with the log.
    """
    total_ratio = float(batch.weight @ ratio)
    if not total_ratio:
        return None
    mean = float(batch.weight @ (ratio * value * batch.label)) / total_ratio
    scale = float(batch.weight @ filled) / total_ratio
    # The errors are those of the estimate's linear approximation.
    linearised = scale * ratio * (value * batch.label - mean) + mean * filled
    estimate = summed(batch, linearised, worth=scale * ratio * value)
    return estimate._replace(total=mean * scale * total_ratio)


def doubly_robust(
    batch: Batch, ratio: np.ndarray, value: np.ndarray, new_ctr: np.ndarray, logged_ctr: np.ndarray
) -> Estimate:
    """Returns the model's prediction for the new policy, corrected by its errors on the logged ads."""
    corrected_ctr = new_ctr + ratio * (batch.label - logged_ctr)
    return summed(batch, value * corrected_ctr, worth=ratio * value)


def effective_sample_size(batch: Batch, ratio: np.ndarray) -> float:
    """Returns how many equally weighted impressions would tell as much as the reweighted log."""
    return float((batch.weight @ ratio) ** 2 / (batch.weight @ ratio**2 or 1))

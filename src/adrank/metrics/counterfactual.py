"""What another policy would have earned, from the log of this one. Rows of a request vary together."""

from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.ragged import run_sums

Z = 1.96


class Estimate(NamedTuple):
    total: float
    errors: np.ndarray  # for each request, its part in the total's error
    one_click: float  # what one more click would add

    def interval(self, least: float = 0.0) -> list[float]:
        """95%. Two imagined clicks keep it honest where the log has next to none."""
        reach = Z * float(np.sqrt(np.square(self.errors).sum() + 2 * self.one_click**2))
        return [max(self.total - reach, least), self.total + reach]

    def minus(self, other: Estimate) -> Estimate:
        return Estimate(self.total - other.total, self.errors - other.errors, 0.0)


def summed(batch: Batch, values: np.ndarray, worth: np.ndarray) -> Estimate:
    """The total of `values`, which are for each impression. A click on a row adds its `worth`."""
    by_request = run_sums(batch.offsets, batch.weight * values)
    one_click = float(batch.weight @ worth**2 / (batch.weight @ worth or 1))
    return Estimate(float(by_request.sum()), by_request - by_request.mean(), one_click)


def self_normalised(
    batch: Batch, ratio: np.ndarray, value: np.ndarray, filled: np.ndarray
) -> Estimate | None:
    """`ratio` is the new policy's probability of the logged ad over the logged one's, and `value` a click's.

    `filled` says where the new policy shows an ad. None if it never agrees with the log.
    """
    mass = float(batch.weight @ ratio)
    if not mass:
        return None
    mean, scale = (
        float(batch.weight @ (ratio * value * batch.label)) / mass,
        float(batch.weight @ filled) / mass,
    )
    spread = summed(
        batch, scale * ratio * (value * batch.label - mean) + mean * filled, scale * ratio * value
    )
    return spread._replace(total=mean * scale * mass)


def doubly_robust(
    batch: Batch, ratio: np.ndarray, value: np.ndarray, new_ctr: np.ndarray, logged_ctr: np.ndarray
) -> Estimate:
    return summed(batch, value * (new_ctr + ratio * (batch.label - logged_ctr)), ratio * value)


def effective_sample_size(batch: Batch, ratio: np.ndarray) -> float:
    return float((batch.weight @ ratio) ** 2 / (batch.weight @ ratio**2 or 1))

"""Paired bootstrap intervals, for telling a difference between two models from chance."""

import numpy as np

RESAMPLES = 1000
# More units than this are resampled in random blocks, which leaves the interval's width as it is.
BLOCKS = 2000


def resampled_sums(values: np.ndarray) -> np.ndarray:
    """Sums each series over resamples of its units, from (series, units) to (series, RESAMPLES).

    Every series sees the same resamples, and NaN counts as 0.
    """
    rng = np.random.default_rng(0)
    units = values.shape[1]
    blocks = max(min(units, BLOCKS), 1)
    block_of_unit = rng.permutation(units) % blocks
    block_sums = np.array([np.bincount(block_of_unit, np.nan_to_num(series), blocks) for series in values])
    times_drawn = rng.multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES)
    return block_sums @ times_drawn.T


def ratio_interval(numerators: np.ndarray, denominators: np.ndarray) -> list[float] | None:
    """Returns the central 95% of resampled ratios, or None if every denominator is 0."""
    defined = denominators != 0
    ratios = numerators[defined] / denominators[defined]
    return np.quantile(ratios, [0.025, 0.975]).tolist() if len(ratios) else None

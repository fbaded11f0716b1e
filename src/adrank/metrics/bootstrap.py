"""Paired bootstrap intervals."""

import numpy as np

RESAMPLES = 1000
# More units than this are resampled in random blocks, which leaves the interval's width as it is.
BLOCKS = 2000


def resampled_sums(values: np.ndarray) -> np.ndarray:
    """From (series, units) to (series, RESAMPLES). Every series sees the same resamples; NaN counts as 0."""
    rng, units = np.random.default_rng(0), values.shape[1]
    blocks = max(min(units, BLOCKS), 1)
    block = rng.permutation(units) % blocks
    sums = np.array([np.bincount(block, np.nan_to_num(series), blocks) for series in values])
    return sums @ rng.multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES).T


def ratio_interval(above: np.ndarray, below: np.ndarray) -> list[float] | None:
    """The central 95% of resampled ratios."""
    ratios = above[below != 0] / below[below != 0]
    return np.quantile(ratios, [0.025, 0.975]).tolist() if len(ratios) else None

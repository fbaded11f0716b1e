"""Compares an ad with the others shown in its request.

These columns are outcomes of the auction, so only the reported ctr may use them.
"""

import math

import numpy as np

from adrank.core.kernels import kernel

# The columns that come from scores. The first three are measured against the row's own odds or score.
OTHERS_ODDS = 0
OTHERS_MEAN_SCORE = 1
OTHERS_BEST_SCORE = 2
CLICKS_ABOVE = 3
CLICKS_BELOW = 4
SCORE_COLUMNS = 5
# Each compared number, such as a price, adds whether it is the lowest and where it lies in the list's range.
COLUMNS_PER_NUMBER = 2


@kernel
def list_columns(
    offsets: np.ndarray, logits: np.ndarray, scores: np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    """Returns the columns named above, which are 0 for an ad that was shown alone.

    Rows come in order of position. `numbers` and the result have the shape (columns, rows).
    """
    out = np.zeros((SCORE_COLUMNS + COLUMNS_PER_NUMBER * len(numbers), len(logits)), np.float32)
    odds = np.exp(np.minimum(np.maximum(logits, -30.0), 30.0))
    for request in range(len(offsets) - 1):
        rows = range(offsets[request], offsets[request + 1])
        if len(rows) < 2:
            continue

        total_odds = 0.0
        total_score = 0.0
        clicks_below = 0.0
        best = -np.inf
        second_best = -np.inf
        for row in rows:
            total_odds += odds[row]
            total_score += scores[row]
            clicks_below += odds[row] / (1 + odds[row])
            second_best = max(second_best, min(best, scores[row]))
            best = max(best, scores[row])

        clicks_above = 0.0
        for row in rows:
            ctr = odds[row] / (1 + odds[row])
            clicks_below -= ctr
            out[OTHERS_ODDS, row] = math.log(max(total_odds / odds[row] - 1, 1e-6))
            out[OTHERS_MEAN_SCORE, row] = (total_score - scores[row]) / (len(rows) - 1) - scores[row]
            out[OTHERS_BEST_SCORE, row] = (second_best if scores[row] == best else best) - scores[row]
            out[CLICKS_ABOVE, row] = math.log1p(clicks_above)
            out[CLICKS_BELOW, row] = math.log1p(max(clicks_below, 0.0))
            clicks_above += ctr

        for number in range(len(numbers)):
            lowest = np.inf
            highest = -np.inf
            for row in rows:
                value = numbers[number, row]
                if not math.isnan(value):
                    lowest = min(lowest, value)
                    highest = max(highest, value)
            column = SCORE_COLUMNS + COLUMNS_PER_NUMBER * number
            for row in rows:
                value = numbers[number, row]
                if highest > lowest and not math.isnan(value):
                    out[column, row] = (value == lowest) - 1 / len(rows)
                    out[column + 1, row] = (value - lowest) / (highest - lowest) - 0.5
    return out

"""An ad among the others shown. These are outcomes of the auction, so only the reported ctr may use them."""

import math

import numpy as np

from adrank.core.kernels import kernel

OF_SCORES, OF_A_NUMBER = 5, 2


@kernel
def list_columns(
    offsets: np.ndarray, logits: np.ndarray, scores: np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    """Rows come in order of position. `numbers` is (columns, rows).

    The columns: the others' summed odds against the row's, the others' mean and best score against its own,
    the clicks expected above it and below it, and for each number whether it is the lowest and its place
    between the lowest and the highest.
    """
    out = np.zeros((OF_SCORES + OF_A_NUMBER * len(numbers), len(logits)), np.float32)
    odds = np.exp(np.minimum(np.maximum(logits, -30.0), 30.0))
    for request in range(len(offsets) - 1):
        rows = range(offsets[request], offsets[request + 1])
        if len(rows) < 2:
            continue
        all_odds = all_scores = below = above = 0.0
        best = second = -np.inf
        for row in rows:
            all_odds, all_scores = all_odds + odds[row], all_scores + scores[row]
            below += odds[row] / (1 + odds[row])
            best, second = max(best, scores[row]), max(second, min(best, scores[row]))
        for row in rows:
            ctr = odds[row] / (1 + odds[row])
            below -= ctr
            out[0, row] = math.log(max(all_odds / odds[row] - 1, 1e-6))
            out[1, row] = (all_scores - scores[row]) / (len(rows) - 1) - scores[row]
            out[2, row] = (second if scores[row] == best else best) - scores[row]
            out[3, row], out[4, row] = math.log1p(above), math.log1p(max(below, 0.0))
            above += ctr
        for number in range(len(numbers)):
            lowest, highest, column = np.inf, -np.inf, OF_SCORES + OF_A_NUMBER * number
            for row in rows:
                if not math.isnan(numbers[number, row]):
                    lowest, highest = min(lowest, numbers[number, row]), max(highest, numbers[number, row])
            for row in rows:
                if highest > lowest and not math.isnan(numbers[number, row]):
                    out[column, row] = (numbers[number, row] == lowest) - 1 / len(rows)
                    out[column + 1, row] = (numbers[number, row] - lowest) / (highest - lowest) - 0.5
    return out

"""The effect of where an ad was shown. It is learned beside the features, and left out when ranking."""

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch

# The positions at which the curve may change its slope.
KNOTS = (1, 2, 3, 4, 6, 9, 14, 24, 50)

INTERCEPT_COLUMN = 0
DEPTH_COLUMN = 1
FIRST_CURVE_COLUMN = 2


class PositionTerms(Struct):
    """Makes the first columns of a linear model: the intercept, the depth, and a curve over positions.

    The depth is the number of ads shown. The curve is piecewise linear in log position, and 0 at position 1.
    """

    deepest: int  # the greatest position in the log
    depths: tuple[int, int]  # the least and the greatest
    usual_depth: float  # the geometric mean

    @staticmethod
    def from_batch(batch: Batch) -> PositionTerms:
        deepest = int(batch.position.max(initial=1))
        depths = batch.depth[batch.depth > 0]
        if not len(depths):
            return PositionTerms(deepest=deepest, depths=(0, 0), usual_depth=1.0)
        return PositionTerms(
            deepest=deepest,
            depths=(int(depths.min()), int(depths.max())),
            usual_depth=float(np.exp(np.log(depths).mean())),
        )

    @property
    def width(self) -> int:
        return FIRST_CURVE_COLUMN + sum(knot < self.deepest for knot in KNOTS)

    def columns(self, position: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Returns the columns for each row's position and depth, where 0 means unknown."""
        out = np.empty((self.width, len(position)), np.float32)
        out[INTERCEPT_COLUMN] = 1
        out[DEPTH_COLUMN] = self.relative_depth(depth)
        log_position = np.log(np.maximum(position, 1), dtype=np.float32)
        for column, knot in zip(out[FIRST_CURVE_COLUMN:], KNOTS, strict=False):
            np.maximum(log_position - np.float32(np.log(knot)), 0, out=column)
        return out

    def relative_depth(self, depth: np.ndarray) -> np.ndarray:
        """Returns the log of each depth over the usual one, or 0 where the depth is unknown."""
        clipped = np.maximum(np.clip(depth, *self.depths), 1)
        return np.log(clipped / self.usual_depth) * (depth > 0)

    def curve(self, weights: np.ndarray) -> np.ndarray:
        """Returns the log-odds at positions 1 to the deepest, against position 1."""
        positions = np.arange(1, self.deepest + 1)
        columns = self.columns(positions, depth=np.zeros_like(positions))
        return weights[FIRST_CURVE_COLUMN:] @ columns[FIRST_CURVE_COLUMN:]

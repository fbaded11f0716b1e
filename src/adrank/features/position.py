"""Where an ad was shown. It is learned beside the features and held apart when ranking."""

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch

KNOTS = (1, 2, 3, 4, 6, 9, 14, 24, 50)


class PositionTerms(Struct):
    """Columns: 1, the depth, and a curve that is piecewise linear in log position and 0 at position 1."""

    deepest: int
    depths: tuple[int, int]  # the least and the greatest
    usual_depth: float

    @staticmethod
    def fit(batch: Batch) -> PositionTerms:
        depths = batch.depth[batch.depth > 0]
        span = (int(depths.min()), int(depths.max())) if len(depths) else (0, 0)
        usual_depth = float(np.exp(np.log(depths).mean())) if len(depths) else 1.0
        return PositionTerms(int(batch.position.max(initial=1)), span, usual_depth)

    @property
    def width(self) -> int:
        return 2 + sum(knot < self.deepest for knot in KNOTS)

    def columns(self, position: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """For each row's position and depth, 0 being unknown."""
        out = np.empty((self.width, len(position)), np.float32)
        out[0], out[1] = 1, self.relative_depth(depth)
        logs = np.log(np.maximum(position, 1), dtype=np.float32)
        for column, knot in zip(out[2:], KNOTS, strict=False):
            np.maximum(logs - np.float32(np.log(knot)), 0, out=column)
        return out

    def relative_depth(self, depth: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(np.clip(depth, *self.depths), 1) / self.usual_depth) * (depth > 0)

    def curve(self, weights: np.ndarray) -> np.ndarray:
        """The log-odds at positions 1 to the deepest, against position 1."""
        positions = np.arange(1, self.deepest + 1)
        return weights[2:] @ self.columns(positions, 0 * positions)[2:]

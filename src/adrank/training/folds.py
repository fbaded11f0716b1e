"""Cuts a log into eighths, and says which requests each one's click statistics may count.

With time, a request sees earlier periods only: days, or sixteenths of a shorter log. Without, it sees the
other eighths. Either way no feature sees its own label.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adrank.data.batch import Batch
from adrank.features.encoding import Scene
from adrank.features.features import Features

FOLDS = 8
DAY = 86_400
MOST_PERIODS = 28
# A recent count loses half its weight over this share of the log's time.
HALF_LIFE = 0.125


def fold_cuts(batch: Batch, timed: bool) -> np.ndarray:
    """The first request of each fold, and the end. Requests of one moment stay together."""
    even = np.arange(FOLDS + 1) * batch.requests // FOLDS
    if not timed:
        return even
    starts = np.flatnonzero(np.diff(batch.time)) + 1
    cuts = np.array([starts[np.abs(starts - cut).argmin()] for cut in even])
    # Folds 0-3, 4-5 and 6-7 train, validate and test, and none of the three may be empty.
    cuts[6:] = np.maximum(cuts[6:], starts[1])
    cuts[:5] = np.minimum(cuts[:5], starts[starts < cuts[6]][-1])
    cuts[0], cuts[-1] = 0, batch.requests
    return cuts


class Period(NamedTuple):
    fold: int
    batch: Batch
    features: Features  # with the counts that this period may see


class History:
    """Goes through the first `folds` folds. Afterwards `features` has counted the first `counted` of them."""

    def __init__(self, features: Features, batch: Batch, scene: Scene, timed: bool) -> None:
        self.empty = self.features = features
        self.batch, self.scene, self.timed, self.cuts = batch, scene, timed, fold_cuts(batch, timed)

    def periods(self, folds: int, counted: int) -> Iterator[Period]:
        """With time, validation folds count too: no training row comes after them."""
        return self._forward(folds) if self.timed else self._crossed(folds, counted)

    def _forward(self, folds: int) -> Iterator[Period]:
        time, end = self.batch.time, self.cuts[folds]
        span = time[-1] - time[0]
        if span >= FOLDS * DAY:
            starts = np.flatnonzero(np.diff(time // DAY)) + 1
            starts = starts[:: -(-len(starts) // MOST_PERIODS)]
        else:
            starts = np.searchsorted(time, time[np.arange(2 * FOLDS) * len(time) // (2 * FOLDS)])
        self.features = self.empty
        for first, last in pairwise(np.union1d(starts[starts < end], [0, end])):
            for fold, (start, stop) in enumerate(pairwise(np.clip(self.cuts, first, last))):
                if start < stop:
                    yield Period(fold, self.batch.slice(start, stop), self.features)
            fade = 0.5 ** ((time[last - 1] - time[max(first - 1, 0)]) / (HALF_LIFE * span))
            self.features = self.features.counted(self.batch.slice(first, last), self.scene, fade)

    def _crossed(self, folds: int, counted: int) -> Iterator[Period]:
        self.features = self.empty.counted(self.batch.slice(0, self.cuts[counted]), self.scene)
        for fold, (start, stop) in enumerate(pairwise(self.cuts[: folds + 1])):
            if start < stop:
                features = self.features
                if fold < counted:
                    others = self.batch.take(np.r_[:start, stop : self.cuts[counted]])
                    features = self.empty.counted(others, self.scene)
                yield Period(fold, self.batch.slice(start, stop), features)

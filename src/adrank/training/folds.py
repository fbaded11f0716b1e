"""Cuts a log into eighths, and says which requests each one's click statistics may count.

With time, a request sees earlier periods only: days, or sixteenths of a shorter log. Without, it sees the
other eighths. Either way no feature sees its own label. A few ads are hidden from the counts for a while,
so that the model meets ads without history even in a log where none is new.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adrank.data.batch import Batch
from adrank.data.calendar import DAY
from adrank.data.keys import KEY
from adrank.features.encoding import Scene
from adrank.features.features import Features

FOLDS, LOTS = 8, 24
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
    hidden: np.ndarray  # for each ad, whether those counts leave it out


class History:
    """Goes through the first `folds` folds. Afterwards `features` has counted the first `counted` of them."""

    def __init__(self, features: Features, batch: Batch, scene: Scene, timed: bool, hiding: bool) -> None:
        self.empty = self.features = features
        self.batch, self.scene, self.timed, self.cuts = batch, scene, timed, fold_cuts(batch, timed)
        # Each ad draws a lot. It is hidden in that fold, or with time in the first half if the lot is 0 or 1.
        self.lots = (scene.ad.keys >> KEY(48)) % KEY(LOTS) if hiding else np.full(len(scene.ad.keys), LOTS)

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
        bounds = np.union1d(starts[starts < end], [0, end])
        revealed = bounds[bounds <= self.cuts[FOLDS // 2]][-1]
        self.features, hidden = self.empty, (self.lots < 2) & (revealed > 0)
        for first, last in pairwise(bounds):
            for fold, (start, stop) in enumerate(pairwise(np.clip(self.cuts, first, last))):
                if start < stop:
                    yield Period(fold, self.batch.slice(start, stop), self.features, hidden)
            fade = 0.5 ** ((time[last - 1] - time[max(first - 1, 0)]) / (HALF_LIFE * span))
            new = self.batch.slice(first, last)
            new = new.rows_where(~hidden[new.ad])
            if last == revealed:
                past = self.batch.slice(0, last)
                new, hidden = Batch.joined([past.rows_where(hidden[past.ad]), new]), np.zeros_like(hidden)
            self.features = self.features.counted(new, self.scene, fade)

    def _crossed(self, folds: int, counted: int) -> Iterator[Period]:
        self.features = self.empty.counted(self.batch.slice(0, self.cuts[counted]), self.scene)
        for fold, (start, stop) in enumerate(pairwise(self.cuts[: folds + 1])):
            if start < stop:
                features, hidden = self.features, (self.lots == fold) & (fold < counted)
                if fold < counted:
                    others = self.batch.take(np.r_[:start, stop : self.cuts[counted]])
                    features = self.empty.counted(others.rows_where(~hidden[others.ad]), self.scene)
                yield Period(fold, self.batch.slice(start, stop), features, hidden)

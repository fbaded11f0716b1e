"""Cuts a log into eighths, and says which requests each one's click statistics may count.

With time, a request sees earlier periods only: days, or sixteenths of a shorter log. Without, it sees the
other eighths. Either way no feature sees its own label. A few ads are hidden from the counts for a while,
so that the model meets ads without history even in a log where none is new.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.calendar import DAY
from adrank.core.keys import KEY
from adrank.features.encoding import EncodedTables
from adrank.features.features import Features
from adrank.io.clicklog.stream import Stream
from adrank.io.clicklog.watermark import Watermark

FOLDS, LOTS = 8, 24
MAX_PERIODS, COUNTED_ROWS = 28, 2_000_000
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


class CountHistory:
    """Goes through the first `folds` folds. Afterwards `features` has counted the first `counted` of them."""

    def __init__(
        self, features: Features, stream: Stream, encoded_tables: EncodedTables, hiding: bool
    ) -> None:
        self.stream, batch, timed = stream, stream.sample, stream.timed
        self.empty = self.features = features
        self.batch, self.encoded_tables, self.timed, self.cuts = (
            batch,
            encoded_tables,
            timed,
            fold_cuts(batch, timed),
        )
        # Each ad draws a lot. It is hidden in that fold, or with time in the first half if the lot is 0 or 1.
        self.lots = (
            (encoded_tables.ad.keys >> KEY(48)) % KEY(LOTS)
            if hiding
            else np.full(len(encoded_tables.ad.keys), LOTS)
        )

    def periods(self, folds: int, counted: int) -> Iterator[Period]:
        """With time, validation folds count too: no training row comes after them."""
        return self._forward(folds) if self.timed else self._crossed(folds, counted)

    def _forward(self, folds: int) -> Iterator[Period]:
        time, end = self.batch.time, self.cuts[folds]
        span = time[-1] - time[0]
        if span >= FOLDS * DAY:
            starts = np.flatnonzero(np.diff(time // DAY)) + 1
            starts = starts[:: -(-len(starts) // MAX_PERIODS)]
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
            shards = self._shards(first, last, ~hidden)
            if last == revealed:
                shards, hidden = chain(self._shards(0, last, hidden), shards), np.zeros_like(hidden)
            self.features = self._counted(self.features, shards, fade)

    def _shards(self, first: int, last: int, ads: np.ndarray) -> Iterator[Batch]:
        return (
            shard.rows_where(ads[shard.ad])
            for shard in (self.stream.shards(first, last) if ads.any() else ())
        )

    def _counted(self, features: Features, shards: Iterator[Batch], fade: float = 1.0) -> Features:
        """Some groups' work grows with all that they have counted, so small shards are counted together."""
        waiting: list[Batch] = []
        for shard in shards:
            if sum(one.rows for one in waiting) > COUNTED_ROWS:
                features, waiting, fade = (
                    features.counted(Batch.joined(waiting), self.encoded_tables, fade),
                    [],
                    1.0,
                )
            waiting.append(shard)
        return features.counted(
            waiting[0] if len(waiting) == 1 else Batch.joined(waiting), self.encoded_tables, fade
        )

    def _crossed(self, folds: int, counted: int) -> Iterator[Period]:
        self.features = self._counted(self.empty, self.stream.shards(0, self.cuts[counted]))
        for fold, (start, stop) in enumerate(pairwise(self.cuts[: folds + 1])):
            if start < stop:
                features, hidden = self.features, (self.lots == fold) & (fold < counted)
                if fold < counted:
                    others = chain(
                        self._shards(0, start, ~hidden), self._shards(stop, self.cuts[counted], ~hidden)
                    )
                    features = self._counted(self.empty, others)
                yield Period(fold, self.batch.slice(start, stop), features, hidden)


class Continuation(CountHistory):
    """A new log after a model's own. All of it sees that model's counts, as it did when it was served."""

    def __init__(
        self, features: Features, stream: Stream, encoded_tables: EncodedTables, seen: Watermark | None
    ) -> None:
        super().__init__(features, stream, encoded_tables, hiding=False)
        self.fade = 1.0
        if (
            seen
            and seen.first_time is not None
            and seen.last_time is not None
            and stream.last_time > seen.last_time
        ):
            self.fade = 0.5 ** (
                (stream.last_time - seen.last_time) / (HALF_LIFE * (stream.last_time - seen.first_time))
            )

    def periods(self, folds: int, counted: int) -> Iterator[Period]:
        yield Period(0, self.batch, self.empty, self.lots < 0)
        self.features = self._counted(self.empty, self.stream.shards(0, self.batch.requests), self.fade)

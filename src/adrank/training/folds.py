"""Cuts a log into eighths, called folds, and says which requests each one's click statistics may count.

With time, a request sees earlier periods only: days, or sixteenths of a shorter log. Without time, or with
few clicks, it sees the other folds. Either way no feature sees its own label.
A few ads are hidden from the counts for a while, so that the model meets ads without history even in a log
where none is new.
"""

import math
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.calendar import DAY
from adrank.core.keys import KEY
from adrank.features.encoded import EncodedTables
from adrank.features.features import Features
from adrank.io.clicklog.stream import Stream
from adrank.io.clicklog.watermark import Watermark

FOLDS = 8
# A comparison of methods trains, validates and tests on three runs of folds.
FIRST_VALIDATION_FOLD = 4
FIRST_TEST_FOLD = 6
# Ads are hashed into buckets. Without time, an ad is hidden in the fold that has its bucket's number.
# With time, the first few buckets are hidden in the first half of the log.
AD_BUCKETS = 24
BUCKETS_HIDDEN_EARLY = 2
MAX_PERIODS = 28
# Shards are joined until they have this many rows, and then counted.
COUNTED_ROWS = 2_000_000
# A recent count loses half its weight over this share of the log's time.
HALF_LIFE = 0.125
# With fewer clicks, the early periods would have next to nothing to see.
MIN_CLICKS_IN_TIME = 1_000


def counts_in_time(stream: Stream) -> bool:
    """Says whether a request's statistics count earlier periods only. Otherwise they count other folds."""
    return stream.timed and stream.sample.rarer_outcomes >= MIN_CLICKS_IN_TIME


def fold_cuts(batch: Batch, timed: bool) -> np.ndarray:
    """Returns the first request of each fold, and the end. Requests of one moment stay together."""
    even_cuts = np.arange(FOLDS + 1) * batch.requests // FOLDS
    if not timed:
        return even_cuts
    moment_starts = np.flatnonzero(np.diff(batch.time)) + 1
    cuts = np.array([moment_starts[np.abs(moment_starts - cut).argmin()] for cut in even_cuts])
    # None of training, validation and test may be empty.
    cuts[FIRST_TEST_FOLD:] = np.maximum(cuts[FIRST_TEST_FOLD:], moment_starts[1])
    last_before_test = moment_starts[moment_starts < cuts[FIRST_TEST_FOLD]][-1]
    cuts[: FIRST_VALIDATION_FOLD + 1] = np.minimum(cuts[: FIRST_VALIDATION_FOLD + 1], last_before_test)
    cuts[0] = 0
    cuts[-1] = batch.requests
    return cuts


def _fade(elapsed: float, duration: float) -> float:
    """Returns what is left of a recent count after `elapsed` seconds of a log that lasts `duration`."""
    return 0.5 ** (elapsed / (HALF_LIFE * duration))


class Period(NamedTuple):
    """Holds requests of one fold that all see the same counts."""

    fold: int
    batch: Batch
    features: Features  # with the counts that this period may see
    hidden: np.ndarray  # for each ad, whether those counts leave it out


class CountHistory:
    """Goes through a log period by period, and keeps in `features` what has been counted."""

    def __init__(
        self, features: Features, stream: Stream, encoded_tables: EncodedTables, hiding: bool, in_time: bool
    ) -> None:
        self.in_time = in_time
        self.initial_features = features
        self.features = features
        self.stream = stream
        self.batch = stream.sample
        self.encoded_tables = encoded_tables
        self.cuts = fold_cuts(self.batch, stream.timed)
        ad_keys = encoded_tables.ad.keys
        if hiding:
            self.ad_buckets = (ad_keys >> KEY(48)) % KEY(AD_BUCKETS)
        else:
            self.ad_buckets = np.full(len(ad_keys), AD_BUCKETS)  # This bucket is never hidden.

    def periods(self, folds: int, counted_folds: int) -> Iterator[Period]:
        """Yields the first `folds` folds. Afterwards `features` has counted the first `counted_folds`.

        With time, validation folds are counted too, since no training row comes after them.
        """
        if self.in_time:
            return self._periods_in_time(folds)
        return self._periods_by_fold(folds, counted_folds)

    def _period_bounds(self, end: int) -> np.ndarray:
        """Returns the first request of each period that starts before the request `end`, and then `end`."""
        time = self.batch.time
        if time[-1] - time[0] >= FOLDS * DAY:
            day_starts = np.flatnonzero(np.diff(time // DAY)) + 1
            starts = day_starts[:: math.ceil(len(day_starts) / MAX_PERIODS)]
        else:
            even_cuts = np.arange(2 * FOLDS) * len(time) // (2 * FOLDS)
            starts = np.searchsorted(time, time[even_cuts])
        return np.union1d(starts[starts < end], [0, end])

    def _periods_in_time(self, folds: int) -> Iterator[Period]:
        time = self.batch.time
        bounds = self._period_bounds(self.cuts[folds])
        hidden_until = bounds[bounds <= self.cuts[FOLDS // 2]][-1]
        hidden = (self.ad_buckets < BUCKETS_HIDDEN_EARLY) & (hidden_until > 0)
        self.features = self.initial_features
        for first, last in pairwise(bounds):
            for fold, (start, stop) in enumerate(pairwise(np.clip(self.cuts, first, last))):
                if start < stop:
                    batch = self.batch.slice(start, stop)
                    yield Period(fold=fold, batch=batch, features=self.features, hidden=hidden)
            shards = self._shards(first, last, ~hidden)
            sample = self._sample(first, last, ~hidden)
            if last == hidden_until:
                # The hidden ads catch up on all that they have missed.
                shards = chain(self._shards(0, last, hidden), shards)
                sample = Batch.joined([self._sample(0, last, hidden), sample])
                hidden = np.zeros_like(hidden)
            fade = _fade(elapsed=time[last - 1] - time[max(first - 1, 0)], duration=time[-1] - time[0])
            self.features = self._counted(self.features, shards, fade).with_sampled(
                sample, self.encoded_tables
            )

    def _periods_by_fold(self, folds: int, counted_folds: int) -> Iterator[Period]:
        counted_end = self.cuts[counted_folds]
        self.features = self._counted(self.initial_features, self.stream.shards(0, counted_end))
        sample = self.batch.slice(0, counted_end)
        self.features = self.features.with_sampled(sample, self.encoded_tables)
        for fold, (start, stop) in enumerate(pairwise(self.cuts[: folds + 1])):
            if start >= stop:
                continue
            hidden = (self.ad_buckets == fold) & (fold < counted_folds)
            if fold < counted_folds:
                before = self._shards(0, start, ~hidden)
                after = self._shards(stop, counted_end, ~hidden)
                features = self._counted(self.initial_features, chain(before, after))
                if combinations := self.features.combinations:
                    # These have many cells, so a fold is taken out, and the others are not counted again.
                    is_left_out = hidden[sample.ad]
                    is_left_out[sample.offsets[start] : sample.offsets[stop]] = True
                    left_out = sample.rows_where(is_left_out)
                    rest = combinations.with_rows(
                        left_out, self.encoded_tables, self.features.exposure, sign=-1
                    )
                    features = features.with_combinations(rest)
            else:
                features = self.features
            yield Period(fold=fold, batch=self.batch.slice(start, stop), features=features, hidden=hidden)

    def _sample(self, first: int, last: int, wanted_ads: np.ndarray) -> Batch:
        batch = self.batch.slice(first, last)
        return batch.rows_where(wanted_ads[batch.ad])

    def _shards(self, first: int, last: int, wanted_ads: np.ndarray) -> Iterator[Batch]:
        """Yields the wanted ads' rows of the whole log, between two requests of its sample."""
        if wanted_ads.any():
            for shard in self.stream.shards(first, last):
                yield shard.rows_where(wanted_ads[shard.ad])

    def _counted(self, features: Features, shards: Iterator[Batch], fade: float = 1.0) -> Features:
        """Returns `features` after fading their recent counts once, and counting `shards`."""
        # Some groups' work grows with all that they have counted, so small shards are counted together.
        waiting: list[Batch] = []
        for shard in shards:
            if sum(batch.rows for batch in waiting) > COUNTED_ROWS:
                features = features.counted(Batch.joined(waiting), self.encoded_tables, fade)
                waiting = []
                fade = 1.0
            waiting.append(shard)
        rest = waiting[0] if len(waiting) == 1 else Batch.joined(waiting)
        return features.counted(rest, self.encoded_tables, fade)


class Continuation(CountHistory):
    """Goes through a new log after a model's own. All of it sees that model's counts, as it did live."""

    def __init__(
        self, features: Features, stream: Stream, encoded_tables: EncodedTables, watermark: Watermark | None
    ) -> None:
        super().__init__(features, stream, encoded_tables, hiding=False, in_time=stream.timed)
        self.fade = 1.0
        if (
            watermark
            and watermark.first_time is not None
            and watermark.last_time is not None
            and stream.last_time > watermark.last_time
        ):
            self.fade = _fade(
                elapsed=stream.last_time - watermark.last_time,
                duration=stream.last_time - watermark.first_time,
            )

    def periods(self, folds: int, counted_folds: int) -> Iterator[Period]:
        """Yields the whole log as one period, and then counts it."""
        hidden = np.zeros(len(self.ad_buckets), bool)
        yield Period(fold=0, batch=self.batch, features=self.initial_features, hidden=hidden)
        shards = self.stream.shards(0, self.batch.requests)
        self.features = self._counted(self.initial_features, shards, self.fade)
        self.features = self.features.with_sampled(self.batch, self.encoded_tables)

"""Holds a log for training: all its requests in order, in shards, and a bounded sample in memory.

Statistics count every request. Models are fitted on the sample, whose weights make up for what it lacks.
"""

import copy
import math
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.progress import say
from adrank.core.ragged import INDEX, lengths_of
from adrank.core.table import Table
from adrank.core.threads import ahead
from adrank.io import checks
from adrank.io.clicklog.shards import ClickLog, LogShard, is_timed
from adrank.io.clicklog.spill import Spill
from adrank.io.clicklog.watermark import Watermark
from adrank.io.entities import to_table
from adrank.io.frames import FILE
from adrank.io.schema import AD_KINDS

SAMPLE_ROWS = 3_000_000
# Requests with a click may take this share of the sample, and more if the others leave room.
CLICKED_SHARE = 0.6

# Says for each request of a shard whether to keep it.
type _RequestFilter = Callable[[LogShard], np.ndarray]


class _Part(NamedTuple):
    """Holds some requests, with their stable hashes and their weights in the sample."""

    batch: Batch
    keys: np.ndarray
    weights: np.ndarray  # by request; 0 outside the sample

    def take(self, requests: np.ndarray) -> _Part:
        return _Part(
            batch=self.batch.take(requests), keys=self.keys[requests], weights=self.weights[requests]
        )

    def slice(self, start: int, stop: int) -> _Part:
        return _Part(
            batch=self.batch.slice(start, stop), keys=self.keys[start:stop], weights=self.weights[start:stop]
        )

    def sampled(self) -> Batch:
        """Returns the requests in the sample, weighted to stand for all."""
        if (self.weights == 1).all():
            return self.batch
        chosen = np.flatnonzero(self.weights)
        sample = self.batch.take(chosen)
        return replace(sample, weight=sample.weight * sample.spread(self.weights[chosen]))


class _StoredShard(NamedTuple):
    """Locates a shard in the ordered log, and loads it."""

    start: int  # the index of its first request
    load: Callable[[], Batch]


class Stream:
    """Orders a log's requests by time, and samples about `max_rows` rows of them to fit on.

    Requests that the watermark `seen` covers are left out.
    """

    def __init__(self, logs: ClickLog, max_rows: float | None = None, seen: Watermark | None = None) -> None:
        self.logs = logs
        self.rows = 0
        self.requests = 0
        self.clicks = 0.0
        self.impressions = 0.0
        self.last_time = math.nan
        self._last_time_start = 0  # the index of the first request at `last_time`
        self._last_keys = [np.empty(0, KEY)]
        self._fingerprints = np.zeros(len(logs.frame.files), KEY)
        self._renumberings: dict[str, np.ndarray] = {}
        self._latest_ad_rows: list[pl.DataFrame] = []
        self._spill = Spill()
        self._shards: list[_StoredShard] = []

        request_filter = _unseen_filter(logs, seen) if seen else None
        samples = []
        indices = []
        time_starts = []
        for loaders in self._partition_by_time(max_rows or SAMPLE_ROWS, request_filter):
            shard = _merged([load() for load in loaders])
            sample = shard.sampled()
            chosen = np.flatnonzero(shard.weights)
            samples.append(sample)
            indices.append(self.requests + chosen)
            time_starts.append(self._time_starts(shard.batch, sample.time, chosen))
            self._append(shard)

        # A single sample may be the stored shard itself, which `renumber` must not change.
        self.sample = replace(samples[0]) if len(samples) == 1 else Batch.joined(samples)
        self.timed = bool(self.sample.requests) and is_timed(self.sample.time)
        # For each sampled request, this is where the whole log is cut to start there.
        starts = time_starts if self.timed else indices
        self._starts = np.concatenate([*starts, [self.requests]])
        self._starts[0] = 0
        if self.sample.rows < self.rows:
            say(
                "All %s rows are counted, and %s of them are fitted on",
                f"{self.rows:,}",
                f"{self.sample.rows:,}",
            )

    def _time_starts(self, batch: Batch, sample_times: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Finds, for the sampled requests of the next shard, the log's first request at the same time."""
        in_shard = np.where(np.isnan(sample_times), chosen, batch.time.searchsorted(sample_times))
        # That request may be in an earlier shard.
        return np.where(sample_times == self.last_time, self._last_time_start, self.requests + in_shard)

    def _append(self, shard: _Part) -> None:
        """Stores the next shard in order of time, and adds it to the totals."""
        batch = shard.batch
        if batch.requests and batch.time[-1] != self.last_time:
            self.last_time = float(batch.time[-1])
            self._last_time_start = self.requests + int(batch.time.searchsorted(self.last_time))
            self._last_keys.clear()
        self._last_keys.append(shard.keys[batch.time == self.last_time])
        load = self._spill.put(batch, on_disk=self.logs.spool.is_long)
        self._shards.append(_StoredShard(start=self.requests, load=load))
        self.rows += batch.rows
        self.requests += batch.requests
        self.clicks += float(batch.clicks.sum())
        self.impressions += float(batch.weight.sum(dtype=float))

    def _partition_by_time(
        self, max_rows: float, request_filter: _RequestFilter | None
    ) -> list[list[Callable[[], _Part]]]:
        """Cuts every shard at the same times, and returns the loaders of the parts in each period."""
        spool = self.logs.spool
        contexts: list[Table] = []
        periods: list[list[Callable[[], _Part]]] = [[] for _ in range(spool.shard_count())]
        for number, shard in enumerate(ahead(self.logs.shards())):
            batch = replace(shard.batch)
            clicked = batch.clicked()
            self._note_ads(shard)
            _add_fingerprints(self._fingerprints, shard)
            kept = np.ones(batch.requests, bool) if request_filter is None else request_filter(shard)
            time = np.nan_to_num(batch.time)
            if number == 0:
                # The first shard is a random sample of the log, so it gives the sampling rates and the cuts.
                kept_rows = np.where(kept, lengths_of(batch.offsets), 0)
                shard_sizes = np.bincount(clicked, weights=kept_rows, minlength=2)
                rates = sampling_rates(shard_sizes * spool.frame.rows / batch.rows, max_rows, CLICKED_SHARE)
                cut_indices = np.arange(1, len(periods)) * batch.requests // len(periods)
                cuts = [(time[index], shard.keys[index]) for index in cut_indices]
            weights = _sampling_weights(shard.keys, rates[clicked.astype(int)], kept)
            if spool.is_long:
                # Only the sample's contexts are needed, and there may be one for every row.
                used, context = _sampled_contexts(batch, weights)
                batch.context = (context + sum(map(len, contexts))).astype(INDEX)
                contexts.append(shard.contexts.take(used))
            else:
                contexts.append(shard.contexts)
            weighted = _Part(batch=batch, keys=shard.keys, weights=weights)
            bounds = [_cut_index(time, shard.keys, cut_time, cut_key) for cut_time, cut_key in cuts]
            for period, (start, stop) in zip(periods, pairwise([0, *bounds, batch.requests]), strict=True):
                part = weighted.slice(start, stop)
                if not kept.all():
                    part = part.take(np.flatnonzero(kept[start:stop]))
                period.append(self._spill.put(part, on_disk=spool.is_long))
        self.contexts = reduce(Table.stacked, contexts)
        return periods

    def _note_ads(self, shard: LogShard) -> None:
        """Keeps the rows in which a shard last gives each ad a value for a column of the ads table."""
        columns = [name for name in shard.frame.values.columns if name in AD_KINDS]
        if not columns:
            return
        batch = shard.batch
        rows = shard.frame.values.select("ad_id", *columns)[shard.source_rows]
        rows = rows.with_columns(__time__=batch.spread(batch.time), __key__=batch.spread(shard.keys))
        is_last = (
            pl.col(name).is_not_null() & pl.struct("ad_id", pl.col(name).is_null()).is_last_distinct()
            for name in columns
        )
        self._latest_ad_rows.append(rows.filter(pl.any_horizontal(is_last)))

    def latest_ads(self) -> Table:
        """Returns each ad once, with the last value that the log gave for each column of the ads table."""
        ads = self.logs.spool.variants.select("ad_id").unique()
        if self._latest_ad_rows:
            rows = (
                pl.concat(self._latest_ad_rows)
                .sort("__time__", "__key__", maintain_order=True)
                .drop("__time__", "__key__")
            )
            latest = rows.group_by("ad_id").agg(pl.all().drop_nulls().last())
            ads = ads.join(latest, on="ad_id", how="left")
        ads = ads.sort("ad_id")
        checks.logged_status_is_understood(ads, self.logs.frame.name)
        return to_table(ads["ad_id"], ads.drop("ad_id"), AD_KINDS)

    def seen(self, before: Watermark | None) -> Watermark:
        """Returns the watermark that covers both `before` and this log."""
        before = before or Watermark.nothing()
        bounds = (before.first_time, before.last_time, *self.sample.time[:1].tolist(), self.last_time)
        times = [time for time in bounds if time is not None and not math.isnan(time)]
        log_fingerprint = self._fingerprints.sum(keepdims=True)
        last_keys = list(self._last_keys)
        if before.last_time == self.last_time and before.last_keys is not None:
            last_keys.append(before.last_keys)
        return Watermark(
            prints=np.unique(np.concatenate([before.prints, self._fingerprints, log_fingerprint])),
            first_time=min(times, default=None),
            last_time=max(times, default=None),
            last_keys=np.concatenate(last_keys),
        )

    def renumber(self, side: str, rows: np.ndarray) -> None:
        """Makes a column of the batches, such as `ad`, refer to another table: `i` becomes `rows[i]`."""
        self._renumberings[side] = rows
        setattr(self.sample, side, rows[getattr(self.sample, side)])

    def without(self, ads: np.ndarray) -> Stream:
        """Returns a stream that lacks the flagged ads' rows. This stream's sample must be the whole log."""
        batch = self.sample.rows_where(~ads[self.sample.ad])
        rest = copy.copy(self)
        rest.sample = batch
        rest.rows = batch.rows
        rest.requests = batch.requests
        rest.timed = self.timed and is_timed(batch.time)
        rest._renumberings = {}
        rest._shards = [_StoredShard(start=0, load=lambda: batch)]
        rest._starts = np.arange(batch.requests + 1)
        return rest

    def shards(self, first: int, last: int) -> Iterator[Batch]:
        """Yields all the log's requests from the sample's request `first` up to its request `last`."""
        shard_stops = [shard.start for shard in self._shards[1:]] + [self.requests]
        for shard, shard_stop in zip(self._shards, shard_stops, strict=True):
            start = max(self._starts[first], shard.start)
            stop = min(self._starts[last], shard_stop)
            if start < stop:
                batch = shard.load().slice(start - shard.start, stop - shard.start)
                renumbered = {side: rows[getattr(batch, side)] for side, rows in self._renumberings.items()}
                yield replace(batch, **renumbered)


def _unseen_filter(logs: ClickLog, seen: Watermark) -> _RequestFilter:
    """Keeps the requests after all that was seen or, without times, those in a file that was not seen."""
    if logs.has("time") and seen.last_time is not None:
        last_time = seen.last_time
        last_keys = KeyIndex.from_keys(np.empty(0, KEY) if seen.last_keys is None else seen.last_keys)

        def is_later(shard: LogShard) -> np.ndarray:
            is_new_at_last_time = (shard.batch.time == last_time) & (last_keys.find(shard.keys) < 0)
            return (shard.batch.time > last_time) | is_new_at_last_time

        return is_later

    fingerprints = np.zeros(len(logs.frame.files), KEY)
    for shard in logs.shards():
        _add_fingerprints(fingerprints, shard)
    is_new_log = fingerprints.sum() not in seen.prints
    is_new_file = ~np.isin(fingerprints, seen.prints) & is_new_log

    def is_in_new_file(shard: LogShard) -> np.ndarray:
        first_rows = shard.batch.offsets[:-1]
        return is_new_file[_row_files(shard)[first_rows]]

    return is_in_new_file


def _row_files(shard: LogShard) -> np.ndarray:
    return shard.frame.values[FILE].to_numpy()[shard.source_rows]


def _add_fingerprints(fingerprints: np.ndarray, shard: LogShard) -> None:
    """Adds each row's hash to its file's sum, which identifies a file whatever its name, format or order."""
    batch = shard.batch
    outcome_bits = batch.label.view(np.uint32).astype(KEY) << KEY(32) | batch.weight.view(np.uint32)
    impression_hashes = mix(batch.spread(shard.keys) | KEY(1), shard.whole.ads.keys[batch.ad])
    np.add.at(fingerprints, _row_files(shard), mix(impression_hashes, outcome_bits | KEY(1)))


def sampling_rates(sizes: np.ndarray, max_rows: float, clicked_share: float) -> np.ndarray:
    """Returns the shares to sample of requests without a click and with one, given the rows of each."""
    unclicked_rows, clicked_rows = sizes
    clicked_quota = min(clicked_rows, max(clicked_share * max_rows, max_rows - unclicked_rows))
    quotas = np.maximum([max_rows - clicked_quota, clicked_quota], 1)
    return np.minimum(quotas / np.maximum(sizes, 1), 1)


def _sampling_weights(keys: np.ndarray, rates: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Draws requests by their hash. A drawn request weighs the inverse of its rate, and any other 0."""
    is_drawn = mix(keys | KEY(1), keys | KEY(2)) <= rates * 2.0**64
    return np.where(kept & is_drawn, 1 / rates, 0).astype(np.float32)


def _sampled_contexts(batch: Batch, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns context 0 and those that the sample uses, and each row's index among them.

    A row outside the sample gets some valid index, which may not be that of its context.
    """
    in_sample = batch.spread(weights > 0)
    used = np.append(0, np.unique(batch.context[in_sample])).astype(INDEX)
    return used, np.minimum(used[1:].searchsorted(batch.context) + 1, len(used) - 1)


def _cut_index(times: np.ndarray, keys: np.ndarray, cut_time: float, cut_key: np.uint64) -> int:
    """Finds where a cut falls among requests that are sorted by time and then by key."""
    start = times.searchsorted(cut_time)
    stop = times.searchsorted(cut_time, side="right")
    return int(start + keys[start:stop].searchsorted(cut_key))


def _merged(parts: list[_Part]) -> _Part:
    """Joins parts into one that is sorted by time and then by key."""
    if len(parts) == 1:
        return parts[0]
    joined = _Part(
        batch=Batch.joined([part.batch for part in parts]),
        keys=np.concatenate([part.keys for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
    )
    return joined.take(np.lexsort((joined.keys, np.nan_to_num(joined.batch.time))))

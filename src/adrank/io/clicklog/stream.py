"""A log for training: all its requests in order, to be read again in shards, and a bounded sample in memory.

Statistics count every request. Models are fitted on the sample, whose weights make up for what it lacks.
"""

import copy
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
from adrank.io.clicklog.shards import ClickLog, LogShard, is_timed
from adrank.io.clicklog.spill import Spill
from adrank.io.clicklog.watermark import Watermark
from adrank.io.entities import to_table
from adrank.io.frames import FILE
from adrank.io.schema import AD_KINDS

SAMPLE_ROWS, CLICKED_SHARE = 3_000_000, 0.6


class _Part(NamedTuple):
    batch: Batch
    keys: np.ndarray
    weights: np.ndarray  # by request; 0 outside the sample

    def take(self, requests: np.ndarray) -> _Part:
        return _Part(self.batch.take(requests), self.keys[requests], self.weights[requests])


class Stream:
    def __init__(self, logs: ClickLog, max_rows: float | None = None, seen: Watermark | None = None) -> None:
        """Without the requests that were `seen`."""
        self.prints = np.zeros(len(logs.frame.files), KEY)
        wanted = _unseen(logs, seen) if seen else None
        self.logs, self.maps = logs, dict[str, np.ndarray]()
        self.rows = self.requests = 0
        self.clicks = self.impressions = 0.0
        self._last_keys = [np.empty(0, KEY)]
        self._latest: list[pl.DataFrame] = []
        self._spill, self._shards = Spill(), list[tuple[int, Callable[[], Batch]]]()
        samples, starts, moment = [], [], (np.nan, 0)
        for stored in self._dealt_by_time(max_rows or SAMPLE_ROWS, wanted):
            batch, keys, weights = _merged([get() for get in stored])
            chosen = np.flatnonzero(weights)
            sample = batch if (weights == 1).all() else batch.take(chosen)
            samples.append(
                sample
                if sample is batch
                else replace(sample, weight=sample.weight * sample.spread(weights[chosen]))
            )
            # Where each sampled request's moment starts, which may be in an earlier shard.
            firsts = self.requests + np.where(
                np.isnan(sample.time), chosen, batch.time.searchsorted(sample.time)
            )
            starts.append((self.requests + chosen, np.where(sample.time == moment[0], moment[1], firsts)))
            if batch.requests and batch.time[-1] != moment[0]:
                moment = (batch.time[-1], self.requests + int(batch.time.searchsorted(batch.time[-1])))
                self._last_keys.clear()
            self._last_keys.append(keys[batch.time == moment[0]])
            self._shards.append((self.requests, self._spill.put(batch, logs.spool.is_long)))
            self.rows, self.requests = self.rows + batch.rows, self.requests + batch.requests
            self.clicks += float(batch.clicks.sum())
            self.impressions += float(batch.weight.sum(dtype=float))
        self.sample = replace(samples[0]) if len(samples) == 1 else Batch.joined(samples)
        self.timed, self.last_time = (
            bool(self.sample.requests) and is_timed(self.sample.time),
            float(moment[0]),
        )
        self._starts = np.concatenate([*(own[self.timed] for own in starts), [self.requests]])
        self._starts[0] = 0
        if self.sample.rows < self.rows:
            say(
                "All %s rows are counted, and %s of them are fitted on",
                f"{self.rows:,}",
                f"{self.sample.rows:,}",
            )

    def _dealt_by_time(
        self, max_rows: float, wanted: Callable[[LogShard], np.ndarray] | None
    ) -> list[list[Callable[[], _Part]]]:
        """The first shard is a random sample of the log, so it gives the rates of sampling and the cuts."""
        spool, contexts = self.logs.spool, list[Table]()
        ranges: list[list[Callable[[], _Part]]] = [[] for _ in range(spool.shard_count())]
        for number, log in enumerate(ahead(self.logs.shards())):
            batch, clicked, keys = replace(log.batch), log.batch.clicked(), log.keys
            self._note_ads(log)
            np.add.at(self.prints, *_row_prints(log))
            kept = np.ones(batch.requests, bool) if wanted is None else wanted(log)
            time = np.nan_to_num(batch.time)
            if not number:
                sizes = (
                    np.bincount(clicked, lengths_of(batch.offsets) * kept, 2) * spool.frame.rows / batch.rows
                )
                rates = _rates(sizes, max_rows)
                cuts = [
                    (time[at], keys[at]) for at in np.arange(1, len(ranges)) * batch.requests // len(ranges)
                ]
            rate = rates[clicked.astype(int)]
            weights = (kept * (mix(keys | KEY(1), keys | KEY(2)) <= rate * 2.0**64) / rate).astype(np.float32)
            if spool.is_long:
                # Only the sample's contexts are needed, and there may be one for every row.
                used = np.append(0, np.unique(batch.context[batch.spread(weights > 0)])).astype(INDEX)
                places = np.minimum(used[1:].searchsorted(batch.context) + 1, len(used) - 1)
                batch.context = (places + sum(map(len, contexts))).astype(INDEX)
                contexts.append(log.contexts.take(used))
            else:
                contexts.append(log.contexts)
            bounds = [
                (start := time.searchsorted(at))
                + keys[start : time.searchsorted(at, "right")].searchsorted(key)
                for at, key in cuts
            ]
            for own, (first, last) in zip(ranges, pairwise([0, *bounds, batch.requests]), strict=True):
                part = _Part(batch.slice(first, last), keys[first:last], weights[first:last])
                own.append(
                    self._spill.put(
                        part if kept.all() else part.take(np.flatnonzero(kept[first:last])), spool.is_long
                    )
                )
        self.contexts = reduce(Table.stacked, contexts)
        return ranges

    def _note_ads(self, log: LogShard) -> None:
        if columns := [name for name in log.frame.values.columns if name in AD_KINDS]:
            rows = log.frame.values.select("ad_id", *columns)[log.source_rows]
            rows = rows.with_columns(
                __time__=log.batch.spread(log.batch.time), __key__=log.batch.spread(log.keys)
            )
            is_last = (
                pl.col(name).is_not_null() & pl.struct("ad_id", pl.col(name).is_null()).is_last_distinct()
                for name in columns
            )
            self._latest.append(rows.filter(pl.any_horizontal(is_last)))

    def latest_ads(self) -> Table:
        """Each ad once, with the last value that the log gave for each column of the ads table."""
        ads = self.logs.spool.variants.select("ad_id").unique()
        if self._latest:
            rows = (
                pl.concat(self._latest)
                .sort("__time__", "__key__", maintain_order=True)
                .drop("__time__", "__key__")
            )
            ads = ads.join(rows.group_by("ad_id").agg(pl.all().drop_nulls().last()), "ad_id", "left")
        ads = ads.sort("ad_id")
        return to_table(ads["ad_id"], ads.drop("ad_id"), AD_KINDS)

    def seen(self, before: Watermark | None) -> Watermark:
        before = before or Watermark.nothing()
        times = [
            one
            for one in (before.first_time, before.last_time, *self.sample.time[:1].tolist(), self.last_time)
            if one is not None and one == one
        ]
        prints = np.unique(np.concatenate([before.prints, self.prints, self.prints.sum(keepdims=True)]))
        earlier = (
            [before.last_keys] if before.last_time == self.last_time and before.last_keys is not None else []
        )
        last_keys = np.concatenate(self._last_keys + earlier)
        return Watermark(prints, min(times, default=None), max(times, default=None), last_keys)

    def renumber(self, side: str, rows: np.ndarray) -> None:
        """From now on a side's numbers are rows of another table."""
        self.maps[side] = rows
        setattr(self.sample, side, rows[getattr(self.sample, side)])

    def without(self, ads: np.ndarray) -> Stream:
        """Of a stream that is all sample: one that lacks these ads' rows."""
        rest = copy.copy(self)
        rest.sample = batch = self.sample.rows_where(~ads[self.sample.ad])
        rest.rows, rest.requests, rest.timed, rest.maps = (
            batch.rows,
            batch.requests,
            self.timed and is_timed(batch.time),
            {},
        )
        rest._shards, rest._starts = [(0, lambda: batch)], np.arange(batch.requests + 1)
        return rest

    def shards(self, first: int, last: int) -> Iterator[Batch]:
        """All the requests from one of the sample up to another."""
        start, stop = self._starts[first], self._starts[last]
        for (own, get), (following, _) in pairwise([*self._shards, (self.requests, Batch.empty)]):
            if max(start, own) < min(stop, following):
                batch = get().slice(max(start, own) - own, min(stop, following) - own)
                yield replace(batch, **{side: rows[getattr(batch, side)] for side, rows in self.maps.items()})


def _unseen(logs: ClickLog, seen: Watermark) -> Callable[[LogShard], np.ndarray]:
    """With times, what comes after all that was seen. Without, what is in a file that was not."""
    if logs.has("time") and seen.last_time is not None:
        last, keys = (
            seen.last_time,
            KeyIndex.from_keys(np.empty(0, KEY) if seen.last_keys is None else seen.last_keys),
        )
        return lambda log: (log.batch.time > last) | ((log.batch.time == last) & (keys.find(log.keys) < 0))
    prints = np.zeros(len(logs.frame.files), KEY)
    for log in logs.shards():
        np.add.at(prints, *_row_prints(log))
    is_new = ~np.isin(prints, seen.prints) & (prints.sum() not in seen.prints)
    return lambda log: is_new[_row_prints(log)[0][log.batch.offsets[:-1]]]


def _row_prints(log: LogShard) -> tuple[np.ndarray, np.ndarray]:
    """Each row's file and hash. Summed, they tell a file again whatever its name, format or order."""
    batch = log.batch
    amounts = batch.label.view(np.uint32).astype(KEY) << KEY(32) | batch.weight.view(np.uint32)
    prints = mix(mix(batch.spread(log.keys) | KEY(1), log.whole.ads.keys[batch.ad]), amounts | KEY(1))
    return log.frame.values[FILE].to_numpy()[log.source_rows], prints


def _rates(sizes: np.ndarray, max_rows: float) -> np.ndarray:
    """For the rows of requests without a click and with one."""
    clicked = min(sizes[1], max(CLICKED_SHARE * max_rows, max_rows - sizes[0]))
    return np.minimum(np.maximum([max_rows - clicked, clicked], 1) / np.maximum(sizes, 1), 1)


def _merged(parts: list[_Part]) -> _Part:
    if len(parts) == 1:
        return parts[0]
    batches, keys, weights = zip(*parts, strict=True)
    whole = _Part(Batch.joined(list(batches)), np.concatenate(keys), np.concatenate(weights))
    return whole.take(np.lexsort((whole.keys, np.nan_to_num(whole.batch.time))))

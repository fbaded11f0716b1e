"""Turns a click log into batches, in an order that depends on its content and not on its rows' order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from adrank.core.batch import NO_POSITION, Batch
from adrank.core.errors import InputError
from adrank.core.keys import KEY, keys_of, mix
from adrank.core.ragged import INDEX, group_by, lengths_of
from adrank.core.table import Table
from adrank.core.threads import thread_map
from adrank.io import checks
from adrank.io.clicklog.spool import COUNT, REQUEST_COLUMNS, Spool
from adrank.io.entities import coded, to_table
from adrank.io.frames import FILE, Frame
from adrank.io.raw import ROW
from adrank.io.schema import AD_KINDS


@dataclass
class LogShard:
    """Holds one shard of a log, both as it was parsed and as a batch.

    Requests come in order of time, or else of a stable hash, and their rows by position.
    """

    whole: ClickLog
    frame: Frame
    batch: Batch
    source_rows: np.ndarray  # for each row of the batch, its row in the frame
    keys: np.ndarray  # each request's stable hash
    contexts: Table

    def column(self, name: str) -> pl.Series | None:
        """Returns a column of the frame in the batch's order, or None if the log lacks it."""
        return self.frame.values[name][self.source_rows] if self.whole.has(name) else None


class ClickLog:
    """Holds what a log's shards have in common, and builds each shard's batch."""

    def __init__(self, spool: Spool, negative_rate: float = 1.0) -> None:
        if not 0 < negative_rate <= 1:
            raise InputError(
                f"--negative-rate is {negative_rate}. Give the share of non-clicks kept: above 0, at most 1."
            )
        self.spool = spool
        self.frame = spool.frame
        self.negative_rate = negative_rate
        self.notes = spool.notes
        # This has a row for each ad and each set of values that the log gives it.
        self.ads = to_table(spool.variants["ad_id"], spool.variants.select(spool.ad_columns), AD_KINDS)
        self.sites = self._vocabulary("site")
        self.queries = self._vocabulary("query")
        self.page_ids = self._vocabulary("page_id")
        self.user_ids = self._vocabulary("user_id")
        # This says whether the rows of a request are known to have been shown together.
        self.has_lists = self.has("request_id") and not spool.is_aggregated and negative_rate == 1

    def _vocabulary(self, name: str) -> list[str]:
        """Lists a column's distinct values, starting with the blank one."""
        return ["", *self.spool.distinct_values[name].to_list()]

    def has(self, name: str) -> bool:
        """Says whether any row has a value in this column."""
        return name in self.spool.filled

    def note_missing_ads(self, missing: np.ndarray) -> None:
        """Adds a note on the ads that the ads table lacks. `missing` has a flag for each row of `ads`."""
        if missing.any():
            ads = self.spool.variants.filter(missing).sort(FILE, ROW)
            self.notes.append(
                checks.ads_missing_from_table(replace(self.frame, values=ads), int(ads[COUNT].sum()))
            )

    def shards(self, count: int | None = None) -> Iterator[LogShard]:
        return map(self._build_shard, self.spool.shards(count))

    @cached_property
    def _keys_by_code(self) -> dict[str, np.ndarray]:
        """Gives, for each id column, the stable hash of the value that each code stands for."""
        return {
            "site": keys_of(self.sites),
            "query": keys_of(self.queries),
            "page_id": keys_of(self.page_ids),
            "user_id": keys_of(self.user_ids),
            "ad_id": self.ads.keys,
        }

    def _build_shard(self, frame: Frame) -> LogShard:
        values = frame.values
        codes, request_id_keys = self._encode_ids(values)
        ad = codes["ad_id"]
        has_request_id = codes["request_id"] > 0
        impressions = _floats(values, "impressions", default=1.0)
        clicks = _floats(values, "click", default=0.0)
        time = _floats(values, "time", default=np.nan)
        position = self._positions(values)
        label, weight = self._labels_and_weights(clicks, impressions)
        contexts, context = self._contexts(values)

        request, keys = self._number_requests(
            codes, request_id_keys, tie_breakers=[position, context, ad, clicks, impressions, time]
        )
        if has_request_id.any():
            # The variants of an ad count as one ad.
            ad_of_variant = self.spool.variants["ad_id"].rle_id().to_numpy()
            checks.ad_is_once_in_a_request(frame, pl.Series(request), pl.Series(ad_of_variant[ad]))

        def by_request(by_row: np.ndarray, combine: np.ufunc = np.maximum, initial: float = 0) -> np.ndarray:
            combined = np.full(len(keys), initial, by_row.dtype)
            with np.errstate(invalid="ignore"):
                combine.at(combined, request, by_row)
            return combined

        request_time = by_request(time, combine=np.fmin, initial=np.nan)
        if self.has("time"):
            checks.request_has_a_time(frame, pl.Series(np.isnan(request_time)[request]))
        order = np.lexsort((keys, np.nan_to_num(request_time)))
        request_codes = {}
        for name in REQUEST_COLUMNS:
            code = by_request(codes[name])
            disagrees = (codes[name] > 0) & (codes[name] != code[request])
            checks.request_has_one(frame, name, pl.Series(disagrees))
            request_codes[name] = code[order].astype(INDEX)

        rank = np.empty(len(order), INDEX)
        rank[order] = np.arange(len(order))
        offsets, rows = _sorted_rows(rank[request], position.astype(INDEX), ad)
        logged_depth = by_request(_floats(values, "depth", default=0.0))[order]
        is_whole_list = by_request(has_request_id)[order] & self.has_lists
        counted_depth = np.where(is_whole_list, lengths_of(offsets), 0)
        batch = Batch(
            offsets=offsets,
            time=request_time[order],
            depth=np.where(logged_depth > 0, logged_depth, counted_depth).astype(np.int32),
            site=request_codes["site"],
            query=request_codes["query"],
            page=request_codes["page_id"],
            user=request_codes["user_id"],
            ad=ad[rows],
            context=context[rows],
            position=position[rows],
            label=label[rows].astype(np.float32),
            weight=weight[rows].astype(np.float32),
        )
        return LogShard(
            whole=self, frame=frame, batch=batch, source_rows=rows, keys=keys[order], contexts=contexts
        )

    def _encode_ids(self, values: pl.DataFrame) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns each id column as codes, and the stable hash of each of the shard's request ids."""
        names = ["request_id", "ad_id", *REQUEST_COLUMNS]
        encoded = dict(zip(names, thread_map(lambda name: self._encode(values, name), names), strict=True))
        codes = {name: column_codes for name, (_, column_codes) in encoded.items()}
        request_ids, _ = encoded["request_id"]
        if request_ids is None:
            return codes, np.empty(0, KEY)
        return codes, keys_of(request_ids.to_list())

    def _encode(self, values: pl.DataFrame, name: str) -> tuple[pl.Series | None, np.ndarray]:
        """Returns a column's distinct values, if they were needed, and each row's code.

        An ad's code is its row in `ads`. Any other is the value's number from 1, where 0 means blank.
        """
        if name == "ad_id":
            return None, self._ad_rows(values)
        if not self.has(name) or (name == "request_id" and self.spool.is_aggregated):
            return None, np.zeros(values.height, np.int32)
        distinct_values, codes = coded(values[name], self.spool.distinct_values.get(name))
        return distinct_values, codes + 1

    def _ad_rows(self, values: pl.DataFrame) -> np.ndarray:
        variants = self.spool.variants
        if self.spool.ad_columns:
            columns = ["ad_id", *self.spool.ad_columns]
            return _rows_in(values.select(columns), variants.select(columns))
        _, codes = coded(values["ad_id"], variants["ad_id"])
        return codes.astype(INDEX)

    def _positions(self, values: pl.DataFrame) -> np.ndarray:
        """Returns positions that count from 1, whatever the log counts from."""
        shift = 1 - self.spool.first_position
        return _floats(values, "position", default=NO_POSITION - shift).astype(np.int32) + shift

    def _labels_and_weights(
        self, clicks: np.ndarray, impressions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's click rate and impressions, as they were before non-clicks were sampled."""
        rate = np.minimum(clicks / np.maximum(impressions, 1), 1)
        weight = impressions * (rate + (1 - rate) / self.negative_rate)
        label = np.divide(rate * impressions, weight, out=rate, where=weight > 0)
        return label, weight

    def _contexts(self, values: pl.DataFrame) -> tuple[Table, np.ndarray]:
        """Returns a table of the distinct sets of context features, and each row's index in it."""
        columns = [name for name in self.frame.features if name not in self.spool.ad_columns]
        if not columns:
            return Table.from_ids([""]), np.zeros(values.height, INDEX)
        features = values.select(columns)
        distinct = features.unique().sort(pl.all())
        table = to_table(pl.Series([""] * distinct.height), distinct, AD_KINDS)
        return table, _rows_in(features, distinct)

    def _number_requests(
        self, codes: dict[str, np.ndarray], request_id_keys: np.ndarray, tie_breakers: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's request, and each request's stable hash.

        A row without a request id is a request of its own, and is hashed by its ids. Rows with the same ids
        are ordered by `tie_breakers`, of which the last counts most.
        """
        request = codes["request_id"].astype(np.int64) - 1
        lone_rows = np.flatnonzero(request < 0)
        if not len(lone_rows):
            return request, request_id_keys
        lone_keys = np.ones(len(lone_rows), KEY)
        for name in ("ad_id", *REQUEST_COLUMNS):
            column_keys = self._keys_by_code[name][codes[name][lone_rows]]
            lone_keys = mix(lone_keys, column_keys | KEY(1))
        order = np.lexsort([column[lone_rows] for column in tie_breakers] + [lone_keys])
        lone_rows = lone_rows[order]
        lone_keys = lone_keys[order]
        if not self.spool.is_aggregated:
            # Repeats of one impression are numbered, or an ad's rows would all fall on one side of a split.
            repeat = np.arange(len(lone_keys)) - np.searchsorted(lone_keys, lone_keys)
            lone_keys = mix(lone_keys, repeat.astype(KEY) + KEY(1))
        request[lone_rows] = len(request_id_keys) + np.arange(len(lone_rows))
        return request, np.append(request_id_keys, lone_keys)


def is_timed(times: np.ndarray) -> bool:
    """Says whether sorted times can cut the requests into an early half, a middle and a last part."""
    eighths = np.array([0, 3, 5, 7])
    probes = times[eighths * len(times) // 8]
    return bool(np.all(np.diff(probes) > 0))


def _floats(values: pl.DataFrame, name: str, default: float) -> np.ndarray:
    if name not in values:
        return np.full(values.height, default)
    return values[name].cast(pl.Float64).fill_null(default).to_numpy()


def _sorted_rows(request: np.ndarray, position: np.ndarray, ad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Radix-sorts rows by request, position and ad. Returns the requests' offsets and the rows' order."""
    rows = np.arange(len(request))
    for key in (ad, position, request):
        offsets, order = group_by(key[rows], int(key.max()) + 1)
        rows = rows[order]
    return offsets, rows


def _rows_in(rows: pl.DataFrame, table: pl.DataFrame) -> np.ndarray:
    """Returns, for each of `rows`, the index of the equal row in `table`."""
    numbered = rows.join(
        table.with_row_index("__number__"), on=rows.columns, nulls_equal=True, maintain_order="left"
    )
    return numbered["__number__"].to_numpy(writable=True).astype(INDEX)

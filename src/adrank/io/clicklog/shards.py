"""A click log as batches, in an order that depends on its content and not on its rows' order."""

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
from adrank.io.clicklog.spool import COUNT, OF_REQUEST, Spool
from adrank.io.entities import coded, to_table
from adrank.io.frames import FILE, Frame
from adrank.io.raw import ROW
from adrank.io.schema import AD_KINDS


@dataclass
class LogShard:
    """A shard. Requests come in order of time, or else of a stable hash, and their rows by position."""

    whole: ClickLog
    frame: Frame
    batch: Batch
    source_rows: np.ndarray  # for each row of the batch, its row in the frame
    keys: np.ndarray  # each request's stable hash
    contexts: Table

    def column(self, name: str) -> pl.Series | None:
        """A column of the frame, in the batch's order."""
        return self.frame.values[name][self.source_rows] if self.whole.has(name) else None


class ClickLog:
    """What a log's shards have in common."""

    def __init__(self, spool: Spool, negative_rate: float = 1.0) -> None:
        if not 0 < negative_rate <= 1:
            raise InputError(
                f"--negative-rate is {negative_rate}. Give the share of non-clicks kept: above 0, at most 1."
            )
        self.spool, self.frame, self.negative_rate, self.notes = (
            spool,
            spool.frame,
            negative_rate,
            spool.notes,
        )
        # One row for each ad and each set of values that the log gives it.
        self.ads = to_table(spool.variants["ad_id"], spool.variants.select(spool.of_ad), AD_KINDS)
        # Each starts with the blank value.
        self.sites, self.queries, self.page_ids, self.user_ids = (
            ["", *spool.names[name].to_list()] for name in OF_REQUEST
        )
        # Whether rows of a request are known to have been shown together.
        self.has_lists = self.has("request_id") and not spool.counted and negative_rate == 1

    def has(self, name: str) -> bool:
        return name in self.spool.filled

    def note_missing_ads(self, missing: np.ndarray) -> None:
        """`missing` says for each row of `ads` whether the ads table lacks it."""
        if missing.any():
            ads = self.spool.variants.filter(missing).sort(FILE, ROW)
            self.notes.append(
                checks.ads_missing_from_table(replace(self.frame, values=ads), int(ads[COUNT].sum()))
            )

    def shards(self, count: int | None = None) -> Iterator[LogShard]:
        return map(self._arranged, self.spool.shards(count))

    @cached_property
    def _keys(self) -> dict[str, np.ndarray]:
        lists = (self.sites, self.queries, self.page_ids, self.user_ids)
        return dict(zip(OF_REQUEST, map(keys_of, lists), strict=True)) | {"ad_id": self.ads.keys}

    def _codes(self, values: pl.DataFrame, name: str) -> tuple[pl.Series | None, np.ndarray]:
        """Each row's number among a column's values, where 0 is the blank one; or among the ads."""
        variants, of_ad = self.spool.variants, self.spool.of_ad
        if name == "ad_id" and of_ad:
            return None, _rows_in(values.select("ad_id", *of_ad), variants.select("ad_id", *of_ad))
        if name == "ad_id":
            return None, coded(values[name], variants[name])[1].astype(INDEX)
        if not self.has(name) or (name == "request_id" and self.spool.counted):
            return None, np.zeros(values.height, np.int32)
        names, codes = coded(values[name], self.spool.names.get(name))
        return names, codes + 1

    def _contexts(self, values: pl.DataFrame) -> tuple[Table, np.ndarray]:
        columns = [name for name in self.frame.features if name not in self.spool.of_ad]
        if not columns:
            return Table.from_ids([""]), np.zeros(values.height, INDEX)
        distinct = values.select(columns).unique().sort(pl.all())
        return to_table(pl.Series([""] * distinct.height), distinct, AD_KINDS), _rows_in(
            values.select(columns), distinct
        )

    def _arranged(self, frame: Frame) -> LogShard:
        values, id_columns = frame.values, ["request_id", "ad_id", *OF_REQUEST]

        def numbers(name: str, default: float) -> np.ndarray:
            if name not in values:
                return np.full(values.height, default)
            return values[name].cast(pl.Float64).fill_null(default).to_numpy()

        found = thread_map(lambda name: self._codes(values, name), id_columns)
        codes, request_ids = (
            {name: own for name, (_, own) in zip(id_columns, found, strict=True)},
            found[0][0],
        )
        impressions, clicks, time = (
            numbers("impressions", 1.0),
            numbers("click", 0.0),
            numbers("time", np.nan),
        )
        shift = 1 - self.spool.first_position
        position = numbers("position", NO_POSITION - shift).astype(np.int32) + shift
        label = np.minimum(clicks / np.maximum(impressions, 1), 1)
        weight = impressions * (label + (1 - label) / self.negative_rate)
        label = np.divide(label * impressions, weight, out=label, where=weight > 0)
        ad, (contexts, context), grouped = codes["ad_id"], self._contexts(values), codes["request_id"] > 0
        keys_by_code = {"request_id": keys_of(["", *([] if request_ids is None else request_ids.to_list())])}
        request, keys = _number_requests(
            codes,
            keys_by_code | ({} if grouped.all() else self._keys),
            grouped,
            self.spool.counted,
            [position, context, ad, clicks, impressions],
            time,
        )
        if grouped.any():
            first_of_id = self.spool.variants["ad_id"].rle_id().to_numpy()
            checks.ad_is_once_in_a_request(frame, pl.Series(request), pl.Series(first_of_id[ad]))

        def of_request(by_row: np.ndarray, pick: np.ufunc, start: float) -> np.ndarray:
            by_request = np.full(len(keys), start, by_row.dtype)
            with np.errstate(invalid="ignore"):
                pick.at(by_request, request, by_row)
            return by_request

        request_time = of_request(time, np.fmin, np.nan)
        if self.has("time"):
            checks.request_has_a_time(frame, pl.Series(np.isnan(request_time)[request]))
        order, owners = np.lexsort((keys, np.nan_to_num(request_time))), []
        for name in OF_REQUEST:
            owner = of_request(codes[name], np.maximum, 0)
            checks.request_has_one(
                frame, name, pl.Series((codes[name] > 0) & (codes[name] != owner[request]))
            )
            owners.append(owner[order].astype(INDEX))
        rank = np.empty(len(order), INDEX)
        rank[order] = np.arange(len(order))
        offsets, rows = _sorted_rows(rank[request], position.astype(INDEX), ad)
        depth, listed = (of_request(own, np.maximum, 0)[order] for own in (numbers("depth", 0.0), grouped))
        depth = np.where(depth > 0, depth, lengths_of(offsets) * listed * self.has_lists).astype(np.int32)
        by_row = (
            ad[rows],
            context[rows],
            position[rows],
            label[rows].astype(np.float32),
            weight[rows].astype(np.float32),
        )
        arrays = [offsets, request_time[order], depth, *owners, *by_row]
        return LogShard(
            self,
            frame,
            Batch(*arrays),
            rows,
            keys[order],
            contexts,
        )


def is_timed(times: np.ndarray) -> bool:
    """Time is usable if it can cut the requests into an early half, a middle and a last part."""
    return bool(np.all(np.diff(times[np.array([0, 3, 5, 7]) * len(times) // 8]) > 0))


def _sorted_rows(request: np.ndarray, position: np.ndarray, ad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(len(request))
    for key in (ad, position, request):
        offsets, order = group_by(key[rows], int(key.max()) + 1)
        rows = rows[order]
    return offsets, rows


def _rows_in(rows: pl.DataFrame, table: pl.DataFrame) -> np.ndarray:
    numbered = rows.join(
        table.with_row_index("__number__"), rows.columns, nulls_equal=True, maintain_order="left"
    )
    return numbered["__number__"].to_numpy(writable=True).astype(INDEX)


def _number_requests(
    codes: dict[str, np.ndarray],
    keys_by_code: dict[str, np.ndarray],
    grouped: np.ndarray,
    counted: bool,
    rest: list[np.ndarray],
    time: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's request, and each request's stable hash. A row without a request id stands alone."""
    request, keys = codes["request_id"].astype(np.int64) - 1, keys_by_code["request_id"][1:]
    alone = np.flatnonzero(~grouped)
    if len(alone):
        own = np.ones(len(alone), KEY)
        for name in ("ad_id", *OF_REQUEST):
            own = mix(own, keys_by_code[name][codes[name][alone]] | KEY(1))
        order = np.lexsort([column[alone] for column in (*rest, time)] + [own])
        alone, own = alone[order], own[order]
        if not counted:
            # Repeats of one impression are numbered, or an ad's rows would all fall on one side of a split.
            repeat = np.arange(len(own)) - np.searchsorted(own, own)
            own = mix(own, repeat.astype(KEY) + KEY(1))
        request[alone] = len(keys) + np.arange(len(alone))
        keys = np.append(keys, own)
    return request, keys

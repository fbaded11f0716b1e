"""A click log as one batch, in an order that depends on its content and not on its rows' order."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from adrank.data import checks
from adrank.data.batch import NO_POSITION, Batch
from adrank.data.entities import coded, to_table
from adrank.data.files import Source
from adrank.data.frames import FILE, Frame, read_frame
from adrank.data.keys import KEY, keys_of, mix
from adrank.data.ragged import INDEX, group_by, lengths_of
from adrank.data.schema import AD_KINDS, CLICKS, HIERARCHY, LOG, Reading, is_report
from adrank.data.table import Table
from adrank.runtime.errors import InputError
from adrank.runtime.threads import thread_map

_OF_REQUEST = ["site", "query", "page_id", "user_id"]
# What a log may say about an ad that can change its click rate. Money never does.
_DESCRIBES_AD = ["title", "description", "keywords", "categories", *HIERARCHY]


@dataclass
class Log:
    """Requests come in order of time, or else of a stable hash, and their rows in order of position."""

    frame: Frame
    batch: Batch
    source_rows: np.ndarray  # for each row of the batch, its row in the frame
    ads: Table  # one row for each ad and each set of values that the log gives it
    contexts: Table
    sites: list[str]  # these four start with the blank value
    queries: list[str]
    page_ids: list[str]
    user_ids: list[str]
    timed: bool
    has_lists: bool  # whether rows of a request are known to have been shown together
    first_position: int
    notes: list[str] = field(default_factory=list)

    def column(self, name: str) -> pl.Series | None:
        """A column of the frame, in the batch's order."""
        return self.frame.values[name][self.source_rows] if self.has(name) else None

    def has(self, name: str) -> bool:
        return name in self.frame.values and self.frame.values[name].count() > 0

    def in_file_order(self, values: np.ndarray) -> np.ndarray:
        restored = np.empty_like(values)
        restored[self.source_rows] = values
        return restored

    def note_missing_ads(self, missing: np.ndarray) -> None:
        """`missing` says for each row of `ads` whether the ads table lacks it."""
        rows = pl.Series(self.in_file_order(missing[self.batch.ad]))
        if note := checks.ads_missing_from_table(self.frame, rows):
            self.notes.append(note)

    def latest_ads(self) -> Table:
        """Each ad once, with the last value that the log gave for each column of the ads table."""
        columns = [name for name in self.frame.values.columns if name in AD_KINDS]
        rows = self.frame.values.select("ad_id", *columns)
        rows = rows[self.source_rows] if columns else rows
        latest = rows.group_by("ad_id").agg(pl.all().drop_nulls().last()).sort("ad_id")
        return to_table(latest["ad_id"], latest.drop("ad_id"), AD_KINDS)


def read_log(
    source: Source,
    reading: Reading,
    *,
    clicks: Source | None = None,
    labelled: bool = True,
    ad_features: frozenset[str] = frozenset(),
    negative_rate: float = 1.0,
) -> Log:
    """A `--feature` column among `ad_features` is that row's value for the ad; the others are context."""
    frame = read_frame(source, LOG, reading, optional=[] if labelled and clicks is None else ["click"])
    notes = [] if clicks is None else join_clicks(frame, clicks, reading)
    log = arrange(frame, reading, ad_features, negative_rate)
    if any(is_report(file["columns"]) for file in frame.files):
        notes.append("Platforms hide rare search terms, so these click rates hold for reported terms only.")
    log.notes += notes
    return log


def join_clicks(log: Frame, source: Source, reading: Reading) -> list[str]:
    """Sets the log's click column, and returns a note on strays."""
    clicks = read_frame(source, CLICKS, reading)
    if "request_id" not in log.values:
        raise InputError(
            f"{log.name}: --clicks joins on request_id, which it lacks. "
            "Name it with --column request_id=NAME."
        )
    pair = pl.struct("request_id", "ad_id")
    shown, listed = (frame.values.select(pair).to_series() for frame in (log, clicks))
    real = clicks.values["click"].fill_null(1) > 0 if "click" in clicks.values else listed.is_not_null()
    click = shown.is_in(listed.filter(real).implode()).cast(pl.Int64).alias("click")
    if "click" in log.values:
        click = pl.select(pl.max_horizontal(click, log.values["click"])).to_series()
    log.values, log.written = log.values.with_columns(click), log.written.with_columns(click)
    log.set_aside += clicks.set_aside
    log.files[0]["headers"] = log.files[0]["headers"] + clicks.headers
    note = checks.clicks_without_impression(clicks, real & ~listed.is_in(shown.implode()))
    return [note] if note else []


def arrange(
    frame: Frame, reading: Reading, ad_features: frozenset[str] = frozenset(), negative_rate: float = 1.0
) -> Log:
    if not 0 < negative_rate <= 1:
        raise InputError(
            f"--negative-rate is {negative_rate}. Give the share of non-clicks kept: above 0, at most 1."
        )
    checks.click_is_zero_or_one(frame)
    checks.counted_rows_have_impressions(frame)
    checks.position_is_in_range(frame)
    values = frame.values

    def numbers(name: str, default: float) -> np.ndarray:
        if name not in values:
            return np.full(values.height, default)
        return values[name].cast(pl.Float64).fill_null(default).to_numpy()

    def code(name: str) -> tuple[list[str], np.ndarray]:
        """Distinct values after a blank one, and each row's number among them."""
        if name not in values:
            return [""], np.zeros(values.height, np.int32)
        names, codes = coded(values[name])
        return ["", *names.to_list()], codes + 1

    id_columns = ["request_id", "ad_id", *_OF_REQUEST]
    ids = dict(zip(id_columns, thread_map(code, id_columns), strict=True))
    impressions, clicks, time = numbers("impressions", 1.0), numbers("click", 0.0), numbers("time", np.nan)
    counted = bool((impressions != 1).any() or (clicks > 1).any())
    first_position = 0 if "position" in values and values["position"].min() == 0 else reading.first_position
    position = numbers("position", NO_POSITION - 1 + first_position).astype(np.int32) + (1 - first_position)
    label = np.minimum(clicks / np.maximum(impressions, 1), 1)
    weight = impressions * (label + (1 - label) / negative_rate)
    label = np.divide(label * impressions, weight, out=label, where=weight > 0)

    of_ad = [
        name
        for name in values.columns
        if name in _DESCRIBES_AD or name in ad_features & frame.features.keys()
    ]
    ads, ad = _distinct_rows(values, "ad_id", ids["ad_id"], of_ad)
    contexts, context = _distinct_rows(
        values, None, code(""), [name for name in frame.features if name not in of_ad]
    )

    grouped = (ids["request_id"][1] > 0) & (not counted)
    request, request_keys = _number_requests(
        ids, grouped, counted, [position, context, ad, clicks, impressions], time
    )
    if grouped.any():
        checks.ad_is_once_in_a_request(frame, pl.Series(request), pl.Series(ids["ad_id"][1]))

    def of_request(by_row: np.ndarray, pick: np.ufunc, start: float) -> np.ndarray:
        by_request = np.full(len(request_keys), start, by_row.dtype)
        with np.errstate(invalid="ignore"):
            pick.at(by_request, request, by_row)
        return by_request

    request_time = of_request(time, np.fmin, np.nan)
    if not np.isnan(request_time).all():
        checks.request_has_a_time(frame, pl.Series(np.isnan(request_time)[request]))
    order = np.lexsort((request_keys, np.nan_to_num(request_time)))
    owners = []
    for name in _OF_REQUEST:
        codes = ids[name][1]
        owner = of_request(codes, np.maximum, 0)
        checks.request_has_one(frame, name, pl.Series((codes > 0) & (codes != owner[request])))
        owners.append(owner[order].astype(INDEX))
    rank = np.empty(len(order), INDEX)
    rank[order] = np.arange(len(order))
    offsets, rows = _sorted_rows(rank[request], position.astype(INDEX), ad)
    has_lists = bool(grouped.any()) and negative_rate == 1
    depth = of_request(numbers("depth", 0.0), np.maximum, 0)[order]
    depth = np.where(
        depth > 0, depth, lengths_of(offsets) * of_request(grouped, np.maximum, 0)[order] * has_lists
    )
    by_row = (
        ad[rows],
        context[rows],
        position[rows],
        label[rows].astype(np.float32),
        weight[rows].astype(np.float32),
    )
    arrays = [offsets, request_time[order], depth.astype(np.int32), *owners, *by_row]
    batch = Batch(*arrays)
    site, query, page, user = (ids[name][0] for name in _OF_REQUEST)
    return Log(
        frame,
        batch,
        rows,
        ads,
        contexts,
        site,
        query,
        page,
        user,
        is_timed(batch.time),
        has_lists,
        first_position,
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


def _distinct_rows(
    values: pl.DataFrame, id_column: str | None, ids: tuple[list[str], np.ndarray], columns: list[str]
) -> tuple[Table, np.ndarray]:
    """A table with each distinct combination of an id and some columns once, and each row's number in it."""
    names, codes = ids
    if not columns:
        return (
            (Table.of(names[1:]), (codes - 1).astype(INDEX))
            if id_column
            else (Table.of(names), codes.astype(INDEX))
        )
    rows = values.select(pl.Series(FILE, codes), *columns)
    distinct = rows.unique().sort(pl.all())
    numbered = rows.join(
        distinct.with_row_index("__number__"), rows.columns, nulls_equal=True, maintain_order="left"
    )
    table = to_table(pl.Series(names)[distinct[FILE]], distinct.drop(FILE), AD_KINDS)
    return table, numbered["__number__"].to_numpy(writable=True).astype(INDEX)


def _number_requests(
    ids: dict[str, tuple[list[str], np.ndarray]],
    grouped: np.ndarray,
    counted: bool,
    rest: list[np.ndarray],
    time: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's request, and each request's stable hash. A row without a request id stands alone."""
    names, codes = ids["request_id"]
    request, keys = codes.astype(np.int64) - 1, keys_of(names[1:] if grouped.any() else [])
    alone = np.flatnonzero(~grouped)
    if len(alone):
        own = np.ones(len(alone), KEY)
        for name in ("ad_id", *_OF_REQUEST):
            own = mix(own, keys_of(ids[name][0])[ids[name][1][alone]] | KEY(1))
        order = np.lexsort([column[alone] for column in (*rest, time)] + [own])
        alone, own = alone[order], own[order]
        if not counted:
            # Repeats of one impression are numbered, or an ad's rows would all fall on one side of a split.
            repeat = np.arange(len(own)) - np.searchsorted(own, own)
            own = mix(own, repeat.astype(KEY) + KEY(1))
        request[alone] = len(keys) + np.arange(len(alone))
        keys = np.append(keys, own)
    return request, keys

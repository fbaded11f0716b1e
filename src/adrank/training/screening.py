"""Screens a log's free columns: those left out that would help, and those that may come after the click."""

from typing import Any

import numpy as np
import polars as pl

from adrank.core.keys import keys_of
from adrank.core.ragged import offsets_of
from adrank.io.clicklog.spool import REQUEST_COLUMNS, ROW_HASH, Spool
from adrank.io.schema import HIERARCHY, is_outcome
from adrank.metrics.clicks import log_losses, logit, rarer_rows, sigmoid
from adrank.training.interactions import CodedRows, TableBooster

BLOCKS = 8
BINS = 16
MIN_CLICKED_ROWS = 30
# A column helps if it gains this much log likelihood, and this share of what is left to explain.
MIN_GAIN = 10.0
MIN_SHARE = 0.002
# A column is too good if it explains this share, or if some values are all but certain clicks.
LEAK_SHARE = 0.5
CERTAIN_RATE = 0.98
MAX_CHANCE = 1e-6
# Where more of the rows are clicked, a certain click is nothing odd.
MAX_CLICKED_SHARE = 0.8


def screen_columns(spool: Spool) -> list[dict[str, Any]]:
    """Returns what is worth saying of the free columns, the most telling first."""
    named = [name for name in spool.frame.features if name in spool.screened]
    left_out = [name for name in spool.frame.left_out if name in spool.screened]
    if not (named or left_out):
        return []
    log, rows = _in_blocks(spool.screened)
    if rarer_rows(rows.label) < MIN_CLICKED_ROWS:
        return []
    ids = [name for name in ("position", "depth", "ad_id", *REQUEST_COLUMNS, *HIERARCHY) if name in log]
    codes = {name: _codes(log[name], is_id=name in ids) for name in [*ids, *named, *left_out]}

    def gains(known: list[str], others: list[str]) -> dict[str, tuple[float, float]]:
        """Returns what each of the others gains, and that as a share of what is left to explain."""
        booster = TableBooster(rows._replace(codes=np.array([codes[name] for name in known + others])))
        values = booster.gains_after(range(len(known)), range(len(known), len(known + others)), MIN_GAIN)
        loss = float(rows.weight @ log_losses(rows.label, sigmoid(booster.logits)))
        return {name: (gain, min(gain / loss, 1.0)) for name, gain in zip(others, values, strict=True)}

    alone = gains(ids, named + left_out)
    leaks = {
        name
        for name, (gain, share) in alone.items()
        if gain >= MIN_GAIN and (share >= LEAK_SHARE or _marks_clicks(codes[name], rows))
    }
    trusted = [name for name in named if name not in leaks]
    beside_named = gains(ids + trusted, left_out) if trusted and left_out else alone
    suspects = leaks | {name for name in named if is_outcome(name) and alone[name][0] >= MIN_GAIN}
    findings = {name: alone[name][1] for name in suspects}
    for name in set(left_out) - leaks:
        gain, share = beside_named[name]
        if gain >= MIN_GAIN and share >= MIN_SHARE:
            findings[name] = share
    return [
        {
            "column": name,
            "used": name in named,
            "share_explained": share,
            "after_click": name in leaks or is_outcome(name),
            "by_name": name not in leaks and is_outcome(name),
        }
        for name, share in sorted(findings.items(), key=lambda finding: (-finding[1], finding[0]))
    ]


def _in_blocks(log: pl.DataFrame) -> tuple[pl.DataFrame, CodedRows]:
    """Sorts the rows into blocks of whole requests, and returns them with their labels but no codes yet."""
    log = log.sort(ROW_HASH, "click")
    if "request_id" in log and log["request_id"].count():
        blocks = (keys_of(log["request_id"]) % BLOCKS).astype(int)
    else:
        blocks = np.random.default_rng(0).integers(BLOCKS, size=log.height)
    log = log[np.argsort(blocks, kind="stable")]
    weight = log["impressions"].fill_null(1).to_numpy() if "impressions" in log else np.ones(log.height)
    label = np.minimum(log["click"].fill_null(0).to_numpy() / np.maximum(weight, 1), 1)
    start = np.full(log.height, logit((label @ weight + 0.5) / (weight.sum() + 1)))
    offsets = offsets_of(np.bincount(blocks, minlength=BLOCKS)).astype(np.int64)
    return log, CodedRows(np.empty((0, log.height), np.int32), label, weight, start, offsets, in_time=False)


def _codes(column: pl.Series, is_id: bool) -> np.ndarray:
    """Numbers a column's values. Numbers are put in bins, and a blank is a value too."""
    numbers = column.cast(pl.Float64, strict=False)
    if not is_id and numbers.count() == column.count() and numbers.n_unique() > BINS:
        values = numbers.to_numpy()
        edges = np.unique(np.nanquantile(values, np.linspace(0, 1, BINS + 1), method="lower"))
        return np.searchsorted(edges, values).astype(np.int32)
    return column.rank("dense").fill_null(0).to_numpy().astype(np.int32)


def _marks_clicks(codes: np.ndarray, rows: CodedRows) -> bool:
    """Says whether some values occur in clicked rows alone, as a sale does, and too often for chance."""
    is_clicked = rows.label > 0
    clicked = np.bincount(codes, is_clicked)
    total = np.bincount(codes)
    # The usual value of such a column is "none", and its other values may each be rare.
    others = np.arange(len(total)) != total.argmax()
    clicked = np.append(clicked, clicked[others].sum())
    total = np.append(total, total[others].sum())
    is_certain = (clicked >= CERTAIN_RATE * total) & (is_clicked.mean() ** clicked < MAX_CHANCE)
    return bool(is_certain.any() and is_clicked.mean() < MAX_CLICKED_SHARE)

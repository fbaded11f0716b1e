"""Measures predicted click rates, within each request (the paper's micro metrics) and over all rows."""

import math
from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.ragged import lengths_of

MICRO = ("micro_auc", "micro_mse", "micro_log_loss")
# The rows of `micro_by_request`.
MICRO_AUC = MICRO.index("micro_auc")
MICRO_MSE = MICRO.index("micro_mse")
MICRO_LOG_LOSS = MICRO.index("micro_log_loss")
MIN_PROBABILITY = 1e-15


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Turns log-odds into probabilities that are never quite 0 or 1."""
    return 1 / (1 + np.exp(-np.minimum(np.maximum(logits, -30.0), 30.0)))


def logit(rate: float) -> float:
    return math.log(rate / (1 - rate))


def log_losses(label: np.ndarray, ctr: np.ndarray) -> np.ndarray:
    ctr = np.clip(ctr, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return -(label * np.log(ctr) + (1 - label) * np.log1p(-ctr))


def rarer_rows(label: np.ndarray) -> int:
    """Counts the rows with a click, or those with a skip if they are fewer. A row of a report counts once."""
    return int(min(np.count_nonzero(label > 0), np.count_nonzero(label < 1)))


def micro_by_request(batch: Batch, ctr: np.ndarray) -> np.ndarray:
    """Returns each micro metric of each request, with the shape (len(MICRO), requests).

    They are NaN for a request without a click, and the AUC also for one without a skip.
    """
    return _micro(batch.offsets, batch.label, ctr.astype(float, copy=False))


@kernel
def _micro(offsets: np.ndarray, label: np.ndarray, ctr: np.ndarray) -> np.ndarray:
    out = np.full((len(MICRO), len(offsets) - 1), np.nan)
    for request in range(len(offsets) - 1):
        rows = range(offsets[request], offsets[request + 1])
        clicked = 0
        total_ctr = 0.0
        wins = 0.0
        for row in rows:
            total_ctr += ctr[row]
            if label[row] > 0:
                clicked += 1
                for other in rows:
                    # Branch-free for speed: a click above a skip counts 1, and a tie a half.
                    wins += (label[other] == 0) * ((ctr[row] > ctr[other]) + 0.5 * (ctr[row] == ctr[other]))
        if clicked:
            squared_error = 0.0
            log_loss = 0.0
            for row in rows:
                share = ctr[row] / total_ctr if total_ctr else 1 / len(rows)
                squared_error += ((label[row] > 0) - share) ** 2
                likelihood = share if label[row] > 0 else 1 - share
                log_loss -= math.log(max(likelihood, MIN_PROBABILITY))
            out[MICRO_AUC, request] = wins / (clicked * (len(rows) - clicked))
            out[MICRO_MSE, request] = squared_error / len(rows)
            out[MICRO_LOG_LOSS, request] = log_loss / len(rows)
    return out


def area_under_curve(ctr: np.ndarray, clicks: np.ndarray, skips: np.ndarray) -> float | None:
    """Returns the AUC of rows that each stand for some clicks and some skips. A tie counts a half."""
    if not clicks.any() or not skips.any():
        return None
    order = np.argsort(ctr)
    tie_starts = np.flatnonzero(np.diff(ctr[order], prepend=-1))
    clicks = np.add.reduceat(clicks[order], tie_starts)
    skips = np.add.reduceat(skips[order], tie_starts)
    skips_beaten = np.cumsum(skips) - skips / 2
    return float((clicks * skips_beaten).sum() / (clicks.sum() * skips.sum()))


def micro_sums(batch: Batch, ctr: np.ndarray) -> np.ndarray:
    """Returns the sums behind the micro metrics, which add up over shards.

    They are the total of each of MICRO, the number of requests that have each, and then the numbers of
    rows, of requests, and of requests with more than one ad.
    """
    micro = micro_by_request(batch, ctr)
    sizes = (batch.rows, batch.requests, (lengths_of(batch.offsets) > 1).sum())
    return np.concatenate([np.nansum(micro, axis=1), np.isfinite(micro).sum(axis=1), sizes])


def measure(batch: Batch, ctr: np.ndarray) -> dict[str, Any]:
    """Returns every measure of the predictions `ctr` for a batch."""
    return summarise(micro_sums(batch, ctr), batch, ctr)


def summarise(sums: np.ndarray, batch: Batch, ctr: np.ndarray) -> dict[str, Any]:
    """Returns every measure, the micro ones from `micro_sums`. One that the rows cannot give is None."""
    totals, counts, sizes = sums.reshape(3, -1).tolist()
    rows, requests, lists = sizes
    micro = {
        name: total / count if lists and count else None
        for name, total, count in zip(MICRO, totals, counts, strict=True)
    }
    clicks = batch.clicks
    weight = batch.weight.astype(float)
    total_clicks = float(clicks.sum())
    impressions = float(weight.sum())
    log_loss = None
    normalized_entropy = None
    if impressions:
        log_loss = float((weight * log_losses(batch.label, ctr)).sum() / impressions)
        if 0 < total_clicks < impressions:
            rate = np.array(total_clicks / impressions)
            normalized_entropy = float(log_loss / log_losses(rate, rate))
    return {
        **micro,
        "auc": area_under_curve(ctr, clicks, weight - clicks),
        "log_loss": log_loss,
        "normalized_entropy": normalized_entropy,
        "calibration": float((weight * ctr).sum() / total_clicks) if total_clicks else None,
        "rows": int(rows),
        "requests": int(requests),
        "clicks": round(total_clicks),
        # Every request with a click has an MSE, and only those with a skip too have an AUC.
        "clicked_requests": int(counts[MICRO_MSE]),
        "all_clicked_requests": int(counts[MICRO_MSE] - counts[MICRO_AUC]) if lists else 0,
    }

"""How good predicted click rates are: within each request (the paper's micro metrics) and over all rows."""

import math
from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.ragged import lengths_of

MICRO = ("micro_auc", "micro_mse", "micro_log_loss")
TINY = 1e-15


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Never quite 0 or 1."""
    return 1 / (1 + np.exp(-np.minimum(np.maximum(logits, -30.0), 30.0)))


def logit(rate: float) -> float:
    return math.log(rate / (1 - rate))


def log_losses(label: np.ndarray, ctr: np.ndarray) -> np.ndarray:
    ctr = np.clip(ctr, TINY, 1 - TINY)
    return -(label * np.log(ctr) + (1 - label) * np.log1p(-ctr))


def micro_by_request(batch: Batch, ctr: np.ndarray) -> np.ndarray:
    """MICRO x requests. NaN without a click, and for AUC also without a skip."""
    return _micro(batch.offsets, batch.label, ctr.astype(float, copy=False))


@kernel
def _micro(offsets: np.ndarray, label: np.ndarray, ctr: np.ndarray) -> np.ndarray:
    out = np.full((3, len(offsets) - 1), np.nan)
    for request in range(len(offsets) - 1):
        rows = range(offsets[request], offsets[request + 1])
        clicked, total, wins = 0, 0.0, 0.0
        for row in rows:
            total += ctr[row]
            if label[row] > 0:
                clicked += 1
                for other in rows:
                    wins += (label[other] == 0) * ((ctr[row] > ctr[other]) + 0.5 * (ctr[row] == ctr[other]))
        if clicked:
            squares = losses = 0.0
            for row in rows:
                share = ctr[row] / total if total else 1 / len(rows)
                squares += ((label[row] > 0) - share) ** 2
                losses -= math.log(max(share if label[row] > 0 else 1 - share, TINY))
            out[0, request] = wins / (clicked * (len(rows) - clicked))
            out[1, request], out[2, request] = squares / len(rows), losses / len(rows)
    return out


def area_under_curve(ctr: np.ndarray, clicks: np.ndarray, skips: np.ndarray) -> float | None:
    if not clicks.any() or not skips.any():
        return None
    order = np.argsort(ctr)
    starts = np.flatnonzero(np.diff(ctr[order], prepend=-1))
    clicks, skips = (np.add.reduceat(counts[order], starts) for counts in (clicks, skips))
    return float((clicks * (np.cumsum(skips) - skips / 2)).sum() / (clicks.sum() * skips.sum()))


def micro_sums(batch: Batch, ctr: np.ndarray) -> np.ndarray:
    """They add up over shards: each of MICRO, the requests that have it, then rows, requests and lists."""
    micro = micro_by_request(batch, ctr)
    sizes = (batch.rows, batch.requests, (lengths_of(batch.offsets) > 1).sum())
    return np.concatenate([np.nansum(micro, axis=1), np.isfinite(micro).sum(axis=1), sizes])


def measure(batch: Batch, ctr: np.ndarray) -> dict[str, Any]:
    return summarise(micro_sums(batch, ctr), batch, ctr)


def summarise(sums: np.ndarray, batch: Batch, ctr: np.ndarray) -> dict[str, Any]:
    """A measure that the rows cannot give is None."""
    totals, counts, (rows, requests, lists) = sums.reshape(3, -1).tolist()
    clicks, weight = batch.clicks, batch.weight.astype(float)
    clicked, shown = float(clicks.sum()), float(weight.sum())
    log_loss = float((weight * log_losses(batch.label, ctr)).sum() / shown) if shown else None
    rate = np.array(clicked / (shown or 1))
    return {
        **{name: totals[at] / counts[at] if lists and counts[at] else None for at, name in enumerate(MICRO)},
        "auc": area_under_curve(ctr, clicks, weight - clicks),
        "log_loss": log_loss,
        "normalized_entropy": float(log_loss / log_losses(rate, rate)) if 0 < clicked < shown else None,
        "calibration": float((weight * ctr).sum() / clicked) if clicked else None,
        "rows": int(rows),
        "requests": int(requests),
        "clicks": round(clicked),
        "clicked_requests": int(counts[1]),
        "all_clicked_requests": int(counts[1] - counts[0]) if lists else 0,
    }

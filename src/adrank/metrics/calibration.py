"""Predicted against actual clicks, by group."""

from typing import Any

import numpy as np

from adrank.core.batch import Batch

SHOWN_POSITIONS, SHOWN_SITES, BINS = 30, 30, 12
# The weight, in clicks, of the overall rate in a position's own.
POSITION_PRIOR = 2.0


def position_only(history: Batch, positions: np.ndarray) -> np.ndarray:
    """The click rate of each position in `history`: what a model has to beat."""
    count = int(max(history.position.max(initial=0), positions.max(initial=0))) + 1
    clicks, shown = (np.bincount(history.position, by, count) for by in (history.clicks, history.weight))
    mean = (clicks.sum() + 0.5) / (shown.sum() + 1)
    return ((clicks + POSITION_PRIOR) / (shown + POSITION_PRIOR / mean))[positions]


def calibration_tables(batch: Batch, ctr: np.ndarray, sites: list[str]) -> dict[str, list[dict[str, Any]]]:
    edges = np.unique(np.quantile(ctr, np.linspace(0, 1, BINS + 1)[1:-1]))
    position = np.minimum(batch.position, SHOWN_POSITIONS)
    by_site = _by_group(batch, ctr, batch.spread(batch.site), [site or "(none)" for site in sites])
    positions = ["unknown", *map(str, range(1, SHOWN_POSITIONS)), f"{SHOWN_POSITIONS}+"]
    return {
        "by_position": _by_group(batch, ctr, position, positions),
        "by_site": sorted(by_site, key=lambda row: -row["impressions"])[:SHOWN_SITES],
        "reliability": _by_group(batch, ctr, np.searchsorted(edges, ctr), list(map(str, range(1, BINS + 1)))),
    }


def _by_group(batch: Batch, ctr: np.ndarray, group: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    shown, clicks, predicted, variance = (
        np.bincount(group, values)
        for values in (batch.weight, batch.clicks, batch.weight * ctr, batch.weight * ctr * (1 - ctr))
    )
    return [
        {
            "name": names[at],
            "impressions": float(shown[at]),
            "clicks": float(clicks[at]),
            "predicted": float(predicted[at]),
            "calibration": float(predicted[at] / clicks[at]) if clicks[at] else None,
            # How far from 1 chance alone takes the ratio, 19 times in 20.
            "sampling_error": float(1.96 * np.sqrt(variance[at]) / predicted[at]) if predicted[at] else None,
        }
        for at in np.flatnonzero(shown)
    ]

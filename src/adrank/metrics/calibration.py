"""Compares predicted with actual clicks, by position, by site and by predicted rate."""

from typing import Any

import numpy as np

from adrank.core.batch import Batch

SHOWN_POSITIONS = 30
SHOWN_SITES = 30
RELIABILITY_BINS = 12
# The weight, in clicks, of the overall rate in a position's own.
POSITION_PRIOR = 2.0


def position_only(history: Batch, positions: np.ndarray) -> np.ndarray:
    """Predicts each position's click rate in `history`, which is what a model has to beat."""
    count = int(max(history.position.max(initial=0), positions.max(initial=0))) + 1
    clicks = np.bincount(history.position, history.clicks, count)
    impressions = np.bincount(history.position, history.weight, count)
    overall_rate = (clicks.sum() + 0.5) / (impressions.sum() + 1)
    rates = (clicks + POSITION_PRIOR) / (impressions + POSITION_PRIOR / overall_rate)
    return rates[positions]


def calibration_tables(batch: Batch, ctr: np.ndarray, sites: list[str]) -> dict[str, list[dict[str, Any]]]:
    """Tabulates clicks by position, for the largest sites, and by quantile of `ctr` ("reliability")."""
    position_names = ["unknown", *map(str, range(1, SHOWN_POSITIONS)), f"{SHOWN_POSITIONS}+"]
    by_position = _by_group(batch, ctr, np.minimum(batch.position, SHOWN_POSITIONS), position_names)

    site_names = [site or "(none)" for site in sites]
    by_site = _by_group(batch, ctr, batch.spread(batch.site), site_names)
    by_site.sort(key=lambda row: -row["impressions"])

    bin_edges = np.unique(np.quantile(ctr, np.linspace(0, 1, RELIABILITY_BINS + 1)[1:-1]))
    bin_names = [str(number) for number in range(1, RELIABILITY_BINS + 1)]
    reliability = _by_group(batch, ctr, np.searchsorted(bin_edges, ctr), bin_names)
    return {"by_position": by_position, "by_site": by_site[:SHOWN_SITES], "reliability": reliability}


def _by_group(batch: Batch, ctr: np.ndarray, group: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    """Returns a table row for each group that has impressions. `group` indexes `names`."""
    impressions = np.bincount(group, batch.weight)
    clicks = np.bincount(group, batch.clicks)
    predicted = np.bincount(group, batch.weight * ctr)
    variance = np.bincount(group, batch.weight * ctr * (1 - ctr))
    return [
        {
            "name": names[i],
            "impressions": float(impressions[i]),
            "clicks": float(clicks[i]),
            "predicted": float(predicted[i]),
            "calibration": float(predicted[i] / clicks[i]) if clicks[i] else None,
            # How far from 1 chance alone takes the ratio, 19 times in 20.
            "sampling_error": float(1.96 * np.sqrt(variance[i]) / predicted[i]) if predicted[i] else None,
        }
        for i in np.flatnonzero(impressions)
    ]

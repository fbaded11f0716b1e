"""The clicks that an average ad gets at a position on a site, worked out from the past alone."""

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.keys import KEY, KeyIndex, mix

PLACES = 64
# Prior strengths, in clicks.
AD_PRIOR, PLACE_PRIOR = 2.0, 2.0
ROUNDS = 12


def places_of(positions: np.ndarray) -> np.ndarray:
    """Positions from 0, with the deep ones together. An unknown position counts as the first."""
    return np.minimum(np.maximum(positions, 1), PLACES) - 1


def padded(values: np.ndarray, rows: int) -> np.ndarray:
    """A copy with zeros for new rows."""
    grown = np.zeros((rows, *values.shape[1:]), values.dtype)
    grown[: len(values)] = values
    return grown


class Exposure(Struct):
    """Fits clicks = site rate x position curve x ad rate, so better ads on top do not steepen the curve."""

    ads: KeyIndex
    cells: KeyIndex
    cell_of: np.ndarray  # int32 (cells, 2): ad, place
    cell_counts: np.ndarray  # (cells, 2): clicks, impressions weighted by their site's rate
    site_counts: np.ndarray  # (sites, 2): clicks, impressions weighted by the curve
    curve: np.ndarray

    @staticmethod
    def empty(sites: int) -> Exposure:
        none = KeyIndex.empty()
        return Exposure(
            none, none, np.zeros((0, 2), np.int32), np.zeros((0, 2)), np.zeros((sites, 2)), np.ones(PLACES)
        )

    def counted(self, batch: Batch, ad_keys: np.ndarray) -> tuple[Exposure, np.ndarray]:
        """Also returns the clicks expected of each row."""
        place, site, clicks = places_of(batch.position), batch.spread(batch.site), batch.clicks
        keys, sites = ad_keys[batch.ad], len(self.site_counts)

        def site_rates(curve: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            counts = self.site_counts + np.column_stack(
                [np.bincount(site, values, sites) for values in (clicks, batch.weight * curve[place])]
            )
            mean = (counts[:, 0].sum() + 0.5) / (counts[:, 1].sum() + 1)
            return counts, (counts[:, 0] + PLACE_PRIOR) / (counts[:, 1] * mean + PLACE_PRIOR), mean

        ads, ad = self.ads.extended(keys)
        cells, cell = self.cells.extended(mix(keys, place.astype(KEY) + KEY(1)))
        cell_of, cell_counts = padded(self.cell_of, len(cells)), padded(self.cell_counts, len(cells))
        cell_of[cell, 0], cell_of[cell, 1] = ad, place
        cell_counts[:, 0] += np.bincount(cell, clicks, len(cells))
        cell_counts[:, 1] += np.bincount(cell, batch.weight * site_rates(self.curve)[1][site], len(cells))
        curve = _fit_curve(cell_of, cell_counts, len(ads), self.curve, ROUNDS if not len(self.ads) else 3)
        site_counts, relative, mean = site_rates(curve)
        expected = batch.weight * curve[place] * (mean * relative)[site]
        return Exposure(ads, cells, cell_of, cell_counts, site_counts, curve), expected


@kernel
def _fit_curve(
    cell_of: np.ndarray, counts: np.ndarray, ads: int, curve: np.ndarray, rounds: int
) -> np.ndarray:
    """Alternates between ads and places. The curve averages 1 over impressions."""
    clicks, shown = np.zeros(PLACES), np.zeros(PLACES)
    for cell in range(len(counts)):
        clicks[cell_of[cell, 1]] += counts[cell, 0]
        shown[cell_of[cell, 1]] += counts[cell, 1]
    mean, curve = (clicks.sum() + 0.5) / (shown.sum() + 1), curve.copy()
    for _ in range(rounds):
        got, due, seen = np.full(ads, AD_PRIOR), np.full(ads, AD_PRIOR), np.zeros(PLACES)
        for cell in range(len(counts)):
            got[cell_of[cell, 0]] += counts[cell, 0]
            due[cell_of[cell, 0]] += counts[cell, 1] * mean * curve[cell_of[cell, 1]]
        for cell in range(len(counts)):
            seen[cell_of[cell, 1]] += counts[cell, 1] * mean * got[cell_of[cell, 0]] / due[cell_of[cell, 0]]
        above, total = 1.0, 1.0
        for place in range(PLACES):
            curve[place] = above = (clicks[place] + PLACE_PRIOR) / (seen[place] + PLACE_PRIOR / above)
            total += above * shown[place]
        for place in range(PLACES):
            curve[place] *= (shown.sum() + 1) / total
    return curve

"""Estimates, from the past alone, the clicks that an average ad gets at a position on a site.

A place is a position counted from 0, with all the deep ones together. A cell is one ad in one place.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.keys import KEY, KeyIndex, mix

PLACES = 64
# The strengths of the priors, in clicks.
AD_PRIOR = 2.0
PLACE_PRIOR = 2.0
SITE_PRIOR = 2.0
# A later fit of the curve starts from the last one, and so needs fewer rounds.
FIRST_FIT_ROUNDS = 12
LATER_FIT_ROUNDS = 3

# The columns of `Exposure.cell_of`.
AD = 0
PLACE = 1
# The columns of `Exposure.cell_counts` and `Exposure.site_counts`.
CLICKS = 0
IMPRESSIONS = 1


def places_of(positions: np.ndarray) -> np.ndarray:
    """Returns the place of each position. An unknown position counts as the first."""
    return np.minimum(np.maximum(positions, 1), PLACES) - 1


def padded(values: np.ndarray, rows: int) -> np.ndarray:
    """Returns a copy of `values` that is filled up to `rows` rows with zeros."""
    grown = np.zeros((rows, *values.shape[1:]), values.dtype)
    grown[: len(values)] = values
    return grown


class _SiteRates(NamedTuple):
    counts: np.ndarray  # as `Exposure.site_counts`
    mean: float  # the click rate over all sites
    relative: np.ndarray  # each site's click rate over the mean


class Exposure(Struct):
    """Fits clicks = site rate x position curve x ad rate, so better ads on top do not steepen the curve."""

    ads: KeyIndex
    cells: KeyIndex
    cell_of: np.ndarray  # int32 (cells, 2): ad, place
    cell_counts: np.ndarray  # (cells, 2): clicks, impressions weighted by their site's rate
    site_counts: np.ndarray  # (sites, 2): clicks, impressions weighted by the curve
    curve: np.ndarray  # the relative click rate of each place

    @staticmethod
    def empty(sites: int) -> Exposure:
        no_keys = KeyIndex.empty()
        return Exposure(
            ads=no_keys,
            cells=no_keys,
            cell_of=np.zeros((0, 2), np.int32),
            cell_counts=np.zeros((0, 2)),
            site_counts=np.zeros((sites, 2)),
            curve=np.ones(PLACES),
        )

    def counted(self, batch: Batch, ad_keys: np.ndarray) -> tuple[Exposure, np.ndarray]:
        """Returns the exposure after `batch` too, and the clicks that it expects of each row."""
        place = places_of(batch.position)
        site = batch.spread(batch.site)
        clicks = batch.clicks
        keys = ad_keys[batch.ad]

        ads, ad = self.ads.extended(keys)
        cells, cell = self.cells.extended(mix(keys, place.astype(KEY) + KEY(1)))
        cell_of = padded(self.cell_of, len(cells))
        cell_of[cell, AD] = ad
        cell_of[cell, PLACE] = place

        site_rates = self._site_rates(site, clicks, batch.weight * self.curve[place])
        cell_counts = padded(self.cell_counts, len(cells))
        cell_counts[:, CLICKS] += np.bincount(cell, clicks, len(cells))
        cell_counts[:, IMPRESSIONS] += np.bincount(cell, batch.weight * site_rates.relative[site], len(cells))

        rounds = LATER_FIT_ROUNDS if len(self.ads) else FIRST_FIT_ROUNDS
        curve = _fit_curve(cell_of, cell_counts, len(ads), self.curve, rounds)

        impressions = batch.weight * curve[place]
        site_rates = self._site_rates(site, clicks, impressions)
        exposure = Exposure(
            ads=ads,
            cells=cells,
            cell_of=cell_of,
            cell_counts=cell_counts,
            site_counts=site_rates.counts,
            curve=curve,
        )
        return exposure, impressions * (site_rates.mean * site_rates.relative)[site]

    def expected_anywhere(self, batch: Batch) -> np.ndarray:
        """Returns the clicks that each row's position gets on average, whatever the ad and the site."""
        clicks, impressions = self.site_counts.sum(axis=0)
        return batch.weight * self.curve[places_of(batch.position)] * (clicks + 0.5) / (impressions + 1)

    def _site_rates(self, site: np.ndarray, clicks: np.ndarray, impressions: np.ndarray) -> _SiteRates:
        """Returns the sites' rates with new rows added, whose `impressions` are weighted by the curve."""
        sites = len(self.site_counts)
        new_clicks = np.bincount(site, clicks, sites)
        new_impressions = np.bincount(site, impressions, sites)
        counts = self.site_counts + np.column_stack([new_clicks, new_impressions])
        mean = (counts[:, CLICKS].sum() + 0.5) / (counts[:, IMPRESSIONS].sum() + 1)
        relative = (counts[:, CLICKS] + SITE_PRIOR) / (counts[:, IMPRESSIONS] * mean + SITE_PRIOR)
        return _SiteRates(counts=counts, mean=mean, relative=relative)


@kernel
def _fit_curve(
    cell_of: np.ndarray, counts: np.ndarray, ads: int, curve: np.ndarray, rounds: int
) -> np.ndarray:
    """Fits the ads' rates and the curve in turn. Returns the curve, which averages 1 over impressions."""
    place_clicks = np.zeros(PLACES)
    place_impressions = np.zeros(PLACES)
    for cell in range(len(counts)):
        place = cell_of[cell, PLACE]
        place_clicks[place] += counts[cell, CLICKS]
        place_impressions[place] += counts[cell, IMPRESSIONS]
    mean = (place_clicks.sum() + 0.5) / (place_impressions.sum() + 1)

    curve = curve.copy()
    for _ in range(rounds):
        ad_clicks = np.full(ads, AD_PRIOR)
        ad_expected = np.full(ads, AD_PRIOR)
        for cell in range(len(counts)):
            ad = cell_of[cell, AD]
            ad_clicks[ad] += counts[cell, CLICKS]
            ad_expected[ad] += counts[cell, IMPRESSIONS] * mean * curve[cell_of[cell, PLACE]]

        place_expected = np.zeros(PLACES)
        for cell in range(len(counts)):
            ad = cell_of[cell, AD]
            place = cell_of[cell, PLACE]
            place_expected[place] += counts[cell, IMPRESSIONS] * mean * ad_clicks[ad] / ad_expected[ad]

        # Each place's prior is the rate of the place above it.
        rate = 1.0
        total = 1.0
        for place in range(PLACES):
            rate = (place_clicks[place] + PLACE_PRIOR) / (place_expected[place] + PLACE_PRIOR / rate)
            curve[place] = rate
            total += rate * place_impressions[place]
        for place in range(PLACES):
            curve[place] *= (place_impressions.sum() + 1) / total
    return curve

"""Simulates the logging policy, an imperfect earlier ad server, and the clicks on the ads that it showed."""

from typing import NamedTuple

import numpy as np

from adrank.core.ragged import group_by
from adrank.core.threads import thread_map
from adrank.simulate.market import SEEN_SHARE, Market, Requests
from adrank.simulate.wording import PRODUCTS, PRODUCTS_A_CATEGORY

CANDIDATES_PER_REQUEST = 20
MIN_SHOWN = 3
MAX_SHOWN = 13
# These shares of the candidates are drawn from the request's product, and from that or its category.
SAME_PRODUCT_SHARE = 0.45
SAME_CATEGORY_SHARE = 0.8
# The policy sees an ad's log-odds through noise with this standard deviation.
POLICY_NOISE = 1.2
# Each job has a random stream of its own, so the log does not depend on the number of threads.
REQUESTS_PER_JOB = 20_000


class Impressions(NamedTuple):
    """These are the rows of a click log, in order of request and position, with their true click rates."""

    request: np.ndarray
    ad: np.ndarray
    position: np.ndarray
    click: np.ndarray
    true_ctr: np.ndarray
    true_q: np.ndarray  # the true click rate at position 1
    click_threshold: np.ndarray  # a row is clicked if its true click rate is above this


class _AdsByProduct(NamedTuple):
    offsets: np.ndarray  # by product, into the ads
    ads: np.ndarray


def draw_impressions(market: Market, requests: Requests, rng: np.random.Generator) -> Impressions:
    """Shows ads for every request, and draws their clicks."""
    count = len(requests.time)
    by_product = _AdsByProduct(*group_by(market.product.astype(np.uint32), len(PRODUCTS)))
    starts = range(0, count, REQUESTS_PER_JOB)
    streams = rng.spawn(len(starts))

    def run_job(job: int) -> Impressions:
        batch = np.arange(starts[job], min(starts[job] + REQUESTS_PER_JOB, count))
        candidates = _draw_candidates(by_product, requests.product[batch], streams[job])
        return _show_ads(market, requests, batch, candidates, streams[job])

    parts = thread_map(run_job, range(len(starts)))
    return Impressions(*map(np.concatenate, zip(*parts, strict=True)))


def _draw_candidates(by_product: _AdsByProduct, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a sorted row of ads for each wanted product. A row may hold an ad twice."""
    shape = (len(wanted), CANDIDATES_PER_REQUEST)
    same_product = wanted[:, None]
    first_in_category = same_product - same_product % PRODUCTS_A_CATEGORY
    draw = rng.random(shape)
    same_category = first_in_category + rng.integers(PRODUCTS_A_CATEGORY, size=shape)
    any_product = rng.integers(len(PRODUCTS), size=shape)
    product = np.where(draw < SAME_CATEGORY_SHARE, same_category, any_product)
    product = np.where(draw < SAME_PRODUCT_SHARE, same_product, product)

    # Squaring favours a product's first ads, which leaves a long tail of rare ones.
    ads_in_product = np.diff(by_product.offsets)[product]
    within_product = (rng.random(shape) ** 2 * ads_in_product).astype(int)
    index = np.minimum(by_product.offsets[product] + within_product, len(by_product.ads) - 1)
    return np.sort(by_product.ads[index], axis=1)


def _show_ads(
    market: Market, requests: Requests, batch: np.ndarray, candidates: np.ndarray, rng: np.random.Generator
) -> Impressions:
    """Ranks the candidates of the requests `batch`, shows the best few, and draws their clicks."""
    shape = candidates.shape
    appeal = market.appeal(requests, batch.repeat(CANDIDATES_PER_REQUEST), candidates.ravel()).reshape(shape)
    is_distinct = np.diff(candidates, axis=1, prepend=-1) != 0
    has_started = market.start[candidates] <= requests.time[batch, None]
    is_eligible = is_distinct & has_started
    # Every request shows at least one ad.
    is_eligible[:, 0] |= ~is_eligible.any(axis=1)
    policy_score = appeal - POLICY_NOISE * rng.normal(size=shape)
    ranking = np.argsort(np.where(is_eligible, -policy_score, np.inf), axis=1)
    slots = rng.integers(MIN_SHOWN, MAX_SHOWN + 1, len(batch))
    shown_count = np.minimum(slots, is_eligible.sum(axis=1))

    row, rank = np.nonzero(np.arange(CANDIDATES_PER_REQUEST) < shown_count[:, None])
    column = ranking[row, rank]
    position = rank + 1
    shown_appeal = appeal[row, column]
    site = requests.site[batch[row]]
    true_ctr = market.click_rate(shown_appeal, site, position)

    # The true rates allow for unseen requests, so the thresholds of the seen ones are scaled to match.
    is_seen = rng.random(len(batch)) < SEEN_SHARE
    click_threshold = np.where(is_seen[row], rng.random(len(row)) * SEEN_SHARE, 1).astype(np.float32)
    return Impressions(
        request=batch[row],
        ad=candidates[row, column],
        position=position.astype(np.int32),
        click=(click_threshold < true_ctr).astype(np.int8),
        true_ctr=true_ctr,
        true_q=market.click_rate(shown_appeal, site, position=1),
        click_threshold=click_threshold,
    )

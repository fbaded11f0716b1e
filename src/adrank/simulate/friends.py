"""Simulates a social graph, along which a click makes the user's friends likelier to click too."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adrank.core.calendar import DAY
from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.ragged import group_by, owners_of, take_runs
from adrank.simulate.impressions import Impressions
from adrank.simulate.market import DAYS, START, Market, Requests, long_tail

FRIENDS_PER_USER = 10


class Friendships(NamedTuple):
    """These are the edges of the graph, in order of their source, who can influence their target."""

    source: np.ndarray
    target: np.ndarray


def draw_friendships(users: int, rng: np.random.Generator) -> Friendships:
    """Joins users at random, so that only contagion makes friends click alike."""
    count = FRIENDS_PER_USER * users
    source = long_tail(rng, users, count, exponent=0.5)
    target = rng.integers(users, size=count)
    source, target = np.divmod(np.unique(source * users + target), users)
    is_loop = source == target
    return Friendships(source=source[~is_loop], target=target[~is_loop])


def spread_clicks(
    market: Market, requests: Requests, impressions: Impressions, friendships: Friendships, contagion: float
) -> None:
    """Raises the click rates of what a friend clicked on an earlier day, and redoes the clicks, in place."""
    edge_offsets, _ = group_by(friendships.source.astype(np.uint32), market.users)
    day_starts = requests.time[impressions.request].searchsorted(START + DAY * np.arange(DAYS + 1))
    # These hold pairs of a user and something that a friend of theirs has clicked.
    ad_exposures = KeyIndex.empty()
    advertiser_exposures = KeyIndex.empty()
    for start, stop in pairwise(day_starts):
        day = slice(start, stop)
        request = impressions.request[day]
        user = requests.user[request]
        site = requests.site[request]
        ad = impressions.ad[day]
        advertiser = market.advertiser[ad]

        knows_ad = ad_exposures.find(_pair_keys(user, ad)) >= 0
        knows_advertiser = advertiser_exposures.find(_pair_keys(user, advertiser)) >= 0
        exposures = knows_ad.astype(int) + knows_advertiser
        appeal = market.appeal(requests, request, ad) + contagion / 2 * exposures
        impressions.true_ctr[day] = market.click_rate(appeal, site, impressions.position[day])
        impressions.true_q[day] = market.click_rate(appeal, site, position=1)
        is_clicked = impressions.click_threshold[day] < impressions.true_ctr[day]
        impressions.click[day] = is_clicked

        offsets_by_click, edges = take_runs(edge_offsets, user[is_clicked])
        friend = friendships.target[edges]
        clicked_row = np.flatnonzero(is_clicked)[owners_of(offsets_by_click)]
        ad_exposures, _ = ad_exposures.extended(_pair_keys(friend, ad[clicked_row]))
        advertiser_exposures, _ = advertiser_exposures.extended(_pair_keys(friend, advertiser[clicked_row]))


def _pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return mix(users.astype(KEY) + KEY(1), items.astype(KEY) + KEY(1))

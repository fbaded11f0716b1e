"""Requests to a simulated market, the ads that an imperfect earlier system showed, and their clicks."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from adrank.core.calendar import DAY
from adrank.core.errors import InputError
from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.ragged import group_by, owners_of, take_runs
from adrank.core.threads import thread_map
from adrank.io.atomic import check_writable
from adrank.io.writing import write_table
from adrank.simulate.market import DAYS, SEEN_SHARE, START, Market, Requests, ids, long_tail
from adrank.simulate.wording import CATEGORIES, OTHER_NAMES, PRODUCTS, PRODUCTS_A_CATEGORY, SITES, STYLES

CANDIDATES, FEWEST_SHOWN, MAX_SHOWN = 20, 3, 13
SEARCH_SHARE, FRIENDS = 0.5, 10
# The earlier system sees an ad's appeal through this much noise.
NOISE = 1.2
CHUNK = 20_000
MAX_REQUESTS, MAX_ADS = 50_000_000, 10_000_000


class Rows(NamedTuple):
    request: np.ndarray
    ad: np.ndarray
    position: np.ndarray
    click: np.ndarray
    true_ctr: np.ndarray
    true_q: np.ndarray
    luck: np.ndarray  # a row is clicked if this is under its true click rate


@dataclass
class Simulation:
    ads: pl.DataFrame
    users: pl.DataFrame
    pages: pl.DataFrame
    log: pl.DataFrame
    graph: pl.DataFrame
    truth: pl.DataFrame  # for each row of the log: `true_ctr` where it was shown, and `true_q` at position 1

    def write(self, folder: Path) -> None:
        paths = {name: folder / f"{name}.parquet" for name in vars(self)}
        for path in paths.values():
            check_writable(path)
        for name, path in paths.items():
            write_table(getattr(self, name), path)


def simulate(
    requests: int = 100_000, n_ads: int = 5_000, seed: int = 0, contagion: float = 0.0
) -> Simulation:
    """A friend's earlier click adds `contagion` to an ad's log-odds, and half to its advertiser's."""
    if not 0 <= contagion <= 10:
        raise InputError(f"The contagion is {contagion}. Give a number from 0 to 10.")
    if not (1 <= requests <= MAX_REQUESTS and 1 <= n_ads <= MAX_ADS and seed >= 0):
        raise InputError(
            f"Simulate 1 to {MAX_REQUESTS:,} requests and 1 to {MAX_ADS:,} ads, with a seed of 0 or more."
        )
    rng = np.random.default_rng(seed)
    market = Market(n_ads, max(requests // 10, 10), max(min(requests // 50, 20_000), 10), rng)
    asked = draw_requests(market, requests, rng)
    starts = range(0, requests, CHUNK)
    by_product = group_by(market.product.astype(np.uint32), len(PRODUCTS))
    chunks = thread_map(
        lambda pair: _show(
            market, by_product, asked, np.arange(pair[0], min(pair[0] + CHUNK, requests)), pair[1]
        ),
        zip(starts, rng.spawn(len(starts)), strict=True),
    )
    rows = Rows(*map(np.concatenate, zip(*chunks, strict=True)))
    friends = draw_friends(len(market.age), np.random.default_rng([seed, 1]))
    if contagion:
        _spread_clicks(market, asked, rows, friends, contagion)
    names = np.where(rng.random(requests) < 0.2, len(PRODUCTS), 0) + asked.product
    query = (
        pl.Series([*(f"{style} " for style in STYLES), ""])[asked.style]
        + pl.Series(PRODUCTS + OTHER_NAMES)[names]
    )
    of_request = pl.DataFrame(
        {
            "request_id": ids("r", np.arange(requests)),
            "time": pl.Series(asked.time * 1000).cast(pl.Datetime("ms", "UTC")),
            "site": pl.Series(SITES)[asked.site],
            "query": query.set(pl.Series(asked.page >= 0), None),
            "page_id": ids("p", asked.page),
            "user_id": ids("u", asked.user),
        }
    )
    ads = market.ads_table()
    log = of_request[rows.request].with_columns(
        ad_id=ads["ad_id"][rows.ad], position=rows.position, click=rows.click
    )
    truth = log.select("request_id", "ad_id", true_ctr=rows.true_ctr, true_q=rows.true_q)
    graph = pl.DataFrame({"source": ids("u", friends[0]), "target": ids("u", friends[1])})
    return Simulation(ads, market.users_table(), market.pages_table(), log, graph, truth)


def draw_friends(users: int, rng: np.random.Generator) -> np.ndarray:
    """Sources and targets, at random, so that only contagion makes friends click alike."""
    count = FRIENDS * users
    edges = np.unique(long_tail(rng, users, count, 0.5) * users + rng.integers(users, size=count))
    pairs = np.array(np.divmod(edges, users))
    return pairs[:, pairs[0] != pairs[1]]


def _spread_clicks(
    market: Market, asked: Requests, rows: Rows, friends: np.ndarray, contagion: float
) -> None:
    """Day by day, and in place."""
    offsets = group_by(friends[0].astype(np.uint32), len(market.age))[0]
    user, heard = asked.user[rows.request], [KeyIndex.empty(), KeyIndex.empty()]
    for start, stop in pairwise(asked.time[rows.request].searchsorted(START + DAY * np.arange(DAYS + 1))):
        day = slice(start, stop)
        things = (rows.ad[day], market.advertiser[rows.ad[day]])
        lift = sum(index.find(_pairs(user[day], own)) >= 0 for index, own in zip(heard, things, strict=True))
        appeal = market.appeal(asked, rows.request[day], rows.ad[day]) + contagion / 2 * lift
        site = asked.site[rows.request[day]]
        rows.true_ctr[day], rows.true_q[day] = (
            market.click_rate(appeal, site, at) for at in (rows.position[day], 1)
        )
        rows.click[day] = clicked = rows.luck[day] < rows.true_ctr[day]
        told, edges = take_runs(offsets, user[day][clicked])
        heard = [
            index.extended(_pairs(friends[1][edges], own[clicked][owners_of(told)]))[0]
            for index, own in zip(heard, things, strict=True)
        ]


def _pairs(users: np.ndarray, things: np.ndarray) -> np.ndarray:
    return mix(users.astype(KEY) + KEY(1), things.astype(KEY) + KEY(1))


def draw_requests(market: Market, count: int, rng: np.random.Generator) -> Requests:
    user, searching = long_tail(rng, len(market.age), count, 0.6), rng.random(count) < SEARCH_SHARE
    page = long_tail(rng, len(market.page_site), count, 0.8)
    own = market.interests[user, rng.integers(2, size=count)]
    category = np.where(rng.random(count) < 0.6, own, long_tail(rng, len(CATEGORIES), count, 1.0))
    wanted = category * PRODUCTS_A_CATEGORY + long_tail(rng, PRODUCTS_A_CATEGORY, count, 1.5)
    return Requests(
        time=np.sort(rng.integers(START, START + DAYS * DAY, count)),
        site=np.where(searching, 0, market.page_site[page]),
        user=user,
        product=np.where(searching, wanted, market.page_product[page]),
        style=np.where(searching & (rng.random(count) < 0.5), rng.integers(len(STYLES), size=count), -1),
        page=np.where(searching, -1, page),
    )


def _show(
    market: Market,
    by_product: tuple[np.ndarray, np.ndarray],
    asked: Requests,
    chosen: np.ndarray,
    rng: np.random.Generator,
) -> Rows:
    shape, (offsets, order) = (len(chosen), CANDIDATES), by_product
    product, nearness = asked.product[chosen, None], rng.random(shape)
    sibling = product - product % PRODUCTS_A_CATEGORY + rng.integers(PRODUCTS_A_CATEGORY, size=shape)
    product = np.where(
        nearness < 0.45, product, np.where(nearness < 0.8, sibling, rng.integers(len(PRODUCTS), size=shape))
    )
    # Squaring favours a product's first ads: the long tail.
    picks = offsets[product] + (rng.random(shape) ** 2 * np.diff(offsets)[product]).astype(int)
    ad = np.sort(order[np.minimum(picks, len(order) - 1)], axis=1)
    appeal = market.appeal(asked, chosen.repeat(CANDIDATES), ad.ravel()).reshape(shape)
    usable = (np.diff(ad, axis=1, prepend=-1) != 0) & (market.start[ad] <= asked.time[chosen, None])
    usable[:, 0] |= ~usable.any(axis=1)
    ranked = np.argsort(np.where(usable, NOISE * rng.normal(size=shape) - appeal, np.inf), axis=1)
    depth = np.minimum(rng.integers(FEWEST_SHOWN, MAX_SHOWN + 1, len(chosen)), usable.sum(axis=1))
    own, place = np.nonzero(np.arange(CANDIDATES) < depth[:, None])
    appeal, site = appeal[own, ranked[own, place]], asked.site[chosen[own]]
    true_ctr = market.click_rate(appeal, site, place + 1)
    seen = rng.random(len(chosen)) < SEEN_SHARE
    luck = np.where(seen[own], rng.random(len(own)) * SEEN_SHARE, 1).astype(np.float32)
    return Rows(
        chosen[own],
        ad[own, ranked[own, place]],
        (place + 1).astype(np.int32),
        (luck < true_ctr).astype(np.int8),
        true_ctr,
        market.click_rate(appeal, site, 1),
        luck,
    )

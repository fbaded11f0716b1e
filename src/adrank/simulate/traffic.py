"""Simulates four weeks of requests to a market, and returns them as the tables that a user would bring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from adrank.core.calendar import DAY
from adrank.core.errors import InputError
from adrank.io.atomic import check_writable
from adrank.io.writing import write_table
from adrank.simulate.friends import draw_friendships, spread_clicks
from adrank.simulate.impressions import draw_impressions
from adrank.simulate.market import DAYS, START, Market, Requests, format_ids, long_tail
from adrank.simulate.wording import CATEGORIES, PRODUCTS, PRODUCTS_A_CATEGORY, SITES, STYLES, SYNONYMS

MAX_REQUESTS = 50_000_000
MAX_ADS = 10_000_000
MAX_PAGES = 20_000
SEARCH_SHARE = 0.5
# These shares of the searches are within the user's interests, name a style, and use a product's synonym.
INTEREST_SHARE = 0.6
STYLE_SHARE = 0.5
SYNONYM_SHARE = 0.2


@dataclass
class Simulation:
    """A simulation is a market's tables and click log, with the true click rates behind the log."""

    ads: pl.DataFrame
    users: pl.DataFrame
    pages: pl.DataFrame
    log: pl.DataFrame
    graph: pl.DataFrame
    truth: pl.DataFrame  # for each row of the log: `true_ctr` where it was shown, and `true_q` at position 1

    def write(self, folder: Path) -> None:
        """Writes each table as a Parquet file, once it is known that all of them can be written."""
        paths = {name: folder / f"{name}.parquet" for name in vars(self)}
        for path in paths.values():
            check_writable(path)
        for name, path in paths.items():
            write_table(getattr(self, name), path)


def simulate(
    requests: int = 100_000, n_ads: int = 5_000, seed: int = 0, contagion: float = 0.0
) -> Simulation:
    """Returns a simulated market and its click log, which are the same for the same arguments.

    A friend's earlier click adds `contagion` to the log-odds of that ad, and half as much to those of its
    advertiser's other ads.
    """
    if not 0 <= contagion <= 10:
        raise InputError(f"The contagion is {contagion}. Give a number from 0 to 10.")
    if not (1 <= requests <= MAX_REQUESTS and 1 <= n_ads <= MAX_ADS and seed >= 0):
        raise InputError(
            f"Simulate 1 to {MAX_REQUESTS:,} requests and 1 to {MAX_ADS:,} ads, with a seed of 0 or more."
        )
    rng = np.random.default_rng(seed)
    users = max(requests // 10, 10)
    pages = max(min(requests // 50, MAX_PAGES), 10)
    market = Market(ads=n_ads, users=users, pages=pages, rng=rng)
    traffic = draw_requests(market, requests, rng)
    impressions = draw_impressions(market, traffic, rng)
    friendships = draw_friendships(users, np.random.default_rng([seed, 1]))
    if contagion:
        spread_clicks(market, traffic, impressions, friendships, contagion)

    ads = market.ads_table()
    log = _requests_table(traffic, rng)[impressions.request].with_columns(
        ad_id=ads["ad_id"][impressions.ad],
        position=impressions.position,
        click=impressions.click,
    )
    graph = pl.DataFrame(
        {"source": format_ids("u", friendships.source), "target": format_ids("u", friendships.target)}
    )
    return Simulation(
        ads=ads,
        users=market.users_table(),
        pages=market.pages_table(),
        log=log,
        graph=graph,
        truth=log.select("request_id", "ad_id", true_ctr=impressions.true_ctr, true_q=impressions.true_q),
    )


def draw_requests(market: Market, count: int, rng: np.random.Generator) -> Requests:
    """Draws searches and page views, in which a few users, pages and products are far the commonest."""
    user = long_tail(rng, market.users, count, exponent=0.6)
    is_search = rng.random(count) < SEARCH_SHARE
    page = long_tail(rng, market.pages, count, exponent=0.8)

    interest = market.interests[user, rng.integers(2, size=count)]
    follows_interest = rng.random(count) < INTEREST_SHARE
    popular_category = long_tail(rng, len(CATEGORIES), count, exponent=1.0)
    category = np.where(follows_interest, interest, popular_category)
    within_category = long_tail(rng, PRODUCTS_A_CATEGORY, count, exponent=1.5)
    searched_product = category * PRODUCTS_A_CATEGORY + within_category

    time = np.sort(rng.integers(START, START + DAYS * DAY, count))
    names_style = is_search & (rng.random(count) < STYLE_SHARE)
    style = rng.integers(len(STYLES), size=count)
    return Requests(
        time=time,
        site=np.where(is_search, SITES.index("search"), market.page_site[page]),
        user=user,
        product=np.where(is_search, searched_product, market.page_product[page]),
        style=np.where(names_style, style, -1),
        page=np.where(is_search, -1, page),
    )


def _requests_table(requests: Requests, rng: np.random.Generator) -> pl.DataFrame:
    """Returns the log's columns that describe a request, with each search put into words."""
    count = len(requests.time)
    uses_synonym = rng.random(count) < SYNONYM_SHARE
    product_name = pl.Series(PRODUCTS + SYNONYMS)[requests.product + uses_synonym * len(PRODUCTS)]
    # The style -1 selects the empty prefix at the end.
    prefixes = pl.Series([*(f"{style} " for style in STYLES), ""])
    query = prefixes[requests.style] + product_name
    is_page_view = pl.Series(requests.page >= 0)
    return pl.DataFrame(
        {
            "request_id": format_ids("r", np.arange(count)),
            "time": pl.Series(requests.time * 1000).cast(pl.Datetime("ms", "UTC")),
            "site": pl.Series(SITES)[requests.site],
            "query": query.set(is_page_view, None),
            "page_id": format_ids("p", requests.page),
            "user_id": format_ids("u", requests.user),
        }
    )

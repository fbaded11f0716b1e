"""Draws a market's ads, users and pages, and gives the true click rate of any ad in any request.

A seed gives the same market only as long as the random draws stay in this order.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from adrank.core.calendar import DAY
from adrank.metrics.clicks import sigmoid
from adrank.simulate import wording
from adrank.simulate.wording import CATEGORIES, OFFERS, PRODUCTS, PRODUCTS_A_CATEGORY, SITES, STYLES

START = 1_767_225_600  # 1 January 2026, UTC
DAYS = 28
# In the other requests, the user never looks at the ads.
SEEN_SHARE = 0.69
# This share of the ads starts after the first day.
LATE_SHARE = 0.2
# Users and advertisers have hidden vectors of this length, whose product is their affinity.
LATENT_FACTORS = 3
BASE_LOG_ODDS = -3.3
# Each of the SITES adds this to the log-odds of a click,
SITE_LOG_ODDS = np.array([0.3, -0.4, -0.7, 0.2, -1.0, -0.2])
# and its click rate falls with the position to this power.
SITE_FALLS = np.array([0.7, 0.5, 0.9, 0.6, 0.4, 0.7])


class Requests(NamedTuple):
    """These are searches and page views, in order of time. All but the times are indices."""

    time: np.ndarray
    site: np.ndarray
    user: np.ndarray
    product: np.ndarray
    style: np.ndarray  # -1 if the request names none
    page: np.ndarray  # -1 for a search


def long_tail(rng: np.random.Generator, values: int, size: int, exponent: float) -> np.ndarray:
    """Draws `size` numbers below `values` from a power law, in which the low ones are the commonest."""
    cumulative_weights = np.cumsum(1 / np.arange(3, values + 3) ** exponent)
    return np.searchsorted(cumulative_weights, rng.random(size) * cumulative_weights[-1])


def format_ids(prefix: str, indices: np.ndarray) -> pl.Series:
    """Returns ids such as "u1" for the index 0, and null for -1."""
    return prefix + pl.Series(indices + 1).replace(0, None).cast(pl.String)


def _names_at(names: list[str], indices: np.ndarray) -> pl.Series:
    return pl.Series(names).gather(indices)


class Market:
    """A market holds what is true of its ads, users and pages, which is more than its tables show."""

    def __init__(self, ads: int, users: int, pages: int, rng: np.random.Generator) -> None:
        advertisers = max(ads // 12, min(ads, 20))
        self._draw_ad_hierarchy(ads, advertisers, rng)
        self._draw_ad_details(ads, advertisers, rng)
        self._draw_ad_quality(ads, advertisers, rng)
        self._draw_users(users, rng)
        self._draw_pages(pages, rng)

    def _draw_ad_hierarchy(self, ads: int, advertisers: int, rng: np.random.Generator) -> None:
        """Gives an advertiser a campaign for each of its categories, and an ad group for each product."""
        self.advertiser = long_tail(rng, advertisers, ads, exponent=0.7)
        advertiser_category = rng.integers(len(CATEGORIES), size=advertisers)
        category = (advertiser_category[self.advertiser] + rng.geometric(0.7, ads)) % len(CATEGORIES)
        self.product = category * PRODUCTS_A_CATEGORY + rng.integers(PRODUCTS_A_CATEGORY, size=ads)
        _, self.campaign = np.unique(self.advertiser * len(CATEGORIES) + category, return_inverse=True)
        _, self.ad_group = np.unique(self.campaign * len(PRODUCTS) + self.product, return_inverse=True)

    def _draw_ad_details(self, ads: int, advertisers: int, rng: np.random.Generator) -> None:
        self.style = rng.integers(len(STYLES), size=ads)
        self.offer = rng.integers(len(OFFERS), size=ads)
        self.log_price = rng.normal(0, 0.6, ads)  # relative to the usual price
        self.rating = np.round(5 - rng.gamma(2, 0.4, ads).clip(0, 4), 1)
        advertiser_log_bid = rng.normal(-0.6, 0.3, advertisers)
        log_bid = advertiser_log_bid[self.advertiser] + rng.normal(0, 0.3, ads)
        self.bid = np.round(np.exp(log_bid), 2)
        is_late = rng.random(ads) < LATE_SHARE
        self.start = START + DAY * np.where(is_late, rng.integers(1, DAYS, ads), 0)
        # The first day needs at least one ad.
        self.start[0] = START

    def _draw_ad_quality(self, ads: int, advertisers: int, rng: np.random.Generator) -> None:
        self.ad_factors = rng.normal(0, 0.45, (advertisers, LATENT_FACTORS))[self.advertiser]
        self.quality = rng.normal(0, 0.3, ads) + 0.4 * (self.rating >= 4.5) - 0.5 * (self.rating < 3.3)
        shared_effects = [
            (self.advertiser, 0.35),
            (self.campaign, 0.2),
            (self.ad_group, 0.15),
            (self.offer, 0.2),
        ]
        for group, std in shared_effects:
            self.quality += rng.normal(0, std, group.max() + 1)[group]
        self.fatigue = rng.exponential(0.25, ads)  # the log-odds that an ad loses in DAYS days

    def _draw_users(self, users: int, rng: np.random.Generator) -> None:
        self.users = users
        self.interests = rng.integers(len(CATEGORIES), size=(users, 2))
        self.gender = rng.integers(2, size=users)
        self.age = rng.integers(18, 75, users)
        self.user_bias = rng.normal(0, 0.5, users)
        self.user_factors = rng.normal(0, 0.6, (users, LATENT_FACTORS))
        self.gender_bias = rng.normal(0, 0.25, (2, len(CATEGORIES)))
        self.peak_age = rng.uniform(20, 70, len(CATEGORIES))

    def _draw_pages(self, pages: int, rng: np.random.Generator) -> None:
        self.pages = pages
        self.page_product = rng.integers(len(PRODUCTS), size=pages)
        # The first site is the search engine, which has no pages.
        self.page_site = 1 + long_tail(rng, len(SITES) - 1, pages, exponent=1.5)
        self.page_wording = rng.integers(1_000, size=(pages, 3))

    def appeal(self, requests: Requests, request: np.ndarray, ad: np.ndarray) -> np.ndarray:
        """Returns, for pairs of a request and an ad, the log-odds of a click by a user who looks at it."""
        user = requests.user[request]
        age = self.age[user]
        wanted_product = requests.product[request]
        category = self.product[ad] // PRODUCTS_A_CATEGORY
        same_product = self.product[ad] == wanted_product
        same_category = category == wanted_product // PRODUCTS_A_CATEGORY
        same_style = self.style[ad] == requests.style[request]
        is_interested = (self.interests[user] == category[:, None]).any(axis=1)
        is_search = requests.page[request] < 0

        # A searcher wants the very thing; a reader is open to whatever they care about.
        search_relevance = 1.3 * same_product + 0.7 * same_category - 0.6
        page_relevance = 0.4 * same_product + 0.5 * same_category + 0.7 * is_interested
        seconds_running = requests.time[request] - self.start[ad]
        # Older users prefer dearer things.
        preferred_log_price = (age - 45) / 35
        return (
            BASE_LOG_ODDS
            + SITE_LOG_ODDS[requests.site[request]]
            + np.where(is_search, search_relevance, page_relevance)
            + 0.6 * (same_product & same_style)
            + self.quality[ad] * np.where(same_category, 1.0, 0.5)
            - self.fatigue[ad] * seconds_running / (DAYS * DAY)
            - 0.5 * np.abs(self.log_price[ad] - preferred_log_price)
            + 0.4 * np.exp(-(((age - self.peak_age[category]) / 12) ** 2))
            + self.gender_bias[self.gender[user], category]
            + self.user_bias[user]
            + np.tanh((self.user_factors[user] * self.ad_factors[ad]).sum(axis=1))
        )

    @staticmethod
    def click_rate(appeal: np.ndarray, site: np.ndarray, position: np.ndarray | int) -> np.ndarray:
        """Returns the true click rate at a position, counting the requests in which nobody looked."""
        return SEEN_SHARE * sigmoid(appeal) * np.power(position, -SITE_FALLS[site])

    def ads_table(self) -> pl.DataFrame:
        brands = [wording.brand(advertiser) for advertiser in range(self.advertiser.max() + 1)]
        brand = _names_at(brands, self.advertiser)
        product = _names_at(PRODUCTS, self.product)
        style = _names_at(STYLES, self.style)
        offer = _names_at(OFFERS, self.offer)
        ad_id = format_ids("a", np.arange(len(self.bid)))
        return pl.DataFrame(
            {
                "ad_id": ad_id,
                "title": brand + " " + style + " " + product,
                "description": "Our " + style + " " + product + " for everyone. " + offer,
                "url": "https://" + brand.str.to_lowercase() + ".example/" + ad_id,
                "keywords": product,
                "categories": _names_at(CATEGORIES, self.product // PRODUCTS_A_CATEGORY),
                "bid": self.bid,
                "advertiser_id": brand,
                "campaign_id": format_ids("c", self.campaign),
                "ad_group_id": format_ids("g", self.ad_group),
                "price": np.round(40 * np.exp(self.log_price), 2),
                "rating": self.rating,
            }
        )

    def users_table(self) -> pl.DataFrame:
        first, second = (_names_at(CATEGORIES, interest) for interest in self.interests.T)
        return pl.DataFrame(
            {
                "user_id": format_ids("u", np.arange(self.users)),
                "categories": (first + "|" + second).str.split("|").list.unique(maintain_order=True),
                "gender": _names_at(["female", "male"], self.gender),
                "age": self.age,
            }
        )

    def pages_table(self) -> pl.DataFrame:
        return pl.DataFrame([self._page_row(page) for page in range(self.pages)])

    def _page_row(self, page: int) -> dict[str, str]:
        """Writes a short article about the page's product, which also names another of its category."""
        product = PRODUCTS[self.page_product[page]]
        category = self.page_product[page] // PRODUCTS_A_CATEGORY
        product_draw, opening_draw, closing_draw = self.page_wording[page]
        related = PRODUCTS[category * PRODUCTS_A_CATEGORY + product_draw % PRODUCTS_A_CATEGORY]
        headline = wording.HEADLINES[opening_draw % len(wording.HEADLINES)]
        opening = wording.FILLER[opening_draw % len(wording.FILLER)]
        closing = wording.FILLER[closing_draw % len(wording.FILLER)]
        topic = CATEGORIES[category]
        return {
            "page_id": f"p{page + 1}",
            "url": f"https://{SITES[self.page_site[page]]}.example/{page + 1}",
            "title": headline.format(product).capitalize(),
            "text": f"This week in {topic}: {product}. {opening} Think of {related} too. {closing}",
            "categories": topic,
        }

"""A simulated market: its ads, users and pages, and the true click rate of any ad in any request."""

from typing import NamedTuple

import numpy as np
import polars as pl

from adrank.core.calendar import DAY
from adrank.metrics.clicks import sigmoid
from adrank.simulate import wording
from adrank.simulate.wording import CATEGORIES, OFFERS, PRODUCTS, PRODUCTS_A_CATEGORY, SITES, STYLES

START, DAYS = 1_767_225_600, 28
SEEN_SHARE = 0.69
LATE_SHARE = 0.2
TASTES = 3
SITE_LEVELS = np.array([0.3, -0.4, -0.7, 0.2, -1.0, -0.2])
SITE_FALLS = np.array([0.7, 0.5, 0.9, 0.6, 0.4, 0.7])


class Requests(NamedTuple):
    time: np.ndarray
    site: np.ndarray
    user: np.ndarray
    product: np.ndarray
    style: np.ndarray  # -1 if the request names none
    page: np.ndarray  # -1 for a search


def long_tail(rng: np.random.Generator, values: int, size: int, exponent: float) -> np.ndarray:
    weights = np.cumsum(1 / np.arange(3, values + 3) ** exponent)
    return np.searchsorted(weights, rng.random(size) * weights[-1])


def ids(prefix: str, numbers: np.ndarray) -> pl.Series:
    """Null for a negative number."""
    return prefix + pl.Series(numbers + 1).replace(0, None).cast(pl.String)


def _pick(names: list[str], numbers: np.ndarray) -> pl.Series:
    return pl.Series(names).gather(numbers)


class Market:
    def __init__(self, ads: int, users: int, pages: int, rng: np.random.Generator) -> None:
        advertisers = max(ads // 12, min(ads, 20))
        self.advertiser = long_tail(rng, advertisers, ads, 0.7)
        category = (
            rng.integers(len(CATEGORIES), size=advertisers)[self.advertiser] + rng.geometric(0.7, ads)
        ) % len(CATEGORIES)
        self.product = category * PRODUCTS_A_CATEGORY + rng.integers(PRODUCTS_A_CATEGORY, size=ads)
        self.campaign = np.unique(self.advertiser * len(CATEGORIES) + category, return_inverse=True)[1]
        self.ad_group = np.unique(self.campaign * len(PRODUCTS) + self.product, return_inverse=True)[1]
        self.style, self.offer = rng.integers(len(STYLES), size=ads), rng.integers(len(OFFERS), size=ads)
        self.dearness, self.rating = (
            rng.normal(0, 0.6, ads),
            np.round(5 - rng.gamma(2, 0.4, ads).clip(0, 4), 1),
        )
        self.bid = np.round(
            np.exp(rng.normal(-0.6, 0.3, advertisers)[self.advertiser] + rng.normal(0, 0.3, ads)), 2
        )
        self.start = START + DAY * np.where(rng.random(ads) < LATE_SHARE, rng.integers(1, DAYS, ads), 0)
        self.start[0] = START
        self.look = rng.normal(0, 0.45, (advertisers, TASTES))[self.advertiser]
        self.quality = rng.normal(0, 0.3, ads) + 0.4 * (self.rating >= 4.5) - 0.5 * (self.rating < 3.3)
        for owner, spread in (
            (self.advertiser, 0.35),
            (self.campaign, 0.2),
            (self.ad_group, 0.15),
            (self.offer, 0.2),
        ):
            self.quality += rng.normal(0, spread, owner.max() + 1)[owner]
        self.wear = rng.exponential(0.25, ads)

        self.interests = rng.integers(len(CATEGORIES), size=(users, 2))
        self.gender, self.age = rng.integers(2, size=users), rng.integers(18, 75, users)
        self.eagerness, self.taste = rng.normal(0, 0.5, users), rng.normal(0, 0.6, (users, TASTES))
        self.by_gender, self.best_age = (
            rng.normal(0, 0.25, (2, len(CATEGORIES))),
            rng.uniform(20, 70, len(CATEGORIES)),
        )
        self.page_product, self.page_site = (
            rng.integers(len(PRODUCTS), size=pages),
            1 + long_tail(rng, len(SITES) - 1, pages, 1.5),
        )
        self.page_wording = rng.integers(1_000, size=(pages, 3))

    def appeal(self, requests: Requests, request: np.ndarray, ad: np.ndarray) -> np.ndarray:
        """The log-odds of a click by someone who looks at the ad, for each pair of a request and an ad."""
        user, product, site = requests.user[request], requests.product[request], requests.site[request]
        category, searching = self.product[ad] // PRODUCTS_A_CATEGORY, requests.page[request] < 0
        exact, related = self.product[ad] == product, category == product // PRODUCTS_A_CATEGORY
        interested = (self.interests[user] == category[:, None]).any(axis=1)
        age = self.age[user]
        return (
            -3.3
            + SITE_LEVELS[site]
            # A searcher wants the very thing; a reader is open to whatever they care about.
            + np.where(
                searching, 1.3 * exact + 0.7 * related - 0.6, 0.4 * exact + 0.5 * related + 0.7 * interested
            )
            + 0.6 * (exact & (self.style[ad] == requests.style[request]))
            + self.quality[ad] * np.where(related, 1.0, 0.5)
            - self.wear[ad] * (requests.time[request] - self.start[ad]) / (DAYS * DAY)
            - 0.5 * np.abs(self.dearness[ad] - (age - 45) / 35)
            + 0.4 * np.exp(-(((age - self.best_age[category]) / 12) ** 2))
            + self.by_gender[self.gender[user], category]
            + self.eagerness[user]
            + np.tanh((self.taste[user] * self.look[ad]).sum(axis=1))
        )

    @staticmethod
    def click_rate(appeal: np.ndarray, site: np.ndarray, position: np.ndarray | int) -> np.ndarray:
        """Over requests that were seen and requests that nobody saw."""
        return SEEN_SHARE * sigmoid(appeal) * np.power(position, -SITE_FALLS[site])

    def ads_table(self) -> pl.DataFrame:
        brands = _pick(
            [wording.brand(number) for number in range(self.advertiser.max() + 1)], self.advertiser
        )
        product, style, ad_ids = (
            _pick(PRODUCTS, self.product),
            _pick(STYLES, self.style),
            ids("a", np.arange(len(self.bid))),
        )
        return pl.DataFrame(
            {
                "ad_id": ad_ids,
                "title": brands + " " + style + " " + product,
                "description": "Our " + style + " " + product + " for everyone. " + _pick(OFFERS, self.offer),
                "url": "https://" + brands.str.to_lowercase() + ".example/" + ad_ids,
                "keywords": product,
                "categories": _pick(CATEGORIES, self.product // PRODUCTS_A_CATEGORY),
                "bid": self.bid,
                "advertiser_id": brands,
                "campaign_id": ids("c", self.campaign),
                "ad_group_id": ids("g", self.ad_group),
                "price": np.round(40 * np.exp(self.dearness), 2),
                "rating": self.rating,
            }
        )

    def users_table(self) -> pl.DataFrame:
        first, second = (_pick(CATEGORIES, interest) for interest in self.interests.T)
        return pl.DataFrame(
            {
                "user_id": ids("u", np.arange(len(self.age))),
                "categories": (first + "|" + second).str.split("|").list.unique(maintain_order=True),
                "gender": _pick(["female", "male"], self.gender),
                "age": self.age,
            }
        )

    def pages_table(self) -> pl.DataFrame:
        rows = []
        for number, (product, site, picks) in enumerate(
            zip(self.page_product, self.page_site, self.page_wording, strict=True)
        ):
            category, name = product // PRODUCTS_A_CATEGORY, PRODUCTS[product]
            nearby = PRODUCTS[category * PRODUCTS_A_CATEGORY + picks[0] % PRODUCTS_A_CATEGORY]
            filler = [wording.FILLER[pick % len(wording.FILLER)] for pick in picks[1:]]
            text = (
                f"This week in {CATEGORIES[category]}: {name}. {filler[0]} Think of {nearby} too. {filler[1]}"
            )
            title = wording.HEADLINES[picks[1] % len(wording.HEADLINES)].format(name).capitalize()
            rows.append(
                (
                    f"p{number + 1}",
                    f"https://{SITES[site]}.example/{number + 1}",
                    title,
                    text,
                    CATEGORIES[category],
                )
            )
        return pl.DataFrame(rows, ["page_id", "url", "title", "text", "categories"], orient="row")

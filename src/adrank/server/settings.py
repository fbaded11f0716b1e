"""How a server was asked to run, and its limits."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from adrank.billing.ledger import DEFAULT_ATTRIBUTION_DAYS
from adrank.billing.limits import ClickLimits
from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY
from adrank.io.urls import is_web_address

MAX_RANK_BYTES = 8 * 2**20
MAX_BODY_BYTES = 2**20
MAX_EVENTS = 1_000
MAX_ORDER_ITEMS = 1_000
# A longer query is counted among the rest in a report, which keeps tokens short.
MAX_REPORTED_QUERY = 100
MAX_SERVED_SLOTS = 100
MAX_SERVED_CANDIDATES = 10_000
# These are for each worker. Past them the answer is 503.
MAX_WAITING_REQUESTS = 256
MAX_WAITING_PAGES = 16
MAX_WAITING_EVENTS = 8_000
MAX_CONNECTIONS = 4_096
# How long a worker waits for PostgreSQL to answer.
LEDGER_SECONDS = 15


@dataclass(frozen=True)
class Settings:
    state: str
    public_url: str = ""  # by default, the address that it listens on
    floor: float = 0.01
    explore: float = 0.02
    repeat_minutes: float = 30.0
    address_clicks: int = 10
    pacing: bool = True
    proxies: tuple[str, ...] = ()  # trusted beside loopback
    keep_days: int | None = None
    attribution_days: int = DEFAULT_ATTRIBUTION_DAYS
    clock: Callable[[], float] = time.time

    @property
    def trusted_proxies(self) -> list[str]:
        return ["127.0.0.1", "::1", *self.proxies]

    @property
    def click_limits(self) -> ClickLimits:
        return ClickLimits(60 * self.repeat_minutes, self.address_clicks)

    def __post_init__(self) -> None:
        for name, value, maximum in (
            ("--floor", self.floor, MAX_MONEY),
            ("--explore", self.explore, 0.5),
            ("--repeat-minutes", self.repeat_minutes, 30 * 24 * 60),
        ):
            if not 0 <= value <= maximum:
                raise InputError(f"{name} is {value}. Give a number from 0 to {maximum:,}.")
        if self.public_url and (not is_web_address(self.public_url) or {"?", "#"} & set(self.public_url)):
            raise InputError(
                f"--public-url is {self.public_url!r}. Give one such as https://ads.example.com."
            )

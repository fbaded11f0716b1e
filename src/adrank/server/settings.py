"""How a server was asked to run, and its limits."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY

RANK_BYTES, OTHER_BYTES = 8 * 2**20, 2**20
MAX_EVENTS, MAX_SLOTS, MAX_CANDIDATES, MAX_ID_LENGTH = 1_000, 100, 10_000, 256
# Of each worker. Past them the answer is 503.
WAITING_REQUESTS, WAITING_PAGES, WAITING_EVENTS, CONNECTIONS = 256, 16, 8_000, 4_096


@dataclass(frozen=True)
class Settings:
    state: str
    public_url: str = "http://127.0.0.1:8080"
    floor: float = 0.01
    explore: float = 0.02
    repeat_minutes: float = 30.0
    pacing: bool = True
    trusted_proxies: tuple[str, ...] = ("127.0.0.1", "::1")
    clock: Callable[[], float] = time.time

    def __post_init__(self) -> None:
        for name, value, most in (
            ("--floor", self.floor, MAX_MONEY),
            ("--explore", self.explore, 0.5),
            ("--repeat-minutes", self.repeat_minutes, 30 * 24 * 60),
        ):
            if not 0 <= value <= most:
                raise InputError(f"{name} is {value}. Give a number from 0 to {most:,}.")
        if not is_web_address(self.public_url) or {"?", "#"} & set(self.public_url):
            raise InputError(
                f"--public-url is {self.public_url!r}. Give one such as https://ads.example.com."
            )


@lru_cache(2**16)
def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and url.isprintable()

"""How many clicks on one ad are believed: from one user, from one address, and from nobody known.

The ledger applies these rules before it looks at a budget. Training applies them again to the clicks that the
ledger could not judge, so that a click that cost nothing cannot buy rank.
"""

import math
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from adrank.billing.events import TOKEN_SECONDS
from adrank.core.calendar import HOUR

ADDRESS_SECONDS = 30 * 60
# An ad's anonymous clicks of an hour are believed up to this many times its predicted ones, plus the slack.
PLAUSIBLE_FACTOR = 2
PLAUSIBLE_SLACK = 10
REPEAT = "repeat"
ADDRESS_LIMIT = "address_limit"
IMPLAUSIBLE = "implausible"


class ClickLimits(NamedTuple):
    """A limit of 0 is off."""

    repeat_seconds: float = 30 * 60
    address_clicks: int = 10


class Click(NamedTuple):
    ad: str
    time: float
    viewer: int  # a keyed hash of the user, or 0
    addresses: list[int]  # keyed hashes of the click's address and of its request's, where known
    decision_time: float
    # A worker, and the clicks that it had predicted for the ad's anonymous requests of that hour.
    issuer: int
    expected: float


class Tally(Struct, omit_defaults=True):
    """The clicks that count against one limit."""

    expiries: list[float] = []
    # Only for anonymous clicks, which all expire together.
    count: int = 0
    expected: dict[int, float] = {}  # by issuer

    @property
    def expires(self) -> float:
        return max(self.expiries, default=0.0)


class _Window(NamedTuple):
    key: bytes
    reason: str
    clicks: int
    seconds: float


class ClickJudge:
    """Judges clicks in order of time. `tallies` has what earlier clicks left under the keys of `keys_of`."""

    def __init__(self, limits: ClickLimits) -> None:
        self.limits = limits
        self.tallies: dict[bytes, Tally] = {}
        self.changed: set[bytes] = set()

    def keys_of(self, click: Click) -> list[bytes]:
        return (
            [window.key for window in self._windows(click)] if _is_known(click) else [_anonymous_key(click)]
        )

    def refusal(self, click: Click) -> str | None:
        """Returns why a click is not believed. One that is believed is counted."""
        if not _is_known(click):
            return self._anonymous_refusal(click)
        windows = self._windows(click)
        for window in windows:
            tally = self.tallies.setdefault(window.key, Tally())
            tally.expiries = [expiry for expiry in tally.expiries if expiry > click.time]
            if len(tally.expiries) >= window.clicks:
                return window.reason
        for window in windows:
            self.tallies[window.key].expiries.append(click.time + window.seconds)
            self.changed.add(window.key)
        return None

    def _windows(self, click: Click) -> list[_Window]:
        windows = []
        if self.limits.repeat_seconds:
            for person in [click.viewer] if click.viewer else click.addresses:
                windows.append(_Window(repeat_key(person, click.ad), REPEAT, 1, self.limits.repeat_seconds))
        if self.limits.address_clicks:
            for address in click.addresses:
                key = _key(b"a", address, click.ad)
                windows.append(_Window(key, ADDRESS_LIMIT, self.limits.address_clicks, ADDRESS_SECONDS))
        return windows

    def _anonymous_refusal(self, click: Click) -> str | None:
        # A token of format 1 does not say what was predicted.
        if math.isinf(click.expected):
            return None
        key = _anonymous_key(click)
        tally = self.tallies.setdefault(key, Tally([click.decision_time + HOUR + TOKEN_SECONDS]))
        tally.expected[click.issuer] = max(tally.expected.get(click.issuer, 0.0), click.expected)
        self.changed.add(key)
        expected = sum(tally.expected.values())
        # The root allows for chance.
        if tally.count >= PLAUSIBLE_FACTOR * (expected + math.sqrt(expected)) + PLAUSIBLE_SLACK:
            return IMPLAUSIBLE
        tally.count += 1
        return None


def _is_known(click: Click) -> bool:
    return bool(click.viewer or click.addresses)


def repeat_key(person: int, ad: str) -> bytes:
    return _key(b"c", person, ad)


def _anonymous_key(click: Click) -> bytes:
    return _key(b"n", int(click.decision_time // HOUR), click.ad)


def _key(kind: bytes, number: int, ad: str) -> bytes:
    return kind + blake2b(f"{number} {ad}".encode(), digest_size=16).digest()

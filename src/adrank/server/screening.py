"""Hits that no person made, or that came too late, each with its reason."""

import ipaddress
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from adrank.billing.events import CONVERSION_SECONDS, TOKEN_SECONDS, EventKind
from adrank.server.tokens import OpenedToken

REASONS = {
    "forged": "the token is not one of this server's",
    "revoked": "the token's key was revoked",
    "expired": "a day has passed since the decision, or for a conversion 30 days since the click",
    "bot": "the hit or its request had a known bot's user agent",
    "head": "a HEAD request",
    "prefetch": "the browser said that it was only fetching ahead",
    "repeat": "this user, or else this address, was billed for this ad within the repeat window",
    "over_budget": "the campaign, or its prepaid advertiser, has less left than the price",
    "no_click": "a conversion's token has not been clicked",
    "unavailable": "the ledger could not be written",
}
_PURPOSES = ("sec-purpose", "purpose", "x-purpose", "x-moz")


@cache
def _detector() -> Any:
    from crawlerdetect import CrawlerDetect

    return CrawlerDetect()


def is_bot(user_agent: str) -> bool:
    return bool(user_agent) and _is_listed(user_agent[:500])


@lru_cache(2**14)
def _is_listed(user_agent: str) -> bool:
    return _detector().is_crawler(user_agent)


def request_refusal(method: str, headers: Mapping[str, str]) -> str | None:
    if method == "HEAD":
        return "head"
    purposes = " ".join(headers.get(name, "") for name in _PURPOSES).lower()
    return "prefetch" if "prefetch" in purposes or "preview" in purposes else None


def token_refusal(kind: EventKind, token: OpenedToken, user_agent: str, now: float) -> str | None:
    ticket = token.ticket
    if token.is_revoked:
        return "revoked"
    # A conversion comes from the advertiser's own server, which is no browser.
    if ticket.from_bot or (kind != "conversion" and is_bot(user_agent)):
        return "bot"
    lasts = TOKEN_SECONDS + CONVERSION_SECONDS * (kind == "conversion")
    return "expired" if now > ticket.time + lasts else None


@lru_cache(2**12)
def household(address: str) -> str:
    """An IPv6 customer has a whole /64 to draw addresses from."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return address
    if isinstance(parsed, ipaddress.IPv6Address):
        return str(parsed.ipv4_mapped or int(parsed) >> 64)
    return str(parsed)

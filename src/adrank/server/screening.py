"""Hits that no person made, or that came too late, each with its reason."""

import ipaddress
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from adrank.billing.events import CONVERSION_SECONDS, TOKEN_SECONDS, EventKind
from adrank.billing.limits import ADDRESS_LIMIT, IMPLAUSIBLE, REPEAT
from adrank.server.tokens import OpenedToken

# docs/serving.md says what each means.
REASONS = (
    *("forged", "revoked", "expired", "bot", "head", "prefetch", "no_destination"),
    *(REPEAT, ADDRESS_LIMIT, IMPLAUSIBLE, "over_budget", "no_click", "unavailable"),
)
# Those of a purchase or a refund are in docs/sales.md.
ORDER_REASONS = ("expired", "future", "too_many", "unavailable")
MAX_AGENT_LENGTH = 500
_PURPOSES = ("sec-purpose", "purpose", "x-purpose", "x-moz")
# The list of crawlers also has the libraries that phone apps and games are built with.
_APP_LIBRARIES = re.compile(
    r"\b(okhttp|dart|cronet)/\S*|\(dart:io\)|\(UnityWebRequest/[^)]*\)", re.IGNORECASE
)
# What proxies and programs write when they have none.
_NO_ADDRESS = ("-", "unknown", "none", "null", "undefined", "0.0.0.0", "::")
_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([^:]*):\d+")


@cache
def _detector() -> Any:
    from crawlerdetect import CrawlerDetect

    return CrawlerDetect()


def is_bot(user_agent: str) -> bool:
    return bool(user_agent) and _is_listed(user_agent[:MAX_AGENT_LENGTH])


@lru_cache(2**14)
def _is_listed(user_agent: str) -> bool:
    rest = _APP_LIBRARIES.sub("", user_agent).strip()
    # An app may have any name, so beside an app's library only a crawler that says what it is counts.
    if rest != user_agent.strip():
        return bool(re.search(r"bot\b|crawl|spider", rest, re.IGNORECASE)) and _detector().is_crawler(rest)
    return _detector().is_crawler(user_agent)


def request_refusal(method: str, headers: Mapping[str, str]) -> str | None:
    if method == "HEAD":
        return "head"
    purposes = " ".join([headers[name] for name in _PURPOSES if name in headers]).lower()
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
    """Returns one name for all spellings of an address. An IPv6 customer has a whole /64 to draw from."""
    address = address.strip()
    if address.lower() in _NO_ADDRESS:
        return ""
    if with_port := _WITH_PORT.fullmatch(address):
        address = with_port[1] or with_port[2] or ""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return address
    if isinstance(parsed, ipaddress.IPv6Address):
        return str(parsed.ipv4_mapped or int(parsed) >> 64)
    return str(parsed)

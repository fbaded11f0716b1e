"""The addresses that ads lead to."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

# An address without its scheme starts with `//`, or with a host. `sale.html` is a file, and no host.
_FILE_ENDINGS = "html?|php|aspx?|jsp|pdf|jpe?g|png|gif|webp|avif|svg"
_WITHOUT_SCHEME = re.compile(
    rf"//(?=[^/])|(?=(?:[\w-]+\.)+(?!(?:{_FILE_ENDINGS})\b)[^\W\d_][\w-]+(?::\d+)?(?:[/?#]|$))", re.IGNORECASE
)


def completed(url: str) -> str:
    """Returns `https://www.shop.example/sale` for `www.shop.example/sale`, and any other text as it is."""
    if url.startswith(("https://", "http://")):
        return url
    start = _WITHOUT_SCHEME.match(url)
    return f"https://{url[start.end() :]}" if start else url


@lru_cache(2**16)
def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    # In `http://http://shop.example` the host would be `http:`.
    has_host = bool(parts.hostname) and not parts.netloc.endswith(":")
    return parts.scheme in ("http", "https") and has_host and url.isprintable()


def destination(url: str | None) -> str | None:
    """Returns the web address that a click on an ad with this `url` leads to, if there is one."""
    return completed(url) if url and is_web_address(completed(url)) else None

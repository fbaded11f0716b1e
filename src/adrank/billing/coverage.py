"""Whether a site's impressions can be trusted. A clicked ad was seen, so clicks show how many arrive."""

from typing import Any

MIN_CLICKS = 20
MIN_PERCENT = 90


def impressions_work(clicks: Any, with_impression: Any) -> Any:
    """Takes counts of a site's recent clicks, as numbers or as columns."""
    return (clicks >= MIN_CLICKS) & (100 * with_impression >= MIN_PERCENT * clicks)

"""Reads the words with which ad platforms and shops say whether an ad runs."""

from adrank.io.schema import plain_name
from adrank.io.stock import can_be_sold

PENDING, APPROVED, REJECTED = REVIEWS = ("pending", "approved", "rejected")

_ACTIVE = "active enabled eligible live running serving delivering approved publish published on true yes 1"
_NOT_ACTIVE = (
    "paused inactive disabled removed deleted archived ended expired completed stopped suspended draft "
    "pending disapproved rejected not non off false no 0 hold held pause halted frozen blocked banned closed "
    "cancelled canceled finished exhausted deactivated ineligible unapproved unpublished offline review "
    "unlisted private"
)
# These may stand beside a word for active, as in `Eligible (limited)`. Any other word may undo it.
_STATUS_QUALIFIERS = (
    "ad group campaign keyword status is now currently and limited by budget learning labeled"
)


def is_active(status: str) -> bool | None:
    """Returns whether a status such as `Campaign paused` is active, or None if it is not understood."""
    words = set(plain_name(status).split("_"))
    if words.intersection(_NOT_ACTIVE.split()):
        return False
    # Some shops write -1 for a draft, and a spreadsheet may show that as (1).
    if status.strip() in ("-1", "−1", "1-", "(1)"):
        return False
    deciding_words = words.difference(_STATUS_QUALIFIERS.split())
    if deciding_words and deciding_words.issubset(_ACTIVE.split()):
        return True
    # A shop's status may be `In stock` or `Sold out`.
    return can_be_sold(status) if "stock" in words or "sold" in words else None


def is_paused(status: str | None) -> bool:
    """Says whether a status keeps ads from being shown. A blank one does not."""
    return status is not None and is_active(status) is False


def is_unapproved(review: str | None) -> bool:
    """Says whether a review keeps an ad from being shown. An ad without one needs none."""
    return review is not None and review.lower() != APPROVED

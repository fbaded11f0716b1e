"""What the ledger is told: an impression, a click or a conversion, with the ticket that its token held."""

import math
from typing import Literal, NamedTuple

from msgspec import Struct

from adrank.core.calendar import DAY

# How long a token can be clicked, and how long after its click it can convert.
TOKEN_SECONDS = DAY
CONVERSION_SECONDS = 30 * DAY

EventKind = Literal["impression", "click", "conversion"]


class Ticket(Struct):
    """What a token fixes."""

    decision: bytes
    position: int
    time: float
    price: int
    ctr: float
    viewer: int  # a keyed hash of the user, or 0
    cap: int  # the ad's frequency cap, or 0
    from_bot: bool
    campaign: str
    advertiser: str
    ad: str
    site: str
    # A token of format 1 lacks the rest.
    address: int = 0  # a keyed hash of the request's, or 0
    daily_budget: int = 0  # the campaign's at the decision, or UNLIMITED
    total_budget: int = 0
    issuer: int = 0  # the worker
    expected_clicks: float = math.inf  # see `limits.Click`


class Event(Struct):
    kind: EventKind
    ticket: Ticket
    time: float
    day: str  # the decision's
    address: int = 0  # a keyed hash of a click's, or 0
    value: int = 0
    order: str = ""


class Result(NamedTuple):
    status: Literal["accepted", "duplicate", "rejected"]
    reason: str | None = None


ACCEPTED = Result("accepted")
DUPLICATE = Result("duplicate")

"""What the ledger is told: an event with the ticket that its token held, a purchase, or a refund."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct

from adrank.core.calendar import DAY
from adrank.core.keys import as_signed, key_of

# How long a token can be clicked, and how long after its click it can convert.
TOKEN_SECONDS = DAY
CONVERSION_SECONDS = 30 * DAY
# How long after its time a purchase is still taken.
LATE_SECONDS = 7 * DAY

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
    product: str = ""
    query: str = ""
    log_user: bool = False  # whether the user's purchases may be credited to the click


class Event(Struct):
    kind: EventKind
    ticket: Ticket
    time: float
    day: str  # the decision's
    address: int = 0  # a keyed hash of a click's, or 0
    value: int = 0
    order: str = ""
    happened: float | None = None  # a click's time as its sender gives it, which only attribution goes by


class Owners(NamedTuple):
    """What an entry or a sale is booked to."""

    day: str
    campaign: str
    advertiser: str
    ad: str
    site: str
    product: str
    term: int  # the hash of the query, or 0

    @staticmethod
    def from_event(event: Event) -> Owners:
        ticket = event.ticket
        term = as_signed(key_of(ticket.query))
        return Owners(
            event.day, ticket.campaign, ticket.advertiser, ticket.ad, ticket.site, ticket.product, term
        )

    @staticmethod
    def from_row(row: Any) -> Owners:
        return Owners(*(getattr(row, name) for name in Owners._fields))


class PurchasedItem(NamedTuple):
    item: str  # the id of a product or of a variant
    quantity: float
    price: int  # of one
    # These count in turn, if the catalog does not say whose the product is.
    advertiser: str = ""  # as the event gives it
    likely_advertiser: str = ""  # that of an ad for it


class Purchase(Struct):
    kind: ClassVar[str] = "purchase"
    order: str
    viewer: int  # a keyed hash of the user, or 0
    time: float
    received: float
    items: list[PurchasedItem]


class RefundedItem(NamedTuple):
    item: str
    quantity: float
    product: str = ""  # the ledger fills it in


class Refund(Struct):
    kind: ClassVar[str] = "refund"
    order: str
    id: str
    items: list[RefundedItem] | None  # None is the whole order


type AnyEvent = Event | Purchase | Refund


class Result(NamedTuple):
    status: Literal["accepted", "duplicate", "rejected"]
    reason: str | None = None


ACCEPTED = Result("accepted")
DUPLICATE = Result("duplicate")

"""Records impressions, clicks and conversions. Only this changes money, and in one transaction."""

from collections import defaultdict
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from adrank.core.calendar import DAY
from adrank.core.errors import InputError
from adrank.io.database.connection import Database

TOKEN_SECONDS, CONVERSION_SECONDS, ORDER_SECONDS = DAY, 30 * DAY, 400 * DAY
PRUNED_AT_ONCE = 5_000
MEASURES = [
    "impressions", "predicted_clicks", "clicks", "spend", "unbilled_clicks", "over_budget",
    "credited", "conversions", "conversion_value",
]  # fmt: skip
_OWNERS = "day, campaign, advertiser, ad, site"
_ADD = f"({_OWNERS}) DO UPDATE SET " + ", ".join(
    f"{name} = totals.{name} + excluded.{name}" for name in MEASURES
)
_PLACES = {name: at for at, name in enumerate(MEASURES)}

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


class Event(Struct):
    kind: EventKind
    ticket: Ticket
    time: float
    day: str  # the decision's
    clicker: int = 0  # the viewer, or else a keyed hash of the address
    value: int = 0
    order: str = ""


class Result(NamedTuple):
    status: Literal["accepted", "duplicate", "rejected"]
    reason: str | None = None


ACCEPTED, DUPLICATE = Result("accepted"), Result("duplicate")


def record(database: Database, events: list[Event], repeat_seconds: float) -> list[Result]:
    """In order, in one transaction. They are durable when this returns."""
    with database.writing() as seq:
        posting = _Posting(database, events, repeat_seconds)
        results = [
            getattr(posting, event.kind)(event, key) for event, key in zip(events, posting.keys, strict=True)
        ]
        posting.write(seq)
    return results


def credit(database: Database, decision: bytes, position: int, note: str, now: float) -> int:
    """Reverses a click's charge, which frees that much of its budgets. Returns the amount."""
    with database.writing() as seq:
        sql = "SELECT kind, charged, note, day, campaign, advertiser, ad, site FROM entries"
        entries = {
            row[0]: row[1:]
            for row in database.run(f"{sql} WHERE decision = ? AND position = ?", decision, position)
        }
        if "click" not in entries or entries["click"][1]:
            raise InputError("No such click was billed. `adrank spend --by click` lists the clicks.")
        if "credit" in entries:
            raise InputError("This click has been credited already.")
        charged, _, *owners = entries["click"]
        posting = _Posting(database, [], 0)
        posting.entries.append((decision, position, "credit", now, *owners, -charged, charged, note))
        posting.add(tuple(owners), clicks=-1, spend=-charged, credited=charged)
        posting.write(seq)
    return charged


def sum_up(database: Database) -> None:
    """Adds to the totals what was appended since."""
    if database.run("SELECT 1 FROM unsummed LIMIT 1"):
        with database.writing():
            sums = ", ".join(f"SUM({name})" for name in MEASURES)
            rows = f"SELECT {_OWNERS}, {sums} FROM unsummed WHERE true GROUP BY {_OWNERS}"
            database.run(f"INSERT INTO totals {rows} ON CONFLICT {_ADD}")
            database.run("DELETE FROM unsummed")


def prune(database: Database, now: float, first_open_day: str) -> bool:
    """Removes some of what no token can meet any more. Returns whether more is left."""
    with database.writing():
        expired = "SELECT key FROM seen WHERE expires < ? LIMIT ?"
        gone = database.run(f"DELETE FROM seen WHERE key IN ({expired}) RETURNING 1", now, PRUNED_AT_ONCE)
        old = "SELECT day, viewer, ad FROM views WHERE day < ? LIMIT ?"
        sql = f"DELETE FROM views WHERE (day, viewer, ad) IN ({old}) RETURNING 1"
        gone += database.run(sql, first_open_day, PRUNED_AT_ONCE)
        database.run("DELETE FROM retired WHERE expires < ?", now)
    return len(gone) >= PRUNED_AT_ONCE


def _key(event: Event) -> bytes:
    """What must not have been seen: this impression, this person's click on this ad, or this order."""
    ticket = event.ticket
    if event.kind == "click":
        return b"c" + _hash(f"{event.clicker} {ticket.ad}") if event.clicker else b""
    if event.order:
        return b"o" + _hash(f"{ticket.advertiser}\0{event.order}")
    return event.kind[:2].encode() + ticket.decision + ticket.position.to_bytes(2)


def _hash(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=16).digest()


class _Posting:
    """Reads what some events depend on, judges them one by one, and writes what they come to."""

    def __init__(self, database: Database, events: list[Event], repeat_seconds: float) -> None:
        self.database, self.repeat_seconds, self.keys = database, repeat_seconds, list(map(_key, events))
        among, clicks = database.among, [event for event in events if event.kind == "click"]
        self.seen = dict(
            among("SELECT key, expires FROM seen WHERE key IN ({})", list(filter(None, self.keys)))
        )
        decisions = list({event.ticket.decision for event in events if event.kind != "impression"})
        sql = "SELECT decision, position, time FROM entries WHERE decision IN ({}) AND kind = 'click'"
        self.clicked = {(decision, position): time for decision, position, time in among(sql, decisions)}
        sql = "SELECT campaign, daily, total FROM budgets WHERE campaign IN ({})"
        budgets = {row[0]: row[1:] for row in among(sql, list({click.ticket.campaign for click in clicks}))}
        # By campaign and day, where there is a budget.
        self.left: dict[tuple[str, str], int] = {}
        for day in {click.day for click in clicks} | {""} if budgets else ():
            limits = {campaign: own[not day] for campaign, own in budgets.items() if own[not day] is not None}
            sql = f"SELECT campaign, amount FROM spent WHERE campaign IN ({{}}) AND day = '{day}'"
            spent = dict(among(sql, list(limits)))
            self.left |= {
                (campaign, day): limit - spent.get(campaign, 0) for campaign, limit in limits.items()
            }
        self.entries: list[tuple[Any, ...]] = []
        self.newly_seen: dict[bytes, float] = {}
        self.totals: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0] * len(MEASURES))
        self.views: dict[tuple[int, str, str], list[int]] = defaultdict(lambda: [0, 0])

    def impression(self, event: Event, key: bytes) -> Result:
        ticket = event.ticket
        if key in self.seen:
            return DUPLICATE
        # The second day allows for clocks that differ.
        self.seen[key] = self.newly_seen[key] = ticket.time + TOKEN_SECONDS + DAY
        self.add(_owners(event), impressions=1, predicted_clicks=ticket.ctr)
        if ticket.cap and ticket.viewer:
            view = self.views[ticket.viewer, ticket.ad, event.day]
            view[:] = view[0] + 1, ticket.cap
        return ACCEPTED

    def click(self, event: Event, key: bytes) -> Result:
        ticket, owners = event.ticket, _owners(event)
        if (ticket.decision, ticket.position) in self.clicked:
            return DUPLICATE
        self.clicked[ticket.decision, ticket.position] = event.time
        budgets = [one for one in ((ticket.campaign, event.day), (ticket.campaign, "")) if one in self.left]
        reason = ""
        if self.repeat_seconds and event.time < self.seen.get(key, 0):
            reason = "repeat"
        elif any(ticket.price > self.left[one] for one in budgets):
            reason = "over_budget"
        charged = 0 if reason else ticket.price
        self.entries.append(
            (ticket.decision, ticket.position, "click", event.time, *owners, charged, ticket.price, reason)
        )
        if reason:
            self.add(owners, unbilled_clicks=1, over_budget=ticket.price * (reason == "over_budget"))
            return Result("rejected", reason)
        for one in budgets:
            self.left[one] -= charged
        if key and self.repeat_seconds:
            self.seen[key] = self.newly_seen[key] = event.time + self.repeat_seconds
        self.add(owners, clicks=1, spend=charged)
        return ACCEPTED

    def conversion(self, event: Event, key: bytes) -> Result:
        ticket, owners = event.ticket, _owners(event)
        if key in self.seen:
            return DUPLICATE
        clicked = self.clicked.get((ticket.decision, ticket.position))
        if clicked is None or event.time > clicked + CONVERSION_SECONDS:
            return Result("rejected", "no_click" if clicked is None else "expired")
        self.seen[key] = self.newly_seen[key] = event.time + ORDER_SECONDS
        kind = f"conversion {key.hex()}"
        self.entries.append(
            (ticket.decision, ticket.position, kind, event.time, *owners, 0, event.value, event.order)
        )
        self.add(owners, conversions=1, conversion_value=event.value)
        return ACCEPTED

    def add(self, owners: tuple[str, ...], **amounts: float) -> None:
        totals = self.totals[owners]
        for name, amount in amounts.items():
            totals[_PLACES[name]] += amount

    def write(self, seq: int) -> None:
        insert, spent = self.database.insert, defaultdict[tuple[str, str], float](int)
        for (day, campaign, *_), totals in self.totals.items():
            if amount := totals[_PLACES["spend"]]:
                spent[campaign, day] += amount
                spent[campaign, ""] += amount
        insert("entries", self.entries)
        insert("unsummed", [(*owners, *totals) for owners, totals in self.totals.items()])
        insert("seen", list(self.newly_seen.items()), "(key) DO UPDATE SET expires = excluded.expires")
        more = "(campaign, day) DO UPDATE SET amount = spent.amount + excluded.amount, seq = excluded.seq"
        insert("spent", [(*owner, amount, seq) for owner, amount in spent.items()], more)
        more = "(day, viewer, ad) DO UPDATE SET count = views.count + excluded.count, "
        more += "cap = excluded.cap, seq = excluded.seq"
        insert("views", [(*owner, *view, seq) for owner, view in self.views.items()], more)


def _owners(event: Event) -> tuple[str, ...]:
    return event.day, event.ticket.campaign, event.ticket.advertiser, event.ticket.ad, event.ticket.site

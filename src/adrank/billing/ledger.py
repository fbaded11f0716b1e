"""Records impressions, clicks and conversions. A charge is made in one transaction with its click."""

from collections import defaultdict
from hashlib import blake2b
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from adrank.billing.budgets import Budgets, Payer
from adrank.billing.events import ACCEPTED, CONVERSION_SECONDS, DUPLICATE, TOKEN_SECONDS, Event, Result
from adrank.billing.views import count_views
from adrank.core.calendar import DAY
from adrank.core.errors import InputError
from adrank.io.database.connection import Database, Transaction
from adrank.io.database.schema import MEASURES, entries, seen, unsummed

ORDER_SECONDS = 400 * DAY
_KEYS: Any = bindparam("keys", expanding=True)
_SEEN = select(seen).where(seen.c.key.in_(_KEYS))
_CLICKS = select(entries.c.decision, entries.c.position, entries.c.time).where(
    entries.c.decision.in_(_KEYS), entries.c.kind == "click"
)


class Owners(NamedTuple):
    """What an entry is booked to."""

    day: str
    campaign: str
    advertiser: str
    ad: str
    site: str

    @staticmethod
    def from_event(event: Event) -> Owners:
        ticket = event.ticket
        return Owners(event.day, ticket.campaign, ticket.advertiser, ticket.ad, ticket.site)

    @property
    def payer(self) -> Payer:
        return Payer(advertiser=self.advertiser, campaign=self.campaign, day=self.day)


def record(database: Database, events: list[Event], repeat_seconds: float) -> list[Result]:
    """Judges events in order, in one transaction. They are durable when this returns."""
    with database.writing() as transaction:
        posting = _Posting(transaction, events, repeat_seconds)
        judges = {"impression": posting.impression, "click": posting.click, "conversion": posting.conversion}
        results = [judges[event.kind](event, key) for event, key in zip(events, posting.keys, strict=True)]
        posting.write()
    return results


def credit(database: Database, decision: bytes, position: int, note: str, now: float) -> int:
    """Reverses a click's charge, which frees that much of its budgets. Returns the amount."""
    with database.writing() as transaction:
        of_token = select(entries).filter_by(decision=decision, position=position)
        by_kind = {entry.kind: entry._asdict() for entry in transaction.rows(of_token)}
        click = by_kind.get("click")
        if click is None or click["note"]:
            raise InputError("No such click was billed. `adrank spend --by click` lists the clicks.")
        if "credit" in by_kind:
            raise InputError("This click has been credited already.")
        owners = Owners(*(click[name] for name in Owners._fields))
        amount = click["charged"]
        reversal = {"charged": -amount, "from_balance": -click["from_balance"]}
        transaction.insert(entries, [click | reversal | {"kind": "credit", "time": now, "note": note}])
        measures = dict.fromkeys(MEASURES, 0) | {"clicks": -1, "spend": -amount, "credited": amount}
        transaction.insert(unsummed, [owners._asdict() | measures])
        budgets = Budgets(transaction, [owners.payer])
        budgets.charge(owners.payer, -amount, -click["from_balance"])
        budgets.write(transaction)
    return amount


def _seen_key(event: Event) -> bytes:
    """Returns what must be new: this impression, this person's click on this ad, or this order."""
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

    def __init__(self, transaction: Transaction, events: list[Event], repeat_seconds: float) -> None:
        self.transaction = transaction
        self.repeat_seconds = repeat_seconds
        self.keys = list(map(_seen_key, events))
        self.seen = {row.key: row.expires for row in transaction.rows_among(_SEEN, set(self.keys) - {b""})}
        decisions = {event.ticket.decision for event in events if event.kind != "impression"}
        self.click_times = {
            (row.decision, row.position): row.time for row in transaction.rows_among(_CLICKS, decisions)
        }
        payers = {Owners.from_event(event).payer for event in events if event.kind == "click"}
        self.budgets = Budgets(transaction, payers)
        self.new_entries: list[dict[str, Any]] = []
        self.newly_seen: dict[bytes, float] = {}
        self.impressions: list[Event] = []
        self.totals: dict[Owners, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(MEASURES, 0))

    def impression(self, event: Event, key: bytes) -> Result:
        if key in self.seen:
            return DUPLICATE
        # The second day allows for clocks that differ.
        self._remember(key, event.ticket.time + TOKEN_SECONDS + DAY)
        self._count(event, impressions=1, predicted_clicks=event.ticket.ctr)
        self.impressions.append(event)
        return ACCEPTED

    def click(self, event: Event, key: bytes) -> Result:
        ticket = event.ticket
        if (ticket.decision, ticket.position) in self.click_times:
            return DUPLICATE
        self.click_times[ticket.decision, ticket.position] = event.time
        payer = Owners.from_event(event).payer
        if self.repeat_seconds and event.time < self.seen.get(key, 0):
            return self._refuse(event, "repeat")
        if not self.budgets.can_pay(payer, ticket.price):
            self._count(event, over_budget=ticket.price)
            return self._refuse(event, "over_budget")
        from_balance = self.budgets.prepaid_part(payer, ticket.price)
        self.budgets.charge(payer, ticket.price, from_balance)
        self._enter(event, "click", value=ticket.price, charged=ticket.price, from_balance=from_balance)
        self._count(event, clicks=1, spend=ticket.price)
        if key and self.repeat_seconds:
            self._remember(key, event.time + self.repeat_seconds)
        return ACCEPTED

    def _refuse(self, click: Event, reason: str) -> Result:
        self._enter(click, "click", value=click.ticket.price, note=reason)
        self._count(click, unbilled_clicks=1)
        return Result("rejected", reason)

    def conversion(self, event: Event, key: bytes) -> Result:
        if key in self.seen:
            return DUPLICATE
        click_time = self.click_times.get((event.ticket.decision, event.ticket.position))
        if click_time is None:
            return Result("rejected", "no_click")
        if event.time > click_time + CONVERSION_SECONDS:
            return Result("rejected", "expired")
        self._remember(key, event.time + ORDER_SECONDS)
        self._enter(event, f"conversion {key.hex()}", value=event.value, note=event.order)
        self._count(event, conversions=1, conversion_value=event.value)
        return ACCEPTED

    def _remember(self, key: bytes, expires: float) -> None:
        self.seen[key] = self.newly_seen[key] = expires

    def _enter(
        self, event: Event, kind: str, value: int, charged: int = 0, from_balance: int = 0, note: str = ""
    ) -> None:
        ticket = event.ticket
        entry = {"decision": ticket.decision, "position": ticket.position, "kind": kind, "time": event.time}
        amounts = {"charged": charged, "value": value, "from_balance": from_balance, "note": note}
        self.new_entries.append(entry | Owners.from_event(event)._asdict() | amounts)

    def _count(self, event: Event, **amounts: float) -> None:
        totals = self.totals[Owners.from_event(event)]
        for name, amount in amounts.items():
            totals[name] += amount

    def write(self) -> None:
        transaction = self.transaction
        transaction.insert(entries, self.new_entries)
        transaction.insert(unsummed, [owners._asdict() | totals for owners, totals in self.totals.items()])
        transaction.upsert(
            seen, [{"key": key, "expires": expires} for key, expires in self.newly_seen.items()]
        )
        self.budgets.write(transaction)
        count_views(transaction, self.impressions)

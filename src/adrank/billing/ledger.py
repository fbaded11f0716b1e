"""Records impressions, clicks and conversions. A charge is made in one transaction with its click."""

from collections import defaultdict
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import bindparam, select

from adrank.billing.budgets import Budgets, Payer
from adrank.billing.events import (
    ACCEPTED,
    CONVERSION_SECONDS,
    DUPLICATE,
    TOKEN_SECONDS,
    Event,
    Result,
    Ticket,
)
from adrank.billing.limits import Click, ClickJudge, ClickLimits, Tally
from adrank.billing.views import count_views
from adrank.core.calendar import DAY
from adrank.core.errors import InputError
from adrank.io.database.connection import Database, Transaction
from adrank.io.database.schema import SUMS, entries, seen, tallies, unsummed

ORDER_SECONDS = 400 * DAY
_KEYS: Any = bindparam("keys", expanding=True)
_SEEN = select(seen).where(seen.c.key.in_(_KEYS))
_TALLIES = select(tallies.c.key, tallies.c.tally).where(tallies.c.key.in_(_KEYS))
_CLICKS = select(entries.c.decision, entries.c.position, entries.c.time).where(
    entries.c.decision.in_(_KEYS), entries.c.kind == "click"
)
_NO_SUMS = dict.fromkeys(SUMS, 0)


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
        return Payer(self.advertiser, self.campaign, self.day)


def record(database: Database, events: list[Event], limits: ClickLimits) -> list[Result]:
    """Judges events in order, in one transaction. They are durable when this returns."""
    with database.writing() as transaction:
        return _Posting(transaction, events, limits).run()


def rehearse(database: Database, events: list[Event], limits: ClickLimits) -> None:
    """Raises Unavailable if the ledger could not record these events. It keeps none of them."""
    with database.writing() as transaction, transaction.connection.begin_nested() as savepoint:
        _Posting(transaction, events, limits).run()
        savepoint.rollback()


def stored_limits(database: Database) -> ClickLimits:
    """Returns the limits that the server last ran with."""
    stored = database.settings().get("click_limits")
    return msgspec.json.decode(stored, type=ClickLimits) if stored else ClickLimits()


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
        sums = _NO_SUMS | {"clicks": -1, "spend": -amount, "credited": amount}
        transaction.insert(unsummed, [owners._asdict() | sums])
        budgets = Budgets(transaction, [owners.payer])
        budgets.charge(owners.payer, -amount, -click["from_balance"])
        budgets.write(transaction)
    return amount


def _seen_key(event: Event) -> bytes:
    """Returns the key of a conversion, or of a token's impression."""
    ticket = event.ticket
    if event.order:
        return b"o" + blake2b(f"{ticket.advertiser}\0{event.order}".encode(), digest_size=16).digest()
    return (b"co" if event.kind == "conversion" else b"im") + ticket.decision + ticket.position.to_bytes(2)


def _as_click(event: Event) -> Click:
    ticket = event.ticket
    return Click(
        ad=ticket.ad,
        time=event.time,
        viewer=ticket.viewer,
        addresses=list({event.address, ticket.address} - {0}),
        decision_time=ticket.time,
        issuer=ticket.issuer,
        expected=ticket.expected_clicks,
    )


class _Posting:
    """Reads what some events depend on, judges them one by one, and writes what they come to."""

    def __init__(self, transaction: Transaction, events: list[Event], limits: ClickLimits) -> None:
        self.transaction = transaction
        self.events = events
        self.seen = {row.key for row in transaction.rows_among(_SEEN, set(map(_seen_key, events)))}
        decisions = {event.ticket.decision for event in events if event.kind != "impression"}
        self.click_times = {
            (row.decision, row.position): row.time for row in transaction.rows_among(_CLICKS, decisions)
        }
        clicks = [event for event in events if event.kind == "click"]
        self.budgets = Budgets(transaction, {Owners.from_event(click).payer for click in clicks})
        self.judge = ClickJudge(limits)
        keys = {key for click in clicks for key in self.judge.keys_of(_as_click(click))}
        for key, tally in transaction.rows_among(_TALLIES, keys):
            self.judge.tallies[key] = msgspec.msgpack.decode(tally, type=Tally)
        self.new_entries: list[dict[str, Any]] = []
        self.newly_seen: list[dict[str, Any]] = []
        self.impressions: list[Event] = []
        self.sums: dict[Owners, dict[str, Any]] = defaultdict(_NO_SUMS.copy)

    def run(self) -> list[Result]:
        by_kind = {"impression": self._impression, "click": self._click, "conversion": self._conversion}
        results = [by_kind[event.kind](event, Owners.from_event(event)) for event in self.events]
        self._write()
        return results

    def _impression(self, event: Event, owners: Owners) -> Result:
        if _seen_key(event) in self.seen:
            return DUPLICATE
        # The second day allows for clocks that differ.
        self._remember(event, event.ticket.time + TOKEN_SECONDS + DAY)
        self.sums[owners]["impressions"] += 1
        self.sums[owners]["predicted_clicks"] += event.ticket.ctr
        self.impressions.append(event)
        return ACCEPTED

    def _click(self, event: Event, owners: Owners) -> Result:
        ticket = event.ticket
        if (ticket.decision, ticket.position) in self.click_times:
            return DUPLICATE
        self.click_times[ticket.decision, ticket.position] = event.time
        sums = self.sums[owners]
        entry = self._enter(event, owners, "click", ticket.price)
        reason = self.judge.refusal(_as_click(event))
        if not reason:
            sums["believed_clicks"] += 1
            sums["viewed_clicks"] += _seen_key(event) in self.seen
            reason = self._charge(ticket, owners, entry)
        if reason:
            entry["note"] = reason
            sums["unbilled_clicks"] += 1
            return Result("rejected", reason)
        return ACCEPTED

    def _charge(self, ticket: Ticket, owners: Owners, entry: dict[str, Any]) -> str | None:
        """Returns why a click cannot be paid for, or pays for it."""
        payer = owners.payer
        sums = self.sums[owners]
        if not self.budgets.can_pay(payer, ticket):
            sums["over_budget"] += ticket.price
            return "over_budget"
        entry["charged"] = ticket.price
        entry["from_balance"] = self.budgets.prepaid_part(payer, ticket.price)
        self.budgets.charge(payer, ticket.price, entry["from_balance"])
        sums["clicks"] += 1
        sums["spend"] += ticket.price
        return None

    def _conversion(self, event: Event, owners: Owners) -> Result:
        key = _seen_key(event)
        if key in self.seen:
            return DUPLICATE
        click_time = self.click_times.get((event.ticket.decision, event.ticket.position))
        if click_time is None:
            return Result("rejected", "no_click")
        if event.time > click_time + CONVERSION_SECONDS:
            return Result("rejected", "expired")
        self._remember(event, event.time + ORDER_SECONDS)
        self._enter(event, owners, f"conversion {key.hex()}", event.value)["note"] = event.order
        self.sums[owners]["conversions"] += 1
        self.sums[owners]["conversion_value"] += event.value
        return ACCEPTED

    def _remember(self, event: Event, expires: float) -> None:
        key = _seen_key(event)
        self.seen.add(key)
        self.newly_seen.append({"key": key, "expires": expires})

    def _enter(self, event: Event, owners: Owners, kind: str, value: int) -> dict[str, Any]:
        """Adds an entry that charges nothing, and returns it."""
        ticket = event.ticket
        entry = {"decision": ticket.decision, "position": ticket.position, "kind": kind, "time": event.time}
        entry |= {"value": value, "charged": 0, "from_balance": 0, "note": "", **owners._asdict()}
        self.new_entries.append(entry)
        return entry

    def _write(self) -> None:
        transaction = self.transaction
        transaction.insert(entries, self.new_entries)
        transaction.insert(unsummed, [owners._asdict() | sums for owners, sums in self.sums.items()])
        transaction.insert(seen, self.newly_seen)
        changed = [(key, self.judge.tallies[key]) for key in self.judge.changed]
        rows = [
            {"key": key, "tally": msgspec.msgpack.encode(tally), "expires": tally.expires}
            for key, tally in changed
        ]
        transaction.upsert(tallies, rows)
        self.budgets.write(transaction)
        count_views(transaction, self.impressions)

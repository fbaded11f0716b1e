"""Records impressions, clicks and sales. A charge is made in one transaction with its click."""

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, select

from adrank.billing.budgets import Budgets, Payer
from adrank.billing.events import (
    ACCEPTED,
    CONVERSION_SECONDS,
    DUPLICATE,
    TOKEN_SECONDS,
    AnyEvent,
    Event,
    Owners,
    Purchase,
    Refund,
    Result,
    Ticket,
)
from adrank.billing.limits import Click, ClickJudge, ClickLimits, Tally
from adrank.billing.orders import Conversion, Sale, UserClick
from adrank.billing.sales import SalesBook
from adrank.billing.statements import count_in_months
from adrank.billing.views import count_views
from adrank.core.calendar import DAY, Calendar
from adrank.core.errors import InputError
from adrank.io.database.connection import KEYS, Database, Transaction
from adrank.io.database.schema import SUMS, entries, seen, tallies, terms, unsummed

ORDER_SECONDS = 400 * DAY
DEFAULT_ATTRIBUTION_DAYS = 7
_SEEN = select(seen).where(seen.c.key.in_(KEYS))
_TALLIES = select(tallies.c.key, tallies.c.tally).where(tallies.c.key.in_(KEYS))
_CLICKS = select(entries.c.decision, entries.c.position, entries.c.time).where(
    entries.c.decision.in_(KEYS), entries.c.kind == "click"
)
_NO_SUMS = dict.fromkeys(SUMS, 0)


class LedgerRules(NamedTuple):
    limits: ClickLimits
    attribution_days: int
    calendar: Calendar


def record(database: Database, events: list[AnyEvent], rules: LedgerRules) -> list[Result]:
    """Judges events in order, in one transaction. They are durable when this returns."""
    with database.writing() as transaction:
        return _Posting(transaction, events, rules).run()


def rehearse(database: Database, events: list[AnyEvent], rules: LedgerRules) -> None:
    """Raises Unavailable if the ledger could not record these events. It keeps none of them."""
    with database.writing() as transaction, transaction.connection.begin_nested() as savepoint:
        _Posting(transaction, events, rules).run()
        savepoint.rollback()


def stored_rules(database: Database) -> LedgerRules:
    """Returns the rules that the server last ran with."""
    settings = database.settings()
    return LedgerRules(
        limits=msgspec.json.decode(settings.get("click_limits", "[]"), type=ClickLimits),
        attribution_days=int(settings.get("attribution_days", DEFAULT_ATTRIBUTION_DAYS)),
        calendar=Calendar(settings["time_zone"]),
    )


def credit(
    transaction: Transaction, click_id: tuple[bytes, int], note: str, rules: LedgerRules, now: float
) -> Row:
    """Reverses a click's charge, and takes its sales from it. Returns the click's entry."""
    decision, position = click_id
    of_token = select(entries).filter_by(decision=decision, position=position)
    by_kind = {entry.kind: entry for entry in transaction.rows(of_token)}
    click = by_kind.get("click")
    if click is None or click.note:
        raise InputError("No such click was billed. `adrank spend --by click` lists the clicks.")
    if "credit" in by_kind:
        raise InputError("This click has been credited already.")
    reversal = click._asdict() | {"kind": "credit", "time": now, "note": note}
    reversal |= {"charged": -click.charged, "from_balance": -click.from_balance}
    transaction.insert(entries, [reversal])
    count_in_months(transaction, [reversal], rules.calendar)
    owners = Owners.from_row(click)
    payer = Payer.from_owners(owners)
    budgets = Budgets(transaction, [payer])
    budgets.charge(payer, -click.charged, -click.from_balance)
    budgets.write(transaction)
    sums = _NewSums()
    sums[owners] |= {"clicks": -1, "spend": -click.charged, "credited": click.charged}
    sales = SalesBook(transaction, rules.attribution_days * DAY)
    sales.remove_click(decision, position)
    sums.add_sales(sales.write())
    sums.write(transaction)
    return click


class _NewSums(defaultdict[Owners, dict[str, Any]]):
    """What a transaction adds to the totals."""

    def __init__(self) -> None:
        super().__init__(_NO_SUMS.copy)

    def add_sales(self, sales: Iterable[Sale]) -> None:
        for sale in sales:
            sums = self[sale.owners]
            sums["conversions"] += sale.orders
            sums["conversion_value"] += sale.sales
            sums["halo_sales"] += sale.halo_sales

    def write(self, transaction: Transaction) -> None:
        rows = [owners._asdict() | sums for owners, sums in self.items() if any(sums.values())]
        transaction.insert(unsummed, rows)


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

    def __init__(self, transaction: Transaction, all_events: list[AnyEvent], rules: LedgerRules) -> None:
        self.transaction = transaction
        self.events = all_events
        self.calendar = rules.calendar
        self.sales = SalesBook(transaction, rules.attribution_days * DAY, all_events)
        events = [event for event in all_events if isinstance(event, Event)]
        self.seen = {row.key for row in transaction.rows_among(_SEEN, set(map(_seen_key, events)))}
        decisions = {event.ticket.decision for event in events if event.kind != "impression"}
        self.click_times = {
            (row.decision, row.position): row.time for row in transaction.rows_among(_CLICKS, decisions)
        }
        clicks = [event for event in events if event.kind == "click"]
        self.budgets = Budgets(transaction, {Payer.from_owners(Owners.from_event(click)) for click in clicks})
        self.judge = ClickJudge(rules.limits)
        keys = {key for click in clicks for key in self.judge.keys_of(_as_click(click))}
        for key, tally in transaction.rows_among(_TALLIES, keys):
            self.judge.tallies[key] = msgspec.msgpack.decode(tally, type=Tally)
        self.new_entries: list[dict[str, Any]] = []
        self.newly_seen: list[dict[str, Any]] = []
        self.impressions: list[Event] = []
        self.billed_queries: dict[int, str] = {}
        self.sums = _NewSums()

    def run(self) -> list[Result]:
        results = list(map(self._judge, self.events))
        self._write()
        return results

    def _judge(self, event: AnyEvent) -> Result:
        match event:
            case Purchase():
                return self.sales.add_purchase(event)
            case Refund():
                return self.sales.add_refund(event)
            case Event(kind="impression"):
                return self._impression(event, Owners.from_event(event))
            case Event(kind="click"):
                return self._click(event, Owners.from_event(event))
            case _:
                return self._conversion(event, Owners.from_event(event))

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
        if ticket.query:
            self.billed_queries[owners.term] = ticket.query
        if ticket.viewer and ticket.log_user:
            click = UserClick(event.happened or event.time, ticket.decision, ticket.position, owners)
            self.sales.add_click(ticket.viewer, click)
        return ACCEPTED

    def _charge(self, ticket: Ticket, owners: Owners, entry: dict[str, Any]) -> str | None:
        """Returns why a click cannot be paid for, or pays for it."""
        payer = Payer.from_owners(owners)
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
        if event.order:
            self.sales.add_conversion(event.order, Conversion(owners, event.value))
        else:
            self.sums.add_sales([Sale(owners, orders=1, sales=event.value)])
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
        count_in_months(transaction, self.new_entries, self.calendar)
        self.sums.add_sales(self.sales.write())
        self.sums.write(transaction)
        transaction.insert_new(
            terms, [{"term": term, "query": query} for term, query in self.billed_queries.items()]
        )
        transaction.insert(seen, self.newly_seen)
        changed = [(key, self.judge.tallies[key]) for key in self.judge.changed]
        rows = [
            {"key": key, "tally": msgspec.msgpack.encode(tally), "expires": tally.expires}
            for key, tally in changed
        ]
        transaction.upsert(tallies, rows)
        self.budgets.write(transaction)
        count_views(transaction, self.impressions)

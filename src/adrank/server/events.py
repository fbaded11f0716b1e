"""Takes a worker's events to the ledger. Those that arrive during one commit share the next."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from adrank.billing.events import ACCEPTED, AnyEvent, Event, EventKind, Purchase, Refund, Result, Ticket
from adrank.billing.ledger import LedgerRules, record, rehearse
from adrank.core.errors import Unavailable
from adrank.core.money import from_micros
from adrank.events.log import LoggedEvent, Record
from adrank.server import screening
from adrank.server.settings import MAX_WAITING_EVENTS
from adrank.server.tokens import OpenedToken

if TYPE_CHECKING:
    from adrank.server.worker import Worker

UNAVAILABLE = Result("rejected", "unavailable")
_BELIEVED = (ACCEPTED, Result("rejected", "over_budget"))
# How long a visitor, and how long a backend, waits for the ledger.
VISITOR_SECONDS = 2.0
BACKEND_SECONDS = 8.0


class Hit(NamedTuple):
    """An event as it arrives."""

    kind: EventKind
    token: OpenedToken | None  # None if it is forged
    user_agent: str = ""
    address: str = ""
    refusal: str | None = None  # what its HTTP request gave away
    leads_nowhere: bool = False
    value: int = 0
    order: str = ""
    time: float | None = None  # as its sender gives it


class _Waiting(NamedTuple):
    events: list[AnyEvent]
    answer: asyncio.Future[list[Result]]


class EventService:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        settings = worker.settings
        self._rules = LedgerRules(settings.click_limits, settings.attribution_days, worker.state.calendar)
        self._thread = ThreadPoolExecutor(1, "adrank-ledger")
        self._draining: asyncio.Task[None] | None = None
        self._waiting: list[_Waiting] = []
        self._waiting_events = 0
        self._failed: list[AnyEvent] = []

    async def record(
        self, hits: Sequence[Hit | Purchase | Refund], seconds: float, now: float
    ) -> list[Result]:
        """Returns once the events are durable, or raises Unavailable within `seconds`."""
        worker = self._worker
        results: dict[int, Result] = {}
        events: dict[int, AnyEvent] = {}
        for number, hit in enumerate(hits):
            if not isinstance(hit, Hit):
                events[number] = hit
                continue
            if hit.token is None:
                results[number] = Result("rejected", "forged")
                continue
            event = self._event(hit, hit.token.ticket, now)
            reason = hit.refusal or screening.token_refusal(hit.kind, hit.token, hit.user_agent, now)
            if reason or hit.leads_nowhere:
                results[number] = Result("rejected", reason or "no_destination")
                worker.log.add(_logged([event], [results[number]]))
            else:
                events[number] = event
        try:
            if events:
                results.update(
                    zip(events, await self._commit_soon(list(events.values()), seconds), strict=True)
                )
        except Unavailable:
            # A person did click, and the next model should know it.
            worker.log.add(_logged(events.values(), [UNAVAILABLE] * len(events)))
            results |= dict.fromkeys(events, UNAVAILABLE)
            raise
        finally:
            for number, result in results.items():
                worker.metrics.count_event(hits[number].kind, result)
        return [results[number] for number in range(len(hits))]

    def _event(self, hit: Hit, ticket: Ticket, now: float) -> Event:
        return Event(
            kind=hit.kind,
            ticket=ticket,
            time=now,
            day=self._worker.state.calendar.day(ticket.time).name,
            address=self._worker.address_pseudonym(hit.address) if hit.kind == "click" else 0,
            value=hit.value,
            order=hit.order,
            happened=None if hit.time is None else min(max(hit.time, ticket.time), now),
        )

    async def _commit_soon(self, events: list[AnyEvent], seconds: float) -> list[Result]:
        """Events whose caller has stopped waiting are still recorded, if the ledger answers later."""
        if self._waiting_events + len(events) > MAX_WAITING_EVENTS:
            raise Unavailable("Too many events are waiting for the ledger.")
        loop = asyncio.get_running_loop()
        waiting = _Waiting(events, loop.create_future())
        self._waiting.append(waiting)
        self._waiting_events += len(events)
        if not self._draining:
            self._draining = asyncio.create_task(self._drain())
        deadline = loop.call_later(seconds, self._give_up, waiting, seconds)
        try:
            return await waiting.answer
        finally:
            deadline.cancel()

    def _give_up(self, waiting: _Waiting, seconds: float) -> None:
        if not waiting.answer.done():
            message = f"The ledger did not answer within {seconds:g} seconds."
            self._worker.reporter.report("ledger", message)
            waiting.answer.set_exception(Unavailable(message))

    async def _drain(self) -> None:
        while batch := self._waiting:
            self._waiting = []
            self._waiting_events = 0
            events = [event for waiting in batch for event in waiting.events]
            try:
                results = await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, events)
            except Exception as error:
                self._failed = events
                self._worker.reporter.report("ledger", str(error))
                for waiting in batch:
                    if not waiting.answer.done():
                        waiting.answer.set_exception(Unavailable(str(error)))
            else:
                self._answer(batch, events, results)
        self._draining = None

    def _answer(self, batch: list[_Waiting], events: list[AnyEvent], results: list[Result]) -> None:
        start = 0
        for waiting in batch:
            if not waiting.answer.done():
                waiting.answer.set_result(results[start : start + len(waiting.events)])
            start += len(waiting.events)
        pairs = _with_tokens(events, results)
        if clicked := [
            event.ticket for event, result in pairs if event.kind == "click" and result in _BELIEVED
        ]:
            self._worker.reservations.release(clicked, self._worker.settings.clock())

    def _commit(self, events: list[AnyEvent]) -> list[Result]:
        worker = self._worker
        results = record(worker.state.database, events, self._rules)
        worker.log.add(_logged(events, results))
        # The ledger has them, which is what is acknowledged. A log that fails keeps them and tries again.
        with suppress(Unavailable):
            worker.log.flush(worker.settings.clock())
        return results

    async def check_ledger(self) -> None:
        """Raises Unavailable unless the ledger would take a click, and the last events that it failed on."""
        worker = self._worker
        now = worker.settings.clock()
        ticket = Ticket(
            decision=os.urandom(16),
            position=1,
            time=now,
            price=1,
            ctr=0,
            viewer=1,
            cap=0,
            from_bot=False,
            campaign="-",
            advertiser="-",
            ad="-",
            site="",
        )
        events = [*self._failed, self._event(Hit("click", None), ticket, now)]
        arguments = (worker.state.database, events, self._rules)
        rehearsal = asyncio.get_running_loop().run_in_executor(self._thread, rehearse, *arguments)
        if not (await asyncio.wait([rehearsal], timeout=VISITOR_SECONDS))[0]:
            worker.reporter.report("ledger", "The ledger does not answer.")
        await rehearsal
        self._failed = []

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._thread.shutdown()


def _with_tokens(events: Iterable[AnyEvent], results: Iterable[Result]) -> list[tuple[Event, Result]]:
    return [
        (event, result) for event, result in zip(events, results, strict=True) if isinstance(event, Event)
    ]


def _logged(events: Iterable[AnyEvent], results: Iterable[Result]) -> list[Record]:
    """Purchases and refunds are kept in the ledger alone."""
    return [
        LoggedEvent(
            kind=event.kind,
            decision=event.ticket.decision.hex(),
            position=event.ticket.position,
            time=event.time,
            status=result.status,
            reason=result.reason,
            value=from_micros({"click": event.ticket.price, "conversion": event.value}.get(event.kind)),
            address=event.address,
        )
        for event, result in _with_tokens(events, results)
    ]

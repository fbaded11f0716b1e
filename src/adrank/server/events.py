"""Takes a worker's events to the ledger. Those that arrive during one commit share the next."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from adrank.billing.events import Event, EventKind, Result
from adrank.billing.ledger import record
from adrank.core.errors import Unavailable
from adrank.core.money import from_micros
from adrank.events.log import LoggedEvent
from adrank.server import screening
from adrank.server.settings import MAX_WAITING_EVENTS
from adrank.server.tokens import OpenedToken

if TYPE_CHECKING:
    from adrank.server.worker import Worker

UNAVAILABLE = Result("rejected", "unavailable")


class Hit(NamedTuple):
    """An event as it arrives."""

    kind: EventKind
    token: OpenedToken | None  # None if it is forged
    user_agent: str = ""
    address: str = ""
    refusal: str | None = None  # what its HTTP request gave away
    value: int = 0
    order: str = ""


class EventService:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._thread = ThreadPoolExecutor(1, "adrank-ledger")
        self._draining: asyncio.Task[None] | None = None
        self._waiting: list[Event] = []
        self._next_commit: asyncio.Future[list[Result] | Exception] | None = None

    async def record(self, hits: list[Hit]) -> list[Result]:
        """Returns once the events are durable, or raises Unavailable."""
        worker = self._worker
        now = worker.settings.clock()
        results: dict[int, Result] = {}
        events: dict[int, Event] = {}
        for number, hit in enumerate(hits):
            if hit.token is None:
                results[number] = Result("rejected", "forged")
                continue
            event = self._event(hit, hit.token, now)
            if reason := hit.refusal or screening.token_refusal(hit.kind, hit.token, hit.user_agent, now):
                results[number] = Result("rejected", reason)
                worker.log.add([_logged(event, results[number])])
            else:
                events[number] = event
        try:
            if events:
                results.update(zip(events, await self._commit_soon(list(events.values())), strict=True))
        except Unavailable:
            # A person did click, and the next model should know it.
            worker.log.add([_logged(event, UNAVAILABLE) for event in events.values()])
            results |= dict.fromkeys(events, UNAVAILABLE)
            raise
        finally:
            for number, result in results.items():
                worker.metrics.events[hits[number].kind, *result].inc()
        return [results[number] for number in range(len(hits))]

    def _event(self, hit: Hit, token: OpenedToken, now: float) -> Event:
        ticket = token.ticket
        return Event(
            kind=hit.kind,
            ticket=ticket,
            time=now,
            day=self._worker.state.calendar.day(ticket.time).name,
            clicker=ticket.viewer
            or self._worker.codec.pseudonym("address", screening.household(hit.address)),
            value=hit.value,
            order=hit.order,
        )

    async def _commit_soon(self, events: list[Event]) -> list[Result]:
        start = len(self._waiting)
        if start + len(events) > MAX_WAITING_EVENTS:
            raise Unavailable("Too many events are waiting for the ledger.")
        self._waiting += events
        commit = self._next_commit = self._next_commit or asyncio.get_running_loop().create_future()
        if not self._draining:
            self._draining = asyncio.create_task(self._drain())
        results = await asyncio.shield(commit)
        if isinstance(results, Exception):
            raise Unavailable(str(results)) from results
        return results[start : start + len(events)]

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while commit := self._next_commit:
            events = self._waiting
            self._waiting = []
            self._next_commit = None
            try:
                commit.set_result(await loop.run_in_executor(self._thread, self._commit, events))
            except Exception as error:
                commit.set_result(error)
        self._draining = None

    def _commit(self, events: list[Event]) -> list[Result]:
        worker = self._worker
        results = record(worker.state.database, events, 60 * worker.settings.repeat_minutes)
        worker.log.add(list(map(_logged, events, results, strict=True)))
        # The ledger has them, which is what is acknowledged. A log that fails keeps them and tries again.
        with suppress(Unavailable):
            worker.log.flush(worker.settings.clock())
        return results

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._thread.shutdown()


def _logged(event: Event, result: Result) -> LoggedEvent:
    return LoggedEvent(
        kind=event.kind,
        decision=event.ticket.decision.hex(),
        position=event.ticket.position,
        time=event.time,
        status=result.status,
        reason=result.reason,
        value=from_micros({"click": event.ticket.price, "conversion": event.value}.get(event.kind)),
    )

"""Takes events to the ledger. Those that arrive during one commit share the next."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from adrank.billing.ledger import Event, Result, record
from adrank.core.errors import Unavailable
from adrank.core.money import MICROS
from adrank.events.log import LoggedEvent, LogWriter
from adrank.io.database.connection import Database
from adrank.server.settings import WAITING_EVENTS, Settings


def logged(event: Event, result: Result) -> LoggedEvent:
    amount = {"click": event.ticket.price, "conversion": event.value}.get(event.kind)
    value = None if amount is None else amount / MICROS
    return LoggedEvent(
        event.kind, event.ticket.decision.hex(), event.ticket.position, event.time, *result, value
    )


class Recorder:
    def __init__(self, settings: Settings, database: Database, log: LogWriter) -> None:
        self.settings, self.database, self.log = settings, database, log
        self._thread = ThreadPoolExecutor(1, "adrank-ledger")
        self._task: asyncio.Task[None] | None = None
        self._events: list[Event] = []
        self._next: asyncio.Future[list[Result] | Exception] | None = None

    async def record(self, events: list[Event]) -> list[Result]:
        """Returns once they are durable."""
        start = len(self._events)
        if start + len(events) > WAITING_EVENTS:
            raise Unavailable("Too many events are waiting for the ledger.")
        self._events += events
        commit = self._next = self._next or asyncio.get_running_loop().create_future()
        if not self._task:
            self._task = asyncio.create_task(self._drain())
        results = await asyncio.shield(commit)
        if isinstance(results, Exception):
            raise Unavailable(str(results)) from results
        return results[start : start + len(events)]

    async def _drain(self) -> None:
        while commit := self._next:
            events, self._events, self._next = self._events, [], None
            try:
                commit.set_result(
                    await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, events)
                )
            except Exception as error:
                commit.set_result(error)
        self._task = None

    def _commit(self, events: list[Event]) -> list[Result]:
        results = record(self.database, events, 60 * self.settings.repeat_minutes)
        self.log.add(list(map(logged, events, results)))
        # The ledger has them, which is what is acknowledged. A log that fails keeps them and tries again.
        with suppress(Unavailable):
            self.log.flush(self.settings.clock())
        return results

    async def close(self) -> None:
        if self._task:
            await self._task
        self._thread.submit(self.database.close)
        self._thread.shutdown()

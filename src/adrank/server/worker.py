"""One process's part of the server: what it has loaded, what is waiting, and its chores."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from adrank.billing.ledger import Event, EventKind, Result, Ticket
from adrank.billing.spending import count_traffic
from adrank.core.errors import InputError, Unavailable
from adrank.core.keys import keys_of
from adrank.core.progress import logger, warn
from adrank.decision.parse import Checked
from adrank.decision.request import Decision
from adrank.events.log import LogWriter
from adrank.io.state import Secrets, State
from adrank.server import screening
from adrank.server.budgets import Purses
from adrank.server.deployment import Arm, Loader
from adrank.server.metrics import Metrics
from adrank.server.ranking import Ranker, ServedRequest
from adrank.server.recording import Recorder, logged
from adrank.server.settings import WAITING_PAGES, WAITING_REQUESTS, Settings
from adrank.server.tokens import TokenCodec

REQUESTS_A_ROUND, POLL_SECONDS = 64, 0.1
# A longer page is read on a thread, so that other requests do not wait for it.
SHORT_PAGE = 20_000


class Waiting(NamedTuple):
    arm: Arm
    checked: Checked
    answer: asyncio.Future[Decision]


class Hit(NamedTuple):
    kind: EventKind
    token: str
    user_agent: str = ""
    address: str = ""
    refusal: str | None = None
    value: int = 0
    order: str = ""


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.state, self.metrics = settings, (state := State(settings.state)), Metrics()
        self.api_key, self.database, self.log = state.api_key(), state.database, LogWriter(state.log)
        self.loader, self.purses = Loader(state), Purses(state.calendar)
        self.ranker, self.recorder = (
            Ranker(settings, self.purses, self.log),
            Recorder(settings, self.database, self.log),
        )
        self.codec, self._secrets_stamp = TokenCodec(state.read("secrets.json", Secrets)), 0
        self.troubles: dict[str, str] = {}  # by chore
        self._waiting: list[Waiting] = []
        self._pages = 0

    @asynccontextmanager
    async def running(self, _: Any = None) -> AsyncIterator[None]:
        while not self.loader.loaded.arms:
            await asyncio.to_thread(self.loader.refresh)
            await asyncio.sleep(0 if self.loader.loaded.arms else POLL_SECONDS)
        await self._read_purses()
        self._warm()
        chores = {
            "ads": (POLL_SECONDS, lambda: asyncio.to_thread(self.loader.refresh)),
            "budgets": (POLL_SECONDS, self._read_purses),
            "log": (POLL_SECONDS, lambda: asyncio.to_thread(self.log.flush, self.settings.clock())),
            "traffic": (1.0, self._count_traffic),
            "secrets": (POLL_SECONDS, self._read_secrets),
        }
        tasks = [asyncio.create_task(self._repeat(name, *chore)) for name, chore in chores.items()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await self.recorder.close()
            with suppress(Unavailable):
                self.log.flush(self.settings.clock())
                await self._count_traffic()

    def _warm(self) -> None:
        arm, unlogged = (
            self.loader.loaded.arms[0],
            Ranker(self.settings, self.purses, LogWriter(self.state.log)),
        )
        unlogged.decide(
            arm, [arm.decider.check(ServedRequest(user_agent="warm"))], self.codec, self.settings.clock()
        )

    async def _repeat(self, name: str, seconds: float, chore: Callable[[], Awaitable[Any]]) -> None:
        """A chore that fails is reported once, and tried until it works."""
        while True:
            await asyncio.sleep(seconds)
            try:
                await chore()
                self.troubles.pop(name, None)
            except Exception as error:
                if name not in self.troubles:
                    (warn if isinstance(error, Unavailable | InputError) else logger.exception)(
                        "%s: %s", name, error
                    )
                self.troubles[name] = str(error)

    async def _read_purses(self) -> None:
        if self.database.shared:
            before = self.purses.seq
            news = await asyncio.to_thread(self.purses.fetch, self.database, self.settings.clock())
            if news and before == self.purses.seq:
                self.purses.apply(news)
        else:
            self._read_purses_now()

    def _read_purses_now(self) -> None:
        """SQLite answers a reader at once, so there every round sees every click before it."""
        if not self.database.shared and (news := self.purses.fetch(self.database, self.settings.clock())):
            self.purses.apply(news)

    async def _read_secrets(self) -> None:
        if (stamp := (self.state.folder / "secrets.json").stat().st_mtime_ns) != self._secrets_stamp:
            self.codec, self._secrets_stamp = TokenCodec(self.state.read("secrets.json", Secrets)), stamp

    async def _count_traffic(self) -> None:
        self.metrics.unlogged.inc(self.ranker.dropped)
        counts, self.ranker.dropped = dict(self.ranker.traffic), 0
        if counts:
            self.ranker.traffic.clear()
            await asyncio.to_thread(count_traffic, self.database, counts)

    async def after_edit(self) -> None:
        """This worker serves an edit before it acknowledges it."""
        await asyncio.to_thread(self.loader.refresh)
        await self._read_purses()

    async def _checked(self, arm: Arm, request: ServedRequest) -> Checked:
        page = request.page
        if not page or len(page.html or "") + len(page.text or "") <= SHORT_PAGE:
            return arm.decider.check(request)
        if self._pages >= WAITING_PAGES:
            raise Unavailable("Too many pages are being read.")
        self._pages += 1
        try:
            return await asyncio.to_thread(arm.decider.check, request)
        finally:
            self._pages -= 1

    async def rank(self, request: ServedRequest) -> Decision:
        if len(self._waiting) >= WAITING_REQUESTS:
            raise Unavailable("Too many requests are waiting.")
        start, loop = time.perf_counter(), asyncio.get_running_loop()
        arm = self.ranker.arm_for(request, self.loader.loaded, self.codec)
        waiting = Waiting(arm, await self._checked(arm, request), loop.create_future())
        if not self._waiting:
            loop.call_soon(self._drain)
        self._waiting.append(waiting)
        decision = await waiting.answer
        self.metrics.seconds.observe(time.perf_counter() - start)
        return decision

    async def preview(self, request: ServedRequest) -> Decision:
        """By the main model, with today's budgets, and without tokens, exploration or a trace."""
        arm = self.loader.loaded.arms[0]
        checked, now = await self._checked(arm, request), self._follow_purses(arm)
        return arm.bidding.decide_all([checked], now)[0]

    def _follow_purses(self, arm: Arm) -> float:
        with suppress(Unavailable):
            self._read_purses_now()
        now = self.settings.clock()
        self.ranker.follow_purses(arm, now)
        return now

    def _drain(self) -> None:
        taken, self._waiting = self._waiting[:REQUESTS_A_ROUND], self._waiting[REQUESTS_A_ROUND:]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._drain)
        for arm in dict.fromkeys(one.arm for one in taken):
            self._decide(arm, [one for one in taken if one.arm is arm and not one.answer.done()])

    def _decide(self, arm: Arm, waiting: list[Waiting]) -> None:
        try:
            now = self._follow_purses(arm)
            decisions = self.ranker.decide(arm, [one.checked for one in waiting], self.codec, now)
        except Exception as error:
            # One request must not fail those that came with it.
            for one in waiting:
                self._decide(arm, [one]) if len(waiting) > 1 else one.answer.set_exception(error)
            return
        for one, decision in zip(waiting, decisions, strict=True):
            one.answer.set_result(decision)
        self.metrics.decisions.inc(len(decisions))
        self.metrics.empty.inc(sum(not decision.ads for decision in decisions))

    async def open(self, token: str) -> tuple[Ticket, bool] | None:
        if opened := self.codec.open(token):
            return opened
        # Another worker may have a newer key.
        await self._read_secrets()
        return self.codec.open(token)

    async def record(self, hits: list[Hit], opened: list[tuple[Ticket, bool] | None]) -> list[Result]:
        now, results, events = self.settings.clock(), dict[int, Result](), dict[int, Event]()
        for number, (hit, own) in enumerate(zip(hits, opened, strict=True)):
            if not own:
                results[number] = Result("rejected", "forged")
                continue
            ticket = own[0]
            clicker = ticket.viewer or self.codec.pseudonym("address", screening.household(hit.address))
            event = Event(
                hit.kind,
                ticket,
                now,
                self.state.calendar.day(ticket.time).name,
                clicker,
                hit.value,
                hit.order,
            )
            if reason := hit.refusal or screening.of_ticket(hit.kind, *own, hit.user_agent, now):
                results[number] = Result("rejected", reason)
                self.log.add([logged(event, results[number])])
            else:
                events[number] = event
        try:
            if events:
                results.update(zip(events, await self.recorder.record(list(events.values())), strict=True))
        except Unavailable:
            # A person did click, and the next model should know it.
            self.log.add([logged(event, Result("rejected", "unavailable")) for event in events.values()])
            results |= dict.fromkeys(events, Result("rejected", "unavailable"))
            raise
        finally:
            for number, result in results.items():
                self.metrics.events[hits[number].kind, *result].inc()
        return [results[number] for number in range(len(hits))]

    async def address_of(self, ad_id: str) -> str | None:
        inventory = self.loader.loaded.arms[0].decider.artifact.inventory
        if (row := inventory.catalog.index.find(keys_of([ad_id])).item()) >= 0:
            return inventory.ads.text("url", row)
        return await asyncio.to_thread(self.loader.store.url, ad_id)

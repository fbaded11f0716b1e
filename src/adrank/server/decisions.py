"""Decides a worker's requests. Those that are waiting at one moment are decided as a batch."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from adrank.billing.upkeep import Traffic
from adrank.core.errors import InputError, Unavailable
from adrank.decision.engine import Conditions, Engine, Exploration
from adrank.decision.parse import ParsedRequest, parse
from adrank.decision.pipeline import decide
from adrank.decision.request import Decision, as_id
from adrank.io.limits import MAX_ID_LENGTH
from adrank.server.journal import AnonymousForecast, Arm, BatchJournal, ServedRequest
from adrank.server.settings import MAX_WAITING_PAGES, MAX_WAITING_REQUESTS

if TYPE_CHECKING:
    from adrank.server.worker import Worker

REQUESTS_A_BATCH = 64
# A page with more characters is read on a thread, so that other requests do not wait for it.
SHORT_PAGE = 20_000


class _Waiting(NamedTuple):
    engine: Engine
    arm: Arm
    request: ParsedRequest
    answer: asyncio.Future[Decision]


class DecisionService:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._settings = worker.settings
        self._exploration = Exploration(worker.settings.explore, np.random.default_rng())
        self._waiting: list[_Waiting] = []
        self._pages_being_read = 0
        self._forecast = AnonymousForecast()
        self._traffic: dict[tuple[str, str], Traffic] = defaultdict(Traffic)

    async def rank(self, request: ServedRequest) -> Decision:
        if len(self._waiting) >= MAX_WAITING_REQUESTS:
            raise Unavailable("Too many requests are waiting.")
        start = time.perf_counter()
        loop = asyncio.get_running_loop()
        arm = self._arm_for(request)
        engine = self._worker.loaded.engines[arm.is_challenger]
        waiting = _Waiting(engine, arm, await self._parse(engine, request), loop.create_future())
        if not self._waiting:
            loop.call_soon(self._drain)
        self._waiting.append(waiting)
        decision = await waiting.answer
        self._worker.metrics.time_decision(time.perf_counter() - start)
        return decision

    async def preview(self, request: ServedRequest) -> Decision:
        """Decides as the main model would now, but with no exploration, tokens or trace in the log."""
        engine = self._worker.loaded.engines[0]
        parsed = [await self._parse(engine, request)]
        return decide(engine, parsed, self._conditions(parsed))[0]

    def take_traffic(self) -> dict[tuple[str, str], Traffic]:
        """Returns the traffic of each day and site since the last call."""
        traffic = self._traffic
        self._traffic = defaultdict(Traffic)
        return traffic

    def add_traffic(self, counts: Mapping[tuple[str, str], Traffic]) -> None:
        for day_and_site, traffic in counts.items():
            self._traffic[day_and_site].add(traffic.requests, traffic.filled, traffic.predicted_clicks)

    def _arm_for(self, request: ServedRequest) -> Arm:
        """A user stays with one model for as long as an experiment lasts."""
        deployment = self._worker.loaded.deployment
        if len(deployment.files) == 1:
            return Arm(deployment.experiment, is_challenger=False)
        pseudonym = self._worker.codec.pseudonym(deployment.experiment, as_id(request.user_id))
        lot = pseudonym / 2**63 or self._exploration.rng.random()
        return Arm(deployment.experiment, is_challenger=lot < deployment.share)

    async def _parse(self, engine: Engine, request: ServedRequest) -> ParsedRequest:
        request.floor = max(request.floor, self._settings.floor)
        page = request.page
        ids = {
            "site": request.site,
            "user_id": request.user_id,
            "request_id": request.request_id,
            "page.id": page and page.id,
        }
        for name, value in ids.items():
            if value and (len(text := as_id(value)) > MAX_ID_LENGTH or "\0" in text):
                raise InputError(
                    f"The {name} is not valid. Give {MAX_ID_LENGTH} characters at most, and no NUL."
                )
        product = await self._worker.products.resolve(request)
        if not page or len(page.html or "") + len(page.text or "") <= SHORT_PAGE:
            return parse(engine, request, product=product)
        if self._pages_being_read >= MAX_WAITING_PAGES:
            raise Unavailable("Too many pages are being read.")
        self._pages_being_read += 1
        try:
            return await asyncio.to_thread(parse, engine, request, product=product)
        finally:
            self._pages_being_read -= 1

    def _conditions(self, requests: list[ParsedRequest]) -> Conditions:
        worker = self._worker
        worker.catch_up_with_ledger()
        now = self._settings.clock()
        views = {}
        for parsed in requests if worker.follower.views else ():
            user_id = as_id(parsed.request.user_id)
            views[user_id] = worker.follower.views.get(worker.codec.pseudonym("user", user_id), {})
        day_elapsed = worker.state.calendar.day(now).elapsed(now) if self._settings.pacing else 1.0
        return Conditions(now, day_elapsed, views)

    def _drain(self) -> None:
        taken = self._waiting[:REQUESTS_A_BATCH]
        del self._waiting[:REQUESTS_A_BATCH]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._drain)
        by_engine = defaultdict(list)
        for waiting in taken:
            if not waiting.answer.done():
                by_engine[waiting.engine].append(waiting)
        for batch in by_engine.values():
            self._answer(batch)

    def _answer(self, batch: list[_Waiting]) -> None:
        try:
            decisions = self._decide(batch[0].engine, batch[0].arm, [waiting.request for waiting in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].answer.set_exception(error)
                return
            # One request must not fail those that came with it.
            for waiting in batch:
                self._answer([waiting])
        else:
            for waiting, decision in zip(batch, decisions, strict=True):
                waiting.answer.set_result(decision)

    def _decide(self, engine: Engine, arm: Arm, requests: list[ParsedRequest]) -> list[Decision]:
        worker = self._worker
        conditions = self._conditions(requests)._replace(exploration=self._exploration)
        journal = BatchJournal(worker, arm, self._forecast)
        decisions = decide(engine, requests, conditions, journal)
        if not journal.commit():
            worker.metrics.count("unlogged_decisions", len(decisions))
        day = worker.state.calendar.day(conditions.now).name
        self.add_traffic({(day, site): traffic for site, traffic in journal.traffic.items()})
        worker.metrics.count("decisions", len(decisions))
        worker.metrics.count("empty_decisions", sum(not decision.ads for decision in decisions))
        return decisions

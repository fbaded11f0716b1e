"""One process's part of the server: what it has loaded, and the chores that keep that up to date."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from adrank.billing.upkeep import count_traffic
from adrank.catalog.ad_store import AdStore
from adrank.core.errors import InputError, Unavailable
from adrank.core.keys import key_of
from adrank.core.progress import warn
from adrank.events.log import LogWriter
from adrank.index.reserving import BillableChances
from adrank.io.state import Secrets, State
from adrank.io.urls import destination
from adrank.server.access import KeyRing
from adrank.server.accounts import AccountFollower, LedgerChanges
from adrank.server.decisions import DecisionService
from adrank.server.deployment import Deployment, published
from adrank.server.events import VISITOR_SECONDS, EventService
from adrank.server.loader import LoadedDeployment
from adrank.server.metrics import Metrics
from adrank.server.product_lookup import ProductLookup
from adrank.server.reservations import SharedReservations
from adrank.server.screening import household
from adrank.server.settings import LEDGER_SECONDS, Settings
from adrank.server.status import Reporter, StatusBoard
from adrank.server.tokens import OpenedToken, TokenCodec

POLL_SECONDS = 0.1
CHECK_SECONDS = 1.0
# The least time between two writes of reservations.
SHARING_SECONDS = 0.02
PROXY_SECONDS = 600
# Indexing this many ads takes a few milliseconds.
MAX_AWAITED_ADS = 200


class Worker:
    """`slot` is its place on the status board."""

    def __init__(self, settings: Settings, slot: int = 1) -> None:
        self.settings = settings
        self.state = State(settings.state, LEDGER_SECONDS)
        self.keys = KeyRing(self.state.api_key(), self._follow_ledger)
        self.issuer = secrets.randbits(31)
        self.board = StatusBoard(self.state)
        self.reporter = Reporter(self.board, slot)
        self.metrics = Metrics(self.board, slot)
        self.log = LogWriter(self.state.log)
        self.store = AdStore(self.state)
        self.products = ProductLookup(self.state.database)
        self.follower = AccountFollower(self.state.database, self.state.calendar)
        self.reservations = SharedReservations(self.follower.accounts, self.state.database, self.issuer)
        self.chances = BillableChances(settings.click_limits)
        self.loaded = LoadedDeployment(self.state, Deployment(), self.follower.accounts)
        self.codec = TokenCodec(self.state.read("secrets.json", Secrets))
        self.decisions = DecisionService(self)
        self.events = EventService(self)
        self._secrets_stamp = 0
        self._proxy_noted_at = -math.inf
        self._loading = asyncio.Lock()
        self._editing = asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._follow_ledger()
        await self.follow_deployment()
        while not self.loaded.engines:
            await asyncio.sleep(POLL_SECONDS)
            await self.follow_deployment()
        await self._follow_ads()
        chores = {
            "models": (POLL_SECONDS, self.follow_deployment),
            "ads": (POLL_SECONDS, self._follow_ads),
            "budgets": (POLL_SECONDS, self._follow_ledger),
            "reservations": (SHARING_SECONDS, self.reservations.share),
            "ledger": (CHECK_SECONDS, self.events.check_ledger),
            "log": (POLL_SECONDS, self._write_log),
            "traffic": (CHECK_SECONDS, self._count_traffic),
            "secrets": (POLL_SECONDS, self._follow_secrets),
        }
        tasks = [asyncio.create_task(self._repeat(name, *chore)) for name, chore in chores.items()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await self.events.close()
            with suppress(Unavailable):
                await self._write_log()
                await self._count_traffic()

    async def _repeat(self, name: str, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(seconds)
            with self.reporter.watching(name):
                await chore()

    def note_proxy(self, message: str, is_trouble: bool) -> None:
        """Says, at most once in a while, that a proxy is not trusted."""
        loop = asyncio.get_running_loop()
        if is_trouble and "proxy" not in self.reporter.status.troubles:
            self.reporter.report("proxy", message)
            loop.call_later(PROXY_SECONDS, self.reporter.report, "proxy", None)
        elif not is_trouble and loop.time() > self._proxy_noted_at + PROXY_SECONDS:
            self._proxy_noted_at = loop.time()
            warn("%s", message)

    async def follow_deployment(self) -> None:
        """The deployment that is loaded serves, and takes edits, until the next one has caught up."""
        async with self._loading:
            deployment = await asyncio.to_thread(published, self.state)
            if deployment == self.loaded.deployment or await self._is_outdated(deployment):
                return
            loaded = await asyncio.to_thread(LoadedDeployment, self.state, deployment, self.follower.accounts)
            async with self._editing:
                await _catch_up(loaded)
                if not await self._is_outdated(deployment):
                    loaded.follow_campaigns(self.follower.accounts.campaigns.keys)
                    self.loaded = loaded
                    self.reporter.status.generation = deployment.generation
                    self.reporter.status.models = list(deployment.files)
                    self.reporter.status.share = deployment.share
                    self.reporter.post()

    async def _is_outdated(self, deployment: Deployment) -> bool:
        """Says whether a later sync has removed the edits that a deployment needs."""
        return (await asyncio.to_thread(self.state.database.counters)).generation != deployment.generation

    async def _follow_ads(self, may_index: bool = True) -> None:
        async with self._editing:
            await _catch_up(self.loaded, may_index)
        await asyncio.to_thread(self.products.follow_catalog)

    async def _follow_ledger(self) -> None:
        now = self.settings.clock()
        if self.state.database.shared:
            while not self._apply(await asyncio.to_thread(self.follower.fetch, now)):
                pass
        else:
            self._apply(self.follower.fetch(now))

    def catch_up_with_ledger(self) -> None:
        """SQLite answers a reader at once, so there every batch sees every click before it."""
        if not self.state.database.shared:
            with suppress(Unavailable):
                self._apply(self.follower.fetch(self.settings.clock()))

    def _apply(self, changes: LedgerChanges | None) -> bool:
        """Returns False if other changes were applied while these were fetched."""
        if changes and changes.after != self.follower.seq:
            return False
        if changes:
            self.loaded.follow_campaigns(self.follower.apply(changes))
            self.keys.follow(changes.keys)
            self.reservations.follow(changes.reservations, self.settings.clock())
        return True

    async def _follow_secrets(self) -> None:
        if (stamp := (self.state.folder / "secrets.json").stat().st_mtime_ns) != self._secrets_stamp:
            self.codec = TokenCodec(self.state.read("secrets.json", Secrets))
            self._secrets_stamp = stamp

    async def _write_log(self) -> None:
        await asyncio.to_thread(self.log.flush, self.settings.clock())

    async def _count_traffic(self) -> None:
        if traffic := self.decisions.take_traffic():
            try:
                await asyncio.to_thread(count_traffic, self.state.database, traffic)
            except Unavailable:
                self.decisions.add_traffic(traffic)
                raise

    async def after_edit(self) -> None:
        """This worker serves an edit before it acknowledges it. If it cannot, its chores try again.

        While many ads are being added, it leaves their indexing to a chore, which takes many edits at once.
        """
        is_quiet = self.loaded.recent_ads <= MAX_AWAITED_ADS
        with suppress(Unavailable, InputError):
            await self._follow_ledger()
            if is_quiet or not self._editing.locked():
                await self._follow_ads(may_index=is_quiet)

    async def open_token(self, token: str) -> OpenedToken | None:
        if opened := self.codec.open(token):
            return opened
        # Another worker may have a newer key.
        await self._follow_secrets()
        return self.codec.open(token)

    def address_pseudonym(self, address: str | None) -> int:
        return self.codec.pseudonym("address", household(address)) if address else 0

    def advertiser_of(self, product_id: str) -> str:
        """Returns the advertiser of an ad for a product, or "" if there is none."""
        inventory = self.loaded.engines[0].inventory
        if (live_row := inventory.row_of_product(key_of(product_id))) < 0:
            return ""
        segment, row = inventory.locate(live_row)
        return segment.ads.text("advertiser_id", row) or ""

    async def destination_of(self, ad_id: str) -> str | None:
        """Returns the web address that an ad leads to. That of a removed ad comes from the ledger."""
        inventory = self.loaded.engines[0].inventory
        if (live_row := inventory.row_of(key_of(ad_id))) >= 0:
            segment, row = inventory.locate(live_row)
            return destination(segment.ads.text("url", row))
        try:
            return destination(
                await asyncio.wait_for(asyncio.to_thread(self.store.url, ad_id), VISITOR_SECONDS)
            )
        except TimeoutError:
            raise Unavailable("The ledger does not answer.") from None


async def _catch_up(loaded: LoadedDeployment, may_index: bool = True) -> None:
    if update := await asyncio.to_thread(loaded.prepare, may_index):
        loaded.apply(update)

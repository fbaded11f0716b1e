"""A server's slow work, away from its workers: it watches the model file, indexes the ads, and prunes."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from adrank.billing.upkeep import prune, sum_up
from adrank.catalog.ad_store import AdStore, with_campaign_terms
from adrank.catalog.ads import count_edits
from adrank.catalog.product_editing import stale_index
from adrank.catalog.sync import NewAds, import_first_ads
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.core.calendar import DAY
from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import say, warn
from adrank.core.table import Table
from adrank.events.log import remove_logs
from adrank.io import container
from adrank.io.atomic import locked
from adrank.io.database.connection import Reader
from adrank.io.local_times import LOCAL_TIMES, in_zone
from adrank.io.rows import StoredAds
from adrank.io.state import Models, State
from adrank.models.file import read_model, write_model
from adrank.models.indexing import with_ads
from adrank.server.deployment import Deployment, publish, published
from adrank.server.settings import Settings
from adrank.server.starter import is_starter, starter_model, store_starter
from adrank.server.status import SUPERVISOR, Reporter, StatusBoard
from adrank.server.swapping import install, take_in
from adrank.server.vetting import check_rates
from adrank.server.warming import warm

# Past this many edited ads the whole inventory is indexed again. Only a new text makes work for a worker.
MAX_EDITS = 50_000
MAX_TEXT_EDITS = 2_000
# A starter model knows only the words of the ads that it was made from, so it is remade after this share.
STARTER_GROWTH = 0.1
# New text waits this long at most for the sync of its feed to end.
SYNC_SECONDS = 60
SUM_SECONDS = 2
PRUNE_SECONDS = 60
UNUSED_SECONDS = 60
DRAFT_SECONDS = 3_600
RETRY_SECONDS = 2
# PostgreSQL may take this long to hand over a large table of ads.
PATIENCE_SECONDS = 120
_MODEL_NAMES = f"*-{'[0-9a-f]' * 16}.adrank"


class Supervisor:
    def __init__(self, settings: Settings, model_path: Path | None) -> None:
        self.settings = settings
        self.state = State(settings.state, PATIENCE_SECONDS)
        self.model_path = model_path
        self.store = AdStore(self.state)
        self.reporter = Reporter(StatusBoard(self.state), SUPERVISOR)
        self._handled_stamp = self._last_stamp = self._stamp()
        self._max_text_edits = MAX_TEXT_EDITS
        self._fresh_at = 0.0  # when the index last had all of the feeds' text
        self._due: dict[str, float] = defaultdict(float)  # when each chore is done next

    def _stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            if self.model_path:
                status = self.model_path.stat()
                return status.st_ino, status.st_size, status.st_mtime_ns
        return ()

    def start(self) -> None:
        if self.model_path:
            self._start_with(self.model_path)
        elif not self.state.read("models.json", Models).history:
            name = store_starter(self.state)
            with self.state.changing_models() as models:
                install(models, name)
        self._do("model", self._watch_model, 0)
        self._do("settings", self._store_settings, 0)
        try:
            self._publish(warming=False)
        except (InputError, Unavailable) as error:
            # On a full disk, what was indexed before serves.
            if not published(self.state).files:
                raise
            self.reporter.report("index", str(error))

    def _start_with(self, path: Path) -> None:
        """The model that is named serves, unless it was met before: then what was decided about it stands."""
        try:
            model = take_in(self.state, path)
        except InputError as error:
            if not self.state.read("models.json", Models).history:
                raise
            warn("%s The last model serves on.", error)
            return
        inventory = model.artifact.inventory
        ads = in_zone(inventory.ads, self.state.calendar.zone)
        import_first_ads(self.store, NewAds(ads, [*ads.labels, *ads.numbers], inventory.listed))
        with self.state.changing_models() as models:
            if models.watched != model.name:
                install(models, model.name)
            models.watched = model.name

    def step(self, now: float) -> None:
        """Does the chores that are due. One that fails is reported, and does not hold up the others."""
        self._do("model", self._watch_model, now)
        self._do("secrets", self.state.share_secrets, now)
        self._do("index", self._publish, now)
        self._do("settings", self._store_settings, now, PRUNE_SECONDS)
        self._do("totals", partial(sum_up, self.state.database), now, SUM_SECONDS)
        self._do("pruning", partial(self._prune, now), now, PRUNE_SECONDS)

    def _do(self, name: str, chore: Callable[[], None], now: float, seconds: float = 0) -> None:
        if now >= self._due[name]:
            self._due[name] = now + seconds
            with self.reporter.watching(name):
                chore()
            # A refused model does not put off looking for the next.
            if name in self.reporter.status.troubles and name != "model":
                self._due[name] = now + RETRY_SECONDS

    def _store_settings(self) -> None:
        """`what-if`, training and `credit` go by the same rules as the server."""
        limits = msgspec.json.encode(self.settings.click_limits).decode()
        wanted = {"pacing": "on" if self.settings.pacing else "off", "click_limits": limits}
        wanted["attribution_days"] = str(self.settings.attribution_days)
        if not wanted.items() <= self.state.database.settings().items():
            with self.state.database.writing() as transaction:
                transaction.save_settings(**wanted)

    def _prune(self, now: float) -> None:
        state = self.state
        days = self.settings.keep_days
        log_start = now - days * DAY if days else 0.0
        remove_logs(state.log, log_start)
        state.remove_drafts(time.time() - DRAFT_SECONDS)
        with locked(state.indexes / ".lock"):
            self._remove_unused()
        first_open_day = state.calendar.day(now - 2 * DAY).name
        if prune(state.database, now, first_open_day, log_start, self.settings.attribution_days * DAY):
            self._due["pruning"] = now

    def _watch_model(self) -> None:
        # A file that is still being copied is left until it rests.
        stamp = self._stamp()
        if self.model_path and stamp and stamp == self._last_stamp != self._handled_stamp:
            self._offer(self.model_path)
            self._handled_stamp = stamp
        self._last_stamp = stamp
        if refused := self.state.read("models.json", Models).refused:
            raise InputError(refused)

    def _offer(self, path: Path) -> None:
        name = refused = ""
        try:
            model = take_in(self.state, path)
            name = model.name
            check_rates(self.state, model)
        except InputError as error:
            refused = f"{path} is refused. {error}"
        with self.state.changing_models() as models:
            if not refused:
                install(models, name)
            models.watched = name or models.watched
            models.refused = refused

    def _publish(self, warming: bool = True) -> None:
        with locked(self.state.indexes / ".lock"):
            self._publish_if_outdated(warming)

    def _publish_if_outdated(self, warming: bool) -> None:
        models = self.state.read("models.json", Models)
        experiment = models.experiment if models.challenger else ""
        old = published(self.state)
        with self.state.database.reading() as reader:
            counters = reader.counters()
            wanted = (models.serving, models.share, experiment, counters.generation)
            if (list(old.files), old.share, old.experiment, old.generation) == wanted:
                is_whole = all(_is_current(self.state.folder / file) for file in old.files.values())
                if is_whole and not self._needs_index(reader, old):
                    return
            ads = self.store.served(reader)
            with_terms = with_campaign_terms(reader, ads.table)
        files = {name: self._indexed(name, ads, with_terms, warming) for name in models.serving}
        publish(self.state, Deployment(files, models.share, experiment, counters.generation, counters.seq))
        say("Serving %s with %s ads", " and ".join(files), f"{len(ads.table):,}")
        self._remove_unused()

    def _needs_index(self, reader: Reader, deployed: Deployment) -> bool:
        """Says whether the ads have changed too much since they were indexed."""
        stale = stale_index(reader)
        now = self.settings.clock()
        is_stale = stale.seq > deployed.seq
        is_due = is_stale and (stale.is_final or now > self._fresh_at + SYNC_SECONDS)
        if is_due or not is_stale:
            self._fresh_at = now
        edited, reworded = count_edits(reader, deployed.seq)
        return is_due or edited > MAX_EDITS or reworded > self._max_text_edits

    def _indexed(self, name: str, ads: StoredAds, with_terms: Table, warming: bool) -> str:
        """Returns a file in which a model has these ads. Workers map it, so it has the current format."""
        path = self.state.model_file(name)
        artifact = read_model(path).artifact
        checksum = ads.checksum()
        self._max_text_edits = MAX_TEXT_EDITS
        if is_starter(artifact):
            self._max_text_edits = min(int(STARTER_GROWTH * len(ads.table)), MAX_TEXT_EDITS)
        inventory = artifact.inventory
        own_ads = inventory.ads.without(CAMPAIGN_COLUMNS.values())
        # Dates without a zone were indexed as UTC.
        if self.state.calendar.zone.key == "UTC":
            own_ads = own_ads.without([LOCAL_TIMES])
        has_them = StoredAds(own_ads, inventory.listed).checksum() == checksum
        if not (has_them and _is_current(path)):
            path = self.state.indexes / f"{name}-{checksum}.adrank"
            if not _is_current(path):
                if is_starter(artifact):
                    artifact = starter_model(with_terms)
                elif not has_them:
                    artifact = with_ads(artifact, with_terms, ads.listed)
                write_model(artifact, path, private=True)
        if warming:
            # What has to be compiled is compiled here, and not in a worker that is serving.
            warm(artifact)
        return str(path.relative_to(self.state.folder))

    def _remove_unused(self) -> None:
        """A worker that has mapped a file keeps it. A model that `swap` is still checking is young."""
        state = self.state
        models = state.read("models.json", Models)
        used = {state.folder / file for file in published(state).files.values()}
        used |= set(map(state.model_file, [*models.history, *models.serving]))
        with state.database.reading() as reader:
            tables = set(state.indexes.glob("*.table")) - {self.store.table_file(reader)}
        for path in set(state.indexes.glob("*.adrank")) - used:
            path.unlink()
        for path in tables | set(state.models.glob(_MODEL_NAMES)) - used:
            if path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                path.unlink()


def _is_current(model_file: Path) -> bool:
    return model_file.exists() and container.read_header(model_file).version == container.MODEL.version

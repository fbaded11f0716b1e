"""A server's slow work, away from its workers: it watches the model file, indexes the ads, and prunes."""

import time
from pathlib import Path

from adrank.billing.upkeep import prune, sum_up
from adrank.catalog.ads import AdStore, count_edits, with_campaign_terms
from adrank.catalog.sync import NewAds, import_first_ads
from adrank.catalog.terms import CAMPAIGN_COLUMNS
from adrank.core.calendar import DAY
from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import say, warn
from adrank.core.table import Table
from adrank.io import container
from adrank.io.atomic import locked
from adrank.io.database import schema
from adrank.io.rows import StoredAds
from adrank.io.state import Models, State
from adrank.models.file import read_model, write_model
from adrank.models.indexing import with_ads
from adrank.server.deployment import Deployment, publish, published
from adrank.server.swapping import check_rates, install, take_in
from adrank.server.warming import warm

# Past this many edited ads the whole inventory is indexed again. Only a new text makes work for a worker.
MAX_EDITS = 50_000
MAX_TEXT_EDITS = 2_000
SUM_SECONDS = 2
PRUNE_SECONDS = 60
UNUSED_SECONDS = 60
_MODEL_NAMES = f"*-{'[0-9a-f]' * 16}.adrank"


class Supervisor:
    def __init__(self, state: State, model_path: Path, pacing: bool = True) -> None:
        self.pacing = pacing
        self.state = state
        self.model_path = model_path
        self.store = AdStore(state)
        self._handled_stamp = self._last_stamp = self._stamp()
        self._pruned = self._summed = 0.0

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self.model_path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def start(self) -> None:
        """The model that is named serves, unless it was met before: then what was decided about it stands."""
        try:
            model = take_in(self.state, self.model_path)
        except InputError as error:
            if not self.state.read("models.json", Models).history:
                raise
            warn("%s The last model serves on.", error)
        else:
            inventory = model.artifact.inventory
            columns = [*inventory.ads.labels, *inventory.ads.numbers]
            import_first_ads(self.store, NewAds(inventory.ads, columns, inventory.listed))
            with self.state.changing_models() as models:
                if models.watched != model.name:
                    install(models, model.name)
                elif models.refused:
                    warn("%s", models.refused)
                models.watched = model.name
        with self.state.database.writing() as transaction:
            # `what-if` paces a replay as the server did.
            transaction.upsert(schema.settings, [{"name": "pacing", "value": "on" if self.pacing else "off"}])
        with locked(self.state.indexes / ".lock"):
            self._publish(warming=False)

    def step(self, now: float) -> None:
        # A file that is still being copied is left until it rests.
        stamp = self._stamp()
        if stamp and stamp == self._last_stamp != self._handled_stamp:
            self._offer()
            self._handled_stamp = stamp
        self._last_stamp = stamp
        self.state.share_secrets()
        with locked(self.state.indexes / ".lock"):
            self._publish(warming=True)
            if now > self._summed + SUM_SECONDS:
                self._summed = now
                sum_up(self.state.database)
            if now > self._pruned + PRUNE_SECONDS:
                self._remove_unused()
                if not prune(self.state.database, now, self.state.calendar.day(now - 2 * DAY).name):
                    self._pruned = now

    def _offer(self) -> None:
        name = refused = ""
        try:
            model = take_in(self.state, self.model_path)
            name = model.name
            check_rates(self.state, model)
        except InputError as error:
            refused = f"{self.model_path} is refused. {error}"
            warn("%s", refused)
        with self.state.changing_models() as models:
            if not refused:
                install(models, name)
            models.watched = name or models.watched
            models.refused = refused

    def _publish(self, warming: bool) -> None:
        models = self.state.read("models.json", Models)
        experiment = models.experiment if models.challenger else ""
        old = published(self.state)
        with self.state.database.reading() as reader:
            counters = reader.counters()
            wanted = (models.serving, models.share, experiment, counters.generation)
            if (list(old.files), old.share, old.experiment, old.generation) == wanted:
                edited, reworded = count_edits(reader, old.seq)
                is_whole = all(_is_current(self.state.folder / file) for file in old.files.values())
                if is_whole and edited <= MAX_EDITS and reworded <= MAX_TEXT_EDITS:
                    return
            ads = self.store.current(reader)
            with_terms = with_campaign_terms(reader, ads.table)
        files = {name: self._indexed(name, ads, with_terms, warming) for name in models.serving}
        publish(self.state, Deployment(files, models.share, experiment, counters.generation, counters.seq))
        say("Serving %s with %s ads", " and ".join(files), f"{len(ads.table):,}")
        self._remove_unused()

    def _indexed(self, name: str, ads: StoredAds, with_terms: Table, warming: bool) -> str:
        """Returns a file in which a model has these ads. Workers map it, so it has the current format."""
        path = self.state.model_file(name)
        artifact = read_model(path).artifact
        checksum = ads.checksum()
        inventory = artifact.inventory
        has_them = (
            StoredAds(inventory.ads.without(CAMPAIGN_COLUMNS.values()), inventory.listed).checksum()
            == checksum
        )
        if not (has_them and _is_current(path)):
            path = self.state.indexes / f"{name}-{checksum}.adrank"
            if not _is_current(path):
                artifact = artifact if has_them else with_ads(artifact, with_terms, ads.listed)
                write_model(artifact, path)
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


def wait_until_live(state: State, seconds: float = 600) -> bool:
    """Waits until a running server has the ads and models that the state names now. False if none runs."""
    models = state.read("models.json", Models)
    generation = state.database.counters().generation
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with locked(state.folder / ".running", wait=0) as is_free:
            if is_free:
                return False
        deployment = published(state)
        has_models = list(deployment.files) == models.serving or state.read("models.json", Models) != models
        if has_models and deployment.generation >= generation:
            time.sleep(0.5)
            return True
        time.sleep(0.1)
    raise Unavailable("The change is stored, but the server has not taken it up. See what it prints.")

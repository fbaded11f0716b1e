"""A server's slow work, away from its workers: it watches the model file, indexes the ads, and prunes."""

import time
from pathlib import Path

from adrank.api.model import Model, load
from adrank.billing.ledger import prune, sum_up
from adrank.catalog.store import AdStore, StoredAds
from adrank.core.calendar import DAY
from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import say, warn
from adrank.io import container
from adrank.io.atomic import locked
from adrank.io.state import Models, State
from adrank.models.indexing import with_ads
from adrank.server.deployment import Deployment, warm
from adrank.server.swapping import check_rates, install, take_in

# Past this many edits the whole inventory is indexed again.
MAX_EDITS = 2_000
SUM_SECONDS, PRUNE_SECONDS, UNUSED_SECONDS = 2, 60, 60
_OUR_NAMES = f"*-{'[0-9a-f]' * 16}.adrank"


class Supervisor:
    def __init__(self, state: State, path: Path) -> None:
        self.state, self.path, self.store = state, path, AdStore(state.database)
        self._handled = self._last = self._stamp()
        self._pruned = self._summed = 0.0

    def _stamp(self) -> tuple[int, ...]:
        try:
            found = self.path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns

    def start(self, now: float) -> None:
        """The model that is named serves, unless it was met before: then what was decided about it stands."""
        try:
            model = take_in(self.state, self.path)
        except InputError as error:
            if not self.state.read("models.json", Models).history:
                raise
            warn("%s The last model serves on.", error)
        else:
            inventory = model.artifact.inventory
            self.store.replace(StoredAds(inventory.ads, inventory.listed), now, only_first=True)
            with self.state.changing_models() as models:
                if models.watched != model.name:
                    install(models, model.name)
                elif models.refused:
                    warn("%s", models.refused)
                models.watched = model.name
        with locked(self.state.indexes / ".lock"):
            self._publish(warming=False)

    def step(self, now: float) -> None:
        # A file that is still being copied is left until it rests.
        stamp, last = self._stamp(), self._last
        self._last = stamp
        if stamp and stamp == last != self._handled:
            self._offer()
            self._handled = stamp
        self.state.share_secrets()
        with locked(self.state.indexes / ".lock"):
            self._publish(warming=True)
            if now > self._summed + SUM_SECONDS:
                self._summed = now
                sum_up(self.state.database)
            if now > self._pruned + PRUNE_SECONDS:
                self._remove_unused()
                more = prune(self.state.database, now, self.state.calendar.day(now - 2 * DAY).name)
                self._pruned = self._pruned if more else now

    def _offer(self) -> None:
        name, refused = "", ""
        try:
            model = take_in(self.state, self.path)
            name = model.name
            check_rates(self.state, model)
        except InputError as error:
            refused = f"{self.path} is refused. {error}"
            warn("%s", refused)
        with self.state.changing_models() as models:
            if not refused:
                install(models, name)
            models.watched, models.refused = name or models.watched, refused

    def _publish(self, warming: bool) -> None:
        models, database = self.state.read("models.json", Models), self.state.database
        names = [models.history[-1], *filter(None, [models.challenger])]
        old = published(self.state)
        edits = database.run("SELECT COUNT(*) FROM edits WHERE seq > ?", old.seq)[0][0]
        is_whole = all((self.state.folder / name).exists() for name in old.files.values())
        wanted = (names, models.share, models.experiment * bool(models.challenger), database.counters()[1])
        if (
            (list(old.files), old.share, old.experiment, old.generation) == wanted
            and edits <= MAX_EDITS
            and is_whole
        ):
            return
        seq, generation, ads = self.store.current()
        files = {name: self._indexed(load(self.state.model_file(name)), ads, warming) for name in names}
        self.state.write("serving.json", Deployment(files, *wanted[1:3], generation, seq))
        say("Serving %s with %s ads", " and ".join(names), f"{len(ads.table):,}")
        self._remove_unused()

    def _indexed(self, model: Model, ads: StoredAds, warming: bool) -> str:
        artifact, digest = model.artifact, container.checksum(ads)
        path = self.state.model_file(model.name)
        if digest != container.checksum(StoredAds(artifact.inventory.ads, artifact.inventory.listed)):
            path = self.state.indexes / f"{model.name}-{digest:016x}.adrank"
            if not path.exists():
                artifact = with_ads(artifact, ads.table, ads.listed)
                container.write(artifact, path, container.MODEL)
        if warming:
            # What has to be compiled is compiled here, and not in a worker that is serving.
            warm(artifact)
        return str(path.relative_to(self.state.folder))

    def _remove_unused(self) -> None:
        """A worker that has mapped a file keeps it. A model that `swap` is still checking is young."""
        models, used = self.state.read("models.json", Models), published(self.state).files.values()
        kept = {self.state.folder / name for name in used}
        kept |= {self.state.model_file(name) for name in [*models.history, models.challenger or ""]}
        for path in {*self.state.indexes.glob("*.adrank"), *self.state.models.glob(_OUR_NAMES)} - kept:
            if path.parent == self.state.indexes or path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                path.unlink()


def published(state: State) -> Deployment:
    return (
        state.read("serving.json", Deployment)
        if (state.folder / "serving.json").exists()
        else Deployment({}, 0, "", 0, 0)
    )


def wait_until_live(state: State, seconds: float = 600) -> bool:
    """Until a running server has the ads and the models that the state names now. False if none runs."""
    models, generation = state.read("models.json", Models), state.database.counters()[1]
    names, deadline = [*models.history[-1:], *filter(None, [models.challenger])], time.monotonic() + seconds
    while time.monotonic() < deadline:
        with locked(state.folder / ".running", wait=0) as is_free:
            if is_free:
                return False
        lineup = published(state)
        if lineup.generation >= generation and (
            list(lineup.files) == names or state.read("models.json", Models) != models
        ):
            time.sleep(0.5)
            return True
        time.sleep(0.1)
    raise Unavailable("The change is stored, but the server has not taken it up. See what it prints.")

"""Keeps a worker's engines up to date with the deployment and with edits of ads."""

from typing import NamedTuple

import numpy as np

from adrank.catalog.ads import Edit, edits_since
from adrank.decision.engine import Engine
from adrank.index.delivery import Accounts
from adrank.io.rows import TableRow
from adrank.io.state import State
from adrank.models.file import read_model
from adrank.models.live import RecentAds
from adrank.server.deployment import Deployment, published
from adrank.server.warming import warm


class Update(NamedTuple):
    deployment: Deployment
    seq: int
    engines: list[Engine]  # the main model's, and then any challenger's
    edits: dict[str, Edit]  # those that the engines have yet to take over
    recent_rows: dict[str, TableRow]
    recent: list[RecentAds]  # for each engine, if the text of an ad has changed


class Loader:
    """`prepare` does the slow work on any thread. `apply` is quick, and runs on the thread that decides."""

    def __init__(self, state: State, accounts: Accounts) -> None:
        self._state = state
        self._accounts = accounts
        self._seq = 0
        self._recent_rows: dict[str, TableRow] = {}
        self.deployment = Deployment()
        self.engines: list[Engine] = []

    def prepare(self) -> Update | None:
        deployment = published(self._state)
        is_new = deployment != self.deployment
        after = deployment.seq if is_new else self._seq
        with self._state.database.reading() as reader:
            counters = reader.counters()
            # A sync has removed the edits that this deployment needs, and the next one is being indexed.
            if is_new and counters.generation != deployment.generation:
                return None
            if not is_new and counters.catalog_seq <= after:
                return None
            edits = edits_since(reader, after)
        engines = [self._load(*pair) for pair in deployment.files.items()] if is_new else self.engines
        recent_rows = {} if is_new else self._recent_rows
        if reworded := {ad_id: edit.ad for ad_id, edit in edits.items() if edit.ad and edit.text_seq > after}:
            recent_rows = _with_edits(recent_rows | reworded, edits)
        recent = [engine.inventory.index_recent(recent_rows) for engine in engines] if reworded else []
        update = Update(deployment, counters.seq, engines, edits, recent_rows, recent)
        if is_new:
            # Nothing decides with these engines yet, and there may be many edits.
            _edit(update)
            return update._replace(edits={}, recent=[])
        return update

    def _load(self, name: str, file: str) -> Engine:
        artifact = read_model(self._state.folder / file).artifact
        warm(artifact)
        return Engine(artifact, name, self._accounts)

    def apply(self, update: Update) -> None:
        _edit(update)
        is_new = update.engines is not self.engines
        self.deployment = update.deployment
        self.engines = update.engines
        self._seq = update.seq
        self._recent_rows = _with_edits(update.recent_rows, update.edits)
        if is_new:
            self.follow_campaigns(self._accounts.campaigns.keys)
        elif update.recent:
            self.follow_campaigns(update.recent[0].segment.delivery.campaigns)

    def follow_campaigns(self, keys: np.ndarray) -> None:
        for engine in self.engines if len(keys) else ():
            engine.follow_campaign_bids(keys)


def _with_edits(rows: dict[str, TableRow], edits: dict[str, Edit]) -> dict[str, TableRow]:
    """Brings the recent ads among `edits` up to date, in place."""
    for ad_id, edit in edits.items():
        if edit.ad is None:
            rows.pop(ad_id, None)
        elif ad_id in rows:
            rows[ad_id] = edit.ad
    return rows


def _edit(update: Update) -> None:
    for engine, recent in zip(update.engines, update.recent, strict=False):
        engine.inventory.install_recent(recent)
    for engine in update.engines:
        for ad_id, edit in update.edits.items():
            engine.inventory.update_terms(ad_id, edit.ad)

"""A deployment as a worker has loaded it, which then follows the edits of ads."""

from typing import NamedTuple

import numpy as np

from adrank.catalog.ads import Edit, edits_since
from adrank.decision.engine import Engine
from adrank.index.delivery import Accounts
from adrank.io.rows import TableRow
from adrank.io.state import State
from adrank.models.file import read_model
from adrank.models.live import RecentAds
from adrank.server.deployment import Deployment
from adrank.server.warming import warm


class Update(NamedTuple):
    seq: int
    edits: dict[str, Edit]
    recent: list[RecentAds]  # for each engine, if the text of an ad has changed


class LoadedDeployment:
    """Loading and `prepare` are slow, and run on any thread. `apply` runs on the thread that decides."""

    def __init__(self, state: State, deployment: Deployment, accounts: Accounts) -> None:
        self.deployment = deployment
        # The main model's, and then any challenger's.
        self.engines = []
        for name, file in deployment.files.items():
            artifact = read_model(state.folder / file).artifact
            warm(artifact)
            self.engines.append(Engine(artifact, name, accounts))
        self._database = state.database
        self._seq = deployment.seq
        self._recent_rows: dict[str, TableRow] = {}
        # There may be many edits, and nothing decides with these engines yet.
        if update := self.prepare():
            self._take_over(update)

    @property
    def recent_ads(self) -> int:
        """How many ads each edit of text has to index again."""
        return len(self._recent_rows)

    def prepare(self, may_index: bool = True) -> Update | None:
        """Returns None if there is nothing to do, or if that needs indexing and it may not."""
        with self._database.reading() as reader:
            counters = reader.counters()
            if counters.catalog_seq <= self._seq:
                return None
            edits = edits_since(reader, self._seq)
        if not any(edit.ad and edit.text_seq > self._seq for edit in edits.values()):
            return Update(counters.seq, edits, recent=[])
        if not may_index:
            return None
        rows = dict(self._recent_rows)
        self._update_rows(rows, edits)
        return Update(counters.seq, edits, [engine.inventory.index_recent(rows) for engine in self.engines])

    def apply(self, update: Update) -> None:
        self._take_over(update)
        if update.recent:
            self.follow_campaigns(update.recent[0].segment.delivery.campaigns)

    def follow_campaigns(self, keys: np.ndarray) -> None:
        if len(keys):
            for engine in self.engines:
                engine.follow_campaign_bids(keys)

    def _take_over(self, update: Update) -> None:
        for engine, recent in zip(self.engines, update.recent, strict=False):
            engine.inventory.install_recent(recent)
        for engine in self.engines:
            for ad_id, edit in update.edits.items():
                engine.inventory.update_terms(ad_id, edit.ad)
        self._update_rows(self._recent_rows, update.edits)
        self._seq = update.seq

    def _update_rows(self, rows: dict[str, TableRow], edits: dict[str, Edit]) -> None:
        """`rows` are the ads whose text differs from the deployment's."""
        for ad_id, edit in edits.items():
            if edit.ad is None:
                rows.pop(ad_id, None)
            elif ad_id in rows or edit.text_seq > self._seq:
                rows[ad_id] = edit.ad

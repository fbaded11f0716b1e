"""The models that a worker serves, each with the live ads. They are swapped whole."""

import threading
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.catalog.store import AdStore, Edits
from adrank.core.keys import KeyIndex
from adrank.decision.pipeline import Decider
from adrank.decision.request import Page, Request
from adrank.features.encoding import LINEAGE
from adrank.io import container
from adrank.io.rows import TableRow
from adrank.io.state import State
from adrank.models.artifact import ModelArtifact
from adrank.models.indexing import with_edits
from adrank.models.inventory import owners_or_own

# An ad is explored half as often as a new one after this many impressions.
FAMILIAR_IMPRESSIONS = 50


class Deployment(Struct):
    """What serving.json says. The files hold the ads as of `generation` and `seq`."""

    files: dict[str, str]  # by model; a second one is the challenger
    share: float
    experiment: str
    generation: int
    seq: int


class Arm:
    def __init__(self, artifact: ModelArtifact, name: str, lineup: Deployment, earlier: Arm | None) -> None:
        self.experiment, self.is_challenger = lineup.experiment, name != next(iter(lineup.files))
        self.limited_at: object = None
        self.decider = self.bidding = Decider(artifact, name)
        encoded, exposure = artifact.inventory.catalog.encoded, artifact.predictor.features.exposure
        if earlier and _reads_pages_alike(earlier.decider.artifact, artifact):
            self.decider.pages = earlier.decider.pages
        shown = np.bincount(exposure.cell_of[:, 0], exposure.cell_counts[:, 1], len(exposure.ads) + 1)
        self.novelty = 1 / (1 + shown[exposure.ads.find(encoded.keys)] / FAMILIAR_IMPRESSIONS)
        self._campaign_keys = owners_or_own(encoded.lineage[:, LINEAGE.index("campaign_id")], encoded.keys)
        self._campaigns: KeyIndex | None = None
        self.purse_of = np.full(len(encoded.keys), -1)

    def limit_bids(self, campaigns: KeyIndex, limits: np.ndarray) -> None:
        if campaigns is not self._campaigns:
            self._campaigns, self.purse_of = campaigns, campaigns.find(self._campaign_keys)
        if (bids := self.decider.artifact.inventory.bids) is not None:
            self.bidding = self.decider.with_bids(np.minimum(bids, limits[self.purse_of]))


def _reads_pages_alike(one: ModelArtifact, other: ModelArtifact) -> bool:
    """Most edits bring no new word, and then the pages that were read stay good."""
    lexicons = [artifact.vocabulary.language.lexicon.index.keys for artifact in (one, other)]
    same_keywords = one.inventory.longest_keyword == other.inventory.longest_keyword
    return one.predictor is other.predictor and same_keywords and np.array_equal(lexicons[0], lexicons[1])


class Arms(NamedTuple):
    lineup: Deployment
    arms: list[Arm]


def warm(artifact: ModelArtifact) -> None:
    """Runs every kernel that a request or an edit needs, so that none waits for the compiler."""
    words = "warm shoes " + (artifact.inventory.ads.text("title", 0) or "" if len(artifact.inventory) else "")
    edited = with_edits(
        artifact, {"\0warm": TableRow({"title": [words], "keywords": ["warm shoes"]}, money={"bid": 10**6})}
    )
    decider = Decider(edited, "")
    pages = [Page(html=f"<title>{words}</title><p>The {words}"), Page(text="Der Hund und die Katze " * 5)]
    requests = [
        Request("warm shoes wram", explain=True),
        Request(candidates=["\0warm"]),
        Request(categories=["a"]),
    ]
    checked = [decider.check(one) for one in (*requests, *(Request(page=page) for page in pages))]
    for _, one in decider.rounds(checked):
        one.decisions()
        # Some kernels run only for a user with a history, and ids are stored as hashes.
        for user in np.linspace(0, len(one.asked.tables.user.keys) - 1, 8):
            one.batch.user[:] = user
            artifact.predictor.scores(one.batch, one.asked.tables)


class Loader:
    def __init__(self, state: State) -> None:
        self.state, self.store, self._lock = state, AdStore(state.database), threading.Lock()
        self._bases: dict[str, ModelArtifact] = {}
        self._edits: Edits = {}
        self._seq = 0
        self.loaded: Arms = Arms(Deployment({}, 0, "", 0, 0), [])

    def refresh(self) -> None:
        with self._lock:
            lineup, old = self.state.read("serving.json", Deployment), self.loaded
            bases = {name: self._bases.get(name) or self._load(name) for name in lineup.files.values()}
            # While the table that replaces them is indexed, the edits that it removed stay as they were.
            kept, after = ({}, lineup.seq) if lineup != old.lineup else (self._edits, self._seq)
            seq, generation = self.state.database.counters()
            if lineup != old.lineup and generation != lineup.generation:
                return
            new = self.store.edits(after) if seq > after else {}
            edits = kept | new
            if lineup != old.lineup or edits != kept:
                earlier = {arm.decider.name: arm for arm in old.arms}
                arms = [
                    Arm(with_edits(bases[name], edits), model, lineup, earlier.get(model))
                    for model, name in lineup.files.items()
                ]
                self.loaded = Arms(lineup, arms)
            self._bases, self._edits, self._seq = bases, edits, seq

    def _load(self, name: str) -> ModelArtifact:
        artifact = container.read(self.state.folder / name, ModelArtifact, container.MODEL)[0]
        warm(artifact)
        return artifact

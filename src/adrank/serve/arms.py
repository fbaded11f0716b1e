"""The models that a worker serves, each with the live ads. They are swapped whole."""

import threading
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.data import container
from adrank.data.keys import KeyIndex
from adrank.data.rows import Row
from adrank.features.encoding import LINEAGE
from adrank.model.content import Content
from adrank.model.deciding import Decider
from adrank.model.editing import with_edits
from adrank.model.inventory import owners_or_own
from adrank.model.request import Page, Request
from adrank.store.ads import AdStore, Edits
from adrank.store.state import State

# An ad is explored half as often as a new one after this many impressions.
FAMILIAR_IMPRESSIONS = 50


class Lineup(Struct):
    """What serving.json says. The files hold the ads as of `generation` and `seq`."""

    files: dict[str, str]  # by model; a second one is the challenger
    share: float
    experiment: str
    generation: int
    seq: int


class Arm:
    def __init__(self, content: Content, name: str, lineup: Lineup, earlier: "Arm | None") -> None:
        self.experiment, self.is_challenger = lineup.experiment, name != next(iter(lineup.files))
        self.limited_at: object = None
        self.decider = self.bidding = Decider(content, name)
        encoded, exposure = content.inventory.catalog.encoded, content.predictor.features.exposure
        if earlier and _reads_pages_alike(earlier.decider.content, content):
            self.decider.pages = earlier.decider.pages
        shown = np.bincount(exposure.cell_of[:, 0], exposure.cell_counts[:, 1], len(exposure.ads) + 1)
        self.novelty = 1 / (1 + shown[exposure.ads.find(encoded.keys)] / FAMILIAR_IMPRESSIONS)
        self._campaign_keys = owners_or_own(encoded.lineage[:, LINEAGE.index("campaign_id")], encoded.keys)
        self._campaigns: KeyIndex | None = None
        self.purse_of = np.full(len(encoded.keys), -1)

    def limit_bids(self, campaigns: KeyIndex, limits: np.ndarray) -> None:
        if campaigns is not self._campaigns:
            self._campaigns, self.purse_of = campaigns, campaigns.find(self._campaign_keys)
        if (bids := self.decider.content.inventory.bids) is not None:
            self.bidding = self.decider.with_bids(np.minimum(bids, limits[self.purse_of]))


def _reads_pages_alike(one: Content, other: Content) -> bool:
    """Most edits bring no new word, and then the pages that were read stay good."""
    lexicons = [content.vocabulary.language.lexicon.index.keys for content in (one, other)]
    same_keywords = one.inventory.longest_keyword == other.inventory.longest_keyword
    return one.predictor is other.predictor and same_keywords and np.array_equal(lexicons[0], lexicons[1])


class Arms(NamedTuple):
    lineup: Lineup
    arms: list[Arm]


def warm(content: Content) -> None:
    """Runs every kernel that a request or an edit needs, so that none waits for the compiler."""
    words = "warm shoes " + (content.inventory.ads.text("title", 0) or "" if len(content.inventory) else "")
    edited = with_edits(
        content, {"\0warm": Row({"title": [words], "keywords": ["warm shoes"]}, money={"bid": 10**6})}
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
        for user in np.linspace(0, len(one.asked.scene.user.keys) - 1, 8):
            one.batch.user[:] = user
            content.predictor.scores(one.batch, one.asked.scene)


class Loader:
    def __init__(self, state: State) -> None:
        self.state, self.store, self._lock = state, AdStore(state.database), threading.Lock()
        self._bases: dict[str, Content] = {}
        self._edits: Edits = {}
        self._seq = 0
        self.loaded: Arms = Arms(Lineup({}, 0, "", 0, 0), [])

    def refresh(self) -> None:
        with self._lock:
            lineup, old = self.state.read("serving.json", Lineup), self.loaded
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

    def _load(self, name: str) -> Content:
        content = container.read(self.state.folder / name, Content, container.MODEL)[0]
        warm(content)
        return content

"""Runs every kernel that a request or an edit needs, so that none of them waits for the compiler."""

import time

import numpy as np

from adrank.catalog.ids import CampaignId, keys_of_campaigns
from adrank.core.ragged import INDEX
from adrank.decision.engine import Conditions, Engine, Exploration
from adrank.decision.parse import parse
from adrank.decision.pipeline import decide
from adrank.decision.request import Page, Request
from adrank.index.delivery import Accounts
from adrank.index.eligibility import OPEN_FILTER
from adrank.index.reserving import fade, set_reserved_elsewhere
from adrank.index.search import search_high_bids
from adrank.io.rows import TableRow
from adrank.models.artifact import ModelArtifact
from adrank.relevance.likeness import matching_records

# No real ad has this id, so none of the model's own is marked as replaced.
_AD_ID = "\0warm"


def warm(artifact: ModelArtifact) -> None:
    ads = artifact.inventory.ads
    title = ads.text("title", 0) if len(ads) else None
    words = f"warm shoes {title or ''}"
    engine = Engine(artifact, accounts=Accounts())
    ad = TableRow(labels={"title": [words], "keywords": ["warm shoes"]}, money={"bid": 10**6})
    engine.inventory.install_recent(engine.inventory.index_recent({_AD_ID: ad}))
    campaigns = keys_of_campaigns([CampaignId("", _AD_ID)])
    engine.accounts.set_campaigns(campaigns, {"spent": [1]})
    engine.inventory.segments[-1].reprice_campaigns(
        campaigns, engine.accounts.campaigns.get(campaigns, "bid")
    )
    amounts = np.array([fade(1.0)])
    engine.accounts.reserve("campaigns", campaigns, amounts, time.time())
    set_reserved_elsewhere(engine.accounts.campaigns.records, campaigns, amounts, time.time())
    requests = [
        Request(query="warm shoes wram", explain=True, why=[_AD_ID]),
        Request(query="warm", candidates=[_AD_ID], ads_per_advertiser=2),
        Request(product_id=_AD_ID),
        Request(categories=["a"]),
        Request(page=Page(html=f"<title>{words}</title><p>The {words}")),
        Request(page=Page(text="Der Hund und die Katze " * 5)),
    ]
    _warm_high_bids(engine)
    conditions = Conditions(time.time(), exploration=Exploration(0.5, np.random.default_rng(0)))
    decide(engine, [parse(engine, request) for request in requests], conditions)


def _warm_high_bids(engine: Engine) -> None:
    """A request looks for high bids only where many ads match it."""
    segment = engine.inventory.segments[-1]
    words = matching_records(segment.encoded.texts.analyzed.arrays, 0, segment.encoded.packed_words, 0)
    search_high_bids(
        segment.packed_indexes, engine.accounts.packed, tuple(OPEN_FILTER), words, np.empty(0, INDEX), 1
    )

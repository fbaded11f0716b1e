"""Runs every kernel that a request or an edit needs, so that none of them waits for the compiler."""

import time

import numpy as np

from adrank.catalog.ids import CampaignId, keys_of_campaigns
from adrank.decision.engine import Conditions, Engine, Exploration
from adrank.decision.parse import parse
from adrank.decision.pipeline import decide
from adrank.decision.request import Page, Request
from adrank.index.delivery import Accounts
from adrank.index.reserving import fade, set_reserved_elsewhere
from adrank.io.rows import TableRow
from adrank.models.artifact import ModelArtifact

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
    set_reserved_elsewhere(*engine.accounts.campaigns.arrays, campaigns, amounts, time.time())
    requests = [
        Request(query="warm shoes wram", explain=True, why=[_AD_ID]),
        Request(candidates=[_AD_ID]),
        Request(categories=["a"]),
        Request(page=Page(html=f"<title>{words}</title><p>The {words}")),
        Request(page=Page(text="Der Hund und die Katze " * 5)),
    ]
    conditions = Conditions(time.time(), exploration=Exploration(0.5, np.random.default_rng(0)))
    decide(engine, [parse(engine, request) for request in requests], conditions)

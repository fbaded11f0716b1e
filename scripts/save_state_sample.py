"""Saves a small state folder in the current formats, with its totals, for tests/server.

Run it once for each new version of the ledger or the log. Earlier samples are never replaced. Its secrets are
made here and guard nothing.
"""

import json
import os
import tempfile
from pathlib import Path

import polars as pl
from starlette.testclient import TestClient

import adrank
from adrank.billing.spending import spending
from adrank.events import log as event_log
from adrank.io.database import schema
from adrank.io.state import State
from adrank.server.app import application
from adrank.server.operations import credit_click
from adrank.server.settings import Settings
from adrank.server.status import StatusBoard
from adrank.server.supervisor import Supervisor
from adrank.server.worker import Worker

NOW = 1_773_489_600.0
TARGET = (
    Path(__file__).parents[1]
    / "tests"
    / "samples"
    / f"ledger-{schema.FORMAT_VERSION}-log-{event_log.FORMAT_VERSION}"
)


def main(folder):
    ads = pl.DataFrame(
        {"ad_id": ["a", "b"], "title": "Red shoes", "bid": [1.0, 0.6], "total_budget": [5.0, None]}
    )
    adrank.train(ads=ads, retrieval=["words"]).save(folder / "model")
    state = State.prepare(folder / "state", None, "Asia/Tokyo")
    settings = Settings(str(state.folder), explore=0, clock=lambda: NOW)
    StatusBoard.reset(state, workers=1)
    Supervisor(settings, folder / "model").start()
    worker = Worker(settings)
    with TestClient(application(worker), headers={"Authorization": "Bearer key"}) as http:
        http.put("/v1/ads/c", json={"title": "Red shoes", "bid": 0.3, "frequency_cap": 1})
        http.put("/v1/advertisers/acme/campaigns/Brand", json={"daily_budget": 2, "status": "paused"})
        http.post("/v1/advertisers/acme/top-ups", json={"amount": 20, "reference": "r1"})
        requests = [{"query": "red shoes", "user_id": "u1", "site": "news"}, {"page": {"text": "Red shoes"}}]
        tokens = [
            ad["token"] for request in requests for ad in http.post("/v1/rank", json=request).json()["ads"]
        ]
        events = [{"type": "impression", "token": token} for token in tokens[:3]]
        events += [{"type": "click", "token": token} for token in tokens[:2] + tokens[3:4]]
        events += [{"type": "conversion", "token": tokens[0], "value": 12.5, "order_id": "o1"}]
        product = {"advertiser_id": "acme", "title": "Hat", "price": 9.5, "variants": ["hat-s"]}
        http.put("/v1/products/hat", json=product)
        items = [{"product_id": "a", "quantity": 3, "price": 2}, {"product_id": "hat-s", "price": 9.5}]
        events += [{"type": "purchase", "user_id": "u1", "order_id": "o2", "items": items}]
        events += [{"type": "refund", "order_id": "o2", "refund_id": "r1", "items": [{"product_id": "a"}]}]
        http.post("/v1/events", json={"events": events}).raise_for_status()
    credit_click(state, tokens[1], "test")
    state.back_up(TARGET)
    answers = {"now": NOW, "tokens": tokens, "spend": spending(state.database, ["day", "campaign"])}
    (TARGET / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    os.environ["ADRANK_API_KEY"] = "key"
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.catalog.store import StoredAds
from adrank.decision.pipeline import Decider
from adrank.decision.request import parse_request
from adrank.io.rows import TableRow
from adrank.models.indexing import with_ads, with_edits
from adrank.server import supervisor as supervisor

KEY = {"Authorization": "Bearer key"}


def test_edits_are_live_and_outlast_a_restart_and_a_new_model(start, ledger):
    server = start(ledger)
    fields = {
        "title": "Zorblax kettle",
        "bid": 0.5,
        "keywords": ["[zorblax]"],
        "end": "2030-01-01",
        "target_site": ["x"],
    }
    stored = server.put("007/é", **fields)
    assert stored == {"ad_id": "007/é"} | fields | {"end": "2030-01-02T00:00:00+00:00"}
    assert server.put("007/é", **stored) == stored == server.http.get("/v1/ads/007/é", headers=KEY).json()
    assert server.put("b", bid=5, url=None) == {
        "ad_id": "b",
        "bid": 5,
        "title": "Red shoes",
        "campaign_id": "=second",
    }
    assert [server.http.delete("/v1/ads/a", headers=KEY).status_code for _ in range(2)] == [204, 404]
    adrank.train(ads=pl.DataFrame({"ad_id": ["other"], "title": "Red shoes"})).save(server.model)
    for one in (server, start(ledger)):
        assert one.ids() == one.ids(candidates=["a", "b", "c", "b", "other"]) == ["b", "c"]
        assert one.ids(query="zorblax", site="x") == ["007/é"] and not one.ids(query="zorblax")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"bid": -1}, "bid"),
        ({"bid": "1"}, "bid"),
        ({"bidd": 1}, "no field"),
        ({"url": "javascript:alert(1)"}, "http"),
        ({"url": "https://a.example/\r\nSet-Cookie: a=b"}, "http"),
        ({"status": "maybe"}, "status"),
        ({"start": "01/02/2026"}, "day or the month"),
        ({"ad_id": "b"}, "differs"),
        ({"title": "a\0"}, "NUL"),
        ({"keywords": "a " * 100}, "words"),
        ([], "object"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(start, fields, message):
    server = start()
    response = server.http.put("/v1/ads/a", json=fields, headers=KEY)
    assert response.status_code == 400 and message in response.json()["error"]
    assert not server.supervisor.store.edits()


def test_a_budget_belongs_to_the_campaign(start, ledger):
    server = start(ledger)
    server.put("a", daily_budget=5, total_budget=9)
    assert server.put("d", campaign_id="first", daily_budget=7)["total_budget"] == 9
    assert server.put("d", total_budget=None) == {"ad_id": "d", "campaign_id": "first", "daily_budget": 7}
    assert server.put("a", bid=2)["daily_budget"] == 7
    # An ad that is its own campaign is not the campaign that has its id.
    assert "daily_budget" not in server.put("first", title="Alone")


def test_sync_replaces_everything_and_export_gives_it_back(start, cli):
    server = start()
    server.put("gone", title="Red shoes", bid=9)
    rows = "Ad ID;Title;Bid;Total budget;End\nx;Red shoes;0,50;0,30;2031-05-01\ny;Blue hat;1;;\n"
    server.model.with_name("ads.csv").write_text(rows)
    assert cli("ads", "sync", "ads.csv", "--state", "state", "--json")["ads"] == 2
    assert server.ids()[0] == "gone"
    server.settle()
    assert [(ad["ad_id"], ad["bid"]) for ad in server.rank()] == [("x", 0.3)]
    before = server.http.get("/v1/ads/x", headers=KEY).json()
    cli("ads", "export", "--state", "state", "-o", "out.csv")
    cli("ads", "sync", "out.csv", "--state", "state")
    server.model.with_name("ads.csv").write_text(rows + "z;Bad;maybe;;\n")
    assert "row 4" in cli("ads", "sync", "ads.csv", "--state", "state", code=2)
    assert server.http.get("/v1/ads/x", headers=KEY).json() == before


def test_many_edits_are_indexed_anew(start, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_EDITS", 2)
    server = start()
    for number in range(3):
        server.put(f"n{number}", title="Green hat", bid=number + 1)
    server.settle()
    assert not server.worker.loader.loaded.arms[0].decider.artifact.inventory.further_indexes
    assert server.ids(query="green hat") == ["n2", "n1", "n0"]


def test_edits_over_an_index_decide_as_a_new_index_does(model):
    artifact, rng = model.artifact, np.random.default_rng(0)
    ads, edits = artifact.inventory.ads, {}
    for number, at in enumerate(rng.choice(len(ads), 90, replace=False)):
        row = TableRow.at(ads, at)
        row.money["bid"] = int(rng.integers(10**5, 10**6))
        row.labels |= {"title": ["Quuxo " + row.first("title")], "negative_keywords": ["budget"]}
        edits[ads.ids[at] + "+" * (number % 3 == 0)] = row if number % 3 < 2 else None
    whole = StoredAds(ads, True).edited(edits).table
    fast, plain = Decider(with_edits(artifact, edits), ""), Decider(with_ads(artifact, whole, True), "")
    requests = [{"query": query} for query in ("quuxo", "budget dog food", "skillet", "trail shoes")]
    requests += [{"page": {"id": "p1"}}, {"user_id": "u1"}, {"candidates": [*edits, "a1"], "slots": 100}]
    for request in (parse_request({"request_id": "r", "slots": 5} | one) for one in requests):
        assert fast.decide(request).ads and fast.decide(request) == plain.decide(request)

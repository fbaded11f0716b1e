import numpy as np
import polars as pl
import pytest

import adrank
from adrank.catalog.ads import edits_since
from adrank.decision.engine import Conditions, Engine
from adrank.decision.parse import parse
from adrank.decision.pipeline import decide
from adrank.decision.request import Request, read_request
from adrank.io.rows import TableRow, table_of
from adrank.models.file import read_model
from adrank.models.indexing import with_ads
from adrank.server import supervisor
from adrank.text.analyzer import Analyzer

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
    for running in (server, start(ledger)):
        assert running.ids() == running.ids(candidates=["a", "b", "c", "b", "other"]) == ["b", "c"]
        assert running.ids(query="zorblax", site="x") == ["007/é"]
        assert not running.ids(query="zorblax")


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
    with server.state.database.reading() as reader:
        assert not edits_since(reader, 0)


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
    monkeypatch.setattr(supervisor, "MAX_TEXT_EDITS", 2)
    server = start()
    for number in range(3):
        server.put(f"n{number}", title="Green hat", bid=number + 1)
    server.settle()
    assert len(server.worker.loaded.engines[0].inventory.segments) == 1
    assert server.ids(query="green hat") == ["n2", "n1", "n0"]


def test_an_edit_of_a_bid_a_status_or_a_budget_indexes_nothing(start):
    server = start()
    (engine,) = server.worker.loaded.engines
    server.put("c", bid=3, total_budget=2)
    server.put("a", status="paused")
    assert [(ad["ad_id"], ad["bid"]) for ad in server.rank(query=None)] == [("c", 2), ("b", 0.6)]
    server.settle()
    assert server.worker.loaded.engines == [engine]
    assert len(engine.inventory.segments) == 1


def test_ads_are_listed_in_pages_and_an_id_may_hold_slashes(start):
    server = start()
    server.put("a://x/1/", title="Hat")
    server.call("DELETE", "ads/b", 204)
    first = server.call("GET", "ads?limit=2")
    second = server.call("GET", f"ads?limit=2&after={first['next']}")
    assert [[ad["ad_id"] for ad in page["ads"]] for page in (first, second)] == [["a", "a://x/1/"], ["c"]]
    assert second["next"] is None
    assert "limit" in server.call("GET", "ads?limit=0", 400)


def test_edits_over_an_index_decide_as_a_new_index_does(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    edited = Engine(read_model(tmp_path / "model").artifact)
    rng = np.random.default_rng(0)
    table = model.artifact.inventory.ads
    ads = {ad_id: TableRow.at(table, row) for row, ad_id in enumerate(table.ids.tolist())}
    reworded = {}
    chosen = rng.choice(list(ads), 160, replace=False).tolist()
    for number, ad_id in enumerate(chosen):
        ad = ads[ad_id].updated(TableRow(money={"bid": int(rng.integers(10**5, 10**7))}))
        new_words = {"title": ["Quuxo " + ad.first("title")], "negative_keywords": ["budget"]}
        match number % 4:
            case 0:
                reworded[ad_id + "+"] = ad.updated(TableRow(new_words))
            case 1:
                reworded[ad_id] = ad.updated(TableRow(new_words))
            case 2:
                ads[ad_id] = ad
                edited.inventory.update_terms(ad_id, ad)
            case 3:
                del ads[ad_id]
                edited.inventory.update_terms(ad_id, None)
    edited.inventory.install_recent(edited.inventory.index_recent(reworded))
    # Only a new index counts words again, so it is given the old counts.
    monkeypatch.setattr(Analyzer, "fit", lambda _: model.artifact.vocabulary.language.analyzer)
    plain = Engine(with_ads(model.artifact, table_of(ads | reworded), listed=True))
    requests = [{"query": query} for query in ("quuxo", "budget dog food", "frying pan", "trail shoes")]
    requests += [{"page": {"id": "p1"}}, {"user_id": "u1"}, {"candidates": chosen, "slots": 100}]
    for fields in requests:
        request = read_request({"request_id": "r", "slots": 5} | fields, Request)
        fast, slow = (decide(engine, [parse(engine, request)], Conditions(0)) for engine in (edited, plain))
        assert fast[0].ads
        assert fast == slow

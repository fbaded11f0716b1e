from collections import Counter

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.events.log import LoggedDecision, log_files, read_records

RATES = {"a": 0.05, "b": 0.5, "c": 0.1}


def traffic(server, count, rates=RATES, **request):
    rng = np.random.default_rng(count)
    clicked = []
    for number in range(count):
        server.now += 1
        ads = server.rank(user_id=f"u{server.now}", **request)
        clicked += [ad for ad in ads if rng.random() < rates[ad["ad_id"]]]
        if number % 5 == 4:
            server.send("click", *clicked)
            clicked.clear()
    server.settle()


def test_serve_click_retrain_swap_and_roll_back(start, cli):
    server = start()
    first = server.model_name
    traffic(server, 300, page={"text": "Red shoes for summer"}, query=None, context={"Device": "phone"})
    summary = cli("train", "state", "--feature", "device", "-o", "model", "--json")
    assert (summary["rows"], summary["ads"]) == (900, 3) and "page and ad" in summary["feature_groups"]
    server.settle()
    second = server.model_name
    assert second == adrank.load("model").name and server.ids(query=None)[0] == "b"
    assert cli("evaluate", "state", "--model", "model", "--json")["calibration"] == pytest.approx(1, abs=0.15)
    assert cli("swap", "--rollback", "--state", "state", "--json")["model"] == first
    server.settle()
    assert server.model_name == start().model_name == first


def test_a_damaged_or_far_off_model_is_refused_unless_forced(start, cli, caplog):
    server = start()
    first = server.model_name
    traffic(server, 60)
    server.model.write_bytes(server.model.read_bytes()[:-9])
    server.settle()
    assert "damaged" in caplog.text and server.model_name == start().model_name == first
    adrank.train(ads=pl.DataFrame({"ad_id": ["a"], "title": "Red shoes"}), prior_ctr=0.001).save(server.model)
    server.settle()
    assert (
        "clicks where recent requests got" in caplog.text and server.model_name == start().model_name == first
    )
    assert server.health()["failing"] == ["model"]
    assert "--force" in cli("swap", "model", "--state", "state", code=2)
    cli("swap", "model", "--state", "state", "--force")
    server.settle()
    assert server.model_name != first and server.ids() == ["a", "b", "c"]
    assert server.health()["status"] == "ok"


def test_a_right_model_replaces_one_that_is_far_off(start, cli, monkeypatch):
    monkeypatch.setattr("adrank.server.vetting.SAMPLE_BYTES", 20_000)
    server = start()
    ads = pl.DataFrame({"ad_id": ["a"], "title": "Red shoes"})
    adrank.train(ads=ads, prior_ctr=0.001).save("wrong")
    cli("swap", "wrong", "--state", "state", "--force")
    server.settle()
    traffic(server, 60)
    adrank.train(ads=ads, prior_ctr=0.2).save(server.model)
    server.settle()
    assert server.model_name == adrank.load(server.model).name


def test_two_models_split_users_and_are_compared(start, cli):
    server = start()
    adrank.train(ads=pl.DataFrame({"ad_id": ["a"], "title": "Red shoes"}), prior_ctr=0.03).save("other")
    challenger = cli("swap", "other", "--share", 0.3, "--state", "state", "--json")["challenger"]
    server.settle()
    rates = {}
    for number in range(400):
        ad = server.rank(user_id=number % 200)[0]
        assert rates.setdefault(number % 200, ad["ctr"]) == ad["ctr"]
    lucky = {user for user, rate in rates.items() if rate == max(rates.values())}
    server.send("click", *(server.rank(user_id=user)[0] for user in rates if user in lucky or user % 2))
    server.settle()
    result = cli("experiment", "--state", "state", "--json")
    new = result["models"][1]
    assert (new["model"], new["users"]) == (challenger, len(lucky)) and 30 < len(lucky) < 90
    assert new["revenue_per_request"] == pytest.approx(0.2)
    low, high = result["change"]["clicks_interval"]
    assert 0 < low < result["change"]["clicks"] < high and "change" in cli("experiment", "--state", "state")


def test_exploration_pays_the_floor_and_its_propensities_are_the_frequencies(start):
    server = start(explore=0.4)
    server.put("d", title="Red shoes", bid=0.1)
    server.put("hat", title="Blue hat", bid=9)
    shown = Counter()
    propensities = {}
    for _ in range(500):
        first, last = server.rank(slots=2)
        assert (first["ad_id"], first["price"], first["propensity"]) == ("a", 0.6, 1)
        assert last["price"] == (0.2 if last["ad_id"] == "b" else 0.01)
        shown[last["ad_id"]] += 1 / 500
        propensities[last["ad_id"]] = last["propensity"]
    assert propensities == pytest.approx({"b": 0.6, "c": 0.2, "d": 0.2})
    assert shown == pytest.approx(propensities, abs=0.1)


def test_what_is_logged_and_what_can_be_kept_out(start, cli):
    server = start()
    server.rank(user_id="shy", log_user=False, slots=1, page={"text": "Red shoes are here"})
    server.now += 3_600
    server.settle()
    (gone,) = server.rank(user_id="gone", slots=1)
    server.send("click", gone, ip="203.0.113.1")
    server.rank(user_id="stays", context={"user_id": "gone"})
    server.now += 3_600
    server.settle()
    assert cli("state", "erase", "gone", "--state", "state", "--json") == {"erased": 1}
    server.rank(user_id="later")
    server.settle()
    files = log_files(server.state.log)
    decisions = [line for path in files for line in read_records(path) if isinstance(line, LoggedDecision)]
    assert [decision.user_id for decision in decisions] == ["", "stays", "later"] and len(files) > 1
    assert [(ad.ad_id, ad.bid, ad.position) for ad in decisions[0].ads] == [
        ("a", 1, 1),
        ("b", 0.6, 0),
        ("c", 0.2, 0),
    ]
    assert not any(b'"event"' in path.read_bytes() for path in files)
    assert decisions[0].keywords == ["Red shoes"] and decisions[0].model == server.model_name

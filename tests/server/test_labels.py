"""Which of a server's rows train, and as what."""

from unittest.mock import Mock

import polars as pl
import pytest

import adrank
from adrank.core.errors import Unavailable
from adrank.events import outcomes
from adrank.events.log import log_files
from adrank.io.schema import ReadOptions
from adrank.server.operations import credit_click, sync_file

HOUR = 3_600


def labels(server, *columns):
    return sorted(server.training_rows().select(*columns, "click").rows())


def test_bots_young_requests_and_a_torn_line_are_left_out(start):
    server = start()
    clicked, crawled = server.rank(site="person", slots=2), server.rank(site="crawled")
    server.rank(site="silent", slots=1)
    server.rank(site="bot", user_agent="Googlebot/2.1")
    server.now += 100
    server.send("click", crawled[0], user_agent="bingbot/2.0")
    server.send("click", clicked[0])
    server.rank(site="young", slots=1)
    server.settle()
    (path,) = log_files(server.state.log)
    path.write_bytes(path.read_bytes() + b'{"type":"decision","id":"to')
    assert labels(server, "site", "ad_id") == [("person", "a", 1), ("person", "b", 0), ("silent", "a", 0)]


def test_a_click_that_was_not_believed_is_neither_a_click_nor_a_skip(start):
    server = start(address_clicks=2)
    shown = {
        name: server.rank(site=name, user_id=name[:4], slots=1)[0]
        for name in ("self", "self again", "back", "second", "third")
    }
    results = [
        server.send("click", ad, ip="203.0.113.1" if name in ("self", "second", "third") else None)
        for name, ad in shown.items()
    ]
    assert results == [["accepted"], ["repeat"], ["accepted"], ["accepted"], ["address_limit"]]
    credit_click(server.state, shown["back"]["token"], "fraud")
    assert labels(server, "site") == [("second", 1), ("self", 1)]


def test_an_unpaid_click_is_a_click_and_counts_toward_the_limits(start, monkeypatch):
    server = start()
    server.put("a", total_budget=1)
    paid, *unpaid = (server.rank(user_id=user, slots=1)[0] for user in ("u1", "u2", "u2"))
    assert server.send("click", paid, *unpaid) == ["accepted", "over_budget", "repeat"]
    monkeypatch.setattr("adrank.server.events.record", Mock(side_effect=Unavailable("It is down.")))
    for _ in range(3):
        (ad,) = server.rank(user_id="u3", candidates=["b"])
        assert server.http.get(ad["click_url"]).headers["adrank-reason"] == "unavailable"
    assert labels(server, "user_id") == [("u1", 1), ("u2", 1), ("u3", 1)]


@pytest.mark.parametrize(
    "flooder", [lambda _: {"user_id": "rival"}, lambda user: {"user_id": -user, "ip": "203.0.113.1"}]
)
def test_one_user_or_address_cannot_sink_an_ad_with_unclicked_requests(start, flooder):
    server = start()
    for user in range(1, 201):
        server.rank(site="flood", slots=1, **flooder(user))
        if user <= 20:
            server.rank(site="people", slots=1, user_id=user, ip=f"198.51.100.{user}")
    counts = dict(server.training_rows()["site"].value_counts().rows())
    assert counts["people"] == 20 and counts.get("flood", 0) < 30


@pytest.mark.parametrize(
    ("clicks", "with_impression", "works"), [(20, 18, True), (20, 17, False), (19, 19, False), (20, 1, False)]
)
def test_unseen_ads_train_unless_the_sites_impressions_work(start, clicks, with_impression, works):
    server = start()
    shown = [server.rank(user_id=user, slots=1)[0] for user in range(30)]
    server.send("impression", *shown[:with_impression], shown[-1])
    server.send("click", *shown[:clicks])
    assert server.training_rows().height == (clicks + 1 if works else 30)
    server.http.portal.call(server.worker._count_traffic)
    (day,) = server.call("GET", "summary")["days"]
    assert day["predicted_clicks"] == pytest.approx(shown[0]["ctr"] * (with_impression + 1 if works else 30))


def test_a_click_that_could_never_be_billed_buys_nothing(start):
    server = start()
    late, _, dead_end = server.rank(user_id="u")
    assert server.http.get(dead_end["click_url"]).headers["adrank-reason"] == "no_destination"
    server.now += 25 * HOUR
    assert server.send("click", late) == ["expired"]
    assert labels(server, "ad_id") == [("a", 0), ("b", 0)]


def test_the_only_known_user_is_not_the_typical_one(start):
    server = start()
    for user in ["rival"] * 100 + [None] * 20:
        server.rank(user_id=user, slots=1)
    assert server.training_rows().height < 20 + 30


def test_impressions_that_break_are_noticed_within_the_hour(start):
    server = start()
    for hour in range(2):
        shown = [server.rank(user_id=user, slots=1, site="news")[0] for user in range(30)]
        server.send("impression", *shown[: 1 if hour else 25])
        server.send("click", *shown[: 5 if hour else 20])
        server.now += HOUR
    assert server.training_rows().height == 25 + 30


def test_a_log_in_many_parts_gives_the_same_rows(start, monkeypatch):
    server = start()
    for number in range(80):
        server.now += 1
        ads = server.rank(user_id=number % 30 * (number % 2))
        server.send("click", ads[number % 3])
    whole = server.training_rows().sort("request_id", "position")
    monkeypatch.setattr(outcomes, "PART_BYTES", 9_000)
    assert outcomes.ServedLog([server.state]).part_count > 4
    assert server.training_rows().sort("request_id", "position").equals(whole)


def test_old_clicks_train_on_the_ad_as_it_was(start, tmp_path):
    ads = pl.DataFrame(
        {"ad_id": ["a", "b"], "title": "Red shoes", "price": [10.5, 20.5], "bid": 1.0, "keywords": "shoes"}
    )
    adrank.train(ads=ads).save(tmp_path / "model")
    server = start()
    server.send("click", server.rank(user_id=1, site="first")[0])
    server.now += 1
    server.put("a", title="Red suede shoes", price=99.5)
    server.call("DELETE", "ads/b", 204)
    server.now += 1
    server.rank(user_id=2, site="second")
    sync_file(server.state, ads.head(1).with_columns(title=pl.lit("Blue shoes")), ReadOptions())
    rows = server.training_rows().sort("site", "ad_id")
    assert rows["title"].to_list() == ["Red shoes", "Red shoes", "Red suede shoes"]
    assert rows["price"].to_list() == [10.5, 20.5, 99.5]
    model = adrank.train(server.state.folder)
    assert [ad.title for ad in model.rank("shoes").ads] == ["Blue shoes"]
    assert not model.summary["notes"]
    assert model.evaluate(server.state.folder)["rows"] == 3


def test_an_experiment_counts_no_credited_or_repeated_click(start, cli):
    server = start()
    adrank.train(ads=pl.DataFrame({"ad_id": ["a"], "title": "Red shoes"}), prior_ctr=0.03).save("other")
    cli("swap", "other", "--share", 0.5, "--state", "state")
    server.settle()
    ads = [server.rank(user_id=user)[0] for user in (1, 1, 2, 3)]
    server.send("click", *ads)
    credit_click(server.state, ads[-1]["token"], "")
    server.settle()
    arms = cli("experiment", "--state", "state", "--json")["models"]
    assert [sum(arm[measure] for arm in arms) for measure in ("clicks", "revenue")] == [2, 1.2]


def test_old_logs_are_removed_if_asked(start):
    server = start(keep_days=2)
    for site in ("old", "kept", "new"):
        server.rank(site=site, slots=1)
        server.settle()
        server.now += 20 * HOUR
    assert labels(server, "site") == [("kept", 0), ("new", 0)]

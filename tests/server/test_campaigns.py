"""Advertisers and campaigns as records, and the limits that an ad must not lose."""

import polars as pl
import pytest

from adrank.billing.spending import spending
from adrank.core.errors import InputError
from adrank.io.schema import ReadOptions
from adrank.server.operations import credit_click, sync_file

BRAND = "advertisers/acme/campaigns/Brand"


@pytest.fixture
def server(start, ledger):
    return start(ledger, pacing=False)


def sync(server, *ads, force=False):
    """Each ad is a dictionary. A rival keeps the price at 0.5."""
    rows = [{"title": "Red shoes", "bid": 1.0} | ad for ad in (*ads, {"ad_id": "rival", "bid": 0.5})]
    sync_file(server.state, pl.DataFrame(rows), ReadOptions(), force)
    server.settle()


def test_two_advertisers_campaigns_of_one_name_are_apart(server):
    brand = {"campaign_id": "Brand"}
    sync(
        server,
        brand | {"ad_id": "a", "advertiser_id": "acme", "total_budget": 1.0},
        brand | {"ad_id": "b", "advertiser_id": "bolt", "total_budget": 2.0},
    )
    server.put("b", total_budget=3)
    server.click_until_gone("a")
    server.click_until_gone("b")
    rows = spending(server.state.database, ["campaign"])
    assert [(row["advertiser_id"], row["campaign_id"], row["spend"]) for row in rows] == [
        ("acme", "Brand", 1),
        ("bolt", "Brand", pytest.approx(3, abs=0.01)),
    ]


def test_ads_without_an_advertiser_share_their_campaign(server):
    server.put("b", campaign_id="first", total_budget=0.6)
    server.send("click", server.rank()[0])
    server.settle()
    assert server.ids() == ["c"]


def test_an_ads_own_budget_and_spend_go_with_it_to_a_new_campaign(server):
    sync(server, {"ad_id": "a", "total_budget": 1.0})
    earlier = [server.rank()[0] for _ in range(3)]
    server.send("click", earlier[0])
    assert server.put("a", campaign_id="new")["total_budget"] == 1
    assert server.send("click", server.rank()[0], *earlier[1:]) == ["accepted", "over_budget", "over_budget"]
    credit_click(server.state, earlier[0]["token"], "")
    server.settle()
    server.click_until_gone("a")
    assert server.spend("ad")["a"]["spend"] == 1


def test_a_move_that_would_lose_a_limit_has_to_say_so(server):
    server.put("a", total_budget=1, campaign_end="2030-01-01")
    for move in ({"campaign_id": "=second"}, {"campaign_id": None}):
        assert "total_budget and campaign_end" in server.call("PUT", "ads/a", 400, **move)
    assert "total_budget" in server.call("PUT", "ads/a", 400, advertiser_id="acme")
    assert server.put("a")["campaign_id"] == "first"
    moved = server.put("a", campaign_id="other", total_budget=2, campaign_end=None)
    assert moved["total_budget"] == 2
    assert "campaign_end" not in moved


@pytest.mark.parametrize("way", ["sync", "delete"])
def test_a_campaign_that_is_removed_keeps_its_budget_and_its_spend(server, way):
    ad = {"ad_id": "a", "advertiser_id": "acme", "campaign_id": "Brand"}
    sync(server, ad | {"total_budget": 1.0})
    tokens = [server.rank()[0] for _ in range(5)]
    if way == "sync":
        sync(server)
    else:
        server.call("DELETE", BRAND, 204)
        server.call("GET", BRAND, 404)
    assert server.ids() == ["rival"]
    assert server.send("click", *tokens).count("accepted") == 2
    assert server.put("a", **ad, title="Red shoes", bid=1)["total_budget"] == 1
    assert server.why("a") == "budget spent"
    assert server.call("GET", BRAND)["spend"] == 1


def test_sync_refuses_to_lose_a_limit_or_the_bids_unless_forced(server):
    ad = {"ad_id": "a", "campaign_id": "x", "total_budget": 1.0}
    other = {"ad_id": "b", "campaign_id": "y", "total_budget": 5.0}
    sync(server, ad, other)
    for ads, message in (
        ([{"ad_id": "a", "campaign_id": "x"}], "no total_budget"),
        ([{"ad_id": "a", "total_budget": 1.0}], "no campaign_id"),
        ([{"ad_id": "a", "campaign_id": "z"}, other], "'a' moves from the campaign 'x'"),
    ):
        with pytest.raises(InputError, match=message):
            sync(server, *ads)
    with pytest.raises(InputError, match="no bid"):
        sync_file(server.state, pl.DataFrame([ad]), ReadOptions())
    assert server.put("a")["total_budget"] == 1
    sync(server, {"ad_id": "a", "campaign_id": "x"}, force=True)
    assert "total_budget" not in server.put("a")


def test_a_campaign_that_gains_an_advertiser_by_sync_keeps_its_spend(server):
    ad = {"ad_id": "a", "campaign_id": "Brand", "total_budget": 1.0}
    sync(server, ad)
    server.click_until_gone("a")
    sync(server, ad | {"advertiser_id": "acme"})
    assert server.why("a") == "budget spent"
    # Another campaign is another budget.
    sync(server, ad | {"advertiser_id": "acme", "campaign_id": "February"})
    assert server.why("a") == "shown"


@pytest.mark.parametrize("way", ["put", "sync"])
def test_a_campaign_that_gains_an_advertiser_for_one_ad_keeps_its_spend_and_its_pause(server, way):
    ads = [{"ad_id": ad_id, "campaign_id": "Brand", "total_budget": 1.0} for ad_id in "ab"]
    sync(server, *ads)
    server.click_until_gone("a")
    server.put("b", campaign_status="paused")
    if way == "put":
        server.put("a", advertiser_id="acme", total_budget=1)
    else:
        sync(server, ads[0] | {"advertiser_id": "acme"}, ads[1])
    assert [server.call("GET", BRAND)[field] for field in ("status", "budget_left")] == ["paused", 0]


def test_sync_refuses_to_free_an_ad_from_its_prepaid_advertiser(server):
    server.call("PUT", "advertisers/acme")
    sync(server, {"ad_id": "a", "advertiser_id": "acme"})
    with pytest.raises(InputError, match="its advertiser 'acme'"):
        sync(server, {"ad_id": "a"})


def test_edits_are_served_and_kept_while_syncs_are_under_way(server, monkeypatch):
    table = pl.DataFrame({"ad_id": ["a", "b"], "title": "Red shoes", "bid": 1.0, "campaign_id": "first"})
    sync_file(server.state, table, ReadOptions())
    server.supervisor.step(server.now)

    def edit_meanwhile(_):
        server.put("b", status="paused", campaign_frequency_cap=3, review="rejected")
        assert "b" not in server.ids()

    monkeypatch.setattr("adrank.catalog.sync._Sync.check_urls", edit_meanwhile)
    sync_file(server.state, table, ReadOptions())
    assert server.put("a", bid=7)["campaign_frequency_cap"] == 3
    assert server.rank()[0]["bid"] == 7
    server.settle()
    assert (server.ids(), server.put("b")["review"]) == (["a"], "rejected")


def test_sync_leaves_what_was_set_on_a_campaign_and_a_pause(server):
    ad = {"ad_id": "a", "advertiser_id": "acme", "campaign_id": "Brand"}
    sync(server, ad)
    server.call("PUT", BRAND, daily_budget=4, status="paused")
    server.put("rival", status="paused")
    sync(server, ad)
    assert server.put("a")["daily_budget"] == 4
    assert server.ids() == []


def test_a_campaigns_terms_apply_to_its_ads_and_are_exported(server, cli):
    server.call("PUT", "advertisers/acme", billing="postpaid")
    for ad_id in "xy":
        server.put(ad_id, title="Red shoes", advertiser_id="acme", campaign_id="Brand")
    assert server.why("x") == "no bid"
    campaign = server.call("PUT", BRAND, bid=2, frequency_cap=2, end="2026-03-14")
    assert campaign["end"] == "2026-03-15T00:00:00+00:00"
    assert server.ids(query=None)[0] == "x"
    server.send("impression", *(server.rank(user_id="u", candidates=[ad_id])[0] for ad_id in "xy"))
    server.settle()
    assert [server.why("x", user_id=user) for user in "uv"] == ["capped", "shown"]
    cli("ads", "export", "--state", "state", "-o", "ads.csv")
    server.call("PUT", BRAND, bid=None, end=None, start="2027-01-01")
    assert server.why("x") == "not started"
    server.call("PUT", BRAND, start=None)
    cli("ads", "sync", "ads.csv", "--state", "state")
    server.settle()
    assert server.call("GET", BRAND) == campaign
    server.now += 43_200
    assert server.why("x") == "ended"


def test_a_prepaid_balance_is_spent_once_and_never_goes_below_zero(server):
    server.call("PUT", BRAND, bid=2)
    server.put("x", title="Red shoes", advertiser_id="acme", campaign_id="Brand")
    assert server.why("x") == "budget spent"
    receipts = [
        server.call("POST", "advertisers/acme/top-ups", amount=amount, reference=7) for amount in (2.5, 9)
    ]
    assert receipts[0] == receipts[1]
    tokens = [server.rank()[0] for _ in range(3)]
    assert server.send("click", *tokens) == ["accepted", "accepted", "over_budget"]
    assert server.call("GET", "advertisers/acme")["balance"] == 0.5
    credit_click(server.state, tokens[0]["token"], "")
    assert "balance of 1.5" in server.call("DELETE", "advertisers/acme", 400)
    receipt = server.call(
        "POST", "advertisers/acme/adjustments", amount=-2, reference="c", reason="chargeback"
    )
    assert (receipt["balance"], receipt["debt"]) == (0, 0.5)
    server.call("POST", "advertisers/acme/top-ups", amount=0.5, reference="8")
    server.call("DELETE", "advertisers/acme", 204)
    for path in ("advertisers/acme", BRAND, "ads/x"):
        server.call("GET", path, 404)
    credit_click(server.state, tokens[1]["token"], "")
    assert server.call("GET", "advertisers/acme")["balance"] == 1


def test_advertisers_and_campaigns_are_listed_in_pages(server):
    server.put("a", advertiser_id="from an ad")
    for name in ("x%2Fy", "z"):
        server.call("PUT", f"advertisers/acme/campaigns/{name}")
    first = server.call("GET", "advertisers/acme/campaigns?limit=1")
    second = server.call("GET", f"advertisers/acme/campaigns?after={first['next']}")
    assert [page["campaigns"][0]["campaign_id"] for page in (first, second)] == ["x/y", "z"]
    billing = {
        row["advertiser_id"]: row["billing"] for row in server.call("GET", "advertisers")["advertisers"]
    }
    assert billing == {"acme": "prepaid", "from an ad": "postpaid"}
    server.call("PUT", "advertisers/from an ad", status="paused")
    assert server.why("a") == "paused"


@pytest.mark.parametrize(
    ("method", "path", "fields", "status", "message"),
    [
        ("PUT", "advertisers/acme", {"balance": 5}, 400, "balance"),
        ("PUT", "advertisers/acme", {"status": "maybe"}, 400, "active or paused"),
        ("PUT", BRAND, {"total_budget": -1}, 400, "total_budget"),
        ("PUT", BRAND, {"pricing": "cpm"}, 400, "pricing"),
        ("PUT", BRAND, {"campaign_id": "other"}, 400, "differs"),
        ("PUT", "advertisers/%1F/campaigns/a", {}, 400, "id is not valid"),
        ("POST", "advertisers/acme/top-ups", {"amount": 1, "reference": "r"}, 404, "no such advertiser"),
        ("POST", "advertisers/acme/top-ups", {"amount": -1, "reference": "r"}, 400, "amount"),
        ("GET", "advertisers/acme/campaigns", {}, 404, "no such advertiser"),
    ],
)
def test_bad_calls_are_refused_and_make_nothing(start, method, path, fields, status, message):
    server = start()
    assert message in server.call(method, path, status, **fields)
    assert server.call("GET", "advertisers")["advertisers"] == []

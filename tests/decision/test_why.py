import polars as pl
import pytest

import adrank

SHOES = {"title": "Red shoes", "bid": 1.0}
# Each ad's id is the reason that it should get.
ADS = {
    "shown": ("auction", {"bid": 2.0, "advertiser_id": "acme", "campaign_id": "Brand"}),
    "outbid": ("auction", {}),
    "outbid, by its own advertiser": ("auction", {"bid": 1.9, "advertiser_id": "acme"}),
    "outbid, whatever its budget": ("auction", {"total_budget": 0.5}),
    "bid limited by budget": ("bid", {"bid": 3.0, "daily_budget": 0.5}),
    "budget spent": ("filter", {"total_budget": 0.0}),
    "paused": ("filter", {"status": "paused"}),
    "paused, with its campaign": ("filter", {"campaign_id": "x", "campaign_status": "paused"}),
    "not started": ("filter", {"start": "2999-01-01"}),
    "ended": ("filter", {"campaign_id": "y", "campaign_end": "2020-01-01"}),
    "no bid": ("filter", {"bid": None}),
    "bid under floor": ("filter", {"bid": 0.001}),
    "not targeted": ("filter", {"target_country": "fr"}),
    "not targeted, by a negative keyword": ("filter", {"negative_keywords": "red"}),
    "not targeted, by an exact keyword": ("filter", {"keywords": "[blue shoes]"}),
    "not relevant": ("filter", {"title": "Red wine from Spain, a case of twelve bottles"}),
    "not retrieved": ("retrieve", {"title": "Tax advice"}),
}


@pytest.fixture(scope="module")
def shop():
    return adrank.train(
        ads=pl.DataFrame([SHOES | fields | {"ad_id": name} for name, (_, fields) in ADS.items()])
    )


def test_every_ad_gets_its_true_reason_and_stage(shop):
    decision = shop.rank("red shoes", slots=1, why=[*ADS, "unknown ad"])
    stages = {name: stage for name, (stage, _) in ADS.items()} | {"unknown ad": "retrieve"}
    answers = [(answer["ad_id"], answer["stage"], answer["reason"]) for answer in decision.why]
    assert answers == [(name, stage, name.partition(",")[0]) for name, stage in stages.items()]
    assert [(ad.advertiser_id, ad.campaign_id) for ad in decision.ads] == [("acme", "Brand")]


def test_asking_changes_nothing_and_covers_named_candidates(shop):
    request = {"candidates": ["outbid", "budget spent"], "request_id": "r", "explain": True}
    decision = shop.rank(request, why=["outbid", "budget spent", "shown"])
    assert [answer["reason"] for answer in decision.why] == ["shown", "budget spent", "not retrieved"]
    assert decision.lost == [{"ad_id": "budget spent", "reason": "has spent its campaign's budget"}]
    assert decision.ads == shop.rank(request).ads


def test_the_command_says_why(shop, cli):
    shop.save("shop")
    assert "paused: paused (filter" in cli("rank", "shop", "--query", "red shoes", "--why", "paused")

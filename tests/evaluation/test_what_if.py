import numpy as np
import polars as pl
import pytest

import adrank
from adrank.simulate.market import SITE_FALLS
from adrank.simulate.wording import SITES


def true_worth(model, log, floor):
    """Returns the expected clicks and revenue when `rank` is given each request's logged ads."""
    clicks = 0.0
    revenue = 0.0
    for rows in log.partition_by("request_id"):
        logged = rows.row(0, named=True)
        true_q = dict(rows.select("ad_id", "true_q").rows())
        request = {name: logged[name] for name in ("query", "user_id", "site")}
        request["page"] = {"id": logged["page_id"]}
        fall = SITE_FALLS[SITES.index(logged["site"])]
        for ad in model.rank(request, candidates=list(true_q), slots=len(true_q), floor=floor).ads:
            ctr = true_q[ad.ad_id] * ad.position**-fall
            clicks += ctr
            revenue += ctr * ad.price
    return clicks, revenue


def test_the_position_model_against_the_simulators_truth(model, split):
    result = model.what_if(split[1], floor=0.5)
    assert result["method"] == "position_model"
    assert "no propensities" in result["notes"][0]
    assert 0 < result["unsupported_share"] < 1
    for estimate, floor in ((result, 0.5), (result["current"], 0.01)):
        for name, truth in zip(("clicks", "revenue"), true_worth(model, split[1], floor), strict=True):
            assert estimate[name] == pytest.approx(truth, rel=0.15)
    assert result["change"]["clicks_interval"][1] < 0


@pytest.fixture(scope="module")
def bandit():
    """Returns a model and a log of one slot, filled at random with unequal odds. The best ad is c."""
    rng = np.random.default_rng(0)
    rates = np.array([0.05, 0.1, 0.3, 0.2])
    odds = np.array([0.4, 0.3, 0.1, 0.2])
    ad = rng.choice(4, 40_000, p=odds)
    log = pl.DataFrame(
        {
            "ad_id": np.array(list("abcd"))[ad],
            "propensity": odds[ad],
            "click": rng.random(len(ad)) < rates[ad],
        }
    )
    ads = pl.DataFrame({"ad_id": list("abcde"), "bid": [1.0, 1.0, 1.0, 1.0, 0.01]})
    return adrank.train(log[:20_000], ads=ads), log[20_000:]


def test_propensity_estimates_by_hand_and_against_the_truth(bandit):
    model, log = bandit
    result = model.what_if(log)
    (best,) = model.rank(slots=1).ads
    best_rows = log.filter(ad_id="c")
    assert result["estimates"]["self_normalised"]["clicks"] == pytest.approx(
        best_rows["click"].mean() * log.height
    )
    assert result["clicks"] == pytest.approx(
        best.ctr * log.height + (best_rows["click"] - best.ctr).sum() / 0.1
    )
    assert result["revenue"] == pytest.approx(result["clicks"] * best.price)
    assert result["effective_sample_size"] == pytest.approx(best_rows.height)
    for estimate in result["estimates"].values():
        low, high = estimate["clicks_interval"]
        assert low < 0.3 * log.height < high
        assert high - low == pytest.approx(2 * 1.96 * log.height * np.sqrt(0.21 / best_rows.height), rel=0.1)


def test_a_bid_changes_the_winner_and_an_unlogged_winner_is_unsupported(bandit):
    model, log = bandit
    assert model.what_if(log, bids={"a": 50})["clicks"] == pytest.approx(0.05 * log.height, rel=0.1)
    unlogged = model.what_if(log, bids={"e": 50})
    assert unlogged["unsupported_share"] == 1
    assert unlogged["estimates"]["self_normalised"]["clicks"] is None
    assert model.what_if(log, floor=2)["revenue"] == 0


def test_bad_input_is_named(bandit):
    model, log = bandit
    with pytest.raises(adrank.InputError, match="'zz'"):
        model.what_if(log, bids={"zz": 1})
    with pytest.raises(adrank.InputError, match="propensity that is 0"):
        model.what_if(log.with_columns(propensity=0.0))

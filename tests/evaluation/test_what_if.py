import numpy as np
import polars as pl
import pytest

import adrank
from adrank.simulate.market import SITE_FALLS
from adrank.simulate.wording import SITES


def true_worth(model, log, floor):
    """Expected clicks and revenue when `rank` is given each request's logged ads."""
    total = np.zeros(2)
    for rows in log.partition_by("request_id"):
        asked, true_q = rows.row(0, named=True), dict(rows.select("ad_id", "true_q").rows())
        request = {name: asked[name] for name in ("query", "user_id", "site")} | {
            "page": {"id": asked["page_id"]}
        }
        for ad in model.rank(request, candidates=list(true_q), slots=len(true_q), floor=floor).ads:
            total += (
                true_q[ad.ad_id]
                * ad.position ** -SITE_FALLS[SITES.index(asked["site"])]
                * np.array([1, ad.price])
            )
    return total


def test_the_position_model_against_the_simulators_truth(model, split):
    result = model.what_if(split[1], floor=0.5)
    assert result["method"] == "position_model" and "no propensities" in result["notes"][0]
    assert 0 < result["unsupported_share"] < 1
    for estimate, floor in ((result, 0.5), (result["current"], 0.01)):
        for name, truth in zip(("clicks", "revenue"), true_worth(model, split[1], floor), strict=True):
            assert estimate[name] == pytest.approx(truth, rel=0.15)
    assert result["change"]["clicks_interval"][1] < 0


@pytest.fixture(scope="module")
def bandit():
    """One slot, filled at random with unequal odds. The best ad by bid x rate is c."""
    rng = np.random.default_rng(0)
    rates, odds = np.array([0.05, 0.1, 0.3, 0.2]), np.array([0.4, 0.3, 0.1, 0.2])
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
    result, (best,) = model.what_if(log), model.rank(slots=1).ads
    own = log.filter(ad_id="c")
    assert result["estimates"]["self_normalised"]["clicks"] == pytest.approx(own["click"].mean() * log.height)
    assert result["clicks"] == pytest.approx(best.ctr * log.height + (own["click"] - best.ctr).sum() / 0.1)
    assert result["revenue"] == pytest.approx(result["clicks"] * best.price)
    assert result["effective_sample_size"] == pytest.approx(own.height)
    for estimate in result["estimates"].values():
        low, high = estimate["clicks_interval"]
        assert low < 0.3 * log.height < high
        assert high - low == pytest.approx(2 * 1.96 * log.height * np.sqrt(0.21 / own.height), rel=0.1)


def test_a_bid_changes_the_winner_and_an_unlogged_winner_is_unsupported(bandit):
    model, log = bandit
    assert model.what_if(log, bids={"a": 50})["clicks"] == pytest.approx(0.05 * log.height, rel=0.1)
    unlogged = model.what_if(log, bids={"e": 50})
    assert (unlogged["unsupported_share"], unlogged["estimates"]["self_normalised"]["clicks"]) == (1, None)
    assert model.what_if(log, floor=2)["revenue"] == 0


def test_bad_input_is_named(bandit):
    model, log = bandit
    with pytest.raises(adrank.InputError, match="'zz'"):
        model.what_if(log, bids={"zz": 1})
    with pytest.raises(adrank.InputError, match="propensity that is 0"):
        model.what_if(log.with_columns(propensity=0.0))

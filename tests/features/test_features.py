import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import adrank
from adrank.core.keys import key_of
from adrank.io.schema import ReadOptions
from adrank.training import folds
from adrank.training.fitting import TrainingSplits
from adrank.training.preparation import prepare
from adrank.training.sources import Sources


def dense_columns(log, tables):
    prepared = prepare(Sources(log, **tables), ReadOptions())
    examples = TrainingSplits.from_data(prepared, extended=True, folds=8).for_refit
    columns = np.hstack([piece.dense[:-1] for piece in examples.pieces])
    rows = next(prepared.stream.logs.shards()).source_rows.argsort()
    return pl.DataFrame(columns.T[rows], list(examples.features.kinds), orient="row")


@pytest.mark.parametrize("timed", [True, False])
def test_flipping_a_requests_labels_leaves_its_features_unchanged(market, tables, timed):
    log = market.log.head(20_000).drop([] if timed else ["time"])
    in_request = log["request_id"] == log["request_id"][12_000]
    flipped = log.with_columns(click=pl.when(in_request).then(1 - pl.col("click")).otherwise("click"))
    before = dense_columns(log, tables)
    after = dense_columns(flipped, tables)
    of_combinations = pl.selectors.starts_with("odds of", "share of")
    assert (
        before.filter(in_request).drop(of_combinations).equals(after.filter(in_request).drop(of_combinations))
    )
    # A label moves the overall rates that odds are measured against a little, and its own cell's odds a lot.
    in_both = [name for name in before.select(of_combinations).columns if name in after]
    assert in_both
    assert np.allclose(before.filter(in_request)[in_both], after.filter(in_request)[in_both], atol=0.01)
    assert not before.filter(~in_request).equals(after.filter(~in_request))
    assert before.filter(in_request)["click rate of advertiser"].abs().min() > 0


def test_a_statistic_by_hand(monkeypatch):
    monkeypatch.setattr(folds, "MIN_CLICKS_IN_TIME", 0)
    # Each day ad a gets 3 clicks in 10 and ad b gets 1.
    rows = [
        (f"2026-01-{day:02}", ad, 10, clicks) for day in range(1, 11) for ad, clicks in (("a", 3), ("b", 1))
    ]
    log = pl.DataFrame(rows, ["time", "ad_id", "impressions", "click"], orient="row")
    rates = np.exp(dense_columns(log, {})["click rate of ad"].to_numpy())
    assert rates[:2].tolist() == [1, 1]
    assert rates[-2:] == pytest.approx([(27 + 4) / (18 + 4), (9 + 4) / (18 + 4)], rel=0.04)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("method", ["pairwise", "baseline"])
def test_the_statistic_keeps_a_positive_weight_beside_id_features(planted, timed, method):
    predictor = adrank.train(planted(ads=300, timed=timed)[0], method=method).artifact.predictor
    assert predictor.scorers[0].dense[list(predictor.features.kinds).index("click rate of ad")] > 0.05


@pytest.mark.parametrize("method", ["pairwise", "auto"])
def test_position_is_held_apart_when_better_ads_are_shown_first(planted, method):
    log, rates = planted(requests=40_000, noise=0.5, scale=0.5)
    naive = log.group_by("position").agg(pl.col("click").mean()).sort("position")["click"]
    assert naive[3] / naive[0] < 0.2
    model = adrank.train(log, method=method)
    placements = pl.DataFrame({"ad_id": np.arange(60).repeat(4), "position": np.tile([1, 2, 3, 4], 60)})
    predicted = model.predict(placements)
    ctr = predicted["ctr"].to_numpy().reshape(60, 4)
    score = predicted["score"].to_numpy().reshape(60, 4)
    assert np.ptp(score, axis=1).max() == 0
    assert (ctr / ctr[:, :1]).mean(axis=0) == pytest.approx([1, 0.707, 0.577, 0.5], abs=0.08)
    assert np.polyfit(np.log(rates), np.log(expit(score[:, 0])), 1)[0] == pytest.approx(1, abs=0.15)


def two_kinds(column, rng):
    """Viewers and ads are for cats or for dogs, and a match is clicked four times as often."""
    viewer = rng.integers(400, size=16_000)
    ad = rng.integers(200, size=16_000)
    kinds = np.array(["cats", "dogs"])
    click = rng.random(len(ad)) < np.where(viewer % 2 == ad % 2, 0.4, 0.1)
    log = pl.DataFrame({column: viewer, "ad_id": ad, "click": click})
    ad_kinds = np.resize(kinds, 200)
    ads = pl.DataFrame({"ad_id": range(200), "title": ad_kinds, "categories": ad_kinds})
    return log, ads


@pytest.mark.parametrize(
    "signal", ["interests", "gender", "page text", "page categories", "history", "context"]
)
def test_a_planted_match_is_learned_and_carries_over_to_new_ads(signal):
    columns = {"page text": "page_id", "page categories": "page_id", "context": "device"}
    column = columns.get(signal, "user_id")
    log, ads = two_kinds(column, np.random.default_rng(0))
    kinds = np.resize(["cats", "dogs"], 400)
    viewers = {column: range(400)}
    inputs = {
        "interests": {"users": pl.DataFrame(viewers | {"interests": kinds})},
        "gender": {"users": pl.DataFrame(viewers | {"gender": np.resize(["f", "m"], 400)})},
        "page text": {"pages": pl.DataFrame(viewers | {"text": np.char.add("All about ", kinds)})},
        "page categories": {"pages": pl.DataFrame(viewers | {"categories": kinds})},
        "history": {},
        "context": {"features": ["device"]},
    }[signal]
    if signal == "context":
        log = log.with_columns(pl.col(column) % 2)
    model = adrank.train(log, ads=ads, method="auto" if signal == "history" else "baseline", **inputs)
    new = pl.DataFrame({"ad_id": ["x", "y"], "title": ["cats", "dogs"], "categories": ["cats", "dogs"]})
    ctr = model.predict(pl.DataFrame({column: [0, 0, 1, 1], "ad_id": ["x", "y"] * 2}), ads=new)["ctr"]
    assert ctr[0] > 1.7 * ctr[1]
    assert ctr[3] > 1.7 * ctr[2]


def test_the_cheapest_of_a_list_changes_the_ctr_and_not_the_score():
    rng = np.random.default_rng(0)
    price = rng.uniform(1, 100, 300)
    shown = rng.random((8000, 300)).argsort(axis=1)[:, :3]
    cheapest = price[shown] == price[shown].min(axis=1, keepdims=True)
    click = rng.random(shown.shape) < np.where(cheapest, 0.4, 0.1)
    log = pl.DataFrame(
        {"request_id": np.arange(8000).repeat(3), "ad_id": shown.ravel(), "click": click.ravel()}
    )
    model = adrank.train(log, ads=pl.DataFrame({"ad_id": range(300), "price": price}))
    by_price = price.argsort()[[150, 10, 20, 150, 280, 290]]
    rows = model.predict(pl.DataFrame({"request_id": [1, 1, 1, 2, 2, 2], "ad_id": by_price}))
    assert rows["score"][0] == rows["score"][3]
    assert rows["ctr"][[0, 3]].to_list() == pytest.approx([0.1, 0.4], abs=0.05)


def test_a_new_user_is_not_an_anonymous_one():
    rng = np.random.default_rng(0)
    known = np.arange(20_000) % 2 == 0
    log = pl.DataFrame({"ad_id": 1, "user_id": np.where(known, np.arange(20_000).astype(str), "")})
    model = adrank.train(log.with_columns(click=rng.random(20_000) < np.where(known, 0.3, 0.1)))
    assert model.rank(user_id="new").ads[0].ctr == pytest.approx(0.3, abs=0.02)
    assert model.rank(user_id=None).ads[0].ctr == pytest.approx(0.1, abs=0.02)


def test_keys_never_change():
    assert key_of("adrank") == 807548104931937076

"""Training finds the combinations of columns that matter, from a planted truth."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import adrank
from adrank.io.clicklog import spool, stream
from adrank.metrics.clicks import log_losses

COLUMNS = [f"c{number}" for number in range(8)]


def planted_log(rows, seed, sign=1, prefix="v"):
    """Returns a log in which only the pair of c3 and c7 matters, and neither does alone."""
    rng = np.random.default_rng(seed)
    values = rng.integers(20, size=(len(COLUMNS), rows))
    effects = np.random.default_rng(0).normal(0, 1.5, (20, 20))
    effects -= effects.mean(axis=0) + effects.mean(axis=1, keepdims=True)
    rate = expit(-1.5 + sign * effects[values[3], values[7]])
    log = pl.DataFrame(dict(zip(COLUMNS, values, strict=True))).select(
        (prefix + pl.all().cast(pl.String)).name.keep()
    )
    return log.with_columns(ad_id=rng.integers(30, size=rows), click=rng.random(rows) < rate, true_ctr=rate)


def regret(model, log):
    """Returns the model's log loss over that of the true rates."""
    truth = log["true_ctr"].to_numpy()
    return (log_losses(truth, model.predict(log)["ctr"].to_numpy()) - log_losses(truth, truth)).mean()


@pytest.fixture(scope="module")
def trained():
    return adrank.train(planted_log(40_000, seed=1).drop("true_ctr"), features=COLUMNS)


def test_a_pair_without_main_effects_is_found(trained):
    test = planted_log(10_000, seed=2)
    assert regret(trained, test) < 0.015
    assert regret(adrank.train(planted_log(40_000, seed=1), features=COLUMNS, method="baseline"), test) > 0.1


def test_a_decision_has_the_rate_that_predict_gives(trained, tmp_path):
    trained.save(tmp_path / "m")
    row = planted_log(1, seed=3)
    request = {"candidates": [row["ad_id"][0]], "context": row.select(COLUMNS).row(0, named=True)}
    (ad,) = adrank.load(tmp_path / "m").rank(request, explain=True).ads
    assert ad.score == pytest.approx(trained.predict(row)["score"][0])
    assert "odds of context c3 x context c7" in [feature["name"] for feature in ad.explanation["features"]]


def test_an_update_counts_cells_of_values_that_are_new(trained):
    test = planted_log(10_000, seed=5, sign=-1, prefix="new")
    updated = adrank.train(planted_log(40_000, seed=4, sign=-1, prefix="new").drop("true_ctr"), start=trained)
    assert regret(updated, test) < regret(trained, test) / 3


def test_the_pair_is_learned_from_the_sample_of_a_long_log(monkeypatch):
    monkeypatch.setattr(spool, "SHARD_ROWS", 20_000)
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 40_000)
    model = adrank.train(planted_log(60_000, seed=6).drop("true_ctr"), features=COLUMNS)
    assert regret(model, planted_log(10_000, seed=2)) < 0.015


def test_a_column_named_like_an_id_gets_features_of_its_own():
    log = planted_log(10_000, seed=7).select("ad_id", "click", page_id="c3", page="c3", other="c7")
    group = adrank.train(log, features=["page", "other"]).artifact.predictor.features.combinations
    offsets, _ = group.members
    assert len(group.columns) == 2 * (len(offsets) - 1)

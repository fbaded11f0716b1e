"""The metrics against sums by hand, scikit-learn and theory."""

from math import log

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import adrank
from adrank.metrics.bootstrap import ratio_interval, resampled_sums


def test_micro_metrics_by_hand():
    rows = [
        ("r1", "a", 1, 0.2),
        ("r1", "b", 0, 0.2),
        ("r1", "c", 0, 0.1),
        ("r2", "a", 0, 0.5),
        ("r2", "b", 0, 0.1),
        ("r3", "a", 1, 0.3),
        ("r3", "b", 1, 0.1),
    ]
    result = adrank.evaluate(pl.DataFrame(rows, ["request_id", "ad_id", "click", "ctr"], orient="row"))
    assert result["micro_auc"] == 0.75
    assert result["all_clicked_requests"] == 1
    assert result["micro_mse"] == pytest.approx(((0.36 + 0.16 + 0.04) / 3 + (0.25**2 + 0.75**2) / 2) / 2)
    assert result["micro_log_loss"] == pytest.approx((-log(0.4 * 0.6 * 0.8) / 3 - log(0.75 * 0.25) / 2) / 2)
    assert result["calibration"] == pytest.approx(1.5 / 3)


def test_counted_rows_measure_as_scikit_learn_measures_single_ones():
    rng = np.random.default_rng(0)
    ctr = rng.integers(1, 9, 200) / 20
    impressions = rng.integers(1, 30, 200)
    clicks = rng.binomial(impressions, ctr)
    counted = pl.DataFrame({"ad_id": range(200), "impressions": impressions, "clicks": clicks, "CTR": ctr})
    result = adrank.evaluate(counted)

    labels = np.concatenate([np.arange(impressions[row]) < clicks[row] for row in range(200)])
    predicted = ctr.repeat(impressions)
    entropy = log_loss(labels, np.full(len(labels), labels.mean()))
    assert result["auc"] == pytest.approx(roc_auc_score(labels, predicted))
    assert result["log_loss"] == pytest.approx(log_loss(labels, predicted))
    assert result["normalized_entropy"] == pytest.approx(log_loss(labels, predicted) / entropy)
    assert result["micro_auc"] is None


@pytest.mark.parametrize(("ctr", "message"), [(1.5, "not a probability"), (None, "ctr is empty")])
def test_a_wrong_prediction_is_an_error(ctr, message):
    with pytest.raises(adrank.InputError, match=message):
        adrank.evaluate(pl.DataFrame({"ad_id": ["a", "b"], "click": [0, 1], "ctr": [0.1, ctr]}))


@pytest.mark.parametrize("units", [500, 50_000])
def test_the_bootstrap_is_paired_and_as_wide_as_theory_says(units):
    rng = np.random.default_rng(1)
    base = rng.exponential(10, units)
    low, high = ratio_interval(*resampled_sums(np.array([base + rng.normal(size=units), base])))
    assert high - low == pytest.approx(2 * 1.96 / 10 / np.sqrt(units), rel=0.15)

"""Our own prediction from trees, against LightGBM's."""

import lightgbm
import numpy as np
import pytest

from adrank.learn.forest import LEAVES, Trees


@pytest.fixture(scope="module")
def grown():
    """Returns a LightGBM model, and awkward rows to predict."""
    rng = np.random.default_rng(0)

    def rows(count, gaps):
        X = np.column_stack([rng.normal(size=(count, 3)), rng.integers(40, size=count)]).astype(np.float32)
        X[:, 2] = X[:, 2].round()
        for column in gaps:
            X[rng.random(count) < 0.15, column] = np.nan
        return X

    X = rows(6000, gaps=[0, 3])
    y = np.nan_to_num(X[:, 0], nan=2) + X[:, 1] * X[:, 2] + (X[:, 3] % 3 == 0) + rng.normal(size=len(X)) > 0.5
    settings = {"objective": "binary", "num_leaves": LEAVES, "verbosity": -1, "min_data_per_group": 20}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y, categorical_feature=[3]), 30)
    # Gaps where training had none, categories that it never met, and the thresholds themselves.
    unseen = rows(1500, gaps=range(4))
    unseen[:50, 3] = rng.integers(40, 200, 50)
    splits = booster.trees_to_dataframe().query("split_feature == 'Column_1'")
    thresholds = splits["threshold"].to_numpy(float)
    unseen[50 : 50 + len(thresholds), 1] = thresholds
    return booster, unseen


def test_the_kernel_predicts_as_lightgbm_does(grown):
    booster, X = grown
    trees = Trees.from_lightgbm(booster.dump_model())
    _, rules, _ = trees.forest.splits.T
    assert set(rules) == {0, 1, 2}
    expected = booster.predict(X, raw_score=True)
    assert trees.predict(np.ascontiguousarray(X.T)) == pytest.approx(expected, abs=1e-9)


def test_contributions_add_up_to_the_prediction_less_a_constant(grown):
    booster, X = grown
    contributions = Trees.from_lightgbm(booster.dump_model()).contributions(np.ascontiguousarray(X[:40].T))
    assert np.ptp(booster.predict(X[:40], raw_score=True) - contributions.sum(axis=0)) < 1e-5

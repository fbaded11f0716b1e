"""The solver against plain optimisers, and its derivatives against finite differences."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.datasets import load_svmlight_file
from sklearn.svm import LinearSVC

from adrank import InputError, PairwiseRanker
from adrank.core.ragged import INDEX, Sparse, offsets_of
from adrank.learn.design import Design, Shard
from adrank.learn.losses import LOGISTIC, SMOOTH_HINGE, SQUARED_HINGE, Loss
from adrank.learn.objective import Objective


def problem(rows=600, seed=0):
    """Returns features, grades from 0 to 2, and groups of about eight rows."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 5)).astype(np.float32)
    grades = np.digitize(X @ rng.normal(size=5) + rng.normal(size=rows), [0.5, 2])
    groups = rng.integers(rows // 8, size=rows)
    return X, grades, groups


def pair_differences(X, y, groups):
    above, below = np.nonzero((y[:, None] > y) & (groups[:, None] == groups))
    return X[above].astype(float) - X[below]


def liblinear_weights(differences, C):
    signs = np.resize([1, -1], len(differences))
    svm = LinearSVC(C=C, fit_intercept=False, dual=False, tol=1e-10, max_iter=10_000)
    return svm.fit(differences * signs[:, None], signs).coef_[0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_weights_are_liblinears_on_explicit_pairs(form):
    X, y, groups = problem()
    expected = liblinear_weights(pair_differences(X, y, groups), 0.1)
    assert PairwiseRanker(C=0.1).fit(form(X), y, groups).coef_ == pytest.approx(expected, abs=1e-5)


def test_weights_on_letor(public_data):
    X, y, groups = load_svmlight_file(str(public_data / "letor" / "mq2008.txt"), query_id=True)
    expected = liblinear_weights(pair_differences(X.toarray(), y, groups), 0.003)
    assert PairwiseRanker(C=0.003).fit(X, y, groups).coef_ == pytest.approx(expected, abs=1e-5)


def test_item_features_come_after_the_row_features():
    X, y, groups = problem()
    item_features = sparse.random_array((30, 12), density=0.2, rng=1, format="csr", dtype=np.float32)
    items = np.random.default_rng(2).integers(30, size=len(y))
    joined = np.hstack([X, item_features.toarray()[items]])
    expected = liblinear_weights(pair_differences(joined, y, groups), 0.1)
    ranker = PairwiseRanker(C=0.1).fit(X, y, groups.astype(str), items, item_features)
    assert ranker.coef_ == pytest.approx(expected, abs=1e-5)
    assert ranker.predict(X, items, item_features) == pytest.approx(joined @ ranker.coef_)


@pytest.mark.parametrize(
    ("loss", "cost"),
    [
        ("logistic", lambda z: np.logaddexp(0, -z)),
        ("smooth_hinge", lambda z: np.where(z < 0, 0.5 - z, np.maximum(1 - z, 0) ** 2 / 2)),
    ],
)
def test_other_pairwise_losses_reach_a_plain_optimisers_answer(loss, cost):
    X, y, groups = problem()
    differences = pair_differences(X, y, groups)
    plain = optimize.minimize(lambda w: w @ w / 2 + 0.1 * cost(differences @ w).sum(), np.zeros(5), tol=1e-9)
    assert PairwiseRanker(0.1, loss=loss).fit(X, y, groups).coef_ == pytest.approx(plain.x, abs=1e-4)


def test_threads_do_not_change_the_weights(monkeypatch):
    X, y, groups = problem(rows=120_000)
    weights = []
    for threads in "12":
        monkeypatch.setenv("ADRANK_THREADS", threads)
        weights.append(clone(PairwiseRanker(C=0.01)).fit(X, y, groups).coef_)
    assert np.array_equal(*weights)


def test_parameters_work_as_in_scikit_learn():
    ranker = PairwiseRanker(C=0.5).set_params(loss="logistic")
    assert clone(ranker).get_params() == {"C": 0.5, "loss": "logistic", "tol": None}
    assert repr(ranker) == "PairwiseRanker(C=0.5, loss='logistic')"
    with pytest.raises(ValueError, match="Invalid parameter 'alpha'"):
        ranker.set_params(alpha=1)


LOSSES = [
    Loss(pairs=SQUARED_HINGE),
    Loss(pairs=LOGISTIC),
    Loss(pairs=SMOOTH_HINGE),
    Loss(points=SQUARED_HINGE),
    Loss(points=LOGISTIC),
    Loss(softmax=True),
    Loss(points=LOGISTIC, softmax=True),
]


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
def test_derivatives_match_differences(loss):
    rng = np.random.default_rng(0)
    requests = 40
    items = 9
    width = 20
    offsets = offsets_of(rng.integers(1, 7, requests))
    rows = int(offsets[-1])

    def sparse_block(count):
        return Sparse.one_each(rng.integers(3, width, count), 0.7)

    shard = Shard(
        offsets=offsets,
        label=(rng.random(rows) < 0.3).astype(np.float32),
        weight=rng.integers(0, 4, rows).astype(np.float32),
        dense=rng.normal(size=(3, rows)).astype(np.float32),
        item=rng.integers(items, size=rows).astype(INDEX),
        by_row=sparse_block(rows),
        by_request=sparse_block(requests),
    )
    design = Design(shards=[shard], items=sparse_block(items), width=width)
    objective = Objective(design, loss, C=0.5, penalty=rng.random(width), centre=rng.normal(size=width))
    weights = rng.normal(size=width) / 3
    step = rng.normal(size=width) * 1e-6

    low, low_gradient = objective.value_and_gradient(weights - step)
    high, high_gradient = objective.value_and_gradient(weights + step)
    _, gradient = objective.value_and_gradient(weights)
    product = objective.hessian_product(step)
    assert (high - low) / 2 == pytest.approx(gradient @ step, rel=1e-5)
    assert (high_gradient - low_gradient) / 2 == pytest.approx(product, rel=1e-4, abs=1e-10)


def test_bad_input_is_named():
    X, y, groups = problem()
    with pytest.raises(InputError, match="no pair"):
        PairwiseRanker().fit(X, 0 * y, groups)
    with pytest.raises(InputError, match="groups has shape"):
        PairwiseRanker().fit(X, y, groups[1:])
    X[3, 1] = np.nan
    with pytest.raises(InputError, match="NaN"):
        PairwiseRanker().fit(X, y, groups)

"""Trains the libraries that adrank is compared with.

Each peer takes the results of `handmade.features`. It searches a few settings on the validation rows, fits
again on those and the training rows, and returns a function from a log and its features to click rates.
"""

import os
import tempfile
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from handmade import IDS, TEST, TRAINING, VALIDATION
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

CORES = len(os.sched_getaffinity(0))
MAX_ROUNDS = 1500
PATIENCE = 30
LEARNING_RATE = 0.05


class Trial(NamedTuple):
    loss: float  # on the validation rows
    settings: Any
    model: Any = None


def best_trial(trials):
    return min(trials, key=attrgetter("loss"))


def lightgbm_binary(log, X, part, objective="binary"):
    import lightgbm

    ranking = objective == "lambdarank"

    def dataset(rows, **options):
        requests = log["request_id"][rows].to_numpy()
        order = np.flatnonzero(rows)[np.argsort(requests, kind="stable")]
        return lightgbm.Dataset(
            X.iloc[order],
            log["click"].iloc[order],
            group=np.unique_counts(requests).counts if ranking else None,
            params={"feature_pre_filter": False},
            **options,
        )

    training = dataset(part == TRAINING)
    validation = dataset(part == VALIDATION, reference=training)
    trials = []
    for leaves, min_rows in product((7, 31, 127), (50, 500)):
        settings = {
            "objective": objective,
            "learning_rate": LEARNING_RATE,
            "num_leaves": leaves,
            "min_data_in_leaf": min_rows,
            "feature_fraction": 0.7,
            "lambda_l2": 10,
            "num_threads": CORES,
            "verbosity": -1,
            "eval_at": 10,
        }
        stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
        model = lightgbm.train(settings, training, MAX_ROUNDS, [validation], callbacks=[stopping])
        (score,) = model.best_score["valid_0"].values()
        trials.append(Trial(loss=-score if ranking else score, settings=settings, model=model))
    best = best_trial(trials)
    model = lightgbm.train(best.settings, dataset(part != TEST), best.model.best_iteration)
    if not ranking:
        return lambda _, X: model.predict(X)
    validation_scores = best.model.predict(X[part == VALIDATION])
    calibration = LogisticRegression().fit(validation_scores[:, None], log["click"][part == VALIDATION])
    return lambda _, X: calibration.predict_proba(model.predict(X)[:, None])[:, 1]


def lightgbm_lambdarank(log, X, part):
    return lightgbm_binary(log, X, part, "lambdarank")


def xgboost(log, X, part):
    import xgboost

    def matrix(rows, **options):
        return xgboost.QuantileDMatrix(X[rows], log["click"][rows], enable_categorical=True, **options)

    training = matrix(part == TRAINING)
    validation = matrix(part == VALIDATION, ref=training)
    trials = []
    for depth, min_weight in product((3, 5, 7), (5, 50)):
        settings = {
            "objective": "binary:logistic",
            "eta": LEARNING_RATE,
            "max_depth": depth,
            "min_child_weight": min_weight,
            "colsample_bytree": 0.7,
            "lambda": 10,
            "nthread": CORES,
        }
        model = xgboost.train(
            settings,
            training,
            MAX_ROUNDS,
            evals=[(validation, "validation")],
            early_stopping_rounds=PATIENCE,
            verbose_eval=False,
        )
        trials.append(Trial(loss=model.best_score, settings=settings, model=model))
    best = best_trial(trials)
    model = xgboost.train(best.settings, matrix(part != TEST), best.model.best_iteration + 1)
    return lambda _, X: model.inplace_predict(X)


def catboost(log, X, part):
    from catboost import CatBoostClassifier, Pool

    def pool(X, clicks=None):
        return Pool(X, clicks, cat_features=list(X.select_dtypes("category")))

    def labelled_pool(rows):
        return pool(X[rows], log["click"][rows])

    training = labelled_pool(part == TRAINING)
    validation = labelled_pool(part == VALIDATION)
    trials = []
    for depth in (4, 6, 8):
        settings = {
            "depth": depth,
            "learning_rate": 2 * LEARNING_RATE,
            "one_hot_max_size": 64,
            "l2_leaf_reg": 10,
            "thread_count": CORES,
            "verbose": False,
            "allow_writing_files": False,
        }
        model = CatBoostClassifier(MAX_ROUNDS, **settings)
        model.fit(training, eval_set=validation, early_stopping_rounds=PATIENCE)
        trials.append(Trial(loss=model.best_score_["validation"]["Logloss"], settings=settings, model=model))
    best = best_trial(trials)
    model = CatBoostClassifier(best.model.best_iteration_ + 1, **best.settings)
    model.fit(labelled_pool(part != TEST))
    return lambda _, X: model.predict_proba(pool(X))[:, 1]


def vowpal_namespace(column):
    """Returns "a" for the ad's columns, "r" for the request's, and "n" for those that are not crossed."""
    if column in ("query", "site", "gender", "page_category"):
        return "r"
    if column in ("user_id", "page_id"):
        return "n"
    return "a"


def vowpal_wabbit(log, X, part):
    """Learns from ids and their crosses, the click rates' logarithms, and other numbers in quantile bins."""
    from vowpalwabbit import Workspace

    rates = [name for name in X if name.startswith("rate_")]
    binned = [name for name in X.select_dtypes("number") if name not in rates]
    edges = {name: np.unique(np.nanquantile(X[name][part != TEST], np.linspace(0, 1, 13))) for name in binned}
    folder = tempfile.TemporaryDirectory()

    def as_text(values):
        return pl.Series(values).cast(pl.String)

    def write(name, log, X):
        namespaces = {"a": [], "r": [], "n": []}
        for column in dict.fromkeys([*IDS, *X.select_dtypes("category")]):
            if column in log:
                namespaces[vowpal_namespace(column)].append(f"{column}=" + as_text(log[column].to_numpy()))
        for column in binned:
            namespaces["n"].append(f"{column}=" + as_text(np.searchsorted(edges[column], X[column])))
        for column in rates:
            namespaces["n"].append(f"{column}:" + as_text(np.log(X[column].to_numpy()).round(3)))
        cells = [as_text(2 * log["click"].to_numpy() - 1)]
        for namespace, columns in namespaces.items():
            cells += [pl.lit(f"|{namespace}"), *columns]
        lines = pl.select(pl.concat_str(cells, separator=" "))
        lines.write_csv(f"{folder.name}/{name}", include_header=False, quote_style="never")

    def run(data, options):
        workspace = Workspace(f"-d {folder.name}/{data} --quiet {options}")
        workspace.finish()

    def fit(data, settings):
        run(data, f"--loss_function logistic --link logistic -b 22 {settings} -f {folder.name}/model")

    def predict(log, X):
        write("rows", log, X)
        run("rows", f"-t -i {folder.name}/model -p {folder.name}/predictions")
        return np.loadtxt(f"{folder.name}/predictions")

    rows = np.flatnonzero(part != TEST)
    if "time" not in log:
        rows = np.random.default_rng(0).permutation(rows)
    training_rows = rows[part[rows] == TRAINING]
    write("training", log.iloc[training_rows], X.iloc[training_rows])
    write("all", log.iloc[rows], X.iloc[rows])
    trials = []
    for learning_rate, crosses in product((0.03, 0.1, 0.3, 1), ("", "-q ar")):
        settings = f"-l {learning_rate} {crosses}"
        fit("training", settings)
        ctr = predict(log[part == VALIDATION], X[part == VALIDATION])
        trials.append(Trial(loss=log_loss(log["click"][part == VALIDATION], ctr), settings=settings))
    fit("all", best_trial(trials).settings)
    return predict


PEERS = {
    "LightGBM": lightgbm_binary,
    "LightGBM lambdarank": lightgbm_lambdarank,
    "XGBoost": xgboost,
    "CatBoost": catboost,
    "Vowpal Wabbit": vowpal_wabbit,
}

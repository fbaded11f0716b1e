"""The peers. Each searches a few settings on validation data, refits on all, and returns a predictor."""

import os

import numpy as np
from handmade import IDS
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

CORES = len(os.sched_getaffinity(0))
ROUNDS, PATIENCE, RATE = 1500, 30, 0.05


def lightgbm_binary(log, X, part, objective="binary"):
    import lightgbm

    def dataset(rows, **options):
        group = (
            np.unique(log["request_id"][rows], return_counts=True)[1] if objective == "lambdarank" else None
        )
        order = np.flatnonzero(rows)[np.argsort(log["request_id"][rows].to_numpy(), kind="stable")]
        return lightgbm.Dataset(
            X.iloc[order],
            log["click"].iloc[order],
            group=group,
            params={"feature_pre_filter": False},
            **options,
        )

    training = dataset(part == 0)
    validation, tried = dataset(part == 1, reference=training), []
    for leaves in (7, 31, 127):
        for least in (50, 500):
            settings = {
                "objective": objective,
                "learning_rate": RATE,
                "num_leaves": leaves,
                "min_data_in_leaf": least,
            }
            settings |= {
                "feature_fraction": 0.7,
                "lambda_l2": 10,
                "num_threads": CORES,
                "verbosity": -1,
                "eval_at": 10,
            }
            stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
            model = lightgbm.train(settings, training, ROUNDS, [validation], callbacks=[stopping])
            (score,) = model.best_score["valid_0"].values()
            tried.append((-score if objective == "lambdarank" else score, len(tried), settings, model))
    _, _, settings, chosen = min(tried)
    model = lightgbm.train(settings, dataset(part < 2), chosen.best_iteration)
    if objective == "binary":
        return lambda _, X: model.predict(X)
    level = LogisticRegression().fit(chosen.predict(X[part == 1])[:, None], log["click"][part == 1])
    return lambda _, X: level.predict_proba(model.predict(X)[:, None])[:, 1]


def lightgbm_lambdarank(log, X, part):
    return lightgbm_binary(log, X, part, "lambdarank")


def xgboost(log, X, part):
    import xgboost

    def matrix(rows, **options):
        return xgboost.QuantileDMatrix(X[rows], log["click"][rows], enable_categorical=True, **options)

    training = matrix(part == 0)
    validation, tried = [(matrix(part == 1, ref=training), "validation")], []
    for depth in (3, 5, 7):
        for least in (5, 50):
            settings = {
                "objective": "binary:logistic",
                "eta": RATE,
                "max_depth": depth,
                "min_child_weight": least,
            }
            settings |= {"colsample_bytree": 0.7, "lambda": 10, "nthread": CORES}
            model = xgboost.train(
                settings,
                training,
                ROUNDS,
                evals=validation,
                early_stopping_rounds=PATIENCE,
                verbose_eval=False,
            )
            tried.append((model.best_score, len(tried), settings, model.best_iteration + 1))
    _, _, settings, rounds = min(tried)
    model = xgboost.train(settings, matrix(part < 2), rounds)
    return lambda _, X: model.inplace_predict(X)


def catboost(log, X, part):
    from catboost import CatBoostClassifier, Pool

    def pool(X, clicks=None):
        return Pool(X, clicks, cat_features=list(X.select_dtypes("category")))

    training, validation = (pool(X[part == number], log["click"][part == number]) for number in (0, 1))
    common = {"learning_rate": 2 * RATE, "one_hot_max_size": 64, "thread_count": CORES, "verbose": False}
    common, tried = common | {"l2_leaf_reg": 10, "allow_writing_files": False}, []
    for depth in (4, 6, 8):
        model = CatBoostClassifier(ROUNDS, depth=depth, **common)
        model.fit(training, eval_set=validation, early_stopping_rounds=PATIENCE)
        tried.append((model.best_score_["validation"]["Logloss"], depth, model.best_iteration_ + 1))
    _, depth, rounds = min(tried)
    model = CatBoostClassifier(rounds, depth=depth, **common).fit(pool(X[part < 2], log["click"][part < 2]))
    return lambda _, X: model.predict_proba(pool(X))[:, 1]


def vowpal_wabbit(log, X, part):
    """Ids and their crosses, the click rates' logarithms, and other numbers in quantile bins."""
    import tempfile

    import polars as pl
    from vowpalwabbit import Workspace

    rates = [name for name in X if name.startswith("rate_")]
    binned = [name for name in X.select_dtypes("number") if name not in rates]
    edges = {name: np.unique(np.nanquantile(X[name][part < 2], np.linspace(0, 1, 13))) for name in binned}
    folder = tempfile.TemporaryDirectory()

    def write(name, log, X):
        spaces = {"a": [], "r": [], "n": []}
        for column in dict.fromkeys([*IDS, *X.select_dtypes("category")]):
            if column in log:
                space = (
                    "r"
                    if column in ("query", "site", "gender", "page_category")
                    else "n"
                    if column in ("user_id", "page_id")
                    else "a"
                )
                spaces[space].append(f"{column}=" + pl.Series(log[column].to_numpy()).cast(pl.String))
        for column in binned:
            spaces["n"].append(
                f"{column}=" + pl.Series(np.searchsorted(edges[column], X[column])).cast(pl.String)
            )
        spaces["n"] += [
            f"{column}:" + pl.Series(np.log(X[column].to_numpy()).round(3)).cast(pl.String)
            for column in rates
        ]
        cells = [pl.Series(2 * log["click"].to_numpy() - 1).cast(pl.String)]
        for space, columns in spaces.items():
            cells += [pl.lit(f"|{space}"), *columns]
        lines = pl.select(pl.concat_str(cells, separator=" "))
        lines.write_csv(f"{folder.name}/{name}", include_header=False, quote_style="never")

    def run(data, options):
        workspace = Workspace(f"-d {folder.name}/{data} --quiet {options}")
        workspace.finish()

    def fit(data, settings):
        run(data, f"--loss_function logistic --link logistic -b 22 {settings} -f {folder.name}/model")

    def predict(log, X):
        write("asked", log, X)
        run("asked", f"-t -i {folder.name}/model -p {folder.name}/answers")
        return np.loadtxt(f"{folder.name}/answers")

    rows = np.flatnonzero(part < 2)
    rows = rows if "time" in log else np.random.default_rng(0).permutation(rows)
    for name, chosen in (("training", rows[part[rows] == 0]), ("all", rows)):
        write(name, log.iloc[chosen], X.iloc[chosen])
    tried = []
    for settings in (f"-l {rate} {crosses}" for rate in (0.03, 0.1, 0.3, 1) for crosses in ("", "-q ar")):
        fit("training", settings)
        tried.append((log_loss(log["click"][part == 1], predict(log[part == 1], X[part == 1])), settings))
    fit("all", min(tried)[1])
    return predict


PEERS = {
    "LightGBM": lightgbm_binary,
    "LightGBM lambdarank": lightgbm_lambdarank,
    "XGBoost": xgboost,
    "CatBoost": catboost,
    "Vowpal Wabbit": vowpal_wabbit,
}

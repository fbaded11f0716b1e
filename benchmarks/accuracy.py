"""Measures adrank's methods and the peers on held-out rows: accuracy, calibration, time and revenue."""

import argparse
import tempfile
import time
from typing import NamedTuple

import datasets
import handmade
import numpy as np
import polars as pl
from peers import PEERS
from scipy.stats import spearmanr

import adrank
from adrank.core.batch import Batch
from adrank.core.keys import keys_of
from adrank.core.ragged import offsets_of
from adrank.decision.auction import run_auctions
from adrank.decision.bid import Bidders
from adrank.metrics.clicks import MICRO_AUC, log_losses, micro_by_request, sigmoid
from adrank.simulate.market import SITE_FALLS
from adrank.simulate.wording import SITES
from adrank.training.methods import METHODS

LOSSES_AND_AUCS = ["micro_auc", "micro_mse", "micro_log_loss", "auc", "log_loss"]
METRICS = [*LOSSES_AND_AUCS, "calibration"]
SLOTS = 3
FLOOR = 10_000
PLAIN_CATBOOST = ["CatBoost, default", "CatBoost, stopped early"]
NO_FEATURES = ("request_id", "time", "click", "true_ctr", "true_q")


class Predictions(NamedTuple):
    seconds: float  # from files to a model
    ctr: np.ndarray  # of each test row, where it was shown
    top_ctr: np.ndarray  # of each test row, at position 1


def predict_with_adrank(method, files, features, folder):
    start = time.perf_counter()
    tables = {name: files[name] for name in ("ads", "users", "pages") if name in files}
    model = adrank.train(files["train"], method=method, features=features, **tables)
    model.save(f"{folder}/model.adrank")
    seconds = time.perf_counter() - start
    rows = model.predict(files["test"])
    return Predictions(seconds=seconds, ctr=rows["ctr"].to_numpy(), top_ctr=sigmoid(rows["score"].to_numpy()))


def predict_with_peer(name, files):
    start = time.perf_counter()
    log, X, part = handmade.features(files)
    predict = PEERS[name](log, X, part)
    seconds = time.perf_counter() - start
    log = log[part == handmade.TEST]
    X = X[part == handmade.TEST]
    on_top = X.assign(position=np.float32(1)) if "position" in X else X
    return Predictions(
        seconds=seconds,
        ctr=predict(log, X).astype(float),
        top_ctr=predict(log, on_top).astype(float),
    )


def predict_with_plain_catboost(name, files):
    """CatBoost takes the log's own columns as categories, with its defaults or with early stopping."""
    from catboost import CatBoostClassifier

    start = time.perf_counter()
    train, test = (pl.read_parquet(files[part]) for part in ("train", "test"))
    columns = [column for column in train.columns if column not in NO_FEATURES]
    categories = [column for column in columns if train[column].dtype == pl.String]

    def table(log):
        return log.select(columns).with_columns(pl.col(categories).fill_null("")).to_pandas()

    model = CatBoostClassifier(verbose=False, allow_writing_files=False, cat_features=categories)
    if name == "CatBoost, stopped early":
        cut = train.height * 3 // 4
        validation = (table(train[cut:]), train["click"][cut:].to_numpy())
        model.fit(
            table(train[:cut]), train["click"][:cut].to_numpy(), eval_set=validation, early_stopping_rounds=50
        )
        model = CatBoostClassifier(model.tree_count_, model.learning_rate_, **model.get_params())
    model.fit(table(train), train["click"].to_numpy())
    seconds = time.perf_counter() - start
    ctr = model.predict_proba(table(test))[:, 1]
    return Predictions(seconds=seconds, ctr=ctr, top_ctr=ctr)


def by_request(test, ctr):
    """Returns each request's log loss, scaled so that the mean is that over rows, and its microAUC."""
    requests = (
        test["request_id"].rank("dense").to_numpy() - 1 if "request_id" in test else np.arange(test.height)
    )
    order = np.argsort(requests, kind="stable")
    label = test["click"].to_numpy().astype(np.float32)
    batch = Batch.from_columns(offsets_of(np.bincount(requests)), label=label[order])
    losses = np.bincount(requests, log_losses(label, ctr)) * batch.requests / test.height
    return {"log_loss": losses, "micro_auc": micro_by_request(batch, ctr[order])[MICRO_AUC]}


def print_paired(log_name, by_entrant):
    """Prints auto's figure minus each other entrant's, with a 95% interval over the same requests."""
    for entrant, theirs in by_entrant.items():
        if entrant == "auto" or "auto" not in by_entrant:
            continue
        cells = []
        for metric, values in theirs.items():
            differences = by_entrant["auto"][metric] - values
            differences = differences[~np.isnan(differences)]
            if len(differences):
                error = 1.96 * differences.std() / np.sqrt(len(differences))
                cells.append(f"{metric} {differences.mean():+.5f} ± {error:.5f}")
        print(f"{log_name:10} auto minus {entrant:24}", *cells)


def earnings(test, ads, top_ctr):
    """Returns expected revenue and advertisers' value if each request's ads bid again for three slots."""
    rows = test.join(ads, on="ad_id", maintain_order="left")
    offsets = offsets_of(rows["request_id"].rle().struct.field("len").to_numpy())
    bids = (rows["bid"] * 1e6).round().cast(pl.Int64).to_numpy(writable=True)
    bidders = Bidders(
        offsets=offsets,
        q=top_ctr.copy(),
        bid=bids,
        advertiser=keys_of(rows["advertiser_id"]),
        id_order=np.arange(len(top_ctr)),
    )
    outcome = run_auctions(bidders, np.full(len(offsets) - 1, SLOTS), FLOOR)
    falls = rows["site"].replace_strict(SITES, SITE_FALLS).to_numpy()
    clicks = (outcome.position > 0) * rows["true_q"].to_numpy() * np.maximum(outcome.position, 1) ** -falls
    return np.array([clicks @ outcome.price, clicks @ bids])


def is_miscalibrated(group):
    return abs((group["calibration"] or 1) - 1) > max(0.03, group["sampling_error"])


def measure(log_name, files, test, predictions):
    measures = adrank.evaluate(test.with_columns(ctr=predictions.ctr))
    result = {metric: measures[metric] for metric in METRICS}
    result["seconds"] = predictions.seconds
    result["positions_off"] = sum(map(is_miscalibrated, measures["by_position"]))
    if "true_ctr" in test:
        result["true_log_loss"] = log_losses(test["true_ctr"].to_numpy(), predictions.ctr).mean()
    if log_name == "simulated":
        ads = pl.read_parquet(files["ads"], columns=["ad_id", "bid", "advertiser_id"])
        with_true_rates = earnings(test, ads, test["true_q"].to_numpy())
        result["revenue"], result["value"] = earnings(test, ads, predictions.top_ctr) / with_true_rates
    return result


def print_rank_correlations(results):
    """Prints how well each metric orders the entrants by what they would really earn."""
    for outcome in ("revenue", "value"):
        truth = [result[outcome] for result in results]
        cells = []
        for metric in LOSSES_AND_AUCS:
            correlation = spearmanr([result[metric] for result in results], truth).statistic
            cells.append(f"{metric} {correlation:+.2f}")
        print(f"rank correlation with true {outcome}:", *cells)


def compare(log_name, files, entrants, folder):
    test = pl.read_parquet(files["test"])
    digits = 6 if log_name in ("one-slot", "talkingdata") else 4
    results = []
    by_entrant = {}
    for entrant in entrants:
        try:
            if entrant in PEERS:
                predictions = predict_with_peer(entrant, files)
            elif entrant in PLAIN_CATBOOST:
                predictions = predict_with_plain_catboost(entrant, files)
            else:
                features = datasets.feature_columns(log_name, files)
                predictions = predict_with_adrank(entrant, files, features, folder)
        except adrank.InputError:
            continue  # This method cannot learn from this log.
        result = measure(log_name, files, test, predictions)
        results.append(result)
        by_entrant[entrant] = by_request(test, predictions.ctr)
        cells = [f"{key} {value:.{digits}f}" for key, value in result.items() if value is not None]
        print(f"{log_name:10} {entrant:20}", *cells, flush=True)
    print_paired(log_name, by_entrant)
    if log_name == "simulated" and len(results) > 2:
        print_rank_correlations(results)


def default_entrants(log_name):
    if log_name in datasets.CATEGORY_LOGS:
        return ["auto", *PLAIN_CATBOOST]
    methods = list(METHODS) if log_name == "simulated" else ["pairwise", "auto"]
    peers = list(PEERS)
    if log_name in ("kdd2012", "one-slot"):
        peers.remove("LightGBM lambdarank")  # These logs have no lists to rank.
    return methods + peers + PLAIN_CATBOOST[: log_name in datasets.REAL]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help="the folder of public data sets; without it only simulated logs are used"
    )
    parser.add_argument("--logs", nargs="+", choices=datasets.REAL + datasets.SIMULATED)
    parser.add_argument("--only", nargs="+", choices=[*METHODS, *PEERS, *PLAIN_CATBOOST])
    parser.add_argument(
        "--seed", type=int, default=datasets.SEED, help="of the logs that are split at random"
    )
    args = parser.parse_args()
    available = datasets.REAL + datasets.SIMULATED if args.data else datasets.SIMULATED
    with tempfile.TemporaryDirectory() as folder:
        for log_name in args.logs or available:
            files = datasets.prepare(log_name, args.data, folder, args.seed)
            compare(log_name, files, args.only or default_entrants(log_name), folder)


if __name__ == "__main__":
    main()

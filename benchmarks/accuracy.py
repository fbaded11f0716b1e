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
from adrank.core.keys import keys_of
from adrank.core.ragged import offsets_of
from adrank.decision.auction import run_auctions
from adrank.decision.bid import Bidders
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.simulate.market import SITE_FALLS
from adrank.simulate.wording import SITES
from adrank.training.methods import METHODS

LOSSES_AND_AUCS = ["micro_auc", "micro_mse", "micro_log_loss", "auc", "log_loss"]
METRICS = [*LOSSES_AND_AUCS, "calibration"]
SLOTS = 3
FLOOR = 10_000


class Predictions(NamedTuple):
    seconds: float  # from files to a model
    ctr: np.ndarray  # of each test row, where it was shown
    top_ctr: np.ndarray  # of each test row, at position 1


def predict_with_adrank(method, files, folder):
    start = time.perf_counter()
    tables = {name: files[name] for name in ("ads", "users", "pages") if name in files}
    model = adrank.train(files["train"], method=method, **tables)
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
    digits = 6 if log_name == "one-slot" else 4
    results = []
    for entrant in entrants:
        try:
            if entrant in PEERS:
                predictions = predict_with_peer(entrant, files)
            else:
                predictions = predict_with_adrank(entrant, files, folder)
        except adrank.InputError:
            continue  # This method cannot learn from this log.
        result = measure(log_name, files, test, predictions)
        results.append(result)
        cells = [f"{key} {value:.{digits}f}" for key, value in result.items() if value is not None]
        print(f"{log_name:10} {entrant:20}", *cells, flush=True)
    if log_name == "simulated" and len(results) > 2:
        print_rank_correlations(results)


def default_entrants(log_name):
    methods = list(METHODS) if log_name == "simulated" else ["pairwise", "auto"]
    peers = list(PEERS)
    if log_name in ("kdd2012", "one-slot"):
        peers.remove("LightGBM lambdarank")  # These logs have no lists to rank.
    return methods + peers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help="the folder of public data sets; without it only simulated logs are used"
    )
    parser.add_argument("--logs", nargs="+", choices=datasets.REAL + datasets.SIMULATED)
    parser.add_argument("--only", nargs="+", choices=[*METHODS, *PEERS])
    args = parser.parse_args()
    available = datasets.REAL + datasets.SIMULATED if args.data else datasets.SIMULATED
    with tempfile.TemporaryDirectory() as folder:
        for log_name in args.logs or available:
            files = datasets.prepare(log_name, args.data, folder)
            compare(log_name, files, args.only or default_entrants(log_name), folder)


if __name__ == "__main__":
    main()

"""adrank's methods and the peers on held-out rows: accuracy, calibration, time, and simulated revenue."""

import argparse
import tempfile
import time

import datasets
import handmade
import numpy as np
import polars as pl
from peers import PEERS
from scipy.stats import spearmanr

import adrank
from adrank.core.keys import keys_of
from adrank.core.ragged import offsets_of
from adrank.decision.auction import Bidders, run_auctions
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.simulate.market import SITE_FALLS
from adrank.simulate.wording import SITES
from adrank.training.methods import METHODS

METRICS = ["micro_auc", "micro_mse", "micro_log_loss", "auc", "log_loss", "calibration"]
SLOTS, FLOOR = 3, 10_000


def with_adrank(method, files, folder):
    """Seconds from file to saved model, and each test row's ctr and its rate at position 1."""
    start = time.perf_counter()
    tables = {name: files[name] for name in ("ads", "users", "pages") if name in files}
    model = adrank.train(files["train"], method=method, **tables)
    model.save(f"{folder}/model.adrank")
    seconds, rows = time.perf_counter() - start, model.predict(files["test"])
    return seconds, rows["ctr"].to_numpy(), sigmoid(rows["score"].to_numpy())


def with_peer(name, files, folder):
    start = time.perf_counter()
    log, X, part = handmade.features(files)
    predict = PEERS[name](log, X, part)
    seconds, log, X = time.perf_counter() - start, log[part == 2], X[part == 2]
    on_top = X.assign(position=np.float32(1)) if "position" in X else X
    return seconds, predict(log, X).astype(float), predict(log, on_top).astype(float)


def earnings(test, ads, q):
    """Expected revenue and advertisers' value when each request's logged ads bid again for three slots."""
    rows = test.join(ads, on="ad_id", maintain_order="left")
    offsets = offsets_of(rows["request_id"].rle().struct.field("len").to_numpy())
    bids = (rows["bid"] * 1e6).round().cast(pl.Int64).to_numpy(writable=True)
    bidders = Bidders(offsets, q.copy(), bids, keys_of(rows["advertiser_id"]), np.arange(len(q)))
    position, price, *_ = run_auctions(bidders, np.full(len(offsets) - 1, SLOTS), FLOOR)
    falls = rows["site"].replace_strict(SITES, SITE_FALLS).to_numpy()
    clicks = (position > 0) * rows["true_q"].to_numpy() * np.maximum(position, 1) ** -falls
    return np.array([clicks @ price, clicks @ bids])


def measure(name, files, entrants, folder):
    test, results = pl.read_parquet(files["test"]), {}
    for entrant in entrants:
        try:
            seconds, ctr, q = (with_peer if entrant in PEERS else with_adrank)(entrant, files, folder)
        except adrank.InputError:
            continue
        measured = adrank.evaluate(test.with_columns(ctr=ctr))
        own = results[entrant] = {metric: measured[metric] for metric in METRICS} | {"seconds": seconds}
        own["positions_off"] = sum(
            abs((row["calibration"] or 1) - 1) > max(0.03, row["sampling_error"])
            for row in measured["by_position"]
        )
        if "true_ctr" in test:
            own["true_log_loss"] = log_losses(test["true_ctr"].to_numpy(), ctr).mean()
        if name == "simulated":
            ads = pl.read_parquet(files["ads"], columns=["ad_id", "bid", "advertiser_id"])
            own["revenue"], own["value"] = earnings(test, ads, q) / earnings(
                test, ads, test["true_q"].to_numpy()
            )
        cells = (
            f"{key} {value:.{6 if name == 'one-slot' else 4}f}"
            for key, value in own.items()
            if value is not None
        )
        print(f"{name:10} {entrant:20}", *cells, flush=True)
    if name == "simulated" and len(results) > 2:
        for outcome in ("revenue", "value"):
            truth = [own[outcome] for own in results.values()]
            ranks = {
                metric: spearmanr([own[metric] for own in results.values()], truth)[0]
                for metric in METRICS[:-1]
            }
            print(
                f"rank correlation with true {outcome}:",
                *(f"{key} {value:+.2f}" for key, value in ranks.items()),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help="the folder of public data sets; without it only simulated logs are used"
    )
    parser.add_argument("--logs", nargs="+", choices=datasets.REAL + datasets.SIMULATED)
    parser.add_argument("--only", nargs="+", choices=[*METHODS, *PEERS])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.logs or (datasets.REAL if args.data else []) + datasets.SIMULATED:
            methods = list(METHODS) if name == "simulated" else ["pairwise", "auto"]
            peers = [peer for peer in PEERS if "rank" not in peer or name not in ("kdd2012", "one-slot")]
            measure(name, datasets.prepare(name, args.data, folder), args.only or methods + peers, folder)


if __name__ == "__main__":
    main()

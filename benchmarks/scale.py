"""Measures long simulated logs: time and memory, a LightGBM script beside them, daily updates, and Dask."""

import argparse
import math
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
from training import run, table_options

import adrank
from adrank.simulate.traffic import simulate

TABLES = ("ads", "users", "pages")
HUGE_ROWS = 100_000_000


def table_paths(folder):
    return {name: folder / f"{name}.parquet" for name in TABLES}


def write_market(folder, requests):
    """Writes three weeks to train on, and a last week to test on."""
    market = simulate(requests * 4 // 3, 20_000, 100)
    market.write(folder)
    log = market.log.with_columns(day=pl.col("time").dt.ordinal_day(), true_ctr=market.truth["true_ctr"])
    log.filter(pl.col("day") > 21).head(1_000_000).drop("day").write_parquet(folder / "test.parquet")
    log.filter(pl.col("day") <= 21).drop("day").write_parquet(folder / "train.parquet")


def market_folder(root, requests):
    """Returns the folder of a simulated market, and writes it if it is not there yet."""
    folder = root / str(requests)
    if not folder.exists():
        # In another process, since this one's memory would count as its children's.
        run(__file__, "--write", folder, requests)
    return folder


def time_training(folder, log, *options):
    seconds, memory = run(
        "-m", "adrank", "train", log, *table_options(folder), "-o", folder / "model", *options
    )
    return f"{seconds:.0f} s, {memory / 1024:.1f} GB"


def write_result(folder, result):
    (folder / "result").write_text(f"log loss {result['log_loss']:.5f}, microAUC {result['micro_auc']:.4f}")


def read_result(folder):
    return (folder / "result").read_text()


def evaluate_model(folder):
    write_result(folder, adrank.load(folder / "model").evaluate(folder / "test.parquet"))


def long(root):
    for requests in (200_000, 2_000_000):
        folder = market_folder(root, requests)
        for method in ("pairwise", "auto"):
            cost = time_training(folder, folder / "train.parquet", "--method", method)
            run(__file__, "--test", folder)
            print(f"{requests:,} requests, {method}:", cost, read_result(folder))


def lightgbm_script(folder):
    """Fits one setting with early stopping. A search and a refit would take several times as long."""
    import handmade
    import lightgbm

    files = {name: folder / f"{name}.parquet" for name in (*TABLES, "train", "test")}
    log, X, part = handmade.features(files)

    def dataset(rows):
        return lightgbm.Dataset(X[rows], log["click"][rows])

    settings = {
        "objective": "binary",
        "learning_rate": 0.1,
        "num_leaves": 31,
        "min_data_in_leaf": 500,
        "feature_fraction": 0.7,
        "lambda_l2": 10,
        "verbosity": -1,
    }
    training = dataset(part == handmade.TRAINING)
    validation = dataset(part == handmade.VALIDATION)
    stopping = lightgbm.early_stopping(30, verbose=False)
    booster = lightgbm.train(settings, training, 1_500, [validation], callbacks=[stopping])
    ctr = booster.predict(X[part == handmade.TEST])
    write_result(folder, adrank.evaluate(pl.read_parquet(files["test"]).with_columns(ctr=ctr)))


def peer(root):
    folder = market_folder(root, 2_000_000)
    seconds, memory = run(__file__, "--script", folder)
    print(f"LightGBM script: {seconds:.0f} s, {memory / 1024:.1f} GB", read_result(folder))


def write_huge(folder):
    """Writes the log about six times over, with other users and with clicks drawn again at 1%."""
    log = pl.read_parquet(folder / "train.parquet")
    rng = np.random.default_rng(0)
    (folder / "huge").mkdir()
    for copy in range(math.ceil(HUGE_ROWS / log.height)):
        rows = log.head(HUGE_ROWS - copy * log.height)
        rates = rows["true_ctr"] * 0.01 / rows["true_ctr"].mean()
        clicks = rng.random(rows.height) < rates.to_numpy()
        suffix = f"-{copy}" if copy else ""
        rows = rows.with_columns(pl.col("request_id", "user_id") + suffix, click=clicks)
        rows.drop("true_ctr").write_parquet(folder / "huge" / f"{copy}.parquet")


def huge(root):
    folder = market_folder(root, 2_000_000)
    run(__file__, "--huge", folder)
    print("100 million rows:", time_training(folder, folder / "huge"))


def update(root):
    folder = market_folder(root, 200_000)
    tables = table_paths(folder)
    log = pl.read_parquet(folder / "log.parquet")
    # The 28 days are cut into 30 parts: 28 to start from, one to add, and one to test on.
    part = (log["time"] - log["time"].min()) / (log["time"].max() - log["time"].min()) * 30
    test = log.filter(part >= 29)
    old = adrank.train(log.filter(part < 28), **tables)
    print(f"without the day: log loss {old.evaluate(test)['log_loss']:.5f}")

    def report(name, rows, start=None):
        began = time.perf_counter()
        model = adrank.train(log.filter(rows), **tables, start=start)
        seconds = time.perf_counter() - began
        print(f"{name}: {seconds:.1f} s, log loss {model.evaluate(test)['log_loss']:.5f}")

    report("updated", part.is_between(28, 29, "left"), start=old)
    report("trained again", part < 29)


def dask(root):
    from distributed import Client, LocalCluster

    folder = market_folder(root, 50_000)

    def report(name, address):
        began = time.perf_counter()
        model = adrank.train(folder / "train.parquet", **table_paths(folder), cluster=address)
        seconds = time.perf_counter() - began
        traffic = {key: model.summary.get(key) for key in ("rounds", "bytes_sent")}
        print(f"{name}: {seconds:.0f} s", model.evaluate(folder / "test.parquet")["log_loss"], traffic)

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        report("threads", None)
        report("Dask", cluster.scheduler_address)
        worker_pid = next(iter(client.run(os.getpid).values()))
        threading.Timer(12, os.kill, (worker_pid, signal.SIGKILL)).start()
        report("Dask, a worker killed", cluster.scheduler_address)


def main():
    parts = {part.__name__: part for part in (long, peer, huge, update, dask)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts))
    parser.add_argument("--folder", type=Path, help="where to keep the simulated logs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        # The parts that train in this process come last, or its memory would count as its children's.
        for part in sorted(args.parts, key=list(parts).index):
            parts[part](args.folder or Path(name))


if __name__ == "__main__":
    # This file runs itself for the steps that need a process of their own.
    match sys.argv[1:]:
        case ["--write", path, request_count]:
            write_market(Path(path), int(request_count))
        case ["--test", path]:
            evaluate_model(Path(path))
        case ["--script", path]:
            lightgbm_script(Path(path))
        case ["--huge", path]:
            write_huge(Path(path))
        case _:
            main()

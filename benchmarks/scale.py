"""Long simulated logs: time and memory, a LightGBM script beside them, daily updates, and Dask."""

import argparse
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
from training import run

import adrank
from adrank.simulate.traffic import simulate

TABLES = ("ads", "users", "pages")


def write_market(folder, requests):
    """A folder of days, and a last week to test on."""
    market = simulate(requests * 4 // 3, 20_000, 100)
    market.write(folder)
    log = market.log.with_columns(day=pl.col("time").dt.ordinal_day(), true_ctr=market.truth["true_ctr"])
    log.filter(pl.col("day") > 21).head(1_000_000).drop("day").write_parquet(folder / "test.parquet")
    log.filter(pl.col("day") <= 21).drop("day").write_parquet(folder / "train.parquet")


def market(folder, requests):
    """In another process, whose memory would otherwise count as its children's."""
    folder = folder / str(requests)
    if not folder.exists():
        run(__file__, "--write", folder, requests)
    return folder


def trained(folder, log, *options):
    tables = [part for name in TABLES for part in (f"--{name}", folder / f"{name}.parquet")]
    seconds, memory = run("-m", "adrank", "train", log, *tables, "-o", folder / "model", *options)
    return f"{seconds:.0f} s, {memory / 1024:.1f} GB"


def tested(folder):
    run(__file__, "--test", folder)
    return (folder / "result").read_text()


def long(folder):
    for requests in (200_000, 2_000_000):
        own = market(folder, requests)
        for method in ("pairwise", "auto"):
            print(
                f"{requests:,} requests, {method}:",
                trained(own, own / "train.parquet", "--method", method),
                tested(own),
            )


def script(folder):
    """One setting with early stopping. Its search and refit would take several times as long."""
    import handmade
    import lightgbm

    log, X, part = handmade.features(
        {name: folder / f"{name}.parquet" for name in (*TABLES, "train", "test")}
    )
    training, validation = (lightgbm.Dataset(X[part == own], log["click"][part == own]) for own in (0, 1))
    settings = {"objective": "binary", "learning_rate": 0.1, "num_leaves": 31, "min_data_in_leaf": 500}
    settings |= {"feature_fraction": 0.7, "lambda_l2": 10, "verbosity": -1}
    stopping = lightgbm.early_stopping(30, verbose=False)
    booster = lightgbm.train(settings, training, 1_500, [validation], callbacks=[stopping])
    record(
        folder,
        adrank.evaluate(
            pl.read_parquet(folder / "test.parquet").with_columns(ctr=booster.predict(X[part == 2]))
        ),
    )


def record(folder, result):
    (folder / "result").write_text("log loss {log_loss:.5f}, microAUC {micro_auc:.4f}".format(**result))


def peer(folder):
    own = market(folder, 2_000_000)
    seconds, memory = run(__file__, "--script", own)
    print(f"LightGBM script: {seconds:.0f} s, {memory / 1024:.1f} GB", (own / "result").read_text())


def write_huge(folder):
    """The log six times over, with other users and with clicks drawn again at 1%."""
    log, rng = pl.read_parquet(folder / "train.parquet"), np.random.default_rng(0)
    (folder / "huge").mkdir()
    for copy in range(-(-100_000_000 // log.height)):
        own = log.head(100_000_000 - copy * log.height)
        clicks = rng.random(own.height) < (own["true_ctr"] * 0.01 / own["true_ctr"].mean()).to_numpy()
        own = own.with_columns(pl.col("request_id", "user_id") + (f"-{copy}" if copy else ""), click=clicks)
        own.drop("true_ctr").write_parquet(folder / "huge" / f"{copy}.parquet")


def huge(folder):
    own = market(folder, 2_000_000)
    run(__file__, "--huge", own)
    print("100 million rows:", trained(own, own / "huge"))


def update(folder):
    own = market(folder, 200_000)
    log = pl.read_parquet(own / "log.parquet")
    # The 28 days are cut into 30 parts: 28 to start from, one to add, and one to test on.
    part = (log["time"] - log["time"].min()) / (log["time"].max() - log["time"].min()) * 30
    tables, test = {name: own / f"{name}.parquet" for name in TABLES}, log.filter(part >= 29)
    old = adrank.train(log.filter(part < 28), **tables)
    print(f"without the day: log loss {old.evaluate(test)['log_loss']:.5f}")
    for name, rows, start in (
        ("updated", part.is_between(28, 29, "left"), old),
        ("trained again", part < 29, None),
    ):
        began = time.perf_counter()
        model = adrank.train(log.filter(rows), **tables, start=start)
        print(f"{name}: {time.perf_counter() - began:.1f} s, log loss {model.evaluate(test)['log_loss']:.5f}")


def dask(folder):
    from distributed import Client, LocalCluster

    own = market(folder, 50_000)
    tables = {name: own / f"{name}.parquet" for name in TABLES}
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        for name in ("threads", "Dask", "Dask, a worker killed"):
            if "killed" in name:
                threading.Timer(
                    12, os.kill, (next(iter(client.run(os.getpid).values())), signal.SIGKILL)
                ).start()
            began, address = time.perf_counter(), None if name == "threads" else cluster.scheduler_address
            model = adrank.train(own / "train.parquet", **tables, cluster=address)
            sent = {key: model.summary.get(key) for key in ("rounds", "bytes_sent")}
            print(
                f"{name}: {time.perf_counter() - began:.0f} s",
                model.evaluate(own / "test.parquet")["log_loss"],
                sent,
            )


if __name__ == "__main__":
    steps = {
        "--write": lambda folder, requests: write_market(folder, int(requests)),
        "--test": lambda folder: record(
            folder, adrank.load(folder / "model").evaluate(folder / "test.parquet")
        ),
        "--script": script,
        "--huge": write_huge,
    }
    if sys.argv[1:] and sys.argv[1] in steps:
        steps[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
        sys.exit()
    parts = {part.__name__: part for part in (long, peer, huge, update, dask)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts))
    parser.add_argument("--folder", type=Path, help="where to keep the simulated logs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        # The parts that train in this process come last, or its memory would count as its children's.
        for part in sorted(args.parts, key=list(parts).index):
            parts[part](args.folder or Path(name))

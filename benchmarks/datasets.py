"""Writes the logs that accuracy is measured on, as train and test files under adrank's column names."""

from pathlib import Path

import numpy as np
import polars as pl

from adrank.simulate.traffic import simulate

REAL = ["ranklens", "yandex", "outbrain", "kdd2012", "access", "talkingdata"]
SIMULATED = ["simulated", "one-slot"]
SEED = 100
# These logs' other columns are categories, which are named as features.
CATEGORY_LOGS = ("access", "talkingdata")
RENAMED = {
    "display_id": "request_id",
    "clicked": "click",
    "uuid": "user_id",
    "document_id": "page_id",
    "query_id": "query",
}
KEPT = ["request_id", "click", "user_id", "page_id", "ad_id", "query"]
KEPT += ["position", "depth", "advertiser_id", "keyword_id"]


def prepare(name, data, folder, seed=SEED):
    """Writes the files once, and returns their paths by table."""
    folder = Path(folder) / f"{name}-{seed}"
    if not (folder / "test.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for table, frame in _tables(name, data, seed).items():
            frame.write_parquet(folder / f"{table}.parquet")
    return {path.stem: path for path in folder.glob("*.parquet")}


def feature_columns(name, files):
    if name not in CATEGORY_LOGS:
        return []
    return [
        column for column in pl.read_parquet_schema(files["train"]) if column not in (*KEPT, "site", "time")
    ]


def _tables(name, data, seed):
    if name in ("outbrain", "kdd2012"):
        return _split_at_random(Path(data) / name / "clicks.csv", seed)
    if name in REAL:
        tables = {path.stem: pl.read_parquet(path) for path in (Path(data) / name).glob("*.parquet")}
        return {
            table: frame.rename({"converted": "click"}, strict=False).drop("conversion_time", strict=False)
            for table, frame in tables.items()
        }
    return _simulated_tables(one_slot=name == "one-slot")


def _split_at_random(path, seed):
    """Reads a public click log, and holds out a random quarter of its requests."""
    log = pl.read_csv(path, infer_schema=False).drop_nulls("ad_id").rename(RENAMED, strict=False)
    log = log.select(column for column in KEPT if column in log)
    log = log.with_columns(
        pl.col("^(click|position|depth)$").cast(pl.Int32),
        pl.col("user_id").replace("0", None),
    )
    request = log["request_id"].rank("dense").to_numpy() - 1 if "request_id" in log else np.arange(log.height)
    held_out = np.random.default_rng(seed).random(log.height) < 0.25
    is_test = pl.Series(held_out[request])
    return {"train": log.filter(~is_test), "test": log.filter(is_test)}


def _simulated_tables(one_slot):
    """Simulates a market and holds out its last quarter. `one_slot` keeps the top ads, at a 0.1% rate."""
    market = simulate(1_400_000, 5_000, SEED) if one_slot else simulate(170_000, 50_000, SEED)
    log = market.log.hstack(market.truth.select("true_ctr", "true_q"))
    if one_slot:
        log = log.filter(position=1)
        rate = log["true_ctr"] * 0.001 / log["true_ctr"].mean()
        click = pl.Series(np.random.default_rng(SEED).random(log.height) < rate.to_numpy()).cast(pl.Int8)
        log = log.with_columns(true_ctr=rate, true_q=rate, click=click)
    is_test = log["time"] >= log["time"][log.height * 3 // 4]
    tables = {"ads": market.ads, "users": market.users, "pages": market.pages}
    return tables | {"train": log.filter(~is_test), "test": log.filter(is_test)}

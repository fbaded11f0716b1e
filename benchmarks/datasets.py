"""The logs that accuracy is measured on, each as train and test files under adrank's column names."""

from pathlib import Path

import numpy as np
import polars as pl

from adrank.simulate.traffic import simulate

REAL = ["ranklens", "yandex", "outbrain", "kdd2012"]
SIMULATED = ["simulated", "one-slot"]
SEED = 100


def prepare(name, data, folder):
    """Writes the files once, and returns their paths by table."""
    folder = Path(folder) / name
    if not (folder / "test.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for table, frame in _tables(name, data).items():
            frame.write_parquet(folder / f"{table}.parquet")
    return {path.stem: path for path in folder.glob("*.parquet")}


def _tables(name, data):
    if name in ("ranklens", "yandex"):
        return {path.stem: pl.read_parquet(path) for path in (Path(data) / name).glob("*.parquet")}
    if name in REAL:
        log = pl.read_csv(Path(data) / name / "clicks.csv", infer_schema=False).drop_nulls("ad_id")
        renamed = {
            "display_id": "request_id",
            "clicked": "click",
            "uuid": "user_id",
            "document_id": "page_id",
        }
        log = log.rename(renamed | {"query_id": "query"}, strict=False)
        kept = [*renamed.values(), "ad_id", "query", "position", "depth", "advertiser_id", "keyword_id"]
        log = log.select(column for column in kept if column in log)
        log = log.with_columns(
            pl.col("^(click|position|depth)$").cast(pl.Int32), pl.col("user_id").replace("0", None)
        )
        unit = (
            log["request_id"].rank("dense").to_numpy() - 1 if "request_id" in log else np.arange(log.height)
        )
        tested = pl.Series((np.random.default_rng(SEED).random(log.height) < 0.25)[unit])
        return {"train": log.filter(~tested), "test": log.filter(tested)}
    market = simulate(170_000, 50_000, SEED) if name == "simulated" else simulate(1_400_000, 5_000, SEED)
    log = market.log.hstack(market.truth.select("true_ctr", "true_q"))
    if name == "one-slot":
        log = log.filter(position=1)
        rate = log["true_ctr"] * 0.001 / log["true_ctr"].mean()
        click = pl.Series(np.random.default_rng(SEED).random(log.height) < rate.to_numpy()).cast(pl.Int8)
        log = log.with_columns(true_ctr=rate, true_q=rate, click=click)
    tested = log["time"] >= log["time"][log.height * 3 // 4]
    tables = {"ads": market.ads, "users": market.users, "pages": market.pages}
    return tables | {"train": log.filter(~tested), "test": log.filter(tested)}

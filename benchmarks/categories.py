"""Times training on a million simulated rows of ten categories, against CatBoost's defaults."""

import argparse
import time

import numpy as np
import polars as pl
from catboost import CatBoostClassifier
from sklearn.metrics import log_loss

import adrank
from adrank.metrics.clicks import sigmoid

VALUES = [5_000, 2_000, 300, 100, 50, 24, 10, 7, 4, 3]
PLANTED = [(0,), (1,), (2, 5), (0, 8), (3, 6, 9)]


def simulate(rows):
    rng = np.random.default_rng(0)
    codes = [(rng.zipf(1.3, rows) - 1) % count for count in VALUES]
    logits = np.full(rows, -2.5)
    for columns in PLANTED:
        effects = rng.normal(0, 0.6, [VALUES[column] for column in columns])
        logits += effects[tuple(codes[column] for column in columns)]
    names = ["ad_id", *(f"c{number}" for number in range(1, len(VALUES)))]
    log = pl.DataFrame(codes, names).select(("v" + pl.all().cast(pl.String)).name.keep())
    return log.with_columns(click=rng.random(rows) < sigmoid(logits))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    log = simulate(rows + rows // 4)
    train, test = log[:rows], log[rows:]
    columns = log.drop("click").columns

    start = time.perf_counter()
    model = adrank.train(train, features=columns[1:])
    seconds = time.perf_counter() - start
    print(
        f"adrank: {seconds:.0f} s, log loss {log_loss(test['click'], model.predict(test)['ctr']):.4f}",
        flush=True,
    )

    start = time.perf_counter()
    peer = CatBoostClassifier(verbose=False, allow_writing_files=False, cat_features=columns)
    peer.fit(train[columns].to_pandas(), train["click"].to_numpy().astype(int))
    seconds = time.perf_counter() - start
    ctr = peer.predict_proba(test[columns].to_pandas())[:, 1]
    print(f"CatBoost: {seconds:.0f} s, log loss {log_loss(test['click'], ctr):.4f}")

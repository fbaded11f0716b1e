"""Grows trees, with LightGBM, on what a linear model has left unexplained."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adrank.core.progress import warn
from adrank.core.threads import worker_count
from adrank.learn.forest import Trees

MAX_ROUNDS = 400
# Growth stops after this many trees without a gain on the validation rows.
PATIENCE = 20
# A job with no more values (columns x rows) than this runs on one thread.
SMALL_JOB = 3_000_000
_SETTINGS = {
    "objective": "cross_entropy",
    "learning_rate": 0.08,
    "num_leaves": 16,
    "min_sum_hessian_in_leaf": 10.0,
    "lambda_l2": 100.0,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "max_cat_threshold": 16,
    "cat_smooth": 100.0,
    "bin_construct_sample_cnt": 50_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class TreeRows(NamedTuple):
    """Labelled rows for trees to learn from."""

    columns: np.ndarray  # float32 (columns, rows)
    label: np.ndarray
    weight: np.ndarray
    start: np.ndarray  # log-odds before the trees

    @property
    def clicks(self) -> np.ndarray:
        return self.label.astype(float) * self.weight

    @staticmethod
    def joined(parts: list[TreeRows]) -> TreeRows:
        return TreeRows(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def grow(
    rows: TreeRows, directions: Sequence[int], categories: list[int], stop: TreeRows | int, **changes: Any
) -> Trees | None:
    """Grows boosted trees on `rows`, or returns None if no tree helps.

    `directions` has 1 for a column with which the prediction may only rise, and -1 for only fall.
    `categories` lists the categorical columns. `stop` is a number of trees, or rows on which to choose it.
    `changes` override LightGBM's settings.
    """
    try:
        import lightgbm
    except OSError as error:
        warn("No trees are grown: LightGBM needs OpenMP, the package libgomp1 or libomp (%s).", error)
        return None

    def dataset(part: TreeRows, **options: Any) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            part.columns.T,
            part.label,
            weight=part.weight,
            init_score=part.start,
            categorical_feature=categories,
            **options,
        )

    # OpenMP's threads spin while they wait, which on a busy machine makes a small job many times slower.
    threads = worker_count() if rows.columns.size > SMALL_JOB else 1
    settings = _SETTINGS | {"num_threads": threads, "monotone_constraints": list(map(int, directions))}
    settings |= changes
    training = dataset(rows)
    if isinstance(stop, int):
        booster = lightgbm.train(settings, training, num_boost_round=stop)
    else:
        booster = lightgbm.train(
            settings,
            training,
            num_boost_round=MAX_ROUNDS,
            valid_sets=[dataset(stop, reference=training)],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
    trees = Trees.from_lightgbm(booster.dump_model())
    return trees if len(trees.forest.splits) else None

"""Grows trees on what a linear model has left unexplained."""

from typing import Any, NamedTuple

import numpy as np

from adrank.core.progress import warn
from adrank.core.threads import worker_count
from adrank.learn.forest import Trees

MAX_ROUNDS, PATIENCE, SMALL_JOB = 400, 20, 3_000_000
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
    columns: np.ndarray  # float32 (columns, rows)
    label: np.ndarray
    weight: np.ndarray
    start: np.ndarray  # log-odds before the trees

    @staticmethod
    def joined(parts: list[TreeRows]) -> TreeRows:
        return TreeRows(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def grow(
    rows: TreeRows, rising: list[bool], categories: list[int], stop: TreeRows | int, **changes: Any
) -> Trees | None:
    """`stop` is a number of trees, or rows on which to choose it. None if no tree helps."""
    try:
        import lightgbm
    except OSError as error:
        warn("No trees are grown: LightGBM needs OpenMP, the package libgomp1 or libomp (%s).", error)
        return None

    def dataset(part: TreeRows, **options: Any) -> Any:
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
    settings = _SETTINGS | {"num_threads": threads, "monotone_constraints": list(map(int, rising))}
    settings |= changes
    training = dataset(rows)
    if isinstance(stop, int):
        booster = lightgbm.train(settings, training, stop)
    else:
        stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
        booster = lightgbm.train(
            settings, training, MAX_ROUNDS, [dataset(stop, reference=training)], callbacks=[stopping]
        )
    trees = Trees.from_lightgbm(booster.dump_model())
    return trees if len(trees.forest.splits) else None

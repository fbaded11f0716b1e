"""Predicts log(1 + reach) with boosted trees.

An adoption's features come from other adoptions only, so none sees its own reach.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from adrank.learn.boosting import TreeRows, grow
from adrank.social.cascades import Cascades
from adrank.social.influence import AdoptionTotals, action_columns, moment_columns, user_columns

FOLDS = 8
BAGS = 4
MIN_ROWS = 40
MAX_ROWS = 600_000
_TREE_SETTINGS = {"objective": "regression", "num_leaves": 31, "lambda_l2": 10.0, "max_bin": 255}

# What a row may know: its user alone, its action too, or also the moment in the action's life.
type FeatureSet = Literal["user", "action", "moment"]


class ReachDataset(NamedTuple):
    """This holds adoptions as rows to train or test on."""

    adoptions: np.ndarray
    columns: np.ndarray  # (rows, features)
    label: np.ndarray  # log(1 + reach)
    fold: np.ndarray

    @staticmethod
    def concatenate(parts: list[ReachDataset]) -> ReachDataset:
        return ReachDataset(*map(np.concatenate, zip(*parts, strict=True)))


def random_folds(count: int, folds: int, seed: int) -> np.ndarray:
    """Deals `count` things at random into folds of equal size."""
    return np.random.default_rng(seed).permutation(count) % folds


def held_out_quarter(count: int) -> np.ndarray:
    """Marks a random quarter of `count` things, the same in every run."""
    return random_folds(count, folds=4, seed=0) == 0


def feature_columns(
    cascades: Cascades,
    totals: AdoptionTotals,
    is_known: np.ndarray,
    rows: np.ndarray,
    feature_set: FeatureSet,
) -> np.ndarray:
    """Returns the features of the adoptions `rows`. `totals` are the sums over those that `is_known`."""
    parts = [user_columns(cascades, totals)[cascades.events.user[rows]]]
    if feature_set != "user":
        parts.append(action_columns(totals)[cascades.events.action[rows]])
    if feature_set == "moment":
        parts.append(moment_columns(cascades, totals, is_known, rows))
    return np.hstack(parts)


def subsample(mask: np.ndarray, limit: int) -> np.ndarray:
    """Returns up to `limit` evenly spaced indices at which the mask is true."""
    rows = np.flatnonzero(mask)
    step = max(math.ceil(len(rows) / limit), 1)
    return rows[::step]


def out_of_fold(
    cascades: Cascades,
    log_reach: np.ndarray,
    included: np.ndarray,
    feature_set: FeatureSet,
    max_rows: int = MAX_ROWS,
) -> tuple[ReachDataset, AdoptionTotals]:
    """Returns the `included` adoptions, each with features from the other folds, and the totals of all.

    Where the action is not seen, whole actions make a fold, because a cascade's adoptions share their reach.
    """
    adoptions = cascades.events
    if feature_set == "user":
        fold_of = random_folds(adoptions.action_count, FOLDS, seed=1)[adoptions.action]
    else:
        fold_of = random_folds(adoptions.count, FOLDS, seed=1)
    totals = AdoptionTotals.from_cascades(cascades, included, log_reach)
    parts = []
    for fold in range(FOLDS):
        in_fold = included & (fold_of == fold)
        rows = subsample(in_fold, max_rows // FOLDS)
        other_folds = totals.minus(AdoptionTotals.from_cascades(cascades, in_fold, log_reach))
        columns = feature_columns(cascades, other_folds, included & ~in_fold, rows, feature_set)
        parts.append(ReachDataset(adoptions=rows, columns=columns, label=log_reach[rows], fold=fold_of[rows]))
    return ReachDataset.concatenate(parts), totals


def fit_and_predict(training: ReachDataset, columns: np.ndarray) -> np.ndarray:
    """Predicts log reach for `columns` as the mean of a few fits, each stopped on folds that it did not see.

    Where no tree helps, the prediction is the mean label.
    """
    mean = float(training.label.mean()) if len(training.label) else 0.0

    def tree_rows(mask: np.ndarray) -> TreeRows:
        return TreeRows(
            columns=training.columns[mask].T,
            label=training.label[mask],
            weight=np.ones(mask.sum()),
            start=np.full(mask.sum(), mean),
        )

    is_monotone = [False] * training.columns.shape[1]
    predictions = np.full(len(columns), mean)
    for bag in range(BAGS):
        is_validation = training.fold % BAGS == bag
        if min(is_validation.sum(), (~is_validation).sum()) < MIN_ROWS / BAGS:
            continue
        trees = grow(tree_rows(~is_validation), is_monotone, [], tree_rows(is_validation), **_TREE_SETTINGS)
        if trees:
            predictions += trees.predict(np.ascontiguousarray(columns.T)) / BAGS
    return np.maximum(predictions, 0)


def expected_log_reach(cascades: Cascades, action: int | None) -> np.ndarray:
    """Predicts each user's log reach, were it to do a known action or, with None, a new one."""
    log_reach = np.log1p(cascades.reach())
    everything = np.ones(cascades.events.count, bool)
    training, totals = out_of_fold(cascades, log_reach, everything, "user" if action is None else "action")
    columns = user_columns(cascades, totals)
    if action is not None:
        of_action = np.tile(action_columns(totals)[action], (len(columns), 1))
        columns = np.hstack([columns, of_action])
    has_friends = cascades.graph.degrees > 0
    return fit_and_predict(training, columns) * has_friends

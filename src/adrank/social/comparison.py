"""Tests the model of reach against baselines (Dave's Table 6), and shows its factors (Tables 4 and 5)."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from adrank.core.errors import InputError
from adrank.metrics.bootstrap import resampled_sums
from adrank.social.cascades import Cascades
from adrank.social.influence import ACTION_FEATURES, ADOPTIONS, HOPS, LOG_REACH, USER_FEATURES, AdoptionTotals
from adrank.social.prediction import (
    MAX_ROWS,
    FeatureSet,
    ReachDataset,
    feature_columns,
    fit_and_predict,
    held_out_quarter,
    out_of_fold,
    random_folds,
    subsample,
)

# The first is the headline: under the last, training sees the rest of each cascade.
SPLITS = ("actions", "time", "pairs")
# A factor counts as active from these values up.
MIN_INFLUENCE = 0.5
MIN_PRONENESS = 0.03


class _Split(NamedTuple):
    """This is a training set and a test set, with the totals that the test set's features came from."""

    training: ReachDataset
    test: ReachDataset
    totals: AdoptionTotals


def _split_at_random(cascades: Cascades, log_reach: np.ndarray, split: str) -> _Split:
    """Holds out a quarter of the actions, or of the pairs of a user and an action."""
    adoptions = cascades.events
    feature_set: FeatureSet
    if split == "pairs":
        is_test = held_out_quarter(adoptions.count)
        feature_set = "moment"
    else:
        is_test = held_out_quarter(adoptions.action_count)[adoptions.action]
        feature_set = "user"
    training, totals = out_of_fold(cascades, log_reach, ~is_test, feature_set)
    rows = subsample(is_test, MAX_ROWS)
    columns = feature_columns(cascades, totals, ~is_test, rows, feature_set)
    # The folds of a test set are never read.
    test = ReachDataset(adoptions=rows, columns=columns, label=log_reach[rows], fold=rows)
    return _Split(training=training, test=test, totals=totals)


def _split_by_time(cascades: Cascades) -> _Split:
    """Trains on the second and third quarters of the adoptions, and tests on the last.

    Each quarter is described by what was known at its start, and labelled as of its end.
    """
    adoptions = cascades.events
    fold_of_action = random_folds(adoptions.action_count, folds=4, seed=1)
    quarters = []
    for start, end in pairwise(np.quantile(adoptions.time, [0.25, 0.5, 0.75, 1], method="higher")):
        is_known = adoptions.time <= start
        known_log_reach = np.log1p(cascades.reach(until=start))
        totals = AdoptionTotals.from_cascades(cascades, is_known, known_log_reach, until=start)
        rows = subsample(~is_known & (adoptions.time <= end), MAX_ROWS // 2)
        quarter = ReachDataset(
            adoptions=rows,
            columns=feature_columns(cascades, totals, is_known, rows, "action"),
            label=np.log1p(cascades.reach(until=end)[rows]),
            fold=fold_of_action[adoptions.action[rows]],
        )
        quarters.append(quarter)
    return _Split(training=ReachDataset.concatenate(quarters[:-1]), test=quarters[-1], totals=totals)


def compare_split(cascades: Cascades, log_reach: np.ndarray, split: str) -> dict[str, Any]:
    """Reports the errors of the model and of three baselines, under one of the SPLITS."""
    data = _split_by_time(cascades) if split == "time" else _split_at_random(cascades, log_reach, split)
    label = data.test.label
    if not (len(data.training.label) and len(label)):
        raise InputError(
            f"There are too few actions or times to split by {split}. Give more, or another --split."
        )
    predictions = _predictions(cascades, data)
    errors = {name: (predicted - label) ** 2 for name, predicted in predictions.items()}
    mse = {name: float(squared.mean()) for name, squared in errors.items()}
    baselines = [name for name in predictions if name != "model"]
    return {
        "split": split,
        "tested": len(label),
        "mse": mse,
        "kl_divergence": {name: _kl_divergence(label, predicted) for name, predicted in predictions.items()},
        "improvement": {
            name: 100 * (1 - mse["model"] / mse[name]) if mse[name] else None for name in baselines
        },
        "p_value": _p_values(errors, cascades.events.action[data.test.adoptions]),
    }


def _predictions(cascades: Cascades, data: _Split) -> dict[str, np.ndarray]:
    user = cascades.events.user[data.test.adoptions]
    action = cascades.events.action[data.test.adoptions]
    overall_mean = data.training.label.mean()

    def mean_log_reach(totals: np.ndarray) -> np.ndarray:
        counts = totals[:, ADOPTIONS]
        return np.where(counts > 0, totals[:, LOG_REACH] / np.maximum(counts, 1), overall_mean)

    has_friends = cascades.graph.degrees[user] > 0
    return {
        "constant": np.full(len(user), overall_mean),
        "user_mean": mean_log_reach(data.totals.by_user[user]),
        "action_mean": mean_log_reach(data.totals.by_action[action]),
        "model": fit_and_predict(data.training, data.test.columns) * has_friends,
    }


def _p_values(errors: dict[str, np.ndarray], action: np.ndarray) -> dict[str, float]:
    """Returns, for each baseline, the share of bootstrap samples in which the model is no better."""
    # A cascade's adoptions err together, so whole actions are resampled.
    _, group = np.unique(action, return_inverse=True)
    by_action = np.array([np.bincount(group, squared) for squared in errors.values()])
    resampled = dict(zip(errors, resampled_sums(by_action), strict=True))
    model = resampled.pop("model")
    return {name: float(((model >= sums).sum() + 1) / (len(sums) + 1)) for name, sums in resampled.items()}


def _kl_divergence(observed: np.ndarray, predicted: np.ndarray) -> float:
    """Measures how differently the two spread log reach over the adoptions."""

    def distribution(values: np.ndarray) -> np.ndarray:
        # A little is added, so that 0 can be predicted.
        smoothed = values + 1e-3
        return smoothed / smoothed.sum()

    p = distribution(observed)
    q = distribution(predicted)
    return float(p @ np.log(p / q))


def reach_factors(cascades: Cascades, log_reach: np.ndarray) -> dict[str, Any]:
    """Reports the mean log reach where exactly the named factors are active.

    The factors are the user (u), its neighbourhood at each hop (h1 to h3) and the action (a). Whether they
    are active is judged by other adoptions than the row's.
    """
    adoptions = cascades.events
    dataset, _ = out_of_fold(cascades, log_reach, np.ones(adoptions.count, bool), "action")
    features = dict(zip(USER_FEATURES + ACTION_FEATURES, dataset.columns.T, strict=True))

    def cell(mask: np.ndarray) -> dict[str, Any]:
        mean = float(dataset.label[mask].mean()) if mask.any() else None
        return {"mean": mean, "events": int(mask.sum())}

    def by_distance(name: str) -> np.ndarray:
        return np.column_stack([features[name], *(features[f"{name}, hop {hop}"] for hop in HOPS)])

    is_influential = by_distance("influence") >= MIN_INFLUENCE
    is_prone = by_distance("prone") >= MIN_PRONENESS
    table_4 = {}
    for depth in range(len(HOPS) + 1):
        name = "+".join(["u", *(f"h{hop}" for hop in HOPS[:depth])])
        within_depth = np.arange(len(HOPS) + 1) <= depth
        table_4[name] = {
            "influence": cell((is_influential == within_depth).all(axis=1)),
            "prone": cell((is_prone == within_depth).all(axis=1)),
        }

    user = features["influence"] >= MIN_INFLUENCE
    action = features["action's influence"] >= MIN_INFLUENCE
    table_5 = {
        "neither": cell(~user & ~action),
        "u": cell(user & ~action),
        "a": cell(action & ~user),
        "u+a": cell(user & action),
        "u+a+all hops": cell(action & is_influential.all(axis=1)),
    }
    return {
        "by_neighbourhood": table_4,
        "by_user_and_action": table_5,
        "coefficient_of_variation": {
            "users": _mean_variation(adoptions.user, log_reach),
            "actions": _mean_variation(adoptions.action, log_reach),
        },
    }


def _mean_variation(group: np.ndarray, values: np.ndarray) -> float | None:
    """Returns the mean coefficient of variation within the groups that have one."""
    count = np.bincount(group)
    total = np.bincount(group, values)
    squares = np.bincount(group, values**2)
    kept = (count > 1) & (total > 0)
    ratios = np.sqrt(np.maximum(squares[kept] * count[kept] / total[kept] ** 2 - 1, 0))
    return float(ratios.mean()) if kept.any() else None

"""Predicts the click rates of ads that training never saw, from each set of features: Dave's Table 1.

A quarter of the ads is held out. Every other ad is featurised without the eighth of the ads that it belongs
to, so the trees learn from ads without history, and no ad's clicks are in its own features.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.errors import InputError
from adrank.core.keys import KEY, mix
from adrank.core.progress import say
from adrank.features.click_graph import SIM_A, SIM_Q, ClickGraph
from adrank.features.encoded import EncodedTables
from adrank.features.features import AnyGroup, Features, choose_features
from adrank.features.lexical import LexicalMatch
from adrank.features.match import Match
from adrank.features.statistics import ClickStatistics
from adrank.learn.boosting import TreeRows, grow
from adrank.metrics.bootstrap import resampled_sums
from adrank.metrics.calibration import calibration_tables
from adrank.metrics.clicks import log_losses, logit, sigmoid
from adrank.training.building import fit_predictor
from adrank.training.fitting import TrainingSplits
from adrank.training.folds import FOLDS
from adrank.training.methods import METHODS
from adrank.training.preparation import TrainingData

# The paper's name for each level of the ad hierarchy, and our column for it.
HIERARCHY = {
    "Term": "click rate of keyword",
    "Creative": "click rate of creative",
    "Adgroup": "click rate of ad group",
    "Campaign": "click rate of campaign",
    "Account": "click rate of account",
    "Advertiser": "click rate of advertiser",
}
# Pairs are measured if they have enough impressions: the first of these thresholds that leaves MIN_PAIRS.
IMPRESSION_THRESHOLDS = (100, 30, 10, 1)
MIN_PAIRS = 200
MAX_TREE_ROWS = 400_000
# This many folds choose the number of trees, and the others grow them.
STOPPING_FOLDS = 2


def compare_cold_start(prepared: TrainingData) -> dict[str, Any]:
    """Measures each of the paper's feature sets, and the method auto, on held-out ads."""
    batch = prepared.batch
    ad_hashes = prepared.encoded_tables.ad.keys >> KEY(32)
    held_out = ad_hashes % KEY(4) == 0
    fold_of_ad = ad_hashes // KEY(4) % KEY(FOLDS)
    history = batch.rows_where(~held_out[batch.ad])
    test = batch.rows_where(held_out[batch.ad])
    if not (history.clicks.any() and test.clicks.any()):
        raise InputError(
            "The log has too few ads with clicks to hold out a quarter of them. Give a larger one."
        )
    predictions = _predict_as_in_paper(prepared, history, test, fold_of_ad)
    predictions["auto"] = _predict_with_auto(prepared, test, held_out)
    details = {"method": "auto", **calibration_tables(test, predictions["auto"], prepared.site_names)}
    return _measure_predictions(prepared.encoded_tables, test, predictions) | {"details": details}


def _paper_features(prepared: TrainingData) -> Features:
    """Returns the feature groups that the paper has, with nothing counted yet."""
    features = choose_features(
        prepared.vocabulary, prepared.batch, prepared.encoded_tables, extended=True, timed=False
    )
    paper_groups = Match | LexicalMatch | ClickGraph | ClickStatistics
    groups: list[AnyGroup] = [group for group in features.groups if isinstance(group, paper_groups)]
    return Features(groups=groups, exposure=features.exposure)


def _predict_as_in_paper(
    prepared: TrainingData, history: Batch, test: Batch, fold_of_ad: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns the test rows' click rates from two baselines, and from trees on each set of features."""
    tables = prepared.encoded_tables
    features = _paper_features(prepared)
    names = list(features.kinds)
    mean_ctr = float(np.clip(history.clicks.sum() / history.weight.sum(), 1e-9, 1 - 1e-9))

    say("Building features without each ad's own clicks")
    folds = []
    for fold in range(FOLDS):
        in_fold = (fold_of_ad == fold)[history.ad]
        batch = history.rows_where(in_fold)
        if batch.rows:
            batch = batch.thinned(MAX_TREE_ROWS // FOLDS)
            columns = features.counted(history.rows_where(~in_fold), tables).columns(batch, tables).dense
            start = np.full(batch.rows, logit(mean_ctr))
            folds.append(TreeRows(columns=columns, label=batch.label, weight=batch.weight, start=start))
    test_columns = features.counted(history, tables).columns(test, tables).dense

    # For an ad without history, its own rate is its smoothed parent's.
    parent_ctr = mean_ctr * np.exp(test_columns[names.index("click rate of ad")])
    predictions = {"Baseline": np.full(test.rows, mean_ctr), "Smoothed parent": np.minimum(parent_ctr, 0.999)}
    if len(folds) <= STOPPING_FOLDS:
        return predictions
    for title, feature_set in _feature_sets(names).items():
        say("Growing trees on %s", title)
        used = [names.index(name) for name in feature_set]
        trees = grow(
            _joined_columns(folds[STOPPING_FOLDS:], used),
            directions=[features.kinds[name] == "rate" for name in feature_set],
            categories=[],
            stop=_joined_columns(folds[:STOPPING_FOLDS], used),
        )
        tree_scores = trees.predict(test_columns[used]) if trees else np.zeros(test.rows)
        predictions[title] = sigmoid(logit(mean_ctr) + tree_scores)
    return predictions


def _joined_columns(folds: list[TreeRows], used: list[int]) -> TreeRows:
    return TreeRows.joined([rows._replace(columns=rows.columns[used]) for rows in folds])


def _predict_with_auto(prepared: TrainingData, test: Batch, held_out: np.ndarray) -> np.ndarray:
    say("Fitting auto")
    stream = prepared.stream and prepared.stream.without(held_out)
    without_held_out = replace(prepared, stream=stream, has_lists=False)
    splits = TrainingSplits.from_data(without_held_out, extended=True, folds=FOLDS)
    predictor, _ = fit_predictor(splits, METHODS["auto"], None)
    ctr, _ = predictor.predict(test, prepared.encoded_tables)
    return ctr


def _feature_sets(names: list[str]) -> dict[str, list[str]]:
    """Returns the paper's sets of features by their titles, as far as the columns `names` have them."""
    similarities = [SIM_Q, SIM_A]
    hierarchy = list(HIERARCHY.values())
    campaign = HIERARCHY["Campaign"]
    lexical = [name for name in names if name.startswith(("query and", "page and"))]
    sets = {"Sim-Q": [SIM_Q], "Sim-A": [SIM_A], "Sim-QA": similarities}
    sets |= {title: [name] for title, name in HIERARCHY.items()}
    sets |= {"AdH": hierarchy, "QADL": lexical}
    if SIM_Q in names and campaign in names:
        sets["Sim-QA + Camp"] = [*similarities, campaign]
        if lexical:
            sets["Sim-QA + Camp + QADL"] = [*similarities, campaign, *lexical]
    sets["All features"] = similarities + hierarchy + lexical

    available = {}
    for title, feature_set in sets.items():
        if present := [name for name in feature_set if name in names]:
            available[title] = present
    return available


def _impression_threshold(pair_impressions: np.ndarray) -> int:
    for threshold in IMPRESSION_THRESHOLDS:
        if (pair_impressions >= threshold).sum() >= MIN_PAIRS:
            return threshold
    return 1


def _measure_predictions(
    tables: EncodedTables, test: Batch, predictions: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Measures predictions over pairs of an ad and a query or page. The first must be "Baseline"."""
    ad_keys = tables.ad.keys[test.ad]
    context_keys = mix(tables.query.keys[test.query] | KEY(1), tables.page.keys[test.page] | KEY(1))
    pair_keys = mix(test.spread(context_keys), ad_keys)
    _, first_row_of_pair, pair_of_row = np.unique(pair_keys, return_index=True, return_inverse=True)
    ads, ad_of_pair = np.unique(ad_keys[first_row_of_pair], return_inverse=True)
    impressions = np.bincount(pair_of_row, test.weight)
    threshold = _impression_threshold(impressions)
    kept = impressions >= threshold
    observed = np.bincount(pair_of_row, test.clicks)[kept] / impressions[kept]

    results: dict[str, dict[str, Any]] = {}
    resampled_errors = {}
    for name, ctr in predictions.items():
        predicted = np.bincount(pair_of_row, test.weight * ctr)[kept] / impressions[kept]
        squared_errors = (predicted - observed) ** 2
        # An ad's pairs err together, so whole ads are resampled.
        errors_by_ad = np.bincount(ad_of_pair[kept], squared_errors, len(ads))
        (resampled_errors[name],) = resampled_sums(errors_by_ad[np.newaxis])
        no_better = resampled_errors[name] >= resampled_errors["Baseline"]
        results[name] = {
            "rmse": float(np.sqrt(np.mean(squared_errors))),
            "kl_divergence": float(np.mean(log_losses(observed, predicted) - log_losses(observed, observed))),
            "log_loss": float(np.average(log_losses(test.label, ctr), weights=test.weight)),
            "p_value": None if name == "Baseline" else float(np.mean(no_better)),
        }
    baseline = results["Baseline"]
    for result in results.values():
        result["improvement"] = 100 * (1 - result["rmse"] / (baseline["rmse"] or 1))
        result["log_loss_improvement"] = 100 * (1 - result["log_loss"] / baseline["log_loss"])
    note = (
        f"RMSE and KL divergence are over the {kept.sum():,} pairs of a query or page and an ad that have "
        f"{threshold} or more impressions, and log loss over all rows. Gains and p are against the training "
        "mean. Only auto sees position and user."
    )
    return {
        "feature_sets": results,
        "held_out_ads": len(ads),
        "pairs": int(kept.sum()),
        "least_impressions": threshold,
        "notes": [note],
    }

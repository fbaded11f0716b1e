"""Click rates of ads that training never saw, from each set of features: Dave's Table 1.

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
from adrank.features.features import AnyGroup, Features, choose_features
from adrank.features.lexical import LexicalMatch
from adrank.features.match import Match
from adrank.features.statistics import ClickStatistics
from adrank.learn.boosting import TreeRows, grow
from adrank.metrics.bootstrap import resampled_sums
from adrank.metrics.calibration import calibration_tables
from adrank.metrics.clicks import log_losses, logit, sigmoid
from adrank.training.fitting import TrainingSplits
from adrank.training.folds import FOLDS
from adrank.training.methods import METHODS
from adrank.training.preparation import TrainingData
from adrank.training.train import fit_predictor

LEVELS = {"Term": "keyword", "Creative": "creative", "Adgroup": "ad group", "Campaign": "campaign"}
LEVELS |= {"Account": "account", "Advertiser": "advertiser"}
MIN_IMPRESSIONS, MIN_PAIRS = (100, 30, 10, 1), 200
MAX_ROWS = 400_000


def compare_cold_start(prepared: TrainingData) -> dict[str, Any]:
    batch, encoded_tables = prepared.batch, prepared.encoded_tables
    hashed = encoded_tables.ad.keys >> KEY(32)
    held_out, fold = hashed % KEY(4) == 0, hashed // KEY(4) % KEY(FOLDS)
    history, test = (batch.rows_where(wanted[batch.ad]) for wanted in (~held_out, held_out))
    if not (history.clicks.any() and test.clicks.any()):
        raise InputError(
            "The log has too few ads with clicks to hold out a quarter of them. Give a larger one."
        )
    mean = float(np.clip(history.clicks.sum() / history.weight.sum(), 1e-9, 1 - 1e-9))
    everything = choose_features(prepared.vocabulary, batch, encoded_tables, extended=True, timed=False)
    papers: list[AnyGroup] = [
        group
        for group in everything.groups
        if isinstance(group, Match | LexicalMatch | ClickGraph | ClickStatistics)
    ]
    empty, parts = Features(papers, everything.exposure), []
    say("Building features without each ad's own clicks")
    for number in range(FOLDS):
        own = (fold == number)[history.ad]
        rows = history.rows_where(own)
        if rows.rows:
            rows = rows.thinned(MAX_ROWS // FOLDS)
            columns = (
                empty.counted(history.rows_where(~own), encoded_tables).columns(rows, encoded_tables).dense
            )
            parts.append(TreeRows(columns, rows.label, rows.weight, np.full(rows.rows, logit(mean))))
    asked, names = (
        empty.counted(history, encoded_tables).columns(test, encoded_tables).dense,
        list(empty.kinds),
    )
    # For an ad without history, its own rate is its smoothed parent's.
    parent = np.minimum(mean * np.exp(asked[names.index("click rate of ad")]), 0.999)
    predictions = {"Baseline": np.full(test.rows, mean), "Smoothed parent": parent}
    for title, chosen in _feature_sets(names).items() if len(parts) > 2 else ():
        say("Growing trees on %s", title)
        used = [names.index(name) for name in chosen]
        training, stopping = (
            TreeRows.joined([part._replace(columns=part.columns[used]) for part in own])
            for own in (parts[2:], parts[:2])
        )
        trees = grow(training, [empty.kinds[name] == "rate" for name in chosen], [], stopping)
        predictions[title] = sigmoid(
            logit(mean) + (trees.predict(asked[used]) if trees else np.zeros(test.rows))
        )
    say("Fitting auto")
    rest = replace(prepared, stream=prepared.stream and prepared.stream.without(held_out), has_lists=False)
    predictor = fit_predictor(TrainingSplits.from_data(rest, True, FOLDS), METHODS["auto"], None)[0]
    predictions["auto"] = predictor.predict(test, encoded_tables)[0]
    details = {"method": "auto", **calibration_tables(test, predictions["auto"], prepared.site_names)}
    return _measured(prepared, test, predictions) | {"details": details}


def _feature_sets(names: list[str]) -> dict[str, list[str]]:
    """The paper's, as far as the log has them."""
    levels = {title: [f"click rate of {level}"] for title, level in LEVELS.items()}
    hierarchy = [name for (name,) in levels.values()]
    lexical = [name for name in names if name.startswith(("query and", "page and"))]
    sets = {
        "Sim-Q": [SIM_Q],
        "Sim-A": [SIM_A],
        "Sim-QA": [SIM_Q, SIM_A],
        **levels,
        "AdH": hierarchy,
        "QADL": lexical,
    }
    if SIM_Q in names and levels["Campaign"][0] in names:
        sets["Sim-QA + Camp"] = sets["Sim-QA"] + levels["Campaign"]
        if lexical:
            sets["Sim-QA + Camp + QADL"] = sets["Sim-QA + Camp"] + lexical
    sets["All features"] = sets["Sim-QA"] + hierarchy + lexical
    return {
        title: present for title, own in sets.items() if (present := [name for name in own if name in names])
    }


def _measured(prepared: TrainingData, test: Batch, predictions: dict[str, np.ndarray]) -> dict[str, Any]:
    encoded_tables, ad_keys = prepared.encoded_tables, prepared.encoded_tables.ad.keys[test.ad]
    asker = mix(encoded_tables.query.keys[test.query] | KEY(1), encoded_tables.page.keys[test.page] | KEY(1))
    _, example, pair = np.unique(mix(test.spread(asker), ad_keys), return_index=True, return_inverse=True)
    shown = np.bincount(pair, test.weight)
    least = next((least for least in MIN_IMPRESSIONS if (shown >= least).sum() >= MIN_PAIRS), 1)
    kept, (ads, ad) = shown >= least, np.unique(ad_keys[example], return_inverse=True)
    observed, results = np.bincount(pair, test.clicks)[kept] / shown[kept], dict[str, dict[str, Any]]()
    errors = {}
    for name, ctr in predictions.items():
        predicted = np.bincount(pair, test.weight * ctr)[kept] / shown[kept]
        # An ad's pairs err together, so whole ads are resampled.
        errors[name] = resampled_sums(np.bincount(ad[kept], (predicted - observed) ** 2, len(ads))[None])[0]
        own = results[name] = {
            "rmse": float(np.sqrt(np.mean((predicted - observed) ** 2))),
            "kl_divergence": float(np.mean(log_losses(observed, predicted) - log_losses(observed, observed))),
            "log_loss": float(np.average(log_losses(test.label, ctr), weights=test.weight)),
            "p_value": None if name == "Baseline" else float(np.mean(errors[name] >= errors["Baseline"])),
        }
        own["improvement"] = 100 * (1 - own["rmse"] / (results["Baseline"]["rmse"] or 1))
        own["log_loss_improvement"] = 100 * (1 - own["log_loss"] / results["Baseline"]["log_loss"])
    note = (
        f"RMSE and KL divergence are over the {kept.sum():,} pairs of a query or page and an ad that have "
        f"{least} or more impressions, and log loss over all rows. Gains and p are against the training "
        "mean. Only auto sees position and user."
    )
    return {
        "feature_sets": results,
        "held_out_ads": len(ads),
        "pairs": int(kept.sum()),
        "least_impressions": least,
        "notes": [note],
    }

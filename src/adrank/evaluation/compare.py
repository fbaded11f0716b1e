"""Compares each method with the baseline on a log, as in the first paper's Tables 1 and 3 and Figure 2.

The log is cut 4 : 2 : 2. A method is tuned on the second part, fitted on the first two, tested on the third.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.core.ragged import lengths_of, run_sums
from adrank.core.threads import one_blas_thread
from adrank.evaluation.cold_start import compare_cold_start
from adrank.evaluation.curves import learning_curves
from adrank.evaluation.importance import describe_model
from adrank.io.files import Source
from adrank.io.schema import read_options_from
from adrank.metrics.bootstrap import ratio_interval, resampled_sums
from adrank.metrics.calibration import calibration_tables, position_only
from adrank.metrics.clicks import MICRO, log_losses, measure, micro_by_request
from adrank.models.predictor import Predictor
from adrank.training.building import fit_predictor
from adrank.training.fitting import TrainingSplits
from adrank.training.folds import FIRST_TEST_FOLD, FIRST_VALIDATION_FOLD, fold_cuts
from adrank.training.methods import METHODS, NO_PAIRS, method_named
from adrank.training.preparation import TrainingData, prepare
from adrank.training.sources import Sources

MAX_SHOWN_SITES = 12
ALL_SITES = "(all)"


def compare(
    log: Source,
    *,
    ads: Source | None = None,
    users: Source | None = None,
    pages: Source | None = None,
    clicks: Source | None = None,
    taxonomy: Source | None = None,
    graph: Source | None = None,
    undirected: bool = False,
    features: Sequence[str] = (),
    methods: Sequence[str] = (),
    per_site: bool = False,
    cold_start: bool = False,
    negative_rate: float = 1.0,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> dict[str, Any]:
    """Returns each method's accuracy on the last quarter of a log. It takes the inputs of `train`.

    `methods` narrows the comparison; the baseline is always in it.
    """
    wanted = {"baseline", *methods} if methods else set(METHODS)
    for name in wanted:
        method_named(name)  # Refuses an unknown name.
    sources = Sources(
        log=log,
        ads=ads,
        users=users,
        pages=pages,
        clicks=clicks,
        negative_rate=negative_rate,
        taxonomy=taxonomy,
        graph=graph,
        undirected=undirected,
    )
    options = read_options_from(columns, ignore, encoding, features)
    prepared = prepare(sources, options, max_rows=np.inf if cold_start else None)
    with one_blas_thread():
        if cold_start:
            return compare_cold_start(prepared)
        return _compare(prepared, [name for name in METHODS if name in wanted], per_site)


@dataclass
class _Fits:
    """Holds what came of fitting the methods."""

    predictions: dict[str, np.ndarray]  # by method, the click rate of each test row
    settings: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # by method, the reason
    learning_curves: Any = None
    last_predictor: Predictor | None = None


def _compare(prepared: TrainingData, names: list[str], per_site: bool) -> dict[str, Any]:
    batch = prepared.batch
    cuts = fold_cuts(batch, prepared.timed)
    history = batch.slice(0, cuts[FIRST_TEST_FOLD])
    test = batch.slice(cuts[FIRST_TEST_FOLD], cuts[-1])
    if not (history.clicks.any() and test.clicks.any()):
        raise InputError(
            "The log is too small to compare on: its first three quarters and its last need a click each."
        )
    fits = _fit_methods(prepared, history, test, names, per_site)
    sites = _site_masks(prepared)
    by_site = {}
    for site, in_site in sites.items():
        in_test = in_site[cuts[FIRST_TEST_FOLD] :]
        if in_test.any():
            by_site[site] = _against_baseline(test, fits.predictions, in_test)
    return {
        "methods": by_site.pop(ALL_SITES),
        "sites": by_site,
        "split_by": "time" if prepared.timed else "hash",
        "skipped": fits.skipped,
        "settings": fits.settings,
        "learning_curves": fits.learning_curves,
        "details": _describe_last_method(prepared, test, fits),
        "data": _describe_data(batch, cuts, sites),
        "notes": _notes(prepared, history, fits.predictions),
    }


def _fit_methods(
    prepared: TrainingData, history: Batch, test: Batch, names: list[str], per_site: bool
) -> _Fits:
    """Fits each method and predicts the test rows. Methods with the same features share their splits."""
    fits = _Fits(predictions={"position only": position_only(history, test.position)})
    tables = prepared.encoded_tables
    site_names = prepared.site_names if per_site else None
    for extended in (False, True):
        splits = None
        for name in names:
            method = METHODS[name]
            if method.extended != extended:
                continue
            if method.requests == "clicked" and not history.paired().any():
                fits.skipped[name] = f"It {NO_PAIRS}."
                continue
            splits = splits or TrainingSplits.from_data(prepared, extended, FIRST_TEST_FOLD)
            say("Fitting %s", name)
            predictor, summary = fit_predictor(splits, method, site_names)
            fits.predictions[name] = predictor.predict(test, tables)[0]
            fits.settings[name] = summary["settings"]
            fits.last_predictor = predictor
        if splits and not extended:
            say("Drawing learning curves")
            fits.learning_curves = learning_curves(splits, test, tables, fits.settings)
    return fits


def _describe_last_method(prepared: TrainingData, test: Batch, fits: _Fits) -> dict[str, Any]:
    """Returns the calibration and the important features of the method that was fitted last."""
    assert fits.last_predictor is not None  # The baseline is never skipped.
    name = list(fits.predictions)[-1]
    return {
        "method": name,
        **calibration_tables(test, fits.predictions[name], prepared.site_names),
        **describe_model(fits.last_predictor, test, prepared.encoded_tables, gains=True),
    }


def _site_masks(prepared: TrainingData) -> dict[str, np.ndarray]:
    """Returns which requests belong to all sites, and to each of the busiest if there are several."""
    batch = prepared.batch
    masks = {ALL_SITES: np.ones(batch.requests, bool)}
    count = min(MAX_SHOWN_SITES, len(np.unique(batch.site)))
    if count > 1:
        for site in np.argsort(-np.bincount(batch.site), kind="stable")[:count]:
            masks[prepared.site_names[site] or "(none)"] = batch.site == site
    return masks


def _describe_data(batch: Batch, cuts: np.ndarray, sites: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Returns the counts of requests and clicks for each site in each part of the log."""
    parts = {
        "training": (0, cuts[FIRST_VALIDATION_FOLD]),
        "validation": (cuts[FIRST_VALIDATION_FOLD], cuts[FIRST_TEST_FOLD]),
        "test": (cuts[FIRST_TEST_FOLD], cuts[-1]),
    }
    rows = []
    for site, in_site in sites.items():
        for part, (start, stop) in parts.items():
            requests = start + np.flatnonzero(in_site[start:stop])
            rows.append({"site": site, "part": part, **_counts(batch.take(requests))})
    return rows


def _counts(batch: Batch) -> dict[str, Any]:
    clicked = batch.clicked()
    count = int(clicked.sum())
    return {
        "requests": batch.requests,
        "clicked_requests": count,
        "ads_per_clicked_request": float(lengths_of(batch.offsets)[clicked].mean()) if count else None,
        "clicks_per_clicked_request": float(batch.clicks.sum() / count) if count else None,
    }


def _against_baseline(test: Batch, predictions: dict[str, np.ndarray], mask: np.ndarray) -> dict[str, Any]:
    """Returns each method's metrics, and their change against the baseline in percent with a 95% interval."""
    batch = test.take(np.flatnonzero(mask))
    rows = test.spread(mask)
    results = {}
    resamples = {}
    for name, test_ctr in predictions.items():
        ctr = test_ctr[rows]
        losses = run_sums(batch.offsets, batch.weight * log_losses(batch.label, ctr))
        resamples[name] = resampled_sums(np.vstack([micro_by_request(batch, ctr), losses]))
        results[name] = measure(batch, ctr)
    baseline = results["baseline"]
    metrics = (*MICRO, "log_loss")
    for name, result in results.items():
        result["delta"] = dict.fromkeys(metrics)
        result["delta_interval"] = dict.fromkeys(metrics)
        for metric, sums, baseline_sums in zip(metrics, resamples[name], resamples["baseline"], strict=True):
            if result[metric] is None or not baseline[metric]:
                continue
            interval = ratio_interval(sums, baseline_sums)
            result["delta"][metric] = _percent_change(result[metric] / baseline[metric])
            result["delta_interval"][metric] = interval and [_percent_change(end) for end in interval]
    return results


def _percent_change(ratio: float) -> float:
    return 100 * (ratio - 1)


def _notes(prepared: TrainingData, history: Batch, predictions: dict[str, np.ndarray]) -> list[str]:
    notes = list(prepared.stream.logs.notes if prepared.stream else [])
    if "lr" in predictions:
        notes.append("lr sees clicked requests only, so its level is not a probability.")
    if not history.paired().any():
        notes.append(
            "No request has both a clicked and a skipped ad, so there are no pairs and no micro metrics."
        )
    return notes

"""Every method against the baseline on a user's own log: the first paper's Tables 1 and 3 and Figure 2.

The log is cut 4 : 2 : 2. A method is tuned on the second part, fitted on the first two, tested on the third.
"""

from collections.abc import Mapping, Sequence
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
from adrank.training.building import fit_predictor
from adrank.training.fitting import TrainingSplits
from adrank.training.folds import fold_cuts
from adrank.training.methods import METHODS, NO_PAIRS, method_named
from adrank.training.preparation import TrainingData, prepare
from adrank.training.sources import Sources

TEST_FROM = 6
SHOWN_SITES = 12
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
    """Takes `train`'s inputs. `methods` narrows the comparison; the baseline is always in it."""
    wanted = {"baseline", *methods} if methods else set(METHODS)
    for name in wanted:
        method_named(name)
    prepared = prepare(
        Sources(
            log,
            ads,
            users,
            pages,
            clicks,
            negative_rate,
            taxonomy=taxonomy,
            graph=graph,
            undirected=undirected,
        ),
        read_options_from(columns, ignore, encoding, features),
        max_rows=np.inf if cold_start else None,
    )
    with one_blas_thread():
        if cold_start:
            return compare_cold_start(prepared)
        return _compare(prepared, [name for name in METHODS if name in wanted], per_site)


def _compare(prepared: TrainingData, names: list[str], per_site: bool) -> dict[str, Any]:
    batch, cuts = prepared.batch, fold_cuts(prepared.batch, prepared.timed)
    history, test = batch.slice(0, cuts[TEST_FROM]), batch.slice(cuts[TEST_FROM], cuts[-1])
    if not (history.clicks.any() and test.clicks.any()):
        raise InputError(
            "The log is too small to compare on: its first three quarters and its last need a click each."
        )
    result: dict[str, Any] = {"split_by": "time" if prepared.timed else "hash", "skipped": {}, "settings": {}}
    predictions = {"position only": position_only(history, test.position)}
    for extended in (False, True):
        splits = None
        for name in (name for name in names if METHODS[name].extended == extended):
            if METHODS[name].requests == "clicked" and not history.paired().any():
                result["skipped"][name] = f"It {NO_PAIRS}."
                continue
            splits = splits or TrainingSplits.from_data(prepared, extended, TEST_FROM)
            say("Fitting %s", name)
            predictor, fit = fit_predictor(splits, METHODS[name], prepared.site_names if per_site else None)
            predictions[name], result["settings"][name] = (
                predictor.predict(test, prepared.encoded_tables)[0],
                fit["settings"],
            )
        if splits and not extended:
            say("Drawing learning curves")
            result["learning_curves"] = learning_curves(
                splits, test, prepared.encoded_tables, result["settings"]
            )
    last = list(predictions)[-1]
    result["details"] = {
        "method": last,
        **calibration_tables(test, predictions[last], prepared.site_names),
        **describe_model(predictor, test, prepared.encoded_tables, gains=True),
    }
    busiest = np.argsort(-np.bincount(batch.site), kind="stable")[
        : min(SHOWN_SITES, len(np.unique(batch.site)))
    ]
    sites = {ALL_SITES: np.ones(batch.requests, bool)}
    sites |= {
        prepared.site_names[site] or "(none)": batch.site == site for site in busiest if len(busiest) > 1
    }
    parts = {"training": (0, cuts[4]), "validation": (cuts[4], cuts[6]), "test": (cuts[6], cuts[8])}
    result["data"] = [
        {"site": site, "part": part, **_counts(batch.take(start + np.flatnonzero(own[start:stop])))}
        for site, own in sites.items()
        for part, (start, stop) in parts.items()
    ]
    by_site = {
        site: _against_baseline(test, predictions, own[cuts[TEST_FROM] :])
        for site, own in sites.items()
        if own[cuts[TEST_FROM] :].any()
    }
    return {
        "methods": by_site.pop(ALL_SITES),
        "sites": by_site,
        **result,
        "notes": _notes(prepared, history, predictions),
    }


def _counts(batch: Batch) -> dict[str, Any]:
    clicked = batch.clicked()
    count = int(clicked.sum())
    return {
        "requests": batch.requests,
        "clicked_requests": count,
        "ads_per_clicked_request": float(lengths_of(batch.offsets)[clicked].mean()) if count else None,
        "clicks_per_clicked_request": float(batch.clicks.sum() / count) if count else None,
    }


def _against_baseline(test: Batch, predictions: dict[str, np.ndarray], wanted: np.ndarray) -> dict[str, Any]:
    """Each method's measures, and its change against the baseline in percent with a 95% interval."""
    batch, rows, results = test.take(np.flatnonzero(wanted)), test.spread(wanted), {}
    sums = {}
    for name, ctr in predictions.items():
        losses = run_sums(batch.offsets, batch.weight * log_losses(batch.label, ctr[rows]))
        sums[name] = resampled_sums(np.vstack([micro_by_request(batch, ctr[rows]), losses]))
        results[name] = measure(batch, ctr[rows])
    for name, result in results.items():
        result["delta"], result["delta_interval"] = {}, {}
        for metric, own, base in zip((*MICRO, "log_loss"), sums[name], sums["baseline"], strict=True):
            defined = result[metric] is not None and results["baseline"][metric]
            interval = ratio_interval(own, base) if defined else None
            result["delta"][metric] = (
                100 * (result[metric] / results["baseline"][metric] - 1) if defined else None
            )
            result["delta_interval"][metric] = interval and [100 * (end - 1) for end in interval]
    return results


def _notes(prepared: TrainingData, history: Batch, predictions: dict[str, np.ndarray]) -> list[str]:
    notes = list(prepared.stream.logs.notes if prepared.stream else [])
    if "lr" in predictions:
        notes.append("lr sees clicked requests only, so its level is not a probability.")
    if not history.paired().any():
        notes.append(
            "No request has both a clicked and a skipped ad, so there are no pairs and no micro metrics."
        )
    return notes

"""From a user's tables to a model's content: afresh, or by carrying a model forward over a new log."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adrank.core.errors import InputError
from adrank.core.progress import say, warn
from adrank.core.threads import both, worker_count
from adrank.features.encoded import NOBODY
from adrank.features.features import choose_features
from adrank.index.ad_lists import AdLists, clicked_ads, clicked_for_similar
from adrank.io.inspection import describe
from adrank.io.schema import ReadOptions
from adrank.metrics.clicks import logit, measure
from adrank.models.artifact import ModelArtifact
from adrank.models.dependencies import dependencies_of
from adrank.models.file import NamedModel
from adrank.models.indexing import clicked_in, in_order_of_merit
from adrank.models.inventory import Inventory
from adrank.models.predictor import Predictor
from adrank.models.scorer import Scorer
from adrank.training.fitting import TrainingSplits, fit_method
from adrank.training.folds import FOLDS
from adrank.training.methods import NO_PAIRS, Method, method_named
from adrank.training.preparation import TrainingData, prepare
from adrank.training.screening import screen_columns
from adrank.training.sources import Sources
from adrank.training.updating import updated
from adrank.training.verdict import verdict

DEFAULT_PRIOR_CTR = 0.02
MIN_CLICKED_REQUESTS_A_SITE = 300
MAX_SITE_MODELS = 64

# It returns what was learned, and what the model's summary says of that.
type Learner = Callable[[], tuple[Predictor, dict[str, Any]]]


@dataclass(frozen=True)
class FitSettings:
    """How a model is fitted. What is None is chosen on validation data."""

    method: str = "auto"
    loss: str | None = None
    C: float | None = None
    per_site: bool = False
    prior_ctr: float = DEFAULT_PRIOR_CTR

    def __post_init__(self) -> None:
        method_named(self.method, self.loss)
        if self.C is not None and not 0 < self.C < np.inf:
            raise InputError(f"C is {self.C}. Give a positive number, or leave it to validation.")
        if not 0 < self.prior_ctr < 1:
            raise InputError(f"The prior click rate is {self.prior_ctr}. Give a rate between 0 and 1.")


def build_model(sources: Sources, options: ReadOptions, settings: FitSettings) -> ModelArtifact:
    prepared = prepare(sources, options)
    method = method_named(settings.method, settings.loss)
    stream = prepared.stream
    if stream and method.requests == "clicked" and not prepared.batch.paired().any():
        name = stream.logs.frame.name
        raise InputError(f"{name}: the method {settings.method} {NO_PAIRS}. Use the method auto.")

    def learn() -> tuple[Predictor, dict[str, Any]]:
        if stream is None:
            fit = {"method": "relevance", "prior_ctr": settings.prior_ctr}
            return _relevance_only(prepared, settings.prior_ctr), fit
        splits = TrainingSplits.from_data(prepared, method.extended, FOLDS)
        say("Fitting %s", settings.method)
        return fit_predictor(splits, method, prepared.site_names if settings.per_site else None, settings.C)

    return _assemble(prepared, settings.method, learn, old=None)


def update_model(
    old: NamedModel, sources: Sources, options: ReadOptions, settings: FitSettings
) -> ModelArtifact | None:
    """Returns None if the model has seen all of the log, or the rest has nothing to learn from."""
    before = old.artifact
    method = before.summary["method"]
    fixed = (
        settings.loss,
        settings.C,
        sources.embeddings,
        sources.taxonomy,
        sources.extractor,
        sources.graph,
        sources.language,
        sources.judgments,
    )
    changes_something = settings.per_site or options.features or any(value is not None for value in fixed)
    if changes_something or settings.method not in ("auto", method):
        raise InputError(
            "--from keeps the model's method, features, relevance and graph. Give only the log and tables."
        )
    if sources.log is None or method == "relevance":
        raise InputError("--from needs a new log, and a model that has learned from one. Train without it.")
    prepared = prepare(sources, options, before)
    stream = prepared.stream
    assert stream
    if skipped := stream.logs.frame.rows - stream.rows:
        note = f"{skipped:,} rows are left out, because the model has counted their time or their file."
        stream.logs.notes.append(note)
    if not stream.rows:
        warn("The model has seen all of this log, or a later time, and stays as it is.")
        return None
    if not stream.clicks or stream.clicks >= stream.impressions:
        outcomes = "skips" if stream.clicks else "clicks"
        warn(
            "There are no new %s in the %s new rows, so the model stays as it is.",
            outcomes,
            f"{stream.rows:,}",
        )
        return None
    artifact = _assemble(prepared, method, lambda: updated(before, prepared), before)
    earlier = clicked_in(artifact.inventory, before)
    artifact.clicked = {side: lists.before(earlier[side]) for side, lists in artifact.clicked.items()}
    summary = artifact.summary
    given_kinds = {frame.schema.name for frame in prepared.frames}
    summary["tables"] += [table for table in before.summary["tables"] if table["kind"] not in given_kinds]
    summary |= {name: before.summary[name] + summary[name] for name in ("rows", "requests", "clicks")}
    summary |= {name: before.summary[name] for name in ("split_by", "log_columns")}
    summary["relevance"] = before.summary.get("relevance")
    summary |= {"updated_from": old.name, "new_rows": stream.rows}
    return artifact


def _assemble(
    prepared: TrainingData, method: str, learn: Learner, old: ModelArtifact | None
) -> ModelArtifact:
    if prepared.stream:
        # Both jobs use it, and two threads that import it at once can deadlock.
        import scipy.linalg  # noqa: F401
    (predictor, fit), (inventory, clicked) = both(learn, lambda: _indexes(prepared))
    artifact = ModelArtifact(
        summary={"method": method, **_data_summary(prepared, predictor), **fit},
        dependencies=dependencies_of(prepared.vocabulary),
        read_options=prepared.reading,
        vocabulary=prepared.vocabulary,
        entities=prepared.entities,
        predictor=predictor,
        inventory=inventory,
        retrieval=prepared.retrieval,
        clicked=clicked,
        watermark=prepared.stream.seen(old.watermark if old else None) if prepared.stream else None,
    )
    return in_order_of_merit(artifact)


def fit_predictor(
    splits: TrainingSplits, method: Method, site_names: list[str] | None, C: float | None = None
) -> tuple[Predictor, dict[str, Any]]:
    """With `site_names`, each site that has enough clicks gets a scorer of its own."""
    features = splits.for_refit.features
    shared = fit_method(splits, method, C)
    scorer_of_site = np.zeros(len(features.exposure.site_counts), np.int64)
    predictor = Predictor(features, [shared.scorer], scorer_of_site, splits.relevance)
    validation = splits.validation.batch()
    ctr = shared.validation_ctr
    site_settings = {}
    for site in _busy_sites(splits, method) if site_names else ():
        if site_names and site_names[site]:
            say("Fitting the site %s", site_names[site])
            fitted = fit_method(splits.where(lambda batch: batch.site == site), method, C)  # noqa: B023
            scorer_of_site[site] = len(predictor.scorers)
            predictor.scorers.append(fitted.scorer)
            ctr[validation.spread(validation.site) == site] = fitted.validation_ctr
            site_settings[site_names[site]] = fitted.settings
    fit = {"settings": shared.settings, "site_models": site_settings, "validation": measure(validation, ctr)}
    fit["verdict"] = verdict(splits.training.batch(), validation, ctr, is_fitted=True)
    return predictor, fit


def _busy_sites(splits: TrainingSplits, method: Method) -> list[int]:
    batch = splits.for_refit.batch()
    counts = np.bincount(batch.site[batch.paired() if method.requests == "clicked" else batch.clicked()])
    busiest = np.argsort(-counts, kind="stable")[:MAX_SITE_MODELS]
    return busiest[counts[busiest] >= MIN_CLICKED_REQUESTS_A_SITE].tolist()


def _relevance_only(prepared: TrainingData, prior_ctr: float) -> Predictor:
    features = choose_features(
        prepared.vocabulary, prepared.batch, prepared.encoded_tables, extended=False, timed=False
    )
    sites = len(NOBODY)
    scorer = Scorer(
        dense=np.zeros(0),
        sparse=np.zeros(0, np.float32),
        linear_share=1.0,
        site_levels=np.full(sites, logit(prior_ctr)),
        site_slopes=np.zeros(sites),
        curve=np.zeros(2),
        depth_terms=np.zeros(2),
    )
    return Predictor(features, [scorer], np.zeros(sites, np.int64), prepared.vocabulary.relevance)


def _data_summary(prepared: TrainingData, predictor: Predictor) -> dict[str, Any]:
    stream = prepared.stream
    log = stream and stream.logs
    needed = ["query", "page_id", "user_id", "site", "position", *(log.frame.features if log else ())]
    split_by = "time" if prepared.timed else "hash"
    return {
        "rows": stream.rows if stream else 0,
        "requests": stream.requests if stream else 0,
        "clicks": round(stream.clicks) if stream else 0,
        "ads": len(prepared.ads),
        "language": prepared.vocabulary.language.analyzer.language,
        "relevance": prepared.relevance_fit,
        "split_by": split_by if log else None,
        "tables": list(map(describe, prepared.frames)),
        "log_columns": [name for name in needed if log and log.has(name)],
        "feature_groups": list(dict.fromkeys(group.title for group in predictor.features.groups)),
        "screened_columns": screen_columns(log.spool) if log else [],
        "notes": log.notes if log else [],
        "workers": worker_count(),
    }


def _indexes(prepared: TrainingData) -> tuple[Inventory, dict[str, AdLists]]:
    batch = prepared.batch
    tables = prepared.encoded_tables
    encoded = tables.ad.head(len(prepared.ads) + len(NOBODY))
    grammar = prepared.vocabulary.language.analyzer.grammar
    inventory = Inventory.build(prepared.ads, encoded, prepared.ads_are_listed, grammar)
    if "clicks" not in prepared.retrieval.sources or not batch.rows:
        return inventory, {}
    ads = inventory.entities.index.find(tables.ad.keys)[batch.ad]
    clicks = batch.clicks
    clicked = {}
    for side, list_ads in (("query", clicked_for_similar), ("page", clicked_ads), ("user", clicked_ads)):
        clicked[side] = list_ads(getattr(tables, side).keys[batch.rows_in(side)], ads, clicks, batch.weight)
    return inventory, clicked

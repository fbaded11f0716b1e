"""From a user's tables to a model."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adrank.api.model import Model, load
from adrank.core.cluster import using
from adrank.core.errors import InputError
from adrank.core.progress import say, warn
from adrank.core.threads import both, one_blas_thread, worker_count
from adrank.features.encoding import NOBODY
from adrank.features.features import choose_features
from adrank.features.relevance import DEFAULT_SOURCES, relevance_weights
from adrank.index.ad_lists import AdLists, clicked_ads
from adrank.io.clicklog.watermark import Watermark
from adrank.io.files import Source
from adrank.io.inspection import describe
from adrank.io.schema import read_options_from
from adrank.metrics.clicks import logit, measure
from adrank.models.artifact import ModelArtifact
from adrank.models.indexing import in_order_of_merit, renumbered
from adrank.models.inventory import Inventory
from adrank.models.predictor import Predictor
from adrank.models.scorer import Scorer
from adrank.text.words import STEMMER_VERSION
from adrank.training.fitting import TrainingSplits, fit_method
from adrank.training.folds import FOLDS
from adrank.training.methods import NO_PAIRS, Method, method_named
from adrank.training.preparation import TrainingData, prepare
from adrank.training.sources import Sources
from adrank.training.updating import updated

DEFAULT_PRIOR_CTR = 0.02
MIN_CLICKED_REQUESTS_A_SITE, MAX_SITE_MODELS = 300, 64


def train(
    log: Source | None = None,
    *,
    ads: Source | None = None,
    users: Source | None = None,
    pages: Source | None = None,
    clicks: Source | None = None,
    features: Sequence[str] = (),
    method: str = "auto",
    per_site: bool = False,
    negative_rate: float = 1.0,
    loss: str | None = None,
    C: float | None = None,
    prior_ctr: float = DEFAULT_PRIOR_CTR,
    retrieval: Sequence[str] = tuple(DEFAULT_SOURCES),
    embeddings: str | None = None,
    taxonomy: Source | None = None,
    extractor: Any = None,
    graph: Source | None = None,
    undirected: bool = False,
    start: Model | str | os.PathLike[str] | None = None,
    cluster: str | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> Model:
    """Tables are paths, lists of paths or data frames. `columns` maps our column names to yours.

    `start` is a model to carry forward over a new log. `cluster` is "local" or a Dask scheduler's address.
    """
    chosen = method_named(method, loss)
    if C is not None and not 0 < C < np.inf:
        raise InputError(f"C is {C}. Give a positive number, or leave it to validation.")
    if not 0 < prior_ctr < 1:
        raise InputError(f"The prior click rate is {prior_ctr}. Give a rate between 0 and 1.")
    sources = Sources(
        log,
        ads,
        users,
        pages,
        clicks,
        negative_rate,
        [retrieval] if isinstance(retrieval, str) else retrieval,
        embeddings=embeddings,
        taxonomy=taxonomy,
        extractor=extractor,
        graph=graph,
        undirected=undirected,
    )
    reading = read_options_from(columns, ignore, encoding, features)
    with using(cluster) as workers, one_blas_thread():
        if start is None:
            artifact = _afresh(prepare(sources, reading), method, chosen, per_site, C, prior_ctr)
        else:
            old = start if isinstance(start, Model) else load(start)
            fixed = (per_site, loss, C, embeddings, taxonomy, extractor, graph)
            if (
                method not in ("auto", old.method)
                or reading.features
                or any(one is not None and one is not False for one in fixed)
            ):
                raise InputError(
                    "--from keeps the model's method, features and graph. Give only the log and tables."
                )
            if log is None or old.method == "relevance":
                raise InputError(
                    "--from needs a new log, and a model that has learned from one. Train without it."
                )
            if (artifact := _carried(old, prepare(sources, reading, old.artifact))) is old.artifact:
                return old
        if workers:
            artifact.summary |= {
                "workers": workers.workers,
                "rounds": workers.rounds,
                "bytes_sent": workers.bytes_sent,
            }
        return Model(in_order_of_merit(artifact))


def _afresh(
    prepared: TrainingData, name: str, method: Method, per_site: bool, C: float | None, prior_ctr: float
) -> ModelArtifact:
    stream = prepared.stream
    if stream and method.requests == "clicked" and not prepared.batch.paired().any():
        raise InputError(f"{stream.logs.frame.name}: the method {name} {NO_PAIRS}. Use the method auto.")

    def learn() -> tuple[Predictor, dict[str, Any]]:
        if stream is None:
            return _relevance_only(prepared, prior_ctr), {"method": "relevance", "prior_ctr": prior_ctr}
        splits = TrainingSplits.from_data(prepared, method.extended, FOLDS)
        say("Fitting %s", name)
        return fit_predictor(splits, method, prepared.site_names if per_site else None, C)

    return _content(prepared, name, learn, None)


def _carried(old: Model, prepared: TrainingData) -> ModelArtifact:
    stream, before = prepared.stream, old.artifact
    assert stream
    if skipped := stream.logs.frame.rows - stream.rows:
        stream.logs.notes.append(
            f"{skipped:,} rows are left out, because the model has counted their time or their file."
        )
    if not stream.rows:
        warn("The model has seen all of this log, or a later time, and stays as it is.")
        return before
    artifact = _content(prepared, old.method, lambda: updated(before, prepared), before.seen)
    earlier = renumbered(before.clicked, artifact.inventory.catalog.index.find(before.inventory.ads.keys))
    artifact.clicked = {side: lists.before(earlier[side]) for side, lists in artifact.clicked.items()}
    totals = {name: before.summary[name] + artifact.summary[name] for name in ("rows", "requests", "clicks")}
    others = [
        table
        for table in before.summary["tables"]
        if table["kind"] not in {frame.schema.name for frame in prepared.frames}
    ]
    kept = {name: before.summary[name] for name in ("split_by", "log_columns")}
    artifact.summary |= (
        totals
        | kept
        | {"updated_from": old.name, "new_rows": stream.rows, "tables": artifact.summary["tables"] + others}
    )
    return artifact


def _content(
    prepared: TrainingData,
    method: str,
    learn: Callable[[], tuple[Predictor, dict[str, Any]]],
    seen: Watermark | None,
) -> ModelArtifact:
    (predictor, fit), (inventory, clicked) = both(learn, lambda: _indexes(prepared))
    summary = {"method": method, **_data_summary(prepared, predictor), **fit}
    learned = (prepared.reading, prepared.vocabulary, prepared.catalogs, predictor)
    seen = prepared.stream.seen(seen) if prepared.stream else None
    return ModelArtifact(summary, STEMMER_VERSION, *learned, inventory, prepared.retrieval, clicked, seen)


def fit_predictor(
    splits: TrainingSplits, method: Method, site_names: list[str] | None, C: float | None = None
) -> tuple[Predictor, dict[str, Any]]:
    """With `site_names`, each site that has enough clicks gets a scorer of its own."""
    features, shared = splits.for_refit.features, fit_method(splits, method, C)
    sites = len(features.exposure.site_counts)
    predictor = Predictor(features, [shared.scorer], np.zeros(sites, np.int64), splits.relevance)
    validation, ctr, by_site = splits.validation.batch(), shared.validation_ctr, {}
    if site_names:
        batch = splits.for_refit.batch()
        clicked = np.bincount(batch.site[batch.paired() if method.requests == "clicked" else batch.clicked()])
        for site in np.argsort(-clicked, kind="stable")[:MAX_SITE_MODELS]:
            if clicked[site] >= MIN_CLICKED_REQUESTS_A_SITE and site_names[site]:
                say("Fitting the site %s", site_names[site])
                own = fit_method(splits.where(lambda part: part.site == site), method, C)  # noqa: B023
                predictor.scorer_of_site[site] = len(predictor.scorers)
                predictor.scorers.append(own.scorer)
                ctr[validation.spread(validation.site) == site] = own.validation_ctr
                by_site[site_names[site]] = own.settings
    return predictor, {
        "settings": shared.settings,
        "site_models": by_site,
        "validation": measure(validation, ctr),
    }


def _relevance_only(prepared: TrainingData, prior_ctr: float) -> Predictor:
    features = choose_features(
        prepared.vocabulary, prepared.batch, prepared.encoded_tables, extended=False, timed=False
    )
    level, flat = np.full(len(NOBODY), logit(prior_ctr)), np.zeros(2)
    scorer = Scorer(np.zeros(0), np.zeros(0, np.float32), 1.0, level, 0 * level, flat, flat)
    return Predictor(
        features, [scorer], np.zeros(len(NOBODY), np.int64), relevance_weights(prepared.retrieval)
    )


def _data_summary(prepared: TrainingData, predictor: Predictor) -> dict[str, Any]:
    stream = prepared.stream
    log = stream and stream.logs
    needed = ["query", "page_id", "user_id", "site", "position", *(log.frame.features if log else ())]
    return {
        "rows": stream.rows if stream else 0,
        "requests": stream.requests if stream else 0,
        "clicks": round(stream.clicks) if stream else 0,
        "ads": len(prepared.ads),
        "split_by": ("time" if prepared.timed else "hash") if log else None,
        "tables": list(map(describe, prepared.frames)),
        "log_columns": [name for name in needed if log and log.has(name)],
        "feature_groups": list(dict.fromkeys(group.title for group in predictor.features.groups)),
        "notes": log.notes if log else [],
        "workers": worker_count(),
    }


def _indexes(prepared: TrainingData) -> tuple[Inventory, dict[str, AdLists]]:
    batch, encoded_tables, words = (
        prepared.batch,
        prepared.encoded_tables,
        len(prepared.vocabulary.language.lexicon),
    )
    encoded = encoded_tables.ad.head(len(prepared.ads) + len(NOBODY))
    inventory = Inventory.build(prepared.ads, encoded, prepared.ads_are_listed, words)
    ad, clicks, clicked = inventory.catalog.index.find(encoded_tables.ad.keys)[batch.ad], batch.clicks, {}
    for side in ("query", "page", "user") if "clicks" in prepared.retrieval and batch.rows else ():
        askers = batch.spread(getattr(encoded_tables, side).keys[getattr(batch, side)])
        clicked[side] = clicked_ads(askers, ad, clicks, batch.weight, borrowing=side == "query")
    return inventory, clicked

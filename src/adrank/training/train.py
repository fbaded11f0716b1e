"""From a user's tables to a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adrank.data.files import Source
from adrank.data.inspection import describe
from adrank.data.schema import reading_of
from adrank.features.encoding import NOBODY
from adrank.features.features import choose_features
from adrank.features.relevance import DEFAULT_SOURCES, relevance_weights
from adrank.metrics.clicks import logit, measure
from adrank.model.content import Content
from adrank.model.editing import in_order_of_merit
from adrank.model.inventory import Inventory
from adrank.model.model import Model
from adrank.model.predictor import Predictor
from adrank.model.scorer import Scorer
from adrank.retrieval.shortlists import Shortlists, clicked_ads
from adrank.runtime.errors import InputError
from adrank.runtime.progress import say
from adrank.runtime.threads import both, one_blas_thread, worker_count
from adrank.text.words import STEMMER_VERSION
from adrank.training.fitting import Material, fit_method
from adrank.training.folds import FOLDS
from adrank.training.methods import NO_PAIRS, Method, method_named
from adrank.training.preparation import Prepared, Sources, prepare

DEFAULT_PRIOR_CTR = 0.02
LEAST_CLICKED_REQUESTS_A_SITE, MOST_SITE_MODELS = 300, 64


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
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> Model:
    """Tables are paths, lists of paths or data frames. `columns` maps our column names to yours."""
    chosen = method_named(method, loss)
    if C is not None and not 0 < C < np.inf:
        raise InputError(f"C is {C}. Give a positive number, or leave it to validation.")
    if not 0 < prior_ctr < 1:
        raise InputError(f"The prior click rate is {prior_ctr}. Give a rate between 0 and 1.")
    prepared = prepare(
        Sources(
            log,
            ads,
            users,
            pages,
            clicks,
            negative_rate,
            [retrieval] if isinstance(retrieval, str) else retrieval,
            embeddings,
            taxonomy,
            extractor,
            graph,
            undirected,
        ),
        reading_of(columns, ignore, encoding, features),
    )
    if prepared.log and chosen.requests == "clicked" and not prepared.batch.paired().any():
        raise InputError(f"{prepared.log.frame.name}: the method {method} {NO_PAIRS}. Use the method auto.")

    def learn() -> tuple[Predictor, dict[str, Any]]:
        if prepared.log is None:
            return _relevance_only(prepared, prior_ctr), {"method": "relevance", "prior_ctr": prior_ctr}
        material = Material.of(prepared, chosen.extended, FOLDS)
        say("Fitting %s", method)
        return fit_predictor(material, chosen, prepared.site_names if per_site else None, C)

    with one_blas_thread():
        (predictor, fit), (inventory, clicked) = both(learn, lambda: _indexes(prepared))
    summary = {"method": method, **_data_summary(prepared, predictor), **fit}
    learned = (prepared.reading, prepared.vocabulary, prepared.catalogs, predictor)
    content = Content(summary, STEMMER_VERSION, *learned, inventory, prepared.retrieval, clicked)
    return Model(in_order_of_merit(content))


def fit_predictor(
    material: Material, method: Method, site_names: list[str] | None, C: float | None = None
) -> tuple[Predictor, dict[str, Any]]:
    """With `site_names`, each site that has enough clicks gets a scorer of its own."""
    features, shared = material.for_refit.features, fit_method(material, method, C)
    sites = len(features.exposure.site_counts)
    predictor = Predictor(features, [shared.scorer], np.zeros(sites, np.int64), material.relevance)
    validation, ctr, by_site = material.validation.batch(), shared.validation_ctr, {}
    if site_names:
        batch = material.for_refit.batch()
        clicked = np.bincount(batch.site[batch.paired() if method.requests == "clicked" else batch.clicked()])
        for site in np.argsort(-clicked, kind="stable")[:MOST_SITE_MODELS]:
            if clicked[site] >= LEAST_CLICKED_REQUESTS_A_SITE and site_names[site]:
                say("Fitting the site %s", site_names[site])
                own = fit_method(material.where(lambda part: part.site == site), method, C)  # noqa: B023
                predictor.scorer_of_site[site] = len(predictor.scorers)
                predictor.scorers.append(own.scorer)
                ctr[validation.spread(validation.site) == site] = own.validation_ctr
                by_site[site_names[site]] = own.settings
    return predictor, {
        "settings": shared.settings,
        "site_models": by_site,
        "validation": measure(validation, ctr),
    }


def _relevance_only(prepared: Prepared, prior_ctr: float) -> Predictor:
    features = choose_features(
        prepared.vocabulary, prepared.batch, prepared.scene, extended=False, timed=False
    )
    level, flat = np.full(len(NOBODY), logit(prior_ctr)), np.zeros(2)
    scorer = Scorer(np.zeros(0), np.zeros(0, np.float32), 1.0, level, 0 * level, flat, flat)
    return Predictor(
        features, [scorer], np.zeros(len(NOBODY), np.int64), relevance_weights(prepared.retrieval)
    )


def _data_summary(prepared: Prepared, predictor: Predictor) -> dict[str, Any]:
    batch, log = prepared.batch, prepared.log
    needed = ["query", "page_id", "user_id", "site", "position", *(log.frame.features if log else ())]
    return {
        "rows": batch.rows,
        "requests": batch.requests,
        "clicks": round(batch.clicks.sum()),
        "ads": len(prepared.ads),
        "split_by": ("time" if prepared.timed else "hash") if log else None,
        "tables": list(map(describe, prepared.frames)),
        "log_columns": [name for name in needed if log and log.has(name)],
        "feature_groups": list(dict.fromkeys(group.title for group in predictor.features.groups)),
        "notes": log.notes if log else [],
        "workers": worker_count(),
    }


def _indexes(prepared: Prepared) -> tuple[Inventory, dict[str, Shortlists]]:
    batch, scene, words = prepared.batch, prepared.scene, len(prepared.vocabulary.language.lexicon)
    encoded = scene.ad.head(len(prepared.ads) + len(NOBODY))
    inventory = Inventory.of(prepared.ads, encoded, prepared.ads_are_listed, words)
    ad, clicks, clicked = inventory.catalog.index.find(scene.ad.keys)[batch.ad], batch.clicks, {}
    for side in ("query", "page", "user") if "clicks" in prepared.retrieval and batch.rows else ():
        askers = batch.spread(getattr(scene, side).keys[getattr(batch, side)])
        clicked[side] = clicked_ads(askers, ad, clicks, batch.weight, borrowing=side == "query")
    return inventory, clicked

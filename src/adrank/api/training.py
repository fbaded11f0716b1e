"""`adrank.train`, which sorts its keywords into the settings that training takes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from adrank.api.model import Model, load
from adrank.core.cluster import using
from adrank.core.threads import one_blas_thread
from adrank.io.files import Source
from adrank.io.schema import read_options_from
from adrank.models.artifact import DEFAULT_SOURCES
from adrank.models.file import NamedModel
from adrank.training.building import DEFAULT_PRIOR_CTR, FitSettings, build_model, update_model
from adrank.training.sources import Sources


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
    retrieval: Sequence[str] = DEFAULT_SOURCES,
    embeddings: str | None = None,
    language: str | None = None,
    judgments: Source | None = None,
    relevant_from: float | None = None,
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
    """Fits a model to a click log, a table of ads, or both.

    Tables are paths, lists of paths or data frames. `columns` maps our column names to yours.
    `judgments` are your own graded pairs of queries and ads, which relevance is fitted to.
    `start` is a model to carry forward over a new log. `cluster` is "local" or a Dask scheduler's address.
    """
    settings = FitSettings(method=method, loss=loss, C=C, per_site=per_site, prior_ctr=prior_ctr)
    options = read_options_from(columns, ignore, encoding, features)
    sources = Sources(
        log=log,
        ads=ads,
        users=users,
        pages=pages,
        clicks=clicks,
        negative_rate=negative_rate,
        retrieval=[retrieval] if isinstance(retrieval, str) else retrieval,
        embeddings=embeddings,
        language=language and language.strip().lower(),
        judgments=judgments,
        relevant_from=relevant_from,
        taxonomy=taxonomy,
        extractor=extractor,
        graph=graph,
        undirected=undirected,
    )
    with using(cluster) as workers, one_blas_thread():
        if start is None:
            artifact = build_model(sources, options, settings)
        else:
            old = start if isinstance(start, Model) else load(start)
            if (
                updated := update_model(NamedModel(old.artifact, old.name), sources, options, settings)
            ) is None:
                return old
            artifact = updated
        if workers:
            usage = {"workers": workers.workers, "rounds": workers.rounds, "bytes_sent": workers.bytes_sent}
            artifact.summary |= usage
    return Model(artifact)

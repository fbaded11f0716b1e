"""Carries a model forward over a new log.

The statistics go on counting. The trees stay, and the linear weights move from where they are, held there
about as firmly as all the earlier rows would hold them.
"""

from typing import Any

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.progress import say
from adrank.features.encoding import EncodedTables
from adrank.features.position import PositionTerms
from adrank.learn.losses import Loss
from adrank.learn.newton import newton_step
from adrank.learn.objective import Objective
from adrank.metrics.clicks import measure
from adrank.models.artifact import ModelArtifact
from adrank.models.predictor import Predictor
from adrank.models.scorer import Scorer
from adrank.training.examples import Examples, make_examples
from adrank.training.folds import Continuation
from adrank.training.linear import DENSE_PENALTY, fitted_on
from adrank.training.methods import METHODS, POINTWISE, Method
from adrank.training.preparation import TrainingData
from adrank.training.sigmoid import matching_level

# Of the weight of the earlier rows, the level feels this share, so that it follows the last days.
LEVEL_MEMORY = 0.25
_FIXED = 1e15


def updated(old: ModelArtifact, prepared: TrainingData) -> tuple[Predictor, dict[str, Any]]:
    """Its validation metrics are those of the old model on the new log."""
    stream, summary, before = prepared.stream, old.summary, old.predictor
    assert stream
    sites, old_sites = len(prepared.encoded_tables.site.keys), len(before.scorer_of_site)

    def by_site(values: np.ndarray) -> np.ndarray:
        """New sites come before the last two rows, and start as the unknown one, which is the last."""
        return np.concatenate([values[:-2], values[[-1] * (sites - old_sites)], values[-2:]])

    exposure = replace(before.features.exposure, site_counts=by_site(before.features.exposure.site_counts))
    scorers = [
        replace(one, site_levels=by_site(one.site_levels), site_slopes=by_site(one.site_slopes))
        for one in before.scorers
    ]
    start = Predictor(
        replace(before.features, exposure=exposure), scorers, by_site(before.scorer_of_site), before.relevance
    )
    say("Counting %s new rows", f"{stream.rows:,}")
    history = Continuation(start.features, stream, prepared.encoded_tables, old.seen)
    examples = make_examples(history, PositionTerms.fit(stream.sample), 1, 1)
    memory, method, moved = summary["rows"] / stream.rows, METHODS[summary["method"]], []
    for number, scorer in enumerate(scorers):
        own = examples.where(lambda batch: start.scorer_of_site[batch.site] == number)  # noqa: B023
        moved.append(
            _moved(start, scorer, own, prepared.encoded_tables, method, summary["settings"]["C"], memory)
        )
    fit = {key: summary[key] for key in ("settings", "site_models")}
    fit["validation"] = measure(stream.sample, start.predict(stream.sample, prepared.encoded_tables)[0])
    return replace(start, features=examples.features, scorers=moved), fit


def _moved(
    start: Predictor,
    scorer: Scorer,
    examples: Examples,
    encoded_tables: EncodedTables,
    method: Method,
    C: float,
    memory: float,
) -> Scorer:
    # A hinge works in the units of the linear score, and a logistic loss in log-odds.
    unit, loss = (scorer.linear_share, method.losses[0]) if method.level == "sigmoid" else (1.0, POINTWISE)
    fitted, held = fitted_on(examples, method), examples.placement.width
    if not fitted.pieces:
        return scorer
    shards = []
    for piece in fitted.pieces:
        # The old model's answer takes the place of the placement's columns.
        dense = piece.shard.dense.copy()
        dense[1:held], dense[1] = 0, _logits(start, piece.batch, encoded_tables) / unit
        shards.append(piece.shard._replace(dense=dense))
    weights = _correction(fitted, shards, loss, C, memory) * unit / scorer.linear_share
    sparse = scorer.sparse.copy()
    sparse[examples.used] += weights[examples.dense_width :].astype(np.float32)
    moved = replace(scorer, dense=scorer.dense + weights[held : examples.dense_width], sparse=sparse)
    batch = (examples if method.requests == "all" or method.level != "own" else fitted).batch()
    old, new = (
        _logits(start, batch, encoded_tables),
        _logits(replace(start, scorers=[moved] * len(start.scorers)), batch, encoded_tables),
    )
    level = matching_level(new, batch) - matching_level(old, batch) * (1 - 1 / (1 + LEVEL_MEMORY * memory))
    return replace(moved, site_levels=moved.site_levels + level)


def _logits(predictor: Predictor, batch: Batch, encoded_tables: EncodedTables) -> np.ndarray:
    ctr = predictor.predict(batch, encoded_tables)[0]
    return np.log(ctr / (1 - ctr))


def _correction(examples: Examples, shards: list[Any], loss: Loss, C: float, memory: float) -> np.ndarray:
    design, held = examples.design(shards), examples.placement.width
    penalty, centre = np.ones(design.width), np.zeros(design.width)
    penalty[held : examples.dense_width], penalty[1], centre[1] = DENSE_PENALTY, _FIXED, 1
    # With earlier rows like these, `memory` times over and at rest here, the objective is nearly that of
    # 1 + memory copies of these rows, of which only one pulls.
    objective = Objective(design, loss, C * (1 + memory), penalty, centre)
    return newton_step(objective, centre) / (1 + memory)

"""Carries a model forward over a new log.

The statistics go on counting. The trees stay, and the linear weights move from where they are, held there
about as firmly as all the earlier rows would hold them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.progress import say
from adrank.features.encoded import EncodedTables
from adrank.features.position import DEPTH_COLUMN, PositionTerms
from adrank.learn.newton import newton_step
from adrank.learn.objective import Objective
from adrank.metrics.clicks import measure
from adrank.models.artifact import ModelArtifact
from adrank.models.predictor import Predictor
from adrank.models.scorer import Scorer
from adrank.training.examples import Examples, make_examples
from adrank.training.folds import Continuation
from adrank.training.linear import DENSE_PENALTY, select_requests
from adrank.training.methods import METHODS, POINTWISE, Method
from adrank.training.preparation import TrainingData
from adrank.training.sigmoid import matching_level
from adrank.training.verdict import verdict

# Of the weight of the earlier rows, the level feels this share, so that it follows the last days.
LEVEL_MEMORY = 0.25
# The old model's logits take the place of the position terms, in a column whose weight is held at 1.
OLD_LOGITS_COLUMN = DEPTH_COLUMN
FIXING_PENALTY = 1e15


def updated(old: ModelArtifact, prepared: TrainingData) -> tuple[Predictor, dict[str, Any]]:
    """Returns the updated predictor, and its part of the model's summary.

    The validation metrics there are those of the old model on the new log.
    """
    stream = prepared.stream
    assert stream
    tables = prepared.encoded_tables
    predictor = _with_new_sites(old.predictor, site_count=len(tables.site.keys))
    say("Counting %s new rows", f"{stream.rows:,}")
    history = Continuation(predictor.features, stream, tables, old.watermark)
    examples = make_examples(history, PositionTerms.from_batch(stream.sample), folds=1, counted_folds=1)

    updater = _Updater(
        predictor=predictor,
        tables=tables,
        method=METHODS[old.summary["method"]],
        C=old.summary["settings"]["C"],
        memory=old.summary["rows"] / stream.rows,
    )
    scorers = [updater.updated_scorer(index, examples) for index in range(len(predictor.scorers))]
    old_ctr, _ = predictor.predict(stream.sample, tables)
    summary = {
        "settings": old.summary["settings"],
        "site_models": old.summary["site_models"],
        "validation": measure(stream.sample, old_ctr),
        "verdict": verdict(stream.sample, stream.sample, old_ctr, is_fitted=False),
    }
    return replace(predictor, features=examples.features, scorers=scorers), summary


def _with_new_sites(predictor: Predictor, site_count: int) -> Predictor:
    """Returns the predictor with room for `site_count` sites."""
    new_sites = site_count - len(predictor.scorer_of_site)

    def extended(by_site: np.ndarray) -> np.ndarray:
        # New sites come before the last two rows, and start as the unknown site, which is the last.
        return np.concatenate([by_site[:-2], by_site[[-1] * new_sites], by_site[-2:]])

    features = predictor.features
    exposure = replace(features.exposure, site_counts=extended(features.exposure.site_counts))
    scorers = [
        replace(scorer, site_levels=extended(scorer.site_levels), site_slopes=extended(scorer.site_slopes))
        for scorer in predictor.scorers
    ]
    return replace(
        predictor,
        features=replace(features, exposure=exposure),
        scorers=scorers,
        scorer_of_site=extended(predictor.scorer_of_site),
    )


@dataclass(frozen=True)
class _Updater:
    """Moves the scorers of an old predictor towards new examples."""

    predictor: Predictor
    tables: EncodedTables
    method: Method
    C: float
    memory: float  # the earlier rows for each new one

    def updated_scorer(self, index: int, all_examples: Examples) -> Scorer:
        """Returns the scorer with this index after it has learned from its sites' examples."""
        scorer = self.predictor.scorers[index]
        examples = all_examples.where(lambda batch: self.predictor.scorer_of_site[batch.site] == index)
        selected = select_requests(examples, self.method)
        if not selected.pieces:
            return scorer

        changes = self._weight_changes(scorer, selected)
        sparse = scorer.sparse.copy()
        sparse[examples.used_columns] += changes[examples.dense_width :].astype(np.float32)
        scorer = replace(scorer, dense=scorer.dense + changes[examples.dense_features], sparse=sparse)

        # Without a calibration, a model's level is that of the requests it was fitted on.
        level_examples = selected if self.method.calibration == "none" else examples
        level_change = self._level_change(scorer, level_examples.batch())
        return replace(scorer, site_levels=scorer.site_levels + level_change)

    def _weight_changes(self, scorer: Scorer, examples: Examples) -> np.ndarray:
        """Returns what to add to the scorer's linear weights, from one Newton step."""
        # A hinge works in the units of the linear score, and a logistic loss in log-odds.
        is_hinge = self.method.calibration == "sigmoid"
        unit = scorer.linear_share if is_hinge else 1.0
        loss = self.method.losses[0] if is_hinge else POINTWISE

        shards = []
        for piece in examples.pieces:
            dense = piece.shard.dense.copy()
            dense[DEPTH_COLUMN : examples.position_terms.width] = 0
            dense[OLD_LOGITS_COLUMN] = self._logits(self.predictor, piece.batch) / unit
            shards.append(piece.shard._replace(dense=dense))
        design = examples.design(shards)

        penalty = np.ones(design.width)
        penalty[examples.dense_features] = DENSE_PENALTY
        penalty[OLD_LOGITS_COLUMN] = FIXING_PENALTY
        centre = np.zeros(design.width)
        centre[OLD_LOGITS_COLUMN] = 1
        # Suppose that the earlier rows were like these, and that the weights are at their optimum. Then all
        # the rows curve the objective as 1 + memory copies of these would, but only one copy has a gradient.
        copies = 1 + self.memory
        objective = Objective(design, loss, self.C * copies, penalty, centre)
        step = newton_step(objective, centre) / copies
        return step * unit / scorer.linear_share

    def _level_change(self, new_scorer: Scorer, batch: Batch) -> float:
        """Returns the shift that leaves the new scorer with only a share of the old one's error in level."""
        new_predictor = replace(self.predictor, scorers=[new_scorer] * len(self.predictor.scorers))
        old_error = matching_level(self._logits(self.predictor, batch), batch)
        new_error = matching_level(self._logits(new_predictor, batch), batch)
        kept_share = 1 - 1 / (1 + LEVEL_MEMORY * self.memory)
        return new_error - old_error * kept_share

    def _logits(self, predictor: Predictor, batch: Batch) -> np.ndarray:
        ctr, _ = predictor.predict(batch, self.tables)
        return np.log(ctr / (1 - ctr))

"""Stacks trees on the linear model. They are grown on linear scores that were fitted without those rows.

Trees start from half of the linear log-odds, so they find much of the signal again in their own way. A blend
of two such views is better than trees that only correct the linear model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.mapped import release_mapped
from adrank.core.progress import say
from adrank.core.sums import weighted_sum
from adrank.learn.boosting import TreeRows, grow
from adrank.learn.forest import Trees
from adrank.metrics.clicks import log_losses, rarer_rows, sigmoid
from adrank.training.calibration import TREES_START, USUAL_TREE_SHARE, Calibration
from adrank.training.examples import Examples
from adrank.training.linear import LinearModel, fit_linear
from adrank.training.sigmoid import matching_level

# Skips are sampled, with weights, down to this many for each click, but to no fewer than MIN_SKIPS.
SKIPS_PER_CLICK = 6
MIN_SKIPS = 200_000
MAX_ROWS = 2_000_000
# Trees need this many clicks to learn from.
MIN_CLICKS = 30
# They must gain this many standard errors on validation rows.
MIN_STANDARD_ERRORS = 1.2
# A few validation clicks can hardly show a gain, so there they only must not lose much.
FEW_VALIDATION_CLICKS = 2_000
MIN_STANDARD_ERRORS_OF_FEW = -0.5
# Leaves are held back by a penalty of this share of the clicks, within these bounds.
PENALTY_SHARE = 0.005
PENALTY_BOUNDS = (10.0, 100.0)
_TREE_SETTINGS = {"learning_rate": 0.07, "feature_fraction": 0.3, "max_delta_step": 3.0}
# The runs of folds that are held out in turn. With time, the first fold has nothing before it to fit on.
HELD_OUT_FOLDS = ((0, 2), (2, 4), (4, 6), (6, 8))
HELD_OUT_FOLDS_IN_TIME = ((1, 2), (2, 4), (4, 6), (6, 8))
# The trees' last column is the linear score.
LINEAR_SCORE_COLUMN = -1


class StackInputs(NamedTuple):
    """Holds what a stack computes for some examples before any calibration."""

    examples: Examples
    dense: np.ndarray  # the trees' columns
    tree_scores: np.ndarray


@dataclass
class Stack:
    """Applies a linear model and its trees to examples whose features are already built."""

    linear: LinearModel
    trees: Trees | None

    def inputs(self, examples: Examples) -> StackInputs:
        dense = tree_rows(examples, self.linear, thinned=False).columns
        tree_scores = self.trees.predict(dense) if self.trees else np.zeros(dense.shape[1])
        return StackInputs(examples=examples, dense=dense, tree_scores=tree_scores)

    def logits_and_scores(
        self, inputs: StackInputs, calibration: Calibration
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's calibrated log-odds where it was shown, and at position 1."""
        examples = inputs.examples
        batch = examples.batch()
        scorer = calibration.scorer(examples, self.linear)
        weight_changes = scorer.dense - self.linear.weights[examples.dense_features]
        linear_scores = inputs.dense[LINEAR_SCORE_COLUMN] + weighted_sum(weight_changes, inputs.dense)
        scores = scorer.blend(batch, linear_scores, inputs.tree_scores)
        return scorer.logits(batch, scores, inputs.dense), scores


def tree_rows(examples: Examples, linear: LinearModel, thinned: bool = True) -> TreeRows:
    """Returns the examples as rows for trees, which start from a part of the logits of `linear`."""
    batch = examples.batch()
    logits = linear.logits(examples)
    scores = logits - linear.position_logits(examples)
    if thinned:
        keep_rates = _keep_rates(batch, share_of_log=len(examples.pieces) / examples.piece_count)
    else:
        keep_rates = np.ones(batch.rows)
    kept = np.random.default_rng(batch.rows).random(batch.rows) < keep_rates

    piece_ends = np.cumsum([piece.batch.rows for piece in examples.pieces])
    columns = np.empty((len(examples.pieces[0].dense), kept.sum()), np.float32)
    start = 0
    for piece, kept_in_piece in zip(examples.pieces, np.split(kept, piece_ends[:-1]), strict=True):
        stop = start + int(kept_in_piece.sum())
        columns[:, start:stop] = piece.dense.compress(kept_in_piece, axis=1)
        start = stop
        release_mapped()
    columns[LINEAR_SCORE_COLUMN] = scores[kept]
    return TreeRows(
        columns=columns,
        label=batch.label[kept],
        weight=(batch.weight / keep_rates)[kept],
        start=(logits - (1 - TREES_START) * (scores + linear.intercept))[kept],
    )


def _keep_rates(batch: Batch, share_of_log: float) -> np.ndarray:
    """Returns each row's chance of being in the trees' sample."""
    clicked = batch.label > 0
    wanted_skips = max(SKIPS_PER_CLICK * int(clicked.sum()), MIN_SKIPS * share_of_log)
    rates = np.ones(batch.rows)
    rates[~clicked] = min(1, wanted_skips / max(int((~clicked).sum()), 1))
    rates *= min(1, MAX_ROWS * share_of_log / rates.sum())
    return rates


def held_out_rows(examples: Examples, chosen: LinearModel, folds: int, timed: bool) -> list[TreeRows]:
    """Returns tree rows for each run of folds, scored by a model like `chosen` that has not seen the run.

    With time, that model is fitted on what came before the run. Without, it is fitted on the other folds.
    """
    parts = []
    start = None
    for first, last in HELD_OUT_FOLDS_IN_TIME if timed else HELD_OUT_FOLDS:
        held_out = examples.in_folds(range(first, min(last, folds)))
        later_folds = () if timed else range(last, folds)
        training = examples.in_folds([*range(first), *later_folds])
        if held_out.pieces and training.pieces:
            linear = fit_linear(training, chosen.loss, chosen.C, start)
            # A warm start would carry labels over, unless they all lie earlier.
            start = linear.weights if timed else None
            parts.append(tree_rows(held_out, linear))
    return parts


def are_worth_keeping(trees: Trees, linear: LinearModel, rows: TreeRows) -> bool:
    """Compares the usual blend with the linear model alone, on validation rows."""
    alone = rows.start + (1 - TREES_START) * (rows.columns[LINEAR_SCORE_COLUMN] + linear.intercept)
    blended = alone + USUAL_TREE_SHARE * (rows.start + trees.predict(rows.columns) - alone)
    gains = rows.weight * (log_losses(rows.label, sigmoid(alone)) - log_losses(rows.label, sigmoid(blended)))
    has_few = rarer_rows(rows.label) < FEW_VALIDATION_CLICKS
    needed = MIN_STANDARD_ERRORS_OF_FEW if has_few else MIN_STANDARD_ERRORS
    return bool(gains.sum() > needed * np.sqrt(np.square(gains).sum()))


def grow_trees(examples: Examples, parts: list[TreeRows], stop: TreeRows | int) -> Trees | None:
    """Grows trees on `parts`, unless they have too few clicks. `stop` is passed on to `grow`."""
    clicks = rarer_rows(np.concatenate([part.label for part in parts])) if parts else 0
    if clicks < MIN_CLICKS:
        return None
    say("Growing trees")
    kinds = [*examples.features.kinds.values(), "number"]  # The last is the linear score.
    rising = [kind == "rate" for kind in kinds]
    categories = [column for column, kind in enumerate(kinds) if kind == "category"]
    rows = TreeRows.joined(parts)
    level = matching_level(rows.start, rows)
    if isinstance(stop, TreeRows):
        stop = stop._replace(start=stop.start + level)
    penalty = float(np.clip(PENALTY_SHARE * clicks, *PENALTY_BOUNDS))
    settings = _TREE_SETTINGS | {"lambda_l2": penalty, "min_sum_hessian_in_leaf": penalty / 10}
    trees = grow(rows._replace(start=rows.start + level), rising, categories, stop, **settings)
    return trees and trees._replace(forest=trees.forest.rescaled(1.0, level))

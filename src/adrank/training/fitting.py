"""One method from examples to a scorer: choose on validation data, then fit again on everything."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from adrank.core.batch import Batch
from adrank.core.progress import say
from adrank.features.features import choose_features
from adrank.features.position import PositionTerms
from adrank.features.relevance import relevance_weights
from adrank.learn.boosting import TreeRows
from adrank.learn.forest import Trees
from adrank.metrics.clicks import sigmoid
from adrank.models.scorer import Scorer, weighted_sum
from adrank.training.calibration import (
    Calibration,
    fit_last_stage,
    fit_list_stage,
    position_against_score,
)
from adrank.training.examples import Examples, make_examples
from adrank.training.folds import CountHistory
from adrank.training.linear import Linear, choose_linear, fit_linear, fitted_on
from adrank.training.methods import POINTWISE, Method
from adrank.training.preparation import TrainingData
from adrank.training.sigmoid import matching_level, search_slope
from adrank.training.stacking import beat_chance, grow_trees, held_out_rows, tree_rows

VALIDATION_FOLDS = 2


@dataclass
class TrainingSplits:
    """The first `folds` eighths of a log. The last two of them validate."""

    for_choosing: Examples  # no training row's features see a validation label
    for_refit: Examples
    folds: int
    timed: bool
    has_lists: bool
    relevance: dict[str, np.ndarray]

    @staticmethod
    def from_data(prepared: TrainingData, extended: bool, folds: int) -> TrainingSplits:
        say("Building features")
        stream, encoded_tables = prepared.stream, prepared.encoded_tables
        assert stream
        batch, timed = stream.sample, stream.timed
        features = choose_features(
            prepared.vocabulary, batch, encoded_tables, extended, timed, prepared.friends, stream.rows
        )
        history = CountHistory(features, stream, encoded_tables, hiding=extended)
        placement = PositionTerms.fit(batch)
        final = make_examples(history, placement, folds, folds)
        first = final if timed else make_examples(history, placement, folds, folds - VALIDATION_FOLDS)
        return TrainingSplits(
            first, final, folds, timed, prepared.has_lists, relevance_weights(prepared.retrieval)
        )

    @cached_property
    def training(self) -> Examples:
        return self.for_choosing.of_folds(range(self.folds - VALIDATION_FOLDS))

    @cached_property
    def validation(self) -> Examples:
        return self.for_choosing.of_folds(range(self.folds - VALIDATION_FOLDS, self.folds))

    def where(self, wanted: Callable[[Batch], np.ndarray]) -> TrainingSplits:
        final = self.for_refit.where(wanted)
        return replace(
            self, for_choosing=final if self.timed else self.for_choosing.where(wanted), for_refit=final
        )


class Fitted(NamedTuple):
    scorer: Scorer
    settings: dict[str, Any]
    validation_ctr: np.ndarray  # from before the refit


def fit_method(splits: TrainingSplits, method: Method, C: float | None = None) -> Fitted:
    training, validation, everything = splits.training, splits.validation, splits.for_refit
    if not splits.has_lists and method.requests == "all":
        method = method._replace(losses=(POINTWISE,))
    chosen = choose_linear(fitted_on(training, method), validation, method, C)
    calibration, ctr, trees = Calibration(), np.empty(0), None
    if validation.pieces:
        if method.trees:
            parts = held_out_rows(training, chosen, splits.folds - VALIDATION_FOLDS, splits.timed)
            parts.append(tree_rows(validation, chosen))
            trees = grow_trees(training, parts[:-1], parts[-1])
            trees = trees if trees and beat_chance(trees, parts[-1]) else None
        calibration, ctr = _calibrate(splits, method, chosen, trees)
    final = fit_linear(fitted_on(everything, method), chosen.loss, chosen.C, chosen.weights)
    trees = _regrow(splits, chosen, parts, trees) if trees and calibration.tree_share else None
    if method.level != "own":
        calibration.level += _level_after_refit(splits, method, _Stack(final, trees, calibration), ctr)
    scorer = calibration.scorer(everything, final)
    scorer.trees = trees
    settings = {
        "C": chosen.C,
        "loss": chosen.loss.name,
        "slope": calibration.linear_share,
        "trees": len(scorer.trees.forest.leaves) if scorer.trees else 0,
        "tree_share": calibration.tree_share if scorer.trees else 0.0,
        "list_terms": scorer.lists is not None,
    }
    return Fitted(scorer, settings, ctr)


def _regrow(splits: TrainingSplits, chosen: Linear, parts: list[TreeRows], trees: Trees) -> Trees | None:
    if not splits.timed:
        parts = held_out_rows(splits.for_refit, chosen, splits.folds, timed=False)
    rounds = round(len(trees.forest.leaves) * splits.folds / (splits.folds - 1))
    return grow_trees(splits.for_refit, parts, rounds)


def _calibrate(
    splits: TrainingSplits, method: Method, chosen: Linear, trees: Trees | None
) -> tuple[Calibration, np.ndarray]:
    """Also returns the click rates that it gives the validation rows."""
    validation = splits.validation
    batch = validation.batch()
    if method.level == "own":
        return Calibration(), sigmoid(chosen.logits(validation))
    if method.level == "sigmoid":
        calibration = Calibration(placement_share=position_against_score(validation, chosen))
        slope = search_slope(calibration.linear_logits(validation, chosen), batch)
        calibration = Calibration(slope, placement_share=slope * calibration.placement_share)
        history = splits.training if splits.training.pieces else validation
        calibration.level = matching_level(calibration.linear_logits(history, chosen), history.batch())
        return calibration, sigmoid(calibration.linear_logits(validation, chosen) + calibration.level)
    stack = _Stack(chosen, trees, Calibration())
    dense, from_trees = stack.tree_scores(validation)
    stack.calibration = fit_last_stage(validation, chosen, from_trees)
    if splits.has_lists:
        stack.calibration.lists = fit_list_stage(
            validation, *stack.logits_and_scores(validation, dense, from_trees)
        )
    return stack.calibration, sigmoid(stack.logits_and_scores(validation, dense, from_trees)[0])


def _level_after_refit(
    splits: TrainingSplits, method: Method, stack: _Stack, validation_ctr: np.ndarray
) -> float:
    """The refit has taken in what the last stage corrected for, so the level is set again.

    With time it follows the latest quarter as the last stage judged it; otherwise it matches the whole log.
    """
    recent = splits.timed and method.level == "last stage" and len(validation_ctr) > 0
    examples = splits.validation if recent else splits.for_refit
    batch = examples.batch()
    if method.level == "sigmoid":
        return matching_level(
            stack.calibration.linear_logits(examples, stack.linear) + stack.calibration.level, batch
        )
    target = structs.replace(batch, label=validation_ctr) if recent else batch
    # List terms that depend on differences of scores hardly answer to the level, so it is set without them.
    plain = replace(stack, calibration=replace(stack.calibration, lists=None))
    return matching_level(plain.logits_and_scores(examples, *stack.tree_scores(examples))[0], target)


@dataclass
class _Stack:
    """A scorer's parts, applied to examples whose features are already built."""

    linear: Linear
    trees: Trees | None
    calibration: Calibration

    def tree_scores(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """Also returns the dense columns, the last of which is the linear score."""
        dense = tree_rows(examples, self.linear, thinned=False).columns
        return dense, self.trees.predict(dense) if self.trees else np.zeros(dense.shape[1])

    def logits_and_scores(
        self, examples: Examples, dense: np.ndarray, from_trees: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        batch, scorer = examples.batch(), self.calibration.scorer(examples, self.linear)
        added = scorer.dense - self.linear.weights[examples.placement.width : examples.dense_width]
        scores = (
            scorer.linear_share * (dense[-1] + weighted_sum(added, dense)) + scorer.tree_share * from_trees
        )
        scores += batch.spread(scorer.site_levels[batch.site])
        return scorer.logits(batch, scores, dense), scores

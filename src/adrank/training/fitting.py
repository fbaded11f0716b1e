"""Takes one method from examples to a scorer: it chooses on validation data, then fits on everything."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from adrank.core.batch import Batch
from adrank.core.progress import say
from adrank.features.features import AnyGroup, choose_features
from adrank.features.position import PositionTerms
from adrank.learn.boosting import TreeRows
from adrank.learn.forest import Trees
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.models.scorer import Scorer
from adrank.relevance.model import RelevanceModel
from adrank.training.calibration import Calibration
from adrank.training.combining import choose_combinations
from adrank.training.examples import Examples, make_examples
from adrank.training.folds import CountHistory, counts_in_time, fold_cuts
from adrank.training.last_stage import fit_last_stage, fit_list_stage, relative_position_slope
from adrank.training.linear import (
    MIN_VALIDATION_CLICKS,
    LinearModel,
    choose_linear,
    fit_linear,
    select_requests,
)
from adrank.training.methods import POINTWISE, Method
from adrank.training.preparation import TrainingData
from adrank.training.sigmoid import matching_level, search_slope
from adrank.training.stacking import Stack, are_worth_keeping, grow_trees, held_out_rows, tree_rows

VALIDATION_FOLDS = 2


@dataclass
class TrainingSplits:
    """Holds the examples of a log's first `folds` folds. The last two of those validate."""

    for_choosing: Examples  # no training row's features see a validation label
    for_refit: Examples
    folds: int
    in_time: bool  # whether rows see only what came before them
    timed: bool  # whether the validation rows are the latest
    has_lists: bool
    relevance: RelevanceModel

    @staticmethod
    def from_data(prepared: TrainingData, extended: bool, folds: int) -> TrainingSplits:
        """Builds all features if `extended`, and otherwise the paper's."""
        say("Building features")
        stream = prepared.stream
        assert stream
        tables = prepared.encoded_tables
        # Friends' clicks mean something only if they came earlier.
        in_time = counts_in_time(stream) or bool(prepared.friends)
        groups: list[AnyGroup | None] = [prepared.friends]
        if extended:
            training_end = fold_cuts(stream.sample, stream.timed)[folds - VALIDATION_FOLDS]
            training = stream.sample.slice(0, training_end)
            groups.append(choose_combinations(prepared.vocabulary, training, tables, in_time))
        features = choose_features(
            prepared.vocabulary, stream.sample, tables, extended, in_time, groups, stream.rows
        )
        history = CountHistory(features, stream, tables, hiding=extended, in_time=in_time)
        position_terms = PositionTerms.from_batch(stream.sample)
        for_refit = make_examples(history, position_terms, folds, counted_folds=folds)
        if in_time:
            for_choosing = for_refit
        else:
            for_choosing = make_examples(history, position_terms, folds, folds - VALIDATION_FOLDS)
        return TrainingSplits(
            for_choosing=for_choosing,
            for_refit=for_refit,
            folds=folds,
            in_time=in_time,
            timed=stream.timed,
            has_lists=prepared.has_lists,
            relevance=prepared.vocabulary.relevance,
        )

    @property
    def training_folds(self) -> int:
        return self.folds - VALIDATION_FOLDS

    @cached_property
    def training(self) -> Examples:
        return self.for_choosing.in_folds(range(self.training_folds))

    @cached_property
    def validation(self) -> Examples:
        return self.for_choosing.in_folds(range(self.training_folds, self.folds))

    def where(self, wanted: Callable[[Batch], np.ndarray]) -> TrainingSplits:
        """Returns the splits of the requests that `wanted` marks."""
        for_refit = self.for_refit.where(wanted)
        for_choosing = for_refit if self.in_time else self.for_choosing.where(wanted)
        return replace(self, for_choosing=for_choosing, for_refit=for_refit)


class Fitted(NamedTuple):
    """Holds a method's scorer, and what validation chose for it."""

    scorer: Scorer
    settings: dict[str, Any]
    validation_ctr: np.ndarray  # from before the refit


def fit_method(splits: TrainingSplits, method: Method, C: float | None = None) -> Fitted:
    """Chooses the linear model, the trees and the calibration, then refits with the validation rows too."""
    if not splits.has_lists and method.requests == "all":
        method = method._replace(losses=(POINTWISE,))
    chosen = choose_linear(select_requests(splits.training, method), splits.validation, method, C)

    trees = None
    tree_parts: list[TreeRows] = []
    calibration = Calibration()
    validation_ctr = np.empty(0)
    if splits.validation.pieces:
        if method.trees and splits.validation.batch().rarer_outcomes >= MIN_VALIDATION_CLICKS:
            trees, tree_parts = _choose_trees(splits, chosen)
        calibration, validation_ctr = _calibrate(splits, method, Stack(chosen, trees))

    linear = fit_linear(select_requests(splits.for_refit, method), chosen.loss, chosen.C, chosen.weights)
    trees = _regrow_trees(splits, chosen, tree_parts, trees) if trees and calibration.tree_share else None

    # The refit has taken in what the calibration corrected for, so the level is set again.
    if method.calibration == "sigmoid":
        logits = calibration.linear_logits(splits.for_refit, linear) + calibration.level
        calibration.level += matching_level(logits, splits.for_refit.batch())
    elif method.calibration == "last stage":
        calibration.level += _last_stage_shift(splits, Stack(linear, trees), calibration, validation_ctr)
        if calibration.lists and _lists_count_twice(
            splits.validation, Stack(linear, trees), calibration, validation_ctr
        ):
            calibration.lists = None

    scorer = calibration.scorer(splits.for_refit, linear)
    scorer.trees = trees
    settings = {
        "C": chosen.C,
        "loss": chosen.loss.name,
        "slope": calibration.linear_share,
        "trees": len(trees.forest.leaves) if trees else 0,
        "tree_share": calibration.tree_share if trees else 0.0,
        "list_terms": scorer.lists is not None,
    }
    return Fitted(scorer=scorer, settings=settings, validation_ctr=validation_ctr)


def _choose_trees(splits: TrainingSplits, chosen: LinearModel) -> tuple[Trees | None, list[TreeRows]]:
    """Returns trees if validation speaks for them, and the training and validation rows that they saw."""
    training_parts = held_out_rows(splits.training, chosen, splits.training_folds, splits.in_time)
    validation_rows = tree_rows(splits.validation, chosen)
    trees = grow_trees(splits.training, training_parts, stop=validation_rows)
    if trees and not are_worth_keeping(trees, chosen, validation_rows):
        trees = None
    return trees, [*training_parts, validation_rows]


def _regrow_trees(
    splits: TrainingSplits, chosen: LinearModel, parts: list[TreeRows], trees: Trees
) -> Trees | None:
    """Grows the trees again on all rows, and a few more of them since there is more to learn from."""
    if not splits.in_time:
        parts = held_out_rows(splits.for_refit, chosen, splits.folds, timed=False)
    rounds = round(len(trees.forest.leaves) * splits.folds / (splits.folds - 1))
    return grow_trees(splits.for_refit, parts, stop=rounds)


def _calibrate(splits: TrainingSplits, method: Method, stack: Stack) -> tuple[Calibration, np.ndarray]:
    """Returns the method's calibration, and the click rates that it gives the validation rows."""
    validation = splits.validation
    match method.calibration:
        case "none":
            calibration = Calibration()
            logits = stack.linear.logits(validation)
        case "sigmoid":
            calibration = _fit_sigmoid(splits, stack.linear)
            logits = calibration.linear_logits(validation, stack.linear) + calibration.level
        case "last stage":
            inputs = stack.inputs(validation)
            calibration = fit_last_stage(validation, stack.linear, inputs.tree_scores)
            if splits.has_lists:
                logits, scores = stack.logits_and_scores(inputs, calibration)
                calibration.lists = fit_list_stage(validation, logits, scores)
            logits, _ = stack.logits_and_scores(inputs, calibration)
    return calibration, sigmoid(logits)


def _fit_sigmoid(splits: TrainingSplits, linear: LinearModel) -> Calibration:
    """Fits the paper's sigmoid: its slope on the validation rows, and its level on the training rows."""
    validation = splits.validation
    position_slope = relative_position_slope(validation, linear)
    logits = Calibration(position_share=position_slope).linear_logits(validation, linear)
    slope = search_slope(logits, validation.batch())
    calibration = Calibration(linear_share=slope, position_share=slope * position_slope)
    examples = splits.training if splits.training.pieces else validation
    calibration.level = matching_level(calibration.linear_logits(examples, linear), examples.batch())
    return calibration


def _last_stage_shift(
    splits: TrainingSplits, refitted: Stack, calibration: Calibration, validation_ctr: np.ndarray
) -> float:
    """Returns what to add to the last stage's level after the refit.

    With time it follows the latest quarter as the last stage judged it. Otherwise it matches the whole log.
    """
    if splits.timed and len(validation_ctr):
        examples = splits.validation
        target = structs.replace(examples.batch(), label=validation_ctr)
    else:
        examples = splits.for_refit
        target = examples.batch()
    # List terms that depend on differences of scores hardly answer to the level, so it is set without them.
    logits, _ = refitted.logits_and_scores(refitted.inputs(examples), replace(calibration, lists=None))
    return matching_level(logits, target)


def _lists_count_twice(
    validation: Examples, refitted: Stack, calibration: Calibration, validation_ctr: np.ndarray
) -> bool:
    """Says whether the refit has itself learned what the list terms stood for, such as a new length of list.

    The refit has seen the validation rows, so it should fit them at least as well as the model before it did.
    """
    batch = validation.batch()
    inputs = refitted.inputs(validation)

    def loss(ctr: np.ndarray) -> float:
        return batch.weight @ log_losses(batch.label, ctr)

    with_lists, _ = refitted.logits_and_scores(inputs, calibration)
    without_lists, _ = refitted.logits_and_scores(inputs, replace(calibration, lists=None))
    return loss(sigmoid(with_lists)) > max(loss(validation_ctr), loss(sigmoid(without_lists)))

"""One method from examples to a scorer: choose on validation data, then fit again on everything."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from adrank.data.batch import Batch
from adrank.features.features import choose_features
from adrank.features.placement import Placement
from adrank.features.relevance import relevance_weights
from adrank.learn.boosting import TreeRows
from adrank.learn.forest import Trees
from adrank.metrics.clicks import sigmoid
from adrank.model.scorer import Scorer, weighted_sum
from adrank.runtime.progress import say
from adrank.training.calibration import (
    Calibration,
    fit_last_stage,
    fit_list_stage,
    position_against_score,
)
from adrank.training.examples import Examples, make_examples
from adrank.training.folds import History
from adrank.training.linear import Linear, choose_linear, fit_linear, fitted_on
from adrank.training.methods import POINTWISE, Method
from adrank.training.preparation import Prepared
from adrank.training.sigmoid import matching_level, search_slope
from adrank.training.stacking import beat_chance, grow_trees, held_out_rows, tree_rows

VALIDATION_FOLDS = 2


@dataclass
class Material:
    """The first `folds` eighths of a log. The last two of them validate."""

    for_choosing: Examples  # no training row's features see a validation label
    for_refit: Examples
    folds: int
    timed: bool
    has_lists: bool
    relevance: dict[str, np.ndarray]

    @staticmethod
    def of(prepared: Prepared, extended: bool, folds: int) -> "Material":
        say("Building features")
        stream, scene = prepared.stream, prepared.scene
        assert stream
        batch, timed = stream.sample, stream.timed
        features = choose_features(
            prepared.vocabulary, batch, scene, extended, timed, prepared.friends, stream.rows
        )
        history = History(features, stream, scene, hiding=extended)
        placement = Placement.of(batch)
        final = make_examples(history, placement, folds, folds)
        first = final if timed else make_examples(history, placement, folds, folds - VALIDATION_FOLDS)
        return Material(first, final, folds, timed, prepared.has_lists, relevance_weights(prepared.retrieval))

    @cached_property
    def training(self) -> Examples:
        return self.for_choosing.of_folds(range(self.folds - VALIDATION_FOLDS))

    @cached_property
    def validation(self) -> Examples:
        return self.for_choosing.of_folds(range(self.folds - VALIDATION_FOLDS, self.folds))

    def where(self, wanted: Callable[[Batch], np.ndarray]) -> "Material":
        final = self.for_refit.where(wanted)
        return replace(
            self, for_choosing=final if self.timed else self.for_choosing.where(wanted), for_refit=final
        )


class Fitted(NamedTuple):
    scorer: Scorer
    settings: dict[str, Any]
    validation_ctr: np.ndarray  # from before the refit


def fit_method(material: Material, method: Method, C: float | None = None) -> Fitted:
    training, validation, everything = material.training, material.validation, material.for_refit
    if not material.has_lists and method.requests == "all":
        method = method._replace(losses=(POINTWISE,))
    chosen = choose_linear(fitted_on(training, method), validation, method, C)
    calibration, ctr, trees = Calibration(), np.empty(0), None
    if validation.pieces:
        if method.trees:
            parts = held_out_rows(training, chosen, material.folds - VALIDATION_FOLDS, material.timed)
            parts.append(tree_rows(validation, chosen))
            trees = grow_trees(training, parts[:-1], parts[-1])
            trees = trees if trees and beat_chance(trees, parts[-1]) else None
        calibration, ctr = _calibrate(material, method, chosen, trees)
    final = fit_linear(fitted_on(everything, method), chosen.loss, chosen.C, chosen.weights)
    trees = _regrow(material, chosen, parts, trees) if trees and calibration.tree_share else None
    if method.level != "own":
        calibration.level += _level_after_refit(material, method, _Stack(final, trees, calibration), ctr)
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


def _regrow(material: Material, chosen: Linear, parts: list[TreeRows], trees: Trees) -> Trees | None:
    if not material.timed:
        parts = held_out_rows(material.for_refit, chosen, material.folds, timed=False)
    rounds = round(len(trees.forest.leaves) * material.folds / (material.folds - 1))
    return grow_trees(material.for_refit, parts, rounds)


def _calibrate(
    material: Material, method: Method, chosen: Linear, trees: Trees | None
) -> tuple[Calibration, np.ndarray]:
    """Also returns the click rates that it gives the validation rows."""
    validation = material.validation
    batch = validation.batch()
    if method.level == "own":
        return Calibration(), sigmoid(chosen.logits(validation))
    if method.level == "sigmoid":
        calibration = Calibration(placement_share=position_against_score(validation, chosen))
        slope = search_slope(calibration.linear_logits(validation, chosen), batch)
        calibration = Calibration(slope, placement_share=slope * calibration.placement_share)
        history = material.training if material.training.pieces else validation
        calibration.level = matching_level(calibration.linear_logits(history, chosen), history.batch())
        return calibration, sigmoid(calibration.linear_logits(validation, chosen) + calibration.level)
    stack = _Stack(chosen, trees, Calibration())
    dense, from_trees = stack.tree_scores(validation)
    stack.calibration = fit_last_stage(validation, chosen, from_trees)
    if material.has_lists:
        stack.calibration.lists = fit_list_stage(
            validation, *stack.logits_and_scores(validation, dense, from_trees)
        )
    return stack.calibration, sigmoid(stack.logits_and_scores(validation, dense, from_trees)[0])


def _level_after_refit(
    material: Material, method: Method, stack: "_Stack", validation_ctr: np.ndarray
) -> float:
    """The refit has taken in what the last stage corrected for, so the level is set again.

    With time it follows the latest quarter as the last stage judged it; otherwise it matches the whole log.
    """
    recent = material.timed and method.level == "last stage" and len(validation_ctr) > 0
    examples = material.validation if recent else material.for_refit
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

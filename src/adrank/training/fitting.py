"""One method from examples to a scorer: choose on validation data, then fit again on everything."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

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
        batch, scene, timed = prepared.batch, prepared.scene, prepared.timed
        history = History(
            choose_features(prepared.vocabulary, batch, scene, extended, timed),
            batch,
            scene,
            timed,
            hiding=extended,
        )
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
    if trees and calibration.tree_share:
        trees = _regrow(material, chosen, parts, trees)
    if method.level == "sigmoid" or (not chosen.loss.points and not validation.pieces):
        calibration.level = matching_level(calibration.linear_logits(everything, final), everything.batch())
    elif not chosen.loss.points:
        # Nothing holds a ranker's level in place through a refit.
        moved = final.logits(everything).mean() - chosen.logits(everything).mean()
        calibration.level -= calibration.linear_share * moved
    scorer = calibration.scorer(everything, final)
    scorer.trees = trees if calibration.tree_share else None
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
    dense = tree_rows(validation, chosen, thinned=False).columns
    from_trees = trees.predict(dense) if trees else np.zeros(batch.rows)
    calibration = fit_last_stage(validation, chosen, from_trees)
    scorer = calibration.scorer(validation, chosen)
    linear = dense[-1] + weighted_sum(
        scorer.dense - chosen.weights[validation.placement.width :][: len(scorer.dense)], dense
    )
    scores = (
        scorer.linear_share * linear
        + scorer.tree_share * from_trees
        + batch.spread(scorer.site_levels[batch.site])
    )
    if material.has_lists:
        calibration.lists = scorer.lists = fit_list_stage(
            validation, scorer.logits(batch, scores, dense), scores
        )
    return calibration, sigmoid(scorer.logits(batch, scores, dense))

"""Fits the linear model of a method, and chooses its C on validation data."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.cluster import current
from adrank.core.ragged import Sparse, run_sums
from adrank.features.position import INTERCEPT_COLUMN
from adrank.learn.design import Shard
from adrank.learn.losses import SQUARED_HINGE, Loss
from adrank.learn.newton import minimise
from adrank.learn.objective import Objective, design_scores
from adrank.learn.remote import RemoteObjective
from adrank.metrics.clicks import log_losses, logit, sigmoid
from adrank.training.examples import Examples
from adrank.training.methods import Method
from adrank.training.sigmoid import micro_log_losses, search_slope

# The search for C starts from one of two values, and multiplies or divides by C_STEP.
USUAL_HINGE_C = 0.001
USUAL_LOGISTIC_C = 0.016
C_STEP = 4.0
MAX_C_STEPS = 5
# A looser model, or another loss, has to win by this many standard errors.
WINNING_MARGIN = 0.5
MIN_VALIDATION_CLICKS = 10
TOLERANCE = 2e-4
# Dense columns are of order 1. They are few and each says much, so they are held back less.
DENSE_PENALTY = 0.3
# The position terms' prior, a standard deviation of 1 in log-odds, does not move with C.
POSITION_PENALTY = 1.0


class LinearModel(NamedTuple):
    """Holds fitted weights, with the loss and the C that gave them."""

    loss: Loss
    C: float
    weights: np.ndarray  # over a design's columns

    @property
    def intercept(self) -> float:
        return self.weights[INTERCEPT_COLUMN]

    def logits(self, examples: Examples) -> np.ndarray:
        return design_scores(examples.design(), self.weights)

    def position_logits(self, examples: Examples) -> np.ndarray:
        """Returns the part of the logits that is not the features': the intercept, depth and position."""
        width = examples.position_terms.width
        return np.concatenate([self.weights[:width] @ piece.shard.dense[:width] for piece in examples.pieces])


def select_requests(examples: Examples, method: Method) -> Examples:
    """Returns the requests that the method learns from."""
    match method.requests:
        case "all":
            return examples
        case "clicked":
            return examples.where(Batch.clicked)
        case "sampled":
            return _sample_unclicked(examples)


def _sample_unclicked(examples: Examples) -> Examples:
    """Keeps the clicked requests and about as many others, which are weighted to stand for the rest."""
    clicked = [piece.batch.clicked() for piece in examples.pieces]
    clicked_count = sum(map(np.sum, clicked))
    unclicked_count = sum(map(len, clicked)) - clicked_count
    rate = min(1.0, max(clicked_count, 1) / max(unclicked_count, 1))
    rng = np.random.default_rng(0)
    pieces = []
    for piece, has_click in zip(examples.pieces, clicked, strict=True):
        keep_rates = piece.batch.spread(np.where(has_click, 1, rate)).astype(np.float32)
        weighted = piece.changed(_with_weights, piece.batch.weight / keep_rates)
        kept = has_click | (rng.random(len(has_click)) < rate)
        pieces.append(weighted.where(kept))
    return replace(examples, pieces=[piece for piece in pieces if piece.batch.rows])


def _with_weights(shard: Shard, weight: np.ndarray) -> Shard:
    return shard._replace(weight=weight)


def _without_request_features(shard: Shard) -> Shard:
    return shard._replace(by_request=Sparse.empty(shard.by_request.rows))


def fit_linear(examples: Examples, loss: Loss, C: float, start: np.ndarray | None = None) -> LinearModel:
    """Fits a linear model, from the weights `start` if there are any."""
    pieces = examples.pieces
    if not loss.points:
        # What is constant in a request cancels in a ranking loss.
        pieces = [piece.changed(_without_request_features) for piece in pieces]
    design = examples.design([piece.shard for piece in pieces])

    penalty = np.ones(design.width)
    penalty[: examples.position_terms.width] = C * POSITION_PENALTY
    penalty[examples.dense_features] = DENSE_PENALTY
    centre = np.zeros(design.width)
    centre[examples.dense_features] = examples.features.prior_weights()
    if loss.points == SQUARED_HINGE:
        penalty[INTERCEPT_COLUMN] = 1e12  # The paper's SVM has no intercept.
    elif loss.points:
        clicks = sum((shard.label * shard.weight).sum(dtype=float) for shard in design.shards)
        impressions = sum(shard.weight.sum(dtype=float) for shard in design.shards)
        centre[INTERCEPT_COLUMN] = logit((clicks + 0.5) / (impressions + 1))
    if not pieces:
        return LinearModel(loss=loss, C=C, weights=centre)

    objective: Objective
    if cluster := current.get():
        futures = [piece.remote for piece in pieces]
        objective = RemoteObjective(cluster, futures, design, loss, C, penalty, centre)
    else:
        objective = Objective(design, loss, C, penalty, centre)
    solution = minimise(objective, centre if start is None else start, TOLERANCE)
    return LinearModel(loss=loss, C=C, weights=solution.weights)


def choose_linear(training: Examples, validation: Examples, method: Method, C: float | None) -> LinearModel:
    """Walks C up or down from a usual value while validation improves, then tries the other losses."""
    first_loss, *other_losses = method.losses
    usual_C = USUAL_HINGE_C if first_loss.pairs or method.calibration == "sigmoid" else USUAL_LOGISTIC_C
    best = fit_linear(training, first_loss, C or usual_C)
    if sum(piece.batch.clicks.sum() for piece in validation.pieces) < MIN_VALIDATION_CLICKS:
        return best
    validation_costs = _cost_function(validation, method)
    best_costs = validation_costs(best)

    def try_fit(loss: Loss, C: float, margin: float) -> bool:
        """Makes a new fit the best one if it gains more than `margin` standard errors, and says so."""
        nonlocal best, best_costs
        candidate = fit_linear(training, loss, C, best.weights)
        costs = validation_costs(candidate)
        gains = best_costs - costs
        if gains.sum() <= margin * np.sqrt(np.square(gains).sum()):
            return False
        best = candidate
        best_costs = costs
        return True

    def walk(factor: float, margin: float) -> int:
        """Multiplies C by `factor` for as long as that helps. Returns the number of steps."""
        steps = 0
        while steps < MAX_C_STEPS and try_fit(first_loss, best.C * factor, margin):
            steps += 1
        return steps

    if C is None:
        steps_up = walk(C_STEP, WINNING_MARGIN)
        if not steps_up:
            walk(1 / C_STEP, margin=0.0)
    for loss in other_losses:
        try_fit(loss, C or best.C * 2, WINNING_MARGIN)
    return best


def _cost_function(validation: Examples, method: Method) -> Callable[[LinearModel], np.ndarray]:
    """Returns a function that gives a model's cost on each validation request.

    The cost is log loss, or for a ranker microLogLoss under its best sigmoid.
    """
    if method.requests == "clicked":
        validation = validation.where(Batch.paired)
        if not validation.pieces:
            return lambda _: np.zeros(1)
    batch = validation.batch()

    def costs(linear: LinearModel) -> np.ndarray:
        logits = linear.logits(validation)
        if method.requests == "clicked":
            return micro_log_losses(search_slope(logits, batch) * logits, batch)
        return run_sums(batch.offsets, batch.weight * log_losses(batch.label, sigmoid(logits)))

    return costs

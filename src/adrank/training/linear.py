"""Fits the linear model of a method, and chooses its C on validation data."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.cluster import current
from adrank.core.ragged import Sparse, run_sums
from adrank.learn.design import Shard
from adrank.learn.losses import SQUARED_HINGE, Loss
from adrank.learn.newton import minimise
from adrank.learn.objective import Objective, design_scores
from adrank.learn.remote import RemoteObjective
from adrank.metrics.clicks import log_losses, logit, sigmoid
from adrank.training.examples import Examples, ExampleShard
from adrank.training.methods import Method
from adrank.training.sigmoid import micro_log_losses, search_slope

C_STEP, MAX_STEPS = 4.0, 5
MIN_VALIDATION_CLICKS = 10
TOLERANCE = 2e-4
# Dense columns are of order 1. They are few and each says much, so they are held back less.
DENSE_PENALTY = 0.3
# The placement's prior, a standard deviation of 1 in log-odds, does not move with C.
PLACEMENT_PENALTY = 1.0


class Linear(NamedTuple):
    loss: Loss
    C: float
    weights: np.ndarray  # over a design's columns

    def logits(self, examples: Examples) -> np.ndarray:
        return design_scores(examples.design(), self.weights)

    def placement_terms(self, examples: Examples) -> np.ndarray:
        """The part of the logits that is not the features': the intercept, depth and position."""
        width = examples.placement.width
        return np.concatenate([self.weights[:width] @ piece.shard.dense[:width] for piece in examples.pieces])


def fitted_on(examples: Examples, method: Method) -> Examples:
    """The requests that the method learns from."""
    if method.requests == "all":
        return examples
    if method.requests == "clicked":
        return examples.where(Batch.clicked)
    clicked = [piece.batch.clicked() for piece in examples.pieces]
    hits, requests = sum(map(np.sum, clicked)), sum(map(len, clicked))
    rate = min(1.0, max(hits, 1) / max(requests - hits, 1))
    rng, pieces = np.random.default_rng(0), list[ExampleShard]()
    for piece, has_click in zip(examples.pieces, clicked, strict=True):
        weight = piece.batch.weight / piece.batch.spread(np.where(has_click, 1, rate)).astype(np.float32)
        weighted = piece.changed(_weighted, weight)
        pieces.append(weighted.where(has_click | (rng.random(len(has_click)) < rate)))
    return replace(examples, pieces=[piece for piece in pieces if piece.batch.rows])


def _weighted(shard: Shard, weight: np.ndarray) -> Shard:
    return shard._replace(weight=weight)


def _without_constants(shard: Shard) -> Shard:
    """What is constant in a request cancels in a ranking loss."""
    return shard._replace(by_request=Sparse.empty(shard.by_request.rows))


def fit_linear(examples: Examples, loss: Loss, C: float, start: np.ndarray | None = None) -> Linear:
    pieces = [piece if loss.points else piece.changed(_without_constants) for piece in examples.pieces]
    shards, cluster = [piece.shard for piece in pieces], current.get()
    design, held_apart = examples.design(shards), examples.placement.width
    penalty, centre = np.ones(design.width), np.zeros(design.width)
    penalty[:held_apart] = C * PLACEMENT_PENALTY
    penalty[held_apart : examples.dense_width] = DENSE_PENALTY
    if loss.points == SQUARED_HINGE:
        penalty[0] = 1e12  # The paper's SVM has no intercept.
    elif loss.points:
        clicks = sum((shard.label * shard.weight).sum(dtype=float) for shard in shards)
        centre[0] = logit((clicks + 0.5) / (sum(shard.weight.sum(dtype=float) for shard in shards) + 1))
    if not shards:
        return Linear(loss, C, centre)
    settings = (design, loss, C, penalty, centre)
    objective = (
        RemoteObjective(cluster, [piece.remote for piece in pieces], *settings)
        if cluster
        else Objective(*settings)
    )
    return Linear(loss, C, minimise(objective, centre if start is None else start, TOLERANCE).weights)


def choose_linear(training: Examples, validation: Examples, method: Method, C: float | None) -> Linear:
    """Walks C up or down from a usual value while validation improves, then tries the other losses."""
    loss = method.losses[0]
    best = fit_linear(training, loss, C or (0.001 if loss.pairs or method.level == "sigmoid" else 0.016))
    if sum(piece.batch.clicks.sum() for piece in validation.pieces) < MIN_VALIDATION_CLICKS:
        return best
    costs_of = _validation_costs(validation, method)
    costs = costs_of(best)

    def improved(loss: Loss, C: float, margin: float) -> bool:
        """Takes a fit that gains more than `margin` standard errors."""
        nonlocal best, costs
        tried = fit_linear(training, loss, C, best.weights)
        gains = costs - (tried_costs := costs_of(tried))
        if gains.sum() <= margin * np.sqrt(np.square(gains).sum()):
            return False
        best, costs = tried, tried_costs
        return True

    # A looser model has to win by more than chance.
    for factor, margin in ((C_STEP, 0.5), (1 / C_STEP, 0.0)) if C is None else ():
        steps = 0
        while steps < MAX_STEPS and improved(loss, best.C * factor, margin):
            steps += 1
        if steps:
            break
    for other in method.losses[1:]:
        improved(other, C or best.C * 2, 0.5)
    return best


def _validation_costs(validation: Examples, method: Method) -> Callable[[Linear], np.ndarray]:
    """A cost for each request: log loss, or for a ranker microLogLoss under its best sigmoid."""
    if method.requests == "clicked":
        validation = validation.where(Batch.paired)
        if not validation.pieces:
            return lambda _: np.zeros(1)
    batch = validation.batch()

    def costs(linear: Linear) -> np.ndarray:
        logits = linear.logits(validation)
        if method.requests == "clicked":
            return micro_log_losses(search_slope(logits, batch) * logits, batch)
        return run_sums(batch.offsets, batch.weight * log_losses(batch.label, sigmoid(logits)))

    return costs

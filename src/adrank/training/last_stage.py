"""Fits a calibration by small regressions on the validation rows, whose scores are out of sample."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.ragged import INDEX, Sparse, lengths_of
from adrank.features.exposure import PLACES, places_of
from adrank.features.features import Features
from adrank.features.lists import list_columns
from adrank.learn.design import SHARD_ROWS, Design, Shard
from adrank.learn.losses import Loss
from adrank.learn.newton import minimise
from adrank.learn.objective import Objective
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.models.scorer import ListStage
from adrank.training.calibration import TREES_START, USUAL_TREE_SHARE, Calibration, GroupTerms
from adrank.training.examples import Examples
from adrank.training.linear import LinearModel
from adrank.training.methods import POINTWISE
from adrank.training.sigmoid import matching_level

# How far each kind of term is expected to move, as a standard deviation in log-odds.
SHARE_PRIOR_STD = 0.3
LEVEL_PRIOR_STD = 0.03
GROUP_PRIOR_STD = 0.04
LIST_PRIOR_STD = 0.3
WIDE_PRIOR_STD = 2.0
MIN_LINEAR_SHARE = 1e-3
MAX_COMPARED_NUMBERS = 8
TOLERANCE = 1e-7


class _Prior(NamedTuple):
    """Holds a normal prior for each weight of a regression."""

    mean: np.ndarray
    std: np.ndarray


class _Term(NamedTuple):
    """Holds a dense column of a regression, with the prior of its weight."""

    column: np.ndarray
    prior_mean: float
    prior_std: float


def fit_last_stage(validation: Examples, linear: LinearModel, tree_scores: np.ndarray) -> Calibration:
    """Fits logit = shares · (linear, trees, position terms) + level + a term for each group of rows.

    The groups are positions, depths and sites, and each site also has a slope in log position. Each term is
    held near what the model said, so a small validation set adds little noise.
    """
    batch = validation.batch()
    sites = validation.site_count
    position_logits = linear.position_logits(validation) - linear.intercept
    scores = linear.logits(validation) - position_logits - linear.intercept

    parts = (scores, tree_scores, position_logits)
    share_stds = (SHARE_PRIOR_STD, SHARE_PRIOR_STD, SHARE_PRIOR_STD / 3)
    means = np.array([np.average(part, weights=batch.weight + 1e-9) for part in parts])
    tree_share = USUAL_TREE_SHARE if tree_scores.any() else 0.0
    usual_shares = np.array([1 - tree_share * (1 - TREES_START), tree_share, 1.0])
    usual_level = usual_shares[0] * linear.intercept
    terms = [
        _Term(part - mean, prior_mean=share, prior_std=prior_std)
        for part, mean, share, prior_std in zip(parts, means, usual_shares, share_stds, strict=True)
    ]

    ones = np.ones(batch.rows)
    group_stds = GroupTerms.from_constant(GROUP_PRIOR_STD, sites)
    if linear.loss.points:
        level_std = _level_prior_std(usual_shares @ parts + usual_level, batch)
        terms.append(_Term(ones, prior_mean=usual_level + usual_shares @ means, prior_std=level_std))
    else:
        # A ranking loss knows no level, and nothing of what is constant in a request.
        level_mean = means.sum() + matching_level(scores + position_logits, batch)
        terms.append(_Term(ones, prior_mean=level_mean, prior_std=WIDE_PRIOR_STD))
        dense = np.hstack([piece.dense[: validation.features.linear_count] for piece in validation.pieces])
        terms += [_Term(column, prior_mean=0.0, prior_std=SHARE_PRIOR_STD) for column in dense]
        group_stds.site_levels[:] = WIDE_PRIOR_STD / 4

    group_means = GroupTerms.from_constant(0.0, sites)
    prior = _Prior(
        mean=np.concatenate([[term.prior_mean for term in terms], *group_means]),
        std=np.concatenate([[term.prior_std for term in terms], *group_stds]),
    )
    columns = np.array([term.column for term in terms], np.float32)
    weights = _regress(batch, columns, prior, sparse=_group_columns(batch, sites, first_column=len(terms)))
    shares, (centred_level,), dense_weights, group_weights = np.split(
        weights, [len(parts), len(parts) + 1, len(terms)]
    )

    shares = np.maximum(shares, [MIN_LINEAR_SHARE, 0, 0])
    linear_share, tree_share, position_share = shares.tolist()
    return Calibration(
        linear_share=linear_share,
        tree_share=tree_share,
        position_share=position_share,
        level=float(centred_level - shares @ means - linear_share * linear.intercept),
        dense=dense_weights if len(dense_weights) else 0.0,
        groups=GroupTerms.from_vector(group_weights, sites),
    )


def _level_prior_std(logits: np.ndarray, batch: Batch) -> float:
    """Returns a prior that is wide enough to believe a change of level that chance cannot explain."""
    shift = matching_level(logits, batch)
    squared_chance = 9 / (batch.clicks.sum() + 1)  # three standard errors
    return np.sqrt(max(shift**2 - squared_chance, LEVEL_PRIOR_STD**2))


def _group_columns(batch: Batch, sites: int, first_column: int) -> Sparse:
    """Returns the sparse columns whose weights are `GroupTerms`, in the order of its fields."""
    site = batch.spread(batch.site)
    log_position = np.log(np.maximum(batch.position, 1), dtype=np.float32)
    matrices = [
        Sparse.one_each(places_of(batch.position)),
        Sparse.one_each(batch.spread(np.minimum(batch.depth, PLACES - 1))),
        Sparse.one_each(site),
        Sparse.one_each(site)._replace(values=log_position),
    ]
    starts = first_column + np.cumsum([0, PLACES, PLACES, sites])
    return Sparse.side_by_side(list(zip(matrices, starts.tolist(), strict=True)), batch.rows)


def fit_list_stage(validation: Examples, logits: np.ndarray, scores: np.ndarray) -> ListStage | None:
    """Fits the effect of the other ads in a list. Returns None if chance could explain it."""
    batch = validation.batch()
    numbers = _compared_numbers(validation.features)
    compared = np.hstack([piece.dense[numbers] for piece in validation.pieces])
    columns = np.vstack([logits, np.ones(batch.rows), list_columns(batch.offsets, logits, scores, compared)])
    logit_column, level_column, others_odds_column = range(3)

    means = np.average(columns, axis=1, weights=batch.weight + 1e-9)
    means[level_column] = 0
    prior = _Prior(mean=np.zeros(len(columns)), std=np.full(len(columns), LIST_PRIOR_STD))
    prior.mean[logit_column] = 1
    prior.mean[level_column] = means[logit_column]
    prior.std[[logit_column, level_column, others_odds_column]] = 1.0
    weights = _regress(batch, (columns - means[:, None]).astype(np.float32), prior)
    weights[level_column] -= weights @ means

    loss_before = batch.weight @ log_losses(batch.label, sigmoid(logits))
    loss_after = batch.weight @ log_losses(batch.label, sigmoid(weights @ columns))
    # Akaike's criterion: each weight must earn one unit of log likelihood.
    if loss_before - loss_after > len(weights):
        lengths = lengths_of(batch.offsets)
        shortest = int(lengths.min())
        longest = int(lengths.max())
        return ListStage(numbers=numbers, weights=weights, shortest=shortest, longest=longest)
    return None


def _compared_numbers(features: Features) -> list[int]:
    """Returns the dense columns, such as a price, that are compared among the ads of a list."""
    numbers = []
    for group, dense_span, _ in features.layout:
        if group.title in ("ad", "context"):
            kinds = enumerate(group.columns.values(), dense_span.start)
            numbers += [column for column, kind in kinds if kind == "raw"]
    return numbers[:MAX_COMPARED_NUMBERS]


def relative_position_slope(validation: Examples, linear: LinearModel) -> float:
    """Returns the slope of the position terms over that of the score.

    A hinge flattens large effects more than small ones, so its position terms need a slope of their own.
    """
    position_logits = linear.position_logits(validation)
    scores = linear.logits(validation) - position_logits
    columns = np.array([scores, position_logits], np.float32)
    prior = _Prior(mean=np.full(2, 2.0), std=np.ones(2))
    score_slope, position_slope = _regress(validation.batch(), columns, prior, loss=Loss(softmax=True))
    return float(np.clip(position_slope / max(score_slope, 1e-6), 0.5, 1.5))


def _regress(
    batch: Batch, dense: np.ndarray, prior: _Prior, sparse: Sparse | None = None, loss: Loss = POINTWISE
) -> np.ndarray:
    """Returns the most probable weights of the dense and then the sparse columns."""
    all_rows = Shard(
        offsets=batch.offsets,
        dense=dense,
        by_row=Sparse.empty(batch.rows) if sparse is None else sparse,
        by_request=Sparse.empty(batch.requests),
        item=np.zeros(batch.rows, INDEX),
        label=batch.label,
        weight=batch.weight,
    )
    cuts = batch.shard_cuts(SHARD_ROWS)
    shards = [all_rows.take(np.arange(first, last)) for first, last in pairwise(cuts)]
    design = Design(shards=shards, items=Sparse.empty(1), width=len(prior.mean))
    objective = Objective(design, loss, C=1.0, penalty=prior.std**-2.0, centre=prior.mean)
    return minimise(objective, prior.mean, TOLERANCE).weights

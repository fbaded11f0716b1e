"""Turns scores into click rates: the paper's sigmoid, or a last stage fitted on out-of-sample scores."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from adrank.core.batch import Batch
from adrank.core.ragged import INDEX, Sparse, lengths_of
from adrank.features.exposure import PLACES, places_of
from adrank.features.lists import list_columns
from adrank.learn.design import SHARD_ROWS, Design, Shard
from adrank.learn.losses import Loss
from adrank.learn.newton import minimise
from adrank.learn.objective import Objective
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.models.scorer import ListStage, Scorer
from adrank.training.examples import Examples
from adrank.training.linear import Linear
from adrank.training.methods import POINTWISE
from adrank.training.sigmoid import matching_level

# Standard deviations, in log-odds, of how far the last stage expects to move each term.
SHARE_DOUBT, LEVEL_DOUBT, GROUP_DOUBT, LIST_DOUBT, FREE = 0.3, 0.03, 0.04, 0.3, 2.0
COMPARED_NUMBERS = 8


@dataclass
class Calibration:
    """What stands between a linear model with its trees and a click rate. The default changes nothing."""

    linear_share: float = 1.0
    tree_share: float = 0.0
    placement_share: float = 1.0
    level: float = 0.0
    dense: np.ndarray | float = 0.0
    groups: np.ndarray | None = None  # positions, depths, the sites' levels and the sites' slopes
    lists: ListStage | None = None

    def linear_logits(self, examples: Examples, linear: Linear) -> np.ndarray:
        """Without trees, groups and the level."""
        weights = self.linear_share * linear.weights
        weights[1 : examples.placement.width] *= self.placement_share / self.linear_share
        return linear._replace(weights=weights).logits(examples)

    def scorer(self, examples: Examples, linear: Linear) -> Scorer:
        placement, sites = examples.placement, len(examples.features.exposure.site_counts)
        held, dense, used = np.split(linear.weights, [placement.width, examples.dense_width])
        level, held = self.level + self.linear_share * held[0], self.placement_share * held
        groups = np.zeros(2 * PLACES + 2 * sites) if self.groups is None else self.groups
        by_position, by_depth, site_levels, site_slopes = np.split(groups, np.cumsum([PLACES, PLACES, sites]))
        sparse = np.zeros(examples.features.width, np.float32)
        sparse[examples.used] = used
        curve = (
            placement.curve(held) + by_position[places_of(np.arange(placement.deepest) + 1)] - by_position[0]
        )
        depths = np.arange(placement.depths[1] + 1)
        depth_terms = held[1] * placement.relative_depth(depths) + by_depth[np.minimum(depths, PLACES - 1)]
        return Scorer(
            dense + self.dense / self.linear_share,
            sparse,
            self.linear_share,
            site_levels + level + by_position[0],
            site_slopes.copy(),
            np.append(0.0, curve),
            depth_terms,
            tree_share=self.tree_share,
            lists=self.lists,
        )


def fit_last_stage(validation: Examples, linear: Linear, trees: np.ndarray) -> Calibration:
    """logit = shares x (linear, trees, placement) + level + position + depth + site + site x log position.

    Each term is held near what the model said, so a small validation set adds little noise.
    """
    batch, sites = validation.batch(), len(validation.features.exposure.site_counts)
    placed = linear.placement_terms(validation) - linear.weights[0]
    scores = linear.logits(validation) - placed - linear.weights[0]
    parts = [scores, trees, placed]
    means = np.array([np.average(part, weights=batch.weight + 1e-9) for part in parts])
    columns = [*(part - mean for part, mean in zip(parts, means, strict=True)), np.ones(batch.rows)]
    centre = [1.0, 1.0, 1.0, linear.weights[0] + means.sum()]
    # A change of level that chance cannot explain is believed.
    shift = matching_level(scores + trees + placed + linear.weights[0], batch)
    level_doubt = np.sqrt(max(shift**2 - 9 / (batch.clicks.sum() + 1), LEVEL_DOUBT**2))
    doubt = [SHARE_DOUBT, SHARE_DOUBT, SHARE_DOUBT / 3, level_doubt]
    group_doubt = np.full(2 * PLACES + 2 * sites, GROUP_DOUBT)
    if not linear.loss.points:
        # A ranking loss knows no level, and nothing of what is constant in a request.
        count = validation.features.linear_count
        columns += list(np.hstack([piece.dense[:count] for piece in validation.pieces]))
        centre[3], doubt[3] = means.sum() + matching_level(scores + placed, batch), FREE
        centre += [0.0] * count
        doubt += [SHARE_DOUBT] * count
        group_doubt[2 * PLACES : 2 * PLACES + sites] = FREE / 4
    site, depth = batch.spread(batch.site), batch.spread(np.minimum(batch.depth, PLACES - 1))
    slopes = Sparse.one_each(site)._replace(values=np.log(np.maximum(batch.position, 1), dtype=np.float32))
    groups = [
        Sparse.one_each(places_of(batch.position)),
        Sparse.one_each(depth),
        Sparse.one_each(site),
        slopes,
    ]
    firsts = len(columns) + np.cumsum([0, PLACES, PLACES, sites])
    weights = _regress(
        batch,
        np.array(columns, np.float32),
        Sparse.side_by_side(list(zip(groups, firsts.tolist(), strict=True)), batch.rows),
        np.append(centre, 0 * group_doubt),
        np.append(doubt, group_doubt),
    )
    shares = np.maximum(weights[:3], [1e-3, 0, 0])
    level = weights[3] - shares @ means - shares[0] * linear.weights[0]
    linear_share, tree_share, placement_share = shares.tolist()
    dense = weights[4 : len(columns)] if len(columns) > 4 else 0.0
    return Calibration(
        linear_share, tree_share, placement_share, float(level), dense, weights[len(columns) :]
    )


def fit_list_stage(validation: Examples, logits: np.ndarray, scores: np.ndarray) -> ListStage | None:
    """None unless the other ads in a list matter more than chance would have it."""
    batch, features = validation.batch(), validation.features
    numbers = [
        span.start + at
        for group, span, _ in features.layout
        for at, kind in enumerate(group.columns.values())
        if kind == "raw" and group.title in ("ad", "context")
    ][:COMPARED_NUMBERS]
    compared = np.hstack([piece.dense[numbers] for piece in validation.pieces])
    columns = np.vstack([logits, np.ones(batch.rows), list_columns(batch.offsets, logits, scores, compared)])
    means = np.average(columns, axis=1, weights=batch.weight + 1e-9) * (np.arange(len(columns)) != 1)
    centre, doubt = np.zeros(len(columns)), np.full(len(columns), LIST_DOUBT)
    centre[:2], doubt[:3] = (1, means[0]), 1.0
    weights = _regress(
        batch, (columns - means[:, None]).astype(np.float32), Sparse.empty(batch.rows), centre, doubt
    )
    weights[1] -= weights @ means
    before, after = (
        batch.weight @ log_losses(batch.label, sigmoid(one)) for one in (logits, weights @ columns)
    )
    lengths = lengths_of(batch.offsets)
    return (
        ListStage(numbers, weights, int(lengths.min()), int(lengths.max()))
        if before - after > len(weights)
        else None
    )


def position_against_score(validation: Examples, linear: Linear) -> float:
    """A hinge flattens large effects more than small ones, so its position terms get a slope of their own."""
    batch, placed = validation.batch(), linear.placement_terms(validation)
    columns = np.array([linear.logits(validation) - placed, placed], np.float32)
    usual = np.full(2, 2.0)
    slopes = _regress(batch, columns, Sparse.empty(batch.rows), usual, usual / 2, Loss(softmax=True))
    return float(np.clip(slopes[1] / max(slopes[0], 1e-6), 0.5, 1.5))


def _regress(
    batch: Batch,
    dense: np.ndarray,
    sparse: Sparse,
    centre: np.ndarray,
    doubt: np.ndarray,
    loss: Loss = POINTWISE,
) -> np.ndarray:
    """Regression with a normal prior on each weight."""
    item = np.zeros(batch.rows, INDEX)
    whole = Shard(batch.offsets, dense, sparse, Sparse.empty(batch.requests), item, batch.label, batch.weight)
    shards = [whole.take(np.arange(*span)) for span in pairwise(batch.shard_cuts(SHARD_ROWS))]
    objective = Objective(Design(shards, Sparse.empty(1), len(centre)), loss, 1.0, doubt**-2.0, centre)
    return minimise(objective, centre, 1e-7).weights

"""Holds what turns a linear model and its trees into click rates, and makes a scorer from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adrank.features.exposure import PLACES, places_of
from adrank.features.position import DEPTH_COLUMN
from adrank.models.scorer import ListStage, Scorer
from adrank.training.examples import Examples
from adrank.training.linear import LinearModel

# Trees start from this share of the linear model's log-odds, and what they reach has this share of the blend.
TREES_START = 0.5
USUAL_TREE_SHARE = 0.75


class GroupTerms(NamedTuple):
    """Holds a value for each position, each depth and each site, such as a correction in log-odds."""

    by_position: np.ndarray
    by_depth: np.ndarray
    site_levels: np.ndarray
    site_slopes: np.ndarray  # in log position

    @staticmethod
    def from_constant(value: float, sites: int) -> GroupTerms:
        return GroupTerms.from_vector(np.full(2 * PLACES + 2 * sites, value), sites)

    @staticmethod
    def from_vector(vector: np.ndarray, sites: int) -> GroupTerms:
        """Splits a vector that holds the four fields end to end."""
        return GroupTerms(*np.split(vector, np.cumsum([PLACES, PLACES, sites])))


@dataclass(kw_only=True)
class Calibration:
    """Scales and shifts the parts of a model's log-odds. The default changes nothing."""

    linear_share: float = 1.0
    tree_share: float = 0.0
    position_share: float = 1.0
    level: float = 0.0
    dense: np.ndarray | float = 0.0  # is added to the dense features' weights, in log-odds
    groups: GroupTerms | None = None
    lists: ListStage | None = None

    def linear_logits(self, examples: Examples, linear: LinearModel) -> np.ndarray:
        """Returns the linear model's scaled logits, without trees, groups and the level."""
        weights = self.linear_share * linear.weights
        weights[DEPTH_COLUMN : examples.position_terms.width] *= self.position_share / self.linear_share
        return linear._replace(weights=weights).logits(examples)

    def scorer(self, examples: Examples, linear: LinearModel) -> Scorer:
        """Returns the calibrated linear model in the form that is saved and served. It has no trees yet."""
        terms = examples.position_terms
        groups = self.groups or GroupTerms.from_constant(0.0, examples.site_count)
        position_weights = self.position_share * linear.weights[: terms.width]

        sparse = np.zeros(examples.features.width, np.float32)
        sparse[examples.used_columns] = linear.weights[examples.dense_width :]

        # The curve is 0 at position 1, so that position's correction moves to the sites' levels.
        top_correction = groups.by_position[0]
        places = places_of(np.arange(1, terms.deepest + 1))
        curve = terms.curve(position_weights) + groups.by_position[places] - top_correction
        level = self.level + self.linear_share * linear.intercept

        depths = np.arange(max(terms.depths) + 1)
        depth_corrections = groups.by_depth[np.minimum(depths, PLACES - 1)]
        return Scorer(
            dense=linear.weights[examples.dense_features] + self.dense / self.linear_share,
            sparse=sparse,
            linear_share=self.linear_share,
            site_levels=groups.site_levels + level + top_correction,
            site_slopes=groups.site_slopes.copy(),
            curve=np.append(0.0, curve),
            depth_terms=position_weights[DEPTH_COLUMN] * terms.relative_depth(depths) + depth_corrections,
            tree_share=self.tree_share,
            lists=self.lists,
        )

"""What the stages of a decision work with: a model, its live ads, and the state of their budgets."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adrank.decision.pages import PageReader
from adrank.index.delivery import Accounts
from adrank.index.eligibility import AdFilter
from adrank.index.search import refusals
from adrank.models.artifact import ModelArtifact
from adrank.models.live import LiveInventory


class Exploration(NamedTuple):
    share: float  # of requests
    rng: np.random.Generator


class Conditions(NamedTuple):
    """The inputs of a decision that belong neither to the request nor to the model."""

    now: float
    # The share of the budgets' day that has passed. At 1, no campaign is ahead of the clock.
    day_elapsed: float = 1.0
    # By user id, today's impressions by the key of an ad or a campaign. Those under their cap may be missing.
    views: Mapping[str, Mapping[int, int]] = {}
    exploration: Exploration | None = None


class Engine:
    """A model that is ready to decide. Without `accounts`, its campaigns have spent nothing."""

    def __init__(self, artifact: ModelArtifact, name: str = "", accounts: Accounts | None = None) -> None:
        self.artifact = artifact
        self.name = name
        self.accounts = accounts or Accounts.from_terms(artifact.inventory.campaigns)
        self.inventory = LiveInventory(artifact)
        self.pages = PageReader(artifact, self.inventory)
        self.blank_tables = artifact.blank_tables()

    @property
    def is_priced(self) -> bool:
        """Whether any ad has a bid. If none has, ads are ordered by their click rate and nobody pays."""
        return self.inventory.has_bids

    def follow_campaign_bids(self, keys: np.ndarray) -> None:
        """Notes which of these campaigns have another bid in `accounts` than their ads were indexed with."""
        bids = self.accounts.campaigns.get(keys, "bid")
        for segment in self.inventory.segments:
            if (differs := bids != segment.inventory.campaigns.bids_of(keys)).any():
                segment.reprice_campaigns(keys[differs], bids[differs])

    def refusals(self, ad_filter: AdFilter, rows: np.ndarray) -> np.ndarray:
        """Returns for each of these live rows why it cannot be shown, or ELIGIBLE."""
        accounts = self.accounts.packed
        return self.inventory.by_segment(
            rows, lambda segment, ads, _: [refusals(segment.packed_indexes, accounts, tuple(ad_filter), ads)]
        )[0]

    def impressions_of(self, ad_keys: np.ndarray) -> np.ndarray:
        """Returns how often the model's log showed each of these ads."""
        return self._impressions[self.artifact.predictor.features.exposure.ads.find(ad_keys)]

    @cached_property
    def _impressions(self) -> np.ndarray:
        exposure = self.artifact.predictor.features.exposure
        return np.bincount(exposure.cell_of[:, 0], exposure.cell_counts[:, 1], len(exposure.ads) + 1)

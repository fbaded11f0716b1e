"""What a policy (a model, a floor and bids) would have done in a log's requests, and what that is worth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from adrank.catalog.ids import advertiser_keys
from adrank.core.keys import KEY, KeyIndex, key_of, keys_of, mix
from adrank.core.money import MICROS, NO_MONEY, floor_to_micros
from adrank.core.ragged import lengths_of
from adrank.decision.auction import run_auctions
from adrank.decision.bid import Bidders
from adrank.evaluation.logs import EncodedShard
from adrank.evaluation.playback import Playback, engine_for, logged_places
from adrank.io.state import State
from adrank.metrics.clicks import sigmoid
from adrank.metrics.counterfactual import (
    Estimate,
    doubly_robust,
    effective_sample_size,
    self_normalised,
    summed,
)
from adrank.models.artifact import ModelArtifact

SUPPORT_REQUESTS = 500


@dataclass
class Worth:
    estimates: dict[str, dict[str, Estimate | None]]  # by estimator, then clicks and revenue
    facts: dict[str, Any]


@dataclass
class Policy:
    artifact: ModelArtifact
    shard: EncodedShard  # the whole log, in this model's terms
    floor: float
    bids: dict[str, int]  # those that change
    state: State | None  # of the server that wrote the log

    @cached_property
    def _playback(self) -> Playback:
        return Playback(engine_for(self.artifact, self.bids), self.shard, self.floor)

    def _predict(self) -> tuple[np.ndarray, np.ndarray]:
        return self.artifact.predictor.predict(self.shard.batch, self.shard.encoded_tables)

    def by_propensity(self, propensity: np.ndarray) -> Worth:
        """Decides each request again. A row counts where the policy shows the same ad in its place."""
        batch = self.shard.batch
        places = logged_places(self.shard)
        chosen, ctr, price = self._choices(places)
        logged = self.shard.encoded_tables.ad.keys[batch.ad]
        filled = chosen > 0
        ratio = (chosen == logged) / propensity
        logged_ctr = self._predict()[0]
        values = {"clicks": np.ones(batch.rows)} | (
            {"revenue": price} if self._playback.engine.is_priced else {}
        )
        robust: dict[str, Estimate | None] = dict.fromkeys(["clicks", "revenue"])
        normalised = robust.copy()
        for name, value in values.items():
            robust[name] = doubly_robust(batch, ratio, value, ctr, logged_ctr)
            normalised[name] = self_normalised(batch, ratio, value, filled)
        place_keys = places.astype(KEY)
        never_logged = KeyIndex.from_keys(mix(logged, place_keys)).find(mix(chosen, place_keys)) < 0
        impressions = float(batch.weight @ filled)
        facts = {
            "impressions": impressions,
            "effective_sample_size": effective_sample_size(batch, ratio),
            "unsupported_share": float(batch.weight @ (never_logged & filled)) / (impressions or 1),
        }
        return Worth({"doubly_robust": robust, "self_normalised": normalised}, facts)

    def _choices(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the key, click rate and price of the ad that the policy puts in each logged row's place."""
        batch = self.shard.batch
        chosen = np.zeros(batch.rows, KEY)
        ctr = np.zeros(batch.rows)
        price = np.zeros(batch.rows)
        if self.state:
            decisions = self._playback.served_decisions(self.state)
        else:
            decisions = self._playback.decisions(np.arange(batch.requests))
        for number, ads in enumerate(decisions):
            for row in range(batch.offsets[number], batch.offsets[number + 1]):
                if places[row] <= len(ads):
                    ad = ads[places[row] - 1]
                    chosen[row] = key_of(ad.ad_id)
                    ctr[row] = ad.ctr
                    price[row] = ad.price or 0
        return chosen, ctr, price

    def by_position(self, judge: Policy) -> Worth:
        """Replays each auction. A click counts by how much likelier `judge` finds it in its new place."""
        batch = self.shard.batch
        bidders = Bidders(
            offsets=batch.offsets,
            q=sigmoid(self._predict()[1]),
            bid=self._logged_bids(),
            advertiser=advertiser_keys(self.shard.ads)[batch.ad],
            id_order=batch.ad,
        )
        outcome = run_auctions(bidders, lengths_of(batch.offsets), floor_to_micros(self.floor))
        shown = outcome.position > 0
        # The winners take the places that the log had, from the top.
        position = batch.position[batch.spread(batch.offsets[:-1]) + np.maximum(outcome.position, 1) - 1]
        ratio = shown * judge._click_rates_at(position) / judge._click_rates_at(batch.position)
        paid = ratio * np.maximum(outcome.price, 0) / MICROS
        estimates = {
            "clicks": summed(batch, ratio * batch.label, ratio),
            "revenue": None if bidders.bid is None else summed(batch, paid * batch.label, paid),
        }
        facts = {
            "impressions": float(batch.weight @ shown),
            "effective_sample_size": effective_sample_size(batch, ratio),
            "unsupported_share": self._unlogged_share(),
        }
        return Worth({"position_model": estimates}, facts)

    def _logged_bids(self) -> np.ndarray | None:
        """Returns each row's bid: the changed one, or else the log's, or else the ad's."""
        batch = self.shard.batch
        ads = self.shard.ads
        logged = self.shard.log.column("bid")
        if not (self.bids or "bid" in ads.numbers or logged is not None):
            return None
        bids = ads.numbers.get("bid", np.full(len(ads), NO_MONEY))[batch.ad]
        if logged is not None:
            bids = np.where(logged.is_null().to_numpy(), bids, logged.fill_null(0).to_numpy())
        changed = KeyIndex.from_keys(keys_of(self.bids)).find(ads.keys[batch.ad])
        return np.where(changed >= 0, np.array([*self.bids.values(), NO_MONEY])[changed], bids)

    def _click_rates_at(self, position: np.ndarray) -> np.ndarray:
        """Returns each logged row's click rate at a position, apart from the other ads in its list."""
        predictor = self.artifact.predictor
        predictor = replace(predictor, scorers=[replace(scorer, lists=None) for scorer in predictor.scorers])
        return predictor.predict(replace(self.shard.batch, position=position), self.shard.encoded_tables)[0]

    def _unlogged_share(self) -> float:
        """Returns the share of the policy's ads, in a sample of requests, that were not logged there."""
        batch = self.shard.batch
        keys = self.shard.encoded_tables.ad.keys
        sample = np.arange(0, batch.requests, -(-batch.requests // SUPPORT_REQUESTS))
        is_unlogged = []
        for number, ads in zip(sample, self._playback.decisions(sample), strict=True):
            logged = keys[batch.ad[batch.offsets[number] : batch.offsets[number + 1]]]
            is_unlogged += [key_of(ad.ad_id) not in logged for ad in ads]
        return float(np.mean(is_unlogged)) if is_unlogged else 0.0

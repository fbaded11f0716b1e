"""What a policy (a model, a floor and bids) would have done in a log's requests, and what that is worth."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from adrank.core.keys import KEY, KeyIndex, key_of, keys_of, mix
from adrank.core.money import MICROS, NO_MONEY
from adrank.core.ragged import lengths_of
from adrank.decision.auction import Bidders, run_auctions
from adrank.decision.parse import micros_at_least
from adrank.decision.pipeline import Decider
from adrank.decision.request import MAX_SLOTS, Page, RankedAd, Request
from adrank.evaluation.logs import EncodedShard
from adrank.metrics.clicks import sigmoid
from adrank.metrics.counterfactual import (
    Estimate,
    doubly_robust,
    effective_sample_size,
    self_normalised,
    summed,
)
from adrank.models.artifact import ModelArtifact
from adrank.models.inventory import advertisers_of

SUPPORT_REQUESTS = 500


@dataclass
class Worth:
    estimates: dict[str, dict[str, Estimate | None]]  # by estimator, then clicks and revenue
    facts: dict[str, Any]


@dataclass
class Policy:
    artifact: ModelArtifact
    seen: EncodedShard  # in this model's terms
    floor: float
    bids: dict[str, int]  # those that change

    def _changed(self, bids: np.ndarray | None, keys: np.ndarray) -> np.ndarray | None:
        if not self.bids:
            return bids
        changed = KeyIndex.from_keys(keys_of(self.bids)).find(keys)
        return np.where(
            changed >= 0, np.array(list(self.bids.values()))[changed], NO_MONEY if bids is None else bids
        )

    def _slots(self) -> np.ndarray:
        batch = self.seen.batch
        deepest = np.maximum.reduceat(batch.position, batch.offsets[:-1].astype(int))
        deepest = deepest if self.seen.log.whole.has_lists else np.maximum(batch.depth, deepest.max())
        return np.minimum(np.maximum(deepest, lengths_of(batch.offsets)), MAX_SLOTS)

    def _decisions(self, requests: np.ndarray) -> Iterator[list[RankedAd]]:
        """What `rank` answers, with the whole inventory to choose from."""
        log, inventory = self.seen.log, self.artifact.inventory
        decider, batch, slots = Decider(self.artifact, ""), log.batch, self._slots()
        if (bids := self._changed(inventory.bids, inventory.catalog.encoded.keys)) is not None:
            decider = decider.with_bids(bids)
        known: dict[tuple[int, ...], list[RankedAd]] = {}
        for at in requests.tolist():
            context, when = batch.context[batch.offsets[at]], float(batch.time[at])
            key = (
                batch.query[at],
                batch.page[at],
                batch.user[at],
                batch.site[at],
                context,
                slots[at],
                np.nan_to_num(when) // 3600,
            )
            if key not in known:
                values: dict[str, Any] = {
                    name: labels.row(context) for name, labels in log.contexts.labels.items()
                }
                values |= {name: float(numbers[context]) for name, numbers in log.contexts.numbers.items()}
                request = Request(
                    query=log.whole.queries[batch.query[at]],
                    page=Page(log.whole.page_ids[batch.page[at]]),
                    user_id=log.whole.user_ids[batch.user[at]],
                    site=log.whole.sites[batch.site[at]],
                    context=values,
                    slots=int(slots[at]),
                    floor=self.floor,
                )
                known[key] = decider.decide(request, None if np.isnan(when) else when).ads
            yield known[key]

    def by_propensity(self, propensity: np.ndarray) -> Worth:
        batch, encoded_tables = self.seen.batch, self.seen.encoded_tables
        place = self._places()
        chosen, ctr, price = np.zeros(batch.rows, KEY), np.zeros(batch.rows), np.zeros(batch.rows)
        for request, ads in enumerate(self._decisions(np.arange(batch.requests))):
            for row in range(batch.offsets[request], batch.offsets[request + 1]):
                if place[row] <= len(ads):
                    ad = ads[place[row] - 1]
                    chosen[row], ctr[row], price[row] = key_of(ad.ad_id), ad.ctr, ad.price or 0
        logged, filled = encoded_tables.ad.keys[batch.ad], chosen > 0
        ratio, logged_ctr = (
            (chosen == logged) / propensity,
            self.artifact.predictor.predict(batch, encoded_tables)[0],
        )
        values = {
            "clicks": np.ones(batch.rows),
            "revenue": price if self.bids or self.artifact.inventory.bids is not None else None,
        }
        estimates: dict[str, dict[str, Estimate | None]] = {"doubly_robust": {}, "self_normalised": {}}
        for name, value in values.items():
            estimates["doubly_robust"][name] = (
                None if value is None else doubly_robust(batch, ratio, value, ctr, logged_ctr)
            )
            estimates["self_normalised"][name] = (
                None if value is None else self_normalised(batch, ratio, value, filled)
            )
        never_logged = (
            KeyIndex.from_keys(mix(logged, place.astype(KEY))).find(mix(chosen, place.astype(KEY))) < 0
        )
        shown = float(batch.weight @ filled)
        unsupported = float(batch.weight @ (never_logged & filled)) / (shown or 1)
        facts = {
            "effective_sample_size": effective_sample_size(batch, ratio),
            "unsupported_share": unsupported,
        }
        return Worth(estimates, {"impressions": shown, **facts})

    def _places(self) -> np.ndarray:
        """Positions, with a row's place in its request where they are unknown."""
        batch = self.seen.batch
        return np.where(
            batch.position > 0, batch.position, np.arange(batch.rows) - batch.spread(batch.offsets[:-1]) + 1
        )

    def by_position(self, judge: Policy) -> Worth:
        """Replays each auction. A click counts by how much likelier `judge` finds it in its new place."""
        batch, encoded_tables, ads = self.seen.batch, self.seen.encoded_tables, self.seen.ads
        logged_bids = self.seen.log.column("bid")
        bids = ads.numbers["bid"][batch.ad] if "bid" in ads.numbers else None
        if logged_bids is not None:
            own = logged_bids.fill_null(NO_MONEY).to_numpy()
            bids = np.where(own == NO_MONEY, NO_MONEY if bids is None else bids, own)
        keys = encoded_tables.ad.keys[batch.ad]
        bids, q = (
            self._changed(bids, keys),
            sigmoid(self.artifact.predictor.predict(batch, encoded_tables)[1]),
        )
        bidders = Bidders(batch.offsets, q, bids, advertisers_of(encoded_tables.ad, batch.ad, keys), batch.ad)
        outcome = run_auctions(bidders, lengths_of(batch.offsets), micros_at_least(self.floor))
        shown = outcome.position > 0
        # The winners take the places that the log had, from the top.
        position = batch.position[batch.spread(batch.offsets[:-1]) + np.maximum(outcome.position, 1) - 1]
        predictor = judge.artifact.predictor
        predictor = replace(predictor, scorers=[replace(scorer, lists=None) for scorer in predictor.scorers])
        before, after = (
            predictor.predict(replace(judge.seen.batch, position=at), judge.seen.encoded_tables)[0]
            for at in (batch.position, position)
        )
        ratio = shown * after / before
        paid = None if bids is None else ratio * np.maximum(outcome.price, 0) / MICROS
        estimates = {
            "clicks": summed(batch, ratio * batch.label, ratio),
            "revenue": None if paid is None else summed(batch, paid * batch.label, paid),
        }
        facts = {
            "effective_sample_size": effective_sample_size(batch, ratio),
            "unsupported_share": self._unlogged_share(),
        }
        return Worth({"position_model": estimates}, {"impressions": float(batch.weight @ shown), **facts})

    def _unlogged_share(self) -> float:
        """Of the ads that the policy would find for a sample of requests, the share not logged there."""
        batch, keys = self.seen.batch, self.seen.encoded_tables.ad.keys
        sample = np.arange(0, batch.requests, -(-batch.requests // SUPPORT_REQUESTS))
        unlogged = [
            key_of(ad.ad_id) not in keys[batch.ad[batch.offsets[at] : batch.offsets[at + 1]]]
            for at, ads in zip(sample, self._decisions(sample), strict=True)
            for ad in ads
        ]
        return float(np.mean(unlogged)) if unlogged else 0.0

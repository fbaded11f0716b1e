"""Runs a log's requests through the decision pipeline again.

A server's own log is played with its live ads, and budgets, pacing and caps follow what the replay shows.
"""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from adrank.billing.ledger import stored_rules
from adrank.billing.spending import spending
from adrank.billing.standing import standing_at
from adrank.catalog.ids import CampaignId, keys_of_campaigns
from adrank.core.calendar import HOUR
from adrank.core.keys import key_of, keys_of
from adrank.core.money import UNLIMITED, to_micros
from adrank.core.ragged import lengths_of
from adrank.decision.engine import Conditions, Engine
from adrank.decision.parse import parse
from adrank.decision.pipeline import decide
from adrank.decision.request import MAX_SLOTS, Page, RankedAd, Request
from adrank.evaluation.logs import EncodedShard
from adrank.index.reserving import BillableChances
from adrank.io.state import State
from adrank.models.artifact import ModelArtifact


def engine_for(artifact: ModelArtifact, bids: Mapping[str, int]) -> Engine:
    """Returns an engine with these bids changed. The model itself keeps its own."""
    delivery = artifact.inventory.delivery
    delivery = delivery._replace(bids=delivery.bids.copy(), flags=delivery.flags.copy())
    engine = Engine(replace(artifact, inventory=replace(artifact.inventory, delivery=delivery)))
    for ad_id, bid in bids.items():
        if (row := engine.inventory.row_of(key_of(ad_id))) >= 0:
            engine.inventory.base.set_bid(row, bid)
    return engine


def logged_places(shard: EncodedShard) -> np.ndarray:
    """Returns each row's position, or its place in its request where that is unknown."""
    batch = shard.batch
    in_request = np.arange(batch.rows) - batch.spread(batch.offsets[:-1]) + 1
    return np.where(batch.position > 0, batch.position, in_request)


class Playback:
    def __init__(self, engine: Engine, shard: EncodedShard, floor: float) -> None:
        self.engine = engine
        self.shard = shard
        self.floor = floor
        batch = shard.batch
        deepest = np.maximum.reduceat(batch.position, batch.offsets[:-1].astype(int))
        if not shard.log.whole.has_lists:
            deepest = np.maximum(batch.depth, deepest.max())
        self._slots = np.minimum(np.maximum(deepest, lengths_of(batch.offsets)), MAX_SLOTS)

    def decisions(self, numbers: np.ndarray) -> Iterator[list[RankedAd]]:
        """Yields the ads for these requests of the log, each decided as if nothing had been spent."""
        batch = self.shard.log.batch
        known: dict[tuple[Any, ...], list[RankedAd]] = {}
        for number in numbers.tolist():
            moment = batch.time.item(number)
            moment = time.time() if math.isnan(moment) else moment
            sides = (batch.query, batch.page, batch.user, batch.site, self._slots)
            key = (*(side[number] for side in sides), batch.context[batch.offsets[number]], moment // HOUR)
            if key not in known:
                known[key] = self._decide(self._request(number), Conditions(moment))
            yield known[key]

    def served_decisions(self, state: State) -> Iterator[list[RankedAd]]:
        """Yields the ads for every request of a server's log, in order of time."""
        batch = self.shard.batch
        spend = _Spend(self.engine, state, batch.time.item(0))
        places = logged_places(self.shard)
        ad_keys = self.shard.encoded_tables.ad.keys[batch.ad]
        decision_ids = self.shard.log.column("request_id")
        assert decision_ids is not None
        for number in range(batch.requests):
            request = self._request(number)
            rows = range(batch.offsets[number], batch.offsets[number + 1])
            ads = self._decide(request, spend.conditions(batch.time.item(number)), decision_ids[rows[0]])
            for row in rows:
                if places[row] <= len(ads):
                    ad = ads[places[row] - 1]
                    # The logged ad gets its logged click, and any other ad its expected clicks.
                    spend.add(
                        request, ad, batch.label.item(row) if key_of(ad.ad_id) == ad_keys[row] else ad.ctr
                    )
            yield ads

    def _decide(self, request: Request, conditions: Conditions, decision_id: str = "") -> list[RankedAd]:
        return decide(self.engine, [parse(self.engine, request, decision_id)], conditions)[0].ads

    def _request(self, number: int) -> Request:
        log = self.shard.log
        batch = log.batch
        row = batch.context.item(batch.offsets[number])
        context: dict[str, Any] = {name: labels.row(row) for name, labels in log.contexts.labels.items()}
        context |= {name: numbers.item(row) for name, numbers in log.contexts.numbers.items()}
        return Request(
            query=log.whole.queries[batch.query[number]],
            page=Page(log.whole.page_ids[batch.page[number]]),
            user_id=log.whole.user_ids[batch.user[number]],
            site=log.whole.sites[batch.site[number]],
            context=context,
            slots=self._slots.item(number),
            floor=self.floor,
        )


class _Spend:
    """Keeps an engine's accounts through a replay, starting from what the ledger held when the log began."""

    def __init__(self, engine: Engine, state: State, start: float) -> None:
        self.accounts = engine.accounts
        self.calendar = state.calendar
        self.now = start
        self.day = state.calendar.day(start)
        self.is_paced = state.database.settings().get("pacing") != "off"
        self.chances = BillableChances(stored_rules(state.database).limits)
        self.views: dict[str, Counter[int]] = defaultdict(Counter)
        # Caps count the impressions that a site reports, so elsewhere they never apply.
        self.reporting_sites = {
            row["site"] for row in spending(state.database, ["site"]) if row["impressions"]
        }
        standing = standing_at(state.database, start, self.day.name)
        for field, amounts in (("spent", standing.spent), ("spent_today", standing.spent_today)):
            self.accounts.set_campaigns(keys_of_campaigns(list(amounts)), {field: list(amounts.values())})
        self.accounts.follow_advertisers(standing.advertisers)
        self.transfers = deque(standing.later_transfers)

    def conditions(self, now: float) -> Conditions:
        self.now = now
        if (day := self.calendar.day(now)) != self.day:
            self.day = day
            self.accounts.start_day()
            self.views.clear()
        while self.transfers and self.transfers[0].time <= now:
            transfer = self.transfers.popleft()
            self._add_funds(transfer.advertiser, transfer.amount)
        return Conditions(now, day.elapsed(now) if self.is_paced else 1.0, self.views)

    def add(self, request: Request, ad: RankedAd, clicks: float) -> None:
        accounts = self.accounts
        campaign = keys_of_campaigns([CampaignId.for_ad(ad.ad_id, ad.advertiser_id, ad.campaign_id)])
        if request.user_id and request.site in self.reporting_sites:
            self.views[str(request.user_id)].update([key_of(ad.ad_id), campaign.item()])
        chance = self.chances.of_token(ad.ad_id, ad.ctr, key_of(str(request.user_id or "")), 0, self.now)
        # What is clicked here is clicked at once, so only the rest stays reserved.
        reserved = np.array([to_micros(ad.price or 0) * chance * (1 - clicks)])
        for table, key in (("campaigns", campaign), ("advertisers", keys_of([ad.advertiser_id]))):
            accounts.reserve(table, key, reserved, self.now)
        if amount := to_micros(clicks * (ad.price or 0)):
            spent = {
                field: accounts.campaigns.get(campaign, field) + amount for field in ("spent", "spent_today")
            }
            accounts.set_campaigns(campaign, spent)
            self._add_funds(ad.advertiser_id, -amount)

    def _add_funds(self, advertiser_id: str | None, amount: int) -> None:
        key = keys_of([advertiser_id])
        if (funds := self.accounts.advertisers.get(key, "total_budget")) < UNLIMITED:
            self.accounts.set_advertisers(key, {"total_budget": funds + amount})

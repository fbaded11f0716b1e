"""From requests to decisions: candidates, scores, the auction, and the click rates of what is shown.

Requests that come together are decided together, which shares the cost of each step. None affects another.
"""

import copy
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.errors import InputError
from adrank.core.keys import KEY, keys_of
from adrank.core.money import MICROS, NO_MONEY
from adrank.core.ragged import INDEX, offsets_of, owners_of
from adrank.decision.auction import Bidders, run_auctions
from adrank.decision.context import facts_of
from adrank.decision.explain import Explainer
from adrank.decision.pages import PageReader
from adrank.decision.parse import Asked, Checked, encode_requests
from adrank.decision.request import Decision, RankedAd, Request, as_id
from adrank.decision.retrieve import Candidates, find_candidates
from adrank.features.encoding import BLANK, EncodedTable
from adrank.metrics.clicks import sigmoid
from adrank.models.artifact import ModelArtifact
from adrank.models.inventory import advertisers_of

# Which of a request's candidates may take part now, or None for all.
Admission = Callable[[Request, np.ndarray], np.ndarray | None]


class Decider:
    def __init__(self, artifact: ModelArtifact, name: str) -> None:
        self.artifact, self.name, self.pages = artifact, name, PageReader(artifact)

    @cached_property
    def blanks(self) -> dict[str, EncodedTable]:
        return {side: self.artifact.vocabulary.encode(side, BLANK) for side in ("query", "context")}

    def with_bids(self, bids: np.ndarray) -> Decider:
        changed, inventory = copy.copy(self), self.artifact.inventory
        changed.blanks = self.blanks
        changed.artifact = replace(
            self.artifact, inventory=replace(inventory, rules=inventory.rules._replace(bids=bids))
        )
        return changed

    def check(self, request: Request) -> Checked:
        if request.reach_weight and not self.artifact.predictor.features.friends:
            raise InputError("reach_weight needs a model that was trained with --graph. Leave it out.")
        has_fields = request.context and self.artifact.vocabulary.encoders["context"].fields
        facts = facts_of(request.context or {}, self.artifact.reading) if has_fields else {}
        return Checked(request, self.pages.see(request.page), facts)

    def encode(self, checked: list[Checked], now: float | None = None) -> Asked:
        return encode_requests(self.artifact, self.blanks, checked, time.time() if now is None else now)

    def rounds(
        self, checked: Sequence[Checked], now: float | None = None, admit: Admission | None = None
    ) -> Iterator[tuple[list[int], Round]]:
        """Each round with the numbers of its requests, which share a table of pages and a scorer."""
        predictor, scorers = self.artifact.predictor, [0] * len(checked)
        if len(predictor.scorers) > 1:
            sites = self.artifact.catalogs["site"].rows_of(
                keys_of(as_id(one.request.site) for one in checked)
            )
            scorers = predictor.scorer_of_site[sites].tolist()
        groups: dict[tuple[int, int], list[int]] = {}
        for number, (one, scorer) in enumerate(zip(checked, scorers, strict=True)):
            groups.setdefault((id(one.page.encoded), scorer), []).append(number)
        for numbers in groups.values():
            asked = self.encode([checked[number] for number in numbers], now)
            found = find_candidates(self.artifact, asked)
            if admit:
                found = [
                    _admitted(own, admit(one.request, own.rows))
                    for one, own in zip(asked.checked, found, strict=True)
                ]
            yield numbers, Round(self, asked, found)

    def decide_all(self, checked: Sequence[Checked], now: float | None = None) -> list[Decision]:
        decided: dict[int, Decision] = {}
        for numbers, one in self.rounds(checked, now):
            decided.update(zip(numbers, one.decisions(), strict=True))
        return [decided[number] for number in range(len(checked))]

    def decide(self, request: Request, now: float | None = None) -> Decision:
        return self.decide_all([self.check(request)], now)[0]


def _admitted(candidates: Candidates, wanted: np.ndarray | None) -> Candidates:
    if wanted is None:
        return candidates
    ids = candidates.ids and [one for one, kept in zip(candidates.ids, wanted, strict=True) if kept]
    return Candidates(candidates.rows[wanted], ids, candidates.refused)


class Round:
    """The auctions of some requests. `outcome` may be changed before the decisions are drawn up."""

    def __init__(self, decider: Decider, asked: Asked, found: list[Candidates]) -> None:
        self.artifact, self.name, self.asked, self.found = decider.artifact, decider.name, asked, found
        inventory, tables, rows = self.artifact.inventory, asked.tables, dict(asked.rows)
        offsets, ad = (
            offsets_of([len(own.rows) for own in found]),
            np.concatenate([own.rows for own in found]),
        )
        self.owner = owners_of(offsets)
        self.batch = batch = Batch.from_columns(
            offsets, ad=ad, context=rows.pop("context")[self.owner], **rows
        )
        keys = tables.ad.keys[ad]
        for number, own in enumerate(found):
            if own.ids and not inventory.listed:
                keys[offsets[number] : offsets[number + 1]] = keys_of(own.ids)
        self.scores, self.columns = self.artifact.predictor.scores(batch, tables)
        bids = None if inventory.bids is None else inventory.bids[ad]
        advertisers = advertisers_of(tables.ad, ad, keys)
        self.q = worth = sigmoid(self.scores)
        weights, friends = (
            [one.request.reach_weight for one in asked.checked],
            self.artifact.predictor.features.friends,
        )
        self.reach = friends.reach(batch, tables) if friends and any(weights) else None
        if self.reach is not None:
            worth = worth * (1 + np.array(weights)[self.owner] * self.reach)
        self.bidders = Bidders(offsets, worth, bids, advertisers, np.arange(len(ad)))
        slots = np.array([one.request.slots for one in asked.checked])
        self.floors = np.array([ask.floor for ask in asked.asks])
        self.outcome = run_auctions(self.bidders, slots, self.floors)

    def id_of(self, row: int) -> str:
        number = self.owner.item(row)
        ids = self.found[number].ids
        return (
            ids[row - self.batch.offsets.item(number)]
            if ids
            else self.artifact.inventory.ads.ids[self.batch.ad.item(row)]
        )

    def ids_of(self, number: int, rows: np.ndarray) -> list[str]:
        """Of rows of one request."""
        if ids := self.found[number].ids:
            return [ids[at] for at in (rows - self.batch.offsets[number]).tolist()]
        return self.artifact.inventory.ads.ids.some(self.batch.ad[rows])

    @cached_property
    def shown(self) -> np.ndarray:
        """Rows, by request and position."""
        rows = np.flatnonzero(self.outcome.position > 0)
        return rows[
            (self.owner[rows].astype(KEY) << KEY(32) | self.outcome.position[rows].astype(KEY)).argsort()
        ]

    def decisions(self) -> list[Decision]:
        rows, inventory, requests = (
            self.shown,
            self.artifact.inventory,
            [one.request for one in self.asked.checked],
        )
        decisions = [
            Decision(as_id(one.request_id) or os.urandom(16).hex(), self.name, []) for one in requests
        ]
        columns = (self.owner, self.batch.ad, self.outcome.position, self.outcome.price, self.scores)
        for row, ctr, number, ad, position, price, score in zip(
            rows.tolist(),
            self._click_rates().tolist(),
            *(column[rows].tolist() for column in columns),
            strict=True,
        ):
            paid, fields = None if price == NO_MONEY else price / MICROS, inventory.shown_fields(ad)
            if self.reach is not None and requests[number].reach_weight:
                fields["reach"] = self.reach.item(row)
            decisions[number].ads.append(
                RankedAd(position, self.id_of(row), ctr=ctr, score=score, price=paid, **fields)
            )
        for number, (request, decision) in enumerate(zip(requests, decisions, strict=True)):
            if request.explain:
                self._explain(number, decision)
        return decisions

    def _click_rates(self) -> np.ndarray:
        rows = self.shown
        depth = np.bincount(self.owner[rows], minlength=self.batch.requests).astype(np.int32)
        batch = self.batch.select(slice(None), offsets_of(depth).astype(INDEX), rows)
        batch.position, batch.depth = self.outcome.position[rows].astype(np.int32), depth
        scorer = self.artifact.predictor.scorer_for(batch)
        return sigmoid(scorer.logits(batch, self.scores[rows], self.columns.dense.take(rows, axis=1)))

    def _explain(self, number: int, decision: Decision) -> None:
        parts = (
            self.artifact,
            self.batch,
            self.asked.tables,
            self.columns,
            self.scores,
            self.bidders,
            self.outcome,
        )
        explainer = Explainer(*parts, number, int(self.floors[number]), self.id_of)
        for ad, row in zip(decision.ads, self.shown[self.owner[self.shown] == number].tolist(), strict=True):
            ad.explanation = explainer.of_shown(row)
        refused = [{"ad_id": ad_id, "reason": reason} for ad_id, reason in self.found[number].refused]
        decision.lost = explainer.of_lost() + refused
        decision.keywords = self.asked.checked[number].page.keywords or None

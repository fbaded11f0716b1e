"""What every stage returned for a batch. The last stage reads it, and changes none of it."""

import math
from typing import NamedTuple

from adrank.core.money import MICROS, from_micros
from adrank.decision.auction import Outcome
from adrank.decision.bid import Bids
from adrank.decision.engine import Engine
from adrank.decision.filter import Candidates
from adrank.decision.parse import RequestBatch
from adrank.decision.predict import Predictions
from adrank.models.live import Segment


class Trace(NamedTuple):
    """A row is a candidate's place in the arrays of the batch, and a number is a request's."""

    engine: Engine
    requests: RequestBatch
    candidates: Candidates
    predictions: Predictions
    bids: Bids
    outcome: Outcome

    def rows_of(self, number: int) -> slice:
        offsets = self.candidates.offsets
        return slice(offsets.item(number), offsets.item(number + 1))

    def locate(self, row: int) -> tuple[Segment, int]:
        """Returns a candidate's segment, and its row there."""
        return self.engine.inventory.locate(self.candidates.rows.item(row))

    def ad_id(self, number: int, row: int) -> str:
        if ids := self.candidates.by_request[number].ids:
            return ids[row - self.candidates.offsets.item(number)]
        segment, ad = self.locate(row)
        return segment.ads.ids[ad]

    def ad_ids(self, number: int, rows: list[int]) -> list[str]:
        """This is `ad_id` for several rows of one request."""
        inventory = self.engine.inventory
        if self.candidates.by_request[number].ids or len(inventory.segments) > 1:
            return [self.ad_id(number, row) for row in rows]
        return inventory.base.ads.ids.some(list(map(self.candidates.rows.item, rows)))

    def relevance(self, row: int) -> float | None:
        relevance = self.candidates.relevance.item(row)
        return None if math.isnan(relevance) else relevance

    def bids_of(self, rows: list[int]) -> list[float | None]:
        bids = self.bids.bidders.bid
        return [None] * len(rows) if bids is None else [bids.item(row) / MICROS for row in rows]

    def bid(self, row: int) -> float | None:
        """Returns a candidate's bid in the currency's main unit."""
        bids = self.bids.bidders.bid
        return None if bids is None else from_micros(bids.item(row))

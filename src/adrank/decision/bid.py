"""The fifth stage: what each candidate bids. No ad bids more than its campaign or its advertiser has left."""

from typing import NamedTuple

import numpy as np

from adrank.catalog.ids import stand_in_keys
from adrank.core.keys import keys_of
from adrank.decision.engine import Engine
from adrank.decision.filter import Candidates
from adrank.decision.parse import RequestBatch
from adrank.decision.predict import Predictions
from adrank.index.delivery import offers


class Bidders(NamedTuple):
    """The entries of some auctions."""

    offsets: np.ndarray  # uint32 (auctions + 1), into rows
    q: np.ndarray  # what a bid is multiplied by
    bid: np.ndarray | None  # int64 with NO_MONEY; None where nobody pays
    advertiser: np.ndarray  # uint64 keys
    id_order: np.ndarray


class Bids(NamedTuple):
    bidders: Bidders
    full: np.ndarray  # what they would bid if they had no budget


def bid(engine: Engine, requests: RequestBatch, candidates: Candidates, predictions: Predictions) -> Bids:
    full, limited, advertisers = engine.inventory.by_segment(
        candidates.rows,
        lambda segment, rows, _: offers(segment.packed_delivery, engine.accounts.packed, rows),
    )
    id_order = engine.inventory.id_order(candidates.rows)
    for number, filtered in enumerate(candidates.by_request):
        if filtered.ids and not engine.inventory.listed:
            # The ads that the model has never seen share a row, but not an id or an advertiser.
            places = slice(*candidates.offsets[number : number + 2])
            is_unknown = filtered.rows >= len(engine.inventory.base.ads)
            advertisers[places][is_unknown] = stand_in_keys(keys_of(filtered.ids))[is_unknown]
            id_order[places] = np.arange(len(filtered.ids))
    q = predictions.q
    if predictions.reach is not None:
        weights = np.array([parsed.request.reach_weight for parsed in requests.parsed])
        q = q * (1 + predictions.batch.spread(weights) * predictions.reach)
    return Bids(
        Bidders(candidates.offsets, q, limited if engine.is_priced else None, advertisers, id_order), full
    )

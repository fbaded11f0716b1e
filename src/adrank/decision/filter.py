"""The third stage: removes the ads that are not relevant, and those that a request named but cannot have."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from adrank.core.ragged import offsets_of
from adrank.decision.engine import Engine
from adrank.decision.parse import RequestBatch
from adrank.decision.retrieve import Retrieved
from adrank.index.eligibility import ELIGIBLE, NOT_AN_AD, NOT_RELEVANT, AdFilter


class Filtered(NamedTuple):
    """What one request kept, and what it lost."""

    rows: np.ndarray
    relevance: np.ndarray  # NaN where there is nothing to judge by
    ids: list[str] | None  # of the kept ads, if the request named them
    refused: dict[str, int]  # the named ads that are not eligible, with the reason
    retrieved: np.ndarray  # with the ads that are not relevant


class Candidates(NamedTuple):
    """The ads that enter the auctions of a batch."""

    offsets: np.ndarray  # by request
    rows: np.ndarray  # of the live inventory
    relevance: np.ndarray
    by_request: list[Filtered]


def filter_candidates(engine: Engine, requests: RequestBatch, retrieved: list[Retrieved]) -> Candidates:
    kept = [_filtered(engine, *pair) for pair in zip(requests.filters, retrieved, strict=True)]
    rows = [filtered.rows for filtered in kept]
    relevance = np.concatenate([filtered.relevance for filtered in kept])
    return Candidates(offsets_of(list(map(len, rows))), np.concatenate(rows), relevance, kept)


def _filtered(engine: Engine, ad_filter: AdFilter, retrieved: Retrieved) -> Filtered:
    rows, ids, relevance, is_relevant = retrieved
    if relevance is None:
        relevance = np.full(len(rows), np.nan)
    if ids is None:
        kept = slice(None) if is_relevant is None else is_relevant
        return Filtered(rows[kept], relevance[kept], None, {}, rows)
    reasons = engine.refusals(ad_filter, rows)
    # A model without an ads table also ranks ids that it has never seen, but not a blank one.
    blank_row = len(engine.inventory.base.ads)
    reasons[rows == blank_row] = NOT_AN_AD
    if engine.inventory.listed:
        reasons[rows == blank_row + 1] = NOT_AN_AD
    if is_relevant is not None:
        reasons[(reasons == ELIGIBLE) & ~is_relevant] = NOT_RELEVANT
    is_eligible = reasons == ELIGIBLE
    refused = {ad_id: reason for ad_id, reason in zip(ids, reasons.tolist(), strict=True) if reason}
    return Filtered(
        rows[is_eligible], relevance[is_eligible], list(compress(ids, is_eligible.tolist())), refused, rows
    )

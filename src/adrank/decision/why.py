"""Why an ad is not shown: the stage that dropped it, and that stage's reason."""

from typing import Any, NamedTuple

import numpy as np

from adrank.core.keys import key_of
from adrank.core.ragged import INDEX
from adrank.decision.auction import SAME_ADVERTISER, run_auctions
from adrank.decision.bid import Bidders
from adrank.decision.request import Why
from adrank.decision.trace import Trace
from adrank.index import eligibility


class Reason(NamedTuple):
    stage: str
    name: str
    detail: str  # it follows "The ad"


REFUSALS = {
    eligibility.NOT_AN_AD: Reason("retrieve", "unknown ad", "is not an ad"),
    eligibility.AD_PAUSED: Reason("filter", "paused", "is not active"),
    eligibility.CAMPAIGN_PAUSED: Reason("filter", "paused", "is in a campaign that is not active"),
    eligibility.ADVERTISER_PAUSED: Reason("filter", "paused", "has an advertiser that is not active"),
    eligibility.NOT_APPROVED: Reason("filter", "not approved", "waits for review, or was rejected"),
    eligibility.OUT_OF_STOCK: Reason("filter", "out of stock", "is for a product that is out of stock"),
    eligibility.NOT_STARTED: Reason("filter", "not started", "has not started"),
    eligibility.ENDED: Reason("filter", "ended", "has ended"),
    eligibility.NO_BID: Reason("filter", "no bid", "has no bid"),
    eligibility.UNDER_FLOOR: Reason("filter", "bid under floor", "bids under the floor"),
    eligibility.OTHER_CATEGORY: Reason("filter", "not targeted", "is in none of the request's categories"),
    eligibility.NO_KEYWORD_MATCH: Reason("filter", "not targeted", "has no keyword that matches the query"),
    eligibility.OTHER_TARGET: Reason("filter", "not targeted", "targets other requests"),
    eligibility.NEGATIVE_MATCH: Reason(
        "filter", "not targeted", "has a negative keyword that matches the query"
    ),
    eligibility.EXCLUDED: Reason(
        "filter", "excluded", "is one that the request leaves out, or is for such a product"
    ),
    eligibility.NOT_RELEVANT: Reason("filter", "not relevant", "does not match the request well enough"),
    eligibility.BUDGET_SPENT: Reason("filter", "budget spent", "has spent its campaign's budget"),
    eligibility.BALANCE_SPENT: Reason("filter", "budget spent", "has spent its advertiser's balance"),
    eligibility.RESERVED: Reason("filter", "reserved", "has all that is left reserved for clicks to come"),
    eligibility.CAPPED: Reason("filter", "capped", "has reached a frequency cap for this user today"),
    eligibility.PACED: Reason("filter", "paced", "is held back to spread its daily budget over the day"),
}
NOT_FOUND = Reason("retrieve", "not retrieved", "is not among the ads that were found for this request")
NOT_NAMED = Reason("retrieve", "not retrieved", "is not among the request's candidates")
SENSITIVE_PAGE = Reason(
    "retrieve", "sensitive page", "would stand beside a story of death, violence or disaster"
)
BID_LIMITED = Reason("bid", "bid limited by budget", "would be shown if it could afford its full bid")
OUTRANKED = Reason("auction", "outbid", "ranked below the last slot")
BEHIND_SIBLING = Reason("auction", "outbid", "its advertiser has a better ad")
DISPLACED = Reason("auction", "outbid", "gave the last slot to an ad that is being explored")
SHOWN = Reason("auction", "shown", "is shown")


def why(trace: Trace, number: int, ad_id: str) -> Why:
    reason = _reason(trace, number, ad_id)
    return Why(ad_id=ad_id, stage=reason.stage, reason=reason.name, detail=reason.detail)


def _reason(trace: Trace, number: int, ad_id: str) -> Reason:
    filtered = trace.candidates.by_request[number]
    first_row = trace.rows_of(number).start
    if ad_id in filtered.refused:
        return REFUSALS[filtered.refused[ad_id]]
    if filtered.ids and ad_id in filtered.ids:
        return _in_auction(trace, number, first_row + filtered.ids.index(ad_id))
    if (ad := trace.engine.inventory.row_of(key_of(ad_id))) < 0:
        return REFUSALS[eligibility.NOT_AN_AD]
    if len(places := np.flatnonzero(filtered.rows == ad)):
        return _in_auction(trace, number, first_row + places.item(0))
    if refusal := trace.engine.refusals(trace.requests.filters[number], np.array([ad], INDEX)).item():
        return REFUSALS[refusal]
    if trace.requests.parsed[number].is_withheld:
        return SENSITIVE_PAGE
    if filtered.ids is not None:
        return NOT_NAMED
    return REFUSALS[eligibility.NOT_RELEVANT] if ad in filtered.retrieved else NOT_FOUND


def _in_auction(trace: Trace, number: int, row: int) -> Reason:
    outcome = trace.outcome
    if outcome.position[row] > 0:
        return SHOWN
    is_limited = trace.bids.bidders.bid is not None and trace.bids.bidders.bid[row] < trace.bids.full[row]
    if outcome.explored[number] and _would_win(trace, number, row, full_bid=False):
        return DISPLACED
    if is_limited and _would_win(trace, number, row, full_bid=True):
        return BID_LIMITED
    return BEHIND_SIBLING if outcome.position[row] == SAME_ADVERTISER else OUTRANKED


def _would_win(trace: Trace, number: int, row: int, full_bid: bool) -> bool:
    """Says whether an ad would be shown without exploration, and with its full bid if so asked."""
    rows = trace.rows_of(number)
    bidders = trace.bids.bidders
    bids = None if bidders.bid is None else bidders.bid[rows].copy()
    if bids is not None and full_bid:
        bids[row - rows.start] = trace.bids.full[row]
    offsets = np.array([0, rows.stop - rows.start], INDEX)
    again = Bidders(offsets, bidders.q[rows], bids, bidders.advertiser[rows], bidders.id_order[rows])
    request = trace.requests.parsed[number].request
    floor = trace.requests.filters[number].floor
    outcome = run_auctions(
        again, np.array([request.slots]), floor, ads_per_advertiser=request.ads_per_advertiser
    )
    return bool(outcome.position[row - rows.start] > 0)


def explain_lost(trace: Trace, number: int) -> list[dict[str, Any]]:
    """Lists the candidates that lost the auction, from the best, and then the named ads that were refused."""
    rows = trace.rows_of(number)
    _, q, bids, _, id_order = trace.bids.bidders
    value = q[rows] if bids is None else bids[rows] * q[rows]
    lost = []
    for row in (rows.start + np.lexsort((id_order[rows], -q[rows], -value))).tolist():
        if (position := trace.outcome.position[row]) <= 0:
            reason = BEHIND_SIBLING if position == SAME_ADVERTISER else OUTRANKED
            ad_id = trace.ad_id(number, row)
            lost.append({"ad_id": ad_id, "reason": reason.detail, "q": q.item(row), "bid": trace.bid(row)})
    refused = trace.candidates.by_request[number].refused
    return lost + [{"ad_id": ad_id, "reason": REFUSALS[reason].detail} for ad_id, reason in refused.items()]

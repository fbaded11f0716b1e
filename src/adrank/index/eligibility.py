"""Whether an ad may be shown for a request. Searches ask as they go, so no eligible ad is crowded out."""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import leaf
from adrank.core.keys import KEY, mix_two
from adrank.core.money import NO_MONEY, UNLIMITED
from adrank.core.ragged import INDEX, place_in
from adrank.index.delivery import (
    DATED,
    PAUSED,
    REMOVED,
    SOLD_OUT,
    UNAPPROVED,
    AccountArrays,
    Delivery,
    account_slot,
    bid_of,
)
from adrank.index.reserving import budget_left, is_all_reserved
from adrank.index.rules import KEYWORDS, LAST_KEY, NEGATIVE, TARGETING, Rules

ELIGIBLE = 0
NOT_AN_AD = 1
AD_PAUSED = 2
NOT_STARTED = 3
ENDED = 4
NO_BID = 5
UNDER_FLOOR = 6
# A clause that a request fails gives its own kind as the reason.
NO_KEYWORD_MATCH = KEYWORDS
OTHER_TARGET = TARGETING
NEGATIVE_MATCH = NEGATIVE
OTHER_CATEGORY = 10
CAMPAIGN_PAUSED = 11
ADVERTISER_PAUSED = 12
BUDGET_SPENT = 13
BALANCE_SPENT = 14
CAPPED = 15
PACED = 16
RESERVED = 17
EXCLUDED = 18
# The gate gives this reason, and not `refusal`.
NOT_RELEVANT = 19
OUT_OF_STOCK = 20
NOT_APPROVED = 21

# A campaign may run this share of its daily budget ahead of the clock, entering ever fewer auctions.
PACING_HEADROOM = 0.1
_DRAWS = 2**20


class AdFilter(NamedTuple):
    """What eligibility depends on in one request. Its arrays are sorted."""

    now: float
    floor: int
    is_priced: bool  # whether any ad has a bid
    keys: np.ndarray  # of its query and its targets
    categories: np.ndarray  # empty for any
    excluded: np.ndarray  # the keys of ads and products to leave out
    own_product: np.ndarray  # the key of the request's product, if any. An ad without a product is its own
    viewed: np.ndarray  # the keys of ads and campaigns that the user has seen today
    views: np.ndarray  # how often, in the order of `viewed`
    day_elapsed: float  # from 0 to 1, for pacing
    seed: int  # of pacing's draws


_NO_KEYS = np.empty(0, KEY)
# It lets in every ad that is running and has no rules.
OPEN_FILTER = AdFilter(
    now=0.0,
    floor=0,
    is_priced=False,
    keys=_NO_KEYS,
    categories=np.empty(0, INDEX),
    excluded=_NO_KEYS,
    own_product=_NO_KEYS,
    viewed=_NO_KEYS,
    views=np.empty(0, np.int64),
    day_elapsed=1.0,
    seed=1,
)


class Eligibility(NamedTuple):
    """All that `refusal` reads. Kernels put it together."""

    rules: Rules
    delivery: Delivery
    accounts: AccountArrays
    request: AdFilter


@leaf
def refusal(eligibility: Eligibility, ad: int) -> int:
    """Returns the first reason why an ad cannot be shown, or ELIGIBLE."""
    rules, delivery, accounts, request = eligibility
    flags = delivery.flags[ad]
    if flags & (REMOVED | PAUSED):
        return NOT_AN_AD if flags & REMOVED else AD_PAUSED
    if flags & (SOLD_OUT | UNAPPROVED):
        return NOT_APPROVED if flags & UNAPPROVED else OUT_OF_STOCK
    campaign = accounts.campaigns[account_slot(accounts.campaigns, delivery.campaigns, ad)]
    advertiser = accounts.advertisers[account_slot(accounts.advertisers, delivery.advertisers, ad)]
    if campaign["paused"]:
        return CAMPAIGN_PAUSED
    if advertiser["paused"]:
        return ADVERTISER_PAUSED
    if request.now < campaign["start"] or (flags & DATED and request.now < delivery.periods[ad, 0]):
        return NOT_STARTED
    if request.now >= campaign["end"] or (flags & DATED and request.now >= delivery.periods[ad, 1]):
        return ENDED
    if request.is_priced:
        bid = bid_of(delivery, accounts, ad)
        if bid < request.floor:
            return NO_BID if bid == NO_MONEY else UNDER_FLOOR
    elif advertiser["total_budget"] != UNLIMITED:
        # Where no ad has a bid, all are shown for free. A prepaid advertiser's never are.
        return NO_BID
    if len(request.excluded) + len(request.own_product) and _is_excluded(request, delivery, ad):
        return EXCLUDED
    reason = _mismatch(rules, request, ad)
    if reason != ELIGIBLE:
        return reason
    if request.is_priced:
        if budget_left(campaign) < max(request.floor, 1):
            return BUDGET_SPENT
        if budget_left(advertiser) < max(request.floor, 1):
            return BALANCE_SPENT
        if is_all_reserved(campaign, request.now) or is_all_reserved(advertiser, request.now):
            return RESERVED
    if len(request.viewed):
        if _has_seen(request, delivery.ads[ad], delivery.caps[ad]):
            return CAPPED
        if _has_seen(request, delivery.campaigns[ad], campaign["frequency_cap"]):
            return CAPPED
    ahead = campaign["spent_today"] - campaign["daily_budget"] * request.day_elapsed
    if ahead > 0:
        # One draw for a campaign, or a campaign with many ads would nearly always have one in.
        draw = mix_two(np.uint64(request.seed), delivery.campaigns[ad]) % np.uint64(_DRAWS) / _DRAWS
        if draw < ahead / max(PACING_HEADROOM * campaign["daily_budget"], 1):
            return PACED
    return ELIGIBLE


@leaf
def _mismatch(rules: Rules, request: AdFilter, ad: int) -> int:
    """Returns the reason why an ad is not meant for a request, or ELIGIBLE."""
    if len(request.categories):
        is_in_category = False
        for i in range(rules.category_offsets[ad], rules.category_offsets[ad + 1]):
            is_in_category |= place_in(request.categories, rules.categories[i]) >= 0
        if not is_in_category:
            return OTHER_CATEGORY
    if len(rules.offsets):
        has_any = False
        has_all = True
        for i in range(rules.offsets[ad], rules.offsets[ad + 1]):
            has_key = place_in(request.keys, rules.keys[i]) >= 0
            has_any |= has_key
            has_all &= has_key
            if rules.kinds[i] >= LAST_KEY:
                kind = rules.kinds[i] - LAST_KEY
                if has_all if kind == NEGATIVE else not has_any:
                    return kind
                has_any = False
                has_all = True
    return ELIGIBLE


@leaf
def _is_excluded(request: AdFilter, delivery: Delivery, ad: int) -> bool:
    if place_in(request.own_product, delivery.products[ad] or delivery.ads[ad]) >= 0:
        return True
    excluded = request.excluded
    return place_in(excluded, delivery.ads[ad]) >= 0 or place_in(excluded, delivery.products[ad]) >= 0


@leaf
def _has_seen(request: AdFilter, key: np.uint64, cap: int) -> bool:
    place = place_in(request.viewed, key)
    return cap > 0 and place >= 0 and request.views[place] >= cap

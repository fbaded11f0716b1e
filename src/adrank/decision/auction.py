"""The sixth stage: a generalised second-price auction, with exploration. Money is whole millionths.

Each advertiser's best ad that bids at least the floor is ordered by bid x q, where q is the click rate at
position 1. It pays min(bid, max(floor, next bid x next q / q)), and the next ad need not be shown.
Where an advertiser may have several ads, the next ad is the next one of another advertiser.
Ties go to the higher q, and then to the earlier id.

With a small probability the last filled slot goes to a loser, so that it can show what it is worth. It pays
the floor. The ad that it displaces still sets the price above, so no other position or price changes.
"""

from typing import Any, NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import slot_of, table_size
from adrank.core.money import NO_MONEY
from adrank.decision.bid import Bidders, Bids
from adrank.decision.engine import Engine
from adrank.decision.filter import Candidates
from adrank.decision.parse import RequestBatch

# The positions of ads that are not shown.
OUTBID = 0
BELOW_FLOOR = -1
SAME_ADVERTISER = -2
# This many of the best losers are put in order too.
RIVALS = 10
# An ad is explored half as often as a new one after this many impressions.
FAMILIAR_IMPRESSIONS = 50
_UNPRICED = np.empty(0, np.int64)

# Each row's bid x q, its q and its place among the ids.
type _Ranks = tuple[np.ndarray, np.ndarray, np.ndarray]


class Lottery(NamedTuple):
    """How auctions explore."""

    share: float
    draws: np.ndarray  # for each auction, from 0 to 1
    weights: np.ndarray  # for each row


NO_LOTTERY = Lottery(0.0, np.empty(0), np.empty(0))


class Outcome(NamedTuple):
    # For each row.
    position: np.ndarray  # from 1, or why it is not shown
    price: np.ndarray  # NO_MONEY unless it is shown and priced
    next_row: np.ndarray  # the ad that set the price, or -1
    # For each auction.
    depth: np.ndarray  # how many ads are shown
    last_propensity: np.ndarray  # the chance that the last slot had for its ad
    explored: np.ndarray  # whether the last slot went to a loser
    rivals: np.ndarray  # (auctions, RIVALS): the best of the other advertisers' ads, and then -1
    # The rows that are shown, by auction and position.
    shown: np.ndarray


def auction(engine: Engine, requests: RequestBatch, candidates: Candidates, bids: Bids) -> Outcome:
    slots = np.array([parsed.request.slots for parsed in requests.parsed])
    floors = np.array([ad_filter.floor for ad_filter in requests.filters])
    lottery = NO_LOTTERY
    if exploration := requests.conditions.exploration:
        impressions = engine.impressions_of(engine.inventory.delivery_columns(["ads"], candidates.rows)[0])
        novelty = FAMILIAR_IMPRESSIONS / (FAMILIAR_IMPRESSIONS + impressions)
        lottery = Lottery(exploration.share, exploration.rng.random(len(slots)), novelty)
    limits = np.array([parsed.request.ads_per_advertiser for parsed in requests.parsed])
    return run_auctions(bids.bidders, slots, floors, lottery, limits)


def run_auctions(
    bidders: Bidders,
    slots: np.ndarray,
    floor: int | np.ndarray,
    lottery: Lottery = NO_LOTTERY,
    ads_per_advertiser: int | np.ndarray = 1,
) -> Outcome:
    """`slots` has a value for each auction, and the floor and the limit have one for each or for all."""
    offsets, q, bid, advertiser, id_order = bidders
    ranks = (q if bid is None else bid * q, q, id_order.astype(np.int64, copy=False))
    floors = np.full(len(slots), floor)
    limits = np.full(len(slots), ads_per_advertiser)
    bids = _UNPRICED if bid is None else bid
    return Outcome(*_run(offsets, ranks, bids, advertiser, slots, floors, limits, *lottery))


@kernel
def _run(
    offsets: np.ndarray,
    ranks: _Ranks,
    bid: np.ndarray,
    advertiser: np.ndarray,
    slots: np.ndarray,
    floors: np.ndarray,
    limits: np.ndarray,
    share: float,
    draws: np.ndarray,
    weights: np.ndarray,
) -> tuple[Any, ...]:
    q = ranks[1]
    position = np.zeros(len(q), np.int32)
    price = np.full(len(q), NO_MONEY)
    next_row = np.full(len(q), -1)
    depth = np.zeros(len(slots), np.int32)
    last_propensity = np.ones(len(slots))
    explored = np.zeros(len(slots), np.bool_)
    rivals = np.full((len(slots), RIVALS), -1)
    shown = np.empty(len(q), np.int64)
    shown_count = 0
    for number in range(len(slots)):
        rows = range(signed(offsets[number]), signed(offsets[number + 1]))
        floor = floors[number]
        best_of = np.full(table_size(len(rows)), -1, np.int32)
        limit = limits[number]
        _enter(rows, ranks, bid, advertiser, floor, best_of, position)
        if limit > 1:
            _admit_siblings(rows, ranks, advertiser, limit, best_of, position)
        order = _best_first(_rows_at(rows, position, OUTBID), ranks, slots[number] + limit - 1 + RIVALS)
        filled = min(slots[number], len(order))
        for place in range(filled):
            position[order[place]] = place + 1
        chosen = -1
        if share and filled:
            chances = _chances(rows, weights, advertiser, best_of, position, filled, limit)
            chosen, last_propensity[number] = _draw(chances, share, draws[number])
        winners = filled - (chosen >= 0)
        for place in range(winners):
            row = order[place]
            shown[shown_count + place] = row
            if len(bid):
                price[row] = floor
                later = place + 1
                while later < len(order) and advertiser[order[later]] == advertiser[row]:
                    later += 1
                if later < len(order):
                    below = order[later]
                    next_row[row] = below
                    price[row] = min(bid[row], max(floor, signed(np.rint(bid[below] * q[below] / q[row]))))
        if chosen >= 0:
            row = rows.start + chosen
            shown[shown_count + winners] = row
            position[order[winners]] = OUTBID
            position[row] = filled
            price[row] = floor if len(bid) else NO_MONEY
            explored[number] = True
        rival_count = 0
        for row in order:
            if position[row] == OUTBID and rival_count < RIVALS:
                rivals[number, rival_count] = row
                rival_count += 1
        depth[number] = filled
        shown_count += filled
    return position, price, next_row, depth, last_propensity, explored, rivals, shown[:shown_count]


@leaf
def _is_ahead(ranks: _Ranks, row: int, other: int) -> bool:
    value, q, id_order = ranks
    if value[row] != value[other]:
        return value[row] > value[other]
    return q[row] > q[other] if q[row] != q[other] else id_order[row] < id_order[other]


@kernel
def _enter(
    rows: range,
    ranks: _Ranks,
    bid: np.ndarray,
    advertiser: np.ndarray,
    floor: int,
    best_of: np.ndarray,
    position: np.ndarray,
) -> None:
    """Puts each advertiser's best ad in the hash table `best_of`, and gives the others a reason."""
    for row in rows:
        if len(bid) and bid[row] < floor:
            position[row] = BELOW_FLOOR
            continue
        slot = slot_of(advertiser, best_of, advertiser[row])
        best = signed(best_of[slot])
        if best >= 0 and not _is_ahead(ranks, row, best):
            position[row] = SAME_ADVERTISER
            continue
        if best >= 0:
            position[best] = SAME_ADVERTISER
        best_of[slot] = row


@kernel
def _admit_siblings(
    rows: range, ranks: _Ranks, advertiser: np.ndarray, limit: int, best_of: np.ndarray, position: np.ndarray
) -> None:
    """Lets each advertiser's next best ads in, until it has `limit`."""
    admitted = np.ones(len(best_of), np.int64)
    for row in _best_first(_rows_at(rows, position, SAME_ADVERTISER), ranks, len(rows)):
        slot = slot_of(advertiser, best_of, advertiser[row])
        if admitted[slot] < limit:
            admitted[slot] += 1
            position[row] = OUTBID


@kernel
def _rows_at(rows: range, position: np.ndarray, wanted: int) -> np.ndarray:
    found = np.empty(len(rows), np.int64)
    count = 0
    for row in rows:
        found[count] = row
        count += position[row] == wanted
    return found[:count]


@kernel
def _best_first(heap: np.ndarray, ranks: _Ranks, count: int) -> np.ndarray:
    """Returns the best `count` of some rows in order. Their array is used as a heap."""
    size = len(heap)
    for parent in range(size // 2 - 1, -1, -1):
        _sift_down(heap, size, parent, ranks)
    best = np.empty(min(count, size), np.int64)
    for place in range(len(best)):
        best[place] = heap[0]
        size -= 1
        heap[0] = heap[size]
        _sift_down(heap, size, 0, ranks)
    return best


@leaf
def _sift_down(heap: np.ndarray, size: int, parent: int, ranks: _Ranks) -> None:
    row = heap[parent]
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += child + 1 < size and _is_ahead(ranks, heap[child + 1], heap[child])
        if not _is_ahead(ranks, heap[child], row):
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = row


@kernel
def _chances(
    rows: range,
    weights: np.ndarray,
    advertiser: np.ndarray,
    best_of: np.ndarray,
    position: np.ndarray,
    last: int,
    limit: int,
) -> np.ndarray:
    """Returns the weights of the losers for the last slot. An advertiser with `limit` ads above has none."""
    shown_above = np.zeros(len(best_of), np.int64)
    for row in rows:
        if 0 < position[row] < last:
            shown_above[slot_of(advertiser, best_of, advertiser[row])] += 1
    chances = np.zeros(len(rows))
    for row in rows:
        if position[row] == OUTBID or position[row] == SAME_ADVERTISER:
            has_room = shown_above[slot_of(advertiser, best_of, advertiser[row])] < limit
            chances[row - rows.start] = weights[row] * has_room
    return chances


@leaf
def _draw(chances: np.ndarray, share: float, draw: float) -> tuple[int, float]:
    """Returns which loser gets the last slot, or -1 for none, and the probability of that."""
    total = 0.0
    for chance in chances:
        total += chance
    if not total or draw >= share:
        return -1, 1 - share if total else 1.0
    remaining = draw / share * total
    chosen = -1
    for i in range(len(chances)):
        if chances[i] and remaining >= 0:
            chosen = i
            remaining -= chances[i]
    return chosen, share * chances[chosen] / total

"""The generalised second-price auction. Money is whole millionths.

Each advertiser's best ad that bids at least the floor is ordered by bid x q, where q is the click rate at
position 1. It pays min(bid, max(floor, next bid x next q / q)), and the next ad need not be shown.
Ties go to the higher q, and then to the earlier id.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.keys import slot_of
from adrank.core.money import NO_MONEY

OUTBID, NO_BID, UNDER_FLOOR, SAME_ADVERTISER = 0, -1, -2, -3
LOSSES = {
    OUTBID: "ranked below the last slot",
    NO_BID: "has no bid",
    UNDER_FLOOR: "bids under the floor",
    SAME_ADVERTISER: "its advertiser has a better ad",
}


class Bidders(NamedTuple):
    offsets: np.ndarray  # uint32 (auctions + 1), into rows
    q: np.ndarray
    bid: np.ndarray | None  # int64 with NO_MONEY; None where nobody pays
    advertiser: np.ndarray  # uint64 keys
    id_order: np.ndarray


class Outcome(NamedTuple):
    """For each row."""

    position: np.ndarray  # from 1, or one of LOSSES
    price: np.ndarray  # NO_MONEY unless shown and priced
    next_row: np.ndarray  # the ad that set the price, or -1
    order: np.ndarray  # not by row: each auction's rows from the best


def run_auctions(bidders: Bidders, slots: np.ndarray, floor: int | np.ndarray) -> Outcome:
    """`slots`, and `floor` unless it is one number, have a value for each auction."""
    offsets, q, bid, advertiser, id_order = bidders
    order = _order(offsets, q if bid is None else bid * q, q, id_order.astype(np.int64, copy=False))
    floors = np.zeros(len(slots), np.int64) + floor
    return Outcome(
        *_award(offsets, order, q, _UNPRICED if bid is None else bid, advertiser, slots, floors), order
    )


_UNPRICED = np.empty(0, np.int64)


@kernel
def _order(offsets: np.ndarray, value: np.ndarray, q: np.ndarray, id_order: np.ndarray) -> np.ndarray:
    """A Shell sort within each auction."""
    order = np.arange(len(q))
    for auction in range(len(offsets) - 1):
        start, stop, gap = signed(offsets[auction]), signed(offsets[auction + 1]), 1
        while gap < (stop - start) // 9:
            gap = 3 * gap + 1
        while gap:
            for at in range(start + gap, stop):
                row, to = order[at], at
                while to >= start + gap:
                    other = order[to - gap]
                    if (value[other], q[other], -id_order[other]) >= (value[row], q[row], -id_order[row]):
                        break
                    order[to], to = other, to - gap
                order[to] = row
            gap //= 3
    return order


@kernel
def _award(
    offsets: np.ndarray,
    order: np.ndarray,
    q: np.ndarray,
    bid: np.ndarray,
    advertiser: np.ndarray,
    slots: np.ndarray,
    floors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    position, price, next_row = np.zeros(len(q), np.int64), np.full(len(q), NO_MONEY), np.full(len(q), -1)
    for auction in range(len(slots)):
        size, floor = 8, floors[auction]
        while size < 2 * (offsets[auction + 1] - offsets[auction]):
            size *= 2
        entered, place, above = np.full(size, -1, np.int32), 0, -1
        for row in order[offsets[auction] : offsets[auction + 1]]:
            slot = slot_of(advertiser, entered, advertiser[row])
            if len(bid) and bid[row] < floor:
                position[row] = NO_BID if bid[row] == NO_MONEY else UNDER_FLOOR
            elif entered[slot] >= 0:
                position[row] = SAME_ADVERTISER
            else:
                entered[slot], place = row, place + 1
                if len(bid) and 1 < place <= slots[auction] + 1:
                    to_match = signed(np.rint(bid[row] * q[row] / q[above]))
                    price[above], next_row[above] = min(bid[above], max(floor, to_match)), row
                if place <= slots[auction]:
                    position[row], price[row], above = place, floor if len(bid) else NO_MONEY, row
    return position, price, next_row

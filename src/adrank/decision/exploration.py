"""Gives ads that lose a chance to show what they are worth.

With a small probability the last filled slot goes to a loser, drawn by weight. It pays the floor. The ad that
it displaces still sets the price above, so no other position or price changes.
"""

import numpy as np

from adrank.core.kernels import kernel
from adrank.core.money import NO_MONEY
from adrank.decision.auction import OUTBID, SAME_ADVERTISER, Bidders, Outcome


def explore(
    bidders: Bidders,
    outcome: Outcome,
    floors: np.ndarray,
    weights: np.ndarray,
    share: float,
    draws: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Changes `outcome`. Returns for each shown row its propensity, and whether it was explored.

    `draws` has a uniform number for each auction.
    """
    # Not the whole of `bidders`: with and without bids it is two types, and each would be compiled.
    return _explore(bidders.offsets, bidders.advertiser, outcome, floors, weights, share, draws)


@kernel
def _explore(
    offsets: np.ndarray,
    advertiser: np.ndarray,
    outcome: Outcome,
    floors: np.ndarray,
    weights: np.ndarray,
    share: float,
    draws: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    position, price, next_row, order = outcome
    propensity, explored = np.ones(len(position)), np.zeros(len(position), np.bool_)
    shown, chances = np.empty(len(position), np.int64), np.zeros(len(position))
    for auction in range(len(draws)):
        rows, count, total = order[offsets[auction] : offsets[auction + 1]], 0, 0.0
        for row in rows:
            shown[count] = row
            count += position[row] > 0
        for row in rows[: len(rows) if count else 0]:
            may_enter = position[row] == OUTBID or position[row] == SAME_ADVERTISER
            for above in shown[: count - 1 if position[row] == SAME_ADVERTISER else 0]:
                may_enter &= advertiser[above] != advertiser[row]
            chances[row] = weights[row] * may_enter
            total += float(chances[row])
        if not total:
            continue
        last, drawn, chosen = shown[count - 1], draws[auction] / share * total, -1
        propensity[last] = 1 - share
        for row in rows[: len(rows) if draws[auction] < share else 0]:
            if chances[row] and drawn >= 0:
                chosen, drawn = row, drawn - chances[row]
        if chosen >= 0:
            position[chosen], price[chosen] = count, NO_MONEY if price[last] == NO_MONEY else floors[auction]
            position[last], price[last], next_row[last] = OUTBID, NO_MONEY, -1
            propensity[chosen], explored[chosen] = share * chances[chosen] / total, True
    return propensity, explored

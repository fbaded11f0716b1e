from fractions import Fraction
from itertools import pairwise, starmap

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.core.money import NO_MONEY
from adrank.core.ragged import offsets_of
from adrank.decision.auction import run_auctions
from adrank.decision.bid import Bidders


def plain_auction(q, bids, advertisers, slots, floor):
    """(row, price) for each slot, in exact fractions."""
    value = [Fraction(rate) * bid for rate, bid in zip(q, bids, strict=True)]
    best = {}
    for row in sorted(range(len(q)), key=lambda row: (-value[row], -q[row], row)):
        if bids[row] >= floor:
            best.setdefault(advertisers[row], row)
    order = list(best.values())
    below = [value[row] for row in order[1:]] + [0]
    return [
        (row, min(bids[row], max(floor, round(next_value / Fraction(q[row])))))
        for row, next_value in zip(order[:slots], below, strict=False)
    ]


@pytest.mark.parametrize("floor", [0, 10_000, 400_000])
@pytest.mark.parametrize("ties", [False, True])
def test_prices_match_a_plain_auction(floor, ties):
    rng = np.random.default_rng(floor)
    offsets = offsets_of(rng.integers(0, 12, 400))
    rows = int(offsets[-1])
    slots = rng.integers(0, 6, 400)
    q = rng.integers(1, 5, rows) / 16 if ties else rng.uniform(1e-4, 0.5, rows)
    bids = rng.integers(0, 5, rows) * 200_000 if ties else rng.integers(0, 10**6, rows)
    bids[rng.random(rows) < 0.1] = NO_MONEY
    advertisers = rng.integers(1, 9, rows).astype(np.uint64)
    outcome = run_auctions(Bidders(offsets, q, bids, advertisers, np.arange(rows)), slots, floor)
    for auction, span in enumerate(starmap(slice, pairwise(offsets))):
        position = outcome.position[span]
        price = outcome.price[span]
        shown = sorted(np.flatnonzero(position > 0), key=position.__getitem__)
        expected = plain_auction(
            q[span].tolist(), bids[span].tolist(), advertisers[span], slots[auction], floor
        )
        assert [(row, price[row]) for row in shown] == expected


def ranked(ads, **request):
    decision = adrank.train(ads=pl.DataFrame(ads, ["ad_id", "advertiser_id", "bid"], orient="row")).rank(
        **request
    )
    return [(ad.ad_id, ad.price) for ad in decision.ads]


def test_by_hand_with_equal_click_rates():
    ads = [
        ("a", "x", 1.0),
        ("b", "x", 0.9),
        ("c", "y", 0.7),
        ("d", "z", 0.29),
        ("e", "w", None),
        ("f", "v", 0.005),
    ]
    assert ranked(ads, slots=2) == [("a", 0.7), ("c", 0.29)]
    assert ranked(ads, slots=9) == [("a", 0.7), ("c", 0.29), ("d", 0.01)]
    assert ranked(ads, floor=0.7) == [("a", 0.7), ("c", 0.7)]
    assert ranked(ads, floor=0.7000001) == [("a", 0.700001)]
    assert ranked(ads, candidates=["e", "nobody"]) == []


def test_an_ad_without_an_advertiser_is_not_the_advertiser_of_the_same_id():
    assert ranked([("1", None, 0.5), ("2", "1", 0.4), ("3", None, 0.3)]) == [
        ("1", 0.4),
        ("2", 0.3),
        ("3", 0.01),
    ]


def test_without_bids_there_is_no_price_and_ties_go_by_id():
    assert ranked([("b", None, None), ("a", None, None)], candidates=["b", "a", "b"]) == [
        ("a", None),
        ("b", None),
    ]

"""The best eligible ads by merit, which is bid x the click rate in an empty request."""

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.index.delivery import REPRICED, bid_of
from adrank.index.eligibility import ELIGIBLE, Eligibility, refusal
from adrank.index.lexical import IMPACT_SCALE, LexicalIndex, first_from
from adrank.index.top import best_ads, entry, keep_best, new_buffer


@kernel
def best_eligible(
    ordered: np.ndarray, repriced: np.ndarray, base_rates: np.ndarray, eligibility: Eligibility, count: int
) -> np.ndarray:
    """Returns the best `count` eligible ads of `ordered`.

    A bid that has changed since leaves its ad out of order. Such ads are looked for in `repriced`.
    """
    delivery = eligibility.delivery
    buffer = new_buffer(count)
    size = bar = 0
    for is_ordered, ads in ((True, ordered), (False, repriced)):
        for ad in ads:
            if is_ordered and size == count:
                break
            if is_ordered == bool(delivery.flags[ad] & REPRICED):
                continue
            new = _entry_by_merit(eligibility, signed(ad), base_rates[ad])
            if new > bar and refusal(eligibility, signed(ad)) == ELIGIBLE:
                buffer[size] = new
                size += 1
                if size == len(buffer):
                    bar = keep_best(buffer, size, count)
                    size = count
    return best_ads(buffer, size, count)


@kernel
def best_with_words(
    index: LexicalIndex, words: np.ndarray, base_rates: np.ndarray, eligibility: Eligibility, count: int
) -> np.ndarray:
    """Returns the best `count` eligible ads that have all of these terms.

    Merit is multiplied by how prominent the terms are in the ad, so that high bids on accessories come later.
    """
    starts = np.empty(len(words), np.int64)
    rarest = 0
    for i in range(len(words)):
        starts[i] = index.offsets[words[i]]
        if index.offsets[words[i] + 1] - starts[i] < index.offsets[words[rarest] + 1] - starts[rarest]:
            rarest = i
    buffer = new_buffer(count)
    size = bar = 0
    for posting in range(starts[rarest], signed(index.offsets[words[rarest] + 1])):
        ad = signed(index.ads[posting])
        # Prominence is at most 1, so most ads are passed over without looking for the other terms.
        if _entry_by_merit(eligibility, ad, base_rates[ad]) <= bar:
            continue
        prominence = 1.0
        for i in range(len(words)):
            stop = signed(index.offsets[words[i] + 1])
            place = posting if i == rarest else first_from(index.ads, starts[i], stop, ad)
            starts[i] = place
            if place == stop or index.ads[place] != ad:
                prominence = 0.0
                break
            prominence = min(prominence, index.impacts[place] / IMPACT_SCALE)
        new = _entry_by_merit(eligibility, ad, base_rates[ad] * prominence**2)
        if prominence and new > bar and refusal(eligibility, ad) == ELIGIBLE:
            buffer[size] = new
            size += 1
            if size == len(buffer):
                bar = keep_best(buffer, size, count)
                size = count
    return best_ads(buffer, size, count)


@leaf
def _entry_by_merit(eligibility: Eligibility, ad: int, rate: float) -> int:
    bid = bid_of(eligibility.delivery, eligibility.accounts, ad) if eligibility.request.is_priced else 1
    # The bits of a positive float are in its order.
    return entry(signed(np.float32(rate * max(bid, 0)).view(np.int32)), ad)

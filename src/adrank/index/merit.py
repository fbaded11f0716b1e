"""The best eligible ads by merit, which is bid x the click rate in an empty request."""

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.prefetch import prefetch
from adrank.core.ragged import sort_start
from adrank.index.delivery import REPRICED, bid_of
from adrank.index.eligibility import ELIGIBLE, Eligibility, refusal
from adrank.index.lexical import IMPACT_SCALE, LexicalIndex, first_from
from adrank.index.top import best_ads, collect, entry, new_buffer

# An ad's bid and rate are asked for this many ads before they are read.
_AHEAD = 16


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
                size, bar = collect(buffer, size, bar, new, count)
    return best_ads(buffer, size, count)


@kernel
def best_with_words(
    index: LexicalIndex, words: np.ndarray, base_rates: np.ndarray, eligibility: Eligibility, count: int
) -> np.ndarray:
    """Returns the best `count` eligible ads that have all of these terms.

    Merit is multiplied by how prominent the terms are in the ad, so that high bids on accessories come later.
    """
    ads, impacts = _with_all_terms(index, words)
    buffer = new_buffer(count)
    size = bar = 0
    for i in range(len(ads)):
        later = ads[min(i + _AHEAD, len(ads) - 1)]
        prefetch(base_rates, later)
        prefetch(eligibility.delivery.bids, later)
        ad = signed(ads[i])
        new = _entry_by_merit(eligibility, ad, base_rates[ad] * (impacts[i] / IMPACT_SCALE) ** 2)
        if new > bar and refusal(eligibility, ad) == ELIGIBLE:
            size, bar = collect(buffer, size, bar, new, count)
    return best_ads(buffer, size, count)


@kernel
def _with_all_terms(index: LexicalIndex, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ads that have all of these terms, and for each the least of the terms' impacts."""
    rarest_first = np.empty(len(words), np.int64)
    for i in range(len(words)):
        rarest_first[i] = signed(index.offsets[words[i] + 1] - index.offsets[words[i]]) << 32 | words[i]
    sort_start(rarest_first, len(words))
    word = rarest_first[0] & 2**32 - 1
    ads = index.ads[index.offsets[word] : index.offsets[word + 1]].copy()
    impacts = index.impacts[index.offsets[word] : index.offsets[word + 1]].copy()
    size = len(ads)
    for i in range(1, len(words)):
        word = rarest_first[i] & 2**32 - 1
        place = signed(index.offsets[word])
        stop = signed(index.offsets[word + 1])
        stride = (stop - place) // max(size, 1) + 1
        kept = 0
        for j in range(size):
            # The next ad is about one stride on, so only that stretch is bisected.
            while place + stride < stop and index.ads[place + stride] < ads[j]:
                place += stride
            place = first_from(index.ads, place, min(place + stride, stop), signed(ads[j]))
            if place == stop:
                break
            ads[kept] = ads[j]
            impacts[kept] = min(impacts[j], index.impacts[place])
            kept += index.ads[place] == ads[j]
        size = kept
    return ads[:size], impacts[:size]


@leaf
def _entry_by_merit(eligibility: Eligibility, ad: int, rate: float) -> int:
    bid = bid_of(eligibility.delivery, eligibility.accounts, ad) if eligibility.request.is_priced else 1
    # The bits of a positive float are in its order.
    return entry(signed(np.float32(rate * max(bid, 0)).view(np.int32)), ad)

"""The best eligible ads of a list that is in order of merit: bid x the click rate in an empty request."""

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.index.delivery import REPRICED, bid_of
from adrank.index.eligibility import ELIGIBLE, Eligibility, refusal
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
            bid = bid_of(delivery, eligibility.accounts, signed(ad)) if eligibility.request.is_priced else 1
            # The bits of a positive float are in its order.
            merit = np.float32(base_rates[ad] * max(bid, 0))
            new = entry(signed(merit.view(np.int32)), ad)
            if new > bar and refusal(eligibility, signed(ad)) == ELIGIBLE:
                buffer[size] = new
                size += 1
                if size == len(buffer):
                    bar = keep_best(buffer, size, count)
                    size = count
    return best_ads(buffer, size, count)

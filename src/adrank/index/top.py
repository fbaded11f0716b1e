"""The best few of many ads. An entry is one integer: the score and then the ad, so earlier ads win ties.

Entries above a bar are collected in a buffer. When it is full the best are kept, and the bar rises.
"""

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.ragged import sort_start

_ADS = 2**32 - 1
_COUNTED = 256


@kernel
def new_buffer(count: int) -> np.ndarray:
    return np.empty(2 * count + 8, np.int64)


@leaf
def entry(score: int, ad: int) -> int:
    return signed(score) << 32 | _ADS - signed(ad)


@leaf
def keep_best(buffer: np.ndarray, size: int, count: int) -> int:
    """Moves the best `count` of `size` entries to the front, and returns the worst of them. Quickselect."""
    low, high, one = np.uint64(0), np.uint64(size - 1), np.uint64(1)
    wanted = np.uint64(count - 1)
    while low < high:
        middle = (low + high) >> one
        pivot, buffer[middle], above = buffer[middle], buffer[high], low
        for at in range(low, high):
            value = buffer[at]
            buffer[at], buffer[above] = buffer[above], value
            above += np.uint64(value > pivot)
        buffer[high], buffer[above] = buffer[above], pivot
        if above == wanted:
            break
        low, high = (above + one, high) if above < wanted else (low, above - one)
    return buffer[wanted]


@kernel
def best_first(buffer: np.ndarray, size: int, count: int) -> np.ndarray:
    if size > count:
        keep_best(buffer, size, count)
    ads = np.empty(min(size, count), np.uint32)
    if len(ads) > _COUNTED:
        sort_start(buffer, len(ads))
    for at in range(len(ads)):
        # Counting the better ones has no branch to mispredict, which beats sorting a short list.
        own, place = buffer[at], 0
        for other in range(np.uint64(len(ads) if len(ads) <= _COUNTED else 0)):
            place += buffer[other] > own
        ads[place if len(ads) <= _COUNTED else len(ads) - 1 - at] = _ADS - (own & _ADS)
    return ads

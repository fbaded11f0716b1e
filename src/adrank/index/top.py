"""The best few of many ads. An entry is one integer: the score and then the ad, so earlier ads win ties.

Entries above a bar are collected in a buffer. When it is full the best are kept, and the bar rises.
"""

import numpy as np

from adrank.core.kernels import kernel, leaf, signed

_LAST_AD = 2**32 - 1


@kernel
def new_buffer(count: int) -> np.ndarray:
    return np.empty(2 * count + 8, np.int64)


@leaf
def entry(score: int, ad: int) -> int:
    return signed(score) << 32 | _LAST_AD - signed(ad)


@leaf
def ad_of(packed_entry: int) -> int:
    return _LAST_AD - (packed_entry & _LAST_AD)


@leaf
def keep_best(buffer: np.ndarray, size: int, count: int) -> int:
    """Moves the best `count` of `size` entries to the front by quickselect, and returns the worst of them."""
    step = np.uint64(1)
    low = np.uint64(0)
    high = np.uint64(size - 1)
    wanted = np.uint64(count - 1)
    while low < high:
        middle = (low + high) >> step
        pivot = buffer[middle]
        buffer[middle] = buffer[high]
        above = low
        for i in range(low, high):
            value = buffer[i]
            buffer[i] = buffer[above]
            buffer[above] = value
            above += np.uint64(value > pivot)
        buffer[high] = buffer[above]
        buffer[above] = pivot
        if above == wanted:
            break
        if above < wanted:
            low = above + step
        else:
            high = above - step
    return buffer[wanted]


@leaf
def collect(buffer: np.ndarray, size: int, bar: int, new: int, count: int) -> tuple[int, int]:
    """Adds an entry that is above the bar. Returns the buffer's size and the bar after that."""
    buffer[size] = new
    if size + 1 < len(buffer):
        return size + 1, bar
    return count, keep_best(buffer, size + 1, count)


@kernel
def best_ads(buffer: np.ndarray, size: int, count: int) -> np.ndarray:
    """Returns the ads of the best `count` entries, in no order."""
    if size > count:
        keep_best(buffer, size, count)
    ads = np.empty(min(size, count), np.uint32)
    for i in range(len(ads)):
        ads[i] = ad_of(buffer[i])
    return ads

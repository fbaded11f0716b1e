"""The best few of many ads, as a heap of integers: the score and then the ad, so earlier ads win ties."""

import numpy as np

from adrank.runtime.jit import kernel, signed

_ADS = 2**32 - 1


@kernel
def new_top(count: int, least: int) -> np.ndarray:
    """Takes scores of `least` and more."""
    return np.full(count, least << 32)


@kernel
def entry(score: int, ad: int) -> int:
    """It belongs in the heap if it is above the heap's first element."""
    return signed(score) << 32 | _ADS - signed(ad)


@kernel
def replace_worst(heap: np.ndarray, size: int, new: int) -> None:
    at, child = np.uint64(0), np.uint64(1)
    while child < size:
        if child + np.uint64(1) < size:
            child += np.uint64(heap[child + np.uint64(1)] < heap[child])
        if heap[child] >= new:
            break
        heap[at], at, child = heap[child], child, np.uint64(2) * child + np.uint64(1)
    heap[at] = new


@kernel
def best_first(heap: np.ndarray) -> np.ndarray:
    ads, found = np.empty(len(heap), np.uint32), 0
    for size in range(len(heap) - 1, -1, -1):
        ads[size], found = _ADS - (heap[0] & _ADS), found + (heap[0] & _ADS > 0)
        replace_worst(heap, size, heap[size])
    return ads[:found]

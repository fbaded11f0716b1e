"""Stable 64-bit keys for ids and words, and a hash index over them that can be memory-mapped."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from adrank.core.kernels import kernel, leaf
from adrank.core.prefetch import prefetch

KEY = np.uint64
# The key of a blank value. It is never counted and never found.
NO_KEY = 0


def key_of(text: str | None) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace")) if text else NO_KEY


def keys_of(texts: Iterable[str | None]) -> np.ndarray:
    return np.fromiter(map(key_of, texts), KEY)


@leaf
def mix_two(left: np.uint64, right: np.uint64) -> np.uint64:
    """The key of a pair, blank if either side is."""
    key = (left * np.uint64(0x9E3779B97F4A7C15) + right) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(29)) if left and right else np.uint64(0)


@kernel
def mix(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    mixed = np.empty(len(left), np.uint64)
    for at in range(len(left)):
        mixed[at] = mix_two(left[at], right[at])
    return mixed


class KeyIndex(Struct):
    """Numbers distinct keys from 0, in order of first appearance."""

    keys: np.ndarray
    slots: np.ndarray  # int32, open addressing; -1 is free

    @staticmethod
    def from_keys(keys: np.ndarray) -> KeyIndex:
        return KeyIndex.empty().extended(keys)[0]

    @staticmethod
    def empty() -> KeyIndex:
        return KeyIndex(np.empty(0, KEY), np.full(8, -1, np.int32))

    def __len__(self) -> int:
        return len(self.keys)

    def extended(self, keys: np.ndarray) -> tuple[KeyIndex, np.ndarray]:
        """An index that also holds `keys`, and the number of each (-1 for a blank)."""
        known, slots, numbers = _extend(self.keys, self.slots, keys)
        return KeyIndex(known, slots), numbers

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The number of each key, or -1."""
        return _find(self.keys, self.slots, keys)


@leaf
def slot_of(known: np.ndarray, slots: np.ndarray, key: np.uint64) -> np.uint64:
    """Where `key` is, or where it would go."""
    mask = np.uint64(len(slots) - 1)
    slot = key & mask
    while slots[slot] >= 0 and known[np.uint32(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _find(known: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        numbers[at] = slots[slot_of(known, slots, keys[at])]
    return numbers


@kernel
def _extend(
    old: np.ndarray, slots: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(old)
    known = np.empty(count + len(keys), np.uint64)
    for number in range(count):
        known[number] = old[number]
    slots, numbers = slots.copy(), np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        if 2 * count >= len(slots):
            slots = np.full(2 * len(slots), -1, np.int32)
            for number in range(count):
                slots[slot_of(known, slots, known[number])] = number
        prefetch(slots, keys[min(at + 16, len(keys) - 1)] & np.uint64(len(slots) - 1))
        prefetch(known, slots[keys[min(at + 8, len(keys) - 1)] & np.uint64(len(slots) - 1)])
        slot = slot_of(known, slots, keys[at])
        if slots[slot] < 0 and keys[at]:
            slots[slot], known[count] = count, keys[at]
            count += 1
        numbers[at] = slots[slot]
    return known[:count].copy(), slots, numbers

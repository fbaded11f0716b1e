"""Stable 64-bit keys for ids and words, and a hash index over them that can be memory-mapped."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from adrank.core.kernels import kernel, leaf
from adrank.core.prefetch import prefetch
from adrank.core.ragged import INDEX, group_by, take_runs

KEY = np.uint64
# The key of a blank value. It is never counted and never found.
NO_KEY = 0


def key_of(text: str | None) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace")) if text else NO_KEY


def as_signed(key: int) -> int:
    """Returns a key as the signed 64-bit integer that a database can store."""
    return key - 2**64 if key >= 2**63 else key


def keys_of(texts: Iterable[str | None]) -> np.ndarray:
    return np.fromiter(map(key_of, texts), KEY)


@leaf
def mix_two(left: np.uint64, right: np.uint64) -> np.uint64:
    """Returns the key of a pair, which is blank if either side is."""
    key = (left * np.uint64(0x9E3779B97F4A7C15) + right) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(29)) if left and right else np.uint64(0)


@kernel
def mix(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    mixed = np.empty(len(left), np.uint64)
    for i in range(len(left)):
        mixed[i] = mix_two(left[i], right[i])
    return mixed


class KeyIndex(Struct, dict=True):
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

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The index as kernels take it, for `number_of`."""
        return self.keys, self.slots

    def extended(self, keys: np.ndarray) -> tuple[KeyIndex, np.ndarray]:
        """Returns an index that also holds `keys`, and the number of each, or -1 for a blank one."""
        known, slots, numbers = _extend(self.keys, self.slots, keys)
        return KeyIndex(known, slots), numbers

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Returns the number of each key, or -1."""
        return _find(self.keys, self.slots, keys)

    def get(self, key: int) -> int:
        """Returns the number of one key, or -1. For one key, Python is quicker than calling a kernel."""
        keys, slots = self._views
        mask = len(slots) - 1
        slot = key & mask
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & mask
        return slots[slot]

    @cached_property
    def _views(self) -> tuple[memoryview, memoryview]:
        return self.keys.data, self.slots.data


class RowsByKey:
    """Finds those of some rows that have a key. `keys` has the key of every row, chosen or not."""

    def __init__(self, rows: np.ndarray, keys: np.ndarray) -> None:
        self.index, numbers = KeyIndex.empty().extended(keys[rows])
        self._offsets, order = group_by(numbers.astype(INDEX), len(self.index))
        self._rows = rows[order]

    def with_key(self, key: int) -> np.ndarray:
        number = self.index.get(key)
        if number < 0:
            return self._rows[:0]
        return self._rows[self._offsets[number] : self._offsets[number + 1]]

    def with_any(self, keys: np.ndarray) -> np.ndarray:
        numbers = self.index.find(keys)
        return self._rows[take_runs(self._offsets, numbers[numbers >= 0])[1]]


@leaf
def slot_of(known: np.ndarray, slots: np.ndarray, key: np.uint64) -> np.uint64:
    """Returns where `key` is, or where it would go."""
    mask = np.uint64(len(slots) - 1)
    slot = key & mask
    while slots[slot] >= 0 and known[np.uint32(slots[slot])] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@leaf
def number_of(index: tuple[np.ndarray, np.ndarray], key: np.uint64) -> int:
    """Returns the number of a key in `KeyIndex.arrays`, or -1."""
    known, slots = index
    return slots[slot_of(known, slots, key)]


@leaf
def table_size(entries: int) -> int:
    """Returns a size for a hash table that these entries fill at most half."""
    size = 8
    while size < 2 * entries:
        size *= 2
    return size


@kernel
def _find(known: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        numbers[i] = slots[slot_of(known, slots, keys[i])]
    return numbers


@kernel
def _extend(
    old: np.ndarray, slots: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(old)
    known = np.empty(count + len(keys), np.uint64)
    for number in range(count):
        known[number] = old[number]
    slots = slots.copy()
    numbers = np.empty(len(keys), np.int64)
    last = len(keys) - 1
    for i in range(len(keys)):
        if 2 * count >= len(slots):
            slots = np.full(2 * len(slots), -1, np.int32)
            for number in range(count):
                slots[slot_of(known, slots, known[number])] = number
        mask = np.uint64(len(slots) - 1)
        prefetch(slots, keys[min(i + 16, last)] & mask)
        prefetch(known, slots[keys[min(i + 8, last)] & mask])
        slot = slot_of(known, slots, keys[i])
        if slots[slot] < 0 and keys[i]:
            slots[slot] = count
            known[count] = keys[i]
            count += 1
        numbers[i] = slots[slot]
    return known[:count].copy(), slots, numbers

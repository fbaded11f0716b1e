"""Records by key that kernels can read, and that Python adds to and changes in place."""

from typing import Any, NamedTuple

import numpy as np

from adrank.core.kernels import kernel
from adrank.core.keys import KEY, KeyIndex, slot_of, table_size


class KeyedArrays(NamedTuple):
    """A key that is not there has the number -1, and so gets the last record, which is the default."""

    lookup: tuple[np.ndarray, np.ndarray]  # for `number_of`
    records: np.ndarray


class KeyedRecords:
    """The arrays double when they are full, so adding a record takes constant time on average."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        self._defaults = defaults
        self._count = 0
        fields = np.dtype([(name, type(value)) for name, value in defaults.items()], align=True)
        self.arrays = KeyedArrays(KeyIndex.empty().arrays, np.array([tuple(defaults.values())], fields))

    @property
    def records(self) -> np.ndarray:
        return self.arrays.records

    @property
    def keys(self) -> np.ndarray:
        return self.arrays.lookup[0][: self._count]

    def get(self, keys: np.ndarray, field: str | list[str]) -> np.ndarray:
        return self.records.take(KeyIndex(*self.arrays.lookup).find(keys))[field]

    def set(self, keys: np.ndarray, columns: dict[str, Any]) -> bool:
        """Sets fields of these keys' records, where None is the default. Says whether the arrays are new."""
        is_full = self._count + len(keys) >= len(self.records)
        if is_full:
            self._grow(2 * self._count + len(keys))
        numbers, self._count = _insert(*self.arrays.lookup, self._count, keys)
        for field, values in columns.items():
            if not isinstance(values, np.ndarray):
                values = [self._defaults[field] if value is None else value for value in values]
            self.records[field][numbers] = values
        return is_full

    def _grow(self, capacity: int) -> None:
        records = np.repeat(self.records[-1:], capacity + 1)
        records[: self._count] = self.records[: self._count]
        lookup = (np.zeros(capacity, KEY), np.full(table_size(capacity), -1, np.int32))
        _insert(*lookup, 0, self.keys)
        self.arrays = KeyedArrays(lookup, records)


@kernel
def _insert(known: np.ndarray, slots: np.ndarray, count: int, keys: np.ndarray) -> tuple[np.ndarray, int]:
    numbers = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        slot = slot_of(known, slots, keys[i])
        if slots[slot] < 0:
            slots[slot] = count
            known[count] = keys[i]
            count += 1
        numbers[i] = slots[slot]
    return numbers, count

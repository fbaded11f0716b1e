"""Records by key that kernels can read, and that Python adds to and changes in place.

The records are themselves the slots of a hash table, so finding one waits for memory only once. A free slot
has the key 0 and the default values, and stands for every key that is not there.
"""

from typing import Any

import numpy as np

from adrank.core.kernels import kernel, leaf
from adrank.core.keys import KEY, table_size


class KeyedRecords:
    """The array doubles when it is half full, so adding a record takes constant time on average."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        self._defaults = defaults
        self._count = 0
        fields = np.dtype(
            [("key", KEY), *((name, type(value)) for name, value in defaults.items())], align=True
        )
        self._free_slot = np.array([(0, *defaults.values())], fields)
        self.records = self._free_slot.copy()

    @property
    def keys(self) -> np.ndarray:
        return self.records["key"][self.records["key"] > 0]

    def get(self, keys: np.ndarray, field: str | list[str]) -> np.ndarray:
        return self.records.take(_slots(self.records, keys, False)[0])[field]

    def set(self, keys: np.ndarray, columns: dict[str, Any]) -> bool:
        """Sets fields of these keys' records, where None is the default. Says whether the array is new."""
        is_full = False
        if 2 * (self._count + len(keys)) > len(self.records):
            count = self._count + int((self.get(keys, "key") == 0).sum())
            if is_full := 2 * count > len(self.records):
                self._grow(table_size(count))
        slots, added = _slots(self.records, keys, True)
        self._count += added
        for field, values in columns.items():
            if not isinstance(values, np.ndarray):
                values = [self._defaults[field] if value is None else value for value in values]
            self.records[field][slots] = values
        return is_full

    def _grow(self, size: int) -> None:
        used = self.records[self.records["key"] > 0]
        records = np.repeat(self._free_slot, size)
        records[_slots(records, used["key"].copy(), True)[0]] = used
        self.records = records


@leaf
def slot_for(records: np.ndarray, key: np.uint64) -> np.uint64:
    """Returns where a key's record is, or else a free slot."""
    mask = np.uint64(len(records) - 1)
    slot = key & mask
    while records[slot]["key"] and records[slot]["key"] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _slots(records: np.ndarray, keys: np.ndarray, adding: bool) -> tuple[np.ndarray, int]:
    """Returns each key's slot, and how many of the keys were added."""
    slots = np.empty(len(keys), np.int64)
    added = 0
    for i in range(len(keys)):
        slots[i] = slot_for(records, keys[i])
        if adding and not records[slots[i]]["key"]:
            records[slots[i]]["key"] = keys[i]
            added += 1
    return slots, added

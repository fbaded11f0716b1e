"""Ads, users, pages, queries and contexts as arrays that can be memory-mapped."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, key_of, keys_of, mix
from adrank.core.money import NO_MONEY
from adrank.core.ragged import INDEX, lengths_of, offsets_of, owners_of, stacked_offsets, take_runs


class Strings(Struct, dict=True):
    """Holds a list of strings, laid end to end."""

    offsets: np.ndarray
    utf8: np.ndarray

    @staticmethod
    def from_texts(texts: Iterable[str]) -> Strings:
        encoded = [text.encode(errors="replace") for text in texts]
        offsets = offsets_of(list(map(len, encoded)))
        return Strings(offsets, np.frombuffer(bytearray().join(encoded), np.uint8))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        offsets, utf8 = self._views
        return str(utf8[offsets[row] : offsets[row + 1]], "utf-8")

    def some(self, rows: list[int]) -> list[str]:
        """Returns the strings of these rows."""
        offsets, utf8 = self._views
        return [str(utf8[offsets[row] : offsets[row + 1]], "utf-8") for row in rows]

    @cached_property
    def _views(self) -> tuple[memoryview, memoryview]:
        # Reading one element of a memoryview is several times quicker than of an array.
        return self.offsets.data, self.utf8.data

    def tolist(self) -> list[str]:
        utf8 = self.utf8.tobytes()
        return [utf8[start:stop].decode() for start, stop in pairwise(self.offsets.tolist())]

    def stacked(self, lower: Strings) -> Strings:
        return Strings(stacked_offsets(self.offsets, lower.offsets), np.append(self.utf8, lower.utf8))

    def take(self, rows: np.ndarray) -> Strings:
        offsets, sources = take_runs(self.offsets, rows)
        return Strings(offsets, self.utf8[sources])


class Labels(Struct, dict=True):
    """Holds a list of strings for each row, each string stored once. A plain text is a list of one."""

    offsets: np.ndarray
    codes: np.ndarray
    names: Strings

    @staticmethod
    def from_lists(rows: Sequence[Sequence[str]]) -> Labels:
        flat = list(chain.from_iterable(rows))
        numbers = {name: number for number, name in enumerate(dict.fromkeys(flat))}
        codes = np.fromiter(map(numbers.__getitem__, flat), INDEX, len(flat))
        return Labels(offsets_of(list(map(len, rows))), codes, Strings.from_texts(numbers))

    @staticmethod
    def blank(rows: int) -> Labels:
        return Labels(np.zeros(rows + 1, INDEX), np.empty(0, INDEX), Strings.from_texts([]))

    def row(self, row: int) -> list[str]:
        offsets, codes = self._views
        return [self.names[code] for code in codes[offsets[row] : offsets[row + 1]]]

    def first(self, row: int) -> str | None:
        """Returns a row's first string, or None if it is blank."""
        offsets, codes = self._views
        start = offsets[row]
        return self.names[codes[start]] if start < offsets[row + 1] else None

    @cached_property
    def _views(self) -> tuple[memoryview, memoryview]:
        return self.offsets.data, self.codes.data

    def tolist(self) -> list[list[str]]:
        names = self.names.tolist()
        flat = [names[code] for code in self.codes.tolist()]
        return [flat[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def take(self, rows: np.ndarray) -> Labels:
        """Returns the chosen rows, where -1 chooses a blank one."""
        padded = np.append(self.offsets, self.offsets[-1:])
        offsets, sources = take_runs(padded, np.where(rows < 0, len(padded) - 2, rows))
        used, codes = np.unique(self.codes[sources], return_inverse=True)
        return Labels(offsets, codes.astype(INDEX), self.names.take(used))

    def filled_from(self, other: Labels) -> Labels:
        """Returns these rows, with `other`'s in place of the blank ones."""
        lengths = lengths_of(self.offsets)
        rows = np.arange(len(lengths))
        return self.stacked(other).take(np.where(lengths == 0, rows + len(rows), rows))

    def stacked(self, lower: Labels) -> Labels:
        codes = np.concatenate([self.codes, lower.codes + INDEX(len(self.names))])
        return Labels(stacked_offsets(self.offsets, lower.offsets), codes, self.names.stacked(lower.names))


def _blank_like(values: np.ndarray) -> float:
    return NO_MONEY if values.dtype.kind == "i" else np.nan


def is_missing(values: np.ndarray) -> np.ndarray:
    return values == NO_MONEY if values.dtype.kind == "i" else np.isnan(values)


class Table(Struct):
    """Holds rows with an id each. A column that no row fills is left out."""

    ids: Strings
    keys: np.ndarray
    labels: dict[str, Labels] = {}
    numbers: dict[str, np.ndarray] = {}  # float64 with NaN, or money as int64 with NO_MONEY

    @staticmethod
    def from_ids(ids: Sequence[str]) -> Table:
        return Table(Strings.from_texts(ids), keys_of(ids))

    def __len__(self) -> int:
        return len(self.keys)

    def has(self, column: str) -> bool:
        return column in self.labels or column in self.numbers

    def only(self, columns: Collection[str]) -> Table:
        """Returns the same rows with those of these columns that the table has."""
        labels = {name: column for name, column in self.labels.items() if name in columns}
        numbers = {name: column for name, column in self.numbers.items() if name in columns}
        return Table(ids=self.ids, keys=self.keys, labels=labels, numbers=numbers)

    def without(self, columns: Collection[str]) -> Table:
        return self.only({*self.labels, *self.numbers}.difference(columns))

    def first_keys(self, column: str) -> np.ndarray:
        """Returns the key of each row's first string in a column."""
        keys = np.zeros(len(self), KEY)
        if labels := self.labels.get(column):
            filled = lengths_of(labels.offsets) > 0
            first_codes = labels.codes[labels.offsets[:-1][filled]]
            keys[filled] = keys_of(labels.names.tolist())[first_codes]
        return keys

    def digests(self) -> np.ndarray:
        """Returns a hash of each row's values. A blank counts as a missing column does."""
        digests = np.zeros(len(self), KEY)
        for name, labels in self.labels.items():
            rows = owners_of(labels.offsets)
            places = (np.arange(len(rows)) - labels.offsets[rows]).astype(KEY) + KEY(key_of(name))
            np.add.at(digests, rows, mix(keys_of(labels.names.tolist())[labels.codes], places))
        for name, values in self.numbers.items():
            hashes = mix(~values.view(KEY), np.full(len(self), key_of(name), KEY))
            digests += np.where(is_missing(values), KEY(0), hashes)
        return digests

    def text(self, column: str, row: int) -> str | None:
        labels = self.labels.get(column)
        return None if labels is None else labels.first(row)

    def firsts(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        """Returns a row's first string in each of these columns, or None."""
        labels = self.labels
        return {column: labels[column].first(row) if column in labels else None for column in columns}

    def texts(self, column: str) -> list[str]:
        """Returns a column with each row's strings joined, and "" for a blank."""
        if column not in self.labels:
            return [""] * len(self)
        labels = self.labels[column]
        lengths = lengths_of(labels.offsets)
        if lengths.max(initial=0) > 1:
            return [" | ".join(row) for row in labels.tolist()]
        numbers = np.full(len(self), -1)
        numbers[lengths > 0] = labels.codes
        names = [*labels.names.tolist(), ""]
        return [names[number] for number in numbers.tolist()]

    def take(self, rows: np.ndarray) -> Table:
        return Table(self.ids.take(rows), self.keys[rows]).filled_from(self, rows)

    def in_order(self) -> Table:
        """Returns the rows sorted by id."""
        ids = self.ids.tolist()
        order = sorted(range(len(ids)), key=ids.__getitem__)
        return self.take(np.array(order, int))

    def stacked(self, lower: Table) -> Table:
        """Returns the rows of both tables, with the columns of either."""
        both = Table(self.ids.stacked(lower.ids), np.append(self.keys, lower.keys))
        for name in self.labels | lower.labels:
            top = self.labels.get(name) or Labels.blank(len(self))
            bottom = lower.labels.get(name) or Labels.blank(len(lower))
            both.labels[name] = top.stacked(bottom)
        for name, column in (self.numbers | lower.numbers).items():
            blank = _blank_like(column)
            parts = [part.numbers.get(name, np.full(len(part), blank)) for part in (self, lower)]
            both.numbers[name] = np.concatenate(parts)
        return both

    def filled_from(self, other: Table, rows: np.ndarray) -> Table:
        """Returns this table, with what it lacks taken from the given rows of `other`. Row -1 is blank."""
        labels = dict(self.labels)
        for name, column in other.labels.items():
            fallback = column.take(rows)
            labels[name] = labels[name].filled_from(fallback) if name in labels else fallback
        numbers = dict(self.numbers)
        for name, values in other.numbers.items():
            values = np.append(values, _blank_like(values))[rows]
            if name in numbers:
                values = np.where(is_missing(numbers[name]), values, numbers[name])
            numbers[name] = values
        return Table(ids=self.ids, keys=self.keys, labels=labels, numbers=numbers)

"""Ads, users, pages, queries and contexts as arrays that can be memory-mapped."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, keys_of
from adrank.core.money import NO_MONEY
from adrank.core.ragged import INDEX, lengths_of, offsets_of, stacked_offsets, take_runs


class Strings(Struct):
    offsets: np.ndarray
    utf8: np.ndarray

    @staticmethod
    def from_texts(texts: Iterable[str]) -> Strings:
        encoded = [text.encode(errors="replace") for text in texts]
        return Strings(
            offsets_of(list(map(len, encoded))), np.frombuffer(bytearray().join(encoded), np.uint8)
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, at: int) -> str:
        return str(self.utf8.data[self.offsets.item(at) : self.offsets.item(at + 1)], "utf-8")

    def some(self, rows: np.ndarray) -> list[str]:
        utf8, spans = (
            self.utf8.data,
            zip(self.offsets[rows].tolist(), self.offsets[1:][rows].tolist(), strict=True),
        )
        return [str(utf8[start:stop], "utf-8") for start, stop in spans]

    def tolist(self) -> list[str]:
        utf8 = self.utf8.tobytes()
        return [utf8[start:stop].decode() for start, stop in pairwise(self.offsets.tolist())]

    def stacked(self, lower: Strings) -> Strings:
        return Strings(stacked_offsets(self.offsets, lower.offsets), np.append(self.utf8, lower.utf8))

    def take(self, rows: np.ndarray) -> Strings:
        offsets, sources = take_runs(self.offsets, rows)
        return Strings(offsets, self.utf8[sources])


class Labels(Struct):
    """For each row a list of strings, each stored once. A text or a category is a list of one."""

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

    def row(self, at: int) -> list[str]:
        return [self.names[code] for code in self.codes[self.offsets[at] : self.offsets[at + 1]]]

    def first(self, at: int) -> str | None:
        start = self.offsets.item(at)
        return self.names[self.codes.item(start)] if start < self.offsets.item(at + 1) else None

    def tolist(self) -> list[list[str]]:
        names = self.names.tolist()
        flat = [names[code] for code in self.codes.tolist()]
        return [flat[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def first_keys(self) -> np.ndarray:
        keys, filled = np.zeros(len(self.offsets) - 1, KEY), lengths_of(self.offsets) > 0
        keys[filled] = keys_of(self.names.tolist())[self.codes[self.offsets[:-1][filled]]]
        return keys

    def take(self, rows: np.ndarray) -> Labels:
        """Row -1 is blank."""
        padded = np.append(self.offsets, self.offsets[-1:])
        offsets, sources = take_runs(padded, np.where(rows < 0, len(padded) - 2, rows))
        used, codes = np.unique(self.codes[sources], return_inverse=True)
        return Labels(offsets, codes.astype(INDEX), self.names.take(used))

    def filled_from(self, other: Labels) -> Labels:
        """These rows, with `other`'s in place of the blank ones."""
        lengths = lengths_of(self.offsets)
        return self.stacked(other).take(np.arange(len(lengths)) + len(lengths) * (lengths == 0))

    def stacked(self, lower: Labels) -> Labels:
        codes = np.concatenate([self.codes, lower.codes + INDEX(len(self.names))])
        return Labels(stacked_offsets(self.offsets, lower.offsets), codes, self.names.stacked(lower.names))


def _blank_like(values: np.ndarray) -> float:
    return NO_MONEY if values.dtype.kind == "i" else np.nan


def is_missing(values: np.ndarray) -> np.ndarray:
    return values == NO_MONEY if values.dtype.kind == "i" else np.isnan(values)


class Table(Struct):
    ids: Strings
    keys: np.ndarray
    labels: dict[str, Labels] = {}
    numbers: dict[str, np.ndarray] = {}  # float64 with NaN, or money as int64 with NO_MONEY

    @staticmethod
    def from_ids(ids: Sequence[str]) -> Table:
        return Table(Strings.from_texts(ids), keys_of(ids))

    def __len__(self) -> int:
        return len(self.keys)

    def text(self, column: str, row: int) -> str | None:
        return self.labels[column].first(row) if column in self.labels else None

    def texts(self, column: str) -> list[str]:
        """The column with each row's strings joined, and "" for a blank."""
        if column not in self.labels:
            return [""] * len(self)
        labels = self.labels[column]
        lengths = lengths_of(labels.offsets)
        if lengths.max(initial=0) > 1:
            return [" | ".join(row) for row in labels.tolist()]
        numbers = np.full(len(self), -1)
        numbers[lengths > 0] = labels.codes
        return list(map([*labels.names.tolist(), ""].__getitem__, numbers.tolist()))

    def take(self, rows: np.ndarray) -> Table:
        return Table(self.ids.take(rows), self.keys[rows]).filled_from(self, rows)

    def in_order(self) -> Table:
        """Of id."""
        ids = self.ids.tolist()
        return self.take(np.array(sorted(range(len(ids)), key=ids.__getitem__), int))

    def stacked(self, lower: Table) -> Table:
        """The rows of both, with the columns of either."""
        both = Table(self.ids.stacked(lower.ids), np.append(self.keys, lower.keys))
        for name in self.labels | lower.labels:
            top, bottom = (part.labels.get(name) or Labels.blank(len(part)) for part in (self, lower))
            both.labels[name] = top.stacked(bottom)
        for name, like in (self.numbers | lower.numbers).items():
            both.numbers[name] = np.concatenate(
                [part.numbers.get(name, np.full(len(part), _blank_like(like))) for part in (self, lower)]
            )
        return both

    def filled_from(self, other: Table, rows: np.ndarray) -> Table:
        """This table, with what it lacks taken from the given rows of `other` (-1 for none)."""
        labels, numbers = dict(self.labels), dict(self.numbers)
        for name, column in other.labels.items():
            theirs = column.take(rows)
            labels[name] = labels[name].filled_from(theirs) if name in labels else theirs
        for name, values in other.numbers.items():
            values = np.append(values, _blank_like(values))[rows]
            numbers[name] = (
                np.where(is_missing(numbers[name]), values, numbers[name]) if name in numbers else values
            )
        return Table(self.ids, self.keys, labels, numbers)

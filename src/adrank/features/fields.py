"""One column of a table as sparse columns for the linear model, and one raw column for trees."""

import numpy as np
from msgspec import Struct

from adrank.core.keys import KeyIndex, keys_of
from adrank.core.ragged import INDEX, Sparse, lengths_of, owners_of
from adrank.core.table import Labels, Strings, Table

ID = "id"
BINS = 8
TREE_CATEGORIES = 200


def labels_of(table: Table, name: str) -> tuple[Labels, np.ndarray]:
    """A column, and the key of each of its distinct values. Letter case matters only in ids."""
    if name == ID:
        rows = np.arange(len(table) + 1, dtype=INDEX)
        return Labels(rows, rows[:-1], table.ids), table.keys
    labels = table.labels.get(name) or Labels.blank(len(table))
    names = labels.names.tolist()
    return labels, keys_of(names if name.endswith("_id") else map(str.casefold, names))


class LabelField(Struct, tag="labels"):
    """A category or a list. Values are numbered from the most shown."""

    name: str
    index: KeyIndex
    values: Strings
    is_list: bool

    @staticmethod
    def fit(table: Table, name: str, shown: np.ndarray, least_rows: int) -> LabelField:
        labels, keys = labels_of(table, name)
        index, numbers = KeyIndex.empty().extended(keys)
        weights, codes = shown[owners_of(labels.offsets)], numbers[labels.codes] + 1
        times, rows = (np.bincount(codes, by, len(index) + 1)[1:] for by in (weights, weights > 0))
        order = np.lexsort((index.keys, -times))
        order = order[rows[order] >= least_rows]
        spelt = np.zeros(len(index) + 1, int)
        spelt[numbers] = np.arange(len(numbers))
        is_list = bool(lengths_of(labels.offsets).max(initial=0) > 1)
        return LabelField(
            name, KeyIndex.from_keys(index.keys[order]), labels.names.take(spelt[order]), is_list
        )

    @property
    def width(self) -> int:
        return len(self.index)

    def describe(self, column: int) -> str:
        return f"{self.name} = {self.values[column]}"

    def encode(self, table: Table) -> tuple[Sparse, np.ndarray]:
        labels, keys = labels_of(table, self.name)
        lengths = lengths_of(labels.offsets)
        values = np.repeat(1 / np.sqrt(np.maximum(lengths, 1, dtype=np.float32)), lengths)
        matrix = Sparse(labels.offsets, labels.codes, values).renumbered(self.index.find(keys))
        first = np.append(matrix.columns, 0)[matrix.offsets[:-1]]
        return matrix, np.where((lengths_of(matrix.offsets) > 0) & (first < TREE_CATEGORIES), first, np.nan)


class NumberField(Struct, tag="number"):
    """Columns: one for each quantile bin, one for a missing value, and the value's rank from -1 to 1."""

    name: str
    edges: np.ndarray
    quantiles: np.ndarray

    @staticmethod
    def fit(table: Table, name: str, shown: np.ndarray) -> NumberField:
        values = table.numbers[name][shown > 0]
        values = values[~np.isnan(values)]
        quantiles = np.quantile(
            values if len(values) else [0.0], np.linspace(0, 1, 4 * BINS + 1), method="lower"
        )
        return NumberField(name, np.setdiff1d(quantiles[::4], quantiles[-1:]), np.unique(quantiles))

    @property
    def width(self) -> int:
        return len(self.edges) + 3 if len(self.edges) else 0

    def describe(self, column: int) -> str:
        if column > len(self.edges):
            return self.name + (" is missing" if column == len(self.edges) + 1 else "")
        low = f"{self.edges[column - 1]:g} < " if column else ""
        return low + self.name + (f" <= {self.edges[column]:g}" if column < len(self.edges) else "")

    def encode(self, table: Table) -> tuple[Sparse, np.ndarray]:
        values = table.numbers.get(self.name, np.full(len(table), np.nan))
        missing = np.isnan(values)
        rank = np.interp(values, self.quantiles, np.linspace(-1, 1, len(self.quantiles)))
        columns, weights = (
            np.full((len(table), 2), self.width - 1, INDEX),
            np.ones((len(table), 2), np.float32),
        )
        columns[:, 0] = np.where(missing, self.width - 2, np.searchsorted(self.edges, values))
        weights[:, 1] = np.where(missing, 0, rank)
        offsets = np.arange(0, 2 * len(table) + 1, 2, dtype=INDEX)
        return Sparse(offsets, columns.ravel(), weights.ravel()), np.clip(values, -1e38, 1e38)


Field = LabelField | NumberField

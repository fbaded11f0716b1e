"""Encodes one column of a table as sparse columns for the linear model, and as one raw column for trees."""

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, KeyIndex, keys_of
from adrank.core.ragged import INDEX, Sparse, lengths_of, owners_of
from adrank.core.table import Labels, Strings, Table

ID = "id"
BINS = 8
# A number's rank is interpolated between this many quantiles in each bin.
_QUANTILES_PER_BIN = 4
# Trees tell only this many of the most shown values apart.
TREE_CATEGORIES = 200
# Raw values must fit in a float32.
_MAX_RAW_VALUE = 1e38


def labels_of(table: Table, name: str) -> tuple[Labels, np.ndarray]:
    """Returns a column and the key of each of its distinct values. Letter case matters only in ids."""
    if name == ID:
        offsets = np.arange(len(table) + 1, dtype=INDEX)
        return Labels(offsets=offsets, codes=offsets[:-1], names=table.ids), table.keys
    labels = table.labels.get(name) or Labels.blank(len(table))
    names = labels.names.tolist()
    return labels, keys_of(names if name.endswith("_id") else map(str.casefold, names))


def first_keys(table: Table, name: str) -> np.ndarray:
    """Returns the key of each row's first value in a column, or 0."""
    labels, keys = labels_of(table, name)
    is_filled = labels.offsets[1:] > labels.offsets[:-1]
    return np.append(keys[labels.codes], KEY(0))[labels.offsets[:-1]] * is_filled


class LabelField(Struct, tag="labels"):
    """Encodes a category or a list, with a column for each value. The most shown value comes first."""

    name: str
    index: KeyIndex
    values: Strings
    is_list: bool

    @staticmethod
    def fit(table: Table, name: str, shown: np.ndarray, least_rows: int) -> LabelField:
        """Keeps the values that at least `least_rows` shown rows have. `shown` counts each row's showings."""
        labels, keys = labels_of(table, name)
        # Spellings that differ only in letter case are one value.
        index, value_of_spelling = KeyIndex.empty().extended(keys)
        item_showings = shown[owners_of(labels.offsets)]
        item_values = value_of_spelling[labels.codes]
        showings = _sum_by_value(item_values, item_showings, len(index))
        row_counts = _sum_by_value(item_values, item_showings > 0, len(index))
        order = np.lexsort((index.keys, -showings))
        order = order[row_counts[order] >= least_rows]
        # The last entry takes the blank spelling, whose value is -1.
        spelling_of_value = np.zeros(len(index) + 1, int)
        spelling_of_value[value_of_spelling] = np.arange(len(value_of_spelling))
        return LabelField(
            name=name,
            index=KeyIndex.from_keys(index.keys[order]),
            values=labels.names.take(spelling_of_value[order]),
            is_list=bool(lengths_of(labels.offsets).max(initial=0) > 1),
        )

    @property
    def width(self) -> int:
        return len(self.index)

    def describe(self, column: int) -> str:
        return f"{self.name} = {self.values[column]}"

    def value_keys(self, table: Table) -> np.ndarray:
        """Returns a key for each row's first value, known or not. A blank is a value too."""
        return first_keys(table, self.name) | KEY(1)

    def encode(self, table: Table) -> tuple[Sparse, np.ndarray]:
        """Returns the sparse columns, and for trees each row's first known value, or NaN."""
        labels, keys = labels_of(table, self.name)
        lengths = lengths_of(labels.offsets)
        # A row has a norm of 1, however long its list is.
        weights = np.repeat(1 / np.sqrt(np.maximum(lengths, 1, dtype=np.float32)), lengths)
        by_spelling = Sparse(offsets=labels.offsets, columns=labels.codes, values=weights)
        matrix = by_spelling.renumbered(self.index.find(keys))
        first_value = np.append(matrix.columns, 0)[matrix.offsets[:-1]]
        has_value = lengths_of(matrix.offsets) > 0
        return matrix, np.where(has_value & (first_value < TREE_CATEGORIES), first_value, np.nan)


def _sum_by_value(values: np.ndarray, weights: np.ndarray, value_count: int) -> np.ndarray:
    """Sums the weights of each value, and ignores those of -1, which stands for a blank."""
    return np.bincount(values + 1, weights=weights, minlength=value_count + 1)[1:]


class NumberField(Struct, tag="number"):
    """Encodes a number, with a column for each quantile bin, one for a missing value, and one for its rank.

    The rank runs from -1 to 1.
    """

    name: str
    edges: np.ndarray
    quantiles: np.ndarray

    @staticmethod
    def fit(table: Table, name: str, shown: np.ndarray) -> NumberField:
        """Takes the bins from the rows that were shown."""
        values = table.numbers[name][shown > 0]
        values = values[~np.isnan(values)]
        levels = np.linspace(0, 1, _QUANTILES_PER_BIN * BINS + 1)
        quantiles = np.quantile(values if len(values) else [0.0], levels, method="lower")
        # An edge at the maximum would leave the last bin empty.
        edges = np.setdiff1d(quantiles[::_QUANTILES_PER_BIN], quantiles[-1:])
        return NumberField(name=name, edges=edges, quantiles=np.unique(quantiles))

    @property
    def width(self) -> int:
        """Counts the columns. A constant number has none."""
        if not len(self.edges):
            return 0
        bins = len(self.edges) + 1
        return bins + 2

    def describe(self, column: int) -> str:
        last_bin = len(self.edges)
        if column == last_bin + 1:
            return f"{self.name} is missing"
        if column > last_bin:
            return self.name
        lower_bound = f"{self.edges[column - 1]:g} < " if column else ""
        upper_bound = f" <= {self.edges[column]:g}" if column < last_bin else ""
        return lower_bound + self.name + upper_bound

    def value_keys(self, table: Table) -> np.ndarray:
        """Returns a key for each row's bin. A missing number has one too."""
        values = table.numbers.get(self.name, np.full(len(table), np.nan))
        return np.where(np.isnan(values), 1, np.searchsorted(self.edges, values) + 2).astype(KEY)

    def encode(self, table: Table) -> tuple[Sparse, np.ndarray]:
        """Returns the sparse columns, where each row has its bin and its rank, and for trees the values."""
        values = table.numbers.get(self.name, np.full(len(table), np.nan))
        missing = np.isnan(values)
        rank = np.interp(values, self.quantiles, np.linspace(-1, 1, len(self.quantiles)))
        missing_column = self.width - 2
        rank_column = self.width - 1
        columns = np.full((len(table), 2), rank_column, INDEX)
        columns[:, 0] = np.where(missing, missing_column, np.searchsorted(self.edges, values))
        weights = np.ones((len(table), 2), np.float32)
        weights[:, 1] = np.where(missing, 0, rank)
        offsets = np.arange(0, 2 * len(table) + 1, 2, dtype=INDEX)
        matrix = Sparse(offsets=offsets, columns=columns.ravel(), values=weights.ravel())
        return matrix, np.clip(values, -_MAX_RAW_VALUE, _MAX_RAW_VALUE)


Field = LabelField | NumberField

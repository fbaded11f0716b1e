"""Click statistics of combinations of columns, such as device x site x ad, that training found to matter.

A cell is one set of values of a combination. Each row gets its cell's odds of a click against the expected
odds, and its cell's share of all impressions.
"""

import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.keys import KEY, KeyIndex, mix_two, number_of
from adrank.core.packed import Packed, pack
from adrank.core.prefetch import prefetch
from adrank.core.ragged import INDEX, offsets_of
from adrank.features.encoded import EncodedTables
from adrank.features.exposure import Exposure, padded
from adrank.features.group import FeatureGroup, FeatureKind

# A cell's odds are shrunk as if it had this many more of the rarer outcome, at the expected rate.
PRIOR = 0.5
SHARE_SCALE = 100_000
# This stands for a side's id, where any other number is one of its fields.
SIDE_ID = -1
_CLICKS, _EXPECTED, _IMPRESSIONS = range(3)
# Less is what rounding leaves of a cell whose rows were all taken out again.
_MIN_IMPRESSIONS = 0.01


# Offsets by combination, into the numbers of their ingredients.
_Members = tuple[np.ndarray, np.ndarray]


class Ingredient(NamedTuple):
    """A column whose values can be combined."""

    side: str
    field: int
    name: str


def ingredient_keys(ingredients: list[Ingredient], batch: Batch, tables: EncodedTables) -> np.ndarray:
    """Returns the key of each ingredient's value in each row."""
    keys = np.empty((len(ingredients), batch.rows), KEY)
    for row, (side, field, _) in zip(keys, ingredients, strict=True):
        table = getattr(tables, side)
        row[:] = (table.keys if field == SIDE_ID else table.values[:, field])[batch.rows_in(side)]
    return keys


class _Counts(NamedTuple):
    members: _Members
    lookup: tuple[np.ndarray, np.ndarray]
    counts: np.ndarray
    totals: np.ndarray


class Combinations(FeatureGroup, tag="combinations"):
    ingredients: list[Ingredient]
    members: _Members
    index: KeyIndex
    counts: np.ndarray  # float32 (cells, 3): clicks, expected clicks, impressions
    totals: np.ndarray  # the same over all rows

    @staticmethod
    def empty(combinations: list[list[Ingredient]]) -> Combinations:
        ingredients = sorted({ingredient for combination in combinations for ingredient in combination})
        columns: dict[str, FeatureKind] = {}
        for combination in combinations:
            name = " x ".join(ingredient.name for ingredient in combination)
            # A column's own name may hold an x, and each combination needs columns of its own.
            while f"odds of {name}" in columns:
                name += "'"
            columns[f"odds of {name}"] = "rate"
            columns[f"share of {name}"] = "number"
        numbers = [
            ingredients.index(ingredient) for combination in combinations for ingredient in combination
        ]
        members = (offsets_of(list(map(len, combinations))), np.array(numbers, INDEX))
        return Combinations(
            ingredients=ingredients,
            members=members,
            index=KeyIndex.empty(),
            counts=np.zeros((0, 3), np.float32),
            totals=np.zeros(3),
            title="combinations",
            columns=columns,
        )

    @cached_property
    def _packed(self) -> Packed[_Counts]:
        return pack(_Counts(self.members, self.index.arrays, self.counts, self.totals))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        _write_odds(self._packed, ingredient_keys(self.ingredients, batch, tables), out)

    def with_rows(self, batch: Batch, tables: EncodedTables, exposure: Exposure, sign: int = 1) -> Self:
        """Returns the group after these rows are counted, or with a `sign` of -1 taken out again.

        This takes the place of `counted`. It is given the log's weighted sample, because a long log
        keeps no other row's context.
        """
        if not batch.rows:
            return self
        keys = _cell_keys(self.members, ingredient_keys(self.ingredients, batch, tables)).ravel()
        index, cells = self.index.extended(keys) if sign > 0 else (self.index, self.index.find(keys))
        # A small site's own rate would carry a row's label to the other rows of its cell.
        amounts = sign * np.column_stack([batch.clicks, exposure.expected_anywhere(batch), batch.weight])
        counts = padded(self.counts, len(index))
        _add(cells.reshape(-1, batch.rows), amounts, counts)
        return replace(self, index=index, counts=counts, totals=self.totals + amounts.sum(axis=0))


@kernel
def _cell_keys(members: _Members, values: np.ndarray) -> np.ndarray:
    offsets, ingredients = members
    keys = np.empty((len(offsets) - 1, values.shape[1]), KEY)
    for combination in range(len(keys)):
        for row in range(values.shape[1]):
            keys[combination, row] = combination + 1
        for ingredient in ingredients[offsets[combination] : offsets[combination + 1]]:
            for row in range(values.shape[1]):
                keys[combination, row] = mix_two(keys[combination, row], values[ingredient, row])
    return keys


@kernel
def _add(cells: np.ndarray, amounts: np.ndarray, counts: np.ndarray) -> None:
    # The new counts are summed apart, because float32 loses small steps on a large total.
    new = np.zeros(counts.shape)
    for combination in range(len(cells)):
        for row in range(len(amounts)):
            if cells[combination, row] >= 0:
                for column in range(3):
                    new[cells[combination, row], column] += amounts[row, column]
    for cell in range(len(counts)):
        for column in range(3):
            counts[cell, column] += new[cell, column]


@kernel
def _write_odds(packed: Packed[_Counts], values: np.ndarray, out: np.ndarray) -> None:
    members, index, counts, totals = packed.value
    known, slots = index
    mask = np.uint64(len(slots) - 1)
    keys = _cell_keys(members, values)
    last = keys.shape[1] - 1
    rate = (totals[_CLICKS] + 0.5) / (totals[_IMPRESSIONS] + 1)
    prior_clicks = PRIOR / (1 - rate)
    prior_skips = PRIOR / rate
    for combination in range(len(keys)):
        for row in range(keys.shape[1]):
            # A lookup is three steps through memory, so each is asked for some rows ahead.
            prefetch(slots, keys[combination, min(row + 16, last)] & mask)
            coming = slots[keys[combination, min(row + 8, last)] & mask]
            prefetch(known, coming)
            prefetch(counts, 3 * coming)
            cell = signed(number_of(index, keys[combination, row]))
            if cell >= 0 and counts[cell, _IMPRESSIONS] > _MIN_IMPRESSIONS:
                clicks = max(counts[cell, _CLICKS], 0)
                impressions = counts[cell, _IMPRESSIONS]
                expected = min(max(counts[cell, _EXPECTED], 0), impressions)
                more_clicks = (clicks + prior_clicks) / (expected + prior_clicks)
                skips = max(impressions - clicks, 0)
                more_skips = (skips + prior_skips) / (impressions - expected + prior_skips)
                share = impressions / totals[_IMPRESSIONS]
                out[2 * combination, row] = math.log(more_clicks / more_skips)
                out[2 * combination + 1, row] = math.log1p(SHARE_SCALE * share) / 4

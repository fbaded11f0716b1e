"""Runs of unequal length, as offsets into flat arrays. Run r is `values[offsets[r] : offsets[r + 1]]`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adrank.core.errors import InputError
from adrank.core.kernels import kernel, leaf, signed

# Unsigned, so that kernels index without a check for negative values.
INDEX = np.uint32


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Returns where each run starts, and where the last one ends."""
    if len(lengths) == 1:
        return np.array([0, lengths[0]], INDEX)
    ends = np.cumsum(lengths, dtype=np.int64)
    if len(ends) and ends[-1] >= 2**32:
        raise InputError(f"One column holds {ends[-1]:,} values or bytes; the limit is 2^32. Use less data.")
    offsets = np.zeros(len(ends) + 1, INDEX)
    offsets[1:] = ends
    return offsets


def lengths_of(offsets: np.ndarray) -> np.ndarray:
    return (offsets[1:] - offsets[:-1]).astype(np.int64)


def owners_of(offsets: np.ndarray) -> np.ndarray:
    """Returns, for each value, the run that it belongs to."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=INDEX), lengths_of(offsets))


def stacked_offsets(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Returns the offsets of the runs of `upper` followed by those of `lower`."""
    return np.concatenate([upper[:-1], lower + upper[-1]])


def run_sums(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(owners_of(offsets), values, len(offsets) - 1)


def take_runs(offsets: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the offsets of the chosen runs laid end to end, and where each of their values came from."""
    starts = offsets[runs]
    taken = offsets_of(offsets[1:][runs] - starts)
    return taken, _count_from(starts, taken)


@kernel
def _count_from(starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    sources = np.empty(offsets[-1], np.int64)
    for run in range(len(starts)):
        shift = signed(starts[run]) - signed(offsets[run])
        for i in range(offsets[run], offsets[run + 1]):
            sources[i] = signed(i) + shift
    return sources


@kernel
def group_by(owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the offsets of each owner's run and the order that makes them, by a stable counting sort."""
    offsets = np.zeros(count + 1, np.uint32)
    for owner in owners:
        offsets[owner + 1] += 1
    for owner in range(count):
        offsets[owner + 1] += offsets[owner]
    next_free = offsets.copy()
    order = np.empty(len(owners), np.int64)
    for i in range(len(owners)):
        order[next_free[owners[i]]] = i
        next_free[owners[i]] += 1
    return offsets, order


@kernel
def sort_start(values: np.ndarray, count: int) -> None:
    """Sorts `values[:count]`. Shell sort is quick on short runs, and compiles far sooner than `np.sort`."""
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            value = values[i]
            hole = i
            while hole >= gap and values[hole - gap] > value:
                values[hole] = values[hole - gap]
                hole -= gap
            values[hole] = value
        gap //= 3


@leaf
def place_in(ordered: np.ndarray, value: int | np.integer) -> int:
    """Returns where a sorted array has `value`, or -1."""
    low = 0
    high = len(ordered)
    while low < high:
        middle = (low + high) >> 1
        if ordered[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low if low < len(ordered) and ordered[low] == value else -1


class Sparse(NamedTuple):
    """Holds a matrix as compressed sparse rows."""

    offsets: np.ndarray  # uint32 (rows + 1)
    columns: np.ndarray  # uint32
    values: np.ndarray  # float32

    @staticmethod
    def empty(rows: int) -> Sparse:
        return Sparse(np.zeros(rows + 1, INDEX), np.empty(0, INDEX), np.empty(0, np.float32))

    @staticmethod
    def one_each(columns: np.ndarray, value: float = 1.0) -> Sparse:
        """Returns a matrix with a single value in each row, in that row's column."""
        rows = len(columns)
        return Sparse(
            offsets=np.arange(rows + 1, dtype=INDEX),
            columns=columns.astype(INDEX),
            values=np.full(rows, value, np.float32),
        )

    @staticmethod
    def side_by_side(parts: Sequence[tuple[Sparse, int]], rows: int) -> Sparse:
        """Joins (matrix, first column) pairs that have the same rows."""
        parts = [(part, first) for part, first in parts if len(part.columns)]
        offsets = np.zeros(rows + 1, INDEX)
        for part, _ in parts:
            offsets += part.offsets
        joined = Sparse(offsets, np.empty(offsets[-1], INDEX), np.empty(offsets[-1], np.float32))
        next_free = offsets.copy()
        for part, first in parts:
            _append(part, first, next_free, joined)
        return joined

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: np.ndarray) -> Sparse:
        offsets, sources = take_runs(self.offsets, rows)
        return Sparse(offsets, self.columns[sources], self.values[sources])

    def head(self, rows: int) -> Sparse:
        end = self.offsets[rows]
        return Sparse(self.offsets[: rows + 1], self.columns[:end], self.values[:end])

    def stacked(self, lower: Sparse) -> Sparse:
        offsets = stacked_offsets(self.offsets, lower.offsets)
        return Sparse(offsets, np.append(self.columns, lower.columns), np.append(self.values, lower.values))

    def renumbered(self, numbers: np.ndarray, max_per_row: int = 2**32) -> Sparse:
        """Moves column c to `numbers[c]`, or drops it if that is -1. A row keeps its first `max_per_row`."""
        return _renumbered(self, numbers, max_per_row)

    def transposed(self, width: int) -> Sparse:
        offsets, order = group_by(self.columns, width)
        return Sparse(offsets, owners_of(self.offsets)[order], self.values[order])


@kernel
def _renumbered(matrix: Sparse, numbers: np.ndarray, max_per_row: int) -> Sparse:
    offsets = matrix.offsets.copy()
    columns = matrix.columns.copy()
    values = matrix.values.copy()
    kept = 0
    for row in range(len(offsets) - 1):
        limit = kept + max_per_row
        for i in range(matrix.offsets[row], matrix.offsets[row + 1]):
            number = numbers[matrix.columns[i]]
            if number >= 0 and kept < limit:
                columns[kept] = number
                values[kept] = matrix.values[i]
                kept += 1
        offsets[row + 1] = kept
    return Sparse(offsets, columns[:kept], values[:kept])


@kernel
def _append(part: Sparse, first: int, next_free: np.ndarray, joined: Sparse) -> None:
    for row in range(len(part.offsets) - 1):
        target = next_free[row]
        for i in range(part.offsets[row], part.offsets[row + 1]):
            joined.columns[target] = part.columns[i] + first
            joined.values[target] = part.values[i]
            target += np.uint32(1)
        next_free[row] = target

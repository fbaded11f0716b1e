"""Finds the combinations of categorical columns that predict a label, greedily and by their gain.

It boosts with lookup tables. A cell is one set of values of a combination. A table gives each row a Newton
step from the other rows of its cell, and a step for how many those are. The table that gains most is taken,
and each combination that extends it by a column becomes a candidate, as in CatBoost. No row's step from its
cell sees a label of its own block. Gains are in log likelihood.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import table_size
from adrank.core.threads import thread_map
from adrank.metrics.clicks import sigmoid

MAX_SIZE = 5
MAX_STEPS = 96
LEARNING_RATE = 0.3
# Only this many columns, the most telling by themselves, are combined.
MAX_COMBINED_COLUMNS = 48
# Gains mostly fall from step to step, so only the best few candidates are scored again.
RESCORED = 8
CELL_PENALTY = 1.0
MAX_CELL_STEP = 3.0
# Cells are classed by the power of two of their number of rows.
SIZE_CLASSES = 12
SIZE_PENALTY = 3.0
_GRADIENT, _HESSIAN, _WEIGHT = range(3)

type Combination = frozenset[int]


class CodedRows(NamedTuple):
    """Labelled rows of categories, in blocks."""

    codes: np.ndarray  # int32 (columns, rows): each value's number from 0
    label: np.ndarray
    weight: np.ndarray
    start: np.ndarray  # log-odds before any column is known
    block_offsets: np.ndarray  # int64
    in_time: bool  # whether a block sees only the earlier ones, or all others


@dataclass
class _Candidate:
    parent: Combination
    column: int
    gain: float = 0.0
    scored_at: int = 0  # the step whose residuals gave that gain

    @property
    def combination(self) -> Combination:
        return self.parent | {self.column}


class TableBooster:
    """Holds the log-odds that the tables so far give, and the candidates for the next one."""

    def __init__(self, rows: CodedRows) -> None:
        self.rows = rows
        self.logits = rows.start.copy()
        self.taken: list[Combination] = []
        self._step = 0
        self._candidates: dict[Combination, _Candidate] = {}
        self._cells: dict[Combination, np.ndarray] = {frozenset(): np.zeros(len(rows.label), np.int32)}
        self._cells |= {frozenset([column]): codes for column, codes in enumerate(rows.codes)}
        self._amounts = self._first_amounts = self._residuals()

    def find_combinations(self, max_count: int, min_gain: float) -> list[Combination]:
        """Returns the combinations that gain `min_gain`, in the order found. Single columns come first."""
        columns = list(range(len(self.rows.codes)))
        self.offer([_Candidate(frozenset(), column) for column in columns])
        columns.sort(key=lambda column: -self._candidates[frozenset([column])].gain)
        columns = columns[:MAX_COMBINED_COLUMNS]
        # Otherwise a pair would be taken for what one of its columns says alone.
        self.boost(min(len(columns), MAX_STEPS // 3), max_count // 2, min_gain, extend_by=[])
        self.offer([_Candidate(frozenset([left]), right) for left, right in combinations(columns, 2)])
        self.boost(MAX_STEPS, max_count, min_gain, extend_by=columns)
        return self.taken

    def strongest_others(self, count: int, min_gain: float) -> list[Combination]:
        """Returns the columns and the pairs that were not taken, but that gain most by themselves."""
        others = [
            candidate
            for combination, candidate in self._candidates.items()
            if len(combination) <= 2 and combination not in self.taken
        ]
        gains = thread_map(lambda other: self._table(other, self._first_amounts)[0], others)
        best_first = np.argsort(-np.array(gains), kind="stable")[:count]
        return [others[place].combination for place in best_first if gains[place] >= min_gain]

    def gains_after(self, known: range, others: range, min_gain: float) -> list[float]:
        """Returns what each of the `others` columns gains, once the `known` ones have given what they can."""
        self.offer([_Candidate(frozenset(), column) for column in known])
        self.boost(MAX_STEPS, len(known) + 1, min_gain, extend_by=[])
        return [self._table(_Candidate(frozenset(), column), self._amounts)[0] for column in others]

    def cell_count(self, combination: Combination) -> int:
        cells = self._cells[frozenset()]
        for column in combination:
            cells = _pair_cells(cells, self.rows.codes[column])
        return int(cells.max()) + 1

    def offer(self, candidates: list[_Candidate]) -> None:
        new = [candidate for candidate in candidates if candidate.combination not in self._candidates]
        self._candidates |= {candidate.combination: candidate for candidate in new}
        self._score(new)

    def boost(self, steps: int, max_count: int, min_gain: float, extend_by: list[int]) -> None:
        for _ in range(steps if self._candidates else 0):
            best = self._best()
            if best.gain < min_gain or len(self.taken) >= max_count:
                return
            self.logits += LEARNING_RATE * self._table(best, self._amounts)[1]
            self._amounts = self._residuals()
            self._step += 1
            combination = best.combination
            if combination not in self.taken:
                self.taken.append(combination)
                self._cells[combination] = self._cells_of(best)
            if len(combination) < MAX_SIZE:
                self.offer([_Candidate(combination, column) for column in extend_by])

    def _best(self) -> _Candidate:
        while True:
            best = sorted(self._candidates.values(), key=lambda candidate: -candidate.gain)[:RESCORED]
            if best[0].scored_at == self._step:
                return best[0]
            self._score([candidate for candidate in best if candidate.scored_at < self._step])

    def _score(self, candidates: list[_Candidate]) -> None:
        gains = thread_map(lambda candidate: self._table(candidate, self._amounts)[0], candidates)
        for candidate, gain in zip(candidates, gains, strict=True):
            candidate.gain = gain
            candidate.scored_at = self._step

    def _residuals(self) -> np.ndarray:
        ctr = sigmoid(self.logits)
        weight = self.rows.weight
        columns = [weight * (self.rows.label - ctr), weight * ctr * (1 - ctr), weight]
        return np.column_stack(columns).astype(np.float32)

    def _cells_of(self, candidate: _Candidate) -> np.ndarray:
        return _pair_cells(self._cells[candidate.parent], self.rows.codes[candidate.column])

    def _table(self, candidate: _Candidate, amounts: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns a table's gain, and its step for each row."""
        cells = self._cells_of(candidate)
        steps, sizes = _from_other_rows(cells, amounts, self.rows.block_offsets, self.rows.in_time)
        return _fit_steps(steps, sizes, amounts), steps


@kernel
def _pair_cells(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Numbers the distinct pairs of two columns' codes from 0."""
    left_count = right_count = 0
    for row in range(len(left)):
        left_count = max(left_count, left[row] + 1)
        right_count = max(right_count, right[row] + 1)
    size = table_size(min(left_count * right_count, len(left)))
    has_room_for_all = left_count * right_count <= size
    cells = np.empty(len(left), np.int32)
    cell_in_slot = np.full(size, -1, np.int32)
    pairs = np.empty(len(left), np.int64)
    count = 0
    for row in range(len(left)):
        pair = left[row] * right_count + right[row]
        slot = pair if has_room_for_all else pair * 0x9E3779B97F4A7C1 >> 24 & size - 1
        while cell_in_slot[slot] >= 0 and pairs[cell_in_slot[slot]] != pair:
            slot = (slot + 1) & size - 1
        if cell_in_slot[slot] < 0:
            cell_in_slot[slot] = count
            pairs[count] = pair
            count += 1
        cells[row] = cell_in_slot[slot]
    return cells


@kernel
def _from_other_rows(
    cells: np.ndarray, amounts: np.ndarray, block_offsets: np.ndarray, in_time: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's Newton step from the rows of its cell that it may see, and their size class."""
    count = 0
    for cell in cells:
        count = max(count, cell + 1)
    sums = np.zeros((count, 3), np.float32)
    if not in_time:
        _add_rows(sums, cells, amounts, 0, len(cells), 1)
    steps = np.empty(len(cells), np.float32)
    sizes = np.empty(len(cells), np.uint8)
    for block in range(len(block_offsets) - 1):
        start = block_offsets[block]
        stop = block_offsets[block + 1]
        if not in_time:
            _add_rows(sums, cells, amounts, start, stop, -1)
        for row in range(start, stop):
            cell = cells[row]
            steps[row] = sums[cell, _GRADIENT] / (max(sums[cell, _HESSIAN], 0) + CELL_PENALTY)
            # A float's exponent is the power of two.
            exponent = signed(np.float32(max(sums[cell, _WEIGHT], 0) + 1.5).view(np.int32)) >> 23
            sizes[row] = min(exponent - 127, SIZE_CLASSES - 1)
        _add_rows(sums, cells, amounts, start, stop, 1)
    return steps, sizes


@leaf
def _add_rows(
    sums: np.ndarray, cells: np.ndarray, amounts: np.ndarray, start: int, stop: int, sign: int
) -> None:
    for row in range(start, stop):
        for column in range(3):
            sums[cells[row], column] += np.float32(sign) * amounts[row, column]


@kernel
def _fit_steps(steps: np.ndarray, sizes: np.ndarray, amounts: np.ndarray) -> float:
    """Scales the steps to fit best, adds one for each size class, and returns the gain."""
    gradients = np.zeros(SIZE_CLASSES)
    hessians = np.zeros(SIZE_CLASSES)
    for row in range(len(steps)):
        gradients[sizes[row]] += amounts[row, _GRADIENT]
        hessians[sizes[row]] += amounts[row, _HESSIAN]
    level = gradients.sum() / (hessians.sum() + 1e-9)
    # By chance alone, a gradient's square is about its Hessian.
    size_gain = (((gradients - level * hessians) ** 2 - hessians) / (hessians + SIZE_PENALTY)).sum() / 2
    by_size = gradients / (hessians + SIZE_PENALTY) if size_gain > 1 else np.full(SIZE_CLASSES, level)

    slope = curvature = 0.0
    for row in range(len(steps)):
        slope += steps[row] * amounts[row, _GRADIENT]
        curvature += steps[row] ** 2 * amounts[row, _HESSIAN]
    scale = max(slope, 0) / (curvature + 1e-9)
    for row in range(len(steps)):
        steps[row] = min(max(scale * steps[row], -MAX_CELL_STEP), MAX_CELL_STEP) + by_size[sizes[row]]
    return scale * slope / 2 + max(size_gain, 0)

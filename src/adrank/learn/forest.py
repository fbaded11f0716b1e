"""Evaluates boosted trees without the library that grew them.

Each split that a row leaves by the right rules out the leaves on its left, and the row's leaf is the first
one that remains (QuickScorer). That is a comparison and a mask for each split, over a column of rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, Sparse, offsets_of, stacked_offsets

trailing_zeros: Any = numbers.trailing_zeros

LEAVES = 32
CATEGORIES = 256
BLOCK = 512
MISSING_LEFT, MISSING_RIGHT, BY_CATEGORY = range(3)
_COLUMN, _RULE, _RIGHT_LEAVES = range(3)
_LANES = 32
_ALL_LEAVES = 2**LEAVES - 1
_NO_LEAVES = np.empty((0, 0), np.int64)


class Forest(NamedTuple):
    offsets: np.ndarray  # uint32 (trees + 1), into splits
    splits: np.ndarray  # uint32 (splits, 3): column, rule, the leaves that remain on going right
    thresholds: np.ndarray  # float32; of a split by category, its row in `goes_right`
    goes_right: np.ndarray  # uint8 (splits by category, CATEGORIES)
    leaves: np.ndarray  # float64 (trees, LEAVES)

    def followed_by(self, later: Forest) -> Forest:
        """Returns a forest whose value is the sum of both. The later one must not split by category."""
        return Forest(
            offsets=stacked_offsets(self.offsets, later.offsets),
            splits=np.vstack([self.splits, later.splits]),
            thresholds=np.append(self.thresholds, later.thresholds),
            goes_right=self.goes_right,
            leaves=np.vstack([self.leaves, later.leaves]),
        )

    def rescaled(self, slope: float, intercept: float) -> Forest:
        """Returns a forest whose value is slope x this one's + intercept."""
        leaves = slope * self.leaves
        leaves[0] += intercept
        return self._replace(leaves=leaves)


class Trees(NamedTuple):
    forest: Forest
    credit: Sparse  # for each leaf, how the columns on its path moved the value

    @staticmethod
    def from_lightgbm(dump: dict[str, Any]) -> Trees:
        reader = _DumpReader(len(dump["tree_info"]))
        roots = (info["tree_structure"] for info in dump["tree_info"])
        split_counts = [reader.walk(root, tree, 0, []) - 1 for tree, root in enumerate(roots)]
        exact = np.clip(reader.thresholds, -3e38, 3e38)
        rounded = exact.astype(np.float32)
        forest = Forest(
            offsets=offsets_of(split_counts),
            splits=np.array(reader.splits, INDEX).reshape(-1, 3),
            thresholds=np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
            goes_right=np.array(reader.goes_right, np.uint8).reshape(-1, CATEGORIES),
            leaves=reader.leaves,
        )
        columns, changes = np.array([step for path in reader.paths for step in path]).reshape(-1, 2).T
        offsets = offsets_of(list(map(len, reader.paths)))
        return Trees(forest, Sparse(offsets, columns.astype(INDEX), changes.astype(np.float32)))

    def predict(self, columns: np.ndarray) -> np.ndarray:
        """`columns` is float32 (columns, rows)."""
        return _predict(*self.forest, columns, _NO_LEAVES)

    def contributions(self, columns: np.ndarray) -> np.ndarray:
        """Returns what each column added to each row's value, in the shape of `columns`."""
        reached = np.empty((len(self.forest.leaves), columns.shape[1]), np.int64)
        _predict(*self.forest, columns, reached)
        paths = (self.credit.take(leaves + LEAVES * np.arange(len(leaves))) for leaves in reached.T)
        return np.array([np.bincount(path.columns, path.values, len(columns)) for path in paths]).T


class _DumpReader:
    """Collects the splits and leaves of LightGBM's trees."""

    def __init__(self, tree_count: int) -> None:
        self.splits: list[tuple[int, int, int]] = []
        self.thresholds: list[float] = []
        self.goes_right: list[np.ndarray] = []
        self.leaves = np.zeros((tree_count, LEAVES))
        self.paths: list[list[tuple[int, float]]] = [[] for _ in range(self.leaves.size)]

    def walk(self, node: dict[str, Any], tree: int, first_leaf: int, path: list[tuple[int, float]]) -> int:
        """Numbers the node's leaves from `first_leaf`, and returns the next free number."""
        if "leaf_value" in node:
            self.leaves[tree, first_leaf] = node["leaf_value"]
            self.paths[tree * LEAVES + first_leaf] = path
            return first_leaf + 1
        column = node["split_feature"]

        def walk_child(child: dict[str, Any], leaf: int) -> int:
            change = child.get("leaf_value", child.get("internal_value")) - node["internal_value"]
            return self.walk(child, tree, leaf, [*path, (column, change)])

        first_right_leaf = walk_child(node["left_child"], first_leaf)
        next_leaf = walk_child(node["right_child"], first_right_leaf)
        rule, threshold = self._rule(node)
        left_leaves = 2**first_right_leaf - 2**first_leaf
        self.splits.append((column, rule, _ALL_LEAVES - left_leaves))
        self.thresholds.append(threshold)
        return next_leaf

    def _rule(self, node: dict[str, Any]) -> tuple[int, float]:
        threshold = node["threshold"]
        if node["decision_type"] == "==":
            self.goes_right.append(~np.isin(np.arange(CATEGORIES), list(map(int, threshold.split("||")))))
            return BY_CATEGORY, len(self.goes_right) - 1
        # Where training saw no missing value, LightGBM reads one as 0.
        missing_goes_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        return MISSING_LEFT if missing_goes_left else MISSING_RIGHT, threshold


@kernel
def forest_values(forest: Forest, columns: np.ndarray) -> np.ndarray:
    """This is `Trees.predict` for other kernels."""
    offsets, splits, thresholds, goes_right, leaves = forest
    return _predict(offsets, splits, thresholds, goes_right, leaves, columns, np.empty((0, 0), np.int64))


@kernel
def _predict(
    offsets: np.ndarray,
    splits: np.ndarray,
    thresholds: np.ndarray,
    goes_right: np.ndarray,
    leaves: np.ndarray,
    columns: np.ndarray,
    reached: np.ndarray,
) -> np.ndarray:
    total = np.zeros(columns.shape[1])
    # A block holds whole vectors of rows, so that no split ends in a scalar loop.
    block_rows = min(BLOCK, -(-len(total) // _LANES) * _LANES)
    block = np.zeros((len(columns), block_rows), np.float32)
    remaining = np.empty(block_rows, np.uint32)
    all_leaves = np.uint32(_ALL_LEAVES)
    for start in range(0, len(total), BLOCK):
        rows = np.uint64(min(BLOCK, len(total) - start))
        lanes = np.uint64(-(-signed(rows) // _LANES) * _LANES)
        for column in range(len(columns)):
            for row in range(rows):
                block[column, row] = columns[column, np.uint64(start) + row]
        for tree in range(len(leaves)):
            for lane in range(lanes):
                remaining[lane] = all_leaves
            for split in range(offsets[tree], offsets[tree + 1]):
                column = splits[split, _COLUMN]
                right = splits[split, _RIGHT_LEAVES]
                threshold = thresholds[split]
                if splits[split, _RULE] == MISSING_LEFT:
                    for lane in range(lanes):
                        remaining[lane] &= right if block[column, lane] > threshold else all_leaves
                elif splits[split, _RULE] == MISSING_RIGHT:
                    for lane in range(lanes):
                        remaining[lane] &= all_leaves if block[column, lane] <= threshold else right
                else:
                    table = np.uint32(threshold)
                    for lane in range(rows):
                        value = block[column, lane]
                        category = np.uint32(value if value < CATEGORIES else np.float32(CATEGORIES - 1))
                        remaining[lane] &= right if goes_right[table, category] else all_leaves
            for row in range(rows):
                total[np.uint64(start) + row] += leaves[tree, trailing_zeros(remaining[row])]
            if len(reached):
                for row in range(rows):
                    reached[tree, np.uint64(start) + row] = trailing_zeros(remaining[row])
    return total

"""Evaluates boosted trees without the library that grew them.

Each split that a row leaves by the right rules out the leaves on its left, and the row's leaf is the first
one that remains (QuickScorer). That is a comparison and a mask for each split, over a column of rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from adrank.core.kernels import kernel
from adrank.core.ragged import INDEX, Sparse, offsets_of

trailing_zeros: Any = numbers.trailing_zeros

LEAVES = 32
CATEGORIES = 256
BLOCK = 512
MISSING_LEFT, MISSING_RIGHT, BY_CATEGORY = range(3)


class Forest(NamedTuple):
    offsets: np.ndarray  # uint32 (trees + 1), into splits
    splits: np.ndarray  # uint32 (splits, 3): column, rule, the leaves that remain on going right
    thresholds: np.ndarray  # float32; of a split by category, its row in `goes_right`
    goes_right: np.ndarray  # uint8 (splits by category, CATEGORIES)
    leaves: np.ndarray  # float64 (trees, LEAVES)


class Trees(NamedTuple):
    forest: Forest
    credit: Sparse  # for each leaf, how the columns on its path moved the value

    @staticmethod
    def from_lightgbm(dump: dict[str, Any]) -> Trees:
        splits: list[tuple[int, int, int]] = []
        thresholds: list[float] = []
        tables, sizes = list[np.ndarray](), []
        leaves = np.zeros((len(dump["tree_info"]), LEAVES))
        paths: list[list[tuple[int, float]]] = [[] for _ in range(leaves.size)]

        def walk(node: dict[str, Any], tree: int, leaf: int, path: list[tuple[int, float]]) -> int:
            """Numbers the node's leaves from `leaf`, and returns the next free number."""
            if "leaf_value" in node:
                leaves[tree, leaf], paths[tree * LEAVES + leaf] = node["leaf_value"], path
                return leaf + 1
            column, ends = node["split_feature"], [leaf]
            for child in (node["left_child"], node["right_child"]):
                change = child.get("leaf_value", child.get("internal_value")) - node["internal_value"]
                ends.append(walk(child, tree, ends[-1], [*path, (column, change)]))
            if node["decision_type"] == "==":
                rule, threshold = BY_CATEGORY, float(len(tables))
                tables.append(~np.isin(np.arange(CATEGORIES), list(map(int, node["threshold"].split("||")))))
            else:
                threshold = node["threshold"]
                # Where training saw no missing value, LightGBM reads one as 0.
                left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
                rule = MISSING_LEFT if left else MISSING_RIGHT
            splits.append((column, rule, 2**LEAVES - 1 - (2 ** ends[1] - 2**leaf)))
            thresholds.append(threshold)
            return ends[2]

        for tree, info in enumerate(dump["tree_info"]):
            sizes.append(walk(info["tree_structure"], tree, 0, []) - 1)
        exact = np.clip(thresholds, -3e38, 3e38)
        rounded = exact.astype(np.float32)
        forest = Forest(
            offsets_of(sizes),
            np.array(splits, INDEX).reshape(-1, 3),
            np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
            np.array(tables, np.uint8).reshape(-1, CATEGORIES),
            leaves,
        )
        steps = np.array([step for path in paths for step in path]).reshape(-1, 2)
        credit = Sparse(
            offsets_of(list(map(len, paths))), steps[:, 0].astype(INDEX), steps[:, 1].astype(np.float32)
        )
        return Trees(forest, credit)

    def predict(self, columns: np.ndarray) -> np.ndarray:
        """`columns` is float32 (columns, rows)."""
        return _predict(self.forest, columns, _NO_LEAVES)

    def contributions(self, columns: np.ndarray) -> np.ndarray:
        """What each column added to each row's value, in the shape of `columns`."""
        reached = np.empty((len(self.forest.leaves), columns.shape[1]), np.int64)
        _predict(self.forest, columns, reached)
        paths = (self.credit.take(leaves + LEAVES * np.arange(len(leaves))) for leaves in reached.T)
        return np.array([np.bincount(path.columns, path.values, len(columns)) for path in paths]).T


_NO_LEAVES = np.empty((0, 0), np.int64)


@kernel
def _predict(forest: Forest, columns: np.ndarray, reached: np.ndarray) -> np.ndarray:
    offsets, splits, thresholds, goes_right, leaves = forest
    total, remaining = np.zeros(columns.shape[1]), np.empty(BLOCK, np.uint32)
    # Whole vectors of rows, so that no split ends in a scalar loop.
    block, every = np.zeros((len(columns), BLOCK), np.float32), np.uint32(2**LEAVES - 1)
    for start in range(0, len(total), BLOCK):
        rows = min(BLOCK, len(total) - start)
        lanes = np.uint64(-(-rows // 32) * 32)
        for column in range(len(columns)):
            for row in range(rows):
                block[column, row] = columns[column, start + row]
        for tree in range(len(leaves)):
            for lane in range(lanes):
                remaining[lane] = every
            for split in range(offsets[tree], offsets[tree + 1]):
                column, rule, right, threshold = (
                    splits[split, 0],
                    splits[split, 1],
                    splits[split, 2],
                    thresholds[split],
                )
                if rule == MISSING_LEFT:
                    for lane in range(lanes):
                        remaining[lane] &= right if block[column, lane] > threshold else every
                elif rule == MISSING_RIGHT:
                    for lane in range(lanes):
                        remaining[lane] &= every if block[column, lane] <= threshold else right
                else:
                    table = np.uint32(threshold)
                    for lane in range(np.uint64(rows)):
                        value = block[column, lane]
                        category = np.uint32(value if value < CATEGORIES else np.float32(CATEGORIES - 1))
                        remaining[lane] &= right if goes_right[table, category] else every
            for row in range(np.uint64(rows)):
                total[np.uint64(start) + row] += leaves[tree, trailing_zeros(remaining[row])]
            for row in range(rows if len(reached) else 0):
                reached[tree, start + row] = trailing_zeros(remaining[row])
    return total

"""The solver's view of training data: shards of whole requests, with features in blocks.

A row's features are its dense columns, its sparse values, those of its request and those of its item.
Weights are laid out as [dense | sparse], and sparse columns index the whole weight vector.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.ragged import Sparse, take_runs

SHARD_ROWS = 32_768


class Shard(NamedTuple):
    offsets: np.ndarray  # uint32 (requests + 1), into rows
    dense: np.ndarray  # float32 (columns, rows)
    by_row: Sparse
    by_request: Sparse
    item: np.ndarray  # uint32 (rows), into Design.items
    label: np.ndarray  # float32 (rows): a grade, or a click rate from 0 to 1
    weight: np.ndarray  # float32 (rows)

    def take(self, requests: np.ndarray) -> Shard:
        offsets, rows = take_runs(self.offsets, requests)
        return Shard(
            offsets,
            self.dense.take(rows, axis=1),
            self.by_row.take(rows),
            self.by_request.take(requests),
            self.item[rows],
            self.label[rows],
            self.weight[rows],
        )


class Design(NamedTuple):
    shards: list[Shard]
    items: Sparse
    width: int

"""The solver's view of training data: shards of whole requests, with features in blocks.

A row's features are its dense columns, its sparse values, those of its request and those of its item.
An item is something that many rows share, such as an ad, so its features are stored once.
Weights are laid out as [dense | sparse], and sparse columns index the whole weight vector.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.ragged import Sparse, take_runs

SHARD_ROWS = 32_768


class Shard(NamedTuple):
    """A run of whole requests with their features and labels. One thread handles it at a time."""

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
            offsets=offsets,
            dense=self.dense.take(rows, axis=1),
            by_row=self.by_row.take(rows),
            by_request=self.by_request.take(requests),
            item=self.item[rows],
            label=self.label[rows],
            weight=self.weight[rows],
        )


class Design(NamedTuple):
    """The design matrix of one fit, with its labels."""

    shards: list[Shard]
    items: Sparse  # the features of each item
    width: int  # the number of weights

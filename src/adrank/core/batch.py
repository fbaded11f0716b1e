"""Requests and their rows as arrays. Training works on shards of a log; serving is a batch of one request."""

import numpy as np
from msgspec import Struct

from adrank.core.ragged import INDEX, lengths_of, offsets_of, run_sums, take_runs

NO_POSITION = 0
_BY_REQUEST = ("time", "depth", "site", "query", "page", "user")
_TYPES: dict[str, type] = {
    "time": np.float64,
    "depth": np.int32,
    **dict.fromkeys(["site", "query", "page", "user", "ad", "context"], INDEX),
    "position": np.int32,
    "label": np.float32,
    "weight": np.float32,
}


class Batch(Struct):
    offsets: np.ndarray  # uint32 (requests + 1), into rows
    # One value a request. The last four are rows of their tables.
    time: np.ndarray  # Unix seconds; NaN if unknown
    depth: np.ndarray  # ads shown; 0 if unknown
    site: np.ndarray
    query: np.ndarray
    page: np.ndarray
    user: np.ndarray
    # One value a row. The first two are rows of their tables.
    ad: np.ndarray
    context: np.ndarray
    position: np.ndarray  # from 1
    label: np.ndarray  # float32: the share of the row's impressions that were clicked
    weight: np.ndarray  # float32: the impressions that the row stands for

    @staticmethod
    def from_columns(offsets: np.ndarray, **given: np.ndarray) -> Batch:
        """What is not given is 0."""
        requests, rows = len(offsets) - 1, int(offsets[-1])
        for name, kind in _TYPES.items():
            if name not in given:
                given[name] = np.zeros(requests if name in _BY_REQUEST else rows, kind)
        return Batch(offsets, **given)

    @staticmethod
    def empty() -> Batch:
        return Batch.from_columns(np.zeros(1, INDEX))

    @staticmethod
    def joined(batches: list[Batch]) -> Batch:
        batches = batches or [Batch.empty()]
        offsets = offsets_of(np.concatenate([lengths_of(batch.offsets) for batch in batches]))
        return Batch(
            offsets, *(np.concatenate([getattr(batch, name) for batch in batches]) for name in _TYPES)
        )

    @property
    def requests(self) -> int:
        return len(self.offsets) - 1

    @property
    def rows(self) -> int:
        return len(self.ad)

    @property
    def clicks(self) -> np.ndarray:
        return self.label.astype(float) * self.weight

    def clicked(self) -> np.ndarray:
        """For each request, whether it has a click."""
        return run_sums(self.offsets, self.clicks) > 0

    def paired(self) -> np.ndarray:
        """For each request, whether it has both a clicked and a skipped row."""
        clicked_rows = run_sums(self.offsets, self.label > 0)
        return (clicked_rows > 0) & (clicked_rows < lengths_of(self.offsets))

    def spread(self, by_request: np.ndarray) -> np.ndarray:
        """A value for each request, repeated for each of its rows."""
        return by_request.repeat(len(self.ad) if len(by_request) == 1 else lengths_of(self.offsets), axis=0)

    def rows_in(self, side: str) -> np.ndarray:
        """Returns, for each row, its row in the table of one side."""
        rows = getattr(self, side)
        return self.spread(rows) if side in _BY_REQUEST else rows

    def take(self, requests: np.ndarray) -> Batch:
        return self.select(requests, *take_runs(self.offsets, requests))

    def rows_where(self, wanted: np.ndarray) -> Batch:
        """Requests that lose all their rows go too."""
        if wanted.all():
            return self
        lengths = run_sums(self.offsets, wanted).astype(int)
        return self.select(np.flatnonzero(lengths), offsets_of(lengths[lengths > 0]), np.flatnonzero(wanted))

    def thinned(self, rows: int) -> Batch:
        """Evenly spaced requests, with about `rows` rows at most."""
        return self.take(np.arange(0, self.requests, -(-self.rows // rows)))

    def slice(self, first: int, last: int) -> Batch:
        offsets = self.offsets[first : last + 1]
        return self.select(slice(first, last), offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def select(self, requests: np.ndarray | Span, offsets: np.ndarray, rows: np.ndarray | Span) -> Batch:
        fields = self.__struct_fields__[1:]
        return Batch(
            offsets, *(getattr(self, name)[requests if name in _BY_REQUEST else rows] for name in fields)
        )

    def shard_cuts(self, rows: int) -> np.ndarray:
        """Request numbers that cut the batch into even shards of about `rows` rows at most."""
        even = np.linspace(0, self.rows, -(-self.rows // rows) + 1)
        return np.unique(np.searchsorted(self.offsets, even))


Span = slice

"""Requests and their rows as arrays. Training works on shards of a log; serving is a batch of one request."""

import math

import numpy as np
from msgspec import Struct

from adrank.core.ragged import INDEX, lengths_of, offsets_of, run_sums, take_runs

NO_POSITION = 0
# Inside `Batch`, `slice` is the name of a method.
type _Selection = np.ndarray | slice
_BY_REQUEST = ("time", "depth", "site", "query", "page", "user")
# These are in the order of the fields of `Batch`.
_TYPES: dict[str, type] = {
    "time": np.float64,
    "depth": np.int32,
    **dict.fromkeys(["site", "query", "page", "user", "ad", "context"], INDEX),
    "position": np.int32,
    "label": np.float32,
    "weight": np.float32,
}


class Batch(Struct):
    """Holds some requests, each with a row for every ad that was shown or is a candidate."""

    offsets: np.ndarray  # uint32 (requests + 1), into rows
    # One value a request. `site`, `query`, `page` and `user` are rows of their tables.
    time: np.ndarray  # Unix seconds; NaN if unknown
    depth: np.ndarray  # ads shown; 0 if unknown
    site: np.ndarray
    query: np.ndarray
    page: np.ndarray
    user: np.ndarray
    # One value a row. `ad` and `context` are rows of their tables.
    ad: np.ndarray
    context: np.ndarray
    position: np.ndarray  # from 1
    label: np.ndarray  # float32: the share of the row's impressions that were clicked
    weight: np.ndarray  # float32: the impressions that the row stands for
    # Only a decision has this, from its retrieval: each row's relevance, or NaN. Otherwise it is worked out.
    relevance: np.ndarray | None = None

    @staticmethod
    def from_columns(offsets: np.ndarray, **columns: np.ndarray) -> Batch:
        """Returns a batch of these columns, with zeros in all the others."""
        requests = len(offsets) - 1
        rows = int(offsets[-1])
        for name, dtype in _TYPES.items():
            if name not in columns:
                columns[name] = np.zeros(requests if name in _BY_REQUEST else rows, dtype)
        return Batch(offsets, **columns)

    @staticmethod
    def empty() -> Batch:
        return Batch.from_columns(np.zeros(1, INDEX))

    @staticmethod
    def joined(batches: list[Batch]) -> Batch:
        """Returns the requests of all the batches, in order."""
        batches = batches or [Batch.empty()]
        offsets = offsets_of(np.concatenate([lengths_of(batch.offsets) for batch in batches]))
        columns = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in _TYPES}
        return Batch(offsets, **columns)

    @property
    def requests(self) -> int:
        return len(self.offsets) - 1

    @property
    def rows(self) -> int:
        return len(self.ad)

    @property
    def clicks(self) -> np.ndarray:
        return self.label.astype(float) * self.weight

    @property
    def rarer_outcomes(self) -> float:
        """The number of clicks, or of skips if those are fewer. It says how much there is to learn from."""
        clicks = float(self.clicks.sum())
        return min(clicks, float(self.weight.sum(dtype=float)) - clicks)

    def clicked(self) -> np.ndarray:
        """Returns, for each request, whether it has a click."""
        return run_sums(self.offsets, self.clicks) > 0

    def paired(self) -> np.ndarray:
        """Returns, for each request, whether it has both a clicked and a skipped row."""
        clicked_rows = run_sums(self.offsets, self.label > 0)
        return (clicked_rows > 0) & (clicked_rows < lengths_of(self.offsets))

    def spread(self, by_request: np.ndarray) -> np.ndarray:
        """Returns each request's value, repeated for each of its rows."""
        repeats = len(self.ad) if len(by_request) == 1 else lengths_of(self.offsets)
        return by_request.repeat(repeats, axis=0)

    def rows_in(self, side: str) -> np.ndarray:
        """Returns, for each row, its row in the table of one side."""
        rows = getattr(self, side)
        return self.spread(rows) if side in _BY_REQUEST else rows

    def take(self, requests: np.ndarray) -> Batch:
        """Returns the requests that have these numbers."""
        return self.select(requests, *take_runs(self.offsets, requests))

    def rows_where(self, wanted: np.ndarray) -> Batch:
        """Returns the wanted rows, without the requests that have none."""
        if wanted.all():
            return self
        lengths = run_sums(self.offsets, wanted).astype(int)
        return self.select(np.flatnonzero(lengths), offsets_of(lengths[lengths > 0]), np.flatnonzero(wanted))

    def thinned(self, rows: int) -> Batch:
        """Returns evenly spaced requests that have about `rows` rows at most."""
        step = math.ceil(self.rows / rows)
        return self.take(np.arange(0, self.requests, step))

    def slice(self, first: int, last: int) -> Batch:
        """Returns the requests from `first` to just before `last`, without copying their columns."""
        offsets = self.offsets[first : last + 1]
        return self.select(slice(first, last), offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def select(self, requests: _Selection, offsets: np.ndarray, rows: _Selection) -> Batch:
        """Returns these requests and rows. `offsets` says which of the rows belong to which request."""
        columns = [getattr(self, name)[requests if name in _BY_REQUEST else rows] for name in _TYPES]
        selected = Batch(offsets, *columns)
        if self.relevance is not None:
            selected.relevance = self.relevance[rows]
        return selected

    def shard_cuts(self, rows: int) -> np.ndarray:
        """Returns request numbers that cut the batch into even shards of about `rows` rows at most."""
        shards = math.ceil(self.rows / rows)
        even = np.linspace(0, self.rows, shards + 1)
        return np.unique(np.searchsorted(self.offsets, even))

"""A log's features as shards for the solver, over only the columns and the ads that occur."""

import mmap
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.cluster import current, fetched
from adrank.core.mapped import MappedArrays, release_mapped, releasing
from adrank.core.ragged import INDEX, Sparse, take_runs
from adrank.core.threads import ahead, thread_map
from adrank.features.encoding import EncodedTables
from adrank.features.features import Features
from adrank.features.position import PositionTerms
from adrank.learn.design import SHARD_ROWS, Design, Shard
from adrank.training.folds import CountHistory


class ExampleShard(NamedTuple):
    fold: int
    batch: Batch
    dense: np.ndarray  # the features' dense columns and a spare one
    shard: Shard  # its dense columns are the placement's and then the linear ones
    remote: Any = None  # with a cluster, the same shard on a worker

    def changed(self, change: Callable[..., Shard], *arguments: Any) -> ExampleShard:
        cluster = current.get()
        remote = cluster and self.remote and cluster.task(change, self.remote, *arguments)
        return self._replace(shard=change(self.shard, *arguments), remote=remote)

    def on_disk(self, disk: MappedArrays, placement: PositionTerms) -> ExampleShard:
        shard, dense = self.shard, disk.copy(np.vstack([self.shard.dense[: placement.width], self.dense]))
        by_row, by_request = (Sparse(*map(disk.copy, part)) for part in (shard.by_row, shard.by_request))
        shard = shard._replace(dense=dense[: len(shard.dense)], by_row=by_row, by_request=by_request)
        return self._replace(dense=dense[placement.width :], shard=shard)

    def where(self, wanted: np.ndarray) -> ExampleShard:
        """The requests for which `wanted` holds."""
        if wanted.all():
            return self
        requests = np.flatnonzero(wanted)
        rows = take_runs(self.batch.offsets, requests)[1]
        return self.changed(Shard.take, requests)._replace(
            batch=self.batch.take(requests), dense=self.dense.take(rows, axis=1)
        )


@dataclass
class Examples:
    pieces: list[ExampleShard]
    items: Sparse
    used: np.ndarray  # for each sparse column of the design, the features' sparse column
    features: Features  # with the counts that come after these examples
    placement: PositionTerms
    piece_count: int  # before any were left out

    @property
    def dense_width(self) -> int:
        return self.placement.width + self.features.linear_count

    def design(self, shards: list[Shard] | None = None) -> Design:
        shards = [piece.shard for piece in self.pieces] if shards is None else shards
        return Design(shards, self.items, self.dense_width + len(self.used))

    def batch(self) -> Batch:
        return Batch.joined([piece.batch for piece in self.pieces])

    def of_folds(self, folds: Container[int]) -> Examples:
        return replace(self, pieces=[piece for piece in self.pieces if piece.fold in folds])

    def where(self, wanted: Callable[[Batch], np.ndarray]) -> Examples:
        pieces = thread_map(releasing(lambda piece: piece.where(wanted(piece.batch))), self.pieces)
        return replace(self, pieces=[piece for piece in pieces if piece.batch.rows])


def make_examples(history: CountHistory, placement: PositionTerms, folds: int, counted: int) -> Examples:
    pieces: list[ExampleShard] = []
    cluster, encoded_tables, disk = current.get(), history.encoded_tables, MappedArrays()
    held = cluster and cluster.held(encoded_tables)
    for period in ahead(history.periods(folds, counted)):
        # Two shards at least, for two threads.
        cuts = period.batch.shard_cuts(min(SHARD_ROWS, max(period.batch.rows // 2 + 1, SHARD_ROWS // 8)))
        parts = [period._replace(batch=period.batch.slice(*span)) for span in pairwise(cuts)]
        start = len(pieces)
        if cluster:
            counts = cluster.held(period.features)
            made = [
                cluster.task(_piece, held, placement, counts, part.fold, part.batch, part.hidden)
                for part in parts
            ]
            pieces += [fetched(one)._replace(remote=cluster.task(attrgetter("shard"), one)) for one in made]
        else:
            pieces += thread_map(
                lambda part: _piece(
                    encoded_tables, placement, part.features, part.fold, part.batch, part.hidden
                ),
                parts,
            )
        if history.stream.logs.spool.is_long:
            pieces[start:] = [piece.on_disk(disk, placement) for piece in pieces[start:]]
    features, ads = history.features, history.encoded_tables.ad
    shown = np.zeros(2 * len(ads.keys), bool)
    for piece in pieces:
        shown[piece.shard.item] = True
    item_of = (np.cumsum(shown) - 1).astype(INDEX)
    blocks = features.columns(pieces[0].batch.slice(0, 1), history.encoded_tables).blocks
    known, hidden = (
        Sparse.side_by_side(
            [(block.matrix.take(rows), span.start) for block, span in blocks if block.per == "ad"], len(rows)
        )
        for rows in map(np.flatnonzero, shown.reshape(2, -1))
    )
    items = known.stacked(hidden.renumbered(np.where(features.is_ad_id(), -1, np.arange(features.width))))

    occurs = np.zeros(features.width, bool)
    for matrix in (
        known,
        hidden,
        *(part for piece in pieces for part in (piece.shard.by_row, piece.shard.by_request)),
    ):
        occurs[matrix.columns] = True
        release_mapped()
    column_of = (np.cumsum(occurs) - 1 + placement.width + features.linear_count).astype(np.int32)

    for at, piece in enumerate(pieces):
        pieces[at] = piece.changed(_compacted, column_of, item_of)
        release_mapped()
    return Examples(
        pieces,
        items._replace(columns=column_of[items.columns].astype(INDEX)),
        np.flatnonzero(occurs),
        features,
        placement,
        len(pieces),
    )


def _compacted(shard: Shard, column_of: np.ndarray, item_of: np.ndarray) -> Shard:
    """In place where the shard is on disk. A task that is run again must find its input as it was."""
    parts = []
    for part in (shard.by_row, shard.by_request):
        columns = part.columns if isinstance(part.columns.base, mmap.mmap) else np.empty_like(part.columns)
        columns[:] = column_of[part.columns]
        parts.append(part._replace(columns=columns))
    return shard._replace(by_row=parts[0], by_request=parts[1], item=item_of[shard.item])


def _piece(
    encoded_tables: EncodedTables,
    placement: PositionTerms,
    features: Features,
    fold: int,
    batch: Batch,
    hidden: np.ndarray,
) -> ExampleShard:
    columns = features.columns(batch, encoded_tables, spare=1)
    # One array, of which the solver's and the trees' columns are overlapping views.
    dense = np.vstack([placement.columns(batch.position, batch.spread(batch.depth)), columns.dense])

    def joined(per: str, rows: int) -> Sparse:
        parts = [
            (block.matrix if block.rows is None else block.matrix.take(block.rows), span.start)
            for block, span in columns.blocks
            if block.per == per
        ]
        return Sparse.side_by_side(parts, rows)

    linear = dense[: placement.width + features.linear_count]
    by_row, by_request = joined("row", batch.rows), joined("request", batch.requests)
    # A hidden ad is an item of its own, which lacks the ad's id.
    item = batch.ad + INDEX(len(hidden)) * hidden[batch.ad]
    shard = Shard(batch.offsets, linear, by_row, by_request, item, batch.label, batch.weight)
    return ExampleShard(fold, batch, dense[placement.width :], shard)

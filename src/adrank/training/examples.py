"""Turns a log into shards of features for the solver, over only the columns and the ads that occur."""

import mmap
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from adrank.core.batch import Batch
from adrank.core.cluster import current, fetched
from adrank.core.mapped import MappedArrays, release_mapped, releasing
from adrank.core.ragged import INDEX, Sparse, take_runs
from adrank.core.threads import ahead, thread_map
from adrank.features.encoded import EncodedTables
from adrank.features.features import Features
from adrank.features.position import PositionTerms
from adrank.learn.design import SHARD_ROWS, Design, Shard
from adrank.training.folds import CountHistory, Period


class Piece(NamedTuple):
    """Holds a run of one fold's requests, with their features both for the solver and for the trees."""

    fold: int
    batch: Batch
    dense: np.ndarray  # the features' dense columns and a spare one
    shard: Shard  # its dense columns are the position terms and then the linear ones
    remote: Any = None  # with a cluster, a future of the same shard on a worker

    def changed(self, change: Callable[..., Shard], *arguments: Any) -> Piece:
        """Applies `change(shard, *arguments)` to the shard, and to its copy on a worker."""
        cluster = current.get()
        remote = None
        if cluster and self.remote:
            remote = cluster.task(change, self.remote, *arguments)
        return self._replace(shard=change(self.shard, *arguments), remote=remote)

    def on_disk(self, disk: MappedArrays, position_terms: PositionTerms) -> Piece:
        """Returns this piece with its features in mapped files."""
        width = position_terms.width
        dense = disk.copy(np.vstack([self.shard.dense[:width], self.dense]))
        shard = self.shard._replace(
            dense=dense[: len(self.shard.dense)],
            by_row=Sparse(*map(disk.copy, self.shard.by_row)),
            by_request=Sparse(*map(disk.copy, self.shard.by_request)),
        )
        return self._replace(dense=dense[width:], shard=shard)

    def where(self, wanted: np.ndarray) -> Piece:
        """Returns the requests for which `wanted` holds."""
        if wanted.all():
            return self
        requests = np.flatnonzero(wanted)
        _, rows = take_runs(self.batch.offsets, requests)
        piece = self.changed(Shard.take, requests)
        return piece._replace(batch=self.batch.take(requests), dense=self.dense.take(rows, axis=1))


@dataclass
class Examples:
    """Holds labelled rows with their features, ready to be fitted on.

    A linear model's weights over them are laid out as [position terms | dense features | sparse features].
    """

    pieces: list[Piece]
    items: Sparse  # the ads' sparse features
    used_columns: np.ndarray  # for each sparse column of the design, the features' sparse column
    features: Features  # with the counts that come after these examples
    position_terms: PositionTerms
    piece_count: int  # before any were left out

    @property
    def dense_width(self) -> int:
        return self.position_terms.width + self.features.linear_count

    @property
    def dense_features(self) -> slice:
        """Returns where the dense features lie among a linear model's weights."""
        return slice(self.position_terms.width, self.dense_width)

    @property
    def site_count(self) -> int:
        return len(self.features.exposure.site_counts)

    def design(self, shards: list[Shard] | None = None) -> Design:
        """Returns the solver's view of these examples, or of changed copies of their shards."""
        if shards is None:
            shards = [piece.shard for piece in self.pieces]
        return Design(shards=shards, items=self.items, width=self.dense_width + len(self.used_columns))

    def batch(self) -> Batch:
        return Batch.joined([piece.batch for piece in self.pieces])

    def in_folds(self, folds: Container[int]) -> Examples:
        return replace(self, pieces=[piece for piece in self.pieces if piece.fold in folds])

    def where(self, wanted: Callable[[Batch], np.ndarray]) -> Examples:
        """Returns the requests that `wanted` marks."""
        pieces = thread_map(releasing(lambda piece: piece.where(wanted(piece.batch))), self.pieces)
        return replace(self, pieces=[piece for piece in pieces if piece.batch.rows])


def make_examples(
    history: CountHistory, position_terms: PositionTerms, folds: int, counted_folds: int
) -> Examples:
    """Builds the features of `history.periods(folds, counted_folds)`."""
    pieces = _make_pieces(history, position_terms, folds, counted_folds)
    features = history.features

    # Each ad is two items: as itself, and further on as a hidden ad.
    item_occurs = np.zeros(2 * len(history.encoded_tables.ad.keys), bool)
    for piece in pieces:
        item_occurs[piece.shard.item] = True
    new_item = (np.cumsum(item_occurs) - 1).astype(INDEX)
    known_ads, hidden_ads = _ad_features(history, pieces[0].batch, item_occurs)
    without_ids = np.where(features.is_ad_id(), -1, np.arange(features.width))
    items = known_ads.stacked(hidden_ads.renumbered(without_ids))

    column_occurs = np.zeros(features.width, bool)
    column_occurs[known_ads.columns] = True
    column_occurs[hidden_ads.columns] = True
    for piece in pieces:
        column_occurs[piece.shard.by_row.columns] = True
        column_occurs[piece.shard.by_request.columns] = True
        release_mapped()
    dense_width = position_terms.width + features.linear_count
    new_column = (np.cumsum(column_occurs) - 1 + dense_width).astype(np.int32)

    # Each piece is replaced at once, so that the log is never in memory twice.
    for index, piece in enumerate(pieces):
        pieces[index] = piece.changed(_renumbered, new_column, new_item)
        release_mapped()
    return Examples(
        pieces=pieces,
        items=items._replace(columns=new_column[items.columns].astype(INDEX)),
        used_columns=np.flatnonzero(column_occurs),
        features=features,
        position_terms=position_terms,
        piece_count=len(pieces),
    )


def _make_pieces(
    history: CountHistory, position_terms: PositionTerms, folds: int, counted_folds: int
) -> list[Piece]:
    """Builds each period's pieces, on threads or on the cluster."""
    cluster = current.get()
    remote_tables = cluster and cluster.held(history.encoded_tables)
    disk = MappedArrays()

    def make_locally(period: Period, batch: Batch) -> Piece:
        tables = history.encoded_tables
        return _make_piece(tables, position_terms, period.features, period.fold, period.hidden, batch)

    pieces: list[Piece] = []
    for period in ahead(history.periods(folds, counted_folds)):
        batches = _cut_for_threads(period.batch)
        start = len(pieces)
        if cluster:
            shared = (
                remote_tables,
                position_terms,
                cluster.held(period.features),
                period.fold,
                period.hidden,
            )
            futures = [cluster.task(_make_piece, *shared, batch) for batch in batches]
            for future in futures:
                pieces.append(fetched(future)._replace(remote=cluster.task(attrgetter("shard"), future)))
        else:
            pieces += thread_map(partial(make_locally, period), batches)
        if history.stream.logs.spool.is_long:
            pieces[start:] = [piece.on_disk(disk, position_terms) for piece in pieces[start:]]
    return pieces


def _cut_for_threads(batch: Batch) -> list[Batch]:
    """Cuts a batch into shards: two at least, for two threads, unless it is small."""
    rows = max(batch.rows // 2 + 1, SHARD_ROWS // 8)
    cuts = batch.shard_cuts(min(rows, SHARD_ROWS))
    return [batch.slice(first, last) for first, last in pairwise(cuts)]


def _make_piece(
    encoded_tables: EncodedTables,
    position_terms: PositionTerms,
    features: Features,
    fold: int,
    hidden: np.ndarray,
    batch: Batch,
) -> Piece:
    columns = features.columns(batch, encoded_tables, spare=1)
    # One array, of which the solver's and the trees' columns are overlapping views.
    dense = np.vstack([position_terms.columns(batch.position, batch.spread(batch.depth)), columns.dense])

    def joined_blocks(per: str, rows: int) -> Sparse:
        matrices = []
        for block, span in columns.blocks:
            if block.per == per:
                matrix = block.matrix if block.rows is None else block.matrix.take(block.rows)
                matrices.append((matrix, span.start))
        return Sparse.side_by_side(matrices, rows)

    shard = Shard(
        offsets=batch.offsets,
        dense=dense[: position_terms.width + features.linear_count],
        by_row=joined_blocks("row", batch.rows),
        by_request=joined_blocks("request", batch.requests),
        # A hidden ad is an item of its own, which lacks the ad's id.
        item=batch.ad + INDEX(len(hidden)) * hidden[batch.ad],
        label=batch.label,
        weight=batch.weight,
    )
    return Piece(fold=fold, batch=batch, dense=dense[position_terms.width :], shard=shard)


def _ad_features(history: CountHistory, batch: Batch, item_occurs: np.ndarray) -> tuple[Sparse, Sparse]:
    """Returns the sparse features of the ads that occur as themselves, and of those that occur hidden."""
    # A block that is per ad covers every ad, so any one request will do.
    blocks = history.features.columns(batch.slice(0, 1), history.encoded_tables).blocks

    def features_where(wanted: np.ndarray) -> Sparse:
        ads = np.flatnonzero(wanted)
        matrices = [(block.matrix.take(ads), span.start) for block, span in blocks if block.per == "ad"]
        return Sparse.side_by_side(matrices, len(ads))

    known, hidden = item_occurs.reshape(2, -1)
    return features_where(known), features_where(hidden)


def _renumbered(shard: Shard, new_column: np.ndarray, new_item: np.ndarray) -> Shard:
    """Gives a shard's sparse columns and items their new numbers."""

    def with_new_columns(matrix: Sparse) -> Sparse:
        # Only columns on disk change in place: a task that is run again must find its input as it was.
        on_disk = isinstance(matrix.columns.base, mmap.mmap)
        columns = matrix.columns if on_disk else np.empty_like(matrix.columns)
        columns[:] = new_column[matrix.columns]
        return matrix._replace(columns=columns)

    return shard._replace(
        by_row=with_new_columns(shard.by_row),
        by_request=with_new_columns(shard.by_request),
        item=new_item[shard.item],
    )

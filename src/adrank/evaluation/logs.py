"""Applies a model to a log, shard by shard, to predict its rows or to measure the predictions."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.errors import InputError
from adrank.core.keys import KeyIndex, keys_of
from adrank.core.progress import warn
from adrank.core.table import Table
from adrank.core.threads import ahead
from adrank.evaluation.importance import describe_model
from adrank.events.history import with_served
from adrank.features.encoded import BLANK, EncodedTables
from adrank.features.encoding import query_table
from adrank.io.clicklog.shards import ClickLog, LogShard
from adrank.io.clicklog.spill import Spill
from adrank.io.clicklog.spool import LOG_ROW, Spool
from adrank.io.entities import read_entities
from adrank.io.files import Source
from adrank.io.frames import stacked
from adrank.io.schema import ADS, ReadOptions, check_names_used, plain_name, read_options_from
from adrank.metrics.calibration import calibration_tables, position_only
from adrank.metrics.tally import Tally
from adrank.models.artifact import ModelArtifact


@dataclass
class EncodedShard:
    """Holds a shard of a log, encoded with a model's vocabulary."""

    log: LogShard
    ads: Table  # the rows of `encoded_tables.ad`
    batch: Batch
    encoded_tables: EncodedTables


@dataclass
class LogSource:
    """Says where a log is, and how to read it."""

    log: Source
    options: ReadOptions  # these add to how the model's own files were read
    ads: Source | None = None  # its values override the model's ads
    clicks: Source | None = None
    negative_rate: float = 1.0
    labelled: bool = True


class EncodedLog:
    """Reads a whole log and encodes it with a model's vocabulary."""

    def __init__(self, artifact: ModelArtifact, source: LogSource) -> None:
        self.artifact = artifact
        trained = artifact.read_options
        reading = trained.changed(source.options)
        served = with_served(source.log, trained.features)
        spool = Spool(
            served.log,
            served.options(reading),
            clicks=source.clicks,
            labelled=source.labelled,
            ad_features=frozenset(
                name.removeprefix("ads.") for name in trained.kinds if name.startswith("ads.")
            ),
            keep_written=not source.labelled,
        )
        self.logs = ClickLog(spool, source.negative_rate)

        logged_ads = self.logs.ads
        headers = self.logs.frame.headers
        if source.ads is not None:
            listed_ads, ads_frame = read_entities(source.ads, ADS, reading)
            listed_rows = KeyIndex.from_keys(listed_ads.keys).find(logged_ads.keys)
            logged_ads = logged_ads.filled_from(listed_ads, listed_rows)
            headers = headers + ads_frame.headers
        check_names_used(source.options, headers)
        inventory = artifact.inventory
        self.ads = logged_ads.filled_from(inventory.ads, inventory.entities.index.find(logged_ads.keys))
        self._warn_of_missing_columns()

        ids_by_side = {"user": self.logs.user_ids, "page": self.logs.page_ids, "site": self.logs.sites}
        # For each side, this gives the model's row for each of the log's ids.
        self.rows = {side: artifact.entities[side].rows_of(keys_of(ids)) for side, ids in ids_by_side.items()}
        encode = artifact.vocabulary.encode
        self.encoded_tables = EncodedTables(
            ad=encode("ad", self.ads),
            query=encode("query", query_table(self.logs.queries)),
            context=encode("context", BLANK),
            **{side: table.encoded for side, table in artifact.entities.items()},
        )

    def _warn_of_missing_columns(self) -> None:
        for name in self.artifact.summary.get("log_columns", []):
            if name not in self.logs.frame.values:
                warn(
                    "%s has no column %s, which the model was trained with. It counts as unknown.",
                    self.logs.frame.name,
                    name,
                )

    def shards(self, count: int | None = None) -> Iterator[EncodedShard]:
        """Yields the log in `count` shards, or by default in as many as its length needs."""
        for shard in ahead(self.logs.shards(count)):
            renumbered = {side: rows[getattr(shard.batch, side)] for side, rows in self.rows.items()}
            context = self.artifact.vocabulary.encode("context", shard.contexts)
            yield EncodedShard(
                log=shard,
                ads=self.ads,
                batch=replace(shard.batch, **renumbered),
                encoded_tables=self.encoded_tables._replace(context=context),
            )

    def whole(self) -> EncodedShard:
        """Returns the whole log as one shard."""
        (shard,) = self.shards(1)
        return shard

    def predictions(self) -> Iterator[pl.DataFrame]:
        """Yields the log's rows in order, with `ctr` and `score`, in pieces that have the same columns."""
        spool = self.logs.spool
        with tempfile.TemporaryFile(prefix="adrank-") as file:
            shape = (spool.frame.rows, 2)
            predictions = np.memmap(file, float, "w+", shape=shape) if spool.is_long else np.empty(shape)
            for shard in self.shards():
                log_rows = shard.log.frame.values[LOG_ROW].to_numpy()[shard.log.source_rows]
                ctr, score = self.artifact.predictor.predict(shard.batch, shard.encoded_tables)
                predictions[log_rows] = np.column_stack([ctr, score])
            start = 0
            for load in spool.written:
                rows = stacked([spool.frame.written, load()])
                ctr, score = np.array(predictions[start : start + rows.height]).T
                start += rows.height
                yield rows.with_columns(ctr=ctr, score=score)

    def evaluate(self, gains: bool) -> dict[str, Any]:
        """Measures the model on the log, and describes it on the first shard, which is a random sample."""
        predictor = self.artifact.predictor
        description: dict[str, Any] = {}

        def predicted_shards() -> Iterator[tuple[Batch, np.ndarray]]:
            for shard in self.shards():
                if not description:
                    description.update(
                        describe_model(predictor, shard.batch, shard.encoded_tables, gains=gains)
                    )
                ctr, _ = predictor.predict(shard.batch, shard.encoded_tables)
                yield shard.log.batch, ctr

        measures = _measure(self.logs, predicted_shards())
        return measures | description


def _measure(logs: ClickLog, shards: Iterator[tuple[Batch, np.ndarray]]) -> dict[str, Any]:
    """Measures predicted click rates, and as a baseline this log's click rate at each position."""
    tally = Tally()
    spill = Spill()
    loaders = []
    for batch, ctr in shards:
        tally.add(batch, ctr)
        loaders.append(spill.put(batch, on_disk=logs.spool.is_long))
    rows, ctr = tally.rows()
    # The baseline is known only once every shard has been counted, so it takes a second pass.
    baseline_tally = Tally()
    for load in loaders:
        batch = load()
        baseline_tally.add(batch, position_only(rows, batch.position))
    measures = tally.measures()
    baseline = {"position_only": baseline_tally.measures()}
    return measures | baseline | calibration_tables(rows, ctr, logs.sites)


def evaluate(
    source: Source,
    /,
    *,
    clicks: Source | None = None,
    negative_rate: float = 1.0,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> dict[str, Any]:
    """Measures a log's own `ctr` column."""
    reading = read_options_from(columns, ignore, encoding)
    ctr_header = reading.columns.get("ctr", "ctr")
    ctr_column = plain_name(ctr_header)
    other_columns = {name: header for name, header in reading.columns.items() if name != "ctr"}
    reading = replace(reading, columns=other_columns, kinds={f"log.{ctr_column}": "share"})
    logs = ClickLog(Spool(with_served(source).log, reading, clicks=clicks), negative_rate)
    check_names_used(reading, logs.frame.headers)
    if not logs.has(ctr_column):
        raise InputError(
            f"{logs.frame.name}: there is no column {ctr_header} of predicted click rates. "
            "Give --model, or name the column with --column ctr=NAME."
        )

    def with_logged_ctr(shard: LogShard) -> tuple[Batch, np.ndarray]:
        ctr = shard.frame.values[ctr_column]
        if ctr.null_count():
            place = shard.frame.place(ctr.is_null().arg_true()[0])
            raise InputError(f"{place}: {ctr_header} is empty ({ctr.null_count():,} in all). Fill it.")
        return shard.batch, ctr.to_numpy()[shard.source_rows]

    return _measure(logs, map(with_logged_ctr, logs.shards()))

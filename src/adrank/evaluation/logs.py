"""A model applied to a log, shard by shard: predictions for its rows, and measures of them."""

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
from adrank.features.encoding import BLANK, EncodedTables, query_table
from adrank.io.clicklog.shards import ClickLog, LogShard
from adrank.io.clicklog.spill import Spill
from adrank.io.clicklog.spool import AT, Spool
from adrank.io.entities import read_entities
from adrank.io.files import Source
from adrank.io.frames import stacked
from adrank.io.schema import ADS, ReadOptions, check_names_used, plain_name, read_options_from
from adrank.metrics.calibration import calibration_tables, position_only
from adrank.metrics.tally import Tally
from adrank.models.artifact import ModelArtifact


@dataclass
class EncodedShard:
    """A shard of a log in a model's terms."""

    log: LogShard
    ads: Table  # the rows of `scene.ad`
    batch: Batch
    encoded_tables: EncodedTables


class EncodedLog:
    """A whole log in a model's terms."""

    def __init__(
        self,
        artifact: ModelArtifact,
        source: Source,
        changes: ReadOptions,
        *,
        ads: Source | None = None,
        clicks: Source | None = None,
        labelled: bool = True,
        negative_rate: float = 1.0,
    ) -> None:
        """`changes` adds to how the model's own files were read. `ads` comes before the model's ads."""
        self.artifact, known, reading = artifact, artifact.reading, artifact.reading.changed(changes)
        ad_features = frozenset(name.removeprefix("ads.") for name in known.kinds if name.startswith("ads."))
        source = with_served(source, known.features).log
        spool = Spool(
            source,
            reading,
            clicks=clicks,
            labelled=labelled,
            ad_features=ad_features,
            keep_written=not labelled,
        )
        self.logs = logs = ClickLog(spool, negative_rate)
        table, headers = logs.ads, logs.frame.headers
        if ads is not None:
            given, frame = read_entities(ads, ADS, reading)
            table, headers = (
                table.filled_from(given, KeyIndex.from_keys(given.keys).find(table.keys)),
                headers + frame.headers,
            )
        check_names_used(changes, headers)
        self.ads = table.filled_from(
            artifact.inventory.ads, artifact.inventory.catalog.index.find(table.keys)
        )
        for name in artifact.summary.get("log_columns", []):
            if name not in logs.frame.values:
                warn(
                    "%s has no column %s, which the model was trained with. It counts as unknown.",
                    logs.frame.name,
                    name,
                )
        ids, encode = (
            {"user": logs.user_ids, "page": logs.page_ids, "site": logs.sites},
            artifact.vocabulary.encode,
        )
        self.rows = {side: artifact.catalogs[side].rows_of(keys_of(own)) for side, own in ids.items()}
        self.encoded_tables = EncodedTables(
            ad=encode("ad", self.ads),
            query=encode("query", query_table(logs.queries)),
            context=encode("context", BLANK),
            **{side: catalog.encoded for side, catalog in artifact.catalogs.items()},
        )

    def shards(self, count: int | None = None) -> Iterator[EncodedShard]:
        for log in ahead(self.logs.shards(count)):
            batch = replace(
                log.batch, **{side: rows[getattr(log.batch, side)] for side, rows in self.rows.items()}
            )
            context = self.artifact.vocabulary.encode("context", log.contexts)
            yield EncodedShard(log, self.ads, batch, self.encoded_tables._replace(context=context))

    def whole(self) -> EncodedShard:
        (seen,) = self.shards(1)
        return seen

    def predictions(self) -> Iterator[pl.DataFrame]:
        """The log's rows in order, in pieces that have the same columns."""
        spool, start = self.logs.spool, 0
        with tempfile.TemporaryFile(prefix="adrank-") as file:
            shape = (spool.frame.rows, 2)
            found = np.memmap(file, float, "w+", shape=shape) if spool.is_long else np.empty(shape)
            for seen in self.shards():
                places = seen.log.frame.values[AT].to_numpy()[seen.log.source_rows]
                found[places] = np.column_stack(
                    self.artifact.predictor.predict(seen.batch, seen.encoded_tables)
                )
            for get in spool.written:
                rows = stacked([spool.frame.written, get()])
                ctr, score = np.array(found[start : start + rows.height]).T
                start += rows.height
                yield rows.with_columns(ctr=ctr, score=score)

    def evaluate(self, gains: bool) -> dict[str, Any]:
        predictor, described = self.artifact.predictor, dict[str, Any]()

        def predicted() -> Iterator[tuple[Batch, np.ndarray]]:
            for seen in self.shards():
                described.update(
                    described or describe_model(predictor, seen.batch, seen.encoded_tables, gains=gains)
                )
                yield seen.log.batch, predictor.predict(seen.batch, seen.encoded_tables)[0]

        return _measured(self.logs, predicted()) | described


def _measured(logs: ClickLog, shards: Iterator[tuple[Batch, np.ndarray]]) -> dict[str, Any]:
    """`position_only` is this log's own click rate at each position."""
    own, by_position, spill, batches = Tally(), Tally(), Spill(), []
    for batch, ctr in shards:
        own.add(batch, ctr)
        batches.append(spill.put(batch, logs.spool.is_long))
    rows, ctr = own.rows()
    for batch in (get() for get in batches):
        by_position.add(batch, position_only(rows, batch.position))
    return (
        own.measures() | {"position_only": by_position.measures()} | calibration_tables(rows, ctr, logs.sites)
    )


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
    theirs = reading.columns.get("ctr", "ctr")
    name, others = (
        plain_name(theirs),
        {ours: other for ours, other in reading.columns.items() if ours != "ctr"},
    )
    reading = replace(reading, columns=others, kinds={f"log.{name}": "share"})
    logs = ClickLog(Spool(with_served(source).log, reading, clicks=clicks), negative_rate)
    check_names_used(reading, logs.frame.headers)
    if not logs.has(name):
        raise InputError(
            f"{logs.frame.name}: there is no column {theirs} of predicted click rates. "
            "Give --model, or name the column with --column ctr=NAME."
        )

    def rates(log: LogShard) -> tuple[Batch, np.ndarray]:
        ctr = log.frame.values[name]
        if ctr.null_count():
            place = log.frame.place(ctr.is_null().arg_true()[0])
            raise InputError(f"{place}: {theirs} is empty ({ctr.null_count():,} in all). Fill it.")
        return log.batch, ctr.to_numpy()[log.source_rows]

    return _measured(logs, map(rates, logs.shards()))

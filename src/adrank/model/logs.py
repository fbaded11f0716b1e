"""A model applied to a log, shard by shard: predictions for its rows, and measures of them."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from adrank.data.batch import Batch
from adrank.data.entities import read_entities
from adrank.data.files import Source
from adrank.data.frames import stacked
from adrank.data.keys import KeyIndex, keys_of
from adrank.data.log import Log, Logs
from adrank.data.schema import ADS, Reading, check_names_used, plain_name, reading_of
from adrank.data.spill import Spill
from adrank.data.spool import AT, Spool
from adrank.data.table import Table
from adrank.features.encoding import BLANK, Scene, query_table
from adrank.metrics.calibration import calibration_tables, position_only
from adrank.metrics.tally import Tally
from adrank.model.content import Content
from adrank.model.importance import describe_model
from adrank.runtime.errors import InputError
from adrank.runtime.progress import warn
from adrank.runtime.threads import ahead
from adrank.store.history import with_served


@dataclass
class SeenLog:
    """A shard of a log in a model's terms."""

    log: Log
    ads: Table  # the rows of `scene.ad`
    batch: Batch
    scene: Scene


class Viewer:
    """A whole log in a model's terms."""

    def __init__(
        self,
        content: Content,
        source: Source,
        changes: Reading,
        *,
        ads: Source | None = None,
        clicks: Source | None = None,
        labelled: bool = True,
        negative_rate: float = 1.0,
    ) -> None:
        """`changes` adds to how the model's own files were read. `ads` comes before the model's ads."""
        self.content, known, reading = content, content.reading, content.reading.changed(changes)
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
        self.logs = logs = Logs(spool, negative_rate)
        table, headers = logs.ads, logs.frame.headers
        if ads is not None:
            given, frame = read_entities(ads, ADS, reading)
            table, headers = (
                table.filled_from(given, KeyIndex.of(given.keys).find(table.keys)),
                headers + frame.headers,
            )
        check_names_used(changes, headers)
        self.ads = table.filled_from(content.inventory.ads, content.inventory.catalog.index.find(table.keys))
        for name in content.summary.get("log_columns", []):
            if name not in logs.frame.values:
                warn(
                    "%s has no column %s, which the model was trained with. It counts as unknown.",
                    logs.frame.name,
                    name,
                )
        ids, encode = (
            {"user": logs.user_ids, "page": logs.page_ids, "site": logs.sites},
            content.vocabulary.encode,
        )
        self.rows = {side: content.catalogs[side].rows_of(keys_of(own)) for side, own in ids.items()}
        self.scene = Scene(
            ad=encode("ad", self.ads),
            query=encode("query", query_table(logs.queries)),
            context=encode("context", BLANK),
            **{side: catalog.encoded for side, catalog in content.catalogs.items()},
        )

    def shards(self, count: int | None = None) -> Iterator[SeenLog]:
        for log in ahead(self.logs.shards(count)):
            batch = replace(
                log.batch, **{side: rows[getattr(log.batch, side)] for side, rows in self.rows.items()}
            )
            context = self.content.vocabulary.encode("context", log.contexts)
            yield SeenLog(log, self.ads, batch, self.scene._replace(context=context))

    def whole(self) -> SeenLog:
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
                found[places] = np.column_stack(self.content.predictor.predict(seen.batch, seen.scene))
            for get in spool.written:
                rows = stacked([spool.frame.written, get()])
                ctr, score = np.array(found[start : start + rows.height]).T
                start += rows.height
                yield rows.with_columns(ctr=ctr, score=score)

    def evaluate(self, gains: bool) -> dict[str, Any]:
        predictor, described = self.content.predictor, dict[str, Any]()

        def predicted() -> Iterator[tuple[Batch, np.ndarray]]:
            for seen in self.shards():
                described.update(described or describe_model(predictor, seen.batch, seen.scene, gains=gains))
                yield seen.log.batch, predictor.predict(seen.batch, seen.scene)[0]

        return _measured(self.logs, predicted()) | described


def _measured(logs: Logs, shards: Iterator[tuple[Batch, np.ndarray]]) -> dict[str, Any]:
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
    reading = reading_of(columns, ignore, encoding)
    theirs = reading.columns.get("ctr", "ctr")
    name, others = (
        plain_name(theirs),
        {ours: other for ours, other in reading.columns.items() if ours != "ctr"},
    )
    reading = replace(reading, columns=others, kinds={f"log.{name}": "share"})
    logs = Logs(Spool(with_served(source).log, reading, clicks=clicks), negative_rate)
    check_names_used(reading, logs.frame.headers)
    if not logs.has(name):
        raise InputError(
            f"{logs.frame.name}: there is no column {theirs} of predicted click rates. "
            "Give --model, or name the column with --column ctr=NAME."
        )

    def rates(log: Log) -> tuple[Batch, np.ndarray]:
        ctr = log.frame.values[name]
        if ctr.null_count():
            place = log.frame.place(ctr.is_null().arg_true()[0])
            raise InputError(f"{place}: {theirs} is empty ({ctr.null_count():,} in all). Fill it.")
        return log.batch, ctr.to_numpy()[log.source_rows]

    return _measured(logs, map(rates, logs.shards()))

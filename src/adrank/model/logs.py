"""A model applied to a log: predictions for its rows, and measures of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from adrank.data.batch import Batch
from adrank.data.entities import read_entities
from adrank.data.files import Source
from adrank.data.keys import KeyIndex, keys_of
from adrank.data.log import Log, read_log
from adrank.data.schema import ADS, Reading, check_names_used, plain_name, reading_of
from adrank.data.table import Table
from adrank.features.encoding import Scene, query_table
from adrank.metrics.calibration import calibration_tables, position_only
from adrank.metrics.clicks import measure
from adrank.model.content import Content
from adrank.runtime.errors import InputError
from adrank.runtime.progress import warn
from adrank.store.history import with_served


@dataclass
class SeenLog:
    """A log in a model's terms."""

    log: Log
    ads: Table  # the rows of `scene.ad`
    batch: Batch
    scene: Scene


def see_log(
    content: Content,
    source: Source,
    changes: Reading,
    *,
    ads: Source | None = None,
    clicks: Source | None = None,
    labelled: bool = True,
    negative_rate: float = 1.0,
) -> SeenLog:
    """`changes` adds to how the model's own files were read. `ads` comes before the model's ads."""
    known = content.reading
    reading = known.changed(changes)
    ad_features = frozenset(name.removeprefix("ads.") for name in known.kinds if name.startswith("ads."))
    log = read_log(
        with_served(source, known.features).log,
        reading,
        clicks=clicks,
        labelled=labelled,
        ad_features=ad_features,
        negative_rate=negative_rate,
    )
    table, headers = log.ads, log.frame.headers
    if ads is not None:
        given, frame = read_entities(ads, ADS, reading)
        table, headers = (
            table.filled_from(given, KeyIndex.of(given.keys).find(table.keys)),
            headers + frame.headers,
        )
    check_names_used(changes, headers)
    table = table.filled_from(content.inventory.ads, content.inventory.catalog.index.find(table.keys))
    for name in content.summary.get("log_columns", []):
        if name not in log.frame.values:
            warn(
                "%s has no column %s, which the model was trained with. It counts as unknown.",
                log.frame.name,
                name,
            )
    batch, encode = replace(log.batch), content.vocabulary.encode
    for side, ids in (("user", log.user_ids), ("page", log.page_ids), ("site", log.sites)):
        setattr(batch, side, content.catalogs[side].rows_of(keys_of(ids))[getattr(batch, side)])
    scene = Scene(
        ad=encode("ad", table),
        query=encode("query", query_table(log.queries)),
        context=encode("context", log.contexts),
        **{side: catalog.encoded for side, catalog in content.catalogs.items()},
    )
    return SeenLog(log, table, batch, scene)


def predict_log(content: Content, seen: SeenLog) -> pl.DataFrame:
    ctr, score = map(seen.log.in_file_order, content.predictor.predict(seen.batch, seen.scene))
    return seen.log.frame.written.with_columns(ctr=ctr, score=score)


def evaluate_log(log: Log, ctr: np.ndarray) -> dict[str, Any]:
    """`position_only` is this log's own click rate at each position."""
    batch = log.batch
    baseline = measure(batch, position_only(batch, batch.position))
    return measure(batch, ctr) | {"position_only": baseline} | calibration_tables(batch, ctr, log.sites)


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
    name, columns = (
        plain_name(theirs),
        {ours: other for ours, other in reading.columns.items() if ours != "ctr"},
    )
    reading = replace(reading, columns=columns, kinds={f"log.{name}": "share"})
    log = read_log(with_served(source).log, reading, clicks=clicks, negative_rate=negative_rate)
    check_names_used(reading, log.frame.headers)
    ctr = log.column(name)
    if ctr is None:
        raise InputError(
            f"{log.frame.name}: there is no column {theirs} of predicted click rates. "
            "Give --model, or name the column with --column ctr=NAME."
        )
    if ctr.null_count():
        first = log.frame.values[name].is_null().arg_true()[0]
        raise InputError(
            f"{log.frame.place(first)}: {theirs} is empty ({ctr.null_count():,} in all). Fill it."
        )
    return evaluate_log(log, ctr.to_numpy(writable=True))

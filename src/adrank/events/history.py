"""Turns servers' state folders into a click log that a model can be trained on."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from msgspec.structs import replace

from adrank.catalog.versions import versions_since
from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.events.labels import LabelledLog
from adrank.events.outcomes import ServedLog
from adrank.io.entities import written_columns
from adrank.io.files import Source
from adrank.io.rows import TableRow, table_of
from adrank.io.schema import LOG, ReadOptions
from adrank.io.state import State, is_state

_UNTIL = "(until)"


@dataclass
class Served:
    """Holds a log's sources once its state folders have been read."""

    log: Source
    has_files: bool = True  # beside the state folders
    pages: dict[str, TableRow] = field(default_factory=dict)
    filled: frozenset[str] = frozenset()  # the columns in which the servers' rows have a value
    ad_features: frozenset[str] = frozenset()  # the columns, beyond a log's own, with an ad's earlier values

    def options(self, reading: ReadOptions) -> ReadOptions:
        """Returns options with which the log gives the ads' features their earlier values."""
        kinds = {
            name: reading.kinds[f"ads.{name}"]
            for name in sorted(self.ad_features)
            if f"ads.{name}" in reading.kinds
        }
        log_kinds = {f"log.{name}": kind for name, kind in kinds.items()}
        return replace(reading, features=[*reading.features, *kinds], kinds=reading.kinds | log_kinds)


def _parts(source: Source) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def states_among(source: Source) -> list[State]:
    """Returns those of a log's sources that are a server's state folder."""
    return [State(part) for part in _parts(source) if is_state(part)]


def with_served(source: Source, features: Sequence[str] = (), now: float | None = None) -> Served:
    """Returns a log's sources, with the rows to train on in place of the state folders among them."""
    states = states_among(source)
    if not states:
        return Served(source)
    log = ServedLog(states, features)
    labelled = LabelledLog(log, now or time.time())
    if not labelled.logged_rows:
        raise InputError("The server has logged no decision with an ad yet. Train once it has had traffic.")
    # Where a request's context has a field of the same name, that stands.
    versions = _versions(log).drop(log.schema.keys() - {"ad_id"}, strict=False)
    parts = []
    filled: set[str] = set()
    for rows in labelled.parts():
        if versions.height:
            rows = rows.join_asof(
                versions,
                left_on="time",
                right_on=_UNTIL,
                by="ad_id",
                strategy="forward",
                allow_exact_matches=False,
                check_sortedness=False,
            ).drop(_UNTIL)
        filled |= {column.name for column in rows if column.count()}
        parts.append(pl.defer(log.spill.put(rows, on_disk=log.part_count > 1), schema=rows.schema))
    causes = ", ".join(f"{count:,} {cause}" for cause, count in labelled.left_out.items() if count)
    say("Of %s logged ads, these are left out: %s", f"{labelled.logged_rows:,}", causes or "none")
    files = [part for part in _parts(source) if not is_state(part)]
    return Served(
        log=[*files, *parts],
        has_files=bool(files),
        pages=log.pages,
        filled=frozenset(filled),
        ad_features=frozenset(versions.columns) - LOG.kinds.keys() - {_UNTIL},
    )


def _versions(log: ServedLog) -> pl.DataFrame:
    """Returns what the logged ads said before they were changed or removed, in order of when that ended."""
    ad_ids: set[str] = set()
    start = math.inf
    for rows in log.parts():
        ad_ids.update(rows["ad_id"].drop_nulls().unique())
        start = rows["time"].to_numpy().min(initial=start)
    versions = []
    for state in log.states:
        with state.database.reading() as reader:
            versions += versions_since(reader, float(start), ad_ids)
    table = table_of({f"{number:012}": version.fields for number, version in enumerate(versions)})
    keys = pl.DataFrame(
        [(version.ad, version.until) for version in versions],
        {"ad_id": pl.String, _UNTIL: pl.Float64},
        orient="row",
    )
    return keys.with_columns(written_columns(table, kinds={})).sort(_UNTIL)

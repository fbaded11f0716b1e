"""Reads the tables of ads, users and pages, and turns their frames into arrays."""

import numpy as np
import polars as pl

from adrank.core.keys import keys_of
from adrank.core.money import NO_MONEY
from adrank.core.ragged import INDEX, offsets_of
from adrank.core.table import Labels, Strings, Table
from adrank.io import checks
from adrank.io.files import Source
from adrank.io.frames import Frame, read_frame
from adrank.io.schema import ADS, USERS, ColumnKind, ReadOptions, Schema

_INTERNAL_COLUMNS = "^__.*__$"


def read_entities(source: Source, schema: Schema, reading: ReadOptions) -> tuple[Table, Frame]:
    """Returns a table of ads, users or pages, and the frame that says how it was read."""
    frame = read_frame(source, schema, reading)
    return checked_table(frame), frame


def user_ids(source: Source) -> list[str]:
    return read_frame(source, USERS, ReadOptions()).values["user_id"].to_list()


def checked_table(frame: Frame) -> Table:
    """Checks a frame and returns it as a table.

    Rows are sorted by id, so that the file's order means nothing and a row number breaks ties.
    """
    checks.id_is_unique(frame)
    if frame.schema is ADS:
        checks.campaign_has_one_of_each_term(frame)
        checks.status_is_understood(frame)
    id_column = frame.schema.needed[0]
    values = frame.values.unique(id_column).sort(id_column)
    columns = values.select(pl.exclude(id_column, _INTERNAL_COLUMNS))
    return to_table(values[id_column], columns, frame.schema.kinds)


def to_table(ids: pl.Series, columns: pl.DataFrame, kinds: dict[str, ColumnKind]) -> Table:
    """Converts polars columns to a table of arrays. Empty columns are dropped."""
    table = Table(ids=_strings(ids.fill_null("")), keys=keys_of(ids.to_list()))
    for column in columns:
        if column.null_count() == len(column):
            continue
        if kinds.get(column.name) == "money":
            table.numbers[column.name] = column.fill_null(NO_MONEY).to_numpy(writable=True)
        elif column.dtype.is_numeric():
            table.numbers[column.name] = column.cast(pl.Float64).to_numpy(writable=True)
        else:
            table.labels[column.name] = _labels(column)
    return table


def _run_starts(column: pl.Series) -> pl.Series:
    """Flags the first of each run of equal values.

    A request's values repeat on each of its rows, so looking up only these saves most of the work.
    """
    starts = column.ne_missing(column.shift())
    return starts.scatter(0, True) if len(starts) else starts


def distinct(column: pl.Series) -> pl.Series:
    """Returns a column's distinct values, without null and in no order."""
    return column.filter(_run_starts(column)).drop_nulls().unique()


def coded(column: pl.Series, names: pl.Series | None = None) -> tuple[pl.Series, np.ndarray]:
    """Returns `names`, by default the sorted distinct strings, and each row's index there (-1 for null)."""
    starts = _run_starts(column)
    run_values = column.filter(starts)
    if names is None:
        names = run_values.drop_nulls().unique().sort()
    indexed_names = names.to_frame("name").with_row_index()
    runs = run_values.to_frame("name").join(indexed_names, on="name", how="left", maintain_order="left")
    run_codes = runs["index"].cast(pl.Int32).fill_null(-1).to_numpy()
    run_of_row = starts.cum_sum().to_numpy() - 1
    return names, run_codes[run_of_row]


def _strings(column: pl.Series) -> Strings:
    utf8 = bytearray(column.str.join("").cast(pl.Binary).item())
    lengths = column.str.len_bytes().to_numpy()
    return Strings(offsets=offsets_of(lengths), utf8=np.frombuffer(utf8, np.uint8))


def _labels(column: pl.Series) -> Labels:
    """Converts a column of strings, or of lists of strings."""
    if column.dtype == pl.String:
        lengths = column.is_not_null()
        items = column
    else:
        lengths = column.list.len().fill_null(0)
        items = column.explode()
    names, codes = coded(items.drop_nulls())
    return Labels(offsets=offsets_of(lengths.to_numpy()), codes=codes.astype(INDEX), names=_strings(names))

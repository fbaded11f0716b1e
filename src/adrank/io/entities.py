"""The ads, users and pages tables, from frames to arrays."""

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


def read_entities(source: Source, schema: Schema, reading: ReadOptions) -> tuple[Table, Frame]:
    frame = read_frame(source, schema, reading)
    return checked_table(frame), frame


def user_ids(source: Source) -> list[str]:
    return read_frame(source, USERS, ReadOptions()).values["user_id"].to_list()


def checked_table(frame: Frame) -> Table:
    """Rows in order of id, so that the file's order means nothing and a row number breaks ties."""
    checks.id_is_unique(frame)
    if frame.schema is ADS:
        checks.campaign_has_one_budget(frame)
        checks.status_is_understood(frame)
    name = frame.schema.needed[0]
    values = frame.values.unique(name).sort(name)
    return to_table(values[name], values.select(pl.exclude(name, "^__.*__$")), frame.schema.kinds)


def to_table(ids: pl.Series, columns: pl.DataFrame, kinds: dict[str, ColumnKind]) -> Table:
    table = Table(_strings(ids.fill_null("")), keys_of(ids.to_list()))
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
    """A request's values repeat on each of its rows, so only the first of a run is looked up."""
    starts = column.ne_missing(column.shift())
    return starts.scatter(0, True) if len(starts) else starts


def distinct(column: pl.Series) -> pl.Series:
    return column.filter(_run_starts(column)).drop_nulls().unique()


def coded(column: pl.Series, names: pl.Series | None = None) -> tuple[pl.Series, np.ndarray]:
    """The distinct strings in order, unless given, and each row's number among them (-1 for null)."""
    starts = _run_starts(column)
    firsts = column.filter(starts)
    names = firsts.drop_nulls().unique().sort() if names is None else names
    numbered = firsts.to_frame("name").join(
        names.to_frame("name").with_row_index(), "name", "left", maintain_order="left"
    )
    codes = numbered["index"].cast(pl.Int32).fill_null(-1)
    return names, codes.to_numpy()[starts.cum_sum().to_numpy() - 1]


def _strings(column: pl.Series) -> Strings:
    utf8 = bytearray(column.str.join("").cast(pl.Binary).item())
    return Strings(offsets_of(column.str.len_bytes().to_numpy()), np.frombuffer(utf8, np.uint8))


def _labels(column: pl.Series) -> Labels:
    if column.dtype == pl.String:
        lengths, flat = column.is_not_null(), column
    else:
        lengths, flat = column.list.len().fill_null(0), column.explode()
    names, codes = coded(flat.drop_nulls())
    return Labels(offsets_of(lengths.to_numpy()), codes.astype(INDEX), _strings(names))

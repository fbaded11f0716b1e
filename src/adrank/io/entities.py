"""Reads the tables of ads, users and pages, and turns their frames into arrays."""

import numpy as np
import polars as pl

from adrank.core.keys import keys_of
from adrank.core.money import MICROS, NO_MONEY
from adrank.core.ragged import INDEX, lengths_of, offsets_of
from adrank.core.table import Labels, Strings, Table
from adrank.io import checks
from adrank.io.files import Source
from adrank.io.frames import Frame, read_frame
from adrank.io.local_times import DATE_COLUMNS, LOCAL_TIMES
from adrank.io.rows import kind_of
from adrank.io.schema import ADS, USERS, ColumnKind, ReadOptions, Schema
from adrank.io.urls import completed

_INTERNAL_COLUMNS = "^__.*__$"
_ZONE = r"(?i)\d\s?(Z|UTC|GMT)$|:\d\d(\.\d+)?\s?[+-]\d\d(:?\d\d)?$"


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
    values = frame.values
    if frame.schema is ADS:
        checks.campaign_has_one_of_each_term(frame)
        checks.status_is_understood(frame)
        checks.review_is_understood(frame)
        checks.availability_is_understood(frame)
        urls = [_completed(values[name]) for name in ("url", "image_url") if name in values]
        values = values.with_columns(*urls, _local_times(frame))
    id_column = frame.schema.needed[0]
    values = values.unique(id_column).sort(id_column)
    columns = values.select(pl.exclude(id_column, _INTERNAL_COLUMNS))
    return to_table(values[id_column], columns, frame.schema.kinds)


def _completed(urls: pl.Series) -> pl.Series:
    short = urls.filter(~urls.str.contains("^https?://")).unique()
    return urls.replace({url: completed(url) for url in short}) if len(short) else urls


def _local_times(frame: Frame) -> pl.Series:
    """Lists, for each ad, the columns whose date was written without a time zone."""
    names = [
        pl.when(_is_local(frame.written[name], frame.values[name])).then(pl.lit(name))
        for name in DATE_COLUMNS
        if name in frame.values
    ]
    if not names:
        return pl.repeat(None, frame.values.height, eager=True).alias(LOCAL_TIMES)
    local = pl.concat_list(names).list.drop_nulls()
    return pl.select(pl.when(local.list.len() > 0).then(local)).to_series().alias(LOCAL_TIMES)


def _is_local(written: pl.Series, seconds: pl.Series) -> pl.Series:
    text = written.cast(pl.String).str.strip_chars()
    is_local = seconds.is_not_null() & ~text.str.contains(_ZONE)
    # A number that was read as a Unix time, in any unit, is on no zone's clock either.
    number = text.cast(pl.Float64, strict=False)
    for units_per_second in (1, 1e3, 1e6, 1e9):
        is_local &= ((number / units_per_second - seconds).abs() >= 1).fill_null(True)
    return is_local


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


def written_columns(ads: Table, kinds: dict[str, ColumnKind]) -> list[pl.Series]:
    """Returns a table's filled columns as a user would write them. `kinds` has a model's features."""
    texts = [_text_column(ads, name, kind_of(name, kinds)) for name in ads.labels]
    numbers = [_number_column(ads, name, kind_of(name, kinds)) for name in ads.numbers]
    return texts + [column for column in numbers if column.count()]


def _text_column(table: Table, name: str, kind: ColumnKind | None) -> pl.Series:
    labels = table.labels[name]
    if kind == "list" or lengths_of(labels.offsets).max(initial=0) > 1:
        return pl.Series(name, labels.tolist(), pl.List(pl.String))
    return pl.Series(name, table.texts(name), pl.String).replace("", None)


def _number_column(table: Table, name: str, kind: ColumnKind | None) -> pl.Series:
    values = table.numbers[name]
    if values.dtype.kind == "i":
        values = np.where(values == NO_MONEY, np.nan, values / MICROS)
    column = pl.Series(name, values).fill_nan(None)
    return (column * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")) if kind == "time" else column

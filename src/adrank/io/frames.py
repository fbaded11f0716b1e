"""Reads a table into typed columns under our names, with an account of what was set aside."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from adrank.core.errors import InputError
from adrank.core.threads import thread_map
from adrank.io.cells import PARSERS, Cells
from adrank.io.data_rows import data_rows
from adrank.io.files import Source, read_raw
from adrank.io.match_types import with_negatives
from adrank.io.raw import ROW, RawTable, place_of_row
from adrank.io.schema import (
    ADS,
    DEFAULT_KINDS,
    LOG,
    PAGES,
    USERS,
    ColumnKind,
    ReadOptions,
    Schema,
    candidates_for,
    is_outcome,
    our_names,
    plain_name,
)
from adrank.io.times import as_end, as_time

FILE = "__file__"
# A feature whose kind differs between files gets the one that comes first here.
WIDEST_FIRST: list[ColumnKind] = ["list", "category", "time", "number"]
# A header with all of a schema's needed columns outscores any header without.
_COMPLETE_HEADER_BONUS = 100


@dataclass
class Frame:
    """Holds a table that was read from one file or several."""

    schema: Schema
    values: pl.DataFrame  # typed columns that we use, with FILE and ROW
    written: pl.DataFrame  # every column under our name, as it was written
    files: list[dict[str, Any]]  # how each file was understood
    features: dict[str, ColumnKind]  # columns beyond the schema that are features
    left_out: dict[str, str]  # column: why
    set_aside: list[dict[str, Any]]
    rows: int = 0  # of the whole table

    def place(self, at: int) -> str:
        """Names the file and the row that the values at an index came from, for messages."""
        return self.place_of_row(self.values[ROW][at], self.values[FILE][at])

    def place_of_row(self, row: int, file_number: int = 0) -> str:
        file = self.files[file_number]
        return place_of_row(file["file"], file["format"], row)

    @property
    def name(self) -> str:
        first_file = self.files[0]["file"]
        return f"{first_file} and {len(self.files) - 1} more" if len(self.files) > 1 else first_file

    @property
    def headers(self) -> list[str]:
        return [header for file in self.files for header in file["headers"]]


def header_score(schemas: Iterable[Schema], reading: ReadOptions, cells: list[str]) -> float:
    """Scores how much a row of cells looks like the header of any of the schemas."""
    scores = []
    for schema in schemas:
        names = candidates_for(schema, cells, reading)
        is_complete = set(schema.needed) <= set(names)
        scores.append(len(names) + (_COMPLETE_HEADER_BONUS if is_complete else 0))
    return max(scores)


def read_frame(source: Source, schema: Schema, reading: ReadOptions, optional: Iterable[str] = ()) -> Frame:
    """Reads a whole source. `optional` names columns that may be absent although the schema needs them."""
    tables = read_raw(source, schema.name, partial(header_score, [schema], reading), reading.encoding)
    if not tables:
        raise InputError(f"No {schema.name} file was given. Name at least one.")
    return understand(tables, schema, reading, optional)


def understand(
    tables: list[RawTable],
    schema: Schema,
    reading: ReadOptions,
    optional: Iterable[str] = (),
    may_be_empty: bool = False,
) -> Frame:
    """Matches the tables' headers to a schema, parses their cells, and stacks them into one frame."""
    needed = [name for name in schema.needed if name not in optional]
    files = []
    columns_by_file = []
    negatives = []
    set_aside: list[dict[str, Any]] = []
    for table in tables:
        names = our_names(schema, table.headers, reading, table.place)
        files.append(_describe_file(table, names, schema))
        rows = data_rows(table, names, schema, needed)
        columns_by_file.append(rows.columns)
        negatives.append(rows.negatives)
        set_aside += rows.set_aside
    features, left_out = _choose_features(columns_by_file, schema, reading)
    kinds = _kinds_to_parse(columns_by_file, schema, features, reading)

    values = []
    written = []
    for file_index, columns in enumerate(columns_by_file):
        parsed = _parse_columns(columns, kinds, needed, schema)
        row_numbers = next(iter(columns.values())).table.frame[ROW]
        file_column = pl.lit(file_index, pl.UInt32).alias(FILE)
        values.append(pl.DataFrame([row_numbers, *parsed]).with_columns(file_column))
        written.append(_as_written(columns, parsed, kinds))
    all_values = pl.concat(values, how="diagonal")
    all_values = with_negatives(all_values, pl.concat(negatives, how="diagonal"), tables[0].place)
    frame = Frame(
        schema=schema,
        values=all_values,
        written=stacked(written),
        files=files,
        features=features,
        left_out=left_out,
        set_aside=set_aside,
        rows=all_values.height,
    )
    if not (frame.rows or may_be_empty):
        raise InputError(f"{frame.name}: there are no rows below the header. Export it again.")
    return frame


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Stacks frames whose columns may differ. One that is a list here and text there becomes text."""
    flat_names = {name for frame in frames for name, dtype in frame.schema.items() if not dtype.is_nested()}
    mixed_lists = pl.selectors.list() & pl.selectors.by_name(flat_names, require_all=False)
    as_text = mixed_lists.cast(pl.List(pl.String)).list.join("|")
    return pl.concat([frame.with_columns(as_text) for frame in frames], how="diagonal_relaxed")


def _describe_file(table: RawTable, names: dict[str, str], schema: Schema) -> dict[str, Any]:
    return {
        "format": table.format,
        "encoding": table.encoding,
        "delimiter": table.delimiter,
        "headers": table.headers,
        "continued": table.continued,
        "file": table.place,
        "columns": {name: header for header, name in names.items() if name in schema.kinds},
    }


def _choose_features(
    columns_by_file: list[dict[str, Cells]], schema: Schema, reading: ReadOptions
) -> tuple[dict[str, ColumnKind], dict[str, str]]:
    """Sorts the columns beyond the schema into features, with their kinds, and others, with the reason."""
    features: dict[str, ColumnKind] = {}
    left_out = {}
    named_features = set(map(plain_name, reading.features))
    known_kinds = DEFAULT_KINDS | reading.kinds
    all_names = {name for columns in columns_by_file for name in columns}
    for name in sorted(all_names - schema.kinds.keys()):
        if schema is ADS and name.startswith("target_"):
            continue
        if schema not in (LOG, ADS, USERS, PAGES):
            left_out[name] = "not used"
        elif schema is LOG and name not in named_features:
            left_out[name] = "not named with --feature"
        elif schema is not LOG and is_outcome(name):
            left_out[name] = "an outcome"
        elif kind := _feature_kind(name, columns_by_file, known_kinds.get(f"{schema.name}.{name}")):
            features[name] = kind
        else:
            left_out[name] = "empty or nested"
    return features, left_out


def _feature_kind(
    name: str, columns_by_file: list[dict[str, Cells]], known_kind: ColumnKind | None
) -> ColumnKind | None:
    """Returns the known kind, or else the widest that a file shows. None means that it is no feature."""
    kinds: set[ColumnKind | None]
    if known_kind:
        kinds = {known_kind}
    else:
        kinds = {columns[name].feature_kind() for columns in columns_by_file if name in columns}
    return next((kind for kind in WIDEST_FIRST if kind in kinds), None)


def _kinds_to_parse(
    columns_by_file: list[dict[str, Cells]],
    schema: Schema,
    features: dict[str, ColumnKind],
    reading: ReadOptions,
) -> dict[str, ColumnKind]:
    kinds = schema.kinds | features
    if schema is LOG:
        # A column of predictions is parsed although it is no feature.
        kinds |= {name.removeprefix("log."): kind for name, kind in reading.kinds.items() if kind == "share"}
    if schema is ADS:
        for columns in columns_by_file:
            kinds |= {name: "list" for name in columns if name.startswith("target_")}
    return kinds


def _parse_columns(
    columns: dict[str, Cells], kinds: dict[str, ColumnKind], needed: list[str], schema: Schema
) -> list[pl.Series]:
    """Parses the columns of one file that have a kind, and refuses a needed one that has gaps."""
    names = [name for name in columns if name in kinds]
    parsed = thread_map(lambda name: _parse(name, columns[name], kinds[name], schema).alias(name), names)
    for name, values in zip(names, parsed, strict=True):
        if name in needed:
            columns[name].refuse(values.is_null(), f"stands where {name} is needed", "Correct it.")
    return parsed


def _parse(name: str, cells: Cells, kind: ColumnKind, schema: Schema) -> pl.Series:
    if kind == "money" and schema is ADS:
        return cells.as_money_or_blank()
    if kind != "time":
        return PARSERS[kind](cells)
    return as_end(cells) if name in ("end", "campaign_end") else as_time(cells)


def _as_written(
    columns: dict[str, Cells], parsed: list[pl.Series], kinds: dict[str, ColumnKind]
) -> pl.DataFrame:
    """Returns a file's columns as they were written, but with ids, counts and clicks in their parsed form."""
    written = {name: cells.values for name, cells in columns.items()}
    for values in parsed:
        if kinds[values.name] in ("id", "count", "click"):
            written[values.name] = values
    # Not every format that these may be written to can hold bytes.
    return pl.DataFrame(written).with_columns(pl.col(pl.Binary).bin.encode("hex"))

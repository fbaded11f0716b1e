"""Reads a table: our column names, typed values, and an account of what was set aside."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from adrank.core.errors import InputError
from adrank.core.threads import thread_map
from adrank.io.cells import PARSERS, Cells, stripped
from adrank.io.files import Source, read_raw
from adrank.io.raw import ROW, RawTable
from adrank.io.schema import (
    ADS,
    LOG,
    PAGES,
    USERS,
    ColumnKind,
    ReadOptions,
    Schema,
    candidates_for,
    is_outcome,
    is_report,
    our_names,
    plain_name,
)
from adrank.io.times import as_end, as_time

FILE = "__file__"
WIDEST_FIRST: list[ColumnKind] = ["list", "category", "time", "number"]
_TOTAL = r"(?i)^(grand |sub)?(totals?|sum|summe|gesamt|合計)(\s*[:(].*|\s+[-–]\s.*)?$"


@dataclass
class Frame:
    """A table from one file or several."""

    schema: Schema
    values: pl.DataFrame  # typed columns that we use, with FILE and ROW
    written: pl.DataFrame  # every column under our name, as it was written
    files: list[dict[str, Any]]  # how each file was understood
    features: dict[str, ColumnKind]  # columns beyond the schema that are features
    left_out: dict[str, str]  # column: why
    set_aside: list[dict[str, Any]]
    rows: int = 0  # of the whole table

    def place(self, at: int) -> str:
        return f"{self.files[self.values[FILE][at]]['file']}, row {self.values[ROW][at]}"

    @property
    def name(self) -> str:
        return self.files[0]["file"] + (f" and {len(self.files) - 1} more" if len(self.files) > 1 else "")

    @property
    def headers(self) -> list[str]:
        return [header for file in self.files for header in file["headers"]]


def header_score(schemas: Iterable[Schema], reading: ReadOptions, cells: list[str]) -> float:
    found = [(schema, candidates_for(schema, cells, reading)) for schema in schemas]
    return max(len(names) + 100 * (set(schema.needed) <= set(names)) for schema, names in found)


def read_frame(source: Source, schema: Schema, reading: ReadOptions, optional: Iterable[str] = ()) -> Frame:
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
    needed = [name for name in schema.needed if name not in optional]
    set_aside: list[dict[str, Any]] = []
    files, columns = [], []
    for table in tables:
        names = our_names(schema, table.headers, reading, table.place)
        files.append(
            {key: getattr(table, key) for key in ("format", "encoding", "delimiter", "headers", "continued")}
            | {
                "file": table.place,
                "columns": {ours: theirs for theirs, ours in names.items() if ours in schema.kinds},
            }
        )
        columns.append(_columns_of(table, names, schema, needed, set_aside))
    features, left_out = _choose_features(columns, schema, reading)
    kinds = schema.kinds | features
    if schema is LOG:
        # A column of predictions, which is read and is no feature.
        kinds |= {name.removeprefix("log."): kind for name, kind in reading.kinds.items() if kind == "share"}
    if schema is ADS:
        kinds |= {name: "list" for cells in columns for name in cells if name.startswith("target_")}
    values, written = [], []
    for number, cells in enumerate(columns):
        used = [name for name in cells if name in kinds]
        typed = thread_map(lambda name: _parse(name, cells[name], kinds[name]).alias(name), used)  # noqa: B023
        for column in (column for column in typed if column.name in needed):
            cells[column.name].refuse(
                column.is_null(), f"stands where {column.name} is needed", "Correct it."
            )
        rows = next(iter(cells.values())).table.frame[ROW]
        values.append(pl.DataFrame([rows, *typed]).with_columns(pl.lit(number, pl.UInt32).alias(FILE)))
        exact = {column.name: column for column in typed if kinds[column.name] in ("id", "count", "click")}
        written.append(pl.DataFrame({name: exact.get(name, column.values) for name, column in cells.items()}))
    frame = Frame(
        schema, pl.concat(values, how="diagonal"), stacked(written), files, features, left_out, set_aside
    )
    frame.rows = frame.values.height
    if not (frame.rows or may_be_empty):
        raise InputError(f"{frame.name}: there are no rows below the header. Export it again.")
    return frame


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A column that is a list in one file and text in the next becomes text."""
    flat = {name for frame in frames for name, dtype in frame.schema.items() if not dtype.is_nested()}
    lists = pl.selectors.list() & pl.selectors.by_name(flat, require_all=False)
    joined = [frame.with_columns(lists.cast(pl.List(pl.String)).list.join("|")) for frame in frames]
    return pl.concat(joined, how="diagonal_relaxed")


def _parse(name: str, cells: Cells, kind: ColumnKind) -> pl.Series:
    if name == "end" and kind == "time":
        return as_end(cells)
    return as_time(cells) if kind == "time" else PARSERS[kind](cells)


def _columns_of(
    table: RawTable, names: dict[str, str], schema: Schema, needed: list[str], set_aside: list[dict[str, Any]]
) -> dict[str, Cells]:
    """The file's data rows, by our column name."""
    headers = {ours: theirs for theirs, ours in names.items()}
    report = schema is LOG and is_report(headers)
    identity = (
        [headers[name] for name in ("campaign_id", "ad_group_id", "keywords") if name in headers]
        if report
        else []
    )
    for name in needed:
        if name not in headers and not (report and name == "ad_id"):
            raise InputError(
                f"{table.place}: no column is {name}. The columns are "
                f"{', '.join(map(repr, table.headers[:30]))}. Name the right one with --column {name}=NAME."
            )
    frame = pl.DataFrame(thread_map(stripped, table.frame.get_columns()))
    described = [headers[name] for name in ("request_id", "title", "user_id") if name in headers]
    identifying = identity or [headers.get(schema.needed[0], table.headers[0])]
    blank, total = _blank_and_total_rows(frame, identifying, described)
    reasons: dict[str, Any] = {
        "title": table.title_rows,
        "blank": frame[ROW].filter(blank),
        "total": frame[ROW].filter(total),
    }
    set_aside += [
        {"file": table.place, "reason": reason, "rows": len(rows), "first_row": rows[0]}
        for reason, rows in reasons.items()
        if len(rows)
    ]
    table = replace(table, frame=frame.filter(~(blank | total)))
    if report:
        parts = [Cells(table, header).as_text() for header in identity]
        ad = pl.select(pl.concat_str(parts, separator=" > ", ignore_nulls=True)).to_series()
        table.frame = table.frame.with_columns(stripped(ad).alias("ad_id"))
        # A platform's CTR is an outcome, not a prediction.
        headers = {"ad_id": "ad_id"} | {
            "reported_ctr" if ours == "ctr" else ours: theirs for ours, theirs in headers.items()
        }
    if {"date", "time"} <= headers.keys():
        date, clock = (table.frame[headers[name]].cast(pl.String) for name in ("date", "time"))
        if clock.str.contains(r"^\d\d?:\d\d").all():
            table.frame = table.frame.with_columns((date + " " + clock).alias(headers["time"]))
    columns = {ours: Cells(table, theirs) for ours, theirs in headers.items()}
    for name in needed:
        columns[name].refuse(
            columns[name].values.is_null(), f"stands where {name} is needed", "Fill it or remove the row."
        )
    return columns


def _blank_and_total_rows(
    frame: pl.DataFrame, identity: list[str], described: list[str]
) -> tuple[pl.Series, pl.Series]:
    """A total row says so in a cell and names nothing: "total" is also a word, a query and a brand."""
    texts = [name for name, dtype in frame.schema.items() if dtype == pl.String]
    first = next(name for name in frame.columns if name != ROW)
    # A table pasted from Markdown ends in a code fence.
    lead = pl.col(first).is_null() | (pl.col(first) == "```" if first in texts else False)
    blank = frame.select(pl.all_horizontal(lead, pl.exclude(ROW, first).is_null())).to_series()

    def says_total(name: str) -> pl.Expr:
        return pl.col(name).str.contains(_TOTAL).fill_null(False) if name in texts else pl.lit(False)

    names_nothing = pl.all_horizontal(
        pl.col(name).is_null() | says_total(name) for name in identity + described
    )
    total = frame.select(names_nothing).to_series() & ~blank
    if total.any() and texts:
        labels = frame.select(pl.sum_horizontal(map(says_total, texts))).to_series()
        id_is_label = frame.select(pl.any_horizontal(pl.col(identity).is_not_null())).to_series()
        at_end = (total | blank).cast(pl.Int8).cum_min(reverse=True) == 1
        return blank, total & (labels == 1) & (at_end | ~id_is_label)
    return blank, total & False


def _choose_features(
    files: list[dict[str, Cells]], schema: Schema, reading: ReadOptions
) -> tuple[dict[str, ColumnKind], dict[str, str]]:
    features: dict[str, ColumnKind] = {}
    left_out = {}
    named = set(map(plain_name, reading.features))
    for name in sorted({name for cells in files for name in cells} - schema.kinds.keys()):
        if schema is ADS and name.startswith("target_"):
            continue
        if schema not in (LOG, ADS, USERS, PAGES):
            left_out[name] = "not used"
        elif schema is LOG and name not in named:
            left_out[name] = "not named with --feature"
        elif schema is not LOG and is_outcome(name):
            left_out[name] = "an outcome"
        else:
            kind = reading.kinds.get(f"{schema.name}.{name}")
            seen = {kind} if kind else {cells[name].feature_kind() for cells in files if name in cells}
            if kind := next((kind for kind in WIDEST_FIRST if kind in seen), None):
                features[name] = kind
            else:
                left_out[name] = "empty or nested"
    return features, left_out

"""Writes a table in the format that its extension names."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from adrank.core.errors import InputError
from adrank.io.atomic import check_writable, replacing
from adrank.io.files import format_of

_SHEET_ROWS = 1_048_575


def output_format(path: Path) -> str:
    check_writable(path)
    kind = format_of(path) if path.suffix else "csv"
    if kind is None or (kind == "xlsx" and path.suffix.lower() != ".xlsx"):
        raise InputError(
            f"{path}: unknown table format. End the name in .csv, .tsv, .parquet, .jsonl or .xlsx."
        )
    return kind


def write_table(frame: pl.DataFrame, path: Path) -> None:
    write_pieces(iter([frame]), path)


def write_pieces(frames: Iterator[pl.DataFrame], path: Path) -> None:
    """Frames with the same columns, of which one at a time is in memory."""
    kind, name, first = output_format(path), path.name.lower(), next(frames)
    frames = chain([first], frames)
    out: Any
    with (
        replacing(path) as file,
        gzip.open(file, "wb", 6) if name.endswith(".gz") else nullcontext(file) as out,
    ):
        if kind == "parquet":
            register_io_source(lambda *_: frames, schema=first.schema).sink_parquet(out)
        elif kind == "xlsx":
            _write_sheet(pl.concat(frames), out, path)
        for frame in frames:
            if kind == "jsonl":
                frame.write_ndjson(out)
            else:
                separator = "\t" if name.removesuffix(".gz").endswith((".tsv", ".tab")) else ","
                _write_csv(frame, out, separator, header=frame is first)


def _write_sheet(frame: pl.DataFrame, out: Any, path: Path) -> None:
    import xlsxwriter

    if frame.height > _SHEET_ROWS:
        raise InputError(
            f"{path}: a sheet holds {_SHEET_ROWS:,} rows, not {frame.height:,}. Write .parquet or .csv."
        )
    options = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
    with xlsxwriter.Workbook(out, options | {"nan_inf_to_errors": True, "in_memory": True}) as book:
        _flat(frame).write_excel(book, dtype_formats={pl.Float64: "General"})


def write_records(rows: list[dict[str, Any]], columns: list[str], path: Path | None) -> None:
    """Without a path, as CSV on standard output."""
    frame = pl.from_dicts(rows, columns, infer_schema_length=None)
    write_table(frame, path) if path else _write_csv(frame, sys.stdout.buffer, ",")


def _write_csv(frame: pl.DataFrame, out: Any, separator: str, header: bool = True) -> None:
    _flat(frame).with_columns(_inert(pl.col(pl.String))).write_csv(
        out, separator=separator, include_header=header
    )


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists joined with |, and anything deeper as JSON."""
    columns = []
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            columns.append(pl.col(name).cast(pl.List(pl.String)).list.join("|"))
        elif dtype.is_nested():
            columns.append(pl.struct(name).struct.json_encode())
    return frame.with_columns(columns)


def _inert(text: pl.Expr) -> pl.Expr:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Reading takes it off."""
    runs = text.str.contains(r"^'*[=+\-@]") & ~text.str.contains(r"^[+-][\d.,]+([eE][+-]?\d+)?%?$")
    return pl.when(runs).then("'" + text).otherwise(text).name.keep()

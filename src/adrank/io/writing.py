"""Writes a table in the format that its extension names."""

import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack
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
    """Returns the format that a file's name asks for, or raises an error if it cannot be written."""
    check_writable(path)
    file_format = format_of(path) if path.suffix else "csv"
    if file_format is None or (file_format == "xlsx" and path.suffix.lower() != ".xlsx"):
        raise InputError(
            f"{path}: unknown table format. End the name in .csv, .tsv, .parquet, .jsonl or .xlsx."
        )
    return file_format


def write_table(frame: pl.DataFrame, path: Path) -> None:
    write_pieces(iter([frame]), path)


def write_pieces(frames: Iterator[pl.DataFrame], path: Path) -> None:
    """Writes frames with the same columns as one table, with one frame in memory at a time."""
    file_format = output_format(path)
    name = path.name.lower()
    first = next(frames)
    frames = chain([first], frames)
    with ExitStack() as stack:
        out: Any = stack.enter_context(replacing(path))
        if name.endswith(".gz"):
            out = stack.enter_context(gzip.open(out, "wb", compresslevel=6))
        if file_format == "parquet":
            register_io_source(lambda *_: frames, schema=first.schema).sink_parquet(out)
        elif file_format == "xlsx":
            _write_sheet(pl.concat(frames), out, path)
        elif file_format == "jsonl":
            for frame in frames:
                frame.write_ndjson(out)
        else:
            separator = "\t" if name.removesuffix(".gz").endswith((".tsv", ".tab")) else ","
            for frame in frames:
                _write_csv(frame, out, separator, header=frame is first)


def _write_sheet(frame: pl.DataFrame, out: Any, path: Path) -> None:
    import xlsxwriter

    if frame.height > _SHEET_ROWS:
        raise InputError(
            f"{path}: a sheet holds {_SHEET_ROWS:,} rows, not {frame.height:,}. Write .parquet or .csv."
        )
    options = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "remove_timezone": True,
        "nan_inf_to_errors": True,
        "in_memory": True,
    }
    with xlsxwriter.Workbook(out, options) as book:
        _flat(frame).write_excel(book, dtype_formats={pl.Float64: "General"})


def write_records(pieces: Iterator[list[dict[str, Any]]], schema: dict[str, type], path: Path | None) -> None:
    """Writes pieces of records as one table, or without a path as CSV on standard output."""
    frames = (pl.from_dicts(rows, schema) for rows in pieces)
    if path:
        write_pieces(frames, path)
    else:
        for number, frame in enumerate(frames):
            _write_csv(frame, sys.stdout.buffer, ",", header=not number)


def records_as_csv(rows: list[dict[str, Any]], schema: dict[str, type]) -> bytes:
    out = io.BytesIO()
    _write_csv(pl.from_dicts(rows, schema), out, ",")
    return out.getvalue()


def _write_csv(frame: pl.DataFrame, out: Any, separator: str, header: bool = True) -> None:
    escaped = _flat(frame).with_columns(_escape_formulas(pl.col(pl.String)))
    escaped.write_csv(out, separator=separator, include_header=header)


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Turns nested columns into text: lists are joined with |, and anything deeper becomes JSON."""
    columns = []
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            columns.append(pl.col(name).cast(pl.List(pl.String)).list.join("|"))
        elif dtype.is_nested():
            columns.append(pl.struct(name).struct.json_encode())
    return frame.with_columns(columns)


def _escape_formulas(text: pl.Expr) -> pl.Expr:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. Reading takes it off."""
    starts_like_formula = text.str.contains(r"^'*[=+\-@]")
    is_signed_number = text.str.contains(r"^[+-][\d.,]+([eE][+-]?\d+)?%?$")
    return pl.when(starts_like_formula & ~is_signed_number).then("'" + text).otherwise(text).name.keep()

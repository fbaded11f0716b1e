"""Writes a table in the format that its extension names."""

import gzip
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import polars as pl

from adrank.data.files import format_of
from adrank.runtime.errors import InputError
from adrank.runtime.files import check_writable, replacing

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
    kind, name = output_format(path), path.name.lower()
    if kind == "xlsx" and frame.height > _SHEET_ROWS:
        raise InputError(
            f"{path}: a sheet holds {_SHEET_ROWS:,} rows, not {frame.height:,}. Write .parquet or .csv."
        )
    out: Any
    with (
        replacing(path) as file,
        gzip.open(file, "wb", 6) if name.endswith(".gz") else nullcontext(file) as out,
    ):
        if kind == "parquet":
            frame.write_parquet(out)
        elif kind == "jsonl":
            frame.write_ndjson(out)
        elif kind == "xlsx":
            import xlsxwriter

            options = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
            with xlsxwriter.Workbook(out, options | {"nan_inf_to_errors": True, "in_memory": True}) as book:
                _flat(frame).write_excel(book, dtype_formats={pl.Float64: "General"})
        else:
            tabs = name.removesuffix(".gz").endswith((".tsv", ".tab"))
            _write_csv(frame, out, "\t" if tabs else ",")


def write_records(rows: list[dict[str, Any]], columns: list[str], path: Path | None) -> None:
    """Without a path, as CSV on standard output."""
    frame = pl.from_dicts(rows, columns, infer_schema_length=None)
    write_table(frame, path) if path else _write_csv(frame, sys.stdout.buffer, ",")


def _write_csv(frame: pl.DataFrame, out: Any, separator: str) -> None:
    _flat(frame).with_columns(_inert(pl.col(pl.String))).write_csv(out, separator=separator)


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

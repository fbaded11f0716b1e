"""Reads JSON Lines, in which each line is an object and a row."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from adrank.io import limits
from adrank.io.raw import ROW, RawTable


def read_json_lines(blocks: Iterator[tuple[str, str]], place: str) -> Iterator[RawTable]:
    """Yields a table for each block of text. `place` names the file in messages."""
    row = 1
    for text, encoding in blocks:
        if text.strip():
            frame = _parse(text.encode(), place)
            yield RawTable(
                place=place, frame=frame.with_row_index(ROW, row), format="jsonl", encoding=encoding
            )
            row += frame.height


def _parse(data: bytes, place: str) -> pl.DataFrame:
    limits.check_json_depth(data, place)
    schema = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
    # Every object gets a cell for each key that any other has.
    columns = sum(map(_column_count, schema.values()))
    limits.check_columns(columns, place)
    limits.check_text_cells(data.count(b"{"), columns, len(data), place)
    return pl.read_ndjson(data, schema=schema)


def _column_count(dtype: Any) -> int:
    """Counts the plain columns that a column of this type is stored as."""
    if isinstance(dtype, pl.Struct):
        return sum(_column_count(field.dtype) for field in dtype.fields)
    return _column_count(dtype.inner) if isinstance(dtype, pl.List) else 1

"""Reads files and data frames of any format into tables whose cells are still as the user wrote them."""

import os
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import polars as pl

from adrank.core.errors import InputError
from adrank.io import limits
from adrank.io.decoding import read_bytes, text_blocks
from adrank.io.delimited import read_csv
from adrank.io.json_lines import read_json_lines
from adrank.io.partitions import scan_partitioned, with_partitions
from adrank.io.raw import ROW, HeaderScore, RawTable
from adrank.io.sheets import read_sheets

# A source is a path, a data frame, or a list of them.
type Source = Any

PIECE_ROWS = 1_000_000
# Text is cut into pieces by size, on this guess at the length of a row.
BYTES_A_ROW = 48
_OBJECT_STORE = re.compile(r"(s3a?|gs|gcs|az|azure|abfss?|adl|file)://")
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "xlsx"),
}


def read_raw(source: Source, name: str, score: HeaderScore, encoding: str | None) -> list[RawTable]:
    """Reads a source whole, as a table for each file or sheet."""
    return list(raw_pieces(source, name, score, encoding, None))


def raw_pieces(
    source: Source, name: str, score: HeaderScore, encoding: str | None, rows: int | None = PIECE_ROWS
) -> Iterator[RawTable]:
    """Yields tables of about `rows` rows at most, so that no file has to fit in memory."""
    for single_source in single_sources(source):
        if isinstance(single_source, str | Path):
            tables = _read_file(single_source, score, encoding, rows)
        else:
            frame = _from_memory(single_source, name).lazy()
            tables = _slices(frame, f"the {name} table", "data frame", rows)
        previous_place = None
        for table in tables:
            table.continued = table.place == previous_place
            previous_place = table.place
            if isinstance(single_source, Path):
                table.frame = with_partitions(table.frame, single_source)
            yield table


def single_sources(source: Source) -> list[Any]:
    """Flattens lists and folders into single files, addresses and data frames."""
    if isinstance(source, list | tuple):
        return [single_source for part in source for single_source in single_sources(part)]
    if isinstance(source, str | os.PathLike) and not is_url(source):
        return _files_at(Path(source))
    return [source]


def is_url(source: Source) -> bool:
    return isinstance(source, str) and bool(_OBJECT_STORE.match(source))


def _slices(frame: pl.LazyFrame, place: str, file_format: str, rows: int | None) -> Iterator[RawTable]:
    """Yields `rows` rows at a time, or all at once. An empty frame still gives one table."""
    starts = range(1)
    if rows:
        height = frame.select(pl.len()).collect().item()
        starts = range(0, max(height, 1), rows)
    for start in starts:
        piece = frame.slice(start, rows).collect()
        yield RawTable(place=place, frame=piece.with_row_index(ROW, start + 1), format=file_format)


def format_of(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _files_at(path: Path) -> list[Path]:
    """Returns a file itself, or the tables in a folder without its hidden and temporary files."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and format_of(file)
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path}: this folder holds no table. Its files must end in {', '.join(FORMATS)}.")
    return files


def _from_memory(source: Any, name: str) -> pl.DataFrame:
    try:
        if type(source).__module__.startswith("pandas"):
            # A named index, such as ad_id, is a column to the user.
            levels = [level for level in source.index.names if level and level not in source.columns]
            if levels:
                source = source.reset_index(levels)
            return pl.from_pandas(source.rename(columns=str))
        return source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"The {name} table cannot be read ({_first_line(error)}). "
            "Give a path or a polars, pandas or Arrow table with one type in each column."
        ) from error


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _read_file(path: Any, score: HeaderScore, encoding: str | None, rows: int | None) -> Iterator[RawTable]:
    import fastexcel

    place = str(path)
    file_format = "parquet" if is_url(path) else format_of(path) or "csv"
    try:
        if file_format == "parquet":
            yield from _slices(_scan_parquet(path), place, file_format, rows)
        elif file_format == "xlsx":
            yield from read_sheets(read_bytes(path), place, score)
        elif file_format == "jsonl":
            yield from read_json_lines(_nonempty_blocks(path, encoding, rows), place)
        else:
            yield from read_csv(_nonempty_blocks(path, encoding, rows), place, score)
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        fastexcel.FastExcelError,
        BadZipFile,
        zlib.error,
        OSError,
    ) as error:
        raise InputError(
            f"{place}: not valid {file_format} ({_first_line(error)}). Export it again."
        ) from error


def _scan_parquet(path: Any) -> pl.LazyFrame:
    if is_url(path):
        return scan_partitioned(path)
    # A pipe or a gzipped file cannot be scanned in place.
    can_scan = path.is_file() and path.suffix.lower() != ".gz"
    source = path if can_scan else read_bytes(path)
    frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    cells = frame.select(pl.len()).collect().item() * len(frame.collect_schema())
    size = path.stat().st_size if can_scan else len(source)
    limits.check_expansion(cells, size, str(path), "Remove its repeated and empty rows, or save it as CSV.")
    return frame


def _nonempty_blocks(path: Path, encoding: str | None, rows: int | None) -> Iterator[tuple[str, str]]:
    """Returns a file's blocks of text, and refuses an empty file."""
    blocks = text_blocks(path, encoding, rows * BYTES_A_ROW if rows else -1)
    text, encoding = next(blocks, ("", ""))
    if not text.strip():
        raise InputError(f"{path}: the file is empty. Export it again.")
    return chain([(text, encoding)], blocks)

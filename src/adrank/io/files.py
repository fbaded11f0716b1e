"""Files and data frames of any format, as frames whose cells are still as the user wrote them."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from adrank.core.errors import InputError
from adrank.io.decoding import read_bytes, text_blocks
from adrank.io.delimited import read_csv
from adrank.io.raw import HEADER_WITHIN_ROWS, ROW, HeaderScore, RawTable, filled_rows, header_row, named

# A path, a data frame, or a list of them.
Source = Any

PIECE_ROWS, BYTES_A_ROW = 1_000_000, 48
_OBJECT_STORE = re.compile(r"(s3a?|gs|gcs|az|azure|abfss?|adl|file)://")
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "xlsx"),
}


def read_raw(source: Source, name: str, score: HeaderScore, encoding: str | None) -> list[RawTable]:
    """A table for each file or sheet."""
    return list(raw_pieces(source, name, score, encoding, None))


def raw_pieces(
    source: Source, name: str, score: HeaderScore, encoding: str | None, rows: int | None = PIECE_ROWS
) -> Iterator[RawTable]:
    """Tables of about `rows` rows at most, so that no file has to fit in memory."""
    for one in single_sources(source):
        if isinstance(one, str | Path):
            tables = _read_file(one, score, encoding, rows)
        else:
            tables = _slices(_from_memory(one, name).lazy(), f"the {name} table", "data frame", rows)
        last = None
        for table in tables:
            table.continued, last = table.place == last, table.place
            yield table


def single_sources(source: Source) -> list[Any]:
    """Files, addresses and data frames."""
    if isinstance(source, list | tuple):
        return [one for part in source for one in single_sources(part)]
    return (
        _files_at(Path(source)) if isinstance(source, str | os.PathLike) and not is_url(source) else [source]
    )


def is_url(source: Source) -> bool:
    return isinstance(source, str) and bool(_OBJECT_STORE.match(source))


def _slices(frame: pl.LazyFrame, place: str, kind: str, rows: int | None) -> Iterator[RawTable]:
    height = frame.select(pl.len()).collect().item() if rows else 1
    for start in range(0, max(height, 1), rows or 1):
        yield RawTable(place, frame.slice(start, rows).collect().with_row_index(ROW, start + 1), kind)


def format_of(path: Path) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and format_of(file)
        and not any(p.startswith((".", "_", "~$")) for p in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path}: this folder holds no table. Its files must end in {', '.join(FORMATS)}.")
    return files


def _from_memory(source: Any, name: str) -> pl.DataFrame:
    try:
        if type(source).__module__.startswith("pandas"):
            # A named index, such as ad_id, is a column to the user.
            levels = [level for level in source.index.names if level and level not in source.columns]
            return pl.from_pandas((source.reset_index(levels) if levels else source).rename(columns=str))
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

    place, kind = str(path), "parquet" if is_url(path) else format_of(path) or "csv"
    try:
        if kind == "parquet":
            is_plain = is_url(path) or (path.is_file() and path.suffix.lower() != ".gz")
            scanned = pl.scan_parquet(
                path if is_plain else read_bytes(path), glob=is_url(path), hive_partitioning=False
            )
            yield from _slices(scanned, place, kind, rows)
        elif kind == "xlsx":
            yield from _read_sheets(fastexcel.read_excel(read_bytes(path)), place, score)
        else:
            blocks = text_blocks(path, encoding, rows * BYTES_A_ROW if rows else -1)
            first = next(blocks, ("", ""))
            if not first[0].strip():
                raise InputError(f"{place}: the file is empty. Export it again.")
            blocks = chain([first], blocks)
            yield from _read_lines(blocks, place) if kind == "jsonl" else read_csv(blocks, place, score)
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        fastexcel.FastExcelError,
        OSError,
    ) as error:
        raise InputError(f"{place}: not valid {kind} ({_first_line(error)}). Export it again.") from error


def _read_lines(blocks: Iterator[tuple[str, str]], place: str) -> Iterator[RawTable]:
    row = 1
    for text, encoding in blocks:
        if text.strip():
            frame = pl.read_ndjson(text.encode(), infer_schema_length=None)
            yield RawTable(place, frame.with_row_index(ROW, row), "jsonl", encoding)
            row += frame.height


def _read_sheets(book: Any, place: str, score: HeaderScore) -> list[RawTable]:
    """Every sheet whose header fits as well as the best one's."""
    tables = []
    for name in book.sheet_names:
        cells = pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string"))
        if cells.height:
            top = [[cell or "" for cell in row] for row in cells.head(HEADER_WITHIN_ROWS).rows()]
            at = header_row(top, score)
            sheet = place if len(book.sheet_names) == 1 else f"{place}, sheet {name}"
            tables.append(
                RawTable(
                    sheet,
                    named(cells[at + 1 :], top[at], at, sheet),
                    "xlsx",
                    None,
                    None,
                    filled_rows(top[:at]),
                )
            )
    if not tables:
        raise InputError(f"{place}: the workbook is empty. Export it again.")
    best = max(score(table.headers) for table in tables)
    return [table for table in tables if score(table.headers) == best]

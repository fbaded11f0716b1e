"""Files and data frames of any format, as frames whose cells are still as the user wrote them."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from adrank.data.decoding import decode, read_bytes
from adrank.runtime.errors import InputError

# A path, a data frame, or a list of them.
Source = Any
# How much a row of cells looks like the header.
HeaderScore = Callable[[list[str]], float]

ROW = "__row__"
HEADER_WITHIN_ROWS = 50
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "xlsx"),
}


@dataclass
class RawTable:
    place: str  # for messages
    frame: pl.DataFrame  # has a ROW column that counts as a spreadsheet would
    format: str
    encoding: str | None = None
    delimiter: str | None = None
    title_rows: list[int] = field(default_factory=list)

    @property
    def headers(self) -> list[str]:
        return [name for name in self.frame.columns if name != ROW]


def read_raw(source: Source, name: str, score: HeaderScore, encoding: str | None) -> list[RawTable]:
    if isinstance(source, list | tuple):
        return [table for part in source for table in read_raw(part, name, score, encoding)]
    if not isinstance(source, str | os.PathLike):
        return [
            RawTable(f"the {name} table", _from_memory(source, name).with_row_index(ROW, 1), "data frame")
        ]
    return [table for path in _files_at(Path(source)) for table in _read_file(path, score, encoding)]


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
            named = [level for level in source.index.names if level and level not in source.columns]
            return pl.from_pandas((source.reset_index(named) if named else source).rename(columns=str))
        return source.collect() if isinstance(source, pl.LazyFrame) else pl.DataFrame(source)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"The {name} table cannot be read ({_first_line(error)}). "
            "Give a path or a polars, pandas or Arrow table with one type in each column."
        ) from error


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _read_file(path: Path, score: HeaderScore, encoding: str | None) -> list[RawTable]:
    import fastexcel

    data, place, kind = read_bytes(path), str(path), format_of(path) or "csv"
    if not data or data.isspace():
        raise InputError(f"{place}: the file is empty. Export it again.")
    try:
        if kind == "parquet":
            return [RawTable(place, pl.read_parquet(data).with_row_index(ROW, 1), kind)]
        if kind == "xlsx":
            return _read_sheets(fastexcel.read_excel(data), place, score)
        text, encoding = decode(data, place, encoding)
        del data
        if kind == "jsonl":
            frame = pl.read_ndjson(text.encode(), infer_schema_length=None)
            return [RawTable(place, frame.with_row_index(ROW, 1), kind, encoding)]
        return [_read_csv(text, place, score, encoding)]
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        fastexcel.FastExcelError,
        OSError,
    ) as error:
        raise InputError(f"{place}: not valid {kind} ({_first_line(error)}). Export it again.") from error


def _read_sheets(book: Any, place: str, score: HeaderScore) -> list[RawTable]:
    """Every sheet whose header fits as well as the best one's."""
    tables = []
    for name in book.sheet_names:
        cells = pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string"))
        if cells.height:
            top = [[cell or "" for cell in row] for row in cells.head(HEADER_WITHIN_ROWS).rows()]
            at = _header_row(top, score)
            sheet = place if len(book.sheet_names) == 1 else f"{place}, sheet {name}"
            tables.append(
                RawTable(
                    sheet, _named(cells[at + 1 :], top[at], at, sheet), "xlsx", None, None, _filled(top[:at])
                )
            )
    if not tables:
        raise InputError(f"{place}: the workbook is empty. Export it again.")
    best = max(score(table.headers) for table in tables)
    return [table for table in tables if score(table.headers) == best]


def _header_row(top: list[list[str]], score: HeaderScore) -> int:
    return max(range(len(top)), key=lambda at: (score(top[at]), any(map(str.strip, top[at]))))


def _filled(rows: list[list[str]]) -> list[int]:
    return [number for number, row in enumerate(rows, 1) if any(map(str.strip, row))]


def _named(cells: pl.DataFrame, header: Sequence[str], at: int, place: str) -> pl.DataFrame:
    kept = {}
    for number, (column, name) in enumerate(zip(cells, map(str.strip, header), strict=True), 1):
        if name in kept:
            raise InputError(f"{place}: two columns are named {name!r}. Rename or remove one.")
        # A first column without a name is a saved row index.
        if name or (number > 1 and column.str.strip_chars().str.len_bytes().max()):
            kept[name or f"column {number}"] = column
    return pl.DataFrame(kept).with_row_index(ROW, at + 2)


def _records(text: str, delimiter: str, strict: bool) -> Any:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _delimiter_of(sample: str, score: HeaderScore) -> str:
    """The one that makes the best header, since rows of text or of lists are full of the others."""
    fits = {
        delimiter: max(
            map(score, islice(_records(sample, delimiter, strict=False), HEADER_WITHIN_ROWS)), default=0
        )
        for delimiter in ",;\t|"
    }
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) == 1:
        return best[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=best)
    return (dialect and dialect.delimiter) or best[0]


def _read_csv(text: str, place: str, score: HeaderScore, encoding: str) -> RawTable:
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise InputError(
            f"{place}, line {line}: there is a NUL character, so the file is damaged. Export it again."
        )
    sample = "".join(islice(_lines(text), 2 * HEADER_WITHIN_ROWS))[:100_000]
    delimiter = _delimiter_of(sample, score)
    top = list(islice(_records(text, delimiter, strict=False), HEADER_WITHIN_ROWS))
    at = _header_row(top, score)
    width = len(top[at])
    records = _records(text, delimiter, strict=False)
    list(islice(records, at + 1))
    body = text[sum(map(len, islice(_lines(text), records.line_num))) :]
    schema = {str(number): pl.String for number in range(width)}

    def parse(body: str) -> pl.DataFrame:
        # The first line fixes the width, whatever the rows after it hold.
        data = f"{delimiter.join(schema)}\n{body}".encode()
        return pl.read_csv(data, separator=delimiter, schema=schema)

    try:
        cells = parse(body) if _quotes_are_regular(body, delimiter) else None
    except pl.exceptions.ComputeError:
        cells = None
    if cells is None:
        cells = parse(_tidied(body, delimiter, width, at + 2, place))
    if "'" in body:
        # The apostrophe that keeps a spreadsheet from running a cell is not part of the text.
        cells = cells.select(pl.all().str.replace(r"^'('*[=+\-@])", "$1"))
    return RawTable(place, _named(cells, top[at], at, place), "csv", encoding, delimiter, _filled(top[:at]))


def _quotes_are_regular(body: str, delimiter: str) -> bool:
    """polars takes any quote, even that of `5" nail`, to open a field."""
    inside = f"[^{delimiter}\n]"
    return '"' not in re.sub(f'"(?<!{inside}")[^"]*+(?:""[^"]*+)*+"(?!{inside})', "", body)


def _tidied(body: str, delimiter: str, width: int, first_row: int, place: str) -> str:
    """The same rows with regular quotes and no empty cells past the header's."""
    out = io.StringIO()
    writer, row = csv.writer(out, delimiter=delimiter, lineterminator="\n"), first_row
    try:
        for cells in _records(re.sub(f'" +(?=[{delimiter}\n])', '"', body), delimiter, strict=True):
            if any(map(str.strip, cells[width:])):
                raise csv.Error(f"{len(cells)} cells under a header of {width}")
            writer.writerow(cells[:width])
            row += 1
    except csv.Error as error:
        raise InputError(
            f"{place}, row {row}: {error}. Put quotes around a cell that holds {delimiter!r} or a quote, "
            "and double the quotes inside it."
        ) from error
    return out.getvalue()

"""Holds a table whose cells are still as the user wrote them, and finds its header."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from adrank.core.errors import InputError

# Scores how much a row of cells looks like the header.
type HeaderScore = Callable[[list[str]], float]
ROW = "__row__"
HEADER_WITHIN_ROWS = 50


@dataclass
class RawTable:
    """Holds the cells of a file, a sheet or a piece of one, before any column is parsed."""

    place: str  # for messages
    frame: pl.DataFrame  # has a ROW column that counts as a spreadsheet would
    format: str
    encoding: str | None = None
    delimiter: str | None = None
    title_rows: list[int] = field(default_factory=list)  # the filled rows above the header
    rounded_numbers: list[float] = field(default_factory=list)  # those that a sheet could not hold exactly
    continued: bool = False  # whether it goes on from the last piece of its file
    cut_row: int | None = None  # its last row, if that seems to have been cut short
    ends_in_newline: bool = True

    @property
    def headers(self) -> list[str]:
        return [name for name in self.frame.columns if name != ROW]


def place_of_row(file: str, file_format: str, row: int) -> str:
    """Names a row for messages. That of an XML file is known by the line that it starts on."""
    return f"{file}, {'line' if file_format == 'xml' else 'row'} {row}"


def header_row(top: list[list[str]], score: HeaderScore) -> int:
    """Returns the index of the row that scores best as a header. A tie goes to the first filled row."""
    return max(range(len(top)), key=lambda index: (score(top[index]), _is_filled(top[index])))


def filled_rows(rows: list[list[str]]) -> list[int]:
    """Returns the numbers, from 1, of the rows that are not blank."""
    return [number for number, row in enumerate(rows, 1) if _is_filled(row)]


def _is_filled(row: list[str]) -> bool:
    return any(map(str.strip, row))


def with_header(cells: pl.DataFrame, header: Sequence[str], first_row: int, place: str) -> pl.DataFrame:
    """Names the columns, drops the empty ones that have no name, and numbers the rows from `first_row`."""
    columns = {}
    for number, (column, name) in enumerate(zip(cells, map(str.strip, header), strict=True), 1):
        if name in columns:
            raise InputError(f"{place}: two columns are named {name!r}. Rename or remove one.")
        if name:
            columns[name] = column
        # A first column without a name is a saved row index.
        elif number > 1 and column.str.strip_chars().str.len_bytes().max():
            columns[f"column {number}"] = column
    return pl.DataFrame(columns).with_row_index(ROW, first_row)

"""A table whose cells are still as the user wrote them, and how its header is found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import polars as pl

from adrank.core.errors import InputError

# How much a row of cells looks like the header.
HeaderScore = Callable[[list[str]], float]
ROW = "__row__"
HEADER_WITHIN_ROWS = 50


@dataclass
class RawTable:
    place: str  # for messages
    frame: pl.DataFrame  # has a ROW column that counts as a spreadsheet would
    format: str
    encoding: str | None = None
    delimiter: str | None = None
    title_rows: list[int] = field(default_factory=list)

    continued: bool = False  # whether it goes on from the last piece of its file

    @property
    def headers(self) -> list[str]:
        return [name for name in self.frame.columns if name != ROW]


def header_row(top: list[list[str]], score: HeaderScore) -> int:
    return max(range(len(top)), key=lambda at: (score(top[at]), any(map(str.strip, top[at]))))


def filled_rows(rows: list[list[str]]) -> list[int]:
    return [number for number, row in enumerate(rows, 1) if any(map(str.strip, row))]


def named(cells: pl.DataFrame, header: Sequence[str], at: int, place: str) -> pl.DataFrame:
    kept = {}
    for number, (column, name) in enumerate(zip(cells, map(str.strip, header), strict=True), 1):
        if name in kept:
            raise InputError(f"{place}: two columns are named {name!r}. Rename or remove one.")
        # A first column without a name is a saved row index.
        if name or (number > 1 and column.str.strip_chars().str.len_bytes().max()):
            kept[name or f"column {number}"] = column
    return pl.DataFrame(kept).with_row_index(ROW, at + 2)

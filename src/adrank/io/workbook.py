"""Looks inside an xlsx archive for what fastexcel does not tell.

fastexcel allocates the whole rectangle around a sheet's cells, reads an error such as `#REF!` as an empty
cell, and does not say whether a cell held a number or text.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from zipfile import ZipFile

import polars as pl

from adrank.core.errors import InputError
from adrank.io import limits

_CHUNK_BYTES = 4_000_000
_CELLS_A_FILLED_CELL = 10
# This matches a cell that has content, from its tag to the end of its value.
_FILLED_CELL = (
    r"<(?:[a-z0-9]+:)?c [^>]*[^/>]>\s*(?:<(?:[a-z0-9]+:)?f[^>]*>(?:[^<]*</[^>]*>)?\s*)?<[^/][^>]*>[^<]*"
)
_LONG_NUMBER = r"v>-?(?:[0-9]{16}|[0-9.]+[Ee]\+?[0-9]{2})"
_ERROR_TYPE = re.compile(rb"""( t=["'])e(["'][^<>]*>)""")
_SAVE_AS_CSV = "Save it as CSV."


@dataclass
class Workbook:
    """Holds a workbook that is safe to load."""

    data: bytes
    rounded_numbers: list[float] = field(default_factory=list)  # too long to have kept every digit


@dataclass
class _SheetSurvey:
    """Sums up the filled cells of one sheet."""

    cells: int = 0
    last_row: int = 0
    last_column: str = ""
    shared_text_bytes: int = 0
    has_errors: bool = False
    rounded_numbers: list[float] = field(default_factory=list)

    def add(self, cells: pl.Series, shared_lengths: pl.Series) -> None:
        """Counts more cells, each given as its XML."""
        self.cells += len(cells)
        references = cells.str.extract(r""" r=["']([A-Za-z]+[0-9]+)""").drop_nulls().str.to_uppercase()
        columns = references.str.strip_chars_end("0123456789").unique()
        rows = references.str.strip_chars_start("ABCDEFGHIJKLMNOPQRSTUVWXYZ").cast(pl.Int64)
        self.last_column = max([self.last_column, *columns], key=_column_number)
        self.last_row = max([self.last_row, *rows.top_k(1)])
        self.has_errors |= cells.str.contains(r""" t=["']e["']""").any()

        shared = _values(cells.filter(cells.str.contains(r""" t=["']s["']"""))).cast(pl.UInt32, strict=False)
        self.shared_text_bytes += int(shared_lengths.gather(shared.drop_nulls()).sum())

        long_cells = cells.filter(cells.str.contains(_LONG_NUMBER))
        is_text = long_cells.str.contains(r""" t=["'][^n]""")
        numbers = _values(long_cells.filter(~is_text)).cast(pl.Float64, strict=False).abs()
        # A spreadsheet turns digits after the 15th into zeros, and a float keeps none above 2**53.
        is_rounded = (numbers >= 2**53) | ((numbers >= 1e15) & (numbers % 10 == 0))
        self.rounded_numbers += numbers.filter(is_rounded).to_list()

    @property
    def area(self) -> int:
        return self.last_row * _column_number(self.last_column)


def checked_workbook(data: bytes, place: str) -> Workbook:
    """Refuses a workbook that would fill the memory, and turns the error cells of any other into text."""
    with ZipFile(io.BytesIO(data)) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(unpacked_bytes, len(data), place, _SAVE_AS_CSV)
        shared_lengths = _shared_text_lengths(archive)
        sheets = {}
        for name in archive.namelist():
            if "sheet" in name.lower() and name.lower().endswith(".xml"):
                sheets[name] = _SheetSurvey()
                for cells in _filled_cells(archive, name):
                    sheets[name].add(cells, shared_lengths)
        surveys = list(sheets.values())
        _check_area(surveys, place)
        shared_text_bytes = sum(sheet.shared_text_bytes for sheet in surveys)
        limits.check_expansion(shared_text_bytes, len(data), place, _SAVE_AS_CSV)
        with_errors = {name for name, sheet in sheets.items() if sheet.has_errors}
        return Workbook(
            data=_with_errors_as_text(archive, with_errors) if with_errors else data,
            rounded_numbers=[number for sheet in surveys for number in sheet.rounded_numbers],
        )


def _check_area(sheets: list[_SheetSurvey], place: str) -> None:
    filled_cells = sum(sheet.cells for sheet in sheets)
    if sum(sheet.area for sheet in sheets) > limits.CELL_ALLOWANCE + _CELLS_A_FILLED_CELL * filled_cells:
        largest = max(sheets, key=lambda sheet: sheet.area)
        raise InputError(
            f"{place}: a sheet reaches to {largest.last_column}{largest.last_row}, but nearly all of it is "
            "empty. Delete the stray cells beyond the table."
        )


def _shared_text_lengths(archive: ZipFile) -> pl.Series:
    """Returns the size of each text that cells refer to by its number."""
    names = [name for name in archive.namelist() if name.lower().endswith("sharedstrings.xml")]
    xml = b"".join(map(archive.read, names))
    texts = re.split(rb"<(?:\w+:)?si\b", xml)[1:]
    return pl.Series(list(map(len, texts)), dtype=pl.Int64)


def _filled_cells(archive: ZipFile, name: str) -> Iterator[pl.Series]:
    """Yields the XML of a sheet's filled cells, some rows at a time."""
    with archive.open(name) as file:
        rest = b""
        while chunk := file.read(_CHUNK_BYTES):
            rows, _, rest = (rest + chunk).rpartition(b"row>")
            xml = pl.Series([rows.decode(errors="replace")])
            yield xml.str.extract_all(_FILLED_CELL).explode().drop_nulls()


def _values(cells: pl.Series) -> pl.Series:
    return cells.str.split(">").list.last()


def _column_number(letters: str) -> int:
    """Returns 1 for column A, 27 for column AA, and so on."""
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _with_errors_as_text(archive: ZipFile, sheet_names: set[str]) -> bytes:
    """Copies an archive, with the error cells of the named sheets marked as text."""
    copy = io.BytesIO()
    with ZipFile(copy, "w") as copied:
        for name in dict.fromkeys(archive.namelist()):
            content = archive.read(name)
            copied.writestr(name, _ERROR_TYPE.sub(rb"\1str\2", content) if name in sheet_names else content)
    return copy.getvalue()

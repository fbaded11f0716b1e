"""Reads the sheets of a spreadsheet as tables of text."""

import io
import zipfile

import polars as pl

from adrank.core.errors import InputError
from adrank.io.raw import HEADER_WITHIN_ROWS, HeaderScore, RawTable, filled_rows, header_row, with_header
from adrank.io.workbook import Workbook, checked_workbook


def read_sheets(data: bytes, place: str, score: HeaderScore) -> list[RawTable]:
    """Reads every sheet whose header fits as well as the best one's."""
    import fastexcel

    # An .xls file is no zip archive, and its format keeps it small.
    workbook = checked_workbook(data, place) if zipfile.is_zipfile(io.BytesIO(data)) else Workbook(data)
    book = fastexcel.read_excel(workbook.data)
    tables = []
    for name in book.sheet_names:
        cells = pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string"))
        if not cells.height:
            continue
        top = [[cell or "" for cell in row] for row in cells.head(HEADER_WITHIN_ROWS).rows()]
        header_index = header_row(top, score)
        sheet = place if len(book.sheet_names) == 1 else f"{place}, sheet {name}"
        body = cells[header_index + 1 :]
        table = RawTable(
            place=sheet,
            frame=with_header(body, top[header_index], first_row=header_index + 2, place=sheet),
            format="xlsx",
            title_rows=filled_rows(top[:header_index]),
            rounded_numbers=workbook.rounded_numbers,
        )
        tables.append(table)
    if not tables:
        raise InputError(f"{place}: the workbook is empty. Export it again.")
    best = max(score(table.headers) for table in tables)
    return [table for table in tables if score(table.headers) == best]

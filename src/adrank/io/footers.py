"""Finds the notices, such as a copyright line, that a report prints below its table."""

import re

import polars as pl

from adrank.io.raw import ROW, RawTable

_FOOTER_WITHIN_ROWS = 20
_MAX_NOTICE_CHARACTERS = 300
_NOTICE = re.compile(
    r"©|all rights reserved|^(\(c\)|copyright|confidential)\W"
    r"|^(report |data )?(generated|downloaded|exported|created)(:| (on|at|by|from|in)\b)|^(source|notes?):",
    re.IGNORECASE,
)
_DATED_COPYRIGHT = re.compile(r"(©|\(c\)|copyright)\W*(c\W+)?(19|20)\d\d\b", re.IGNORECASE)


def footer_rows(table: RawTable) -> pl.Series:
    """Flags the notices that have only blank rows and other notices below them."""
    footers = []
    if table.format in ("csv", "xlsx"):
        last_rows = table.frame.tail(_FOOTER_WITHIN_ROWS).reverse()
        for row, cells in zip(last_rows[ROW], last_rows.drop(ROW).rows(), strict=True):
            filled = [cell for cell in cells if cell]
            if not filled:
                continue
            if not _is_notice(filled, len(cells)):
                break
            footers.append(row)
    return table.frame[ROW].is_in(footers)


def _is_notice(cells: list[str], columns: int) -> bool:
    """Tells a notice from a row of data, whose query or title may also speak of copyright."""
    first, *others = cells
    if not others and columns > 1 and len(first) <= _MAX_NOTICE_CHARACTERS:
        return bool(_NOTICE.search(first))
    # Commas cut a notice into cells, none of which is a count or a price.
    return bool(_DATED_COPYRIGHT.match(first)) and not re.search(r"\d", "".join(others))

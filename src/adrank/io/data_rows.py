"""Picks a file's rows of data out from among its titles, totals and other rows, and names their columns."""

from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from adrank.core.errors import InputError
from adrank.core.threads import thread_map
from adrank.io.cells import Cells, stripped
from adrank.io.footers import footer_rows
from adrank.io.match_types import apply_match_types
from adrank.io.raw import ROW, RawTable
from adrank.io.schema import ADS, LOG, REPORT_AD_ID, REPORT_ID_COLUMNS, Schema, is_report

_TOTAL = r"(?i)^(grand |sub)?(totals?|sum|summe|gesamt|合計)(\s*[:(].*|\s+[-–]\s.*)?$"
# A row with a value in one of these is about something, and so is no total.
_DESCRIBING_COLUMNS = ("request_id", "title", "user_id")
_SHEET_ERROR = r"^#(N/A|[A-Z/0_]+[!?])$"
_COMPACT_CLOCK = r"^([01]?\d|2[0-3])[0-5]\d([0-5]\d)?$"


class DataRows(NamedTuple):
    """Holds one file's rows of data, and what became of its other rows."""

    columns: dict[str, Cells]  # by our name
    set_aside: list[dict[str, Any]]
    negatives: pl.DataFrame  # the keywords of rows whose match type is negative


def data_rows(table: RawTable, names: dict[str, str], schema: Schema, needed: list[str]) -> DataRows:
    """Returns a file's rows of data by our column names, and an account of the rows that were set aside.

    `names` maps each of the file's headers to our name for it.
    """
    headers = {name: header for header, name in names.items()}
    from_platform = schema is LOG and is_report(headers)
    for name in needed:
        is_derived = from_platform and name == "ad_id"
        if name not in headers and not is_derived:
            raise InputError(
                f"{table.place}: no column is {name}. The columns are "
                f"{', '.join(map(repr, table.headers[:30]))}. Name the right one with --column {name}=NAME."
            )
    id_headers = [headers.get(schema.needed[0], table.headers[0])]
    if from_platform:
        id_headers = _headers_of(REPORT_ID_COLUMNS, headers) or [headers["query"]]

    table = replace(table, frame=_cleaned(table, names, schema))
    blank = _blank_rows(table.frame)
    footer = footer_rows(table) & ~blank
    total = _total_rows(table.frame, blank | footer, id_headers, _headers_of(_DESCRIBING_COLUMNS, headers))
    flags_by_reason = {"blank": blank, "total": total, "footer": footer}
    is_data = ~(blank | total | footer)
    negatives = pl.DataFrame()
    if from_platform or schema is ADS:
        matched = apply_match_types(table, headers, is_data, is_report=from_platform)
        if matched:
            table = matched.table
            negatives = matched.negatives
            flags_by_reason["negative keyword"] = matched.is_negative
            is_data &= ~matched.is_negative
    rows_by_reason: dict[str, Any] = {"title": table.title_rows}
    rows_by_reason |= {reason: table.frame[ROW].filter(flags) for reason, flags in flags_by_reason.items()}
    set_aside = [
        {"file": table.place, "reason": reason, "rows": len(rows), "first_row": rows[0]}
        for reason, rows in rows_by_reason.items()
        if len(rows)
    ]
    table = replace(table, frame=table.frame.filter(is_data))

    if from_platform:
        table.frame = table.frame.with_columns(
            ad_id=_report_ad_ids(table, _headers_of(REPORT_ID_COLUMNS, headers))
        )
        headers = _report_headers(headers)
    if "date" in headers and "time" in headers:
        table.frame = _with_date_in_time(table, headers["date"], headers["time"])
    columns = {name: Cells(table, header) for name, header in headers.items()}
    for name in needed:
        cells = columns[name]
        cells.refuse(cells.values.is_null(), f"stands where {name} is needed", "Fill it or remove the row.")
    return DataRows(columns=columns, set_aside=set_aside, negatives=negatives)


def _cleaned(table: RawTable, names: dict[str, str], schema: Schema) -> pl.DataFrame:
    """Strips the cells. NaN and a sheet's errors count as blank, except where a blank would lift a limit."""

    def clean(values: pl.Series) -> pl.Series:
        name = names.get(values.name, "")
        kind = schema.kinds.get(name)
        is_limit = schema is ADS and (kind in ("money", "time", "count") or name.endswith("status"))
        if schema is ADS and kind == "money" and values.dtype.is_float() and values.is_nan().any():
            values = values.cast(pl.String)
        if table.format == "xlsx" and values.dtype == pl.String and not is_limit:
            values = values.str.replace(_SHEET_ERROR, "")
        return stripped(values)

    return pl.DataFrame(thread_map(clean, table.frame.get_columns()))


def _headers_of(names: tuple[str, ...], headers: dict[str, str]) -> list[str]:
    return [headers[name] for name in names if name in headers]


def _report_ad_ids(table: RawTable, id_headers: list[str]) -> pl.Series:
    """Makes ids such as `campaign > ad group > keyword`."""
    if not id_headers:
        return pl.repeat(REPORT_AD_ID, table.frame.height, eager=True)
    parts = [Cells(table, header).as_text() for header in id_headers]
    return stripped(pl.select(pl.concat_str(parts, separator=" > ", ignore_nulls=True)).to_series())


def _report_headers(headers: dict[str, str]) -> dict[str, str]:
    """Adds the derived ad id, and renames a platform's CTR, which is an outcome and not a prediction."""
    renamed = {"ad_id": "ad_id"}
    for name, header in headers.items():
        renamed["reported_ctr" if name == "ctr" else name] = header
    return renamed


def _with_date_in_time(table: RawTable, date_header: str, time_header: str) -> pl.DataFrame:
    """Puts the date in front of a time column that holds only clock times."""
    frame = table.frame
    date = frame[date_header].cast(pl.String)
    clock = frame[time_header].cast(pl.String)
    if clock.str.contains(r"^\d\d?:\d\d").all():
        return frame.with_columns((date + " " + clock).alias(time_header))
    if clock.str.contains(_COMPACT_CLOCK).all():
        remedy = "Write it as 09:15:02, or leave the date out with --ignore."
        Cells(table, time_header).refuse(clock.is_not_null(), "could be a clock time or seconds", remedy)
    return frame


def _blank_rows(frame: pl.DataFrame) -> pl.Series:
    first = next(name for name in frame.columns if name != ROW)
    starts_blank = pl.col(first).is_null()
    if frame.schema[first] == pl.String:
        # A table pasted from Markdown ends in a code fence.
        starts_blank |= pl.col(first) == "```"
    return frame.select(pl.all_horizontal(starts_blank, pl.exclude(ROW, first).is_null())).to_series()


def _total_rows(
    frame: pl.DataFrame, blank: pl.Series, id_headers: list[str], describing_headers: list[str]
) -> pl.Series:
    """Flags the rows that say "total" in one cell and name nothing, as it is also a query and a brand."""
    text_headers = [header for header, dtype in frame.schema.items() if dtype == pl.String]

    def says_total(header: str) -> pl.Expr:
        if header not in text_headers:
            return pl.lit(False)
        return pl.col(header).str.contains(_TOTAL).fill_null(False)

    names_nothing = pl.all_horizontal(
        pl.col(header).is_null() | says_total(header) for header in id_headers + describing_headers
    )
    may_be_total = frame.select(names_nothing).to_series() & ~blank
    if not (may_be_total.any() and text_headers):
        return pl.repeat(False, frame.height, eager=True)
    total_cells = frame.select(pl.sum_horizontal(map(says_total, text_headers))).to_series()
    # An id that reads "total" may be a real one, unless the row is at the end of the table.
    has_id = frame.select(pl.any_horizontal(pl.col(id_headers).is_not_null())).to_series()
    at_end = (may_be_total | blank).cast(pl.Int8).cum_min(reverse=True) == 1
    return may_be_total & (total_cells == 1) & (at_end | ~has_id)

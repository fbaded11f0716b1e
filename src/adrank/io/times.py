"""Parses times into Unix seconds.

The unit or spelling is worked out for each file. A time without a zone is UTC.
"""

from itertools import product

import polars as pl

from adrank.core.calendar import DAY
from adrank.io.cells import Cells
from adrank.io.compact_times import REMEDY, compact_times

_MIXED = "is not in the format of the column's other times"
_CLOCKS = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p"]
_ZONED_CLOCKS = [" %H:%M:%S%.f%#z", " %H:%M%#z"]
# chrono reads "26" as the year 26 under %Y, so the short years come first.
_DAY_FIRST = ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"]
_MONTH_FIRST = ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"]
_DATES = [
    *["%Y-%m-%d", "%d.%m.%y", "%d.%m.%Y", *_DAY_FIRST, *_MONTH_FIRST, "%Y/%m/%d", "%Y.%m.%d"],
    *["%d %B %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y", "%a %d %b %Y", "%Y年%m月%d日"],
]
_SPREADSHEET_DAYS = (36_526, 55_000)  # 2000 to 2050
_SPREADSHEET_EPOCH = 25_569
_YEAR_1800 = -5_364_662_400


def as_time(cells: Cells) -> pl.Series:
    """Parses a column of dates, numbers or text into Unix seconds."""
    values = cells.values
    if values.dtype in (pl.Date, pl.Datetime):
        return _seconds(values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values)
    if values.dtype.is_numeric() or values.null_count() == len(values):
        return _from_numbers(cells, values.cast(pl.Float64))
    text = cells.as_text()
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() <= text.count() / 2:
        return _from_text(cells, text)
    cells.refuse(text.is_not_null() & numbers.is_null(), _MIXED, REMEDY)
    return _from_numbers(cells, numbers)


def as_end(cells: Cells) -> pl.Series:
    """Parses the exclusive ends of periods. A date without a clock time includes that whole day."""
    times = as_time(cells)
    values = cells.values
    if values.dtype == pl.Datetime:
        is_date = pl.Series([getattr(values.dtype, "time_zone", None) is None])
    else:
        # A sheet stores a date as its midnight, and a long number is a Unix time.
        clock_pattern = r"^\d{9}" if cells.table.format == "xlsx" else r":|^\d{9}"
        is_date = ~cells.as_text().str.contains(clock_pattern)
    is_whole_day = (times % DAY == 0) & is_date
    return times + is_whole_day.replace_strict({True: DAY, False: 0}, return_dtype=pl.Float64)


def _seconds(times: pl.Series) -> pl.Series:
    return times.dt.epoch("us") / 1e6


def _from_numbers(cells: Cells, numbers: pl.Series) -> pl.Series:
    """Parses compact dates such as 20260314, a spreadsheet's day numbers, or Unix times in any usual unit."""
    cells.refuse(~numbers.is_finite(), "is not a time", REMEDY)
    typical = numbers.abs().quantile(0.5)
    if not isinstance(typical, float):
        return numbers
    if typical >= 1e8:
        # Beside real dates, a value a hundred times off is in another unit.
        off = ~(numbers.abs() / typical).is_between(0.01, 100)
        cells.refuse(off & (numbers.abs() >= 1e9) & (typical >= 1e9), _MIXED, REMEDY)
    dates = compact_times(cells, typical)
    if dates is not None:
        return _seconds(dates)
    if numbers.is_between(*_SPREADSHEET_DAYS).all():
        return ((numbers - _SPREADSHEET_EPOCH) * DAY).round()
    for units_per_second in (1, 1e3, 1e6):
        if typical / units_per_second < 1e11:
            return numbers / units_per_second
    return numbers / 1e9


def _parse_format(text: pl.Series, date: str, clocks: list[str]) -> pl.Series:
    """Parses the times that are written in one date format, and leaves the others null.

    Spreadsheets drop a clock of midnight and seconds of zero, so one column may use several clocks.
    """
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for clock in clocks:
        unparsed = (seconds.is_null() & text.is_not_null()).arg_true()
        # Failing is slow, so a clock is first tried on a few.
        sample = text[unparsed].gather_every(len(unparsed) // 200 + 1)
        if len(unparsed) and sample.str.to_datetime(date + clock, strict=False).count():
            times = text[unparsed].str.to_datetime(date + clock, strict=False, cache=False)
            seconds.scatter(unparsed, _seconds(times))
    return seconds.set((seconds < _YEAR_1800).fill_null(False), None)


def _from_text(cells: Cells, text: pl.Series) -> pl.Series:
    """Parses text in the format that fits best, and refuses a column that is mixed or ambiguous."""
    # Rows of a request share their time, and parsing costs more than finding the runs.
    runs = text.rle_id()
    text = text.rle().struct.field("value")
    text = (
        text.str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace(r" ?(UTC|GMT)$", "Z")
        .str.replace_all(", ", " ", literal=True)
    )
    sample = text.drop_nulls().gather_every(text.count() // 50 + 1)
    candidates = []
    for date, clocks in product(_DATES, (_CLOCKS, _ZONED_CLOCKS)):
        if not _parse_format(sample, date, clocks).count():
            continue
        seconds = _parse_format(text, date, clocks)
        candidates.append(seconds)
        # Where the day first fits, the month first may fit as well.
        if seconds.count() == text.count() and date not in _DAY_FIRST:
            break
    if not candidates:
        cells.refuse(cells.values.is_not_null(), "is not a time", REMEDY)
    best, *others = sorted(candidates, key=lambda seconds: -seconds.count())
    cells.refuse((text.is_not_null() & best.is_null())[runs], _MIXED, REMEDY)
    if others and others[0].count() == best.count():
        cells.refuse((others[0] != best)[runs], "could have the day or the month first", REMEDY)
    return best[runs]

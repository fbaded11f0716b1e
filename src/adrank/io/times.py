"""Times as Unix seconds. The unit or spelling is worked out for each file; a time without a zone is UTC."""

import polars as pl

from adrank.core.calendar import DAY
from adrank.io.cells import Cells

_MIXED = "is not in the format of the column's other times"
_REMEDY = "Write every time in one format, such as 2026-03-14T09:15:02Z."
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
    values = cells.values
    if values.dtype in (pl.Date, pl.Datetime):
        return _seconds(values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values)
    if values.dtype.is_numeric() or values.null_count() == len(values):
        return _from_numbers(cells, values.cast(pl.Float64))
    text = cells.as_text()
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() <= text.count() / 2:
        return _from_text(cells, text)
    cells.refuse(text.is_not_null() & numbers.is_null(), _MIXED, _REMEDY)
    return _from_numbers(cells, numbers)


def as_end(cells: Cells) -> pl.Series:
    """The moment after the last one. A date without a clock time includes that whole day."""
    times, values = as_time(cells), cells.values
    if values.dtype == pl.Datetime:
        is_date = pl.Series([getattr(values.dtype, "time_zone", None) is None])
    else:
        # A sheet stores a date as its midnight, and a long number is a Unix time.
        is_date = ~cells.as_text().str.contains(r"^\d{9}" if cells.table.format == "xlsx" else r":|^\d{9}")
    return times + DAY * ((times % DAY == 0) & is_date).cast(pl.Float64)


def _seconds(times: pl.Series) -> pl.Series:
    return times.dt.epoch("us") / 1e6


def _from_numbers(cells: Cells, numbers: pl.Series) -> pl.Series:
    cells.refuse(~numbers.is_finite(), "is not a time", _REMEDY)
    typical = numbers.abs().quantile(0.5)
    if not isinstance(typical, float):
        return numbers
    if typical >= 1e8:
        # Beside real dates, a value a hundred times off is in another unit.
        off = ~(numbers.abs() / typical).is_between(0.01, 100)
        cells.refuse(off & (numbers.abs() >= 1e9) & (typical >= 1e9), _MIXED, _REMEDY)
    for pattern, digits in (("%Y%m%d", 8), ("%Y%m%d%H%M%S", 14)):
        if numbers.is_between(1.99 * 10 ** (digits - 1), 2.1 * 10 ** (digits - 1)).all():
            dates = numbers.cast(pl.Int64).cast(pl.String).str.to_datetime(pattern, strict=False)
            if dates.count() == numbers.count():
                return _seconds(dates)
    if numbers.is_between(*_SPREADSHEET_DAYS).all():
        return ((numbers - _SPREADSHEET_EPOCH) * DAY).round()
    return numbers / next(unit for unit in (1, 1e3, 1e6, 1e9) if typical / unit < 1e11 or unit == 1e9)


def _parsed(text: pl.Series, date: str, clocks: list[str]) -> pl.Series:
    """Spreadsheets drop a clock of midnight and seconds of zero, so one column may use several clocks."""
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for clock in clocks:
        left = (seconds.is_null() & text.is_not_null()).arg_true()
        # Failing is slow, so a clock is first tried on a few.
        some = text[left].gather_every(len(left) // 200 + 1)
        if len(left) and some.str.to_datetime(date + clock, strict=False).count():
            seconds.scatter(
                left, _seconds(text[left].str.to_datetime(date + clock, strict=False, cache=False))
            )
    return seconds.set((seconds < _YEAR_1800).fill_null(False), None)


def _from_text(cells: Cells, text: pl.Series) -> pl.Series:
    # Rows of a request share their time, and parsing costs more than finding the runs.
    runs = text.rle_id()
    text = text.rle().struct.field("value")
    text = (
        text.str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace(r" ?(UTC|GMT)$", "Z")
        .str.replace_all(", ", " ", literal=True)
    )
    sample = text.drop_nulls().gather_every(text.count() // 50 + 1)
    formats = [(date, clocks) for date in _DATES for clocks in (_CLOCKS, _ZONED_CLOCKS)]
    fitting = {}
    for date, clocks in formats:
        if _parsed(sample, date, clocks).count():
            fitting[date, clocks[0]] = seconds = _parsed(text, date, clocks)
            if seconds.count() == text.count() and date not in _DAY_FIRST:
                break
    if not fitting:
        cells.refuse(cells.values.is_not_null(), "is not a time", _REMEDY)
    best, *others = sorted(fitting.values(), key=lambda seconds: -seconds.count())
    cells.refuse((text.is_not_null() & best.is_null())[runs], _MIXED, _REMEDY)
    if others and others[0].count() == best.count():
        cells.refuse((others[0] != best)[runs], "could have the day or the month first", _REMEDY)
    return best[runs]

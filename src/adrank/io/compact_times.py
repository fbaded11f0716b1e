"""Parses times that are written as digits alone, such as 20260314 or 26031409 (YYMMDDHH)."""

import polars as pl

from adrank.io.cells import Cells

REMEDY = "Write every time in one format, such as 2026-03-14T09:15:02Z."
# These are the spellings of each length. `_parse` adds the minutes to one that ends in the hour.
_SPELLINGS = {
    6: ["%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"],
    7: ["%Y%j", "%d%m%Y", "%m%d%Y"],
    8: ["%Y%m%d", "%y%m%d%H", "%d%m%Y", "%m%d%Y"],
    10: ["%Y%m%d%H", "%y%m%d%H%M"],
    12: ["%Y%m%d%H%M", "%y%m%d%H%M%S", "%d%m%Y%H%M", "%m%d%Y%H%M"],
    14: ["%Y%m%d%H%M%S", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S"],
    17: ["%Y%m%d%H%M%S%3f"],
}
_YEARS = (1990, 2099)
# Ten digits below this, which is in 2036, may well be Unix seconds.
_LATEST_LIKELY_UNIX_TIME = 2_100_000_000
# A few Unix times fit YYMMDDHHMM by chance, but hardly those of so many different hours.
_HOURS_BEYOND_CHANCE = 5


def compact_times(cells: Cells, typical: float) -> pl.Series | None:
    """Returns a column of numbers as datetimes, or None if they do not spell dates.

    `typical` is their median.
    """
    length = len(str(int(typical)))
    if length not in _SPELLINGS:
        return None
    numbers = cells.values.cast(pl.Int64, strict=False)
    if numbers.count() < cells.values.count():
        numbers = cells.values.cast(pl.Float64).cast(pl.Int64, strict=False)
    sample = numbers.drop_nulls().gather_every(numbers.count() // 200 + 1)
    readings = []
    for spelling in _SPELLINGS[length]:
        if 2 * _parse(sample, spelling).count() < len(sample):
            continue
        times = _parse(numbers, spelling)
        fits_all = times.count() == numbers.count()
        if fits_all and spelling.startswith("%Y%m%d"):
            return times
        if spelling == "%y%m%d%H%M" and typical < _LATEST_LIKELY_UNIX_TIME:
            if fits_all and (numbers.drop_nulls() // 100).n_unique() >= _HOURS_BEYOND_CHANCE:
                cells.refuse(numbers.is_not_null(), "could be Unix seconds or YYMMDDHHMM", REMEDY)
        else:
            readings.append(times)
    if not readings:
        return None
    best, *others = sorted(readings, key=lambda times: -times.count())
    cells.refuse(numbers.is_not_null() & best.is_null(), "is not a date like the column's others", REMEDY)
    for other in others:
        if other.count() == best.count():
            cells.refuse(other != best, "could have the year, the month or the day first", REMEDY)
    return best


def _parse(numbers: pl.Series, spelling: str) -> pl.Series:
    """Parses the numbers that fit a spelling, and leaves the others null."""
    length = len(pl.Series([0]).cast(pl.Datetime("ms")).dt.strftime(spelling).item())
    digits = numbers.cast(pl.String)
    if spelling.startswith(("%d", "%m")):
        # A number has lost its leading zero.
        digits = digits.str.zfill(length)
    digits = digits.set((digits.str.len_bytes() != length).fill_null(False), None)
    if spelling.endswith("%H"):
        digits += "00"
        spelling += "%M"
    times = digits.str.to_datetime(spelling, time_unit="us", strict=False)
    return times.set(~times.dt.year().is_between(*_YEARS).fill_null(True), None)

"""The days that budgets and caps go by."""

from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from adrank.core.errors import InputError

DAY = 86_400


class Day(NamedTuple):
    name: str
    start: float
    end: float  # 23 or 25 hours on where the clocks change


class Calendar:
    def __init__(self, zone: str) -> None:
        try:
            self.zone = ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise InputError(
                f"The time zone {zone!r} is not known. Give one such as Europe/Paris."
            ) from error
        self._last = Day("", 0, 0)

    def day(self, moment: float) -> Day:
        day = self._last
        if not day.start <= moment < day.end:
            date = datetime.fromtimestamp(moment, self.zone).date()
            start, end = (
                datetime.combine(date + timedelta(days), time(), self.zone).timestamp() for days in (0, 1)
            )
            day = self._last = Day(date.isoformat(), start, end)
        return day

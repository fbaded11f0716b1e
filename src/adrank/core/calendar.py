"""Divides time into the days that budgets and caps go by."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from adrank.core.errors import InputError

HOUR = 3_600
DAY = 86_400


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Day(NamedTuple):
    """Names a calendar day by its ISO date, and gives its bounds in Unix seconds."""

    name: str
    start: float
    end: float  # 23 or 25 hours on where the clocks change

    def elapsed(self, moment: float) -> float:
        """Returns the share of the day that has passed at a moment."""
        return (moment - self.start) / (self.end - self.start)


class Calendar:
    """Finds the day that a moment falls on in one time zone."""

    def __init__(self, zone: str) -> None:
        try:
            self.zone = ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise InputError(
                f"The time zone {zone!r} is not known. Give one such as Europe/Paris."
            ) from error
        self._cached_day = Day(name="", start=0, end=0)

    def day(self, moment: float) -> Day:
        day = self._cached_day
        if not day.start <= moment < day.end:
            local_date = datetime.fromtimestamp(moment, self.zone).date()
            day = Day(
                name=local_date.isoformat(),
                start=self._midnight(local_date),
                end=self._midnight(local_date + timedelta(days=1)),
            )
            self._cached_day = day
        return day

    def month(self, moment: float) -> str:
        """Returns a name such as 2026-03."""
        return self.day(moment).name[: len("YYYY-MM")]

    def _midnight(self, local_date: date) -> float:
        return datetime.combine(local_date, time(), self.zone).timestamp()

"""Parses lengths of time as people type them."""

import math
import re
from datetime import timedelta

from adrank.core.errors import InputError

_UNITS = {
    name: seconds
    for names, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3_600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for name in names.split()
}
_PART = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) *([A-Za-z]*) *")


def seconds_of(duration: str | float | timedelta | None) -> float:
    """Converts `30d`, `1d 12h` or a number of seconds to seconds. None means for ever."""
    if duration is None:
        return math.inf
    if isinstance(duration, timedelta):
        text = f"{duration.total_seconds():f}"
    elif isinstance(duration, str):
        text = duration.strip()[:200]
    else:
        text = f"{duration:f}"
    parts = _PART.findall(text)
    units = [_unit_seconds(unit, stands_alone=len(parts) == 1) for _, unit in parts]
    leftover = _PART.sub("", text)
    if not parts or leftover or not all(units):
        raise InputError(f"{duration!r} is not a length of time. Write it as 30d, 12h, 90m, 45s or 2w.")
    return sum(float(number) * unit for (number, _), unit in zip(parts, units, strict=True))


def _unit_seconds(unit: str, stands_alone: bool) -> int:
    """Returns the seconds in a unit, or 0 if it is unknown. Only a lone number may go without a unit."""
    if unit == "M":
        # A capital M could be months.
        return 0
    if not unit and stands_alone:
        return 1
    return _UNITS.get(unit.lower(), 0)

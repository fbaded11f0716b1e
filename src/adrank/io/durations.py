"""Lengths of time as people type them."""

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
    """Of `30d`, `1d 12h` or a number of seconds. None is for ever."""
    if duration is None:
        return math.inf
    text = f"{duration.total_seconds():f}" if isinstance(duration, timedelta) else duration
    text = text.strip()[:200] if isinstance(text, str) else f"{text:f}"
    parts = _PART.findall(text)
    # A capital M could be months.
    units = [
        None if unit == "M" else _UNITS.get(unit.lower() or "s" * (len(parts) == 1)) for _, unit in parts
    ]
    if not parts or _PART.sub("", text) or None in units:
        raise InputError(f"{duration!r} is not a length of time. Write it as 30d, 12h, 90m, 45s or 2w.")
    return sum(float(number) * (unit or 0) for (number, _), unit in zip(parts, units, strict=True))

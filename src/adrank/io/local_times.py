"""Ads' dates that were written without a time zone. They count as UTC until a server gives them its own."""

from datetime import UTC, datetime, tzinfo

import numpy as np

from adrank.core.ragged import owners_of
from adrank.core.table import Table

DATE_COLUMNS = ("start", "end", "campaign_start", "campaign_end")
# This column of an ads table lists, for each ad, those of its dates that have no zone.
LOCAL_TIMES = "(local times)"


def in_zone(ads: Table, zone: tzinfo) -> Table:
    """Returns the ads with their dates that had no zone moved into this one."""
    table = ads.without([LOCAL_TIMES])
    if (local := ads.labels.get(LOCAL_TIMES)) is None:
        return table
    for code, column in enumerate(local.names.tolist()):
        rows = owners_of(local.offsets)[local.codes == code]
        clock_times, numbers = np.unique(table.numbers[column][rows], return_inverse=True)
        moved = np.array([_in_zone(seconds, zone) for seconds in clock_times.tolist()])
        table.numbers[column] = table.numbers[column].copy()
        table.numbers[column][rows] = moved[numbers]
    return table


def _in_zone(seconds: float, zone: tzinfo) -> float:
    try:
        return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=zone).timestamp()
    except ValueError, OverflowError:
        # The day after 9999-12-31 is as far away in any zone.
        return seconds

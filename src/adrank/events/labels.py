"""Chooses the logged rows whose label, clicked or not, can be believed."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from adrank.billing.coverage import impressions_work
from adrank.core.calendar import HOUR
from adrank.events.abuse import Abuse
from adrank.events.outcomes import CLICK_TIME, IS_REFUSED, SEEN, ServedLog

# A request is old enough once this share of clicks would have come.
WAITED_SHARE = 0.95
# A site's impressions are judged by an hour's clicks, and by earlier ones to make up this many.
RECENT_CLICKS = 50
_HOUR = "(hour)"
_WORKS = "(impressions work)"


class LabelledLog:
    """`left_out` counts, by cause, the rows that `parts` has passed over."""

    def __init__(self, log: ServedLog, now: float) -> None:
        self._log = log
        self._abuse = Abuse(log)
        self.left_out: Counter[str] = Counter()
        self.logged_rows = 0
        delays = []
        hours = []
        middles = []  # each part is a random sample, so its median time is about the whole log's
        for rows in self._shown():
            self.logged_rows += rows.height
            middles += [np.median(rows["time"].to_numpy())] if rows.height else []
            rows = rows.filter(~pl.col(IS_REFUSED))
            delays.append((rows[CLICK_TIME] - rows["time"]).drop_nulls().cast(pl.Float32).to_numpy())
            hours.append(_counts_by_hour(rows))
        all_delays = np.concatenate(delays)
        wait = float(np.quantile(all_delays, WAITED_SHARE)) if len(all_delays) else 0
        # In a log that is hardly longer than the wait, the older half has to do.
        self._cutoff = max(now - wait, np.median(middles or [0]))
        self._hours = _working_hours(pl.concat(hours))

    def _shown(self) -> Iterator[pl.DataFrame]:
        for rows in self._log.parts():
            shown = self._abuse.marked(rows.drop_nulls("ad_id"))
            yield shown.with_columns((pl.col("time") // HOUR).alias(_HOUR))

    def parts(self) -> Iterator[pl.DataFrame]:
        """Yields rows with the columns of a click log."""
        is_clicked = pl.col(CLICK_TIME).is_not_null()
        steps = {
            "too young": lambda rows: rows.filter(pl.col("time") <= self._cutoff),
            "not seen": lambda rows: rows.filter(pl.col(_WORKS).is_null() | pl.col(SEEN) | is_clicked),
            "with a click that was not believed": lambda rows: rows.filter(~pl.col(IS_REFUSED)),
            "over one user's or address's share": self._abuse.thinned,
        }
        for rows in self._shown():
            rows = rows.join(self._hours, on=["site", _HOUR], how="left")
            for cause, step in steps.items():
                kept = step(rows)
                self.left_out[cause] += rows.height - kept.height
                rows = kept
            rows = rows.with_columns(click=is_clicked.cast(pl.Int8)).drop(r"^\(.*\)$")
            yield rows.sort("time", "request_id", "position")


def _counts_by_hour(rows: pl.DataFrame) -> pl.DataFrame:
    is_clicked = pl.col(CLICK_TIME).is_not_null()
    return rows.group_by("site", _HOUR).agg(
        impressions=pl.col(SEEN).sum(), clicks=is_clicked.sum(), viewed=(is_clicked & pl.col(SEEN)).sum()
    )


def _working_hours(counts: pl.DataFrame) -> pl.DataFrame:
    """Returns the sites and hours in which impressions were reported reliably."""
    hours = counts.group_by("site", _HOUR).sum().sort("site", _HOUR)
    works = [_works_by_hour(of_site) for of_site in hours.partition_by("site")]
    working = hours.filter(pl.Series(np.concatenate([np.empty(0, bool), *works])))
    return working.select("site", _HOUR, pl.lit(True).alias(_WORKS))


def _works_by_hour(hours: pl.DataFrame) -> np.ndarray:
    clicks, viewed = (np.append(0, hours[name].cast(pl.Int64).cum_sum()) for name in ("clicks", "viewed"))
    # For each hour, the latest hour from which on there were enough clicks.
    starts = np.maximum(np.searchsorted(clicks, clicks[1:] - RECENT_CLICKS, side="right") - 1, 0)
    works = impressions_work(clicks[1:] - clicks[starts], viewed[1:] - viewed[starts])
    return works & (hours["impressions"].to_numpy() > 0)

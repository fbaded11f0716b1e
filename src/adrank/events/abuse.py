"""Finds the logged rows with which somebody could buy an ad's rank, or sink a rival's, for free."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from adrank.billing.ledger import stored_rules
from adrank.billing.limits import Click, ClickJudge, ClickLimits
from adrank.core.calendar import DAY, HOUR
from adrank.events.outcomes import (
    ADDRESS,
    CHARGED,
    CLICK_ADDRESS,
    CLICK_TIME,
    IS_REFUSED,
    Partitions,
    ServedLog,
)

# One user or address weighs at most this many rows of an ad in a day, or this many times a typical one's.
MAX_ROWS = 10
TYPICAL_FACTOR = 3
_ROW = ["request_id", "position"]
_AD_DAY = "(ad and day)"
_USER = "(user)"
_SHARE = "(kept share)"


class Abuse:
    """Goes through a log once, to learn which clicks to refuse and whose rows to thin.

    Each ad's rows of one day are judged together.
    """

    def __init__(self, log: ServedLog) -> None:
        limits = stored_rules(log.states[0].database).limits
        by_ad = Partitions(log.part_count, _AD_DAY)
        for rows in log.parts():
            rows = _with_keys(rows.drop_nulls("ad_id").filter(~pl.col(IS_REFUSED)))
            by_ad.add(
                rows.select(*_ROW, _AD_DAY, _USER, ADDRESS, "time", "ctr", CHARGED, CLICK_TIME, CLICK_ADDRESS)
            )
        refused = []
        self._weights = [_Weights(_USER), _Weights(ADDRESS)]
        for rows in by_ad:
            refused.append(_refused_clicks(rows, limits))
            rows = rows.join(refused[-1], on=_ROW, how="anti")
            for weights in self._weights:
                weights.count(rows)
        self._refused = pl.concat(refused).with_columns(pl.lit(True).alias(IS_REFUSED))

    def marked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Sets IS_REFUSED also for the clicks that the ledger never judged, and that its limits refuse."""
        return rows.update(self._refused, on=_ROW)

    def thinned(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keeps a sample of the rows of whoever has too many. It ignores clicks, so rates stay right."""
        chance = pl.col("request_id").hash() / 2.0**64
        rows = _with_keys(rows)
        for weights in self._weights:
            rows = rows.join(weights.shares(), on=[_AD_DAY, weights.column], how="left")
            rows = rows.filter(chance < pl.col(_SHARE).fill_null(1)).drop(_SHARE)
        return rows.drop(_AD_DAY, _USER)


def _with_keys(rows: pl.DataFrame) -> pl.DataFrame:
    user_id = pl.col("user_id")
    return rows.with_columns(
        pl.struct("ad_id", pl.col("time") // DAY).hash().alias(_AD_DAY),
        pl.when(user_id != "").then(user_id.hash()).otherwise(0).alias(_USER),
    )


class _Weights:
    """Counts the rows that each user, or each address, has of an ad in a day."""

    def __init__(self, column: str) -> None:
        self.column = column
        self._frequencies: Counter[int] = Counter()  # of each number of rows
        self._heavy: list[pl.DataFrame] = []

    def count(self, rows: pl.DataFrame) -> None:
        counts = rows.filter(pl.col(self.column) != 0).group_by(_AD_DAY, self.column).len()
        self._frequencies.update(dict(counts["len"].value_counts().rows()))
        # Each row of nobody known counts as a visitor, or else a lone flooder would be the typical one.
        self._frequencies[1] += int((rows[self.column] == 0).sum())
        self._heavy.append(counts.filter(pl.col("len") > MAX_ROWS))

    def shares(self) -> pl.DataFrame:
        """Returns the share of their rows that the heaviest keep."""
        counts = list(self._frequencies)
        weights = list(self._frequencies.values())
        typical = np.quantile(counts, 0.5, weights=weights, method="inverted_cdf") if any(weights) else 0
        most = max(MAX_ROWS, TYPICAL_FACTOR * int(typical))
        return pl.concat(self._heavy).with_columns((most / pl.col("len")).alias(_SHARE)).drop("len")


def _refused_clicks(rows: pl.DataFrame, limits: ClickLimits) -> pl.DataFrame:
    is_anonymous = (pl.col(_USER) == 0) & (pl.col(ADDRESS) == 0)
    rows = rows.with_columns(hour=pl.col("time") // HOUR)
    rows = rows.with_columns(expected=(pl.col("ctr") * is_anonymous).sum().over(_AD_DAY, "hour"))
    clicks = rows.drop_nulls(CLICK_TIME).sort(_AD_DAY, CLICK_TIME, *_ROW)
    is_refused = pl.Series(_refusals(clicks, limits), dtype=pl.Boolean)
    # The ledger may have known a user whom the log does not name, so there its word stands.
    is_settled = pl.col(CHARGED).is_not_null() & (pl.col(_USER) == 0)
    return clicks.filter(is_refused & ~is_settled).select(_ROW)


def _refusals(clicks: pl.DataFrame, limits: ClickLimits) -> Iterator[bool]:
    """The clicks are in order of ad and day, and then of time."""
    judge = ClickJudge(limits)
    current = None
    columns = clicks.select(_AD_DAY, CLICK_TIME, _USER, ADDRESS, CLICK_ADDRESS, "time", "expected")
    for ad_day, time, user, address, click_address, decision_time, expected in columns.iter_rows():
        if ad_day != current:
            judge = ClickJudge(limits)
            current = ad_day
        addresses = list({address, click_address} - {0})
        yield bool(
            judge.refusal(Click("", time, user, addresses, decision_time, issuer=0, expected=expected))
        )

"""Compares the two models, or arms, of the latest split of traffic. Whole users are resampled."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adrank.core.errors import InputError
from adrank.events.abuse import Abuse
from adrank.events.outcomes import (
    CHARGED,
    CLICK_TIME,
    EXPERIMENT,
    IS_CHALLENGER,
    IS_REFUSED,
    MODEL,
    ServedLog,
)
from adrank.io.state import State
from adrank.metrics.bootstrap import ratio_interval, resampled_sums

MEASURES = ("clicks", "revenue")
_SUMMED = ("requests", *MEASURES)


class _Arm(NamedTuple):
    model: str
    users: int
    totals: dict[str, float]  # of the requests and of each measure
    resampled: dict[str, np.ndarray]  # the same totals in each resample

    def per_request(self, measure: str) -> float:
        return self.totals[measure] / self.totals["requests"]


def compare_arms(states: list[State]) -> dict[str, Any]:
    """Returns each model's clicks and revenue per request, and the challenger's relative change in them.

    A click is one that was believed, billed or not. Revenue is what was charged and not credited.
    """
    units = _totals_by_unit(states)
    is_challenger = units["challenger"].to_numpy()
    arms = [_sum_arm(units, in_arm) for in_arm in (~is_challenger, is_challenger) if in_arm.any()]
    return {
        "models": [_describe_arm(arm) for arm in arms],
        "change": _relative_change(*arms) if len(arms) == 2 else {},
    }


def _totals_by_unit(states: list[State]) -> pl.DataFrame:
    """Sums the latest experiment by unit, which is a user, or a request that has no user."""
    log = ServedLog(states)
    last_rows = [rows.filter(pl.col(EXPERIMENT) != "").top_k(1, by="time") for rows in log.parts()]
    latest = pl.concat(last_rows).top_k(1, by="time")[EXPERIMENT]
    if latest.is_empty():
        raise InputError("No traffic has been split yet. Start with `adrank swap MODEL --share 0.5`.")
    abuse = Abuse(log)
    unit = pl.when(pl.col("user_id") != "").then("user_id").otherwise("request_id").hash()
    parts = [
        abuse.marked(rows.filter(pl.col(EXPERIMENT) == latest.item()))
        .group_by(model=pl.col(MODEL).cast(pl.Categorical), challenger=IS_CHALLENGER, unit=unit)
        .agg(
            requests=pl.col("request_id").n_unique(),
            clicks=(pl.col(CLICK_TIME).is_not_null() & ~pl.col(IS_REFUSED)).sum(),
            revenue=pl.col(CHARGED).sum(),
        )
        for rows in log.parts()
    ]
    return pl.concat(parts).group_by("model", "challenger", "unit").sum().sort("challenger", "unit")


def _sum_arm(units: pl.DataFrame, in_arm: np.ndarray) -> _Arm:
    values = units.select(_SUMMED).to_numpy().T.astype(float)
    totals = values[:, in_arm].sum(axis=1).tolist()
    # The other arm's units stay in as zeros, so that both arms see the same resamples.
    resampled = resampled_sums(values * in_arm)
    return _Arm(
        model=units["model"][int(in_arm.argmax())],
        users=int(in_arm.sum()),
        totals=dict(zip(_SUMMED, totals, strict=True)),
        resampled=dict(zip(_SUMMED, resampled, strict=True)),
    )


def _describe_arm(arm: _Arm) -> dict[str, Any]:
    result: dict[str, Any] = {"model": arm.model, "users": arm.users, "requests": int(arm.totals["requests"])}
    for measure in MEASURES:
        result[measure] = arm.totals[measure]
        result[f"{measure}_per_request"] = arm.per_request(measure)
        result[f"{measure}_interval"] = ratio_interval(arm.resampled[measure], arm.resampled["requests"])
    return result


def _relative_change(current: _Arm, challenger: _Arm) -> dict[str, Any]:
    change: dict[str, Any] = {}
    for measure in MEASURES:
        current_rate = current.per_request(measure)
        interval = ratio_interval(
            challenger.resampled[measure] * current.resampled["requests"],
            current.resampled[measure] * challenger.resampled["requests"],
        )
        change[measure] = challenger.per_request(measure) / current_rate - 1 if current_rate else None
        change[f"{measure}_interval"] = interval and [end - 1 for end in interval]
    return change

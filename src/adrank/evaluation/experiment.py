"""Compares the two models of the latest split of traffic. Whole users are resampled."""

from typing import Any

import numpy as np
import polars as pl

from adrank.core.errors import InputError
from adrank.events.history import read_history
from adrank.io.state import State
from adrank.metrics.bootstrap import ratio_interval, resampled_sums

MEASURES = ("clicks", "revenue")


def compare_arms(states: list[State]) -> dict[str, Any]:
    """Per request. A click is a person's, billed or not; revenue is what was charged."""
    rows = read_history(states).rows.filter(pl.col("experiment") != "")
    if rows.is_empty():
        raise InputError("No traffic has been split yet. Start with `adrank swap MODEL --share 0.5`.")
    latest = rows.sort("time")["experiment"][-1]
    unit = pl.when(pl.col("user_id") != "").then("user_id").otherwise("request_id").alias("unit")
    units = (
        rows.filter(experiment=latest)
        .group_by("model", "challenger", unit)
        .agg(
            requests=pl.col("request_id").n_unique(),
            clicks=pl.col("click").sum(),
            revenue=pl.col("charged").sum(),
        )
        .sort("challenger", "unit")
    )
    # One resample serves both models, with each unit counting for its own only.
    sides = [units["challenger"].to_numpy() == wanted for wanted in (False, True)]
    values = units.select("requests", *MEASURES).to_numpy().T.astype(float)
    resampled = resampled_sums(np.vstack([values * side for side in sides])).reshape(2, len(values), -1)
    arms = []
    for side, sums in zip(sides, resampled, strict=True):
        if side.any():
            requests, *totals = values[:, side].sum(axis=1).tolist()
            arm = {
                "model": units["model"][int(side.argmax())],
                "users": int(side.sum()),
                "requests": int(requests),
            }
            for name, total, own in zip(MEASURES, totals, sums[1:], strict=True):
                arm |= {
                    name: total,
                    f"{name}_per_request": total / requests,
                    f"{name}_interval": ratio_interval(own, sums[0]),
                }
            arms.append(arm)
    change: dict[str, Any] = {}
    for place, name in enumerate(MEASURES, 1) if len(arms) == 2 else ():
        old, new = (arm[f"{name}_per_request"] for arm in arms)
        interval = ratio_interval(
            resampled[1, place] * resampled[0, 0], resampled[0, place] * resampled[1, 0]
        )
        change |= {
            name: new / old - 1 if old else None,
            f"{name}_interval": interval and [end - 1 for end in interval],
        }
    return {"models": arms, "change": change}

"""Clicks and revenue under another model, floor or bid."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from adrank.core.errors import InputError
from adrank.core.keys import key_of
from adrank.core.money import MAX_MONEY, MICROS
from adrank.core.progress import say
from adrank.decision.request import DEFAULT_FLOOR, as_id
from adrank.evaluation.logs import EncodedShard
from adrank.evaluation.replay import Policy, Worth
from adrank.metrics.counterfactual import Estimate
from adrank.models.artifact import ModelArtifact

BY_POSITION = (
    "The log has no propensities, so this rests on the model's position curve: each logged auction is run "
    "again among the ads that it showed, with rivals' bids fixed."
)


def what_if(
    artifact: ModelArtifact,
    see: Callable[[ModelArtifact], EncodedShard],
    floor: float | None,
    bids: Mapping[str, float],
    against: ModelArtifact | None,
    current_floor: float = DEFAULT_FLOOR,
) -> dict[str, Any]:
    floor = current_floor if floor is None else floor
    for name, amount in {
        "The floor": floor,
        "The current floor": current_floor,
        **{f"The bid of {ad!r}": bid for ad, bid in bids.items()},
    }.items():
        if not 0 <= amount <= MAX_MONEY:
            raise InputError(f"{name} is {amount}. Give an amount from 0 to {MAX_MONEY:,}.")
    seen = see(artifact)
    for ad in map(as_id, bids):
        if key_of(ad) not in seen.ads.keys and key_of(ad) not in artifact.inventory.ads.keys:
            raise InputError(
                f"A bid is given for {ad!r}, but neither the model nor the log has that ad. Check the id."
            )
    new = Policy(artifact, seen, floor, {as_id(ad): round(bid * MICROS) for ad, bid in bids.items()})
    propensity, batch = _propensities(seen), seen.batch

    def worth(policy: Policy) -> Worth:
        say("Replaying %s requests", f"{batch.requests:,}")
        return policy.by_position(new) if propensity is None else policy.by_propensity(propensity)

    changed = worth(new)
    result = {
        "method": "position_model" if propensity is None else "propensities",
        "requests": batch.requests,
        "logged_clicks": round(batch.clicks.sum()),
        **_described(changed),
        "notes": [BY_POSITION] if propensity is None else [],
    }
    if against or bids or floor != current_floor:
        current = worth(Policy(against or artifact, see(against) if against else seen, current_floor, {}))
        result["current"], result["change"] = _described(current), {}
        for name, estimate in next(iter(changed.estimates.values())).items():
            before = next(iter(current.estimates.values()))[name]
            result["change"] |= _with_interval(name, estimate and before and estimate.minus(before), -np.inf)
    if (artifact.summary["rows"], artifact.summary["clicks"]) == (batch.rows, result["logged_clicks"]):
        result["notes"].append(
            "The model seems to have been trained on this log, which flatters it. Use a later log."
        )
    return result


def _propensities(seen: EncodedShard) -> np.ndarray | None:
    column, frame = seen.log.column("propensity"), seen.log.frame
    if column is None:
        return None
    wrong = (frame.values["propensity"].fill_null(0) == 0).arg_true()
    if len(wrong):
        raise InputError(
            f"{frame.place(wrong[0])}: a shown ad has a propensity that is 0 or empty ({len(wrong):,} "
            "in all). Correct it, or leave the column out with --ignore."
        )
    return column.to_numpy()


def _with_interval(name: str, estimate: Estimate | None, least: float = 0.0) -> dict[str, Any]:
    return {
        name: estimate and max(estimate.total, least),
        f"{name}_interval": estimate and estimate.interval(least),
    }


def _described(worth: Worth) -> dict[str, Any]:
    """The first estimator's figures also stand at the top."""
    estimates = {
        estimator: _with_interval("clicks", own["clicks"]) | _with_interval("revenue", own["revenue"])
        for estimator, own in worth.estimates.items()
    }
    return next(iter(estimates.values())) | worth.facts | {"estimates": estimates}

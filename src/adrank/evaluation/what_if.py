"""Clicks and revenue under another model, floor or bid."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from adrank.core.errors import InputError
from adrank.core.keys import key_of
from adrank.core.money import MAX_MONEY, to_micros
from adrank.core.progress import say
from adrank.decision.request import as_id
from adrank.evaluation.logs import EncodedLog, EncodedShard, LogSource
from adrank.evaluation.replay import Policy, Worth
from adrank.events.history import states_among
from adrank.io.state import State
from adrank.metrics.counterfactual import Estimate
from adrank.models.artifact import ModelArtifact
from adrank.models.deployed import live_table
from adrank.models.indexing import with_ads

BY_POSITION = (
    "The log has no propensities, so this rests on the model's position curve: each logged auction is run "
    "again among the ads that it showed, with rivals' bids fixed."
)
TRAINED_ON_IT = "The model seems to have been trained on this log, which flatters it. Use a later log."


@dataclass
class Change:
    """What to try, and what it is compared with."""

    floor: float
    bids: Mapping[str, float]
    current_floor: float
    current_model: ModelArtifact | None

    def __post_init__(self) -> None:
        amounts = {"The floor": self.floor, "The current floor": self.current_floor}
        amounts |= {f"The bid of {ad_id!r}": bid for ad_id, bid in self.bids.items()}
        for name, amount in amounts.items():
            if not 0 <= amount <= MAX_MONEY:
                raise InputError(f"{name} is {amount}. Give an amount from 0 to {MAX_MONEY:,}.")


def what_if(artifact: ModelArtifact, source: LogSource, change: Change) -> dict[str, Any]:
    state = next(iter(states_among(source.log)), None)
    artifact = _as_served(artifact, state)
    shard = EncodedLog(artifact, source).whole()
    batch = shard.batch
    propensity = _propensities(shard)
    bids = {as_id(ad_id): to_micros(bid) for ad_id, bid in change.bids.items()}
    for ad_id in bids:
        if not any(key_of(ad_id) in ads.keys for ads in (shard.ads, artifact.inventory.ads)):
            raise InputError(
                f"A bid is given for {ad_id!r}, but neither the model nor the log has that ad. Check the id."
            )
    new = Policy(artifact, shard, change.floor, bids, state)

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
    if change.current_model or bids or change.floor != change.current_floor:
        model = _as_served(change.current_model, state) if change.current_model else artifact
        current_shard = EncodedLog(model, source).whole() if change.current_model else shard
        current = worth(Policy(model, current_shard, change.current_floor, {}, state))
        result |= {"current": _described(current), "change": _difference(changed, current)}
    if (artifact.summary["rows"], artifact.summary["clicks"]) == (batch.rows, result["logged_clicks"]):
        result["notes"].append(TRAINED_ON_IT)
    return result


def _as_served(artifact: ModelArtifact, state: State | None) -> ModelArtifact:
    """A server gives any model its own ads."""
    if state is None:
        return artifact
    live = live_table(state)
    return with_ads(artifact, live.table, live.listed)


def _propensities(shard: EncodedShard) -> np.ndarray | None:
    column = shard.log.column("propensity")
    if column is None:
        return None
    frame = shard.log.frame
    wrong = (frame.values["propensity"].fill_null(0) == 0).arg_true()
    if len(wrong):
        raise InputError(
            f"{frame.place(wrong[0])}: a shown ad has a propensity that is 0 or empty ({len(wrong):,} "
            "in all). Correct it, or leave the column out with --ignore."
        )
    return column.to_numpy()


def _with_interval(name: str, estimate: Estimate | None, minimum: float = 0.0) -> dict[str, Any]:
    return {
        name: estimate and max(estimate.total, minimum),
        f"{name}_interval": estimate and estimate.interval(minimum),
    }


def _described(worth: Worth) -> dict[str, Any]:
    """The first estimator's figures also stand at the top."""
    estimates = {
        estimator: _with_interval("clicks", figures["clicks"]) | _with_interval("revenue", figures["revenue"])
        for estimator, figures in worth.estimates.items()
    }
    return next(iter(estimates.values())) | worth.facts | {"estimates": estimates}


def _difference(changed: Worth, current: Worth) -> dict[str, Any]:
    """Returns the change by the first estimator."""
    after, before = (next(iter(worth.estimates.values())) for worth in (changed, current))
    difference: dict[str, Any] = {}
    for name, estimate in after.items():
        baseline = before[name]
        difference |= _with_interval(name, estimate and baseline and estimate.minus(baseline), -np.inf)
    return difference

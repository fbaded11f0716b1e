"""Compares `what-if` with obp's estimators on the Open Bandit data.

pip install --no-deps obp && pip install pyyaml seaborn tqdm
"""

import argparse
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import polars as pl

import adrank

# obp needs torch only for its policy learners, which these estimators do not use.
for module in ("torch", "obp.policy", "obp.dataset", "obp.simulator", "obp.simulator.simulator"):
    sys.modules.setdefault(module, MagicMock(Tensor=type("Tensor", (), {}), __spec__=None))
from obp.ope import DoublyRobust, SelfNormalizedInverseProbabilityWeighting  # noqa: E402

FEATURES = [f"user_feature_{number}" for number in range(4)]
SLOTS = 3


def bandit_feedback(model, log):
    """Returns a log with predictions, and the model's policy on it, as the arguments of obp's estimators."""
    action = log["ad_id"].cast(pl.Int64).to_numpy()
    position = log["position"].to_numpy() - 1
    shape = (log.height, action.max() + 1, SLOTS)
    policy = np.zeros(shape)
    rates = np.zeros(shape)
    for row, context in enumerate(log.select(FEATURES).iter_rows(named=True)):
        for ad in model.rank(context=context).ads:
            cell = (row, int(ad.ad_id), ad.position - 1)
            policy[cell] = 1
            rates[cell] = ad.ctr
    rates[np.arange(log.height), action, position] = log["ctr"]
    return {
        "reward": log["click"].to_numpy(),
        "action": action,
        "position": position,
        "action_dist": policy,
        "pscore": log["propensity"].to_numpy(),
        "estimated_rewards_by_reg_model": rates,
    }


def compare(folder, trained, tested):
    """Prints both libraries' estimates of the clicks that a model from one log would get on the other."""
    model = adrank.train(folder / f"{trained}.parquet", ads=folder / "items.parquet", features=FEATURES)
    estimates = model.what_if(folder / f"{tested}.parquet")["estimates"]
    log = model.predict(folder / f"{tested}.parquet")
    feedback = bandit_feedback(model, log)
    peers = {
        "doubly_robust": DoublyRobust(),
        "self_normalised": SelfNormalizedInverseProbabilityWeighting(),
    }
    for name, peer in peers.items():
        peer_clicks = peer.estimate_policy_value(**feedback) * log.height
        print(f"{tested}, {name}: {estimates[name]['clicks']:.4f} clicks; obp {peer_clicks:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    folder = parser.parse_args().data / "open-bandit"
    compare(folder, trained="bts", tested="random")
    compare(folder, trained="random", tested="bts")


if __name__ == "__main__":
    main()

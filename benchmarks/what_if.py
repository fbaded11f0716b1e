"""`what-if` against obp's estimators on the Open Bandit data.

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    folder = parser.parse_args().data / "open-bandit"
    for trained, tested in (("bts", "random"), ("random", "bts")):
        model = adrank.train(folder / f"{trained}.parquet", ads=folder / "items.parquet", features=FEATURES)
        result, log = model.what_if(folder / f"{tested}.parquet"), model.predict(folder / f"{tested}.parquet")
        row, place, action = (
            np.arange(log.height),
            log["position"].to_numpy() - 1,
            log["ad_id"].cast(pl.Int64).to_numpy(),
        )
        policy, rates = np.zeros((2, log.height, action.max() + 1, 3))
        for at, context in enumerate(log.select(FEATURES).iter_rows(named=True)):
            for ad in model.rank(context=context).ads:
                policy[at, int(ad.ad_id), ad.position - 1], rates[at, int(ad.ad_id), ad.position - 1] = (
                    1,
                    ad.ctr,
                )
        rates[row, action, place] = log["ctr"]
        feedback = {
            "reward": log["click"].to_numpy(),
            "action": action,
            "position": place,
            "action_dist": policy,
        }
        feedback |= {"pscore": log["propensity"].to_numpy(), "estimated_rewards_by_reg_model": rates}
        peers = {
            "doubly_robust": DoublyRobust(),
            "self_normalised": SelfNormalizedInverseProbabilityWeighting(),
        }
        for name, peer in peers.items():
            own, theirs = result["estimates"][name], peer.estimate_policy_value(**feedback) * log.height
            print(f"{tested}, {name}: {own['clicks']:.4f} clicks; obp {theirs:.4f}")


if __name__ == "__main__":
    main()

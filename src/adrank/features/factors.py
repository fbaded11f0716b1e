"""Collaborative filtering: a truncated SVD of users x the values of the ads that they clicked or skipped.

An ad's factors are the sum of its values' (its id is one of them), so an ad without history has factors too.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel
from adrank.core.ragged import Sparse, owners_of

# Scores are summed in bands of factors, so that the model decides how far to trust the weaker ones.
BANDS = (1, 3, 8, 24)
RANK = BANDS[-1]
PRIOR = 4.0
FIRST_ROUNDS = 6
TYPICAL_SCORE = 0.4


class Factors(NamedTuple):
    users: np.ndarray  # float32 (users, RANK)
    values: np.ndarray  # float32 (the ads' sparse columns, RANK)

    @staticmethod
    def empty() -> Factors:
        return Factors(*np.zeros((2, 0, RANK), np.float32))


def factorise(surplus: Sparse, due: np.ndarray, ads: Sparse, width: int, earlier: Factors) -> Factors:
    """By subspace iteration, which goes on from the earlier factors."""
    from scipy.sparse import csr_array

    user, item = owners_of(surplus.offsets), surplus.columns
    by_user = surplus.values / np.sqrt(np.bincount(user, due) + PRIOR)[user]
    clicks = csr_array((by_user, item, surplus.offsets), (surplus.rows, ads.rows), np.float32)
    values = csr_array((ads.values, ads.columns, ads.offsets), (ads.rows, width))
    shrink = (1 / (abs(values).T @ np.bincount(item, due, ads.rows) + PRIOR)).astype(np.float32)[:, None]
    factors, rounds = earlier.values, 1
    if not factors.any():
        factors = np.random.default_rng(0).standard_normal((width, RANK), np.float32) * np.sqrt(shrink)
        rounds = FIRST_ROUNDS
    for _ in range(rounds):
        pulled = values.T @ (clicks.T @ (clicks @ (values @ factors)))
        factors = shrink * pulled
        strengths, turn = np.linalg.eigh((factors.T @ pulled).astype(float))
        usable = strengths > max(1e-6 * strengths[-1], 1e-30)
        factors = factors @ (turn * usable / np.sqrt(np.where(usable, strengths, 1)))[:, ::-1].astype(
            np.float32
        )
    of_ads = values @ factors
    users = clicks @ of_ads
    size = np.sqrt(np.square(users).sum(dtype=float) * np.square(of_ads).sum(dtype=float) / RANK)
    return Factors(
        users * np.float32(TYPICAL_SCORE * np.sqrt(len(users) * len(of_ads)) / (size or 1)), factors
    )


@kernel
def factor_scores(user: np.ndarray, ad: np.ndarray, ads: Sparse, factors: Factors, out: np.ndarray) -> None:
    own = np.empty(RANK, np.float32)
    for row in range(len(user)):
        if user[row] >= 0:
            own[:] = 0
            for at in range(ads.offsets[ad[row]], ads.offsets[ad[row] + 1]):
                column, value = ads.columns[at], ads.values[at]
                for factor in range(RANK):
                    own[factor] += value * factors.values[column, factor]
            total, start = 0.0, 0
            for band, stop in enumerate(BANDS):
                for factor in range(start, stop):
                    total += own[factor] * factors.users[user[row], factor]
                out[band, row], start = total, stop

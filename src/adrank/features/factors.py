"""Collaborative filtering: a truncated SVD of users x the values of the ads that they clicked or skipped.

An ad's factors are the sum of its values' (its id is one of them), so an ad without history has factors too.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel
from adrank.core.prefetch import prefetch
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
        return Factors(np.zeros((0, RANK), np.float32), np.zeros((0, RANK), np.float32))


def factorise(surplus: Sparse, due: np.ndarray, ads: Sparse, width: int, earlier: Factors) -> Factors:
    """Finds the factors by subspace iteration, which goes on from the earlier ones."""
    from scipy.sparse import csr_array

    users = owners_of(surplus.offsets)
    items = surplus.columns
    by_user = surplus.values / np.sqrt(np.bincount(users, due) + PRIOR)[users]
    clicks = csr_array((by_user, items, surplus.offsets), (surplus.rows, ads.rows), np.float32)
    values = csr_array((ads.values, ads.columns, ads.offsets), (ads.rows, width))
    shrink = (1 / (abs(values).T @ np.bincount(items, due, ads.rows) + PRIOR)).astype(np.float32)[:, None]
    factors = earlier.values
    rounds = 1
    if not factors.any():
        factors = np.random.default_rng(0).standard_normal((width, RANK), np.float32) * np.sqrt(shrink)
        rounds = FIRST_ROUNDS
    for _ in range(rounds):
        pulled = values.T @ (clicks.T @ (clicks @ (values @ factors)))
        factors = shrink * pulled
        eigenvalues, eigenvectors = np.linalg.eigh((factors.T @ pulled).astype(float))
        usable = eigenvalues > max(1e-6 * eigenvalues[-1], 1e-30)
        whitening = eigenvectors * usable / np.sqrt(np.where(usable, eigenvalues, 1))
        factors = factors @ whitening[:, ::-1].astype(np.float32)
    ad_factors = values @ factors
    user_factors = clicks @ ad_factors
    size = np.sqrt(np.square(user_factors).sum(dtype=float) * np.square(ad_factors).sum(dtype=float) / RANK)
    scale = TYPICAL_SCORE * np.sqrt(len(user_factors) * len(ad_factors)) / (size or 1)
    return Factors(user_factors * np.float32(scale), factors)


@kernel
def write_factor_scores(
    factors: Factors,
    offsets: np.ndarray,
    users: np.ndarray,
    ad_rows: np.ndarray,
    ads: Sparse,
    out: np.ndarray,
) -> None:
    """Writes the product of each row's user and ad, over the factors up to the end of each band."""
    ad_factors = np.empty(RANK, np.float32)
    for request, user in enumerate(users):
        if user < 0:
            continue
        rows = range(offsets[request], offsets[request + 1])
        for row in rows:
            for i in range(ads.offsets[ad_rows[row]], ads.offsets[ad_rows[row] + 1]):
                prefetch(factors.values, RANK * ads.columns[i])
                prefetch(factors.values, RANK * ads.columns[i] + RANK - 1)
        for row in rows:
            for factor in range(RANK):
                ad_factors[factor] = 0
            for i in range(ads.offsets[ad_rows[row]], ads.offsets[ad_rows[row] + 1]):
                column = ads.columns[i]
                value = ads.values[i]
                for factor in range(RANK):
                    ad_factors[factor] += value * factors.values[column, factor]
            total = 0.0
            band = 0
            for factor in range(RANK):
                total += ad_factors[factor] * factors.users[user, factor]
                if factor + 1 == BANDS[band]:
                    out[band, row] = total
                    band += 1

"""A user's own history with an ad: affinity to its fields and words, collaborative factors, past queries."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from adrank.data.batch import Batch
from adrank.data.ragged import Sparse, owners_of
from adrank.features.encoding import Encoder, Scene
from adrank.features.fields import NumberField
from adrank.features.group import Group, Past
from adrank.features.trails import Trails, affinities
from adrank.runtime.jit import kernel

_ONE_FIELD = np.empty(0, np.int64)
# Factors are summed in bands, so that the model decides how far to trust the weaker ones.
BANDS = (1, 3, 8, 16)
PRIOR = 4.0


class Tastes(Group):
    field_of: np.ndarray
    trails: Trails
    surplus: Sparse  # the trails' steps, with clicks beyond what the ad and the user usually get
    due: np.ndarray
    seen_columns: Sparse
    seen_terms: Sparse
    user_factors: np.ndarray
    ad_factors: np.ndarray

    @staticmethod
    def of(ads: Encoder) -> "Tastes":
        field_of = np.repeat(np.arange(len(ads.fields)), [field.width for field in ads.fields])
        for end, field in zip(np.cumsum([field.width for field in ads.fields]), ads.fields, strict=True):
            if isinstance(field, NumberField):
                field_of[end - 1] = -1
        names = [f"user's affinity to {field.name}" for field in ads.fields] + [
            "user's affinity to the ad's words"
        ]
        names += [f"similar users' clicks, factors to {band}" for band in BANDS]
        none, factors = Sparse.empty(0), np.zeros((0, BANDS[-1]), np.float32)
        state = (Trails.empty(), none, none.values, none, none, factors, factors)
        return Tastes(field_of, *state, title="user's history", columns=dict.fromkeys(names, "rate"))

    def fill(self, batch: Batch, scene: Scene, out: np.ndarray) -> None:
        user = self.trails.users.find(scene.user.keys[batch.user])
        if user.max() < 0:
            return
        trail, words = (batch.offsets, user, self.surplus, self.due), len(out) - len(BANDS) - 1
        affinities(*trail, self.seen_columns, batch.ad, scene.ad.columns, self.field_of, out)
        affinities(*trail, self.seen_terms, batch.ad, scene.ad.terms.tfidf, _ONE_FIELD, out[words:])
        item = self.trails.items.find(scene.ad.keys[batch.ad])
        _factor_scores(batch.spread(user), self.user_factors, item, self.ad_factors, out[words + 1 :])

    def counted(self, past: Past) -> Self:
        batch, scene = past.batch, past.scene
        users = batch.spread(scene.user.keys[batch.user])
        trails, examples = self.trails.extended(users, scene.ad.keys[batch.ad], past.clicks, past.expected)
        (offsets, item, clicks), due = trails.steps, trails.expected
        user = owners_of(offsets)
        for owner in (item, user):
            due = due * ((np.bincount(owner, clicks) + PRIOR) / (np.bincount(owner, due) + PRIOR))[owner]
        surplus = Sparse(offsets, item, (clicks - due).astype(np.float32))
        user_factors, ad_factors = _factorise(surplus, due, len(trails.items), self.ad_factors)
        return replace(
            self,
            trails=trails,
            surplus=surplus,
            due=due.astype(np.float32),
            seen_columns=self.seen_columns.stacked(scene.ad.columns.take(batch.ad[examples])),
            seen_terms=self.seen_terms.stacked(scene.ad.terms.tfidf.take(batch.ad[examples])),
            user_factors=user_factors,
            ad_factors=ad_factors,
        )


def _factorise(
    surplus: Sparse, due: np.ndarray, ads: int, earlier: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A truncated SVD of the users x ads surpluses by subspace iteration, continued from earlier factors."""
    from scipy.sparse import csr_array

    user, item = owners_of(surplus.offsets), surplus.columns
    spread = np.sqrt((np.bincount(user, due)[user] + PRIOR) * (np.bincount(item, due)[item] + PRIOR))
    matrix = csr_array(
        ((surplus.values / spread).astype(np.float32), item, surplus.offsets), (surplus.rows, ads)
    )
    factors = np.random.default_rng(0).standard_normal((ads, BANDS[-1]), np.float32) * np.float32(1e-3)
    factors[: len(earlier)] += earlier
    for _ in range(1 if len(earlier) else 8):
        factors = matrix.T @ (matrix @ factors)
        strengths, turn = np.linalg.eigh((factors.T @ factors).astype(float))
        usable = strengths > max(1e-6 * strengths[-1], 1e-30)
        factors = factors @ (turn * usable / np.sqrt(np.where(usable, strengths, 1)))[:, ::-1].astype(
            np.float32
        )
    return matrix @ factors, factors


@kernel
def _factor_scores(
    user: np.ndarray, user_factors: np.ndarray, item: np.ndarray, ad_factors: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(user)):
        if user[row] >= 0 and item[row] >= 0:
            total, start = 0.0, 0
            for band, stop in enumerate(BANDS):
                for factor in range(start, stop):
                    total += user_factors[user[row], factor] * ad_factors[item[row], factor]
                out[band, row], start = total, stop


class PastQueries(Group):
    trails: Trails
    seen_terms: Sparse

    @staticmethod
    def of() -> "PastQueries":
        name = "user's past queries and the ad's words"
        return PastQueries(Trails.empty(), Sparse.empty(0), title="user's history", columns={name: "rate"})

    def fill(self, batch: Batch, scene: Scene, out: np.ndarray) -> None:
        user = self.trails.users.find(scene.user.keys[batch.user])
        trail = (batch.offsets, user, self.trails.steps, self.trails.expected)
        affinities(*trail, self.seen_terms, batch.ad, scene.ad.terms.tfidf, _ONE_FIELD, out)

    def counted(self, past: Past) -> Self:
        batch, scene, once = past.batch, past.scene, np.ones(past.batch.requests)
        trails, examples = self.trails.extended(
            scene.user.keys[batch.user], scene.query.keys[batch.query], once, once
        )
        terms = scene.query.terms.tfidf.take(batch.query[examples])
        return replace(self, trails=trails, seen_terms=self.seen_terms.stacked(terms))

"""A user's own history with an ad: affinity to its fields and words, collaborative factors, past queries."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.ragged import Sparse, owners_of
from adrank.features.encoding import EncodedTables, Encoder
from adrank.features.factors import BANDS, Factors, factor_scores, factorise
from adrank.features.fields import NumberField
from adrank.features.group import CountedBatch, FeatureGroup
from adrank.features.user_history import UserHistory, affinities

_ONE_FIELD = np.empty(0, np.int64)
PRIOR = 4.0
# Of a longer log, skips are sampled with weights.
MAX_SKIPS = 6_000_000


class UserAffinity(FeatureGroup, tag="Tastes"):
    field_of: np.ndarray
    trails: UserHistory
    surplus: Sparse  # the trails' steps, with clicks beyond what the ad and the user usually get
    due: np.ndarray
    seen_columns: Sparse
    seen_terms: Sparse
    factors: Factors
    skip_rate: float = 1.0

    @staticmethod
    def empty(ads: Encoder, rows: int) -> UserAffinity:
        field_of = np.repeat(np.arange(len(ads.fields)), [field.width for field in ads.fields])
        for end, field in zip(np.cumsum([field.width for field in ads.fields]), ads.fields, strict=True):
            if isinstance(field, NumberField):
                field_of[end - 1] = -1
        names = [f"user's affinity to {field.name}" for field in ads.fields] + [
            "user's affinity to the ad's words"
        ]
        names += [f"similar users' clicks, factors to {band}" for band in BANDS]
        none = Sparse.empty(0)
        state = (UserHistory.empty(), none, none.values, none, none, Factors.empty())
        return UserAffinity(
            field_of,
            *state,
            min(1.0, MAX_SKIPS / max(rows, 1)),
            title="user's history",
            columns=dict.fromkeys(names, "rate"),
        )

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        user = self.trails.users.find(tables.user.keys[batch.user])
        if user.max(initial=-1) < 0:
            return
        trail, words = (batch.offsets, user, self.surplus, self.due), len(out) - len(BANDS) - 1
        affinities(*trail, self.seen_columns, batch.ad, tables.ad.columns, self.field_of, out)
        affinities(*trail, self.seen_terms, batch.ad, tables.ad.texts.terms.tfidf, _ONE_FIELD, out[words:])
        factor_scores(batch.spread(user), batch.ad, tables.ad.columns, self.factors, out[words + 1 :])

    def counted(self, past: CountedBatch) -> Self:
        batch, tables = past.batch, past.tables
        users = batch.spread(tables.user.keys[batch.user])
        expected = past.expected
        if self.skip_rate < 1:
            rates = np.where(past.clicks > 0, 1, self.skip_rate)
            users, expected = (
                users * (np.random.default_rng(batch.rows).random(batch.rows) < rates),
                expected / rates,
            )
        trails, examples = self.trails.extended(users, tables.ad.keys[batch.ad], past.clicks, expected)
        (offsets, item, clicks), due = trails.steps, trails.expected
        user = owners_of(offsets)
        for owner in (item, user):
            due = due * ((np.bincount(owner, clicks) + PRIOR) / (np.bincount(owner, due) + PRIOR))[owner]
        surplus = Sparse(offsets, item, (clicks - due).astype(np.float32))
        seen_columns = self.seen_columns.stacked(tables.ad.columns.take(batch.ad[examples]))
        return replace(
            self,
            trails=trails,
            surplus=surplus,
            due=due.astype(np.float32),
            seen_columns=seen_columns,
            seen_terms=self.seen_terms.stacked(tables.ad.texts.terms.tfidf.take(batch.ad[examples])),
            factors=factorise(surplus, due, seen_columns, len(self.field_of), self.factors),
        )


class PastQueries(FeatureGroup):
    trails: UserHistory
    seen_terms: Sparse

    @staticmethod
    def empty() -> PastQueries:
        name = "user's past queries and the ad's words"
        return PastQueries(
            UserHistory.empty(), Sparse.empty(0), title="user's history", columns={name: "rate"}
        )

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        user = self.trails.users.find(tables.user.keys[batch.user])
        trail = (batch.offsets, user, self.trails.steps, self.trails.expected)
        affinities(*trail, self.seen_terms, batch.ad, tables.ad.texts.terms.tfidf, _ONE_FIELD, out)

    def counted(self, past: CountedBatch) -> Self:
        batch, tables, once = past.batch, past.tables, np.ones(past.batch.requests)
        trails, examples = self.trails.extended(
            tables.user.keys[batch.user], tables.query.keys[batch.query], once, once
        )
        terms = tables.query.texts.terms.tfidf.take(batch.query[examples])
        return replace(self, trails=trails, seen_terms=self.seen_terms.stacked(terms))

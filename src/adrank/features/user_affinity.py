"""A user's own history with an ad: affinity to its fields and words, collaborative factors, past queries."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.keys import number_of
from adrank.core.packed import Packed, pack
from adrank.core.ragged import Sparse, owners_of
from adrank.features.encoded import EncodedTables, TableArrays
from adrank.features.encoding import Encoder
from adrank.features.factors import BANDS, Factors, factorise, write_factor_scores
from adrank.features.fields import NumberField
from adrank.features.group import CountedBatch, FeatureGroup
from adrank.features.user_history import Surpluses, UserHistory, add_affinities

# In clicks.
PRIOR = 4.0
# Of a longer log, skips are sampled with weights.
MAX_SKIPS = 6_000_000
_ONE_FIELD = np.empty(0, np.int64)


class _Affinities(NamedTuple):
    users: tuple[np.ndarray, np.ndarray]
    to_fields: Surpluses
    to_words: Surpluses
    factors: Factors


class _QueryWords(NamedTuple):
    users: tuple[np.ndarray, np.ndarray]
    to_words: Surpluses


class UserAffinity(FeatureGroup, tag="user affinity"):
    field_of: np.ndarray  # for each sparse column of an ad, its field or -1
    history: UserHistory
    surplus: Sparse  # the history's steps, with clicks beyond what the ad and the user usually get
    due: np.ndarray  # those usual clicks
    seen_columns: Sparse  # of the history's ads
    seen_terms: Sparse
    factors: Factors
    skip_rate: float = 1.0

    @staticmethod
    def empty(ads: Encoder, log_rows: int) -> UserAffinity:
        widths = [field.width for field in ads.fields]
        field_of = np.repeat(np.arange(len(ads.fields)), widths)
        for end, field in zip(np.cumsum(widths), ads.fields, strict=True):
            # A number's last column is its rank, which is no value to have a liking for.
            if isinstance(field, NumberField):
                field_of[end - 1] = -1
        names = [f"user's affinity to {field.name}" for field in ads.fields]
        names.append("user's affinity to the ad's words")
        names += [f"similar users' clicks, factors to {band}" for band in BANDS]
        return UserAffinity(
            field_of=field_of,
            history=UserHistory.empty(),
            surplus=Sparse.empty(0),
            due=np.empty(0, np.float32),
            seen_columns=Sparse.empty(0),
            seen_terms=Sparse.empty(0),
            factors=Factors.empty(),
            skip_rate=min(1.0, MAX_SKIPS / max(log_rows, 1)),
            title="user's history",
            columns=dict.fromkeys(names, "rate"),
        )

    @cached_property
    def _packed(self) -> Packed[_Affinities]:
        affinities = _Affinities(
            users=self.history.users.arrays,
            to_fields=Surpluses(self.surplus, self.due, self.seen_columns, self.field_of),
            to_words=Surpluses(self.surplus, self.due, self.seen_terms, _ONE_FIELD),
            factors=self.factors,
        )
        return pack(affinities)

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        _fill(self._packed, batch.offsets, batch.user, tables.user.keys, batch.ad, tables.ad.packed, out)

    def counted(self, past: CountedBatch) -> Self:
        batch = past.batch
        ads = past.tables.ad
        user_keys = batch.spread(past.tables.user.keys[batch.user])
        expected = past.expected
        if self.skip_rate < 1:
            rates = np.where(past.clicks > 0, 1, self.skip_rate)
            user_keys = user_keys * (np.random.default_rng(batch.rows).random(batch.rows) < rates)
            expected = expected / rates
        history, examples = self.history.extended(user_keys, ads.keys[batch.ad], past.clicks, expected)
        offsets, items, clicks = history.steps
        due = history.expected
        for owners in (items, owners_of(offsets)):
            due = due * ((np.bincount(owners, clicks) + PRIOR) / (np.bincount(owners, due) + PRIOR))[owners]
        surplus = Sparse(offsets, items, (clicks - due).astype(np.float32))
        new_ads = batch.ad[examples]
        seen_columns = self.seen_columns.stacked(ads.columns.take(new_ads))
        return replace(
            self,
            history=history,
            surplus=surplus,
            due=due.astype(np.float32),
            seen_columns=seen_columns,
            seen_terms=self.seen_terms.stacked(ads.texts.terms.tfidf.take(new_ads)),
            factors=factorise(surplus, due, seen_columns, len(self.field_of), self.factors),
        )


class PastQueries(FeatureGroup, tag="past queries"):
    history: UserHistory
    seen_terms: Sparse  # of the history's queries

    @staticmethod
    def empty() -> PastQueries:
        name = "user's past queries and the ad's words"
        return PastQueries(
            UserHistory.empty(), Sparse.empty(0), title="user's history", columns={name: "rate"}
        )

    @cached_property
    def _packed(self) -> Packed[_QueryWords]:
        to_words = Surpluses(self.history.steps, self.history.expected, self.seen_terms, _ONE_FIELD)
        return pack(_QueryWords(self.history.users.arrays, to_words))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        _fill_queries(
            self._packed, batch.offsets, batch.user, tables.user.keys, batch.ad, tables.ad.packed, out
        )

    def counted(self, past: CountedBatch) -> Self:
        batch = past.batch
        queries = past.tables.query
        once = np.ones(batch.requests)
        user_keys = past.tables.user.keys[batch.user]
        history, examples = self.history.extended(user_keys, queries.keys[batch.query], once, once)
        new_terms = queries.texts.terms.tfidf.take(batch.query[examples])
        return replace(self, history=history, seen_terms=self.seen_terms.stacked(new_terms))


@kernel
def _user_numbers(users: tuple[np.ndarray, np.ndarray], rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(rows), np.int64)
    for request in range(len(rows)):
        numbers[request] = number_of(users, keys[rows[request]])
    return numbers


@kernel
def _fill(
    packed: Packed[_Affinities],
    offsets: np.ndarray,
    user_rows: np.ndarray,
    user_keys: np.ndarray,
    ad_rows: np.ndarray,
    packed_ads: Packed[TableArrays],
    out: np.ndarray,
) -> None:
    past = packed.value
    ads = packed_ads.value
    users = _user_numbers(past.users, user_rows, user_keys)
    words_column = len(out) - len(BANDS) - 1
    add_affinities(past.to_fields, offsets, users, ad_rows, ads.columns, out)
    add_affinities(past.to_words, offsets, users, ad_rows, ads.terms.tfidf, out[words_column:])
    write_factor_scores(past.factors, offsets, users, ad_rows, ads.columns, out[words_column + 1 :])


@kernel
def _fill_queries(
    packed: Packed[_QueryWords],
    offsets: np.ndarray,
    user_rows: np.ndarray,
    user_keys: np.ndarray,
    ad_rows: np.ndarray,
    ads: Packed[TableArrays],
    out: np.ndarray,
) -> None:
    past = packed.value
    users = _user_numbers(past.users, user_rows, user_keys)
    add_affinities(past.to_words, offsets, users, ad_rows, ads.value.terms.tfidf, out)

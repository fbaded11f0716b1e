"""Fits the relevance model to graded pairs of queries and ads.

People grade few of the ads that a search finds. An ungraded one is taken as a miss, but a light one, and
lighter still if it is the same kind of thing as an ad that they called relevant.
"""

from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from adrank.core.errors import InputError
from adrank.core.keys import KEY, key_of, keys_of
from adrank.core.progress import say
from adrank.core.ragged import INDEX, offsets_of, owners_of
from adrank.core.table import Table
from adrank.features.encoded import EncodedTable
from adrank.features.encoding import Vocabulary, query_table
from adrank.index.delivery import Accounts
from adrank.index.eligibility import OPEN_FILTER
from adrank.index.search import search_text
from adrank.io.judgments import JudgedQuery, Judgments
from adrank.learn.boosting import TreeRows, grow
from adrank.learn.forest import Forest, forest_values
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.models.artifact import RetrievalSettings
from adrank.models.inventory import Inventory
from adrank.models.live import Segment
from adrank.relevance.measures import MEASURES
from adrank.relevance.model import Judge, Pairs, RelevanceModel
from adrank.text.analysis import Analyzed
from adrank.text.embeddings import UNIT
from adrank.text.language import Language
from adrank.text.words import stem_key
from adrank.training.unstocked import unstocked_queries

SEARCHED = 100
UNGRADED_A_QUERY = 30
# The weights of an ungraded ad, where a graded one has 1.
OTHER_KIND_WEIGHT = 0.5
SAME_KIND_WEIGHT = 0.15
# An ad is of the same kind as another if it has the same head, or is this near in meaning.
SAME_KIND_COSINE = 0.85
MIN_QUERIES = 20
HELD_OUT_EVERY = 4
# The calibration is held near the identity as firmly as by this many pairs.
CALIBRATION_PRIOR = 5.0
TREE_SETTINGS = {
    "num_iterations": 100,
    "learning_rate": 0.12,
    "lambda_l2": 20.0,
    "min_sum_hessian_in_leaf": 3.0,
}


class GradedRows(NamedTuple):
    """Pairs of a query and an ad to learn from."""

    measures: np.ndarray  # (measures, rows)
    label: np.ndarray
    weight: np.ndarray
    is_sure: np.ndarray  # false for an ungraded ad that may well be relevant
    is_held_out: np.ndarray

    @staticmethod
    def joined(parts: list[GradedRows]) -> GradedRows:
        return GradedRows(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def where(self, wanted: np.ndarray) -> GradedRows:
        return GradedRows(*(array.compress(wanted, axis=-1) for array in self))

    def log_odds(self, forest: Forest | None) -> np.ndarray:
        return forest_values(forest, self.measures) if forest else np.zeros(len(self.label))

    def log_loss(self, forest: Forest) -> float:
        return float(np.average(log_losses(self.label, sigmoid(self.log_odds(forest))), weights=self.weight))


def refit_relevance(
    vocabulary: Vocabulary, ads: Table, encoded: EncodedTable, judgments: Judgments
) -> tuple[RelevanceModel, dict[str, Any]]:
    """Returns the vocabulary's relevance model after it has learned from judgments, and what that gained."""
    say("Fitting relevance")
    graded, queries = graded_rows(vocabulary, ads, encoded, judgments.queries)
    if queries < MIN_QUERIES:
        raise InputError(
            f"{judgments.name}: only {queries} queries have a grade for one of the ads, and "
            f"{MIN_QUERIES} are needed. Grade more, and check that both tables write ad ids alike."
        )
    unstocked, _ = graded_rows(vocabulary, ads, encoded, _unstocked(vocabulary.language, ads, judgments))
    rows = GradedRows.joined([graded, unstocked])
    shipped = vocabulary.relevance
    forest, held_out_loss = fit_forest(rows, shipped.query.forest)
    min_relevance = max(_gate_as_strict(shipped.query, forest, part) for part in (unstocked, rows))
    model = replace(shipped, query=replace(shipped.query, forest=forest, min_relevance=min_relevance))
    return model, {
        "queries": queries,
        "pairs": int((graded.weight == 1).sum()),
        "relevant_from": judgments.relevant_from,
        "min_relevance": min_relevance,
        "log_loss": held_out_loss,
        "shipped_log_loss": rows.where(rows.is_held_out & rows.is_sure).log_loss(shipped.query.forest),
    }


def _gate_as_strict(shipped: Judge, forest: Forest, rows: GradedRows) -> float:
    """Returns the relevance from which a forest lets in no more of these pairs than the shipped gate does.

    Generous grades raise every probability, and must not open the gate.
    """
    if not len(rows.label):
        return shipped.min_relevance
    kept_out = np.mean(sigmoid(rows.log_odds(shipped.forest)) < shipped.min_relevance)
    return max(shipped.min_relevance, float(np.quantile(sigmoid(rows.log_odds(forest)), kept_out)))


def _unstocked(language: Language, ads: Table, judgments: Judgments) -> list[JudgedQuery]:
    def is_word(word: str) -> bool:
        return language.lexicon.index.get(stem_key(word)) >= 0

    texts = map(" ".join, zip(ads.texts("title"), ads.texts("description"), strict=True))
    texts_by_id = dict(zip(ads.ids.tolist(), texts, strict=True))
    return unstocked_queries(judgments.queries, texts_by_id, is_word, language.analyzer.language)


def graded_rows(
    vocabulary: Vocabulary, ads: Table, encoded: EncodedTable, judged: list[JudgedQuery]
) -> tuple[GradedRows, int]:
    """Returns the graded pairs with some ungraded ones, and how many queries they are of.

    `encoded` has the ads and then NOBODY's rows. Grades of other ads are left out.
    """
    settings = RetrievalSettings(["words"])
    inventory = Inventory.build(ads.only([]), encoded, True, vocabulary.language.analyzer.grammar)
    indexes = Segment(inventory, settings).packed_indexes
    accounts = Accounts().packed
    texts = vocabulary.encode("query", query_table([query.query for query in judged])).texts.analyzed
    kinds = _Kinds(encoded.texts.analyzed)
    rng = np.random.default_rng(0)
    nothing = (np.empty(0, KEY), np.empty(0, KEY), np.empty(0, np.float32))
    numbers = []
    parts = []
    for number, (_, ad_ids, is_relevant) in enumerate(judged):
        graded = inventory.entities.index.find(keys_of(ad_ids))
        labels = is_relevant[graded >= 0]
        graded = graded[graded >= 0]
        if not (len(graded) and texts.has_words(number)):
            continue
        found, _ = search_text(
            indexes,
            accounts,
            tuple(OPEN_FILTER),
            texts.arrays,
            number,
            *nothing,
            settings.min_cosine,
            SEARCHED,
            False,
        )
        # Without a relevant ad to compare them with, nothing is known of the ungraded ones.
        ungraded = rng.permutation(np.setdiff1d(found, graded))[: UNGRADED_A_QUERY * int(labels.any())]
        may_be_relevant = kinds.are_like(ungraded, graded[labels])
        weights = np.where(may_be_relevant, SAME_KIND_WEIGHT, OTHER_KIND_WEIGHT)
        numbers.append(number)
        parts.append(
            (
                np.append(graded, ungraded).astype(INDEX),
                np.append(labels, np.zeros(len(ungraded))),
                np.append(np.ones(len(graded)), weights),
            )
        )
    ad_rows, label, weight = map(np.concatenate, zip(*parts, (np.empty(0, INDEX),) * 3, strict=True))
    offsets = offsets_of([len(part[0]) for part in parts])
    measures, _ = Pairs(
        texts.arrays, np.array(numbers, np.int64), offsets, encoded.packed_words, ad_rows
    ).measures()
    is_held_out = (
        np.argsort(np.argsort([key_of(judged[number].query) for number in numbers])) % HELD_OUT_EVERY == 0
    )
    rows = GradedRows(measures, label, weight, weight != SAME_KIND_WEIGHT, is_held_out[owners_of(offsets)])
    return rows, len(numbers)


class _Kinds:
    """Tells whether ads are the same kind of thing."""

    def __init__(self, ads: Analyzed) -> None:
        self._heads = ads.head_forms()
        self._vectors = ads.vectors

    def are_like(self, rows: np.ndarray, examples: np.ndarray) -> np.ndarray:
        cosines = self._vectors[rows].astype(np.float32) @ self._vectors[examples].T / UNIT**2
        has_same_head = np.isin(self._heads[rows], self._heads[examples]) & (self._heads[rows] > 0)
        return has_same_head | (cosines >= SAME_KIND_COSINE).any(axis=1)


def fit_forest(rows: GradedRows, base: Forest | None) -> tuple[Forest, float]:
    """Adds trees to a forest, and calibrates it. Also returns a log loss on rows that were held out."""

    def tree_rows(part: GradedRows) -> TreeRows:
        return TreeRows(part.measures, part.label, part.weight, part.log_odds(base))

    def grown(part: GradedRows, stop: TreeRows | int) -> Forest | None:
        trees = grow(tree_rows(part), list(MEASURES.values()), [], stop, **settings)
        return base if trees is None else base.followed_by(trees.forest) if base else trees.forest

    settings: dict[str, Any] = dict(TREE_SETTINGS)
    held_out = rows.where(rows.is_held_out)
    trial = grown(rows.where(~rows.is_held_out), stop=tree_rows(held_out))
    assert trial
    sure = held_out.where(held_out.is_sure)
    slope, intercept = _calibration(sure.log_odds(trial), sure.label, sure.weight)
    rounds = len(trial.leaves) - (len(base.leaves) if base else 0)
    del settings["num_iterations"]
    forest = (grown(rows, stop=rounds) if rounds else None) or trial
    return forest.rescaled(slope, intercept), sure.log_loss(trial.rescaled(slope, intercept))


def _calibration(log_odds: np.ndarray, label: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Returns the slope and the intercept of Platt scaling."""
    from scipy.optimize import minimize

    def cost(line: np.ndarray) -> float:
        slope, intercept = line
        prior = CALIBRATION_PRIOR * ((slope - 1) ** 2 + intercept**2 / 4)
        return weight @ log_losses(label, sigmoid(slope * log_odds + intercept)) + prior

    slope, intercept = minimize(cost, [1.0, 0.0], bounds=[(0.1, 10), (None, None)]).x
    return float(slope), float(intercept)

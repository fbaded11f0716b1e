"""Fits an extractor to labelled documents."""

from collections.abc import Sequence

import numpy as np

from adrank.core.errors import InputError
from adrank.core.ragged import owners_of
from adrank.keywords.candidates import find_candidates
from adrank.keywords.columns import CATEGORIES, RISING, WIDTH, candidate_columns
from adrank.keywords.extractor import Extractor
from adrank.keywords.memory import NO_KEYS, Labelled, Memory, Patterns
from adrank.keywords.tokens import tokenise
from adrank.learn.boosting import TreeRows, grow
from adrank.text.pages import PageText

FOLDS, ROUNDS, MIN_KEYWORDS = 8, 300, 20
_SETTINGS = {
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_sum_hessian_in_leaf": 2.0,
    "lambda_l2": 10.0,
    "feature_fraction": 0.3,
    "cat_smooth": 20.0,
}


def fit_extractor(
    pages: Sequence[PageText], keywords: list[list[str]], weights: np.ndarray | None = None
) -> Extractor:
    """`weights` is for each document."""
    labelled = Labelled.from_tokens(tokenise(pages), keywords)
    patterns = Patterns.learn(labelled)
    candidates = find_candidates(labelled.tokens, patterns.codes, NO_KEYS)
    labels, page = labelled.labels(candidates), owners_of(candidates.offsets)
    if labels.sum() < MIN_KEYWORDS:
        raise InputError(
            f"Only {labels.sum()} of the keywords occur in their documents, and {MIN_KEYWORDS} are "
            "needed. Label more documents, with phrases from their text."
        )
    # No document's own labels are in the memory that it is described with.
    fold, columns = np.arange(len(pages)) % FOLDS, np.empty((WIDTH, len(labels)), np.float32)
    for number in range(min(FOLDS, len(pages))):
        tokens = tokenise(pages[number::FOLDS])
        own = find_candidates(tokens, patterns.codes, NO_KEYS)
        memory = Memory.fit(labelled, candidates, fold != number)
        columns[:, fold[page] == number] = candidate_columns(tokens, own, patterns, memory)
    level = float(np.log(labels.sum() / max((~labels).sum(), 1)))
    weight = np.ones(len(labels)) if weights is None else weights[page]
    rows = TreeRows(columns, labels.astype(float), weight, np.full(len(labels), level))
    trees = grow(rows, RISING, CATEGORIES, ROUNDS, **_SETTINGS)
    if trees is None:
        raise InputError("No tree could be grown on these documents. Label more of them.")
    summary = {
        "documents": len(pages),
        "keywords": sum(map(len, keywords)),
        "keywords_among_candidates": int(labels.sum()),
        "documents_with_a_title": sum(bool(page.title) for page in pages),
        "patterns": len(patterns.codes),
    }
    return Extractor(patterns, Memory.fit(labelled, candidates, fold >= 0), trees, level, summary)

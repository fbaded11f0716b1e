"""Fits an extractor to labelled documents."""

from collections.abc import Sequence

import numpy as np

from adrank.core.errors import InputError
from adrank.core.ragged import owners_of
from adrank.keywords.candidates import Phrases, find_candidates
from adrank.keywords.columns import CATEGORICAL, IS_MONOTONE, WIDTH, candidate_columns
from adrank.keywords.corpus import NO_KEYS, CorpusStats, LabelledCorpus, Patterns
from adrank.keywords.extractor import Extractor
from adrank.keywords.tokens import tokenise
from adrank.learn.boosting import TreeRows, grow
from adrank.text.pages import PageText

FOLDS = 8
BOOSTING_ROUNDS = 300
MIN_KEYWORDS = 20
_TREE_SETTINGS = {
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
    """Learns to tell each page's keywords from its other phrases. `weights` has a value for each page."""
    corpus = LabelledCorpus.from_tokens(tokenise(pages), keywords)
    patterns = Patterns.learn(corpus)
    candidates = find_candidates(corpus.tokens, patterns.codes, NO_KEYS)
    labels = corpus.labels(candidates)
    if labels.sum() < MIN_KEYWORDS:
        raise InputError(
            f"Only {labels.sum()} of the keywords occur in their documents, and {MIN_KEYWORDS} are "
            "needed. Label more documents, with phrases from their text."
        )

    base_log_odds = float(np.log(labels.sum() / max((~labels).sum(), 1)))
    rows = TreeRows(
        columns=_out_of_fold_columns(pages, corpus, candidates, patterns),
        label=labels.astype(float),
        weight=np.ones(len(labels)) if weights is None else weights[owners_of(candidates.offsets)],
        start=np.full(len(labels), base_log_odds),
    )
    trees = grow(rows, IS_MONOTONE, CATEGORICAL, BOOSTING_ROUNDS, **_TREE_SETTINGS)
    if trees is None:
        raise InputError("No tree could be grown on these documents. Label more of them.")
    return Extractor(
        patterns=patterns,
        memory=CorpusStats.fit(corpus, candidates, included=np.ones(len(pages), bool)),
        trees=trees,
        level=base_log_odds,
        summary={
            "documents": len(pages),
            "keywords": sum(map(len, keywords)),
            "keywords_among_candidates": int(labels.sum()),
            "documents_with_a_title": sum(bool(page.title) for page in pages),
            "patterns": len(patterns.codes),
        },
    )


def _out_of_fold_columns(
    pages: Sequence[PageText], corpus: LabelledCorpus, candidates: Phrases, patterns: Patterns
) -> np.ndarray:
    """Computes features from the other folds' statistics, so that no document sees its own labels."""
    fold_of_page = np.arange(len(pages)) % FOLDS
    fold_of_candidate = fold_of_page[owners_of(candidates.offsets)]
    columns = np.empty((WIDTH, len(candidates.keys)), np.float32)
    for fold in range(min(FOLDS, len(pages))):
        tokens = tokenise(pages[fold::FOLDS])
        fold_candidates = find_candidates(tokens, patterns.codes, NO_KEYS)
        stats = CorpusStats.fit(corpus, candidates, included=fold_of_page != fold)
        columns[:, fold_of_candidate == fold] = candidate_columns(tokens, fold_candidates, patterns, stats)
    return columns

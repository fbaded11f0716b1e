"""Compares Dave's four naive Bayes systems (Table 3) and our extractor, over five folds.

A system's name says where its candidates come from, part-of-speech patterns (POS) or all n-grams (NGram), and
whether it has linguistic features (+ling) or not (-ling).
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import Stemmer

from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.keywords import candidates as c
from adrank.keywords.candidates import EVERY_PATTERN, Phrases, find_candidates
from adrank.keywords.corpus import NO_KEYS, LabelledCorpus, Patterns
from adrank.keywords.extractor import Demand
from adrank.keywords.fitting import fit_extractor
from adrank.keywords.tokens import LINKS, TITLE, Tokens, tokenise
from adrank.metrics.bootstrap import resampled_sums
from adrank.text.pages import PageText

FOLDS = 5
TOP = 10
# Naive Bayes treats all counts from this one up as one category.
MAX_COUNT = 20
MEASURES = ("p_at_1", "p_at_3", "p_at_5", "f1_at_10")
OURS = "default"
SYSTEMS = ("POS+ling", "NGram+ling", "POS-ling", "NGram-ling", OURS)
# Each system is tested against the one that lacks its one difference.
BASELINES = {"POS+ling": "NGram+ling", "NGram+ling": "NGram-ling", "POS-ling": "NGram-ling", OURS: "POS+ling"}


def measures(predicted: list[list[str]], expected: list[list[str]]) -> np.ndarray:
    """Returns a row of MEASURES for each document.

    Phrases are compared Porter-stemmed and in lower case. Keywords absent from the text count as missed.
    """
    stemmer = Stemmer.Stemmer("porter")

    def normalise(phrase: str) -> str:
        return " ".join(stemmer.stemWords(phrase.lower().split()))

    rows = []
    for phrases, keywords in zip(predicted, expected, strict=True):
        ranked = list(dict.fromkeys(map(normalise, phrases)))
        relevant = set(map(normalise, keywords))
        hits = [phrase in relevant for phrase in ranked[:TOP]]
        precisions = [sum(hits[:k]) / k for k in (1, 3, 5)]
        f1 = 2 * sum(hits) / max(len(hits) + len(relevant), 1)
        rows.append([*precisions, f1])
    return np.array(rows)


def compare_systems(pages: Sequence[PageText], keywords: list[list[str]], demand: Demand) -> dict[str, Any]:
    """Cross-validates every system, and reports its measures and how many candidates it weighed."""
    if len(pages) < 2 * FOLDS:
        raise InputError(f"There are {len(pages)} labelled documents. Five folds need at least {2 * FOLDS}.")
    fold_measures: dict[str, list[np.ndarray]] = {system: [] for system in SYSTEMS}
    candidate_counts: Counter[str] = Counter()
    for fold in range(FOLDS):
        say("Fold %s of %s", fold + 1, FOLDS)
        training = [index for index in range(len(pages)) if index % FOLDS != fold]
        predictions, fold_counts = _run_systems(
            train_pages=[pages[index] for index in training],
            train_keywords=[keywords[index] for index in training],
            test_pages=pages[fold::FOLDS],
            demand=demand,
        )
        candidate_counts.update(fold_counts)
        for system, phrases in predictions.items():
            fold_measures[system].append(measures(phrases, keywords[fold::FOLDS]))
    by_document = {system: np.vstack(parts).T for system, parts in fold_measures.items()}
    return {
        "systems": {system: _summary(system, by_document) for system in SYSTEMS},
        "documents": len(pages),
        "candidates": {name: count / len(pages) for name, count in candidate_counts.items()},
        "candidate_reduction": 1 - candidate_counts["POS"] / max(candidate_counts["NGram"], 1),
    }


def _run_systems(
    train_pages: list[PageText],
    train_keywords: list[list[str]],
    test_pages: Sequence[PageText],
    demand: Demand,
) -> tuple[dict[str, list[list[str]]], dict[str, int]]:
    """Returns each system's phrases for the test pages, and the numbers of POS and NGram candidates."""
    corpus = LabelledCorpus.from_tokens(tokenise(train_pages), train_keywords)
    test_tokens = tokenise(test_pages)
    predictions = {}
    candidate_counts = {}
    for name, patterns in (("POS", Patterns.learn(corpus).codes), ("NGram", EVERY_PATTERN)):
        train = find_candidates(corpus.tokens, patterns, NO_KEYS)
        test = find_candidates(test_tokens, patterns, NO_KEYS)
        candidate_counts[name] = len(test.keys)
        for suffix, linguistic in (("+ling", True), ("-ling", False)):
            log_odds = _naive_bayes(train, corpus.labels(train), test, linguistic, demand)
            predictions[name + suffix] = _top_phrases(test_tokens, test, log_odds)
    extracted = fit_extractor(train_pages, train_keywords).extract(test_pages, TOP, demand)
    predictions[OURS] = [[keyword.text for keyword in page_keywords] for page_keywords in extracted]
    return predictions, candidate_counts


def _summary(system: str, by_document: dict[str, np.ndarray]) -> dict[str, Any]:
    """Returns a system's mean measures, and the bootstrap p-value of its gain in P@5 over its baseline."""
    means = dict(zip(MEASURES, by_document[system].mean(axis=1).tolist(), strict=True))
    baseline = BASELINES.get(system)
    p_value = None
    if baseline is not None:
        p_at_5 = MEASURES.index("p_at_5")
        differences = by_document[system][p_at_5] - by_document[baseline][p_at_5]
        gains = resampled_sums(differences[None, :])[0]
        p_value = float(((gains <= 0).sum() + 1) / (len(gains) + 1))
    return means | {"against": baseline, "p_value": p_value}


def _naive_bayes(
    train: Phrases, labels: np.ndarray, test: Phrases, linguistic: bool, demand: Demand
) -> np.ndarray:
    """Returns the log-odds that each test candidate is a keyword."""
    from sklearn.naive_bayes import CategoricalNB

    if not len(test.keys) or labels.all() or not labels.any():
        return np.zeros(len(test.keys))
    patterns = np.unique(np.append(train.column(c.PATTERN), test.column(c.PATTERN)))

    def features(phrases: Phrases) -> np.ndarray:
        count = phrases.column(c.COUNT)
        columns = [
            np.minimum(count, MAX_COUNT),
            np.log2(count).astype(int),
            demand.has(phrases.keys),
            phrases.column(TITLE) > 0,
            phrases.column(LINKS) > 0,
        ]
        if linguistic:
            first = phrases.column(c.FIRST)
            after = first + phrases.column(c.LENGTH)
            for neighbour in (first - 2, first - 1, after, after + 1):
                columns.append(phrases.tags.take(neighbour, mode="wrap"))
            columns.append(patterns.searchsorted(phrases.column(c.PATTERN)))
        return np.column_stack(columns)

    train_features = features(train)
    test_features = features(test)
    categories = np.maximum(train_features.max(axis=0), test_features.max(axis=0)) + 1
    classifier = CategoricalNB(min_categories=categories).fit(train_features, labels)
    joint = classifier.predict_joint_log_proba(test_features)
    return joint[:, 1] - joint[:, 0]


def _top_phrases(tokens: Tokens, candidates: Phrases, log_odds: np.ndarray) -> list[list[str]]:
    best_by_page = [
        start + np.argsort(-log_odds[start:stop], kind="stable")[:TOP]
        for start, stop in pairwise(candidates.offsets)
    ]
    chosen = candidates.counts[np.concatenate(best_by_page)]
    texts = iter(tokens.texts(chosen[:, c.SHOWN], chosen[:, c.LENGTH]))
    return [[next(texts) for _ in best] for best in best_by_page]

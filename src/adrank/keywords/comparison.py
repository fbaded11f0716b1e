"""Dave's four naive Bayes systems (Table 3) and our extractor, over five folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import Stemmer

from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.keywords import candidates as c
from adrank.keywords.candidates import EVERY_PATTERN, Phrases, find_candidates
from adrank.keywords.extractor import Demand
from adrank.keywords.fitting import fit_extractor
from adrank.keywords.memory import NO_KEYS, Labelled, Patterns
from adrank.keywords.tokens import LINKS, TITLE, Tokens, tokenise
from adrank.metrics.bootstrap import resampled_sums
from adrank.text.pages import PageText

FOLDS, TOP, MAX_COUNT = 5, 10, 20
MEASURES = ("p_at_1", "p_at_3", "p_at_5", "f1_at_10")
OURS = "default"
# Each system is tested against the one that lacks its one difference.
RIVALS = {"POS+ling": "NGram+ling", "NGram+ling": "NGram-ling", "POS-ling": "NGram-ling", OURS: "POS+ling"}


def measures(found: list[list[str]], wanted: list[list[str]]) -> np.ndarray:
    """MEASURES of each document, on Porter-stemmed phrases in lower case. Absent keywords count as missed."""
    stemmer, rows = Stemmer.Stemmer("porter"), []
    for own in zip(found, wanted, strict=True):
        ranked, right = ([" ".join(stemmer.stemWords(text.lower().split())) for text in part] for part in own)
        hits = [phrase in right for phrase in list(dict.fromkeys(ranked))[:TOP]]
        f1 = 2 * sum(hits) / max(len(hits) + len(set(right)), 1)
        rows.append([*(sum(hits[:count]) / count for count in (1, 3, 5)), f1])
    return np.array(rows)


def compare_systems(pages: Sequence[PageText], keywords: list[list[str]], demand: Demand) -> dict[str, Any]:
    if len(pages) < 2 * FOLDS:
        raise InputError(f"There are {len(pages)} labelled documents. Five folds need at least {2 * FOLDS}.")
    scores: dict[str, list[np.ndarray]] = {}
    sizes = dict.fromkeys(["POS", "NGram"], 0)
    for fold in range(FOLDS):
        say("Fold %s of %s", fold + 1, FOLDS)
        rest = [at for at in range(len(pages)) if at % FOLDS != fold]
        known, labels = [pages[at] for at in rest], [keywords[at] for at in rest]
        labelled, tested = Labelled.from_tokens(tokenise(known), labels), tokenise(pages[fold::FOLDS])
        found = {}
        for name, codes in (("POS", Patterns.learn(labelled).codes), ("NGram", EVERY_PATTERN)):
            taught, asked = (find_candidates(tokens, codes, NO_KEYS) for tokens in (labelled.tokens, tested))
            sizes[name] += len(asked.keys)
            for ling in "+-":
                odds = _naive_bayes(taught, labelled.labels(taught), asked, ling == "+", demand)
                found[f"{name}{ling}ling"] = _top_phrases(tested, asked, odds)
        ours = fit_extractor(known, labels).extract(pages[fold::FOLDS], TOP, demand)
        found[OURS] = [[keyword.text for keyword in own] for own in ours]
        for name, phrases in found.items():
            scores.setdefault(name, []).append(measures(phrases, keywords[fold::FOLDS]))
    by_document = {
        name: np.vstack(scores[name]).T for name in ("POS+ling", "NGram+ling", "POS-ling", "NGram-ling", OURS)
    }
    systems: dict[str, dict[str, Any]] = {}
    for name, own in by_document.items():
        systems[name] = dict(zip(MEASURES, own.mean(axis=1).tolist(), strict=True))
        gains = resampled_sums(own[2:3] - by_document[RIVALS[name]][2:3])[0] if name in RIVALS else None
        p_value = None if gains is None else float(((gains <= 0).sum() + 1) / (len(gains) + 1))
        systems[name] |= {"against": RIVALS.get(name), "p_value": p_value}
    return {
        "systems": systems,
        "documents": len(pages),
        "candidates": {name: size / len(pages) for name, size in sizes.items()},
        "candidate_reduction": 1 - sizes["POS"] / max(sizes["NGram"], 1),
    }


def _naive_bayes(
    taught: Phrases, labels: np.ndarray, asked: Phrases, linguistic: bool, demand: Demand
) -> np.ndarray:
    from sklearn.naive_bayes import CategoricalNB

    if not len(asked.keys) or labels.all() or not labels.any():
        return np.zeros(len(asked.keys))
    patterns = np.unique(np.append(taught.column(c.PATTERN), asked.column(c.PATTERN)))

    def features(own: Phrases) -> np.ndarray:
        count, first = own.column(c.COUNT), own.column(c.FIRST)
        columns = [np.minimum(count, MAX_COUNT), np.log2(count).astype(int), demand.has(own.keys)]
        columns += [own.column(TITLE) > 0, own.column(LINKS) > 0]
        if linguistic:
            after = first + own.column(c.LENGTH)
            columns += [own.tags.take(at, mode="wrap") for at in (first - 2, first - 1, after, after + 1)]
            columns.append(patterns.searchsorted(own.column(c.PATTERN)))
        return np.column_stack(columns)

    seen, new = features(taught), features(asked)
    sizes = np.maximum(seen.max(axis=0), new.max(axis=0)) + 1
    joint = CategoricalNB(min_categories=sizes).fit(seen, labels).predict_joint_log_proba(new)
    return joint[:, 1] - joint[:, 0]


def _top_phrases(tokens: Tokens, candidates: Phrases, odds: np.ndarray) -> list[list[str]]:
    spans = zip(candidates.offsets, candidates.offsets[1:], strict=False)
    best = [start + np.argsort(-odds[start:stop], kind="stable")[:TOP] for start, stop in spans]
    chosen = candidates.counts[np.concatenate(best)]
    texts = iter(tokens.texts(chosen[:, c.SHOWN], chosen[:, c.LENGTH]))
    return [[next(texts) for _ in own] for own in best]

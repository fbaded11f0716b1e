"""The requests that an ad is meant for: its keywords, negative keywords, targets and categories."""

from typing import NamedTuple

import numpy as np

from adrank.core.errors import InputError
from adrank.core.keys import KEY, key_of
from adrank.core.ragged import INDEX, Sparse, group_by, offsets_of, owners_of, take_runs
from adrank.core.table import Labels, Table
from adrank.index import keywords
from adrank.text.grammar import Grammar

# The kinds of clause. A request needs one key of each clause, but must not have all of a negative one.
KEYWORDS, TARGETING, NEGATIVE = range(7, 10)
# Added to the kind at a clause's last key.
LAST_KEY = 16
MAX_KEYWORD_WORDS = 64


class Clauses(NamedTuple):
    """Keys, each with its ad and the kind of its clause."""

    ads: np.ndarray
    keys: np.ndarray
    kinds: np.ndarray  # uint8

    @staticmethod
    def from_labels(labels: Labels, keys_by_name: list[list[int]], kind: int) -> Clauses:
        """Makes a clause for each negative keyword, and otherwise one for each ad."""
        offsets, sources = take_runs(offsets_of(list(map(len, keys_by_name))), labels.codes)
        ads = owners_of(offsets[labels.offsets])
        clause_numbers = owners_of(offsets) if kind == NEGATIVE else ads
        is_last = np.diff(clause_numbers, append=-1) != 0
        keys = np.array([key for name_keys in keys_by_name for key in name_keys], KEY)[sources]
        return Clauses(ads, keys, (kind + LAST_KEY * is_last).astype(np.uint8))

    @staticmethod
    def empty() -> Clauses:
        return Clauses(np.empty(0, INDEX), np.empty(0, KEY), np.empty(0, np.uint8))


class KeywordRules(NamedTuple):
    clauses: list[Clauses]
    matching: Clauses  # every key that a positive keyword matches
    longest: int  # the most words in a keyword


class Rules(NamedTuple):
    """Each ad's clauses and categories."""

    offsets: np.ndarray  # empty if no ad has a clause
    keys: np.ndarray
    kinds: np.ndarray
    category_offsets: np.ndarray
    categories: np.ndarray

    @staticmethod
    def from_ads(ads: Table, categories: Sparse, keyword_clauses: list[Clauses]) -> Rules:
        """`categories` may have further rows, for ads without any rule."""
        clauses = [Clauses.empty(), *keyword_clauses]
        for name, labels in ads.labels.items():
            if name.startswith("target_"):
                field = name.removeprefix("target_")
                keys_by_name = [[target_key(field, value)] for value in labels.names.tolist()]
                clauses.append(Clauses.from_labels(labels, keys_by_name, TARGETING))
        owners, keys, kinds = map(np.concatenate, zip(*clauses, strict=True))
        offsets, order = group_by(owners, categories.rows)
        return Rules(
            offsets=offsets if len(owners) else np.empty(0, INDEX),
            keys=keys[order],
            kinds=kinds[order],
            category_offsets=categories.offsets,
            categories=categories.columns,
        )


def target_key(field: str, value: str) -> int:
    return key_of(f"{field}\0{value.casefold()}")


def check_keywords(names: list[str]) -> None:
    for name in names:
        if len(name) > MAX_KEYWORD_WORDS and keywords.parse(name).length > MAX_KEYWORD_WORDS:
            raise InputError(
                f"The keyword {name[:80]!r} has over {MAX_KEYWORD_WORDS} words. Split them with |."
            )


def keyword_rules(ads: Table, grammar: Grammar) -> KeywordRules:
    clauses = []
    matching = Clauses.empty()
    longest = 0
    for column in sorted({"keywords", "negative_keywords"} & ads.labels.keys()):
        labels = ads.labels[column]
        names = labels.names.tolist()
        check_keywords(names)
        parsed = [keywords.parse(name, is_negative=column != "keywords") for name in names]
        longest = max([longest, *(keyword.length for keyword in parsed)])
        banning = [keywords.banning_keys(keyword) if keyword.is_negative else [] for keyword in parsed]
        clauses.append(Clauses.from_labels(labels, banning, NEGATIVE))
        if column == "keywords":
            keys = [
                [] if keyword.is_negative else keywords.matching_keys(keyword, grammar) for keyword in parsed
            ]
            matching = Clauses.from_labels(labels, keys, KEYWORDS)
            clauses.append(_required_matches(labels, parsed, keys))
    return KeywordRules(clauses, matching, longest)


def _required_matches(labels: Labels, parsed: list[keywords.Keyword], keys: list[list[int]]) -> Clauses:
    """An ad without a broad keyword needs a query that one of its keywords matches, or no query."""
    with_no_query = [name_keys and [*name_keys, keywords.NO_QUERY] for name_keys in keys]
    clauses = Clauses.from_labels(labels, with_no_query, KEYWORDS)
    is_broad = np.array([keyword.kind == keywords.BROAD and not keyword.is_negative for keyword in parsed])
    broad_counts = np.bincount(owners_of(labels.offsets), is_broad[labels.codes], len(labels.offsets) - 1)
    return Clauses(*(part[broad_counts[clauses.ads] == 0] for part in clauses))

"""Whether an ad may be shown for a request. Retrieval asks as it goes, so none is crowded out."""

from typing import NamedTuple

import numpy as np

from adrank.core.errors import InputError
from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import KEY, key_of
from adrank.core.money import NO_MONEY
from adrank.core.ragged import INDEX, Sparse, group_by, offsets_of, owners_of, place_in, take_runs
from adrank.core.table import Labels, Table
from adrank.index import keywords
from adrank.io.schema import is_active

ELIGIBLE, NOT_ACTIVE, NOT_STARTED, ENDED, NO_BID, UNDER_FLOOR, CATEGORY, KEYWORDS, TARGETING, NEGATIVE = (
    range(10)
)
REASONS = {
    NOT_ACTIVE: "is not active",
    NOT_STARTED: "has not started",
    ENDED: "has ended",
    NO_BID: "has no bid",
    UNDER_FLOOR: "bids under the floor",
    CATEGORY: "is in none of the request's categories",
    KEYWORDS: "has no keyword that matches the query",
    TARGETING: "targets other requests",
    NEGATIVE: "has a negative keyword that matches the query",
}
_LAST = 16
MAX_KEYWORD_WORDS = 64


class Rules(NamedTuple):
    """An array that no ad needs is empty."""

    periods: np.ndarray  # (ads, 2): from and until; an ad that is not active opens at infinity
    bids: np.ndarray
    # Each ad's clauses. A request needs one key of each, but of a negative keyword it must not have all.
    offsets: np.ndarray
    keys: np.ndarray
    tags: np.ndarray  # uint8: the reason, plus _LAST at a clause's end
    category_offsets: np.ndarray
    categories: np.ndarray

    def stacked(self, count: int, lower: Rules, categories: Sparse, closed: np.ndarray) -> Rules:
        """The first `count` ads, of which the `closed` ones are not active, and then `lower`'s."""
        rows = categories.rows
        periods, bids = np.full((rows, 2), np.nan), np.full(rows, NO_MONEY)
        lengths = np.zeros(rows, np.int64)
        for part, first, most in ((self, 0, count), (lower, count, rows)):
            for joined, own in ((periods, part.periods), (bids, part.bids), (lengths, np.diff(part.offsets))):
                joined[first : first + len(own[:most])] = own[:most]
        periods[closed, 0] = np.inf
        keys, tags = np.append(self.keys, lower.keys), np.append(self.tags, lower.tags)
        offsets = offsets_of(lengths) if len(keys) else self.offsets
        priced = len(self.bids) or len(lower.bids)
        return Rules(periods, bids if priced else self.bids, offsets, keys, tags, *categories[:2])


class Ask(NamedTuple):
    now: float
    floor: int
    keys: np.ndarray  # sorted
    categories: np.ndarray  # sorted; empty for any


class Clauses(NamedTuple):
    ad: np.ndarray
    keys: np.ndarray
    tags: np.ndarray

    @staticmethod
    def from_labels(labels: Labels, keys_by_name: list[list[int]], reason: int) -> Clauses:
        """A clause for each negative keyword, and otherwise one for each ad."""
        offsets, sources = take_runs(offsets_of(list(map(len, keys_by_name))), labels.codes)
        ad, name = owners_of(offsets[labels.offsets]), owners_of(offsets)
        last = np.diff(name if reason == NEGATIVE else ad, append=-1) != 0
        keys = np.array([key for own in keys_by_name for key in own], KEY)[sources]
        return Clauses(ad, keys, (reason + _LAST * last).astype(np.uint8))


def target_key(field: str, value: str) -> int:
    return key_of(f"{field}\0{value.casefold()}")


def keyword_clauses(ads: Table) -> tuple[list[Clauses], Clauses, int]:
    """The clauses of eligibility, every key that a positive keyword matches, and the longest keyword."""
    clauses, longest = [], 0
    matching = Clauses.from_labels(Labels.blank(len(ads)), [], KEYWORDS)
    for column in sorted({"keywords", "negative_keywords"} & ads.labels.keys()):
        labels, names = ads.labels[column], ads.labels[column].names.tolist()
        parsed = list(map(keywords.parse, names))
        for name, (_, words) in zip(names, parsed, strict=True):
            if len(words) > MAX_KEYWORD_WORDS:
                raise InputError(
                    f"The keyword {name[:80]!r} has over {MAX_KEYWORD_WORDS} words. Split them with |."
                )
            longest = max(longest, len(words))
        negative = [column != "keywords" or name.startswith("-") for name in names]
        pairs = list(zip(parsed, negative, strict=True))
        clauses.append(
            Clauses.from_labels(
                labels, [keywords.banning_keys(*one) if no else [] for one, no in pairs], NEGATIVE
            )
        )
        if column == "keywords":
            keys = [[] if no else keywords.matching_keys(*one) for one, no in pairs]
            matching = Clauses.from_labels(labels, keys, KEYWORDS)
            needed = Clauses.from_labels(
                labels, [own and [*own, keywords.NO_QUERY] for own in keys], KEYWORDS
            )
            broad = np.array([kind == keywords.BROAD and not no for (kind, _), no in pairs])[labels.codes]
            narrow = np.bincount(owners_of(labels.offsets), broad, len(ads)) == 0
            clauses.append(Clauses(*(part[narrow[needed.ad]] for part in needed)))
    return clauses, matching, longest


def rules_of(ads: Table, categories: Sparse, clauses: list[Clauses]) -> Rules:
    """`categories` may have further rows, for ads without any rule."""
    rows, spare = categories.rows, categories.rows - len(ads)
    for name, labels in ads.labels.items():
        if name.startswith("target_"):
            keys = [[target_key(name.removeprefix("target_"), value)] for value in labels.names.tolist()]
            clauses = [*clauses, Clauses.from_labels(labels, keys, TARGETING)]
    periods = np.full((rows if {"start", "end", "status"} & {*ads.numbers, *ads.labels} else 0, 2), np.nan)
    for column, name in enumerate(("start", "end")):
        if name in ads.numbers:
            periods[: len(ads), column] = ads.numbers[name]
    if status := ads.labels.get("status"):
        stopped = np.array([is_active(name) is False for name in status.names.tolist()])
        periods[owners_of(status.offsets)[stopped[status.codes]], 0] = np.inf
    bids = ads.numbers.get("bid", np.empty(0, np.int64))
    bids = np.append(bids, [NO_MONEY] * spare) if (bids != NO_MONEY).any() else bids[:0]
    ad, keys_, tags = map(
        np.concatenate, zip(Clauses.from_labels(Labels.blank(0), [], KEYWORDS), *clauses, strict=True)
    )
    offsets, order = group_by(ad, rows)
    return Rules(
        periods, bids, offsets if len(ad) else np.empty(0, INDEX), keys_[order], tags[order], *categories[:2]
    )


@leaf
def refusal(rules: Rules, ask: Ask, ad: int) -> int:
    if len(rules.periods):
        if ask.now < rules.periods[ad, 0]:
            return NOT_ACTIVE if rules.periods[ad, 0] == np.inf else NOT_STARTED
        if ask.now >= rules.periods[ad, 1]:
            return ENDED
    if len(rules.bids) and rules.bids[ad] < ask.floor:
        return NO_BID if rules.bids[ad] == NO_MONEY else UNDER_FLOOR
    if len(ask.categories):
        found = False
        for at in range(rules.category_offsets[ad], rules.category_offsets[ad + 1]):
            found |= place_in(ask.categories, rules.categories[at]) >= 0
        if not found:
            return CATEGORY
    if len(rules.offsets):
        some, every = False, True
        for at in range(rules.offsets[ad], rules.offsets[ad + 1]):
            has = place_in(ask.keys, rules.keys[at]) >= 0
            some, every = some or has, every and has
            if rules.tags[at] >= _LAST:
                reason = rules.tags[at] - _LAST
                if every if reason == NEGATIVE else not some:
                    return reason
                some, every = False, True
    return ELIGIBLE


@kernel
def refusals(rules: Rules, ask: Ask, ads: np.ndarray) -> np.ndarray:
    reasons = np.empty(len(ads), np.int64)
    for at in range(len(ads)):
        reasons[at] = refusal(rules, ask, signed(ads[at]))
    return reasons


@kernel
def first_eligible(rules: Rules, ask: Ask, ads: np.ndarray, count: int) -> np.ndarray:
    found, kept = np.empty(min(count, len(ads)), INDEX), 0
    for ad in ads:
        if kept == count:
            break
        if refusal(rules, ask, signed(ad)) == ELIGIBLE:
            found[kept] = ad
            kept += 1
    return found[:kept]

"""Which ads a request considers: the given ones, those found for its text, or those for its user and site."""

from typing import NamedTuple

import numpy as np

from adrank.core.keys import keys_of
from adrank.core.ragged import INDEX
from adrank.decision.matching import in_categories, matches, topical
from adrank.decision.parse import Asked
from adrank.decision.request import as_id
from adrank.index.eligibility import REASONS, first_eligible, refusals
from adrank.index.lexical import USUAL_COUNT
from adrank.models.artifact import ModelArtifact
from adrank.models.inventory import advertisers_of

POPULAR, BY_INTEREST = 300, 100
WIDENINGS = (1, 10, 100)


class Candidates(NamedTuple):
    """In order of id."""

    rows: np.ndarray  # of the inventory's catalog
    ids: list[str] | None = None  # where some may be unknown to the inventory
    refused: tuple[tuple[str, str], ...] = ()  # given ids and why they cannot be served


def find_candidates(artifact: ModelArtifact, asked: Asked) -> list[Candidates]:
    found: dict[int, Candidates] = {}
    worded: dict[tuple[str, int], list[int]] = {}
    queries, page_terms = (
        asked.tables.query.keys[asked.rows["query"]],
        asked.tables.page.texts.terms.tfidf.offsets,
    )
    for number, (request, page, _) in enumerate(asked.checked):
        if request.candidates is not None:
            found[number] = _given(artifact, asked, number)
        elif queries[number] or (
            page_terms[page.row] < page_terms[page.row + 1] and artifact.inventory.has_words
        ):
            side = "query" if queries[number] else "page"
            worded.setdefault((side, max(USUAL_COUNT, request.slots)), []).append(number)
        else:
            found[number] = Candidates(_without_text(artifact, asked, number))
    for (side, count), numbers in worded.items():
        relevant = matches(artifact, asked, side, numbers, count)
        for place, number in enumerate(numbers):
            found[number] = Candidates(_enough(artifact, asked, side, number, relevant.of(place), count))
    return [found[number] for number in range(len(found))]


def _has_advertisers(artifact: ModelArtifact, rows: np.ndarray, count: int) -> bool:
    """An advertiser gets one slot, so one with many good ads must not hide all the others."""
    encoded = artifact.inventory.catalog.encoded
    if len(rows) < count:
        return False
    named = encoded.lineage[rows[: 2 * count], 0].tolist()
    if len(set(named) - {0}) + named.count(0) >= count:
        return True
    return len(set(advertisers_of(encoded, rows, encoded.keys[rows]).tolist())) >= count


def _enough(
    artifact: ModelArtifact, asked: Asked, side: str, number: int, rows: np.ndarray, count: int
) -> np.ndarray:
    slots = asked.checked[number].request.slots
    for widening, last in zip(WIDENINGS[1:], WIDENINGS, strict=False):
        if len(rows) < last * count or _has_advertisers(
            artifact, rows, slots + (artifact.inventory.bids is not None)
        ):
            break
        rows = matches(artifact, asked, side, [number], widening * count).rows
    # A searcher is shown the next best thing only where there is nothing else.
    if "categories" in artifact.sources and not _has_advertisers(
        artifact, rows, slots if side == "page" else 1
    ):
        return np.union1d(rows, topical(artifact, asked, side, number))
    return rows


def _given(artifact: ModelArtifact, asked: Asked, number: int) -> Candidates:
    inventory, request = artifact.inventory, asked.checked[number].request
    ids = [as_id(given) for given in request.candidates or []]
    keys = keys_of(ids)
    rows = inventory.catalog.rows_of(keys)
    reasons = refusals(inventory.rules, asked.asks[number], rows)
    reasons[(rows >= len(inventory)) & ((keys == 0) | inventory.listed)] = -1
    kept = dict(sorted((ids[at], at) for at in np.flatnonzero(reasons == 0).tolist()))
    refused = {
        ids[at]: REASONS.get(reasons[at], "is not an ad") for at in np.flatnonzero(reasons * request.explain)
    }
    return Candidates(rows[np.fromiter(kept.values(), int)], list(kept), tuple(refused.items()))


def _without_text(artifact: ModelArtifact, asked: Asked, number: int) -> np.ndarray:
    inventory, ask, slots = artifact.inventory, asked.asks[number], asked.checked[number].request.slots
    for widening in WIDENINGS:
        count = widening * max(POPULAR, slots)
        found = [first_eligible(inventory.rules, ask, inventory.popular, count)]
        if len(found[0]) < count:
            return np.sort(found[0])
        if _has_advertisers(artifact, found[0], slots + 1):
            break
    for side in ("user", "page"):
        encoded, row = getattr(asked.tables, side), asked.rows[side][number : number + 1]
        found.append(
            in_categories(artifact, encoded.categories.take(row).columns, ask, BY_INTEREST, len(inventory))
        )
        if (clicked := artifact.clicked.get(side)) and (span := clicked.spans(encoded.keys[row])[0]):
            ads = clicked.ads.columns[span]
            found.append(first_eligible(inventory.rules, ask, ads, len(ads)))
    return np.unique(np.concatenate(found)).astype(INDEX)

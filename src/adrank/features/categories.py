"""Gives an ad, a page or a query without categories the ones that are nearest in meaning."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from adrank.core.kernels import kernel
from adrank.core.ragged import INDEX, Sparse, offsets_of
from adrank.core.table import Labels, Table
from adrank.text.embeddings import UNIT, dot, summed_vectors
from adrank.text.language import Language
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

MAX_OWN_CATEGORIES = 2_000
# A text that is no nearer than this to any category gets none.
MIN_COSINE_TO_ADS, MIN_COSINE_TO_NAME = 0.45, 0.3
# The weight of a category's own name, against each of its ancestors' and the sum of its descendants'.
NAME_WEIGHT = 2.0


class CategorySet(Struct):
    """Categories of which a text gets one."""

    names: Labels  # what each stands for: itself and its ancestors
    vectors: np.ndarray
    least_cosine: float

    @staticmethod
    def of_taxonomy(paths: list[list[str]], language: Language) -> CategorySet:
        names = Labels.from_lists(paths)
        document = Document.from_fields([names.names.tolist()], [1.0], Tokeniser())
        # A user's own ads say nothing of how rare the words of a taxonomy are.
        vectors, lengths = language.evenly_weighted(document), np.diff(names.offsets)
        weights = np.ones(len(names.codes), np.float32)
        weights[names.offsets[1:] - 1] = NAME_WEIGHT
        weights /= np.repeat(np.sqrt(lengths), lengths).astype(np.float32)
        summed = _summed(Sparse(names.offsets, names.codes, weights), vectors)
        return CategorySet(names, summed, MIN_COSINE_TO_NAME)

    @staticmethod
    def of_ads(categories: Labels, vectors: np.ndarray, known: set[str]) -> CategorySet:
        """Each category as the mean of its ads, unless it is `known`."""
        ads = Sparse(categories.offsets, categories.codes, np.ones(len(categories.codes), np.float32))
        by_category, names = ads.transposed(len(categories.names)), categories.names.tolist()
        sizes = np.diff(by_category.offsets).astype(int) * [name.casefold() not in known for name in names]
        kept = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MAX_OWN_CATEGORIES)]
        means = _summed(by_category.take(kept), vectors)
        return CategorySet(Labels.from_lists([[names[at]] for at in kept]), means, MIN_COSINE_TO_ADS)


def _summed(rows: Sparse, vectors: np.ndarray) -> np.ndarray:
    return summed_vectors(rows, vectors, rows.columns[:0], vectors[:0])


def fit_families(
    ads: Table, vectors: np.ndarray, paths: list[list[str]], language: Language
) -> list[CategorySet]:
    families = [CategorySet.of_taxonomy(paths, language)] if paths else []
    if "categories" in ads.labels:
        known = {name.casefold() for path in paths for name in path}
        families.append(CategorySet.of_ads(ads.labels["categories"], vectors, known))
    return [family for family in families if family.vectors.any()]


def categorised(table: Table, vectors: np.ndarray, families: list[CategorySet]) -> Table:
    """`vectors` has a row for each of the table's."""
    given = table.labels.get("categories")
    blank = np.arange(len(table)) if given is None else np.flatnonzero(np.diff(given.offsets) == 0)
    if not (families and len(blank)):
        return table
    nearest = [_nearest(vectors, blank, family.vectors, family.least_cosine).tolist() for family in families]
    known: dict[tuple[int, ...], list[str]] = {}
    for choice in set(zip(*nearest, strict=True)):
        pairs = zip(families, choice, strict=True)
        known[choice] = list(
            dict.fromkeys(name for one, at in pairs if at >= 0 for name in one.names.row(at))
        )
    if not any(known.values()):
        return table
    found = Labels.from_lists(list(map(known.__getitem__, zip(*nearest, strict=True))))
    if given is not None:
        lengths = np.zeros(len(table), INDEX)
        lengths[blank] = np.diff(found.offsets)
        found = given.filled_from(replace(found, offsets=offsets_of(lengths)))
    return replace(table, labels=table.labels | {"categories": found})


@kernel
def _nearest(vectors: np.ndarray, rows: np.ndarray, centres: np.ndarray, least_cosine: float) -> np.ndarray:
    nearest = np.full(len(rows), -1)
    for at in range(len(rows)):
        row, best = rows[at], least_cosine * UNIT**2
        if not dot(vectors, row, vectors, row):
            continue
        for centre in range(len(centres)):
            product = dot(vectors, row, centres, centre)
            if product > best:
                best, nearest[at] = product, centre
    return nearest

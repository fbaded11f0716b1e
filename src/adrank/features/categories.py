"""Gives an ad, a page or a query without categories the ones that are nearest in meaning."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from adrank.core.kernels import kernel, leaf
from adrank.core.keys import keys_of
from adrank.core.packed import Packed, pack
from adrank.core.ragged import INDEX, Sparse, offsets_of, sort_start
from adrank.core.table import Labels, Table
from adrank.text.embeddings import UNIT, dot, summed_vectors
from adrank.text.language import Language
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

MAX_AD_CATEGORIES = 2_000
# A text that is no nearer than this to any category gets none.
MIN_COSINE_TO_ADS = 0.45
MIN_COSINE_TO_NAME = 0.3
# The weight of a category's own name, against each of its ancestors'.
NAME_WEIGHT = 2.0


def category_columns(names: list[str]) -> np.ndarray:
    """Returns the feature column of each category name, whatever its case."""
    return keys_of(name.strip().casefold() for name in names).astype(INDEX)


def category_path(name: str) -> list[str]:
    """Returns the levels of a name such as `Tools > Drills`."""
    return [level.strip() for level in name.split(">")]


def subcategories(names: Iterable[str], paths: Iterable[list[str]]) -> dict[int, list[int]]:
    """Returns, by the column of a category that is written as `Tools > Drills`, the columns that it covers.

    `names` are the ads' own. Each of `paths` is a taxonomy's, whose ads have each level as a category.
    """
    written = [(category_path(name), name) for name in names] + [(path, path[-1]) for path in paths]
    covering = []
    covered = []
    for path, name in written:
        covering += [" > ".join(path[:depth]) for depth in range(1, len(path) + 1)]
        covered += [name] * len(path)
    by_column = defaultdict(list)
    for above, below in zip(
        category_columns(covering).tolist(), category_columns(covered).tolist(), strict=True
    ):
        by_column[above].append(below)
    return dict(by_column)


class CategorySet(Struct):
    """A text gets at most one category from a set, which is a taxonomy or the categories of the ads."""

    names: Labels  # what each stands for: itself and its ancestors
    vectors: np.ndarray
    min_cosine: float

    @staticmethod
    def from_taxonomy(paths: list[list[str]], language: Language) -> CategorySet:
        """Describes each category by the words of its name and of its ancestors' names."""
        names = Labels.from_lists(paths)
        document = Document.from_fields([names.names.tolist()], [1.0], Tokeniser())
        # A user's own ads say nothing of how rare the words of a taxonomy are.
        vectors = language.evenly_weighted(document)
        lengths = np.diff(names.offsets)
        weights = np.ones(len(names.codes), np.float32)
        weights[names.offsets[1:] - 1] = NAME_WEIGHT
        weights /= np.repeat(np.sqrt(lengths), lengths).astype(np.float32)
        return CategorySet(
            names=names,
            vectors=_summed(Sparse(names.offsets, names.codes, weights), vectors),
            min_cosine=MIN_COSINE_TO_NAME,
        )

    @staticmethod
    def from_ads(categories: Labels, vectors: np.ndarray, known: set[str]) -> CategorySet:
        """Describes each category by the mean of its ads, unless it is `known` from a taxonomy."""
        by_ad = Sparse(categories.offsets, categories.codes, np.ones(len(categories.codes), np.float32))
        by_category = by_ad.transposed(len(categories.names))
        names = categories.names.tolist()
        is_new = [name.casefold() not in known for name in names]
        sizes = np.diff(by_category.offsets).astype(int) * is_new
        largest = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MAX_AD_CATEGORIES)]
        return CategorySet(
            names=Labels.from_lists([[names[number]] for number in largest]),
            vectors=_summed(by_category.take(largest), vectors),
            min_cosine=MIN_COSINE_TO_ADS,
        )


def _summed(rows: Sparse, vectors: np.ndarray) -> np.ndarray:
    return summed_vectors(rows, vectors, rows.columns[:0], vectors[:0])


def fit_category_sets(
    ads: Table, vectors: np.ndarray, paths: list[list[str]], language: Language
) -> list[CategorySet]:
    """Returns a set for the taxonomy's `paths` and one for the ads' categories, where there are any."""
    sets = [CategorySet.from_taxonomy(paths, language)] if paths else []
    if "categories" in ads.labels:
        known = {name.casefold() for path in paths for name in path}
        sets.append(CategorySet.from_ads(ads.labels["categories"], vectors, known))
    return [category_set for category_set in sets if category_set.vectors.any()]


def categorised(table: Table, vectors: np.ndarray, sets: list[CategorySet]) -> Table:
    """Fills the blank cells of the table's `categories`. `vectors` has a row for each of the table's."""
    existing = table.labels.get("categories")
    blank = np.arange(len(table)) if existing is None else np.flatnonzero(np.diff(existing.offsets) == 0)
    if not (sets and len(blank)):
        return table
    by_set = [
        _nearest_for_rows(vectors, blank, category_set.vectors, category_set.min_cosine).tolist()
        for category_set in sets
    ]
    choices = list(zip(*by_set, strict=True))
    names = {choice: _names_of(choice, sets) for choice in set(choices)}
    if not any(names.values()):
        return table
    inferred = Labels.from_lists([names[choice] for choice in choices])
    if existing is not None:
        lengths = np.zeros(len(table), INDEX)
        lengths[blank] = np.diff(inferred.offsets)
        inferred = existing.filled_from(replace(inferred, offsets=offsets_of(lengths)))
    return replace(table, labels=table.labels | {"categories": inferred})


def _names_of(choice: tuple[int, ...], sets: list[CategorySet]) -> list[str]:
    names = []
    for category, category_set in zip(choice, sets, strict=True):
        if category >= 0:
            names += category_set.names.row(category)
    return list(dict.fromkeys(names))


class _StackedSets(NamedTuple):
    starts: np.ndarray  # of each set's categories
    min_cosines: np.ndarray
    vectors: np.ndarray
    offsets: np.ndarray  # by category, into columns
    columns: np.ndarray


class QueryCategories:
    """Gives queries their categories as columns. A query is on a decision's path, and needs no names."""

    def __init__(self, sets: list[CategorySet]) -> None:
        paths = Labels.from_lists([path for category_set in sets for path in category_set.names.tolist()])
        stacked = _StackedSets(
            starts=offsets_of([len(category_set.vectors) for category_set in sets]),
            min_cosines=np.array([category_set.min_cosine for category_set in sets]),
            vectors=np.vstack([category_set.vectors for category_set in sets]),
            offsets=paths.offsets,
            columns=category_columns(paths.names.tolist())[paths.codes],
        )
        self._sets = pack(stacked)
        self._max_columns = len(sets) * int(np.diff(paths.offsets).max())

    def nearest(self, vectors: np.ndarray) -> Sparse:
        """Returns the columns of the categories that are nearest to each vector."""
        return Sparse(*_nearest_columns(self._sets, vectors, self._max_columns))


@kernel
def _nearest_columns(
    packed: Packed[_StackedSets], vectors: np.ndarray, max_columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sets = packed.value
    offsets = np.zeros(len(vectors) + 1, INDEX)
    columns = np.empty(len(vectors) * max_columns, INDEX)
    chosen = np.empty(max_columns, np.int64)
    kept = 0
    for row in range(len(vectors)):
        count = 0
        for number, min_cosine in enumerate(sets.min_cosines):
            first = np.int64(sets.starts[number])
            category = _nearest(vectors, row, sets.vectors[first : sets.starts[number + 1]], min_cosine)
            if category >= 0:
                for i in range(sets.offsets[first + category], sets.offsets[first + category + 1]):
                    chosen[count] = sets.columns[i]
                    count += 1
        sort_start(chosen, count)
        for i in range(count):
            if i == 0 or chosen[i] != chosen[i - 1]:
                columns[kept] = chosen[i]
                kept += 1
        offsets[row + 1] = kept
    return offsets, columns[:kept], np.ones(kept, np.float32)


@kernel
def _nearest_for_rows(
    vectors: np.ndarray, rows: np.ndarray, centres: np.ndarray, min_cosine: float
) -> np.ndarray:
    nearest = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        nearest[i] = _nearest(vectors, rows[i], centres, min_cosine)
    return nearest


@leaf
def _nearest(vectors: np.ndarray, row: int, centres: np.ndarray, min_cosine: float) -> int:
    """Returns the centre that is nearest to a row, or -1 if none is near."""
    nearest = -1
    best = min_cosine * UNIT**2
    if dot(vectors, row, vectors, row):
        for centre in range(len(centres)):
            product = dot(vectors, row, centres, centre)
            if product > best:
                best = product
                nearest = centre
    return nearest

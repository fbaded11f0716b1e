"""The tables that a batch points into (ads, users, pages and so on) as the arrays that features read."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.keys import KeyIndex
from adrank.core.packed import Packed, pack
from adrank.core.ragged import INDEX, Sparse
from adrank.core.table import Table
from adrank.io.schema import HIERARCHY
from adrank.text.analysis import AnalyzedArrays
from adrank.text.language import Symbols, Texts
from adrank.text.terms import Terms

BLANK = Table.from_ids([""])
# Every table of entities ends in these two empty rows: one for no id, and one for any id that it lacks.
NOBODY = Table.from_ids(["", "\0"])
# What an ad belongs to. Click statistics are kept for each.
LINEAGE = [*HIERARCHY, "categories"]
ADVERTISER = LINEAGE.index("advertiser_id")


class TableArrays(NamedTuple):
    """An `EncodedTable` as kernels read it."""

    keys: np.ndarray
    columns: Sparse
    raw: np.ndarray
    terms: Terms
    vectors: np.ndarray
    symbols: Symbols
    lineage: np.ndarray


class EncodedTable(Struct, dict=True):
    keys: np.ndarray
    columns: Sparse  # for the linear model
    tags: Sparse  # the few columns that are crossed with another table's
    raw: np.ndarray  # float32 (rows, fields), for trees
    categories: Sparse  # columns are hashes, sorted
    texts: Texts
    lineage: np.ndarray  # uint64 (rows, LINEAGE), of ads
    values: np.ndarray  # uint64 (rows, fields): the key of each field's first value, or of a number's bin

    @cached_property
    def packed(self) -> Packed[TableArrays]:
        arrays = TableArrays(
            keys=self.keys,
            columns=self.columns,
            raw=self.raw,
            terms=self.texts.terms,
            vectors=self.texts.vectors,
            symbols=self.texts.symbols,
            lineage=self.lineage,
        )
        return pack(arrays)

    @cached_property
    def packed_words(self) -> Packed[AnalyzedArrays]:
        return pack(self.texts.analyzed.arrays)

    def head(self, rows: int) -> EncodedTable:
        return EncodedTable(
            keys=self.keys[:rows],
            columns=self.columns.head(rows),
            tags=self.tags.head(rows),
            raw=self.raw[:rows],
            categories=self.categories.head(rows),
            texts=self.texts.head(rows),
            lineage=self.lineage[:rows],
            values=self.values[:rows],
        )

    def stacked(self, lower: EncodedTable) -> EncodedTable:
        return EncodedTable(
            keys=np.append(self.keys, lower.keys),
            columns=self.columns.stacked(lower.columns),
            tags=self.tags.stacked(lower.tags),
            raw=np.vstack([self.raw, lower.raw]),
            categories=self.categories.stacked(lower.categories),
            texts=self.texts.stacked(lower.texts),
            lineage=np.vstack([self.lineage, lower.lineage]),
            values=np.vstack([self.values, lower.values]),
        )

    def has_terms(self, row: int) -> bool:
        offsets = self.texts.terms.tfidf.offsets
        return offsets.item(row) < offsets.item(row + 1)


class EncodedTables(NamedTuple):
    """The sides of a batch, named as the batch's columns that point into them."""

    ad: EncodedTable
    query: EncodedTable
    page: EncodedTable
    user: EncodedTable
    site: EncodedTable
    context: EncodedTable


class EntityTable(Struct):
    """Encoded ads, users, pages or sites by their ids, followed by NOBODY's rows."""

    index: KeyIndex
    encoded: EncodedTable

    def row_of(self, key: int) -> int:
        row = self.index.get(key)
        return row if row >= 0 else len(self.index) + (key > 0)

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        rows = self.index.find(keys)
        return np.where(rows >= 0, rows, len(self.index) + (keys > 0)).astype(INDEX)

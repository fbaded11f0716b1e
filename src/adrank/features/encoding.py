"""Turns the tables that a batch points into (ads, users, pages and so on) into arrays, once for each row."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel
from adrank.core.keys import KEY, KeyIndex, keys_of, mix, slot_of
from adrank.core.ragged import INDEX, Sparse, owners_of
from adrank.core.table import Table
from adrank.features.categories import CategorySet, categorised
from adrank.features.documents import KeywordFinder, ad_document, page_document
from adrank.features.fields import ID, Field, LabelField, NumberField, labels_of
from adrank.io.schema import ADS, HIERARCHY, PAGES
from adrank.text.language import Language, Texts
from adrank.text.pages import page_texts
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

BLANK = Table.from_ids([""])
# Two empty rows: one for no id, and one for every id that a table lacks.
NOBODY = Table.from_ids(["", "\0"])
LINEAGE = [*HIERARCHY, "categories"]
# Crosses take a row's first few values of fields that have few values.
TAGS_A_ROW, TAGS_A_FIELD, TAGS_A_SIDE = 6, 64, 512


class EncodedTable(Struct):
    keys: np.ndarray
    columns: Sparse
    tags: Sparse
    raw: np.ndarray  # float32 (rows, fields)
    categories: Sparse  # columns are hashes, sorted
    texts: Texts
    lineage: np.ndarray  # uint64 (rows, LINEAGE), of ads

    def head(self, rows: int) -> EncodedTable:
        return EncodedTable(
            self.keys[:rows],
            self.columns.head(rows),
            self.tags.head(rows),
            self.raw[:rows],
            self.categories.head(rows),
            self.texts.head(rows),
            self.lineage[:rows],
        )

    def stacked(self, lower: EncodedTable) -> EncodedTable:
        return EncodedTable(
            np.append(self.keys, lower.keys),
            self.columns.stacked(lower.columns),
            self.tags.stacked(lower.tags),
            np.vstack([self.raw, lower.raw]),
            self.categories.stacked(lower.categories),
            self.texts.stacked(lower.texts),
            np.vstack([self.lineage, lower.lineage]),
        )


class EncodedTables(NamedTuple):
    """The sides of a batch, named as the batch's columns that point into them."""

    ad: EncodedTable
    query: EncodedTable
    page: EncodedTable
    user: EncodedTable
    site: EncodedTable
    context: EncodedTable


class EntityTable(Struct):
    """Encoded rows by id, followed by NOBODY's."""

    index: KeyIndex
    encoded: EncodedTable

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        return _rows_of(self.index.keys, self.index.slots, keys)


@kernel
def _rows_of(known: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    rows = np.empty(len(keys), INDEX)
    for at, key in enumerate(keys):
        row = slots[slot_of(known, slots, key)]
        rows[at] = row if row >= 0 else len(known) + (key > 0)
    return rows


def query_table(queries: list[str]) -> Table:
    """Letter case and spacing do not make another query."""
    return Table.from_ids([" ".join(query.casefold().split()) for query in queries])


def category_columns(names: list[str]) -> np.ndarray:
    return keys_of(name.strip().casefold() for name in names).astype(INDEX)


class Encoder(Struct):
    """The frozen vocabulary of one side."""

    side: str
    fields: list[Field]
    tag_of: np.ndarray  # for each column its tag, or -1

    @staticmethod
    def fit(side: str, table: Table, shown: np.ndarray) -> Encoder:
        """`shown` counts the log's uses of each row. A value that one ad or user has says nothing new."""
        reserved = {"ad": ADS.kinds, "page": PAGES.kinds}.get(side, {}).keys() - set(LINEAGE)
        names = [name for name in table.labels if name not in reserved and not name.startswith("target_")]
        names.sort(key=lambda name: (name != "categories", name in HIERARCHY, name))
        least_rows = 1 if side == "context" else 2
        fields: list[Field] = [LabelField.fit(table, name, shown, least_rows) for name in names if name != ID]
        fields += [NumberField.fit(table, name, shown) for name in sorted(table.numbers.keys() - reserved)]
        if side in ("ad", "site"):
            fields.append(LabelField.fit(table, ID, shown, 1))
        fields = [field for field in fields if field.width]
        tagged = [np.zeros(0, bool)]
        for field in fields:
            few = field.width <= TAGS_A_FIELD or field.name == "categories" or side == "site"
            tagged.append(np.arange(field.width) < few * (field.width - isinstance(field, NumberField)))
            tagged[-1][TAGS_A_SIDE // 2 :] = False
        is_tag = np.concatenate(tagged)
        numbers = np.cumsum(is_tag) - 1
        return Encoder(side, fields, np.where(is_tag & (numbers < TAGS_A_SIDE), numbers, -1))

    @property
    def width(self) -> int:
        return len(self.tag_of)

    @property
    def tag_count(self) -> int:
        return int(self.tag_of.max(initial=-1)) + 1

    def describe(self, column: int) -> str:
        for field in self.fields:
            if column < field.width:
                break
            column -= field.width
        return f"{self.side} {field.describe(column)}"

    def describe_tag(self, tag: int) -> str:
        return self.describe(int(np.argmax(self.tag_of == tag)))

    def encode(self, table: Table, texts: Texts) -> EncodedTable:
        rows = len(table)
        columns = tags = categories = Sparse.empty(rows)
        raw, parts, first = np.empty((rows, len(self.fields)), np.float32), [], 0
        for number, field in enumerate(self.fields):
            matrix, raw[:, number] = field.encode(table)
            parts.append((matrix, first))
            first += field.width
        if parts:
            columns = Sparse.side_by_side(parts, rows)
            tags = columns.renumbered(self.tag_of, TAGS_A_ROW)
        if labels := table.labels.get("categories"):
            hashes = category_columns(labels.names.tolist())[labels.codes]
            hashes = hashes[np.lexsort((hashes, owners_of(labels.offsets)))]
            categories = Sparse(labels.offsets, hashes, np.ones(len(hashes), np.float32))
        lineage = _lineage(table) if self.side == "ad" else np.empty((rows, 0), KEY)
        return EncodedTable(table.keys, columns, tags, raw, categories, texts, lineage)


def _lineage(ads: Table) -> np.ndarray:
    def first_keys(name: str) -> np.ndarray:
        labels, keys = labels_of(ads, name)
        filled = labels.offsets[1:] > labels.offsets[:-1]
        return np.append(keys[labels.codes], KEY(0))[labels.offsets[:-1]] * filled

    keys = {name: first_keys(name) for name in LINEAGE}
    # Two campaigns may each have an ad group called "Brand".
    keys["ad_group_id"] = mix(keys["ad_group_id"], keys["campaign_id"] | KEY(1))
    keys["keyword_id"] = np.where(keys["keyword_id"] > 0, keys["keyword_id"], first_keys("keywords"))
    return np.column_stack(list(keys.values()))


class Vocabulary(Struct):
    language: Language
    encoders: dict[str, Encoder]
    keywords: KeywordFinder | None = None
    families: list[CategorySet] = []  # of categories

    def encode(self, side: str, table: Table, document: Document | None = None) -> EncodedTable:
        texts = self.read(side, table, document)
        return self.encoders[side].encode(self.categorised(table, texts), texts)

    def read(self, side: str, table: Table, document: Document | None = None) -> Texts:
        if document is None and side == "query":
            document = Document.from_fields([self.language.corrected(table.ids.tolist())], [1.0], Tokeniser())
        elif document is None and side == "ad":
            document = ad_document(table, Tokeniser())
        elif document is None and side == "page":
            document = page_document(page_texts(table), Tokeniser(), self.keywords)
        return Texts.none(len(table)) if document is None else self.language.read(side, document)

    def categorised(self, table: Table, texts: Texts) -> Table:
        return categorised(table, texts.vectors, self.families) if texts.vectors.shape[1] else table

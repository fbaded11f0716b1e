"""The frozen vocabulary of a model, which encodes any table of ads, users, pages, queries or contexts."""

from functools import cached_property, lru_cache

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, keys_of, mix
from adrank.core.ragged import Sparse, owners_of
from adrank.core.table import Table
from adrank.features.categories import CategorySet, QueryCategories, categorised, category_columns
from adrank.features.documents import KeywordFinder, ad_document, page_document
from adrank.features.encoded import LINEAGE, EncodedTable
from adrank.features.fields import ID, Field, LabelField, NumberField, first_keys
from adrank.io.local_times import LOCAL_TIMES
from adrank.io.schema import ADS, HIERARCHY, PAGES
from adrank.relevance.model import RelevanceModel
from adrank.text.analysis import PARSED, parse_texts
from adrank.text.language import Language, Texts
from adrank.text.pages import page_texts
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

# Crosses take a row's first few values of fields that have few values.
TAGS_A_ROW = 6
TAGS_A_FIELD = 64
TAGS_A_SIDE = 512


def plain_query(query: str) -> str:
    """Letter case and spacing do not make another query."""
    return " ".join(query.casefold().split())


def query_table(queries: list[str]) -> Table:
    return Table.from_ids(list(map(plain_query, queries)))


class Encoder(Struct):
    """Turns the columns of one side's table into sparse and raw columns."""

    side: str
    fields: list[Field]
    tag_of: np.ndarray  # for each column its tag, or -1
    # Models from before format 3 counted the clicks of all campaigns with one id together.
    campaigns_by_advertiser: bool = True

    @staticmethod
    def fit(side: str, table: Table, uses: np.ndarray) -> Encoder:
        """`uses` counts the log's uses of each row. A value that one ad or user has says nothing new."""
        reserved = {"ad": ADS.kinds, "page": PAGES.kinds}.get(side, {}).keys() - set(LINEAGE) | {LOCAL_TIMES}
        names = [name for name in table.labels if name not in reserved and not name.startswith("target_")]
        names.sort(key=lambda name: (name != "categories", name in HIERARCHY, name))
        min_rows = 1 if side == "context" else 2
        fields: list[Field] = [LabelField.fit(table, name, uses, min_rows) for name in names if name != ID]
        fields += [NumberField.fit(table, name, uses) for name in sorted(table.numbers.keys() - reserved)]
        if side in ("ad", "site"):
            fields.append(LabelField.fit(table, ID, uses, 1))
        fields = [field for field in fields if field.width]
        is_tag = np.concatenate([np.zeros(0, bool), *(_tagged_columns(side, field) for field in fields)])
        tags = np.cumsum(is_tag) - 1
        return Encoder(side, fields, np.where(is_tag & (tags < TAGS_A_SIDE), tags, -1))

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
        raw = np.empty((rows, len(self.fields)), np.float32)
        values = np.empty((rows, len(self.fields)), KEY)
        parts = []
        first_column = 0
        for number, field in enumerate(self.fields):
            matrix, raw[:, number] = field.encode(table)
            values[:, number] = field.value_keys(table)
            parts.append((matrix, first_column))
            first_column += field.width
        if parts:
            columns = Sparse.side_by_side(parts, rows)
            tags = columns.renumbered(self.tag_of, TAGS_A_ROW)
        if labels := table.labels.get("categories"):
            hashes = category_columns(labels.names.tolist())[labels.codes]
            hashes = hashes[np.lexsort((hashes, owners_of(labels.offsets)))]
            categories = Sparse(labels.offsets, hashes, np.ones(len(hashes), np.float32))
        lineage = self._lineage(table) if self.side == "ad" else np.empty((rows, 0), KEY)
        return EncodedTable(table.keys, columns, tags, raw, categories, texts, lineage, values)

    def _lineage(self, ads: Table) -> np.ndarray:
        keys = {name: first_keys(ads, name) for name in LINEAGE}
        # Two advertisers may each have a campaign called "Brand", and two campaigns such an ad group.
        if self.campaigns_by_advertiser:
            keys["campaign_id"] = mix(keys["campaign_id"], keys["advertiser_id"] | KEY(1))
        keys["ad_group_id"] = mix(keys["ad_group_id"], keys["campaign_id"] | KEY(1))
        keys["keyword_id"] = np.where(keys["keyword_id"] > 0, keys["keyword_id"], first_keys(ads, "keywords"))
        return np.column_stack(list(keys.values()))


def _tagged_columns(side: str, field: Field) -> np.ndarray:
    tagged = np.zeros(field.width, bool)
    if field.width <= TAGS_A_FIELD or field.name == "categories" or side == "site":
        # A number's last column is its rank, which is no value to cross.
        values = field.width - isinstance(field, NumberField)
        tagged[: min(values, TAGS_A_SIDE // 2)] = True
    return tagged


@lru_cache(64)
def _no_fields(rows: int) -> tuple[Sparse, np.ndarray, np.ndarray]:
    return Sparse.empty(rows), np.empty((rows, 0), np.float32), np.empty((rows, 0), KEY)


class Vocabulary(Struct, dict=True):
    language: Language
    encoders: dict[str, Encoder]
    relevance: RelevanceModel
    keywords: KeywordFinder | None = None
    category_sets: list[CategorySet] = []

    def encode(self, side: str, table: Table, document: Document | None = None) -> EncodedTable:
        """`document` is the table's text, if it was read already."""
        if side == "query":
            queries = table.ids.tolist()
            return self.encode_queries(queries, list(map(self.language.corrector.corrected, queries)))
        texts = self.read(side, table, document)
        return self.encoders[side].encode(self.categorised(table, texts), texts)

    def encode_queries(self, queries: list[str], corrected: list[str]) -> EncodedTable:
        """A query has no columns but its text. Its key is that of the query before spelling correction."""
        texts = self.language.read("query", self.query_document(corrected))
        empty, raw, no_keys = _no_fields(len(queries))
        categories = self._query_categories.nearest(texts.vectors) if self.category_sets else empty
        return EncodedTable(keys_of(queries), empty, empty, raw, categories, texts, no_keys, no_keys)

    def query_document(self, corrected: list[str]) -> Document:
        parsed = parse_texts([(PARSED, corrected)], self.language.analyzer.language)
        return Document.from_fields([corrected], [1.0], Tokeniser())._replace(parsed=parsed)

    @cached_property
    def _query_categories(self) -> QueryCategories:
        return QueryCategories(self.category_sets)

    def read(self, side: str, table: Table, document: Document | None = None) -> Texts:
        if document is None and side == "ad":
            document = ad_document(table, Tokeniser(), self.language.analyzer.language)
        elif document is None and side == "page":
            document = page_document(page_texts(table), Tokeniser(), self.keywords)
        return Texts.blank(len(table)) if document is None else self.language.read(side, document)

    def categorised(self, table: Table, texts: Texts) -> Table:
        return categorised(table, texts.vectors, self.category_sets) if texts.vectors.shape[1] else table

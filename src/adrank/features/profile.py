"""What a page, a query, a user or an ad is by itself: Tagami's groups 1 to 3."""

from functools import cached_property
from typing import Literal

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.features.encoded import EncodedTables
from adrank.features.encoding import Encoder, Vocabulary
from adrank.features.fields import ID, NumberField
from adrank.features.group import Block, FeatureGroup, FeatureKind

# The other sides have one value for each request.
_PER: dict[str, Literal["row", "request", "ad"]] = {"ad": "ad", "context": "row"}


class Fields(FeatureGroup, tag="fields"):
    """The columns of one side's table."""

    side: str
    raw: list[int]  # the fields that trees see
    ids: int  # how many of the last sparse columns are ids

    @staticmethod
    def from_encoder(encoder: Encoder, for_trees: bool) -> Fields:
        columns: dict[str, FeatureKind] = {}
        raw = []
        if for_trees:
            for number, field in enumerate(encoder.fields):
                is_number = isinstance(field, NumberField)
                # Ids are left to the click statistics: trees would learn them by heart.
                is_id = encoder.side == "ad" and (field.name == ID or field.name.endswith("_id"))
                if is_number or not is_id:
                    columns[f"{encoder.side} {field.name}"] = "raw" if is_number else "category"
                    raw.append(number)
        ids = sum(field.width for field in encoder.fields if field.name == ID)
        return Fields(encoder.side, raw, ids, title=encoder.side, columns=columns, width=encoder.width)

    @cached_property
    def _raw_fields(self) -> np.ndarray:
        return np.array(self.raw, np.int64)

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        table = getattr(tables, self.side)
        if self.raw:
            _copy_fields(table.raw, batch.rows_in(self.side), self._raw_fields, out)
        return Block(table.columns, getattr(batch, self.side), _PER.get(self.side, "request"))

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        return vocabulary.encoders[self.side].describe(column)


@kernel
def _copy_fields(raw: np.ndarray, rows: np.ndarray, fields: np.ndarray, out: np.ndarray) -> None:
    for column, field in enumerate(fields):
        for row in range(len(rows)):
            out[column, row] = raw[rows[row], field]


class Presence(FeatureGroup, tag="presence"):
    """An anonymous visitor is not a new one, nor a request without a query a rare query."""

    sides: list[str]

    @staticmethod
    def for_sides(sides: list[str]) -> Presence:
        names = [f"the request has no {side}" for side in sides]
        return Presence(sides, title="request", columns=dict.fromkeys(names, "number"))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        for column, side in enumerate(self.sides):
            _mark_blanks(batch.offsets, getattr(batch, side), getattr(tables, side).keys, out, column)


@kernel
def _mark_blanks(
    offsets: np.ndarray, rows: np.ndarray, keys: np.ndarray, out: np.ndarray, column: int
) -> None:
    for request in range(len(rows)):
        for row in range(offsets[request], offsets[request + 1]):
            out[column, row] = keys[rows[request]] == 0


class Text(FeatureGroup, tag="text"):
    """The words of one side."""

    side: str

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        terms = getattr(tables, self.side).texts.terms
        return Block(terms.tfidf, getattr(batch, self.side), _PER.get(self.side, "request"))

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        return f"{self.side} word {vocabulary.language.lexicon.spelling(column)}"

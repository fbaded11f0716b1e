"""What a page, a query, a user or an ad is by itself: Tagami's groups 1 to 3."""

from typing import Literal

import numpy as np

from adrank.core.batch import Batch
from adrank.features.encoding import EncodedTables, Encoder, Vocabulary
from adrank.features.fields import ID, NumberField
from adrank.features.group import Block, FeatureGroup, FeatureKind

_PER: dict[str, Literal["row", "request", "ad"]] = {"ad": "ad", "context": "row"}


class Fields(FeatureGroup):
    side: str
    raw: list[int]  # the fields that trees see
    ids: int  # how many of the last sparse columns are ids

    @staticmethod
    def from_encoder(encoder: Encoder, for_trees: bool) -> Fields:
        columns: dict[str, FeatureKind] = {}
        raw = []
        for number, field in enumerate(encoder.fields if for_trees else []):
            # Ids are left to the click statistics: trees would learn them by heart.
            is_id = encoder.side == "ad" and (field.name == ID or field.name.endswith("_id"))
            if isinstance(field, NumberField) or not is_id:
                columns[f"{encoder.side} {field.name}"] = (
                    "raw" if isinstance(field, NumberField) else "category"
                )
                raw.append(number)
        ids = sum(field.width for field in encoder.fields if field.name == ID)
        return Fields(encoder.side, raw, ids, title=encoder.side, columns=columns, width=encoder.width)

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        rows, encoded = getattr(batch, self.side), getattr(tables, self.side)
        per = _PER.get(self.side, "request")
        if self.raw:
            raw = encoded.raw.take(rows, axis=0).take(self.raw, axis=1)
            out[:] = (batch.spread(raw) if per == "request" else raw).T
        return Block(encoded.columns, rows, per)

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        return vocabulary.encoders[self.side].describe(column)


class Presence(FeatureGroup):
    """An anonymous visitor is not a new one, nor a request without a query a rare query."""

    sides: list[str]

    @staticmethod
    def for_sides(sides: list[str]) -> Presence:
        return Presence(
            sides, title="request", columns={f"the request has no {side}": "number" for side in sides}
        )

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        for column, side in zip(out, self.sides, strict=True):
            column[:] = batch.spread(getattr(tables, side).keys[getattr(batch, side)] == 0)


class Text(FeatureGroup):
    side: str

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        terms = getattr(tables, self.side).texts.terms
        return Block(terms.tfidf, getattr(batch, self.side), _PER.get(self.side, "request"))

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        return f"{self.side} word {vocabulary.language.lexicon.spellings[column]}"

"""What a feature group is: it counts the past, and turns a batch into columns."""

from typing import Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct

from adrank.core.batch import Batch
from adrank.core.ragged import Sparse
from adrank.features.encoded import EncodedTables
from adrank.features.encoding import Vocabulary

# Trees may only rise with a rate. Raw values and categories are for trees alone, and may be NaN.
FeatureKind = Literal["number", "rate", "raw", "category"]


class Block(NamedTuple):
    """Sparse columns: row `rows[i]` of the matrix, or row i, belongs to the batch's i-th row or request."""

    matrix: Sparse
    rows: np.ndarray | None = None
    per: Literal["row", "request", "ad"] = "row"


class CountedBatch(NamedTuple):
    """A part of the log that the groups are to count."""

    batch: Batch
    tables: EncodedTables
    clicks: np.ndarray
    expected: np.ndarray  # the clicks that an average ad would have had in each row's place
    fade: float  # what is left of the weight of earlier, recent counts


class FeatureGroup(Struct, tag_field="type", kw_only=True, dict=True):
    """Each subclass has a `tag`, which names it in the model file."""

    title: str
    columns: dict[str, FeatureKind] = {}  # dense
    width: int = 0  # sparse

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block | None:
        """Writes the dense columns into `out` (columns, rows), which holds zeros, and returns the others."""
        raise NotImplementedError

    def counted(self, past: CountedBatch) -> Self:
        """Returns this group after more of the log. It leaves itself as it was."""
        return self

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        """Returns the name of a sparse column."""
        return self.title

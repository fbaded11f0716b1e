"""A user, a page, a site or a context with an ad: categories in common, and crosses. Tagami's group 5."""

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.ragged import Sparse
from adrank.features.encoded import EncodedTables
from adrank.features.encoding import Vocabulary
from adrank.features.group import Block, FeatureGroup

# Crosses are many and mostly noise, so they are held back more than the values crossed.
CROSS_SCALE = 0.5

# A `Sparse` as a plain tuple, which reaches a kernel sooner.
type _Matrix = tuple[np.ndarray, ...]


class CommonCategories(FeatureGroup, tag="common categories"):
    side: str

    @staticmethod
    def for_side(side: str) -> CommonCategories:
        names = [f"{side} and ad: {measure}" for measure in ("a category in common", "category cosine")]
        return CommonCategories(side, title=f"{side} and ad", columns=dict.fromkeys(names, "number"))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        categories = getattr(tables, self.side).categories
        if len(categories.columns):
            _in_common(batch.rows_in(self.side), categories[:2], batch.ad, tables.ad.categories[:2], out)


class Crosses(FeatureGroup, tag="crosses"):
    side: str
    ad_tags: int

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        tags = tuple(getattr(tables, self.side).tags)
        crossed = _crossed(batch.rows_in(self.side), tags, batch.ad, tuple(tables.ad.tags), self.ad_tags)
        return Block(Sparse(*crossed))

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        tag, ad_tag = divmod(column, self.ad_tags)
        encoders = vocabulary.encoders
        return f"{encoders[self.side].describe_tag(tag)} with {encoders['ad'].describe_tag(ad_tag)}"


@kernel
def _in_common(rows: np.ndarray, side: _Matrix, ad_rows: np.ndarray, ads: _Matrix, out: np.ndarray) -> None:
    side_offsets, side_categories = side
    ad_offsets, ad_categories = ads
    for row in range(len(ad_rows)):
        i = signed(side_offsets[rows[row]])
        side_end = signed(side_offsets[rows[row] + 1])
        j = signed(ad_offsets[ad_rows[row]])
        ad_end = signed(ad_offsets[ad_rows[row] + 1])
        pairs = (side_end - i) * (ad_end - j)
        common = 0
        # This merges the two sorted lists without a branch to mispredict.
        while i < side_end and j < ad_end:
            left = side_categories[i]
            right = ad_categories[j]
            common += left == right
            i += left <= right
            j += right <= left
        if common:
            out[0, row] = 1
            out[1, row] = common / np.sqrt(pairs)


@kernel
def _crossed(rows: np.ndarray, side: _Matrix, ad_rows: np.ndarray, ads: _Matrix, ad_width: int) -> _Matrix:
    side_offsets, side_tags, side_values = side
    ad_offsets, ad_tags, ad_values = ads
    offsets = np.zeros(len(ad_rows) + 1, np.uint32)
    for row, ad in enumerate(ad_rows):
        count = side_offsets[rows[row] + 1] - side_offsets[rows[row]]
        offsets[row + 1] = offsets[row] + count * (ad_offsets[ad + 1] - ad_offsets[ad])
    columns = np.empty(offsets[-1], np.uint32)
    values = np.empty(offsets[-1], np.float32)
    for row, ad in enumerate(ad_rows):
        cell = offsets[row]
        for i in range(side_offsets[rows[row]], side_offsets[rows[row] + 1]):
            for j in range(ad_offsets[ad], ad_offsets[ad + 1]):
                columns[cell] = side_tags[i] * ad_width + ad_tags[j]
                values[cell] = CROSS_SCALE * side_values[i] * ad_values[j]
                cell += np.uint32(1)
    return offsets, columns, values

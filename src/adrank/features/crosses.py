"""A user, a page, a site or a context with an ad: categories in common, and crosses. Tagami's group 5."""

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, signed
from adrank.core.ragged import Sparse
from adrank.features.encoding import EncodedTables, Vocabulary
from adrank.features.group import Block, FeatureGroup


class CommonCategories(FeatureGroup):
    side: str

    @staticmethod
    def for_side(side: str) -> CommonCategories:
        names = [f"{side} and ad: {measure}" for measure in ("a category in common", "category cosine")]
        return CommonCategories(side, title=f"{side} and ad", columns=dict.fromkeys(names, "number"))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        rows = batch.spread(getattr(batch, self.side))
        _in_common(rows, getattr(tables, self.side).categories, batch.ad, tables.ad.categories, out)


class Crosses(FeatureGroup):
    side: str
    ad_tags: int

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> Block:
        rows = batch.context if self.side == "context" else batch.spread(getattr(batch, self.side))
        return Block(_crossed(rows, getattr(tables, self.side).tags, batch.ad, tables.ad.tags, self.ad_tags))

    def describe(self, column: int, vocabulary: Vocabulary) -> str:
        own, ads = divmod(column, self.ad_tags)
        encoders = vocabulary.encoders
        return f"{encoders[self.side].describe_tag(own)} with {encoders['ad'].describe_tag(ads)}"


@kernel
def _in_common(rows: np.ndarray, left: Sparse, ad: np.ndarray, right: Sparse, out: np.ndarray) -> None:
    for row in range(len(ad)):
        mine, stop = signed(left.offsets[rows[row]]), signed(left.offsets[rows[row] + 1])
        theirs, end = signed(right.offsets[ad[row]]), signed(right.offsets[ad[row] + 1])
        pairs, common = (stop - mine) * (end - theirs), 0
        while mine < stop and theirs < end:
            one, other = left.columns[mine], right.columns[theirs]
            common += one == other
            mine += one <= other
            theirs += other <= one
        if common:
            out[0, row], out[1, row] = 1, common / np.sqrt(pairs)


@kernel
def _crossed(rows: np.ndarray, left: Sparse, ad: np.ndarray, right: Sparse, right_width: int) -> Sparse:
    offsets = np.zeros(len(ad) + 1, np.uint32)
    for row in range(len(ad)):
        mine = left.offsets[rows[row] + 1] - left.offsets[rows[row]]
        offsets[row + 1] = offsets[row] + mine * (right.offsets[ad[row] + 1] - right.offsets[ad[row]])
    columns, values = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32)
    for row in range(len(ad)):
        to = offsets[row]
        for one in range(left.offsets[rows[row]], left.offsets[rows[row] + 1]):
            for other in range(right.offsets[ad[row]], right.offsets[ad[row] + 1]):
                columns[to] = left.columns[one] * right_width + right.columns[other]
                # Crosses are many and mostly noise, so they are held back more than the values crossed.
                values[to] = 0.5 * left.values[one] * right.values[other]
                to += np.uint32(1)
    return Sparse(offsets, columns, values)

"""Similar queries, or similar ads, in the click graph (Dave, section 2).

An edge weighs clicks x log(nodes on its own side / those of them that clicked its other end): CF-IQF. Two
nodes are as similar as the cosine of their edges. Only top edges are followed, so that one popular ad does
not make the work quadratic.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, Sparse, group_by
from adrank.index.top import best_first, entry

EDGES_FOLLOWED, NEIGHBOURS = 32, 10


class ClickEdges(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    clicks: np.ndarray

    def reversed(self) -> ClickEdges:
        return ClickEdges(self.right, self.left, self.clicks)


def unit_edges(edges: ClickEdges, lefts: int, rights: int) -> tuple[Sparse, Sparse]:
    """The heaviest edges by left node and by right node, where each left node's edges have length 1."""
    left, right, clicks = edges
    weights = clicks * np.log(np.count_nonzero(np.bincount(left)) / np.bincount(right)[right])
    weights = (weights / np.sqrt(np.bincount(left, weights**2) + 1e-12)[left]).astype(np.float32)
    heaviest = np.argsort(-weights, kind="stable")

    def by(owner: np.ndarray, owners: int, other: np.ndarray, others: int) -> Sparse:
        offsets, order = group_by(owner[heaviest].astype(INDEX), owners)
        matrix = Sparse(offsets, other[heaviest[order]].astype(INDEX), weights[heaviest[order]])
        return matrix.renumbered(np.arange(others), EDGES_FOLLOWED)

    return by(left, lefts, right, rights), by(right, rights, left, lefts)


def neighbours(edges: ClickEdges, lefts: int, rights: int) -> Sparse:
    """For each left node, the most similar others."""
    return most_similar(*unit_edges(edges, lefts, rights))


@kernel
def most_similar(by_left: Sparse, by_right: Sparse) -> Sparse:
    nodes = len(by_left.offsets) - 1
    out = Sparse(
        np.zeros(nodes + 1, INDEX),
        np.empty(nodes * NEIGHBOURS, INDEX),
        np.empty(nodes * NEIGHBOURS, np.float32),
    )
    similarity, touched = np.zeros(nodes, np.float32), np.empty(EDGES_FOLLOWED**2, np.int64)
    entries = np.empty_like(touched)
    for node in range(nodes):
        count, kept = 0, out.offsets[node]
        for at in range(by_left.offsets[node], by_left.offsets[node + 1]):
            for back in range(
                by_right.offsets[by_left.columns[at]], by_right.offsets[by_left.columns[at] + 1]
            ):
                other, product = by_right.columns[back], by_left.values[at] * by_right.values[back]
                if other != node and product > 0:
                    touched[count] = other
                    count += similarity[other] == 0
                    similarity[other] += product
        if count:
            for at in range(count):
                entries[at] = entry(signed(similarity[touched[at]] * 2**24), touched[at])
            for other in best_first(entries, count, NEIGHBOURS):
                out.columns[kept], out.values[kept] = other, similarity[other]
                kept += np.uint32(1)
            for other in touched[:count]:
                similarity[other] = 0
        out.offsets[node + 1] = kept
    return Sparse(out.offsets, out.columns[: out.offsets[-1]], out.values[: out.offsets[-1]])

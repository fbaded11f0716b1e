"""Similar queries, or similar ads, in the click graph (Dave, section 2).

An edge weighs clicks x log(nodes on its own side / those of them that clicked its other end): CF-IQF. Two
nodes are as similar as the cosine of their edges. Only top edges are followed, so that one popular ad does
not make the work quadratic.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, Sparse, group_by, sort_start
from adrank.index.top import ad_of, entry, keep_best

EDGES_FOLLOWED = 32
NEIGHBOURS = 10


class ClickEdges(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    clicks: np.ndarray

    def reversed(self) -> ClickEdges:
        return ClickEdges(self.right, self.left, self.clicks)


def unit_edges(edges: ClickEdges, lefts: int, rights: int) -> tuple[Sparse, Sparse]:
    """Returns the heaviest edges by left node and by right node. Each left node's edges have length 1."""
    left, right, clicks = edges
    weights = clicks * np.log(np.count_nonzero(np.bincount(left)) / np.bincount(right)[right])
    weights = (weights / np.sqrt(np.bincount(left, weights**2) + 1e-12)[left]).astype(np.float32)
    heaviest = np.argsort(-weights, kind="stable")

    def grouped(owners: np.ndarray, owner_count: int, others: np.ndarray, other_count: int) -> Sparse:
        offsets, order = group_by(owners[heaviest].astype(INDEX), owner_count)
        matrix = Sparse(offsets, others[heaviest[order]].astype(INDEX), weights[heaviest[order]])
        return matrix.renumbered(np.arange(other_count), EDGES_FOLLOWED)

    return grouped(left, lefts, right, rights), grouped(right, rights, left, lefts)


def neighbours(edges: ClickEdges, lefts: int, rights: int) -> Sparse:
    """Returns, for each left node, the most similar others."""
    return most_similar(*unit_edges(edges, lefts, rights))


@kernel
def most_similar(by_left: Sparse, by_right: Sparse) -> Sparse:
    nodes = len(by_left.offsets) - 1
    offsets = np.zeros(nodes + 1, INDEX)
    similar = np.empty(nodes * NEIGHBOURS, INDEX)
    cosines = np.empty(nodes * NEIGHBOURS, np.float32)
    similarity = np.zeros(nodes, np.float32)
    touched = np.empty(EDGES_FOLLOWED**2, np.int64)
    entries = np.empty_like(touched)
    kept = 0
    for node in range(nodes):
        count = 0
        for out in range(by_left.offsets[node], by_left.offsets[node + 1]):
            via = by_left.columns[out]
            for back in range(by_right.offsets[via], by_right.offsets[via + 1]):
                other = by_right.columns[back]
                product = by_left.values[out] * by_right.values[back]
                if other != node and product > 0:
                    touched[count] = other
                    count += similarity[other] == 0
                    similarity[other] += product
        for i in range(count):
            entries[i] = entry(signed(similarity[touched[i]] * 2**24), touched[i])
        if count > NEIGHBOURS:
            keep_best(entries, count, NEIGHBOURS)
        sort_start(entries, min(count, NEIGHBOURS))
        for i in range(min(count, NEIGHBOURS) - 1, -1, -1):
            similar[kept] = ad_of(entries[i])
            cosines[kept] = similarity[similar[kept]]
            kept += 1
        for i in range(count):
            similarity[touched[i]] = 0
        offsets[node + 1] = kept
    return Sparse(offsets, similar[:kept], cosines[:kept])

"""Ads whose vectors are near a request's. Past a few thousand ads, only the nearest clusters are scanned."""

import warnings
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, group_by
from adrank.core.threads import thread_map
from adrank.index.eligibility import ELIGIBLE, Ask, Rules, refusal
from adrank.index.top import best_first, entry, keep_best, new_buffer
from adrank.text.embeddings import UNIT, dot, prefetch_row

SCANNED, MIN_CLUSTERS_SCANNED = 2_000, 4
SAMPLE_A_CLUSTER, CHUNK = 24, 8_192


class VectorIndex(NamedTuple):
    centres: np.ndarray  # int8 (clusters, dimensions)
    offsets: np.ndarray
    members: np.ndarray  # uint32

    @staticmethod
    def build(vectors: np.ndarray) -> VectorIndex:
        ads = np.flatnonzero(vectors.any(axis=1)).astype(INDEX)
        if len(ads) <= 2 * SCANNED:
            return VectorIndex(np.zeros((1, vectors.shape[1]), np.int8), np.array([0, len(ads)], INDEX), ads)
        from scipy.cluster.vq import kmeans2

        count, rng = int(1.5 * np.sqrt(len(ads))), np.random.default_rng(0)
        sample = vectors[rng.choice(ads, SAMPLE_A_CLUSTER * count)].astype(np.float32)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            centres = kmeans2(sample, sample[:count], 6, minit="matrix")[0]
        centres *= UNIT / np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1)
        chunks = np.array_split(ads, len(ads) // CHUNK + 1)
        nearest = thread_map(
            lambda chunk: (vectors[chunk].astype(np.float32) @ centres.T).argmax(axis=1), chunks
        )
        offsets, order = group_by(np.concatenate(nearest).astype(INDEX), count)
        return VectorIndex(np.rint(centres).astype(np.int8), offsets, ads[order])


@kernel
def search_vectors(
    index: VectorIndex,
    vectors: np.ndarray,
    asked: np.ndarray,
    cosine: float,
    rules: Rules,
    ask: Ask,
    count: int,
) -> np.ndarray:
    """The nearest eligible ads to `asked[0]` that reach `cosine`."""
    order = np.empty(len(index.centres), np.int64)
    for cluster in range(len(order)):
        order[cluster] = -dot(asked, 0, index.centres, cluster) << 32 | cluster
    buffer, size, bar = new_buffer(count), 0, int(cosine * UNIT**2) << 32
    scanned = refused = 0
    for turn in range(len(order)):
        # Ineligible ads that came near are made up for by looking further.
        if turn >= MIN_CLUSTERS_SCANNED and scanned >= SCANNED and (not refused or size >= count):
            break
        # Not argmin, for which numba imports SciPy when it loads this kernel.
        nearest = refused = 0
        for cluster in range(len(order)):
            nearest = cluster if order[cluster] < order[nearest] else nearest
        start, stop, order[nearest] = index.offsets[nearest], index.offsets[nearest + 1], 2**62
        for at in range(start, stop):
            ad = signed(index.members[at])
            prefetch_row(vectors, index.members[min(at + 12, stop - 1)])
            new = entry(dot(asked, 0, vectors, ad), ad)
            if new > bar and refusal(rules, ask, ad) != ELIGIBLE:
                refused += 1
            elif new > bar:
                buffer[size], size = new, size + 1
                if size == len(buffer):
                    bar, size = keep_best(buffer, size, count), count
        scanned += stop - start
    return best_first(buffer, size, count)

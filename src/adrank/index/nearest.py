"""Ads whose vectors are near a request's. Past a few thousand ads, only the nearest clusters are scanned."""

import warnings
from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, signed
from adrank.core.ragged import INDEX, group_by
from adrank.core.threads import thread_map
from adrank.index.delivery import prefetch_accounts
from adrank.index.eligibility import ELIGIBLE, Eligibility, refusal
from adrank.index.top import ad_of, best_ads, collect, entry, new_buffer
from adrank.text.embeddings import UNIT, dot, prefetch_row

MIN_ADS_SCANNED = 2_000
MIN_CLUSTERS_SCANNED = 4
SAMPLE_A_CLUSTER = 24
KMEANS_STEPS = 6
CHUNK = 8_192
_SCANNED = 2**62


class VectorIndex(NamedTuple):
    centres: np.ndarray  # int8 (clusters, dimensions)
    offsets: np.ndarray  # by cluster
    members: np.ndarray  # uint32
    vectors: np.ndarray  # the members', so that a cluster is read from one stretch of memory

    @staticmethod
    def build(vectors: np.ndarray) -> VectorIndex:
        ads = np.flatnonzero(vectors.any(axis=1)).astype(INDEX)
        if len(ads) <= 2 * MIN_ADS_SCANNED:
            one_centre = np.zeros((1, vectors.shape[1]), np.int8)
            return VectorIndex(one_centre, np.array([0, len(ads)], INDEX), ads, vectors[ads])
        centres = _centres(vectors, ads, count=int(1.5 * np.sqrt(len(ads))))

        def nearest_centres(chunk: np.ndarray) -> np.ndarray:
            return (vectors[chunk].astype(np.float32) @ centres.T).argmax(axis=1)

        clusters = thread_map(nearest_centres, np.array_split(ads, len(ads) // CHUNK + 1))
        offsets, order = group_by(np.concatenate(clusters).astype(INDEX), len(centres))
        return VectorIndex(np.rint(centres).astype(np.int8), offsets, ads[order], vectors[ads[order]])


def _centres(vectors: np.ndarray, ads: np.ndarray, count: int) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    sample = vectors[np.random.default_rng(0).choice(ads, SAMPLE_A_CLUSTER * count)].astype(np.float32)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres = kmeans2(sample, sample[:count], KMEANS_STEPS, minit="matrix")[0]
    return centres * (UNIT / np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1))


@kernel
def search_vectors(
    index: VectorIndex, texts: np.ndarray, text: int, min_cosine: float, eligibility: Eligibility, count: int
) -> np.ndarray:
    """Returns the `count` eligible ads that are nearest to the vector `texts[text]`, down to `min_cosine`."""
    centres, offsets, members, vectors = index
    distances = np.empty(len(centres), np.int64)
    for cluster in range(len(centres)):
        distances[cluster] = -dot(texts, text, centres, cluster) << 32 | cluster
    buffer = new_buffer(count)
    bar = int(min_cosine * UNIT**2) << 32
    size = scanned = refused = 0
    for turn in range(len(centres)):
        # Ineligible ads that came near are made up for by looking further.
        if turn >= MIN_CLUSTERS_SCANNED and scanned >= MIN_ADS_SCANNED and (not refused or size >= count):
            break
        # This is not argmin, for which numba imports SciPy when it loads the kernel.
        nearest = _SCANNED
        for cluster in range(np.uint64(len(centres))):
            nearest = min(nearest, distances[cluster])
        nearest &= 2**32 - 1
        distances[nearest] = _SCANNED
        refused = 0
        near = np.empty(offsets[nearest + 1] - offsets[nearest], np.int64)
        near_count = 0
        for i in range(offsets[nearest], offsets[nearest + 1]):
            prefetch_row(vectors, i + 16)
            near[near_count] = entry(dot(texts, text, vectors, i), members[i])
            if near[near_count] > bar:
                prefetch_accounts(eligibility.delivery, eligibility.accounts, signed(members[i]))
                near_count += 1
        for new in near[:near_count]:
            if new <= bar:
                continue
            if refusal(eligibility, ad_of(new)) != ELIGIBLE:
                refused += 1
                continue
            size, bar = collect(buffer, size, bar, new, count)
        scanned += offsets[nearest + 1] - offsets[nearest]
    return best_ads(buffer, size, count)

"""Latent Dirichlet allocation, as Dave proposes for retrieval: a word's vector is its spread over topics."""

import numpy as np

from adrank.core.ragged import Sparse
from adrank.text.embeddings import UNIT

TOPICS, MAX_ADS = 96, 60_000


def topic_vectors(counts: Sparse, words: int) -> np.ndarray:
    from scipy.sparse import csr_array
    from sklearn.decomposition import LatentDirichletAllocation

    matrix = csr_array((counts.values, counts.columns, counts.offsets), (counts.rows, words), float)
    model = LatentDirichletAllocation(TOPICS, random_state=0).fit(matrix[:: -(-counts.rows // MAX_ADS)])
    # Less the prior, so that a word that no ad has gets no topic.
    seen = np.maximum(model.components_.T - model.topic_word_prior_, 0)
    return np.rint(UNIT * seen / np.maximum(np.linalg.norm(seen, axis=1, keepdims=True), 1e-3)).astype(
        np.int8, order="C"
    )

"""Makes word vectors by latent Dirichlet allocation, as Dave proposes for retrieval.

A word's vector is its spread over topics.
"""

import math

import numpy as np

from adrank.core.ragged import Sparse
from adrank.text.embeddings import UNIT

TOPICS = 96
MAX_ADS = 60_000


def topic_vectors(counts: Sparse, words: int) -> np.ndarray:
    """Fits topics to the ads' word counts, and returns int8 vectors of shape (words, TOPICS)."""
    from scipy.sparse import csr_array
    from sklearn.decomposition import LatentDirichletAllocation

    matrix = csr_array(
        (counts.values, counts.columns, counts.offsets), shape=(counts.rows, words), dtype=float
    )
    stride = math.ceil(counts.rows / MAX_ADS)
    model = LatentDirichletAllocation(TOPICS, random_state=0).fit(matrix[::stride])
    # The prior is taken off, so that a word that no ad has gets no topic.
    topic_counts = np.maximum(model.components_.T - model.topic_word_prior_, 0)
    norms = np.maximum(np.linalg.norm(topic_counts, axis=1, keepdims=True), 1e-3)
    return np.rint(UNIT * topic_counts / norms).astype(np.int8, order="C")

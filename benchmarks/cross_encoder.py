"""Scores pairs of a query and a title with the peer cross-encoder: JSON in, JSON out.

It needs an environment of its own: sentence-transformers needs an older tokenizers than adrank does.
"""

import json
import sys
import time

from sentence_transformers import CrossEncoder

if __name__ == "__main__":
    model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = json.load(sys.stdin)
    start = time.perf_counter()
    scores = model.predict(pairs, batch_size=100, show_progress_bar=False)
    json.dump({"scores": scores.tolist(), "seconds": time.perf_counter() - start}, sys.stdout)

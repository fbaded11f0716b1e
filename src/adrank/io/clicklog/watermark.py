"""Records which logs a model has learned from, so that none is counted twice."""

import numpy as np
from msgspec import Struct


class Watermark(Struct):
    """Marks how far training has read: by time where logs have times, and else by their content."""

    prints: np.ndarray  # fingerprints of each file's rows, and of each log's
    first_time: float | None = None
    last_time: float | None = None
    last_keys: np.ndarray | None = None  # of the requests at that time, which may be a whole day

    @staticmethod
    def nothing() -> Watermark:
        """Returns the watermark of a model that has seen no log."""
        return Watermark(prints=np.empty(0, np.uint64))

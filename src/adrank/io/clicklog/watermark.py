"""What a model remembers of its logs, so that none is counted twice."""

import numpy as np
from msgspec import Struct


class Watermark(Struct):
    prints: np.ndarray  # of each file's rows, and of each log's
    first_time: float | None = None
    last_time: float | None = None
    last_keys: np.ndarray | None = None  # of the requests at that time, which may be a whole day

    @staticmethod
    def nothing() -> Watermark:
        return Watermark(np.empty(0, np.uint64))

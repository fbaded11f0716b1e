"""Everything that a model file holds."""

from typing import Any

import numpy as np
from msgspec import Struct

from adrank.data.schema import Reading
from adrank.features.encoding import Catalog, Vocabulary
from adrank.model.inventory import Inventory
from adrank.model.predictor import Predictor
from adrank.retrieval.clicked import Clicked


class Content(Struct):
    summary: dict[str, Any]
    stemmer: str
    reading: Reading
    vocabulary: Vocabulary
    catalogs: dict[str, Catalog]  # of users, pages and sites
    predictor: Predictor
    inventory: Inventory
    clicked: dict[str, Clicked]  # by query, page and user
    popular: np.ndarray  # rows of the inventory, from the best for a request that says nothing

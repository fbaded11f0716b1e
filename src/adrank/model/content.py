"""Everything that a model file holds."""

from typing import Any

from msgspec import Struct

from adrank.data.schema import Reading
from adrank.data.seen import Seen
from adrank.features.encoding import Catalog, Vocabulary
from adrank.model.inventory import Inventory
from adrank.model.predictor import Predictor
from adrank.retrieval.shortlists import Shortlists


class Content(Struct):
    summary: dict[str, Any]
    stemmer: str
    reading: Reading
    vocabulary: Vocabulary
    catalogs: dict[str, Catalog]  # of users, pages and sites
    predictor: Predictor
    inventory: Inventory
    sources: list[str]  # of retrieval
    clicked: dict[str, Shortlists]  # by query, page and user
    seen: Seen | None = None

"""Everything that a model file holds."""

from typing import Any

from msgspec import Struct

from adrank.features.encoding import EntityTable, Vocabulary
from adrank.index.ad_lists import AdLists
from adrank.io.clicklog.watermark import Watermark
from adrank.io.schema import ReadOptions
from adrank.models.inventory import Inventory
from adrank.models.predictor import Predictor


class ModelArtifact(Struct):
    summary: dict[str, Any]
    stemmer: str
    reading: ReadOptions
    vocabulary: Vocabulary
    catalogs: dict[str, EntityTable]  # of users, pages and sites
    predictor: Predictor
    inventory: Inventory
    sources: list[str]  # of retrieval
    clicked: dict[str, AdLists]  # by query, page and user
    seen: Watermark | None = None

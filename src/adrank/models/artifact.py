"""Everything that a model file holds."""

from typing import Any

from msgspec import Struct

from adrank.features.encoded import BLANK, EncodedTables, EntityTable
from adrank.features.encoding import Vocabulary
from adrank.index.ad_lists import AdLists
from adrank.io.clicklog.watermark import Watermark
from adrank.io.schema import ReadOptions
from adrank.models.inventory import Inventory
from adrank.models.predictor import Predictor

SOURCES = ("words", "meaning", "topics", "keywords", "categories", "clicks")
DEFAULT_SOURCES = ("words", "meaning", "keywords", "categories", "clicks")


class RetrievalSettings(Struct):
    """Where a model looks for ads, and how many it takes from each place."""

    sources: list[str]
    language: str | None = None  # None is detected from the ads whenever all of them are indexed
    # By words and by meaning it takes this many each, and further ones for each slot.
    by_text: int = 70
    by_slot: int = 3
    # Vectors propose ads down to this cosine.
    min_cosine: float = 0.45
    by_bid: int = 30
    by_keyword: int = 30
    by_category: int = 100
    by_merit: int = 300
    # While the ads that were found have too few advertisers, this many times as many are taken.
    widenings: tuple[int, ...] = (1, 10, 100)


class ModelArtifact(Struct):
    summary: dict[str, Any]
    dependencies: dict[str, str]  # see `dependencies.py`
    read_options: ReadOptions
    vocabulary: Vocabulary
    entities: dict[str, EntityTable]  # the users, pages and sites
    predictor: Predictor
    inventory: Inventory
    retrieval: RetrievalSettings
    clicked: dict[str, AdLists]  # by query, page and user
    watermark: Watermark | None

    def blank_tables(self) -> EncodedTables:
        """Returns the model's own tables, with one blank query and one blank context."""
        return EncodedTables(
            ad=self.inventory.entities.encoded,
            query=self.vocabulary.encode("query", BLANK),
            context=self.vocabulary.encode("context", BLANK),
            **{side: table.encoded for side, table in self.entities.items()},
        )

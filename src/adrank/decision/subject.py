"""What a request's ads have to be relevant to: its query, or else its product, or else its page."""

from typing import Literal, NamedTuple

import numpy as np

from adrank.core.keys import key_of
from adrank.core.ragged import offsets_of
from adrank.decision.engine import Engine
from adrank.decision.request import Id, as_id
from adrank.features.documents import parse_ads
from adrank.io.rows import TableRow, table_of
from adrank.relevance.model import Judge
from adrank.text.analysis import BIGRAM, MAIN, ZONE_BITS, Analyzed, AnalyzedArrays

# These are the roles of a title's head, and of the noun before it.
_HEAD = MAIN
_BEFORE_HEAD = MAIN | 1 << ZONE_BITS


class Product(NamedTuple):
    """The product that a request wants the like of."""

    key: int  # its own, or its ad's if that has no product id
    row: int  # of an ad for it, in the live inventory, or -1
    text: TableRow

    @property
    def categories(self) -> list[str]:
        return self.text.labels.get("categories", [])


class Subject(NamedTuple):
    kind: Literal["query", "product", "page"]
    texts: AnalyzedArrays
    row: int
    has_words: bool

    def judge(self, engine: Engine) -> Judge:
        model = engine.artifact.vocabulary.relevance
        return model.page if self.kind == "page" else model.query


def find_product(engine: Engine, product_id: Id | None, in_catalog: TableRow | None) -> Product | None:
    """A request may also name a product by an ad for it."""
    key = key_of(as_id(product_id))
    row = engine.inventory.row_of_product(key) if key else -1
    text = in_catalog
    if text is None and row >= 0:
        segment, ad = engine.inventory.locate(row)
        key = segment.delivery.products.item(ad) or segment.delivery.ads.item(ad)
        text = TableRow.at(segment.ads, ad)
    return None if text is None else Product(key, row, text)


def product_subject(engine: Engine, product: Product | None) -> Subject:
    """A product is looked for as a query for its kind would be, but with the meaning of its whole text.

    Within its categories, the head of its title names its kind. Without any, that takes two words: a toilet
    seat is no car seat.
    """
    if product is None:
        return Subject("product", Analyzed.blank(1).arrays, 0, has_words=False)
    language = engine.artifact.vocabulary.language
    text = language.analyze(parse_ads(table_of({"-": product.text}), language.analyzer.language))
    roles = [_HEAD] if product.categories else [_HEAD, _BEFORE_HEAD]
    names_kind = np.isin(text.roles, roles) & (text.records["kind"][text.words] <= BIGRAM)
    kind = text._replace(
        offsets=offsets_of([int(names_kind.sum())]),
        words=text.words[names_kind],
        roles=text.roles[names_kind],
    )
    return Subject("product", kind.arrays, 0, kind.has_words(0))

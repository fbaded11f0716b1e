"""What a request's ads have to be relevant to: its query, or else its product, or else its page."""

from typing import Literal, NamedTuple

import numpy as np

from adrank.core.keys import key_of
from adrank.core.ragged import offsets_of
from adrank.decision.engine import Engine
from adrank.features.documents import parse_ads
from adrank.relevance.model import Judge
from adrank.text.analysis import BIGRAM, MAIN, ZONE_BITS, Analyzed, AnalyzedArrays

# A product's kind is named by the head of its title and the noun before: "lawn mower".
_KIND_ROLES = (MAIN, MAIN | 1 << ZONE_BITS)


class Subject(NamedTuple):
    kind: Literal["query", "product", "page"]
    texts: AnalyzedArrays
    row: int
    has_words: bool

    def judge(self, engine: Engine) -> Judge:
        model = engine.artifact.vocabulary.relevance
        return model.page if self.kind == "page" else model.query


def product_subject(engine: Engine, product_id: str) -> Subject:
    """A product is looked for as a query for its kind would be, but with the meaning of its whole text."""
    row = engine.inventory.row_of_product(key_of(product_id))
    if row < 0:
        return Subject("product", Analyzed.blank(1).arrays, 0, has_words=False)
    segment, ad = engine.inventory.locate(row)
    language = engine.artifact.vocabulary.language
    product = language.analyze(parse_ads(segment.ads.take(np.array([ad])), language.analyzer.language))
    names_kind = np.isin(product.roles, _KIND_ROLES) & (product.records["kind"][product.words] <= BIGRAM)
    kind = product._replace(
        offsets=offsets_of([int(names_kind.sum())]),
        words=product.words[names_kind],
        roles=product.roles[names_kind],
    )
    return Subject("product", kind.arrays, 0, kind.has_words(0))

"""The weighted fields that ads and pages are matched by."""

from msgspec import Struct

from adrank.core.table import Labels, Table
from adrank.keywords.extractor import Demand, Extractor, Keyword, shipped_extractor
from adrank.text.pages import PAGE_WEIGHTS, PageText
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

AD_WEIGHTS = {"title": 2.0, "keywords": 2.0, "description": 1.0, "categories": 0.5}
PAGE_KEYWORDS, BEST_KEYWORDS, MIN_SHARE_OF_BEST = 12, 4, 0.1
# Of a page's best keywords and of its others, among its terms; and with its title, in its vector.
KEYWORD_WEIGHTS, GIST_WEIGHTS = (6.0, 2.0), (1.5, 3.0, 1.0)


class KeywordFinder(Struct):
    demand: Demand
    extractor: Extractor | None = None  # the shipped one

    def find(self, pages: list[PageText]) -> list[list[Keyword]]:
        worded = [page for page in pages if page.title or page.body or page.description]
        if not worded:
            return [[] for _ in pages]
        found = iter((self.extractor or shipped_extractor()).extract(worded, PAGE_KEYWORDS, self.demand))
        return [next(found) if page.title or page.body or page.description else [] for page in pages]


def ad_document(ads: Table, tokeniser: Tokeniser) -> Document:
    present = [name for name in AD_WEIGHTS if name in ads.labels] or ["title"]
    return Document.from_fields(
        list(map(ads.texts, present)), [AD_WEIGHTS[name] for name in present], tokeniser
    )


def page_document(texts: list[PageText], tokeniser: Tokeniser, finder: KeywordFinder | None) -> Document:
    fields: list[list[str]] = list(map(list, zip(*texts, strict=True)))
    if finder is None:
        return Document.from_fields(fields, PAGE_WEIGHTS, tokeniser)
    keywords = [
        [one.text for one in own if one.score >= MIN_SHARE_OF_BEST * own[0].score]
        for own in finder.find(texts)
    ]
    best, others = (
        [" ".join(own[part]) for own in keywords]
        for part in (slice(BEST_KEYWORDS), slice(BEST_KEYWORDS, None))
    )
    titles = [page.title or page.address for page in texts]
    return Document.from_fields([*fields, best, others], PAGE_WEIGHTS + KEYWORD_WEIGHTS, tokeniser)._replace(
        gist=Document.from_fields([titles, best, others], GIST_WEIGHTS, Tokeniser()),
        keywords=Labels.from_lists(keywords),
    )

"""Builds the documents, made of weighted fields of text, that ads and pages are matched by."""

from msgspec import Struct

from adrank.core.table import Labels, Table
from adrank.keywords.extractor import Demand, Extractor, Keyword, shipped_extractor
from adrank.text.pages import PAGE_WEIGHTS, PageText
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

AD_WEIGHTS = {"title": 2.0, "keywords": 2.0, "description": 1.0, "categories": 0.5}
PAGE_KEYWORDS = 12
BEST_KEYWORDS = 4
# A keyword is dropped if it scores less than this share of the page's best one.
MIN_SHARE_OF_BEST = 0.1
# These weigh a page's best keywords and its other keywords among its terms.
KEYWORD_WEIGHTS = (6.0, 2.0)
# These weigh a page's title, best keywords and other keywords in its vector.
GIST_WEIGHTS = (1.5, 3.0, 1.0)


class KeywordFinder(Struct):
    """Extracts pages' keywords, knowing which phrases are bid on or searched for."""

    demand: Demand
    extractor: Extractor | None = None  # None means the shipped one

    def find(self, pages: list[PageText]) -> list[list[Keyword]]:
        """Returns each page's keywords, the best first."""
        pages_with_text = [page for page in pages if _has_text(page)]
        if not pages_with_text:
            return [[] for _ in pages]
        extractor = self.extractor or shipped_extractor()
        keywords = iter(extractor.extract(pages_with_text, PAGE_KEYWORDS, self.demand))
        return [next(keywords) if _has_text(page) else [] for page in pages]


def _has_text(page: PageText) -> bool:
    return bool(page.title or page.body or page.description)


def ad_document(ads: Table, tokeniser: Tokeniser) -> Document:
    """Tokenises the columns of text that a table of ads has."""
    columns = [name for name in AD_WEIGHTS if name in ads.labels] or ["title"]
    fields = [ads.texts(name) for name in columns]
    weights = [AD_WEIGHTS[name] for name in columns]
    return Document.from_fields(fields, weights, tokeniser)


def page_document(texts: list[PageText], tokeniser: Tokeniser, finder: KeywordFinder | None) -> Document:
    """Tokenises pages. With a finder, their keywords are further fields and make their vectors."""
    fields: list[list[str]] = [list(field) for field in zip(*texts, strict=True)]
    if finder is None:
        return Document.from_fields(fields, PAGE_WEIGHTS, tokeniser)
    phrases_by_page = [_strong_phrases(keywords) for keywords in finder.find(texts)]
    best = [" ".join(phrases[:BEST_KEYWORDS]) for phrases in phrases_by_page]
    others = [" ".join(phrases[BEST_KEYWORDS:]) for phrases in phrases_by_page]
    titles = [page.title or page.address for page in texts]
    document = Document.from_fields([*fields, best, others], PAGE_WEIGHTS + KEYWORD_WEIGHTS, tokeniser)
    return document._replace(
        gist=Document.from_fields([titles, best, others], GIST_WEIGHTS, Tokeniser()),
        keywords=Labels.from_lists(phrases_by_page),
    )


def _strong_phrases(keywords: list[Keyword]) -> list[str]:
    return [keyword.text for keyword in keywords if keyword.score >= MIN_SHARE_OF_BEST * keywords[0].score]

"""Builds the documents, made of weighted fields of text, that ads and pages are matched by."""

import numpy as np
from msgspec import Struct

from adrank.catalog.terms import FEED_BRAND
from adrank.core.table import Labels, Table
from adrank.features.categories import category_path
from adrank.keywords.extractor import Demand, Extractor, Keyword, shipped_extractor
from adrank.text.analysis import BODY, LATER, MAIN, PARSED, Parsed, parse_texts
from adrank.text.grammar import detect_language
from adrank.text.language import BEST_KEYWORDS
from adrank.text.pages import PAGE_WEIGHTS, PageText
from adrank.text.sensitive import is_sensitive
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

AD_WEIGHTS = {"title": 2.0, "keywords": 2.0, "description": 1.0, "categories": 0.5, FEED_BRAND: 1.0}
PAGE_KEYWORDS = 12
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


def ad_document(ads: Table, tokeniser: Tokeniser, language: str | None) -> Document:
    """Tokenises the columns of text that a table of ads has. Without a `language`, it is detected."""
    columns = [name for name in AD_WEIGHTS if name in ads.labels] or ["title"]
    fields = [ads.texts(name) for name in columns]
    weights = [AD_WEIGHTS[name] for name in columns]
    return Document.from_fields(fields, weights, tokeniser)._replace(parsed=parse_ads(ads, language))


def parse_ads(ads: Table, language: str | None) -> Parsed:
    """Parses what ads say of themselves. Keywords prove nothing, so only an ad without text has them."""
    titles = ads.texts("title")
    descriptions = ads.texts("description")
    fields = [
        (PARSED, [title or description for title, description in zip(titles, descriptions, strict=True)])
    ]
    if "keywords" in ads.labels and not all(fields[0][1]):
        by_ad = zip(fields[0][1], ads.labels["keywords"].tolist(), strict=True)
        fields.append((MAIN, ["" if text else _positive(keywords) for text, keywords in by_ad]))
    if categories := ads.labels.get("categories"):
        fields.append(
            (LATER, [" | ".join(category_path(name)[-1] for name in names) for names in categories.tolist()])
        )
    if FEED_BRAND in ads.labels:
        fields.append((LATER, ads.texts(FEED_BRAND)))
    if "description" in ads.labels:
        fields.append(
            (BODY, [title and description for title, description in zip(titles, descriptions, strict=True)])
        )
    return parse_texts(
        fields, language or detect_language([text for _, texts in fields for text in texts if text])
    )


def _positive(keywords: list[str]) -> str:
    return " | ".join(keyword for keyword in keywords if not keyword.startswith("-"))


def page_document(texts: list[PageText], tokeniser: Tokeniser, finder: KeywordFinder | None) -> Document:
    """Tokenises pages. With a finder, their keywords are further fields and make their vectors."""
    fields: list[list[str]] = [list(field) for field in zip(*texts, strict=True)]
    sensitive = np.array([is_sensitive(page.title, page.body or page.description) for page in texts], bool)
    if finder is None:
        return Document.from_fields(fields, PAGE_WEIGHTS, tokeniser)._replace(is_sensitive=sensitive)
    phrases_by_page = [_strong_phrases(keywords) for keywords in finder.find(texts)]
    best = [" ".join(phrases[:BEST_KEYWORDS]) for phrases in phrases_by_page]
    others = [" ".join(phrases[BEST_KEYWORDS:]) for phrases in phrases_by_page]
    titles = [page.title or page.address for page in texts]
    document = Document.from_fields([*fields, best, others], PAGE_WEIGHTS + KEYWORD_WEIGHTS, tokeniser)
    return document._replace(
        gist=Document.from_fields([titles, best, others], GIST_WEIGHTS, Tokeniser()),
        keywords=Labels.from_lists(phrases_by_page),
        is_sensitive=sensitive,
    )


def _strong_phrases(keywords: list[Keyword]) -> list[str]:
    return [keyword.text for keyword in keywords if keyword.score >= MIN_SHARE_OF_BEST * keywords[0].score]

"""A page's text, by the place and the tag that it stands in."""

import re
from itertools import accumulate
from typing import NamedTuple

from adrank.data.table import Table
from adrank.runtime.errors import InputError

MAX_PAGE_CHARACTERS = 5_000_000
MAX_NESTING = 1_000
LEAD_CHARACTERS = 400
# Other tags close themselves or need no end tag, so counting them would refuse ordinary pages.
_NESTING_TAG = re.compile(
    r"<(/?)(?:div|span|section|article|main|aside|nav|table|ul|ol|dl|blockquote|b|i|u|em|strong|font)[\s>]",
    re.I,
)


class PageText(NamedTuple):
    title: str
    headings: str
    lead: str  # the start of the body
    body: str
    links: str
    address: str


PAGE_WEIGHTS = (3.0, 2.0, 1.0, 1.0, 0.5, 1.0)


def page_texts(pages: Table) -> list[PageText]:
    columns = map(pages.texts, ("url", "title", "text", "html"))
    return [_page_text(*row) for row in zip(pages.ids.tolist(), *columns, strict=True)]


def _page_text(page_id: str, url: str, title: str, text: str, html: str) -> PageText:
    name = f"Page {page_id!r}" if page_id else "The page"
    if len(text) + len(html) > MAX_PAGE_CHARACTERS:
        raise InputError(f"{name} is longer than {MAX_PAGE_CHARACTERS:,} characters. Give its main text.")
    headings = links = ""
    if html:
        from resiliparse.extract.html2text import extract_plain_text
        from resiliparse.parse.html import HTMLTree

        steps = (-1 if closing else 1 for closing in _NESTING_TAG.findall(html))
        if max(accumulate(steps, lambda depth, step: max(depth + step, 0)), default=0) > MAX_NESTING:
            raise InputError(f"{name} nests its tags more than {MAX_NESTING:,} deep. Give its main text.")
        tree = HTMLTree.parse(html)
        title = title or tree.title or ""
        text = text or extract_plain_text(tree, main_content=True) or extract_plain_text(tree)
        if tree.body is not None:
            # Only what stands in the main text counts, or menus would.
            main = " ".join(text[:50_000].split())
            headings, links = (
                " ".join(
                    words
                    for node in tree.body.query_selector_all(selector)[:500]
                    if (words := " ".join((node.text or "").split())) in main
                )
                for selector in ("h1, h2, h3", "p a")
            )
    path = url.partition("//")[2].partition("/")[2].partition("?")[0]
    return PageText(title, headings, text[:LEAD_CHARACTERS], text, links, path)

"""Splits a page's text by the place and the tag that it stands in. No address is ever fetched."""

import re
from html import unescape
from typing import Any, NamedTuple
from urllib.parse import unquote

from adrank.core.errors import InputError
from adrank.core.table import Table
from adrank.text.markup import MAX_NESTING, markup_problem

MAX_PAGE_CHARACTERS = 5_000_000
# Only the start of a longer text is read.
READ_CHARACTERS = 100_000
TITLE_CHARACTERS = 1_000
LEAD_CHARACTERS = 400
MAX_NODES = 500
# With less main text than this, the longest few of the parts that are set aside are searched for an article.
SHORT_TEXT = 600
MIN_ARTICLE = 80
MAX_SET_ASIDE = 20
MAX_SEARCHED = 3
_SET_ASIDE = 'aside, nav, [aria-hidden="true" i]'
_TAG = re.compile(r"</[a-z]\w*>|<(?:p|br|hr|img|div|span|li|meta)\b[^<>]*>|<!--", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,32};")
_SENTENCE_END = re.compile(r"\w[.!?](\s|$)|[。！？]")
_MAIN_TEXT_OPTIONS: dict[str, Any] = {
    "alt_texts": False,
    "list_bullets": False,
    "comments": False,
    "post_meta": False,
}
_DESCRIPTION = 'meta[name="description" i], meta[property="og:description"]'
# These match what is left of a consent banner or an ad slot that no class name gave away.
_ABOUT_COOKIES = re.compile(
    r"\b(?:uses?|accept|allow|verwende[nt]|utilis\w+|utiliza\w*)\b.{0,24}\bcookies\b", re.I
)
_ABOUT_CONSENT = re.compile(r"consent|polic[yi]|privacy|brows|track|site\b|experience|analy", re.I)
_AD_LABELS = {"advertisement", "anzeige", "sponsored"}


class PageText(NamedTuple):
    """Holds a page's text, field by field. Headings and links stand one on a line."""

    title: str = ""
    headings: str = ""
    lead: str = ""  # the start of the body
    body: str = ""
    links: str = ""
    address: str = ""
    description: str = ""


# These weigh the fields of PageText, in order.
PAGE_WEIGHTS = (3.0, 2.0, 1.0, 1.0, 0.5, 1.0, 1.0)


def page_texts(pages: Table) -> list[PageText]:
    columns = map(pages.texts, ("url", "title", "text", "html"))
    return [page_text(*row) for row in zip(pages.ids.tolist(), *columns, strict=True)]


def page_text(page_id: str = "", url: str = "", title: str = "", text: str = "", html: str = "") -> PageText:
    """Extracts a page's fields. A given title or text is used in place of the HTML's."""
    name = f"Page {page_id!r}" if page_id else "The page"
    if len(text) + len(html) > MAX_PAGE_CHARACTERS:
        raise InputError(f"{name} is longer than {MAX_PAGE_CHARACTERS:,} characters. Give its main text.")
    problem = markup_problem(html) if html else None
    if problem:
        raise InputError(f"{name} {problem}. Give its main text.")
    page = _from_html(html, text) if html else PageText(body=text[:READ_CHARACTERS])
    return page._replace(
        title=(title or page.title)[:TITLE_CHARACTERS],
        lead=page.body[:LEAD_CHARACTERS],
        address=_url_path(url[:TITLE_CHARACTERS]),
    )


def plain_text(markup: str) -> str:
    """Returns a product's title or description as text on one line, whether or not it was written as HTML."""
    if _TAG.search(markup):
        from resiliparse.extract.html2text import extract_plain_text

        if markup.count("<") > MAX_NESTING and (problem := markup_problem(markup)):
            raise InputError(f"its HTML {problem}. Simplify it.")
        markup = extract_plain_text(markup, alt_texts=False, list_bullets=False)
    elif "&" in markup:
        markup = _ENTITY.sub(lambda entity: unescape(entity[0]), markup)
    return " ".join(markup.split())


def _url_path(url: str) -> str:
    _, _, after_scheme = url.partition("//")
    _, _, after_host = after_scheme.partition("/")
    path, _, _ = after_host.partition("?")
    return unquote(path)


def _from_html(html: str, text: str) -> PageText:
    from resiliparse.parse.html import HTMLTree

    tree: Any = HTMLTree.parse(html)
    text = text or _article(tree)
    text = text[:READ_CHARACTERS]
    main_text = " ".join(text.split())

    def in_main_text(selector: str) -> str:
        """Returns the text of the matching tags, if it is in the main text, so that menus do not count."""
        nodes = tree.document.query_selector_all(selector)[:MAX_NODES]
        lines = (" ".join((node.text or "")[:TITLE_CHARACTERS].split()) for node in nodes)
        return "\n".join(line for line in dict.fromkeys(lines) if line and line in main_text)

    meta = tree.document.query_selector(_DESCRIPTION)
    headings = in_main_text("h1, h2, h3")
    return PageText(
        title=_headline(" ".join((tree.title or "").split()), headings),
        headings=headings,
        body=text,
        links=in_main_text("p a"),
        description=(meta.getattr("content") or "")[:TITLE_CHARACTERS] if meta else "",
    )


def _article(tree: Any) -> str:
    """Returns a page's main text. Some sites put it where extraction expects only menus and side notes."""
    from resiliparse.parse.html import HTMLTree

    text = _readable_text(tree, main_content=True)
    if len(text) < SHORT_TEXT:
        nodes = tree.document.query_selector_all(_SET_ASIDE)[:MAX_SET_ASIDE]
        for node in sorted(nodes, key=lambda node: -len(node.text or ""))[:MAX_SEARCHED]:
            inner_html = "".join(child.html for child in node.child_nodes)
            inner = _readable_text(HTMLTree.parse(inner_html), main_content=True)
            is_prose = _SENTENCE_END.search(inner) and len(inner) >= MIN_ARTICLE
            if is_prose and len(inner) > len(text) and not _is_consent_dialog(inner):
                text = inner
    return text or _readable_text(tree, main_content=False)


def _readable_text(tree: Any, main_content: bool) -> str:
    from resiliparse.extract.html2text import extract_plain_text

    text = extract_plain_text(tree, main_content=main_content, **_MAIN_TEXT_OPTIONS)
    return "\n".join(line for line in text[:READ_CHARACTERS].split("\n") if not _is_notice(line)).strip()


def _is_consent_dialog(text: str) -> bool:
    return "ookies" in text and len(_ABOUT_CONSENT.findall(text)) > 2


def _is_notice(line: str) -> bool:
    """Says whether a line is a cookie notice or the label of an ad slot."""
    if "ookies" in line and len(line) < TITLE_CHARACTERS:
        return bool(_ABOUT_COOKIES.search(line) and _ABOUT_CONSENT.search(line))
    return line.strip().lower() in _AD_LABELS


def _headline(title: str, headings: str) -> str:
    """Returns a title without the name of the site, where a heading shows which part that is."""
    inside = [line for line in headings.split("\n") if line in title and 2 * len(line) > len(title)]
    return inside[0] if inside else title

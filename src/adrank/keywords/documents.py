"""Reads documents as users bring them: HTML and text files, folders of them, tables, or pages in Python."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from adrank.core.errors import InputError
from adrank.io.decoding import read_page
from adrank.io.files import Source, format_of
from adrank.io.frames import read_frame
from adrank.io.schema import DOCUMENTS, ReadOptions, check_names_used
from adrank.text.pages import PageText, page_text

_PAGE_SUFFIXES = (".html", ".htm", ".xhtml", ".txt", ".text", ".md")
_PAGE_COLUMNS = ("url", "title", "text", "html")


class InputDocument(NamedTuple):
    """This is one of the user's documents, with its keywords if it is labelled."""

    id: str
    page: PageText
    keywords: list[str]


def read_documents(source: Source, options: ReadOptions) -> Iterator[InputDocument]:
    """Yields the documents of a source in order. A row or a page without an id gets its number."""
    if isinstance(source, list | tuple):
        if not all(isinstance(part, Mapping) for part in source):
            for part in source:
                yield from read_documents(part, options)
        elif source:
            yield from _read_table(source, options)
        return
    files = _page_files(Path(source)) if isinstance(source, str | os.PathLike) else []
    if files:
        for path in files:
            page = page_text(str(path), **read_page(path, options.encoding))
            yield InputDocument(id=str(path), page=page, keywords=[])
    elif isinstance(source, Mapping) and all(isinstance(value, str) for value in source.values()):
        yield from _read_table([source], options)
    else:
        yield from _read_table(source, options)


def _is_page_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_PAGE_SUFFIXES)


def _page_files(path: Path) -> list[Path]:
    """Returns the files at a path that each hold one page. A table gives none."""
    if path.is_dir():
        return [file for file in sorted(path.rglob("[!.]*")) if file.is_file() and _is_page_file(file)]
    if _is_page_file(path) or not format_of(path):
        return [path]
    return []


def _read_table(source: Any, options: ReadOptions) -> Iterator[InputDocument]:
    import polars as pl

    if isinstance(source, list | tuple):
        # Without an id, a page that has no text would be set aside as a blank row.
        rows = [{"id": str(number), **row} for number, row in enumerate(source, 1)]
        source = pl.from_dicts(rows, infer_schema_length=None, strict=False)
    frame = read_frame(source, DOCUMENTS, options, optional=DOCUMENTS.needed)
    check_names_used(options, frame.headers)
    if not {"text", "html"} & set(frame.values.columns):
        headers = ", ".join(map(repr, frame.headers[:30]))
        raise InputError(
            f"{frame.name}: no column is text or html. The columns are {headers}. "
            "Name the right one with --column text=NAME."
        )
    for number, row in enumerate(frame.values.iter_rows(named=True), 1):
        document_id = row.get("id") or str(number)
        parts = {column: row.get(column) or "" for column in _PAGE_COLUMNS}
        page = page_text(document_id, **parts)
        yield InputDocument(id=document_id, page=page, keywords=row.get("keywords") or [])

"""Documents as users bring them: HTML and text files, folders of them, tables, or pages in Python."""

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

_PAGE_ENDINGS = (".html", ".htm", ".xhtml", ".txt", ".text", ".md")
_PARTS = ("url", "title", "text", "html")


class Entry(NamedTuple):
    id: str
    page: PageText
    keywords: list[str]


def read_documents(source: Source, reading: ReadOptions) -> Iterator[Entry]:
    """A row or a page without an id gets its number."""
    if isinstance(source, list | tuple) and not all(isinstance(part, Mapping) for part in source):
        for part in source:
            yield from read_documents(part, reading)
    elif isinstance(source, str | os.PathLike) and (files := _page_files(Path(source))):
        for path in files:
            yield Entry(str(path), page_text(str(path), **read_page(path, reading.encoding)), [])
    elif isinstance(source, Mapping) and all(isinstance(value, str) for value in source.values()):
        yield from _rows([source], reading)
    elif not isinstance(source, list | tuple) or source:
        yield from _rows(source, reading)


def _page_files(path: Path) -> list[Path]:
    def is_page(file: Path) -> bool:
        return file.name.lower().removesuffix(".gz").endswith(_PAGE_ENDINGS)

    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a long text that is taken for a name)
        return [file for file in sorted(path.rglob("[!.]*")) if file.is_file() and is_page(file)]
    return [path] if is_page(path) or not format_of(path) else []


def _rows(source: Any, reading: ReadOptions) -> Iterator[Entry]:
    import polars as pl

    if isinstance(source, list | tuple):
        # A page without any text would be set aside as a blank row.
        source = [{"id": str(number), **row} for number, row in enumerate(source, 1)]
        source = pl.from_dicts(source, infer_schema_length=None, strict=False)
    frame = read_frame(source, DOCUMENTS, reading, optional=DOCUMENTS.needed)
    check_names_used(reading, frame.headers)
    if not {"text", "html"} & set(frame.values.columns):
        headers = ", ".join(map(repr, frame.headers[:30]))
        raise InputError(
            f"{frame.name}: no column is text or html. The columns are {headers}. "
            "Name the right one with --column text=NAME."
        )
    for number, row in enumerate(frame.values.iter_rows(named=True), 1):
        name = row.get("id") or str(number)
        keywords = row.get("keywords") or []
        yield Entry(name, page_text(name, *(row.get(part) or "" for part in _PARTS)), keywords)

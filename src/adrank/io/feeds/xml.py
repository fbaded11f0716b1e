"""Reads the items of an RSS or Atom feed into a table, whose row numbers are their lines."""

from collections.abc import Collection
from pathlib import Path
from xml.parsers import expat

import polars as pl

from adrank.core.errors import InputError
from adrank.io.decoding import chunks_of
from adrank.io.limits import MAX_XML_DEPTH
from adrank.io.raw import ROW, RawTable

_GOOGLE = "base.google.com/ns/1.0"
_FEED_NAMESPACES = ("", "http://www.w3.org/2005/Atom", "http://purl.org/rss/1.0/")
_ITEMS = ("item", "entry")
_ATOM_NAMES = {"summary": "description", "content": "description"}


def is_xml(path: Path) -> bool:
    """A file that was fetched by a script often has no extension, so its first character decides."""
    if not path.is_file():
        return path.suffix.lower() == ".xml"
    start = next(chunks_of(path, 1_000), b"")
    return start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<")


def read_items(path: Path, names: Collection[str]) -> RawTable:
    """Returns a column for each of these elements that any item has."""
    reader = _ItemReader(names)
    try:
        for chunk in chunks_of(path):
            reader.parser.Parse(chunk)
        reader.parser.Parse(b"", True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        cause = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        line = reader.parser.CurrentLineNumber
        raise InputError(
            f"{path}, line {line}: the XML is malformed or cut short ({cause}). Fetch or export it again."
        ) from error
    if not reader.lines:
        raise InputError(f"{path}: it has no <item> and no <entry>, so it is no feed of products.")
    columns = [pl.Series(name, cells, pl.String) for name, cells in reader.columns.items() if any(cells)]
    return RawTable(str(path), pl.DataFrame([pl.Series(ROW, reader.lines, pl.UInt32), *columns]), "xml")


class _ItemReader:
    """Takes the text of an item's own children, so that the price of shipping is not the product's."""

    def __init__(self, names: Collection[str]) -> None:
        self.columns: dict[str, list[str | None]] = {name: [] for name in names}
        self.lines: list[int] = []
        self._depth = 0
        self._item_depth = 0  # 0 outside an item
        self._cells: dict[str, str] = {}
        self._google_cells: dict[str, str] = {}  # these come first
        self._text: list[str] = []
        self.parser = expat.ParserCreate(namespace_separator=" ")
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self._text.append
        self.parser.EntityDeclHandler = self._refuse_entity

    def _refuse_entity(self, *_: object) -> None:
        raise ValueError("it declares an entity, which no feed needs")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_XML_DEPTH:
            raise ValueError(f"it is nested over {MAX_XML_DEPTH} deep")
        if not self._item_depth:
            if tag.rpartition(" ")[2] in _ITEMS:
                self._item_depth = self._depth
                self.lines.append(self.parser.CurrentLineNumber)
        elif self._depth == self._item_depth + 1:
            self._text.clear()
            if attributes and attributes.get("rel", "alternate") == "alternate":
                self._text.append(attributes.get("href", ""))
        else:
            self._text.append(" ")

    def _end(self, tag: str) -> None:
        if self._item_depth and self._depth == self._item_depth + 1:
            self._keep(tag, "".join(self._text).strip())
        elif self._depth == self._item_depth:
            cells = self._cells | self._google_cells
            for name, column in self.columns.items():
                column.append(cells.get(name))
            self._cells.clear()
            self._google_cells.clear()
            self._item_depth = 0
        self._depth -= 1

    def _keep(self, tag: str, text: str) -> None:
        namespace, _, name = tag.rpartition(" ")
        is_google = namespace.endswith(_GOOGLE)
        if not (text and (is_google or namespace in _FEED_NAMESPACES)):
            return
        cells = self._google_cells if is_google else self._cells
        if name == "product_type" and name in cells:
            cells[name] += f"|{text}"
        else:
            cells.setdefault(_ATOM_NAMES.get(name, name), text)

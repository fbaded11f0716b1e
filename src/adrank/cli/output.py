"""Prints results. Users' text stays text: no markup is read, and control characters are shown escaped."""

import logging
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(value: object) -> str:
    """Escapes control characters, so that a terminal shows them and does not obey them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))


class Progress(logging.Handler):
    """Prints progress and warnings on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + inert(record.getMessage()), file=sys.stderr)


def print_json(value: Any) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.encode(value, enc_hook=lambda scalar: scalar.item()) + b"\n")


def print_json_list(name: str, pieces: Iterable[list[Any]], others: dict[str, Any]) -> None:
    """Prints an object whose first field is a list, piece by piece."""
    from msgspec.json import encode

    write = sys.stdout.buffer.write
    start = b"{" + encode(name) + b":["
    for piece in pieces:
        write(start + encode(piece)[1:-1])
        start = b","
    write(b"]," + encode(others)[1:] + b"\n")


def print_line(text: str = "") -> None:
    print(inert(text))


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Prints a table. The first `left` columns are text and align left, and the others are numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(Text(header), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    print_line()
    print_line(title)
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_result(result: dict[str, Any], in_words: str, json: bool) -> None:
    if json:
        print_json(result)
    else:
        print_line(in_words)


def print_change(result: dict[str, Any], what: str, is_live: bool, json: bool) -> None:
    """Says what a server serves now, or will once it is started."""
    in_words = f"Serving {what}." if is_live else f"The next start will serve {what}."
    print_result(result | {"live": is_live}, in_words, json)

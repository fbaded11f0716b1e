"""Reads CSV and other delimited text, with the delimiter and the header row detected."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from adrank.core.errors import InputError
from adrank.io import limits
from adrank.io.raw import HEADER_WITHIN_ROWS, HeaderScore, RawTable, filled_rows, header_row, with_header

# This bounds the search for the start of a row that a block ends inside.
_MAX_ROW_CHARACTERS = 100_000
# The time that clevercsv takes grows with the square of a cell's length.
_MAX_DETECTED_CHARACTERS = 10_000


def _records(text: str, delimiter: str, strict: bool) -> Any:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _top_rows(text: str, delimiter: str) -> list[list[str]]:
    """Returns the rows among which the header is looked for."""
    return list(islice(_records(text, delimiter, strict=False), HEADER_WITHIN_ROWS))


def _delimiter_of(sample: str, score: HeaderScore) -> str:
    """Picks the delimiter that makes the best header, as rows of text or lists are full of the others."""
    scores = {delimiter: max(map(score, _top_rows(sample, delimiter)), default=0) for delimiter in ",;\t|"}
    best_score = max(scores.values())
    best = [delimiter for delimiter in scores if scores[delimiter] == best_score]
    if len(best) == 1:
        return best[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample[:_MAX_DETECTED_CHARACTERS], delimiters=best)
    return (dialect and dialect.delimiter) or best[0]


def read_csv(blocks: Iterator[tuple[str, str]], place: str, score: HeaderScore) -> Iterator[RawTable]:
    """Yields a table for each block of text. `place` names the file in messages."""
    header: list[str] = []
    for text, encoding in _whole_records(blocks):
        if not header:
            sample = "".join(islice(_lines(text), 2 * HEADER_WITHIN_ROWS))[:100_000]
            delimiter = _delimiter_of(sample, score)
            top = _top_rows(text, delimiter)
            limits.check_columns(max(map(len, top)), place)
            header_index = header_row(top, score)
            header = top[header_index]
            if not header:
                raise InputError(f"{place}: its first {len(top)} rows are blank. Remove them.")
            title_rows = filled_rows(top[:header_index])
            body_start = _length_of_rows(text, delimiter, header_index + 1)
            first_row = header_index + 2
        nul = text.find("\0")
        if nul >= 0:
            first_line = 1 if body_start else first_row
            line = first_line + text.count("\n", 0, nul)
            raise InputError(
                f"{place}, line {line}: there is a NUL character, so the file is damaged. Export it again."
            )
        lines = text.count("\n")
        limits.check_text_cells(lines, len(header), len(text) - lines, place)
        cells = _cells(text[body_start:], delimiter, len(header), first_row, place)
        yield RawTable(
            place=place,
            frame=with_header(cells, header, first_row, place),
            format="csv",
            encoding=encoding,
            delimiter=delimiter,
            title_rows=title_rows,
            ends_in_newline=text.endswith("\n"),
            cut_row=_cut_row(text, delimiter, top[header_index:], first_row + cells.height - 1),
        )
        first_row += cells.height
        body_start = 0
        title_rows = []


def _cut_row(text: str, delimiter: str, top: list[list[str]], last_row: int) -> int | None:
    """Returns the number of the last row if it lacks cells, unless the file leaves empty ones out anyway.

    `top` has the header and the first rows below it.
    """
    tail = text[-_MAX_ROW_CHARACTERS:]
    end = len(tail.rstrip("\n"))
    start = tail.rfind("\n", 0, end) + 1
    # A row that spans lines starts where an even number of quotes is left.
    while start and tail.count('"', start) % 2:
        start = tail.rfind("\n", 0, start - 1) + 1
    cells: list[str] = next(_records(tail[start:], delimiter, strict=False), [])
    header, *rows = filter(None, top)
    width = max(number for number, name in enumerate(["-", *header]) if name.strip())
    is_ragged = any(len(row) < width for row in rows[:-1])
    if not start or is_ragged or len(cells) >= width:
        return None
    return last_row - max(len(tail) - end - 1, 0)


def _length_of_rows(text: str, delimiter: str, rows: int) -> int:
    """Counts the characters of the first rows, any of which may span several lines."""
    records = _records(text, delimiter, strict=False)
    for _ in range(rows):
        next(records)
    return sum(map(len, islice(_lines(text), records.line_num)))


def _whole_records(blocks: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Cuts blocks anew, so that one that ends inside a quoted cell hands that row on to the next."""
    text, encoding = next(blocks)
    for next_text, _ in blocks:
        end = _end_of_whole_records(text)
        yield text[:end], encoding
        text = text[end:] + next_text
    yield text, encoding


def _end_of_whole_records(text: str) -> int:
    """Returns where an unfinished last row starts, or the text's length if there is none."""

    def leaves_quote_open(start: int) -> bool:
        return text.count('"', start) % 2 == 1

    if not leaves_quote_open(0):
        return len(text)
    newline = text.rfind("\n", 0, text.rfind('"'))
    if newline <= 0:
        return len(text)
    # The row starts where an odd number of quotes is left. A stray one, as in 5" nail, does no harm.
    start = newline + 1
    while start and not leaves_quote_open(start) and start > len(text) - _MAX_ROW_CHARACTERS:
        previous_quote = max(text.rfind('"', 0, start), 0)
        start = text.rfind("\n", 0, previous_quote) + 1
    return start if start and leaves_quote_open(start) else len(text)


def _cells(body: str, delimiter: str, width: int, first_row: int, place: str) -> pl.DataFrame:
    """Parses the rows below the header. They are tidied first only if polars cannot take them as they are."""
    try:
        cells = parse_rows(body, delimiter, width) if _quotes_are_regular(body, delimiter) else None
    except pl.exceptions.ComputeError:
        cells = None
    if cells is None:
        cells = parse_rows(_tidied(body, delimiter, width, first_row, place), delimiter, width)
    if "'" not in body:
        return cells
    # The apostrophe that keeps a spreadsheet from running a cell is not part of the text.
    return cells.select(pl.all().str.replace(r"^'('*[=+\-@])", "$1"))


def parse_rows(body: str, delimiter: str, width: int) -> pl.DataFrame:
    """Parses rows without a header into `width` columns of text, named "0", "1" and so on."""
    schema = {str(number): pl.String for number in range(width)}
    # The first line fixes the width, whatever the rows after it hold.
    data = f"{delimiter.join(schema)}\n{body}".encode()
    return pl.read_csv(data, separator=delimiter, schema=schema)


def _quotes_are_regular(body: str, delimiter: str) -> bool:
    """Says whether quotes only enclose cells. polars takes any, even that of `5" nail`, to open one."""
    inside = f"[^{delimiter}\n]"
    return '"' not in re.sub(f'"(?<!{inside}")[^"]*+(?:""[^"]*+)*+"(?!{inside})', "", body)


def _with_leading_quotes_kept(body: str, delimiter: str) -> str:
    """Encloses each cell that only begins with a quoted word, as `"Nordic" wall lamp` does."""
    inside = f"[^{delimiter}\n]"
    plain = f'[^"{delimiter}\n]*+'
    enclosed = f'"[^"]*+(?:""[^"]*+)*+" *+(?!{inside})'
    paired_quotes = f'(?:"{plain}"{plain})++(?!{inside})'

    def enclose(cell: re.Match[str]) -> str:
        return '"' + cell[1].replace('"', '""') + '"' if cell[1] else cell[0]

    return re.sub(f"(?<!{inside}) *+(?:{enclosed}|({paired_quotes}))", enclose, body)


def _tidied(body: str, delimiter: str, width: int, first_row: int, place: str) -> str:
    """Rewrites the rows with regular quotes and no empty cells past the header's."""
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    body = _with_leading_quotes_kept(body, delimiter)
    body = re.sub(f'" +(?=[{delimiter}\n])', '"', body)
    row = first_row
    try:
        for cells in _records(body, delimiter, strict=True):
            if any(map(str.strip, cells[width:])):
                raise csv.Error(f"{len(cells)} cells under a header of {width}")
            writer.writerow(cells[:width])
            row += 1
    except csv.Error as error:
        raise InputError(
            f"{place}, row {row}: {error}. Put quotes around a cell that holds {delimiter!r} or a quote, "
            "and double the quotes inside it."
        ) from error
    return out.getvalue()

"""CSV and its kin."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from adrank.core.errors import InputError
from adrank.io.raw import HEADER_WITHIN_ROWS, HeaderScore, RawTable, filled_rows, header_row, named


def _records(text: str, delimiter: str, strict: bool) -> Any:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _delimiter_of(sample: str, score: HeaderScore) -> str:
    """The one that makes the best header, since rows of text or of lists are full of the others."""
    fits = {
        delimiter: max(
            map(score, islice(_records(sample, delimiter, strict=False), HEADER_WITHIN_ROWS)), default=0
        )
        for delimiter in ",;\t|"
    }
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) == 1:
        return best[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=best)
    return (dialect and dialect.delimiter) or best[0]


def read_csv(blocks: Iterator[tuple[str, str]], place: str, score: HeaderScore) -> Iterator[RawTable]:
    header: list[str] = []
    for text, encoding in _whole_records(blocks):
        if not header:
            delimiter = _delimiter_of("".join(islice(_lines(text), 2 * HEADER_WITHIN_ROWS))[:100_000], score)
            top = list(islice(_records(text, delimiter, strict=False), HEADER_WITHIN_ROWS))
            above, records = header_row(top, score), _records(text, delimiter, strict=False)
            header, titles = list(islice(records, above + 1))[-1], filled_rows(top[:above])
            start = sum(map(len, islice(_lines(text), records.line_num)))
        if (nul := text.find("\0")) >= 0:
            line = text.count("\n", 0, nul) + (1 if start else above + 2)
            raise InputError(
                f"{place}, line {line}: there is a NUL character, so the file is damaged. Export it again."
            )
        cells = _cells(text[start:], delimiter, len(header), above + 2, place)
        yield RawTable(place, named(cells, header, above, place), "csv", encoding, delimiter, titles)
        above, start, titles = above + cells.height, 0, []


def _whole_records(blocks: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Blocks that end inside a quoted cell hand its row on to the next."""
    text, encoding = next(blocks)
    for following, _ in blocks:
        cut = len(text)
        if text.count('"') % 2 and (opened := text.rfind("\n", 0, text.rfind('"'))) > 0:
            cut = opened + 1
            # The row starts where an odd number of quotes is left. A stray one, as in 5" nail, does no harm.
            while cut and text.count('"', cut) % 2 == 0 and cut > len(text) - 100_000:
                cut = text.rfind("\n", 0, max(text.rfind('"', 0, cut), 0)) + 1
            cut = cut if cut and text.count('"', cut) % 2 else len(text)
        yield text[:cut], encoding
        text = text[cut:] + following
    yield text, encoding


def _cells(body: str, delimiter: str, width: int, first_row: int, place: str) -> pl.DataFrame:
    schema = {str(number): pl.String for number in range(width)}

    def parse(body: str) -> pl.DataFrame:
        # The first line fixes the width, whatever the rows after it hold.
        data = f"{delimiter.join(schema)}\n{body}".encode()
        return pl.read_csv(data, separator=delimiter, schema=schema)

    try:
        cells = parse(body) if _quotes_are_regular(body, delimiter) else None
    except pl.exceptions.ComputeError:
        cells = None
    if cells is None:
        cells = parse(_tidied(body, delimiter, width, first_row, place))
    # The apostrophe that keeps a spreadsheet from running a cell is not part of the text.
    return cells.select(pl.all().str.replace(r"^'('*[=+\-@])", "$1")) if "'" in body else cells


def _quotes_are_regular(body: str, delimiter: str) -> bool:
    """polars takes any quote, even that of `5" nail`, to open a field."""
    inside = f"[^{delimiter}\n]"
    return '"' not in re.sub(f'"(?<!{inside}")[^"]*+(?:""[^"]*+)*+"(?!{inside})', "", body)


def _tidied(body: str, delimiter: str, width: int, first_row: int, place: str) -> str:
    """The same rows with regular quotes and no empty cells past the header's."""
    out = io.StringIO()
    writer, row = csv.writer(out, delimiter=delimiter, lineterminator="\n"), first_row
    try:
        for cells in _records(re.sub(f'" +(?=[{delimiter}\n])', '"', body), delimiter, strict=True):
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

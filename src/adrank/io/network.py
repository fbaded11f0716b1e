"""A social graph and its users' actions, read in pieces, with ids as numbers."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from adrank.core.errors import InputError
from adrank.core.keys import KeyIndex
from adrank.core.progress import say
from adrank.core.ragged import INDEX
from adrank.io.decoding import text_blocks
from adrank.io.files import PIECE_ROWS, Source, format_of, raw_pieces, single_sources
from adrank.io.frames import Frame, header_score, understand
from adrank.io.raw import ROW, RawTable
from adrank.io.schema import ACTIONS, GRAPH, ReadOptions, Schema, candidates_for

_COMMENT = re.compile(r"(?m)^[ \t]*[#%].*")


class Numbering:
    """Numbers ids as they are met."""

    def __init__(self) -> None:
        self.index, self._names = KeyIndex.empty(), [pl.Series(dtype=pl.String)]

    def of(self, ids: pl.Series) -> np.ndarray:
        known = len(self.index)
        self.index, numbers = self.index.extended(ids.hash().to_numpy(writable=True))
        new = np.flatnonzero(numbers >= known)
        self._names.append(ids[new[np.unique(numbers[new], return_index=True)[1]]])
        return numbers.astype(INDEX)

    def in_order(self) -> tuple[pl.Series, np.ndarray]:
        """The ids sorted, and each number's place among them, so that the order of rows means nothing."""
        names = pl.concat(self._names)
        return names.sort(), (names.rank("ordinal") - 1).to_numpy().astype(INDEX)


class Edges(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    probability: np.ndarray  # float32; empty where none is given


class Acts(NamedTuple):
    user: np.ndarray
    action: np.ndarray
    time: np.ndarray


def _frames(
    tables: Iterator[RawTable], schema: Schema, reading: ReadOptions, headers: list[str], *optional: str
) -> Iterator[Frame]:
    for table in tables:
        frame = understand([table], schema, reading, optional)
        headers += frame.headers
        yield frame


def read_edges(source: Source, reading: ReadOptions, users: Numbering, headers: list[str]) -> list[Edges]:
    """`headers` gets the files' headers."""
    parts = []
    for frame in _frames(_edge_tables(source, reading), GRAPH, reading, headers):
        values = frame.values
        given = values["probability"] if "probability" in values else pl.Series(dtype=pl.Float32)
        if 0 < given.null_count() < len(given):
            raise InputError(
                f"{frame.place(given.is_null().arg_max() or 0)}: the probability is empty. Fill it."
            )
        parts.append(
            Edges(
                users.of(values["source"]),
                users.of(values["target"]),
                given.drop_nulls().cast(pl.Float32).to_numpy(writable=True),
            )
        )
        if bool(len(parts[-1].probability)) != bool(len(parts[0].probability)):
            raise InputError(
                f"{frame.name}: only some edges have a probability. Give all one, or --ignore it."
            )
    if not parts:
        raise InputError("The graph has no edges. Give a table of source and target.")
    return parts


def read_acts(
    source: Source, reading: ReadOptions, users: Numbering, actions: Numbering, headers: list[str]
) -> Acts:
    """In a click log, the action is a known user's click on an ad."""
    parts, tables = (
        [],
        raw_pieces(source, "actions", partial(header_score, [ACTIONS], reading), reading.encoding),
    )
    for frame in _frames(tables, ACTIONS, reading, headers, "user_id"):
        values = frame.values
        if "user_id" not in values:
            raise InputError(f"{frame.name}: no column is user_id. Name it with --column user_id=NAME.")
        if "click" in values:
            values = values.filter(pl.col("click") > 0).drop_nulls("user_id")
        elif values["user_id"].null_count():
            raise InputError(
                f"{frame.place(values['user_id'].is_null().arg_max() or 0)}: user_id is empty. Fill it."
            )
        parts.append(
            Acts(users.of(values["user_id"]), actions.of(values["action_id"]), values["time"].to_numpy())
        )
    if not sum(len(part.user) for part in parts):
        raise InputError("There are no actions, or in a click log no clicks by a known user. Check the file.")
    return Acts(*map(np.concatenate, zip(*parts, strict=True)))


def _edge_tables(source: Source, reading: ReadOptions) -> Iterator[RawTable]:
    score = partial(header_score, [GRAPH], reading)
    for one in single_sources(source):
        is_list = isinstance(one, Path) and format_of(one) in ("csv", None) and _is_edge_list(one, reading)
        yield from _edge_list(one, reading) if is_list else raw_pieces(one, "graph", score, reading.encoding)


def _cells(line: str) -> list[str]:
    return re.split(r"\s*[,;\t|]\s*" if re.search(r"[,;|]|\S\t", line) else r"\s+", line.strip())


def _is_header(line: str, reading: ReadOptions) -> bool:
    return {"source", "target"} <= candidates_for(GRAPH, _cells(line), reading).keys()


def _is_edge_list(path: Path, reading: ReadOptions) -> bool:
    """Rows of two ids with no header, or with spaces between. A first row of new words may be a header."""
    text = next(text_blocks(path, reading.encoding, 100_000), ("", ""))[0]
    lines = [line for line in _COMMENT.sub("", text).split("\n") if line.strip()]
    if not lines or any(_is_header(line, reading) for line in lines[:50]):
        return bool(lines) and _is_header(lines[0], reading) and not re.search(r"[,;|\t]", lines[0])
    first, later = _cells(lines[0])[:2], {cell for line in lines[1:] for cell in _cells(line)}
    has_digits = all(re.search(r"\d", cell) for cell in first)
    looks_alike = all(cell.isdigit() for cell in first) or (has_digits and not any(map(str.isdigit, later)))
    return len(first) == 2 and (looks_alike or bool(later.intersection(first)) or bool(_COMMENT.match(text)))


def _edge_list(path: Path, reading: ReadOptions) -> Iterator[RawTable]:
    """As SNAP publishes them. A third column counts only if it holds probabilities."""
    first_row, names, separator = 1, list[str](), " "
    for text, encoding in text_blocks(path, reading.encoding, 16 * PIECE_ROWS):
        text = _COMMENT.sub("", text) if "#" in text or "%" in text else text
        text = re.sub(r"(?m)[ \t,;|]+$", "", text) if any(f"{mark}\n" in text for mark in " \t,;|") else text
        if not names:
            line = next(line for line in text.split("\n", 10_000) if line.strip())
            separator, cells = next((mark for mark in ",;|\t" if mark in line.strip()), " "), _cells(line)
            if _is_header(line, reading):
                names, text = cells, text.replace(line, "", 1)
            else:
                names = [reading.columns.get(name, name) for name in ("source", "target")]
                names += [f"column {number}" for number in range(3, len(cells) + 1)]
        if separator in " \t" and any(
            odd in text for odd in ("  ", " \n", "\n ", "\t" if separator == " " else " ")
        ):
            text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)
            text = (
                re.sub(r"[ \t]+", separator, text)
                if separator == " " or not re.search(r"\S \S.*\t|\t.*\S \S", text)
                else text
            )
        try:
            schema = {str(number): pl.String for number in range(len(names))}
            frame = pl.read_csv(
                f"{separator.join(schema)}\n{text}".encode(), separator=separator, schema=schema
            )
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{path}: not every row has {len(names)} cells, as the first one does. Correct it."
            ) from error
        if "column 3" in names:
            third = frame["2"].drop_nulls().cast(pl.Float64, strict=False)
            if first_row == 1 and third.is_between(0, 1).all(ignore_nulls=False) and (third % 1 > 0).any():
                say("%s has no header. Its third column is taken as the probability.", path)
                names[2] = "probability"
        frame.columns = names
        yield RawTable(str(path), frame.with_row_index(ROW, first_row), "csv", encoding, ",")
        first_row += frame.height

"""Reads a social graph and its users' actions in pieces, and turns their ids into numbers."""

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
from adrank.io.delimited import parse_rows
from adrank.io.files import PIECE_ROWS, Source, format_of, raw_pieces, single_sources
from adrank.io.frames import Frame, header_score, understand
from adrank.io.raw import ROW, RawTable
from adrank.io.schema import ACTIONS, GRAPH, ReadOptions, Schema, candidates_for

_COMMENT = re.compile(r"(?m)^[ \t]*[#%].*")


class Numbering:
    """Numbers ids as they are met."""

    def __init__(self) -> None:
        self.index = KeyIndex.empty()
        self._ids = [pl.Series(dtype=pl.String)]

    def encode(self, ids: pl.Series) -> np.ndarray:
        """Returns each id's number. An id not met before gets the next free one."""
        known_count = len(self.index)
        self.index, numbers = self.index.extended(ids.hash().to_numpy(writable=True))
        new_rows = np.flatnonzero(numbers >= known_count)
        _, first_occurrences = np.unique(numbers[new_rows], return_index=True)
        self._ids.append(ids[new_rows[first_occurrences]])
        return numbers.astype(INDEX)

    def in_order(self) -> tuple[pl.Series, np.ndarray]:
        """Returns the sorted ids and each number's rank among them, so that row order means nothing."""
        ids = pl.concat(self._ids)
        ranks = ids.rank("ordinal") - 1
        return ids.sort(), ranks.to_numpy().astype(INDEX)


class Edges(NamedTuple):
    """Lists who can influence whom, with one entry for each edge."""

    source: np.ndarray
    target: np.ndarray
    probability: np.ndarray  # float32; empty where none is given


class ActionLog(NamedTuple):
    """Lists who did what and when, with one entry for each time that a user acted."""

    user: np.ndarray
    action: np.ndarray
    time: np.ndarray


def _frames(
    tables: Iterator[RawTable], schema: Schema, reading: ReadOptions, headers: list[str], *optional: str
) -> Iterator[Frame]:
    """Parses each table, and adds its headers to `headers`."""
    for table in tables:
        frame = understand([table], schema, reading, optional)
        headers += frame.headers
        yield frame


def read_edges(source: Source, reading: ReadOptions, users: Numbering, headers: list[str]) -> list[Edges]:
    """Reads a graph's edges in pieces, and adds the files' headers to `headers`."""
    parts: list[Edges] = []
    for frame in _frames(_edge_tables(source, reading), GRAPH, reading, headers):
        values = frame.values
        probability = values.get_column("probability", default=pl.Series(dtype=pl.Float32))
        if 0 < probability.null_count() < len(probability):
            raise InputError(
                f"{_first_empty_place(frame, 'probability')}: the probability is empty. Fill it."
            )
        edges = Edges(
            source=users.encode(values["source"]),
            target=users.encode(values["target"]),
            probability=probability.drop_nulls().cast(pl.Float32).to_numpy(writable=True),
        )
        if parts and bool(len(edges.probability)) != bool(len(parts[0].probability)):
            raise InputError(
                f"{frame.name}: only some edges have a probability. Give all one, or --ignore it."
            )
        parts.append(edges)
    if not parts:
        raise InputError("The graph has no edges. Give a table of source and target.")
    return parts


def read_acts(
    source: Source, reading: ReadOptions, users: Numbering, actions: Numbering, headers: list[str]
) -> ActionLog:
    """Reads users' actions. In a click log, an action is a known user's click on an ad."""
    tables = raw_pieces(source, "actions", partial(header_score, [ACTIONS], reading), reading.encoding)
    parts = []
    for frame in _frames(tables, ACTIONS, reading, headers, "user_id"):
        values = frame.values
        if "user_id" not in values:
            raise InputError(f"{frame.name}: no column is user_id. Name it with --column user_id=NAME.")
        if "click" in values:
            values = values.filter(pl.col("click") > 0).drop_nulls("user_id")
        elif values["user_id"].null_count():
            raise InputError(f"{_first_empty_place(frame, 'user_id')}: user_id is empty. Fill it.")
        part = ActionLog(
            user=users.encode(values["user_id"]),
            action=actions.encode(values["action_id"]),
            time=values["time"].to_numpy(),
        )
        parts.append(part)
    if not any(len(part.user) for part in parts):
        raise InputError("There are no actions, or in a click log no clicks by a known user. Check the file.")
    return ActionLog(
        user=np.concatenate([part.user for part in parts]),
        action=np.concatenate([part.action for part in parts]),
        time=np.concatenate([part.time for part in parts]),
    )


def _first_empty_place(frame: Frame, column: str) -> str:
    return frame.place(frame.values[column].is_null().arg_max() or 0)


def _edge_tables(source: Source, reading: ReadOptions) -> Iterator[RawTable]:
    score = partial(header_score, [GRAPH], reading)
    for single_source in single_sources(source):
        is_text = isinstance(single_source, Path) and format_of(single_source) in ("csv", None)
        if is_text and _is_edge_list(single_source, reading):
            yield from _read_edge_list(single_source, reading)
        else:
            yield from raw_pieces(single_source, "graph", score, reading.encoding)


def _cells(line: str) -> list[str]:
    has_delimiter = re.search(r"[,;|]|\S\t", line)
    return re.split(r"\s*[,;\t|]\s*" if has_delimiter else r"\s+", line.strip())


def _is_header(line: str, reading: ReadOptions) -> bool:
    return {"source", "target"} <= candidates_for(GRAPH, _cells(line), reading).keys()


def _is_edge_list(path: Path, reading: ReadOptions) -> bool:
    """Says whether a file is rows of two ids that have no header, or that have spaces between them."""
    text, _ = next(text_blocks(path, reading.encoding, 100_000), ("", ""))
    lines = [line for line in _COMMENT.sub("", text).split("\n") if line.strip()]
    if not lines:
        return False
    if any(_is_header(line, reading) for line in lines[:50]):
        return _is_header(lines[0], reading) and not re.search(r"[,;|\t]", lines[0])
    first_cells = _cells(lines[0])[:2]
    if len(first_cells) != 2:
        return False
    # A first row of new words may be a header, so something must show that it holds ids.
    later_cells = {cell for line in lines[1:] for cell in _cells(line)}
    are_numbers = all(cell.isdigit() for cell in first_cells)
    have_digits = all(re.search(r"\d", cell) for cell in first_cells)
    look_like_later_ids = have_digits and not any(map(str.isdigit, later_cells))
    appear_again = not later_cells.isdisjoint(first_cells)
    return are_numbers or look_like_later_ids or appear_again or bool(_COMMENT.match(text))


def _read_edge_list(path: Path, reading: ReadOptions) -> Iterator[RawTable]:
    """Reads an edge list as SNAP publishes them. A third column counts only if it holds probabilities."""
    first_row = 1
    names: list[str] = []
    separator = " "
    for text, encoding in text_blocks(path, reading.encoding, 16 * PIECE_ROWS):
        text = _without_comments_and_trailing_separators(text)
        if not names:
            first_line = next(line for line in text.split("\n", 10_000) if line.strip())
            separator = next((mark for mark in ",;|\t" if mark in first_line.strip()), " ")
            cells = _cells(first_line)
            if _is_header(first_line, reading):
                names = cells
                text = text.replace(first_line, "", 1)
            else:
                names = [reading.columns.get(name, name) for name in ("source", "target")]
                names += [f"column {number}" for number in range(3, len(cells) + 1)]
        if separator in " \t":
            text = _with_regular_spacing(text, separator)
        try:
            frame = parse_rows(text, separator, len(names))
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{path}: not every row has {len(names)} cells, as the first one does. Correct it."
            ) from error
        if first_row == 1 and "column 3" in names and _holds_probabilities(frame.to_series(2)):
            say("%s has no header. Its third column is taken as the probability.", path)
            names[2] = "probability"
        frame.columns = names
        yield RawTable(
            place=str(path),
            frame=frame.with_row_index(ROW, first_row),
            format="csv",
            encoding=encoding,
            delimiter=",",
        )
        first_row += frame.height


def _without_comments_and_trailing_separators(text: str) -> str:
    # A plain search is much faster than a substitution, which most blocks do not need.
    if "#" in text or "%" in text:
        text = _COMMENT.sub("", text)
    if any(f"{mark}\n" in text for mark in " \t,;|"):
        text = re.sub(r"(?m)[ \t,;|]+$", "", text)
    return text


def _with_regular_spacing(text: str, separator: str) -> str:
    """Leaves one separator, which is a space or a tab, between cells and none around a line."""
    other_separator = "\t" if separator == " " else " "
    if not any(irregular in text for irregular in ("  ", " \n", "\n ", other_separator)):
        return text
    text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)
    ids_have_spaces = separator == "\t" and re.search(r"\S \S.*\t|\t.*\S \S", text)
    return text if ids_have_spaces else re.sub(r"[ \t]+", separator, text)


def _holds_probabilities(column: pl.Series) -> bool:
    numbers = column.drop_nulls().cast(pl.Float64, strict=False)
    return bool(numbers.is_between(0, 1).all(ignore_nulls=False) and (numbers % 1 > 0).any())

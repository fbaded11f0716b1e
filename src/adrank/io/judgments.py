"""Reads graded pairs of queries and ads."""

from typing import NamedTuple

import numpy as np
import polars as pl

from adrank.core.errors import InputError
from adrank.io.files import Source
from adrank.io.frames import read_frame
from adrank.io.schema import JUDGMENTS, ReadOptions


class JudgedQuery(NamedTuple):
    query: str
    ad_ids: list[str]
    is_relevant: np.ndarray


class Judgments(NamedTuple):
    queries: list[JudgedQuery]  # in order of their text
    relevant_from: float
    name: str  # of the file
    headers: list[str]


def read_judgments(source: Source, reading: ReadOptions, relevant_from: float | None) -> Judgments:
    """A pair is relevant if its mean grade is `relevant_from` or more, by default the middle grade."""
    frame = read_frame(source, JUDGMENTS, reading)
    # Spacing, letter case and the encoding of accents do not make another query.
    query = (
        pl.col("query")
        .str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(r"\s+", " ")
        .str.strip_chars()
    )
    pairs = (
        frame.values.with_columns(query).group_by("query", "ad_id").agg(pl.col("grade").mean()).drop_nulls()
    )
    grades = pairs["grade"].to_numpy()
    if relevant_from is None:
        relevant_from = float(grades.min(initial=np.inf) + grades.max(initial=-np.inf)) / 2
    if not (grades >= relevant_from).any():
        raise InputError(
            f"{frame.name}: no grade is {relevant_from:g} or more. Give a lower --relevant-from."
        )
    by_query = pairs.sort("query", "ad_id").group_by("query", maintain_order=True)
    rows = by_query.agg("ad_id", pl.col("grade") >= relevant_from).iter_rows()
    queries = [JudgedQuery(query, ad_ids, np.array(is_relevant)) for query, ad_ids, is_relevant in rows]
    return Judgments(queries, relevant_from, frame.name, frame.headers)

"""Applies a `Match type` column, with which ad platforms mark keywords as exact, phrase or negative.

adrank marks them in the keyword itself: `[exact]`, `"phrase"` and broad. A negative row is no ad. Its keyword
becomes a negative keyword of the ads in its ad group or campaign.
"""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from adrank.core.errors import InputError
from adrank.io.cells import Cells
from adrank.io.raw import RawTable
from adrank.io.statuses import is_paused

MAX_APPLIED_NEGATIVES = 20_000_000
# These are the plain names that the column goes by, with the most specific first.
_NAMES = ("search_keyword_match_type", "keyword_match_type", "match_type", "matchtype", "criterion_type")
_KNOWN = r"exact|phrase|broad|negative|^-$"
_MARKED = r"""^-|^\[.*\]$|^["“„].*["”“]$"""
_PARENT_COLUMNS = ["advertiser_id", "account_id", "campaign_id", "ad_group_id"]


class MatchedRows(NamedTuple):
    """Holds a table whose match types were applied."""

    table: RawTable  # with its keywords marked
    is_negative: pl.Series  # by row
    negatives: pl.DataFrame  # keywords, and the ids of what they apply to


def apply_match_types(
    table: RawTable, headers: dict[str, str], is_data: pl.Series, is_report: bool
) -> MatchedRows | None:
    """Marks a table's keywords and finds its negative rows. Returns None if it has no match types."""
    header = next((headers[name] for name in _NAMES if name in headers), None)
    if header is None:
        return None
    cells = Cells(table, header)
    match_types = cells.as_text().str.to_lowercase().fill_null("-")
    is_negative = match_types.str.contains("negative") & is_data
    if "keywords" not in headers:
        return MatchedRows(table=table, is_negative=is_negative, negatives=pl.DataFrame())
    keyword_cells = Cells(table, headers["keywords"])
    keywords = keyword_cells.as_list()
    marked = _marked(keywords, match_types)
    negatives = _negatives(table, headers, marked, match_types).filter(is_negative)
    if is_report:
        # A report that marks its keywords, as Google's does, gives the match type of the search term.
        marks_keywords = keywords.filter(~is_negative).explode().str.contains(_MARKED).any()
        is_changed = marked.ne_missing(keywords) & (not marks_keywords)
        marked = marked.list.join("|").zip_with(is_changed, keyword_cells.as_text())
    else:
        is_unknown = ~match_types.str.contains(_KNOWN) & keywords.is_not_null() & is_data
        remedy = "Write Exact, Phrase or Broad, with Negative before it if need be, or pass --ignore for it."
        cells.refuse(is_unknown, "is not a match type", remedy)
    frame = table.frame.with_columns(marked.alias(headers["keywords"]))
    return MatchedRows(table=replace(table, frame=frame), is_negative=is_negative, negatives=negatives)


def _marked(keywords: pl.Series, match_types: pl.Series) -> pl.Series:
    """Puts brackets or quotes around the keywords that have no mark of their own."""
    keyword = pl.element()
    for match_type, opening, closing in (("exact", "[", "]"), ("phrase", '"', '"')):
        enclosed = pl.when(keyword.str.contains(_MARKED)).then(keyword).otherwise(opening + keyword + closing)
        keywords = keywords.list.eval(enclosed).zip_with(match_types.str.contains(match_type), keywords)
    return keywords


def _negatives(
    table: RawTable, headers: dict[str, str], keywords: pl.Series, match_types: pl.Series
) -> pl.DataFrame:
    """Returns each row's keywords with the ids that an ad must share for them to apply to it."""
    rows = keywords.to_frame("keywords")
    for name in [*_PARENT_COLUMNS, "ad_id"]:
        ids = Cells(table, headers[name]).as_id() if name in headers else pl.lit(None, pl.String)
        rows = rows.with_columns(ids.alias(name))
    is_campaign_wide = pl.lit(match_types.str.contains("campaign")) & pl.col("campaign_id").is_not_null()
    has_parent = pl.col("campaign_id").is_not_null() | pl.col("ad_group_id").is_not_null()
    rows = rows.with_columns(
        pl.when(~is_campaign_wide).then("ad_group_id"), pl.when(~has_parent).then("ad_id")
    )
    is_in_force = has_parent | pl.col("ad_id").is_not_null()
    if "status" in headers:
        statuses = Cells(table, headers["status"]).as_text()
        paused = [status for status in statuses.unique() if is_paused(status)]
        is_in_force &= pl.lit(~statuses.is_in(paused).fill_null(False))
    return rows.with_columns(pl.when(is_in_force).then("keywords"))


def with_negatives(ads: pl.DataFrame, negatives: pl.DataFrame, place: str) -> pl.DataFrame:
    """Adds the keywords of negative rows to the `negative_keywords` of the ads that they apply to."""
    if negatives.is_empty():
        return ads
    id_columns = [name for name in negatives.columns if name in ads and name != "keywords"]
    negatives = negatives.explode("keywords").drop_nulls("keywords")
    lists = [ads["negative_keywords"]] if "negative_keywords" in ads else []
    applied = 0
    # Rows that fill the same ids, such as those of a campaign and no ad group, are joined together.
    levels = negatives.with_columns(level=pl.struct(pl.col(id_columns).is_not_null()))
    for rows in levels.partition_by("level"):
        keys = [name for name in id_columns if rows[name].count()]
        by_parent = rows.group_by(keys).agg("keywords", pl.len().cast(pl.Int64))
        applied += int(ads.select(keys).join(by_parent.drop("keywords"), on=keys)["len"].sum())
        if applied > MAX_APPLIED_NEGATIVES:
            raise InputError(
                f"{place}: its negative rows give its ads over {MAX_APPLIED_NEGATIVES:,} negative keywords "
                "in all. Remove some."
            )
        lists.append(ads.select(keys).join(by_parent, on=keys, how="left", maintain_order="left")["keywords"])
    if not applied:
        return ads
    merged = pl.concat_list(pl.lit(keywords).fill_null([]) for keywords in lists).list.unique(
        maintain_order=True
    )
    return ads.with_columns(negative_keywords=pl.when(merged.list.len() > 0).then(merged))

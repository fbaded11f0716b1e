"""Checks tables, with one named check for each rule. Each reports the count and the first offender.

Rules about a single cell (a click of `maybe`, a mixed time format) are checked where cells are parsed.
"""

import polars as pl

from adrank.core.errors import InputError
from adrank.io.frames import FILE, Frame
from adrank.io.raw import ROW
from adrank.io.schema import CAMPAIGN_KINDS, plain_name
from adrank.io.statuses import REVIEWS, is_active
from adrank.io.stock import can_be_sold

MAX_POSITION = 1_000_000
_RENAME = "If the column is something else, rename it or pass --ignore for it."
_STATUS_REMEDY = f"Write active or paused. {_RENAME}"


def _first_offender(frame: Frame, wrong: pl.Expr, problem: str) -> str | None:
    """Describes the first row for which `wrong` is true, or returns None if there is none.

    `problem` is a template in which a column's name in braces stands for that row's value.
    """
    rows = frame.values.select(wrong).to_series().arg_true()
    if rows.is_empty():
        return None
    first = rows[0]
    description = problem.format(**frame.values.row(first, named=True))
    return f"{frame.place(first)}: {description} ({_row_count(len(rows))} in all)."


def _row_count(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows:,} rows"


def _refuse(frame: Frame, wrong: pl.Expr, problem: str, remedy: str) -> None:
    """Raises an error if `wrong` is true for any row."""
    message = _first_offender(frame, wrong, problem)
    if message:
        raise InputError(f"{message} {remedy}")


def click_is_zero_or_one(log: Frame) -> None:
    if "click" in log.values:
        uncounted = pl.col("impressions").is_null() if "impressions" in log.values else pl.lit(True)
        remedy = "If rows count several impressions, name that column with --column impressions=NAME."
        _refuse(log, (pl.col("click") > 1) & uncounted, "a click of {click} is not 0 or 1", remedy)


def counted_rows_have_impressions(log: Frame) -> None:
    if "impressions" in log.values:
        file_has_impressions = pl.col("impressions").is_not_null().any().over(FILE)
        is_empty = pl.col("impressions").is_null() & file_has_impressions
        _refuse(log, is_empty, "impressions is empty", "Fill it, with 0 if none.")


def position_is_in_range(log: Frame) -> None:
    for name in {"position", "depth"} & set(log.values.columns):
        remedy = "If the column is something else, leave it out with --ignore."
        _refuse(log, pl.col(name) > MAX_POSITION, f"{name} {{{name}}} is above {MAX_POSITION:,}", remedy)


def ad_is_once_in_a_request(log: Frame, request: pl.Series, ad: pl.Series) -> None:
    pair = request.cast(pl.Int64) * 2**32 + ad.cast(pl.Int64)
    if pair.n_unique() < len(pair):
        is_repeat = ~pair.is_first_distinct()
        remedy = "Remove the repeat, or give each request an id of its own."
        _refuse(log, pl.lit(is_repeat), "ad {ad_id!r} is twice in request {request_id!r}", remedy)


def request_has_one(log: Frame, column: str, disagrees: pl.Series) -> None:
    """Checks that the rows of a request agree on a column, such as the query."""
    problem = f"request {{request_id!r}} has more than one {column}, here {{{column}!r}}"
    _refuse(log, pl.lit(disagrees), problem, "Give each request an id of its own.")


def request_has_a_time(log: Frame, lacks: pl.Series) -> None:
    problem = "the time is empty, but other requests have one"
    _refuse(log, pl.lit(lacks), problem, "Fill it, or pass --ignore for it.")


def log_has_clicks_and_skips(log: Frame, clicks: float, impressions: float) -> None:
    rows = f"{log.rows:,} rows"
    if clicks == 0:
        raise InputError(
            f"{log.name}: there are no clicks in its {rows}, so there is nothing to learn. "
            "Check the click column, or give a file of clicks with --clicks."
        )
    if clicks >= impressions:
        raise InputError(
            f"{log.name}: all of its {rows} are clicks, so there is nothing to learn. "
            "Give the log of impressions, and this file with --clicks."
        )


def named_features_are_there(log: Frame, names: list[str]) -> None:
    for name in names:
        column = plain_name(name)
        if column not in log.features and column not in log.values:
            cause = "is empty or nested" if column in log.left_out else "is not among its free columns"
            choices = ", ".join(log.left_out) or "none"
            raise InputError(f"{log.name}: --feature {name} {cause}. Choose from: {choices}.")


def ads_missing_from_table(ads: Frame, rows: int) -> str:
    """Returns a note, not an error, as such an ad trains on its id. `ads` has the first row of each."""
    problem = f"ad {ads.values['ad_id'][0]!r} is not in the ads table, so only its id is known"
    return f"{ads.place(0)}: {problem} ({_row_count(rows)} in all)."


def clicks_without_impression(clicks: Frame, stray: pl.Series) -> str | None:
    """Returns a note on the clicks that `stray` flags, or None if there are none."""
    problem = "the click on ad {ad_id!r} in request {request_id!r} matches no row of the log and is not used"
    return _first_offender(clicks, pl.lit(stray), problem)


def id_is_unique(table: Frame) -> None:
    """Checks that an id has only one set of values. A row that repeats another in every column passes."""
    id_column = table.schema.needed[0]
    if table.values[id_column].n_unique() < table.values.height:
        is_new_row = pl.struct(pl.exclude(FILE, ROW)).is_first_distinct()
        is_new_id = pl.col(id_column).is_first_distinct()
        problem = f"{id_column} {{{id_column}!r}} appears again with other values"
        _refuse(table, is_new_row & ~is_new_id, problem, "Keep one row for each id.")


def status_is_understood(ads: Frame) -> None:
    for name in sorted({"status", "campaign_status"}.intersection(ads.values.columns)):
        statuses = ads.values[name].drop_nulls().unique()
        unknown = [status for status in statuses if is_active(status) is None]
        _refuse(
            ads, pl.col(name).is_in(unknown), f"the {name} {{{name}!r}} is not understood", _STATUS_REMEDY
        )


def review_is_understood(ads: Frame) -> None:
    if "review" in ads.values:
        is_unknown = ~pl.col("review").str.to_lowercase().is_in(REVIEWS)
        remedy = f"Write pending, approved or rejected. {_RENAME}"
        _refuse(ads, is_unknown, "the review {review!r} is not understood", remedy)


def availability_is_understood(ads: Frame) -> None:
    if ads.features.get("availability") == "category":
        unknown = [
            word for word in ads.values["availability"].drop_nulls().unique() if can_be_sold(word) is None
        ]
        problem = "the availability {availability!r} is not understood"
        _refuse(
            ads, pl.col("availability").is_in(unknown), problem, f"Write in_stock or out_of_stock. {_RENAME}"
        )


def logged_status_is_understood(ads: pl.DataFrame, log_name: str) -> None:
    """Checks the last status that a log gave each ad, for when the log's ads are the ones to serve."""
    if "status" in ads:
        first_of_each = ads.drop_nulls("status").unique("status", keep="first", maintain_order=True)
        for ad_id, status in first_of_each.select("ad_id", "status").rows():
            if is_active(status) is None:
                raise InputError(
                    f"{log_name}: the status {status!r} of ad {ad_id!r} is not understood. {_STATUS_REMEDY}"
                )


def campaign_has_one_of_each_term(ads: Frame) -> None:
    """A campaign's id is unique within its advertiser, so two advertisers' campaigns may differ."""
    if "campaign_id" not in ads.values:
        return
    campaign = [name for name in ("advertiser_id", "campaign_id") if name in ads.values]
    for name in ("daily_budget", "total_budget", *CAMPAIGN_KINDS):
        if name in ads.values:
            first_value = pl.col(name).drop_nulls().first().over(campaign)
            differs = (pl.col(name) != first_value) & pl.col("campaign_id").is_not_null()
            problem = f"campaign {{campaign_id!r}} has a second {name}"
            _refuse(ads, differs, problem, "Give all its ads the same one.")


def parent_is_listed(taxonomy: Frame, known: list[str]) -> None:
    if "parent" in taxonomy.values:
        # Some taxonomies write 0 or -1 for a category at the top.
        unlisted = ~pl.col("parent").is_in([*known, "0", "-1"])
        problem = "the parent {parent!r} is no category"
        _refuse(taxonomy, unlisted, problem, "Add it, or leave the cell empty.")

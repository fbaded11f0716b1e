"""One named check for each rule about a table. Each gives the count and the first offender.

Rules about a single cell (a click of `maybe`, a mixed time format) are checked where cells are parsed.
"""

import polars as pl

from adrank.core.errors import InputError
from adrank.io.frames import Frame
from adrank.io.schema import is_active, plain_name

MAX_POSITION = 1_000_000


def _first_offender(frame: Frame, wrong: pl.Expr, problem: str) -> str | None:
    """`problem` may name columns in braces."""
    rows = frame.values.select(wrong).to_series().arg_true()
    if rows.is_empty():
        return None
    found = problem.format(**frame.values.row(rows[0], named=True))
    return f"{frame.place(rows[0])}: {found} ({len(rows):,} {'row' if len(rows) == 1 else 'rows'} in all)."


def _refuse(frame: Frame, wrong: pl.Expr, problem: str, remedy: str) -> None:
    if message := _first_offender(frame, wrong, problem):
        raise InputError(f"{message} {remedy}")


def click_is_zero_or_one(log: Frame) -> None:
    if "click" in log.values:
        uncounted = pl.col("impressions").is_null() if "impressions" in log.values else pl.lit(True)
        remedy = "If rows count several impressions, name that column with --column impressions=NAME."
        _refuse(log, (pl.col("click") > 1) & uncounted, "a click of {click} is not 0 or 1", remedy)


def counted_rows_have_impressions(log: Frame) -> None:
    if "impressions" in log.values:
        counted_file = pl.col("impressions").is_not_null().any().over("__file__")
        _refuse(
            log,
            pl.col("impressions").is_null() & counted_file,
            "impressions is empty",
            "Fill it, with 0 if none.",
        )


def position_is_in_range(log: Frame) -> None:
    for name in {"position", "depth"} & set(log.values.columns):
        remedy = "If the column is something else, leave it out with --ignore."
        _refuse(log, pl.col(name) > MAX_POSITION, f"{name} {{{name}}} is above {MAX_POSITION:,}", remedy)


def ad_is_once_in_a_request(log: Frame, request: pl.Series, ad: pl.Series) -> None:
    pair = request.cast(pl.Int64) * 2**32 + ad.cast(pl.Int64)
    if pair.n_unique() < len(pair):
        remedy = "Remove the repeat, or give each request an id of its own."
        _refuse(
            log, pl.lit(~pair.is_first_distinct()), "ad {ad_id!r} is twice in request {request_id!r}", remedy
        )


def request_has_one(log: Frame, column: str, disagrees: pl.Series) -> None:
    problem = f"request {{request_id!r}} has more than one {column}, here {{{column}!r}}"
    _refuse(log, pl.lit(disagrees), problem, "Give each request an id of its own.")


def request_has_a_time(log: Frame, lacks: pl.Series) -> None:
    _refuse(
        log,
        pl.lit(lacks),
        "the time is empty, but other requests have one",
        "Fill it, or pass --ignore for it.",
    )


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
        plain = plain_name(name)
        if plain not in log.features and plain not in log.values:
            cause = "is empty or nested" if plain in log.left_out else "is not among its free columns"
            raise InputError(
                f"{log.name}: --feature {name} {cause}. Choose from: {', '.join(log.left_out) or 'none'}."
            )


def ads_missing_from_table(ads: Frame, rows: int) -> str:
    """Not an error: such an ad trains on its id. `ads` has the first row of each."""
    problem = f"ad {ads.values['ad_id'][0]!r} is not in the ads table, so only its id is known"
    return f"{ads.place(0)}: {problem} ({rows:,} {'row' if rows == 1 else 'rows'} in all)."


def clicks_without_impression(clicks: Frame, stray: pl.Series) -> str | None:
    problem = "the click on ad {ad_id!r} in request {request_id!r} matches no row of the log and is not used"
    return _first_offender(clicks, pl.lit(stray), problem)


def id_is_unique(table: Frame) -> None:
    """Rows that repeat another in every column say nothing new, and pass."""
    name = table.schema.needed[0]
    if table.values[name].n_unique() < table.values.height:
        row = pl.struct(pl.exclude("__file__", "__row__"))
        repeated = row.is_first_distinct() & ~pl.col(name).is_first_distinct()
        _refuse(
            table,
            repeated,
            f"{name} {{{name}!r}} appears again with other values",
            "Keep one row for each id.",
        )


def status_is_understood(ads: Frame) -> None:
    if "status" in ads.values:
        strange = [
            status for status in ads.values["status"].drop_nulls().unique() if is_active(status) is None
        ]
        remedy = "Write active or paused. If the column is something else, leave it out with --ignore."
        _refuse(ads, pl.col("status").is_in(strange), "the status {status!r} is not understood", remedy)


def campaign_has_one_budget(ads: Frame) -> None:
    for name in ("daily_budget", "total_budget"):
        if name in ads.values and "campaign_id" in ads.values:
            differs = pl.col(name) != pl.col(name).drop_nulls().first().over("campaign_id")
            problem = f"campaign {{campaign_id!r}} has a second {name}"
            _refuse(
                ads, differs & pl.col("campaign_id").is_not_null(), problem, "Give all its ads the same one."
            )


def parent_is_listed(taxonomy: Frame, known: list[str]) -> None:
    if "parent" in taxonomy.values:
        stray = ~pl.col("parent").is_in([*known, "0", "-1"])
        _refuse(taxonomy, stray, "the parent {parent!r} is no category", "Add it, or leave the cell empty.")

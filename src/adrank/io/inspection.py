"""Says how a file is understood."""

from collections import Counter
from functools import partial
from typing import Any

import polars as pl

from adrank.core.errors import InputError
from adrank.core.money import MICROS
from adrank.io.clicklog.shards import ClickLog, is_timed
from adrank.io.clicklog.spool import Spool
from adrank.io.entities import checked_table
from adrank.io.files import Source, raw_pieces
from adrank.io.frames import Frame, header_score, read_frame
from adrank.io.raw import RawTable
from adrank.io.schema import (
    ACTIONS,
    ADS,
    DOCUMENTS,
    GRAPH,
    JUDGMENTS,
    LOG,
    PAGES,
    SCHEMAS,
    TAXONOMY,
    USERS,
    ReadOptions,
    Schema,
    candidates_for,
    check_names_used,
    is_report,
)


def inspect_each(
    sources: list[Source], reading: ReadOptions, clicks: Source | None = None
) -> list[dict[str, Any]]:
    """With `clicks` the sources are one log."""
    summaries, headers = zip(
        *(_inspect(one, reading, clicks) for one in ([sources] if clicks else sources)), strict=True
    )
    check_names_used(reading, [header for own in headers for header in own])
    return list(summaries)


def _inspect(source: Source, reading: ReadOptions, clicks: Source | None) -> tuple[dict[str, Any], list[str]]:
    first = next(
        raw_pieces(source, "given", partial(header_score, SCHEMAS, reading), reading.encoding, 10_000)
    )
    schema, notes, counts = LOG if clicks else _schema_of(first, reading), list[str](), dict[str, Any]()
    if schema is LOG:
        logs = ClickLog(
            Spool(source, reading, clicks=clicks, labelled=not clicks and _has_clicks(first, reading))
        )
        frame, notes, (counts, bids) = logs.frame, logs.notes, _log_counts(logs)
        if "click" not in frame.values:
            notes.append("No column is click. To train, name it with --column click=NAME or give --clicks.")
    else:
        frame = read_frame(source, schema, reading, optional=["text"])
        bids = frame.values.get_column("bid", default=pl.Series(dtype=pl.Int64))
        if schema in (ADS, USERS, PAGES):
            checked_table(frame)
    if bids.count():
        amounts = bids.drop_nulls().to_numpy() / MICROS
        counts["bids"] = {"min": float(amounts.min()), "max": float(amounts.max())}
    return describe(frame) | counts | {"notes": notes}, frame.headers


def describe(frame: Frame) -> dict[str, Any]:
    return {
        "file": frame.name,
        "kind": frame.schema.name,
        **{key: frame.files[0][key] for key in ("format", "encoding", "delimiter")},
        "rows": frame.rows,
        "columns": {ours: theirs for file in frame.files for ours, theirs in file["columns"].items()},
        "features": frame.features,
        "left_out": frame.left_out,
        "set_aside": sum(entry["rows"] for entry in frame.set_aside),
        "set_aside_rows": frame.set_aside,
    }


def _has_clicks(table: RawTable, reading: ReadOptions) -> bool:
    return "click" in candidates_for(LOG, table.headers, reading)


def _schema_of(table: RawTable, reading: ReadOptions) -> Schema:
    found = {schema.name: candidates_for(schema, table.headers, reading).keys() for schema in SCHEMAS}
    of_log = found["log"]
    if len(found["judgments"]) == len(JUDGMENTS.needed) and "click" not in of_log:
        return JUDGMENTS
    if {"source", "target"} <= found["graph"] and "ad_id" not in of_log:
        return GRAPH
    if set(ACTIONS.needed) <= found["actions"] and not of_log & {"ad_id", "click"}:
        return ACTIONS
    describes_ads = {"title", "description"} & found["ads"] and "ad_id" in found["ads"]
    if of_log & {"request_id", "position"} or is_report(of_log) or ("click" in of_log and not describes_ads):
        return LOG
    if "ad_id" in of_log:
        return LOG if of_log & {"user_id", "query", "page_id"} else ADS
    if "user_id" in of_log or "page_id" in of_log:
        return PAGES if "page_id" in of_log else USERS
    if found["documents"] & {"text", "html"} and (
        "keywords" in found["documents"] or "id" not in found["documents"]
    ):
        return DOCUMENTS
    if "name" in found["taxonomy"] and found["taxonomy"] & {"parent", "tier_1"}:
        return TAXONOMY
    if "ad_id" in found["ads"]:
        return PAGES if found["pages"] & {"text", "html"} else ADS
    raise InputError(
        f"{table.place}: no column is ad_id, user_id or page_id. The columns are "
        f"{', '.join(map(repr, table.headers[:30]))}. Name the id with, for example, --column ad_id=NAME."
    )


def _log_counts(logs: ClickLog) -> tuple[dict[str, Any], pl.Series]:
    """As they were written, although training caps a rate at 1. Also returns the extreme bids."""
    sums, extremes, timed = Counter[str](), [], False
    for log in logs.shards():
        values, timed = log.frame.values, is_timed(log.batch.time)
        sums.update(requests=log.batch.requests, clicked_requests=int(log.batch.clicked().sum()))
        sums.update(
            impressions=int(values["impressions"].fill_null(1).sum())
            if "impressions" in values
            else values.height
        )
        sums.update(clicks=int(values["click"].sum()) if "click" in values else 0)
        bounded = pl.selectors.by_name("time", "bid", require_all=False)
        extremes += [values.select(bounded.min()), values.select(bounded.max())]
    ends = pl.concat(extremes)
    counts = {**sums, "ads": logs.spool.variants["ad_id"].n_unique(), "split_by": "time" if timed else "hash"}
    if logs.has("time"):
        moments = (ends["time"].drop_nulls().sort()[[0, -1]] * 1e3).cast(pl.Int64).cast(pl.Datetime("ms"))
        counts["first_time"], counts["last_time"] = moments.dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    return counts, ends.get_column("bid", default=pl.Series(dtype=pl.Int64))

"""Says how a file is understood."""

from functools import partial
from typing import Any

import polars as pl

from adrank.data.entities import checked_table
from adrank.data.files import Source, read_raw
from adrank.data.frames import Frame, header_score, understand
from adrank.data.log import Log, arrange, join_clicks
from adrank.data.money import MICROS
from adrank.data.raw import RawTable
from adrank.data.schema import (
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
    Reading,
    Schema,
    candidates_for,
    check_names_used,
    is_report,
)
from adrank.runtime.errors import InputError


def inspect_each(
    sources: list[Source], reading: Reading, clicks: Source | None = None
) -> list[dict[str, Any]]:
    """With `clicks` the sources are one log."""
    summaries, headers = zip(
        *(_inspect(one, reading, clicks) for one in ([sources] if clicks else sources)), strict=True
    )
    check_names_used(reading, [header for own in headers for header in own])
    return list(summaries)


def _inspect(source: Source, reading: Reading, clicks: Source | None) -> tuple[dict[str, Any], list[str]]:
    tables = read_raw(source, "given", partial(header_score, SCHEMAS, reading), reading.encoding)
    schema = LOG if clicks else _schema_of(tables[0], reading)
    frame = understand(
        tables,
        schema,
        reading,
        optional=["text"] + ["click"] * (bool(clicks) or not _has_clicks(tables[0], reading)),
    )
    notes = join_clicks(frame, clicks, reading) if clicks else []
    summary = describe(frame)
    if schema is LOG:
        summary |= _log_counts(arrange(frame, reading))
        if "click" not in frame.values:
            notes.append("No column is click. To train, name it with --column click=NAME or give --clicks.")
    elif schema in (ADS, USERS, PAGES):
        checked_table(frame)
    if "bid" in frame.values and frame.values["bid"].count():
        bids = frame.values["bid"].drop_nulls().to_numpy() / MICROS
        summary["bids"] = {"min": float(bids.min()), "max": float(bids.max())}
    return summary | {"notes": notes}, frame.headers


def describe(frame: Frame) -> dict[str, Any]:
    return {
        "file": frame.name,
        "kind": frame.schema.name,
        **{key: frame.files[0][key] for key in ("format", "encoding", "delimiter")},
        "rows": frame.values.height,
        "columns": {ours: theirs for file in frame.files for ours, theirs in file["columns"].items()},
        "features": frame.features,
        "left_out": frame.left_out,
        "set_aside": sum(entry["rows"] for entry in frame.set_aside),
        "set_aside_rows": frame.set_aside,
    }


def _has_clicks(table: RawTable, reading: Reading) -> bool:
    return "click" in candidates_for(LOG, table.headers, reading)


def _schema_of(table: RawTable, reading: Reading) -> Schema:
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


def _log_counts(log: Log) -> dict[str, Any]:
    """Clicks and impressions as they were written, although training caps a rate at 1."""
    values = log.frame.values
    counts = {
        "requests": log.batch.requests,
        "clicked_requests": int(log.batch.clicked().sum()),
        "impressions": values["impressions"].fill_null(1).sum() if "impressions" in values else values.height,
        "clicks": values["click"].sum() if "click" in values else 0,
        "ads": values["ad_id"].n_unique(),
        "split_by": "time" if log.timed else "hash",
    }
    if "time" in values and values["time"].count():
        moments = (values["time"].drop_nulls().sort()[[0, -1]] * 1e3).cast(pl.Int64).cast(pl.Datetime("ms"))
        counts["first_time"], counts["last_time"] = moments.dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    return counts

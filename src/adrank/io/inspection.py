"""Says how a file is understood: which kind of table it is, and what its columns are taken for."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from adrank.core.errors import InputError
from adrank.core.money import MICROS
from adrank.io.clicklog.shards import ClickLog, is_timed
from adrank.io.clicklog.spool import Spool
from adrank.io.entities import checked_table
from adrank.io.feeds.reading import FEED_SCHEMAS, is_feed, read_feed
from adrank.io.feeds.shopify import SHOPIFY
from adrank.io.feeds.woocommerce import WOOCOMMERCE
from adrank.io.feeds.xml import is_xml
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

_ALL_SCHEMAS = [*SCHEMAS, *FEED_SCHEMAS]


def inspect_each(
    sources: list[Source], reading: ReadOptions, clicks: Source | None = None
) -> list[dict[str, Any]]:
    """Returns a summary of each source. With `clicks`, the sources are one log and get one summary."""
    if clicks:
        sources = [sources]
    inspected = [_inspect(source, reading, clicks) for source in sources]
    summaries, header_lists = zip(*inspected, strict=True)
    check_names_used(reading, [header for headers in header_lists for header in headers], _ALL_SCHEMAS)
    return list(summaries)


def _inspect(source: Source, reading: ReadOptions, clicks: Source | None) -> tuple[dict[str, Any], list[str]]:
    """Returns a source's summary and its headers."""
    is_file = isinstance(source, Path) and not source.is_dir()
    if is_file and is_xml(source):
        return _inspect_feed(source, reading)
    score = partial(header_score, [*SCHEMAS, SHOPIFY, WOOCOMMERCE], reading)
    first_piece = next(raw_pieces(source, "given", score, reading.encoding, rows=10_000))
    if is_file and is_feed(first_piece.headers, reading):
        return _inspect_feed(source, reading)
    schema = LOG if clicks else _schema_of(first_piece, reading)
    if schema is LOG:
        labelled = not clicks and _has_clicks(first_piece, reading)
        log = ClickLog(Spool(source, reading, clicks=clicks, labelled=labelled))
        frame = log.frame
        notes = log.notes
        counts, bids = _log_counts(log)
        if "click" not in frame.values:
            notes.append("No column is click. To train, name it with --column click=NAME or give --clicks.")
    else:
        frame = read_frame(source, schema, reading, optional=["text"])
        notes = []
        counts = {}
        bids = _bids(frame.values)
        if schema in (ADS, USERS, PAGES):
            checked_table(frame)
    if bids.count():
        amounts = bids.drop_nulls().to_numpy() / MICROS
        counts["bids"] = {"min": float(amounts.min()), "max": float(amounts.max())}
    return describe(frame) | counts | {"notes": notes}, frame.headers


def _inspect_feed(path: Path, reading: ReadOptions) -> tuple[dict[str, Any], list[str]]:
    frame, products = read_feed(path, reading)
    counts = {"products": products.height, "in_stock": int(products["in_stock"].sum())}
    return describe(frame) | counts | {"notes": []}, frame.headers


def _bids(values: pl.DataFrame) -> pl.Series:
    return values.get_column("bid", default=pl.Series(dtype=pl.Int64))


def describe(frame: Frame) -> dict[str, Any]:
    """Summarises how a table was read, for `inspect` and for a model's summary."""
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
    """Guesses which kind of table this is, from the columns of each schema that its headers could be."""
    matches = {schema.name: candidates_for(schema, table.headers, reading).keys() for schema in SCHEMAS}
    log_columns = matches["log"]
    log_headers = {name: headers[0] for name, headers in candidates_for(LOG, table.headers, reading).items()}
    if len(matches["judgments"]) == len(JUDGMENTS.needed) and "click" not in log_columns:
        return JUDGMENTS
    if {"source", "target"} <= matches["graph"] and "ad_id" not in log_columns:
        return GRAPH
    if set(ACTIONS.needed) <= matches["actions"] and not log_columns & {"ad_id", "click"}:
        return ACTIONS
    if log_columns & {"request_id", "position"} or is_report(log_headers):
        return LOG
    describes_ads = {"title", "description"} & matches["ads"] and "ad_id" in matches["ads"]
    if "click" in log_columns and not describes_ads:
        return LOG
    if "ad_id" in log_columns:
        return LOG if log_columns & {"user_id", "query", "page_id"} else ADS
    if "page_id" in log_columns:
        return PAGES
    if "user_id" in log_columns:
        return USERS
    document_columns = matches["documents"]
    has_content = document_columns & {"text", "html"}
    if has_content and ("keywords" in document_columns or "id" not in document_columns):
        return DOCUMENTS
    if "name" in matches["taxonomy"] and matches["taxonomy"] & {"parent", "tier_1"}:
        return TAXONOMY
    if "ad_id" in matches["ads"]:
        return PAGES if matches["pages"] & {"text", "html"} else ADS
    raise InputError(
        f"{table.place}: no column is ad_id, user_id or page_id. The columns are "
        f"{', '.join(map(repr, table.headers[:30]))}. Name the id with, for example, --column ad_id=NAME."
    )


def _log_counts(log: ClickLog) -> tuple[dict[str, Any], pl.Series]:
    """Returns a log's totals, and each shard's lowest and highest bid.

    Clicks and impressions are counted as they were written, although training caps a rate at 1.
    """
    totals = Counter[str]()
    shard_extremes = []
    timed = False
    ranged_columns = pl.selectors.by_name("time", "bid", require_all=False)
    for shard in log.shards():
        values = shard.frame.values
        timed = is_timed(shard.batch.time)
        totals["requests"] += shard.batch.requests
        totals["clicked_requests"] += int(shard.batch.clicked().sum())
        if "impressions" in values:
            totals["impressions"] += int(values["impressions"].fill_null(1).sum())
        else:
            totals["impressions"] += values.height
        totals["clicks"] += int(values["click"].sum()) if "click" in values else 0
        shard_extremes += [values.select(ranged_columns.min()), values.select(ranged_columns.max())]
    extremes = pl.concat(shard_extremes)
    counts = {
        **totals,
        "ads": log.spool.variants["ad_id"].n_unique(),
        "split_by": "time" if timed else "hash",
    }
    if log.has("time"):
        seconds = extremes["time"].drop_nulls().sort()[[0, -1]]
        times = (seconds * 1e3).cast(pl.Int64).cast(pl.Datetime("ms"))
        counts["first_time"], counts["last_time"] = times.dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    return counts, _bids(extremes)

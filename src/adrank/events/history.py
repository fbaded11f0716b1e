"""Turns a server's event log into a click log that a model can be trained on."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adrank.core.calendar import DAY
from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.events.log import LoggedDecision, LoggedEvent, LoggedPage, log_files, read_records
from adrank.io.files import Source
from adrank.io.rows import TableRow
from adrank.io.schema import LOG, plain_name
from adrank.io.state import State, is_state

# A request is old enough once this share of clicks would have come.
WAITED_SHARE = 0.95
# An event that was logged with one of these reasons says nothing about what a person did.
_IGNORED_REASONS = ("head", "prefetch", "revoked")
# Rows are built as tuples, for speed, in the order of these columns.
_REQUEST_SCHEMA: dict[str, Any] = {
    "request_id": pl.String,
    "time": pl.Float64,
    "site": pl.String,
    "query": pl.String,
    "page_id": pl.String,
    "user_id": pl.String,
    "model": pl.String,
    "experiment": pl.String,
    "challenger": pl.Boolean,
    "depth": pl.Int32,
}
_AD_SCHEMA: dict[str, Any] = {
    "ad_id": pl.String,
    "position": pl.Int32,
    "bid": pl.Float64,
    "price": pl.Float64,
    "ctr": pl.Float64,
    "propensity": pl.Float64,
}
_EVENT_SCHEMA: dict[str, Any] = {
    "request_id": pl.String,
    "position": pl.Int32,
    "kind": pl.String,
    "event_time": pl.Float64,
    "charged": pl.Float64,
}


class ServedLog(NamedTuple):
    """Holds the ads that servers showed, with what came of them, and the pages that they were shown on."""

    rows: pl.DataFrame  # of every decision that was not a bot's; one without ads has a row of nulls
    pages: dict[str, TableRow]


def read_history(states: Sequence[State], features: Sequence[str] = ()) -> ServedLog:
    """Reads the event logs of state folders. `features` names the fields of a request's context to keep.

    Beside a log's columns the rows have `seen`, `charged` and `delay`, the seconds until the click.
    """
    schema = _REQUEST_SCHEMA | _AD_SCHEMA
    reserved = schema.keys() | LOG.kinds.keys()
    feature_names = [name for name in map(plain_name, features) if name not in reserved]
    schema |= dict.fromkeys(feature_names, pl.String)
    decision_frames = [pl.DataFrame(schema=schema)]
    event_frames = [pl.DataFrame(schema=_EVENT_SCHEMA)]
    pages: dict[str, TableRow] = {}
    for state in states:
        for path in log_files(state.log):
            decision_rows: list[tuple[Any, ...]] = []
            event_rows = []
            for record in read_records(path):
                if isinstance(record, LoggedPage):
                    pages[record.id] = _page_row(record)
                elif isinstance(record, LoggedEvent) and record.reason not in _IGNORED_REASONS:
                    event_rows.append(_event_row(record))
                elif isinstance(record, LoggedDecision) and not record.bot:
                    decision_rows += _decision_rows(record, feature_names)
            decision_frames.append(pl.DataFrame(decision_rows, schema, orient="row"))
            event_frames.append(pl.DataFrame(event_rows, _EVENT_SCHEMA, orient="row"))
    decisions = pl.concat(decision_frames).unique(["request_id", "position"])
    return ServedLog(rows=_with_events(decisions, pl.concat(event_frames)), pages=pages)


def _page_row(page: LoggedPage) -> TableRow:
    fields = {"url": [page.url], "title": [page.title], "text": [page.text], "categories": page.categories}
    return TableRow(labels={name: values for name, values in fields.items() if any(values)})


def _event_row(event: LoggedEvent) -> tuple[Any, ...]:
    is_charged = event.kind == "click" and event.status == "accepted"
    charged = event.value if is_charged else None
    kind = "bot" if event.reason == "bot" else event.kind
    return event.decision, event.position, kind, event.time, charged


def _decision_rows(decision: LoggedDecision, features: list[str]) -> list[tuple[Any, ...]]:
    """Returns a row for each ad that was shown, or one row without an ad if none was."""
    shown = [ad for ad in decision.ads if ad.position]
    request_cells = (
        decision.id,
        decision.time,
        decision.site,
        decision.query,
        decision.page_id,
        decision.user_id,
        decision.model,
        decision.experiment,
        decision.challenger,
        len(shown),
    )
    feature_cells = []
    if features:
        context = {plain_name(name): value for name, value in decision.context.items()}
        feature_cells = [_as_cell(context.get(name)) for name in features]
    if not shown:
        no_ad = (None,) * len(_AD_SCHEMA)
        return [(*request_cells, *no_ad, *feature_cells)]
    return [
        (*request_cells, ad.ad_id, ad.position, ad.bid, ad.price, ad.ctr, ad.propensity, *feature_cells)
        for ad in shown
    ]


def _as_cell(value: Any) -> str | None:
    """Writes a value of a request's context as it would stand in a CSV file."""
    if value is None:
        return None
    if isinstance(value, list):
        return "|".join(filter(None, map(_as_cell, value)))
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


def _with_events(rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Adds to each shown ad what came of it, and drops the requests whose events all came from bots."""
    kind = pl.col("kind")
    # A crawler that follows a person's link does not make the request a bot's.
    bot_requests = events.group_by("request_id").agg(bot=(kind == "bot").all()).filter("bot")
    outcomes = events.group_by("request_id", "position").agg(
        pl.col("charged").max(),
        seen=(kind == "impression").any(),
        __click_time__=pl.col("event_time").filter(kind == "click").min(),
    )
    rows = rows.join(bot_requests, on="request_id", how="anti")
    rows = rows.join(outcomes, on=["request_id", "position"], how="left")
    click_time = pl.col("__click_time__")
    return rows.with_columns(
        pl.col("seen").fill_null(False),
        pl.col("charged").fill_null(0),
        click=click_time.is_not_null().cast(pl.Int8),
        delay=click_time - pl.col("time"),
    ).drop("__click_time__")


def click_log(history: ServedLog, now: float) -> pl.DataFrame:
    """Returns the rows to train on.

    It leaves out requests whose clicks may still come, and unseen ads on sites that report impressions.
    """
    rows = history.rows.drop_nulls("ad_id")
    if rows.is_empty():
        raise InputError("The server has logged no decision with an ad yet. Train once it has had traffic.")
    delays = rows["delay"].drop_nulls().to_numpy()
    wait = np.quantile(delays, WAITED_SHARE) if len(delays) else 0
    # In a log that is hardly longer than the wait, the older half has to do.
    cutoff = max(now - wait, np.median(rows["time"].to_numpy()))
    mature = rows.filter(pl.col("time") <= cutoff)
    site_reports_impressions = pl.col("seen").any().over("site", pl.col("time") // DAY)
    kept = mature.filter(~site_reports_impressions | pl.col("seen") | (pl.col("click") > 0))
    say(
        "Of %s logged ads, %s are too young and %s were not seen",
        f"{rows.height:,}",
        f"{rows.height - mature.height:,}",
        f"{mature.height - kept.height:,}",
    )
    kept = kept.drop("seen", "charged", "delay", "experiment", "challenger")
    return kept.sort("time", "request_id", "position")


class Served(NamedTuple):
    """Holds a log's sources once its state folders have been read, and the pages that those logged."""

    log: Source
    pages: dict[str, TableRow]


def _parts(source: Source) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def states_among(source: Source) -> list[State]:
    """Returns those of a log's sources that are a server's state folder."""
    return [State(part) for part in _parts(source) if is_state(part)]


def with_served(source: Source, features: Sequence[str] = ()) -> Served:
    """Returns a log's sources, with one table in place of the state folders among them."""
    states = states_among(source)
    if not states:
        return Served(log=source, pages={})
    history = read_history(states, features)
    other_sources = [part for part in _parts(source) if not is_state(part)]
    return Served(log=[*other_sources, click_log(history, time.time())], pages=history.pages)

"""A server's event log as a click log."""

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
_MACHINES = ("head", "prefetch", "revoked")
_OF_REQUEST = ("time", "site", "query", "page_id", "user_id")
_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(["request_id", *_OF_REQUEST, "model", "experiment"], pl.String),
    "time": pl.Float64,
    "challenger": pl.Boolean,
    "depth": pl.Int32,
    "ad_id": pl.String,
    "position": pl.Int32,
    **dict.fromkeys(["bid", "price", "ctr", "propensity"], pl.Float64),
}


class ServedLog(NamedTuple):
    rows: pl.DataFrame  # of every decision that was not a bot's; one without ads has a row of nulls
    pages: dict[str, TableRow]


def read_history(states: Sequence[State], features: Sequence[str] = ()) -> ServedLog:
    """Beside a log's columns the rows have `seen`, `charged` and `delay`, the seconds until the click."""
    names = [name for name in map(plain_name, features) if name not in _SCHEMA.keys() | LOG.kinds.keys()]
    schema, parts, events = _SCHEMA | dict.fromkeys(names, pl.String), [], []
    pages: dict[str, TableRow] = {}
    for path in (path for state in states for path in log_files(state.log)):
        rows: list[tuple[Any, ...]] = []
        happened = []
        for record in read_records(path):
            if isinstance(record, LoggedPage):
                fields = {
                    "url": [record.url],
                    "title": [record.title],
                    "text": [record.text],
                    "categories": record.categories,
                }
                pages[record.id] = TableRow({name: values for name, values in fields.items() if any(values)})
            elif isinstance(record, LoggedEvent) and record.reason not in _MACHINES:
                charged = record.value if (record.kind, record.status) == ("click", "accepted") else None
                kind = "bot" if record.reason == "bot" else record.kind
                happened.append((record.decision, record.position, kind, record.time, charged))
            elif isinstance(record, LoggedDecision) and not record.bot:
                rows += _rows(record, names)
        parts.append(pl.DataFrame(rows, schema, orient="row"))
        events.append(pl.DataFrame(happened, _EVENTS, orient="row"))
    decided = pl.concat([pl.DataFrame(schema=schema), *parts]).unique(["request_id", "position"])
    return ServedLog(_with_events(decided, pl.concat([pl.DataFrame(schema=_EVENTS), *events])), pages)


_EVENTS: dict[str, Any] = {
    "request_id": pl.String,
    "position": pl.Int32,
    "kind": pl.String,
    "at": pl.Float64,
    "charged": pl.Float64,
}


def _rows(decision: LoggedDecision, features: list[str]) -> list[tuple[Any, ...]]:
    shown = [ad for ad in decision.ads if ad.position]
    own = (
        decision.id,
        *(getattr(decision, name) for name in _OF_REQUEST),
        decision.model,
        decision.experiment,
        decision.challenger,
        len(shown),
    )
    context = {plain_name(name): value for name, value in decision.context.items()} if features else {}
    facts = [_as_cell(context.get(name)) for name in features]
    ads: list[Any] = [(ad.ad_id, ad.position, ad.bid, ad.price, ad.ctr, ad.propensity) for ad in shown] or [
        (None,) * 6
    ]
    return [(*own, *ad, *facts) for ad in ads]


def _as_cell(value: Any) -> str | None:
    if isinstance(value, list):
        return "|".join(filter(None, map(_as_cell, value)))
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _with_events(rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    kind = pl.col("kind")
    # A crawler that follows a person's link does not make the request a bot's.
    bots = events.group_by("request_id").agg(bot=(kind == "bot").all()).filter("bot")
    by_ad = events.group_by("request_id", "position").agg(
        pl.col("charged").max(),
        seen=(kind == "impression").any(),
        at=pl.col("at").filter(kind == "click").min(),
    )
    rows = rows.join(bots, "request_id", "anti").join(by_ad, ["request_id", "position"], "left")
    return rows.with_columns(
        pl.col("seen").fill_null(False),
        pl.col("charged").fill_null(0),
        click=pl.col("at").is_not_null().cast(pl.Int8),
        delay=pl.col("at") - pl.col("time"),
    ).drop("at")


def click_log(history: ServedLog, now: float) -> pl.DataFrame:
    """Without the requests that are too young, and the ads that a site which reports impressions did not."""
    rows = history.rows.drop_nulls("ad_id")
    if rows.is_empty():
        raise InputError("The server has logged no decision with an ad yet. Train once it has had traffic.")
    delays = rows["delay"].drop_nulls().to_numpy()
    latest = now - (np.quantile(delays, WAITED_SHARE) if len(delays) else 0)
    # In a log that is hardly longer than the wait, the older half has to do.
    mature = rows.filter(pl.col("time") <= max(latest, np.median(rows["time"].to_numpy())))
    reports = pl.col("seen").any().over("site", pl.col("time") // DAY)
    kept = mature.filter(~reports | pl.col("seen") | (pl.col("click") > 0))
    young, unseen = rows.height - mature.height, mature.height - kept.height
    say(
        "Of %s logged ads, %s are too young and %s were not seen",
        f"{rows.height:,}",
        f"{young:,}",
        f"{unseen:,}",
    )
    return kept.drop("seen", "charged", "delay", "experiment", "challenger").sort(
        "time", "request_id", "position"
    )


class Served(NamedTuple):
    log: Source
    pages: dict[str, TableRow]


def _parts(source: Source) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def states_among(source: Source) -> list[State]:
    return [State(part) for part in _parts(source) if is_state(part)]


def with_served(source: Source, features: Sequence[str] = ()) -> Served:
    """A log's sources, with one table in place of the state folders among them."""
    if not (states := states_among(source)):
        return Served(source, {})
    history, others = read_history(states, features), [part for part in _parts(source) if not is_state(part)]
    return Served([*others, click_log(history, time.time())], history.pages)

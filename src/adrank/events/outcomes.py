"""Reads servers' event logs into rows: each ad that was shown, with what came of it.

A long log is split by request into parts on disk, so that memory does not grow with its length.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl
from sqlalchemy import select

from adrank.billing.limits import ADDRESS_LIMIT, IMPLAUSIBLE, REPEAT
from adrank.events.log import LoggedDecision, LoggedEvent, LoggedPage, Record, log_files, read_records
from adrank.io.clicklog.spill import Spill
from adrank.io.database.schema import entries
from adrank.io.rows import TableRow
from adrank.io.schema import LOG, plain_name
from adrank.io.state import State

PART_BYTES = 64 * 2**20
MAX_PARTS = 1_024
RECORDS_AT_ONCE = 20_000
ROWS_AT_ONCE = 300_000
# No model trains on these columns, whose names cannot be a feature's.
SEEN = "(seen)"
CHARGED = "(charged)"  # null unless the click was billed and not credited
CLICK_TIME = "(click time)"
IS_REFUSED = "(is refused)"  # the ledger did not believe the click, or it was credited
ADDRESS = "(address)"
CLICK_ADDRESS = "(click address)"
MODEL = "(model)"
EXPERIMENT = "(experiment)"
IS_CHALLENGER = "(is challenger)"
# An event that was logged with one of these reasons counts as if it had not come.
_IGNORED_REASONS = ("head", "prefetch", "revoked", "expired")
# Rows are built as tuples, for speed, in the order of these columns.
_REQUEST_SCHEMA: dict[str, Any] = {
    "request_id": pl.String,
    "time": pl.Float64,
    "site": pl.String,
    "query": pl.String,
    "page_id": pl.String,
    "user_id": pl.String,
    MODEL: pl.String,
    EXPERIMENT: pl.String,
    IS_CHALLENGER: pl.Boolean,
    ADDRESS: pl.UInt64,
    "depth": pl.Int32,
}
_AD_SCHEMA: dict[str, Any] = {
    "ad_id": pl.String,
    "position": pl.Int32,
    "bid": pl.Float64,
    "ctr": pl.Float64,
    "propensity": pl.Float64,
}
_EVENT_SCHEMA: dict[str, Any] = {
    "request_id": pl.String,
    "position": pl.Int32,
    "kind": pl.String,
    "time": pl.Float64,
    CHARGED: pl.Float64,
    IS_REFUSED: pl.Boolean,
    CLICK_ADDRESS: pl.UInt64,
}


class Partitions:
    """Holds rows in parts, so that rows with one key lie together. With several parts they are on disk."""

    def __init__(self, count: int, *key: str) -> None:
        self._key = key
        self._spill = Spill()
        self._loaders: list[list[Callable[[], pl.DataFrame]]] = [[] for _ in range(count)]
        self._waiting = pl.DataFrame()

    def add(self, rows: pl.DataFrame) -> None:
        self._waiting = self._waiting.vstack(rows) if self._waiting.width else rows
        if self._waiting.height > ROWS_AT_ONCE:
            self._store_waiting()

    def _store_waiting(self) -> None:
        count = len(self._loaders)
        numbered = self._waiting.with_columns(__part__=pl.struct(self._key).hash() % count)
        self._waiting = self._waiting.clear()
        for (number,), part in numbered.partition_by("__part__", include_key=False, as_dict=True).items():
            self._loaders[number].append(self._spill.put(part, on_disk=count > 1))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self._store_waiting()
        for loaders in self._loaders:
            yield pl.concat([self._waiting, *(load() for load in loaders)], rechunk=True)


class ServedLog:
    """Holds the decisions that were not a bot's. One without ads has a row of nulls.

    `features` names the fields of a request's context to keep. `files` and `share` choose some of
    the log's files, and a share of their decisions.
    """

    def __init__(
        self,
        states: Sequence[State],
        features: Sequence[str] = (),
        files: Sequence[Path] = (),
        share: float = 1.0,
    ) -> None:
        self.states = states
        self.pages: dict[str, TableRow] = {}
        reserved = _REQUEST_SCHEMA.keys() | _AD_SCHEMA.keys() | LOG.kinds.keys()
        self._features = [name for name in dict.fromkeys(map(plain_name, features)) if name not in reserved]
        self.schema = _REQUEST_SCHEMA | _AD_SCHEMA | dict.fromkeys(self._features, pl.String)
        files = files or [path for state in states for path in log_files(state.log)]
        size = share * sum(path.stat().st_size for path in files)
        self.part_count = min(int(size // PART_BYTES) + 1, MAX_PARTS)
        decisions = Partitions(self.part_count, "request_id")
        events = Partitions(self.part_count, "request_id")
        decisions.add(pl.DataFrame(schema=self.schema))
        for state in states:
            events.add(_credits(state))
        records = (record for path in files for record in read_records(path, share))
        for batch in batched(records, RECORDS_AT_ONCE, strict=False):
            self._add(batch, decisions, events)
        self.spill = Spill()
        self._loaders = [
            self.spill.put(_with_events(*part), on_disk=self.part_count > 1)
            for part in zip(decisions, events, strict=True)
        ]

    def _add(self, records: Sequence[Record], decisions: Partitions, events: Partitions) -> None:
        decision_rows: list[tuple[Any, ...]] = []
        event_rows = []
        for record in records:
            if isinstance(record, LoggedPage):
                self.pages[record.id] = _page_row(record)
            elif isinstance(record, LoggedEvent) and record.reason not in _IGNORED_REASONS:
                event_rows.append(_event_row(record))
            elif isinstance(record, LoggedDecision) and not record.bot:
                decision_rows += _decision_rows(record, self._features)
        decisions.add(pl.DataFrame(decision_rows, self.schema, orient="row"))
        events.add(pl.DataFrame(event_rows, _EVENT_SCHEMA, orient="row"))

    def parts(self) -> Iterator[pl.DataFrame]:
        """Yields the rows in parts of whole requests. Each part is a random sample."""
        return (load() for load in self._loaders)


def _page_row(page: LoggedPage) -> TableRow:
    fields = {"url": [page.url], "title": [page.title], "text": [page.text], "categories": page.categories}
    return TableRow(labels={name: values for name, values in fields.items() if any(values)})


def _event_row(event: LoggedEvent) -> tuple[Any, ...]:
    is_charged = event.kind == "click" and event.status == "accepted"
    charged = event.value if is_charged else None
    kind = event.reason if event.reason in ("bot", "no_destination") else event.kind
    is_refused = event.reason in (REPEAT, ADDRESS_LIMIT, IMPLAUSIBLE)
    return event.decision, event.position, kind, event.time, charged, is_refused, event.address


def _credits(state: State) -> pl.DataFrame:
    credited = select(entries.c.decision, entries.c.position, entries.c.time).where(
        entries.c.kind == "credit"
    )
    rows = [
        (decision.hex(), position, "credit", time, None, True, 0)
        for decision, position, time in state.database.rows(credited)
    ]
    return pl.DataFrame(rows, _EVENT_SCHEMA, orient="row")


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
        decision.address,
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
        (*request_cells, ad.ad_id, ad.position, ad.bid, ad.ctr, ad.propensity, *feature_cells) for ad in shown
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
    is_click = kind == "click"
    # A crawler that follows a person's link does not make the request a bot's.
    bot_requests = events.group_by("request_id").agg(bot=(kind == "bot").all()).filter("bot")
    outcomes = events.group_by("request_id", "position").agg(
        pl.col(CHARGED).max(),
        # A link that leads nowhere can be clicked for free, without end.
        pl.col(IS_REFUSED).any() | ((kind == "no_destination").any() & ~is_click.any()),
        (kind == "impression").any().alias(SEEN),
        pl.col("time").filter(is_click).min().alias(CLICK_TIME),
        pl.col(CLICK_ADDRESS).filter(is_click).first(),
    )
    rows = rows.unique(["request_id", "position"]).join(bot_requests, on="request_id", how="anti")
    rows = rows.join(outcomes, on=["request_id", "position"], how="left")
    rows = rows.with_columns(pl.col(SEEN, IS_REFUSED).fill_null(False))
    return rows.with_columns(pl.when(~pl.col(IS_REFUSED)).then(CHARGED).alias(CHARGED))

"""Reads the fields of an ad or a campaign from a PUT, so that they mean what they would in a file of ads."""

from datetime import tzinfo
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from adrank.catalog.editing import Changes
from adrank.catalog.ids import check_id
from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY, to_micros
from adrank.decision.request import as_id
from adrank.index.rules import check_keywords
from adrank.io.limits import MAX_ID_LENGTH
from adrank.io.local_times import in_zone
from adrank.io.rows import TableRow, kind_of
from adrank.io.schema import ADS, ColumnKind, ReadOptions, plain_name
from adrank.io.statuses import is_active
from adrank.io.urls import destination

MAX_TEXT_LENGTH = 20_000
MAX_VALUES = 5_000
MAX_FIELDS = 500
# In Unix seconds: about the years 1700 and 9800.
_TIMES = (-1e10, 2.5e11)
_STATUSES = ("status", "campaign_status")

Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Name = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
Words = Annotated[str, Meta(max_length=MAX_ID_LENGTH, pattern=r"^[^\x00]*$")]
Money = Annotated[float, Meta(ge=0, le=MAX_MONEY)]
Count = Annotated[int, Meta(ge=0, le=10**9)]
Time = Name | Annotated[float, Meta(ge=0, le=2e14)]
TYPES: dict[str, Any] = {
    "text": Text,
    "id": Name | int,
    "category": Text | int | float | bool,
    "list": Annotated[list[Text | int], Meta(max_length=MAX_VALUES)] | Text,
    "money": Money,
    "count": Count,
    "number": float,
    "time": Time,
}


def check_status(status: str) -> str:
    if is_active(status) is None:
        raise InputError(f"The status {status[:80]!r} is not understood. Write active or paused.")
    return status.strip()


def read_changes(fields: dict[str, Any], kinds: dict[str, ColumnKind], zone: tzinfo) -> Changes:
    """`fields` are named as the columns of the ads table. `kinds` are those of the ads' features."""
    if len(fields) > MAX_FIELDS:
        raise InputError(f"There are over {MAX_FIELDS} fields. Give fewer.")
    row = TableRow()
    cells = {}
    for name, written in fields.items():
        kind = _kind(name, kinds)
        value = _checked(name, written, kind)
        if value is None or value == []:
            continue
        # Bids, budgets and pauses come often, and need no table reader.
        if kind == "money":
            row.money[name] = to_micros(value)
        elif name in _STATUSES and value.strip():
            row.labels[name] = [check_status(value)]
        else:
            cells[name] = value
    return Changes(row.updated(_read_cells(cells, kinds, zone)) if cells else row, set(fields))


def _kind(name: str, kinds: dict[str, ColumnKind]) -> ColumnKind:
    if name == plain_name(name) and (kind := kind_of(name, kinds)):
        return kind
    features = [column.removeprefix("ads.") for column in kinds if column.startswith("ads.")]
    known = ", ".join(dict.fromkeys([*ADS.kinds, "target_<field>", *features]))
    raise InputError(f"An ad has no field {name[:80]!r}. Its fields are {known}.")


def _checked(name: str, value: Any, kind: ColumnKind) -> Any:
    """Returns a value as a cell of a table, or None."""
    try:
        value = msgspec.convert(value, TYPES[kind] | None)
    except msgspec.ValidationError as error:
        raise InputError(f"The {name} is not valid: {error}.") from error
    if any(
        isinstance(text, str) and "\0" in text for text in (value if isinstance(value, list) else [value])
    ):
        raise InputError(f"The {name} holds a NUL character. Remove it.")
    if name in ("url", "image_url", "approved_url") and value and not destination(value.strip()):
        raise InputError(f"The ad's {name} is not an http or https address. Correct it.")
    if isinstance(value, list):
        return list(map(as_id, value))
    return as_id(value) if kind in ("id", "category") and value is not None else value


def _read_cells(cells: dict[str, Any], kinds: dict[str, ColumnKind], zone: tzinfo) -> TableRow:
    import polars as pl

    from adrank.io.entities import read_entities

    frame = pl.DataFrame({"ad_id": ["ad"]} | {name: [value] for name, value in cells.items()})
    row = TableRow.at(in_zone(read_entities(frame, ADS, ReadOptions(kinds=kinds))[0], zone), 0)
    for name, number in row.numbers.items():
        if kind_of(name, kinds) == "time" and not _TIMES[0] < number < _TIMES[1]:
            raise InputError(f"The {name} is not between the years 1700 and 9800. Correct it.")
    check_keywords(row.labels.get("keywords", []) + row.labels.get("negative_keywords", []))
    if review := row.first("review"):
        row.labels["review"] = [review.lower()]
    for thing in ("advertiser", "campaign"):
        if text := row.first(f"{thing}_id"):
            check_id(thing, text)
    return row

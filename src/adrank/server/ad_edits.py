"""An ad's fields over HTTP. They are read by the code that reads a file of ads."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY
from adrank.decision.request import as_id
from adrank.index.eligibility import keyword_clauses
from adrank.io.entities import read_entities
from adrank.io.rows import TableRow, kind_of, table_of
from adrank.io.schema import AD_KINDS, ADS, ColumnKind, ReadOptions, plain_name
from adrank.server.settings import MAX_ID_LENGTH, is_web_address

MAX_TEXT_LENGTH, MAX_VALUES, MAX_FIELDS = 20_000, 5_000, 500
Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Id = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
TYPES: dict[str, Any] = {
    "text": Text,
    "id": Id | int,
    "category": Text | int | float | bool,
    "list": Annotated[list[Text | int], Meta(max_length=MAX_VALUES)] | Text,
    "money": Annotated[float, Meta(ge=0, le=MAX_MONEY)],
    "count": Annotated[int, Meta(ge=0, le=10**9)],
    "number": float,
    "time": Id | Annotated[float, Meta(ge=0, le=2e14)],
}


def check_ad_id(ad_id: str) -> None:
    if not ad_id or ad_id != ad_id.strip() or len(ad_id) > MAX_ID_LENGTH or not ad_id.isprintable():
        raise InputError(
            f"The ad's id is not valid. Give 1 to {MAX_ID_LENGTH} characters, with no outer spaces."
        )


def read_changes(ad_id: str, fields: Any, kinds: dict[str, ColumnKind]) -> tuple[TableRow, set[str]]:
    """The values that are given, and the names of all fields that are, null or not."""
    import polars as pl

    if not isinstance(fields, dict) or len(fields) > MAX_FIELDS:
        raise InputError("The ad is not valid. Give an object with its fields.")
    if as_id(str(fields.pop("ad_id", None) or ad_id)) != ad_id:
        raise InputError("The ad_id differs from the one in the path. Leave it out.")
    columns: dict[str, Any] = {}
    for name, value in fields.items():
        kind = kind_of(name, kinds) if name == plain_name(name) else None
        if not kind:
            known = [*AD_KINDS, "target_<field>", *(one[4:] for one in kinds if one.startswith("ads."))]
            raise InputError(f"An ad has no field {name[:80]!r}. Its fields are {', '.join(known)}.")
        try:
            value = msgspec.convert(value, TYPES[kind] | None)
        except msgspec.ValidationError as error:
            raise InputError(f"The ad's {name} is not valid: {error}.") from error
        if "\\u0000" in msgspec.json.encode(value).decode():
            raise InputError(f"The ad's {name} holds a NUL character. Remove it.")
        if value not in (None, []):
            is_text = kind in ("id", "category")
            columns[name] = [
                list(map(as_id, value)) if isinstance(value, list) else as_id(value) if is_text else value
            ]
    for name in {"url", "image_url"} & columns.keys():
        if columns[name] != [""] and not is_web_address(columns[name][0]):
            raise InputError(f"The ad's {name} is not an http or https address. Correct it.")
    row = TableRow.at(
        read_entities(pl.DataFrame({"ad_id": ["ad"], **columns}), ADS, ReadOptions(kinds=kinds))[0], 0
    )
    if any(
        not -1e10 < row.numbers.get(name, 0) < 2.5e11 for name in fields if kind_of(name, kinds) == "time"
    ):
        raise InputError("A time of the ad is not between the years 1700 and 9800. Correct it.")
    keyword_clauses(table_of({ad_id: row}))
    return row, set(fields)


def merged(old: TableRow | None, new: TableRow, given: set[str]) -> TableRow:
    """What is not given stays as it was."""
    parts = zip(msgspec.structs.astuple(old or TableRow()), msgspec.structs.astuple(new), strict=True)
    return TableRow(
        *({name: value for name, value in was.items() if name not in given} | now for was, now in parts)
    )

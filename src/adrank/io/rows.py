"""Converts single rows of a table of ads between the way they are stored and the way users write them."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from msgspec import Struct

from adrank.core.calendar import iso_time
from adrank.core.money import MICROS, NO_MONEY
from adrank.core.table import Labels, Table
from adrank.io import container
from adrank.io.schema import ADS, DEFAULT_KINDS, ColumnKind


class TableRow(Struct):
    """Holds the values that one row has, by column. Money is in micros."""

    labels: dict[str, list[str]] = {}
    numbers: dict[str, float] = {}
    money: dict[str, int] = {}

    @staticmethod
    def at(table: Table, row: int) -> TableRow:
        """Copies a row out of a table, without its blanks."""
        table_row = TableRow()
        for name, labels in table.labels.items():
            values = labels.row(row)
            if values:
                table_row.labels[name] = values
        for name, column in table.numbers.items():
            value = column.item(row)
            if isinstance(value, int) and value != NO_MONEY:
                table_row.money[name] = value
            elif isinstance(value, float) and not math.isnan(value):
                table_row.numbers[name] = value
        return table_row

    def first(self, name: str) -> str | None:
        """Returns the first label in a column, or None if the row has none."""
        return self.labels[name][0] if name in self.labels else None

    def without(self, columns: Collection[str]) -> TableRow:
        def kept[Value](values: dict[str, Value]) -> dict[str, Value]:
            return {name: value for name, value in values.items() if name not in columns}

        return TableRow(kept(self.labels), kept(self.numbers), kept(self.money))

    def only(self, columns: Collection[str]) -> TableRow:
        return self.without({*self.labels, *self.numbers, *self.money}.difference(columns))

    def with_label(self, name: str, label: str | None) -> TableRow:
        """Returns the row with this one value in a column, or with None without the column."""
        return self.without([name]).updated(TableRow({name: [label]} if label else {}))

    def updated(self, other: TableRow) -> TableRow:
        return TableRow(self.labels | other.labels, self.numbers | other.numbers, self.money | other.money)

    def written(self, kinds: dict[str, ColumnKind]) -> dict[str, Any]:
        """Returns the fields as a user would write them, so that reading them gives this row again.

        `kinds` has the kinds of a model's features.
        """
        fields: dict[str, Any] = {name: amount / MICROS for name, amount in self.money.items()}
        for name, values in self.labels.items():
            is_list = kind_of(name, kinds) == "list" or len(values) > 1
            fields[name] = values if is_list else values[0]
        for name, number in self.numbers.items():
            match kind_of(name, kinds):
                case "time":
                    fields[name] = iso_time(number)
                case "count":
                    fields[name] = int(number)
                case _:
                    fields[name] = number
        return fields


class StoredAds(Struct):
    """The whole table of a server's ads, as its ledger holds it."""

    table: Table  # in order of id
    listed: bool  # False while they are only the ads that a log named

    def checksum(self) -> str:
        return f"{container.checksum(self):016x}"


def kind_of(name: str, kinds: dict[str, ColumnKind]) -> ColumnKind | None:
    """Returns the kind of a column of the ads table, from the schema or else from a model's `kinds`."""
    if name.startswith("target_"):
        return "list"
    return ADS.kinds.get(name) or (DEFAULT_KINDS | kinds).get(f"ads.{name}")


def table_of(rows: dict[str, TableRow]) -> Table:
    """Builds a table from rows that are keyed by id, in order of id."""
    ids = sorted(rows)
    ordered = [rows[row_id] for row_id in ids]
    table = Table.from_ids(ids)
    for name in sorted({name for row in ordered for name in row.labels}):
        table.labels[name] = Labels.from_lists([row.labels.get(name, []) for row in ordered])
    for name in sorted({name for row in ordered for name in row.numbers}):
        table.numbers[name] = np.array([row.numbers.get(name, np.nan) for row in ordered])
    for name in sorted({name for row in ordered for name in row.money}):
        table.numbers[name] = np.array([row.money.get(name, NO_MONEY) for row in ordered], np.int64)
    return table

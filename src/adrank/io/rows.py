"""Single rows of a table of ads: as they are stored, and as users write them."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from msgspec import Struct

from adrank.core.money import MICROS, NO_MONEY
from adrank.core.table import Labels, Table
from adrank.io.schema import AD_KINDS, ColumnKind


class TableRow(Struct):
    labels: dict[str, list[str]] = {}
    numbers: dict[str, float] = {}
    money: dict[str, int] = {}

    @staticmethod
    def at(table: Table, row: int) -> TableRow:
        own = TableRow({name: values for name, labels in table.labels.items() if (values := labels.row(row))})
        for name, column in table.numbers.items():
            value = column.item(row)
            if isinstance(value, int) and value != NO_MONEY:
                own.money[name] = value
            elif isinstance(value, float) and value == value:
                own.numbers[name] = value
        return own

    def first(self, name: str) -> str | None:
        return self.labels[name][0] if name in self.labels else None

    def written(self, kinds: dict[str, ColumnKind]) -> dict[str, Any]:
        """`kinds` is a model's account of its features. Reading this gives the row again."""
        fields: dict[str, Any] = {name: amount / MICROS for name, amount in self.money.items()}
        for name, values in self.labels.items():
            fields[name] = values if kind_of(name, kinds) == "list" or len(values) > 1 else values[0]
        for name, number in self.numbers.items():
            kind = kind_of(name, kinds)
            moment = datetime.fromtimestamp(number, UTC).isoformat() if kind == "time" else None
            fields[name] = moment or (int(number) if kind == "count" else number)
        return fields


def kind_of(name: str, kinds: dict[str, ColumnKind]) -> ColumnKind | None:
    return "list" if name.startswith("target_") else AD_KINDS.get(name) or kinds.get(f"ads.{name}")


def table_of(rows: dict[str, TableRow]) -> Table:
    """In order of id."""
    table, own = Table.from_ids(sorted(rows)), [rows[name] for name in sorted(rows)]
    for name in sorted({name for row in own for name in row.labels}):
        table.labels[name] = Labels.from_lists([row.labels.get(name, []) for row in own])
    for name in sorted({name for row in own for name in row.numbers}):
        table.numbers[name] = np.array([row.numbers.get(name, np.nan) for row in own])
    for name in sorted({name for row in own for name in row.money}):
        table.numbers[name] = np.array([row.money.get(name, NO_MONEY) for row in own], np.int64)
    return table

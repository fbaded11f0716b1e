"""A request's page and context as tables, with the values that a file would have given."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from adrank.core.errors import InputError
from adrank.core.table import Labels, Table
from adrank.decision.request import Page, Value, as_id
from adrank.io.schema import ReadOptions, plain_name

Facts = dict[str, list[str] | float]


def page_table(page: Page) -> Table:
    table = Table.from_ids([as_id(page.id)])
    for name in ("url", "title", "text", "html"):
        if text := getattr(page, name):
            table.labels[name] = Labels.from_lists([[text]])
    if page.categories:
        table.labels["categories"] = Labels.from_lists([list(map(as_id, page.categories))])
    return table


def values_of(value: Value | list[Value], split: bool = True) -> list[str]:
    """Returns a field's distinct values as text. With `split`, a `|` parts them, as in a file."""
    if not isinstance(value, list):
        value = [*as_id(value).split("|")] if split else [value]
    return list(dict.fromkeys(filter(None, map(as_id, value))))


def facts_of(context: dict[str, Value | list[Value]], options: ReadOptions) -> Facts:
    """Returns those of a context's values that are features."""
    facts: Facts = {}
    for written, value in context.items():
        name = plain_name(written)
        kind = options.kinds.get(f"log.{name}")
        if kind in ("category", "list"):
            facts[name] = values_of(value, split=kind == "list")
        elif kind and value not in (None, ""):
            facts[name] = _number(written, value, kind == "time")
    return facts


def context_table(contexts: list[Facts]) -> Table:
    table = Table.from_ids([""] * len(contexts))
    examples = {name: value for facts in contexts for name, value in facts.items()}
    for name, example in examples.items():
        blank: Any = [] if isinstance(example, list) else math.nan
        values: list[Any] = [facts.get(name, blank) for facts in contexts]
        if isinstance(example, list):
            table.labels[name] = Labels.from_lists(values)
        else:
            table.numbers[name] = np.array(values)
    return table


def _number(name: str, value: Value | list[Value], is_time: bool) -> float:
    try:
        if is_time and isinstance(value, str):
            moment = datetime.fromisoformat(value)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        number = float(value)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        wanted = "an ISO 8601 time" if is_time else "a number"
        raise InputError(f"The context's {name} is {value!r}. Give {wanted}, as in the log.") from None
    return number if math.isfinite(number) else math.nan

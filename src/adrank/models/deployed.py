"""What a server's state folder gives to training: its ads, and how its model read its files."""

from typing import Any

import numpy as np
import polars as pl

from adrank.api.model import Model, load
from adrank.catalog.store import BUDGETS, AdStore, owner_of
from adrank.core.money import MICROS, NO_MONEY
from adrank.io.rows import kind_of
from adrank.io.state import Models, State


def serving_model(state: State) -> Model | None:
    history = state.read("models.json", Models).history
    return load(state.model_file(history[-1])) if history else None


def live_ads(state: State) -> pl.DataFrame:
    """With their campaigns' budgets. Reading it gives the same ads."""
    model, table = serving_model(state), AdStore(state.database).current()[2].table
    kinds, ids = model.artifact.reading.kinds if model else {}, table.ids.tolist()
    columns: dict[str, Any] = {"ad_id": pl.Series(ids, dtype=pl.String)}
    for name, labels in table.labels.items():
        is_list = kind_of(name, kinds) == "list" or np.diff(labels.offsets).max(initial=0) > 1
        columns[name] = (
            pl.Series(labels.tolist(), dtype=pl.List(pl.String))
            if is_list
            else pl.Series(table.texts(name)).replace("", None)
        )
    numbers, budgets = (
        dict(table.numbers),
        {row[0]: row[1:] for row in state.database.run("SELECT campaign, daily, total FROM budgets")},
    )
    limits = [
        budgets.get(owner_of(*pair), (None, None))
        for pair in zip(table.texts("campaign_id"), ids, strict=True)
    ]
    for place, name in enumerate(BUDGETS):
        numbers[name] = np.array([NO_MONEY if own[place] is None else own[place] for own in limits], np.int64)
    for name, values in numbers.items():
        column = pl.Series(
            np.where(values == NO_MONEY, np.nan, values / MICROS) if values.dtype.kind == "i" else values
        ).fill_nan(None)
        if column.count():
            is_time = kind_of(name, kinds) == "time"
            columns[name] = (
                (column * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")) if is_time else column
            )
    return pl.DataFrame(columns)

"""What a server's state folder gives to training and to `what-if`: its model and its ads."""

import numpy as np
import polars as pl

from adrank.catalog.ads import AdStore, with_campaign_terms
from adrank.core.money import MICROS, NO_MONEY
from adrank.core.ragged import lengths_of
from adrank.core.table import Table
from adrank.io.rows import StoredAds, kind_of
from adrank.io.schema import ColumnKind
from adrank.io.state import Models, State
from adrank.models.file import NamedModel, read_model


def serving_model(state: State) -> NamedModel | None:
    history = state.read("models.json", Models).history
    return read_model(state.model_file(history[-1])) if history else None


def live_table(state: State) -> StoredAds:
    """Returns the ads as they are now, each with its campaign's terms."""
    with state.database.reading() as reader:
        ads = AdStore(state).current(reader)
        return StoredAds(with_campaign_terms(reader, ads.table), ads.listed)


def live_ads(state: State) -> pl.DataFrame:
    """Returns the live table as a user would write it. Reading it gives the same ads."""
    model = serving_model(state)
    kinds = model.artifact.read_options.kinds if model else {}
    table = live_table(state).table
    columns = [pl.Series("ad_id", table.ids.tolist(), pl.String)]
    columns += [_text_column(table, name, kind_of(name, kinds)) for name in table.labels]
    numbers = [_number_column(table, name, kind_of(name, kinds)) for name in table.numbers]
    return pl.DataFrame(columns + [column for column in numbers if column.count()])


def _text_column(table: Table, name: str, kind: ColumnKind | None) -> pl.Series:
    labels = table.labels[name]
    if kind == "list" or lengths_of(labels.offsets).max(initial=0) > 1:
        return pl.Series(name, labels.tolist(), pl.List(pl.String))
    return pl.Series(name, table.texts(name), pl.String).replace("", None)


def _number_column(table: Table, name: str, kind: ColumnKind | None) -> pl.Series:
    values = table.numbers[name]
    if values.dtype.kind == "i":
        values = np.where(values == NO_MONEY, np.nan, values / MICROS)
    column = pl.Series(name, values).fill_nan(None)
    return (column * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")) if kind == "time" else column

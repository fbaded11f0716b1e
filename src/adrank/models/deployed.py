"""What a server's state folder gives to training and to `what-if`: its model and its ads."""

import polars as pl

from adrank.catalog.ad_store import AdStore, with_campaign_terms
from adrank.io.entities import written_columns
from adrank.io.rows import StoredAds
from adrank.io.state import Models, State
from adrank.models.file import NamedModel, read_model


def serving_model(state: State) -> NamedModel | None:
    history = state.read("models.json", Models).history
    return read_model(state.model_file(history[-1])) if history else None


def live_table(state: State, as_written: bool = False) -> StoredAds:
    """Returns the ads as they are served now, or else as written, each with its campaign's terms."""
    store = AdStore(state)
    with state.database.reading() as reader:
        ads = store.written(reader) if as_written else store.served(reader)
        return StoredAds(with_campaign_terms(reader, ads.table), ads.listed)


def live_ads(state: State, as_written: bool = False) -> pl.DataFrame:
    """Returns the live table as a data frame. Reading it gives the same ads."""
    model = serving_model(state)
    kinds = model.artifact.read_options.kinds if model else {}
    table = live_table(state, as_written).table
    return pl.DataFrame([pl.Series("ad_id", table.ids.tolist(), pl.String), *written_columns(table, kinds)])

"""What a server's state folder gives to training and to `what-if`: its model and its ads."""

import polars as pl

from adrank.catalog.ads import AdStore, with_campaign_terms
from adrank.io.entities import written_columns
from adrank.io.rows import StoredAds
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
    return pl.DataFrame([pl.Series("ad_id", table.ids.tolist(), pl.String), *written_columns(table, kinds)])

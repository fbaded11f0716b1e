"""The model of a server that was started without one. It ranks by relevance, from the ads alone."""

from adrank.core.table import Labels, Table
from adrank.io.schema import ReadOptions
from adrank.io.state import State
from adrank.models.artifact import ModelArtifact
from adrank.models.file import model_name, write_model
from adrank.models.indexing import with_ads


def is_starter(artifact: ModelArtifact) -> bool:
    return artifact.summary.get("is_starter", False)


def starter_model(ads: Table) -> ModelArtifact:
    """It is made anew whenever the ads are indexed, so that it knows their words and categories."""
    from adrank.training.building import FitSettings, build_model
    from adrank.training.sources import Sources

    # Word vectors are only loaded for ads that have words.
    blank = Table.from_ids(["-"])
    blank.labels["title"] = Labels.from_lists([["product"]])
    has_words = ads.has("title") or ads.has("description")
    artifact = build_model(Sources(ads=ads if has_words else blank), ReadOptions(), FitSettings())
    artifact.summary["is_starter"] = True
    return artifact if has_words else with_ads(artifact, ads, listed=True)


def store_starter(state: State) -> str:
    """Puts one without ads into the state folder, and returns its name."""
    artifact = starter_model(Table.from_ids([]))
    name = model_name(artifact)
    write_model(artifact, state.model_file(name), private=True)
    return name

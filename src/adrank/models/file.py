"""Reads and writes the model file. One of an earlier format is converted as it is opened."""

import os
from typing import NamedTuple

from msgspec.structs import replace

from adrank.io import container
from adrank.models.artifact import ModelArtifact
from adrank.models.dependencies import warn_of_changes
from adrank.models.indexing import base_rates
from adrank.models.migrations import MIGRATIONS


class NamedModel(NamedTuple):
    artifact: ModelArtifact
    name: str


def model_name(artifact: ModelArtifact, checksum: int | None = None) -> str:
    """Returns a name that is the same for the same content, before and after saving."""
    return f"{artifact.summary['method']}-{checksum or container.checksum(artifact):016x}"


def write_model(artifact: ModelArtifact, path: str | os.PathLike[str], private: bool = False) -> None:
    container.write(artifact, path, container.MODEL, private)


def read_model(path: str | os.PathLike[str]) -> NamedModel:
    artifact, checksum = container.read(path, ModelArtifact, container.MODEL, MIGRATIONS)
    warn_of_changes(artifact.dependencies, path)
    inventory = artifact.inventory
    # A migration leaves these empty, because they take the whole model to compute.
    if len(inventory.base_rates) < len(inventory):
        rates = base_rates(artifact, inventory.entities.encoded).astype(inventory.base_rates.dtype)
        artifact.inventory = replace(inventory, base_rates=rates)
    return NamedModel(artifact, model_name(artifact, checksum))

"""Reads and writes the model file. One of an earlier format is converted as it is opened."""

import os
from typing import NamedTuple

from adrank.io import container
from adrank.models.artifact import ModelArtifact
from adrank.models.dependencies import warn_of_changes
from adrank.models.migrations import MIGRATIONS, reindexed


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
    if container.read_header(path).version < container.MODEL.version:
        artifact = reindexed(artifact)
    return NamedModel(artifact, model_name(artifact, checksum))

"""Names the stemmer, the embeddings and the keyword extractor that a model's answers depend on.

The embeddings and a user's own extractor are stored in the model. The stemmer and the shipped extractor are
not, so they may have changed by the time that the model is loaded.
"""

import numpy as np
from xxhash import xxh3_64_hexdigest

from adrank.core.progress import warn
from adrank.features.encoding import Vocabulary
from adrank.io import container
from adrank.keywords.tags import SHIPPED
from adrank.text.words import STEMMER_VERSION

_SHIPPED_PREFIX = "shipped-"


def dependencies_of(vocabulary: Vocabulary) -> dict[str, str]:
    names = {"stemmer": STEMMER_VERSION}
    if embeddings := vocabulary.language.embeddings:
        names["embeddings"] = stored_name(embeddings.table)
    if vocabulary.keywords and vocabulary.keywords.extractor:
        names["extractor"] = f"stored-{container.checksum(vocabulary.keywords.extractor):016x}"
    elif vocabulary.keywords:
        names["extractor"] = _shipped_extractor_name()
    return names


def stored_name(table: np.ndarray) -> str:
    return f"stored-{xxh3_64_hexdigest(table.data)}"


def _shipped_extractor_name() -> str:
    return f"{_SHIPPED_PREFIX}{container.read_header(SHIPPED / 'extractor.adrank').checksum:016x}"


def warn_of_changes(dependencies: dict[str, str], path: object) -> None:
    stemmer = dependencies["stemmer"]
    if stemmer.split(".")[:2] != STEMMER_VERSION.split(".")[:2]:
        message = "%s was trained with PyStemmer %s, not %s. A few words may not match until you train again."
        warn(message, path, stemmer, STEMMER_VERSION)
    extractor = dependencies.get("extractor", "")
    if extractor.startswith(_SHIPPED_PREFIX) and extractor != _shipped_extractor_name():
        message = "%s was trained with the keyword extractor %s, not %s. Train again, so that pages agree."
        warn(message, path, extractor, _shipped_extractor_name())

"""Keyword extraction as users call it."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from adrank.core.errors import InputError
from adrank.io import container
from adrank.io.files import Source
from adrank.io.schema import ReadOptions, read_options_from
from adrank.keywords.documents import read_documents
from adrank.keywords.extractor import DEFAULT_TOP, NO_DEMAND, Demand, Extractor, shipped_extractor
from adrank.text.pages import PageText

if TYPE_CHECKING:
    from adrank.api.model import Model

    AnyModel = Extractor | Model | str | os.PathLike[str]


def extract_keywords(
    documents: Source,
    *,
    top: int = DEFAULT_TOP,
    model: AnyModel | Sequence[AnyModel] | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> list[dict[str, Any]]:
    """`documents` are paths, tables or pages such as `{"html": ...}`. `model` is an extractor, an ad model
    whose bid keywords and queries are then preferred, or a list of both.
    """
    extractor, demand = _opened(model)
    entries = list(read_documents(documents, read_options_from(columns, ignore, encoding)))
    found = extractor.extract([entry.page for entry in entries], top, demand)
    return [
        {"id": entry.id, "keywords": [{"text": keyword.text, "score": keyword.score} for keyword in own]}
        for entry, own in zip(entries, found, strict=True)
    ]


def train_keywords(
    documents: Source,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> Extractor:
    """Fits an extractor to a table of documents with their `keywords`."""
    from adrank.keywords.fitting import fit_extractor

    return fit_extractor(*_labelled(documents, read_options_from(columns, ignore, encoding)))


def compare_keywords(
    documents: Source,
    *,
    model: AnyModel | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> dict[str, Any]:
    """Cross-validates the paper's four systems and ours. An ad `model` supplies the query log."""
    from adrank.keywords.comparison import compare_systems

    return compare_systems(
        *_labelled(documents, read_options_from(columns, ignore, encoding)), _opened(model)[1]
    )


def _opened(models: Any) -> tuple[Extractor, Demand]:
    own, of_ads, demand = None, None, NO_DEMAND
    for model in models if isinstance(models, list | tuple) else [] if models is None else [models]:
        if isinstance(model, str | os.PathLike):
            from adrank.api.model import load

            model = Extractor.load(model) if container.EXTRACTOR.holds(model) else load(model)
        if isinstance(model, Extractor):
            own = model
        elif finder := model.artifact.vocabulary.keywords:
            of_ads, demand = finder.extractor, finder.demand
        else:
            raise InputError(
                "The ad model was trained without keywords. Train it with the default --retrieval."
            )
    return own or of_ads or shipped_extractor(), demand


def _labelled(documents: Source, reading: ReadOptions) -> tuple[list[PageText], list[list[str]]]:
    """In an order that does not depend on the file's. A document without keywords is not labelled."""
    entries = sorted(
        (entry.page, _apart(entry.keywords)) for entry in read_documents(documents, reading) if entry.keywords
    )
    if not entries:
        raise InputError(
            "No document has keywords. Give a table with a column keywords, or name it with --column."
        )
    return [page for page, _ in entries], [keywords for _, keywords in entries]


def _apart(keywords: list[str]) -> list[str]:
    """No phrase runs over a comma or a semicolon, so these part keywords as | does."""
    return [part.strip() for keyword in keywords for part in re.split(r";|,(?!\d)", keyword) if part.strip()]

"""The public functions that extract keywords, train an extractor, and compare extractors."""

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

type AnyModel = Extractor | Model | str | os.PathLike[str]

# A comma before a digit is part of a number, as in "10,000".
_KEYWORD_SEPARATOR = re.compile(r";|,(?!\d)")


def extract_keywords(
    documents: Source,
    *,
    top: int = DEFAULT_TOP,
    model: AnyModel | Sequence[AnyModel] | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> list[dict[str, Any]]:
    """Returns each document's id and its `top` keywords, with their scores.

    `documents` are paths, tables or pages such as `{"html": ...}`. `model` is an extractor, an ad model whose
    bid keywords and queries are then preferred, or a list of both.
    """
    extractor, demand = _extractor_and_demand(model)
    inputs = list(read_documents(documents, read_options_from(columns, ignore, encoding)))
    extracted = extractor.extract([document.page for document in inputs], top, demand)
    results = []
    for document, keywords in zip(inputs, extracted, strict=True):
        scored = [{"text": keyword.text, "score": keyword.score} for keyword in keywords]
        results.append({"id": document.id, "keywords": scored})
    return results


def train_keywords(
    documents: Source,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> Extractor:
    """Fits an extractor to a table of documents with their `keywords`."""
    from adrank.keywords.fitting import fit_extractor

    pages, keywords = _read_labelled(documents, read_options_from(columns, ignore, encoding))
    return fit_extractor(pages, keywords)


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

    pages, keywords = _read_labelled(documents, read_options_from(columns, ignore, encoding))
    _, demand = _extractor_and_demand(model)
    return compare_systems(pages, keywords, demand)


def _extractor_and_demand(models: Any) -> tuple[Extractor, Demand]:
    """Opens the `model` argument. A given extractor wins over an ad model's, and that over the shipped."""
    if models is None:
        models = []
    elif not isinstance(models, list | tuple):
        models = [models]
    explicit_extractor = None
    ad_model_extractor = None
    demand = NO_DEMAND
    for model in models:
        if isinstance(model, str | os.PathLike):
            model = _load(model)
        if isinstance(model, Extractor):
            explicit_extractor = model
            continue
        finder = model.artifact.vocabulary.keywords
        if not finder:
            raise InputError(
                "The ad model was trained without keywords. Train it with the default --retrieval."
            )
        ad_model_extractor = finder.extractor
        demand = finder.demand
    return explicit_extractor or ad_model_extractor or shipped_extractor(), demand


def _load(path: str | os.PathLike[str]) -> Extractor | Model:
    from adrank.api.model import load

    if container.EXTRACTOR.holds(path):
        return Extractor.load(path)
    return load(path)


def _read_labelled(documents: Source, options: ReadOptions) -> tuple[list[PageText], list[list[str]]]:
    """Returns the pages that have keywords, and those, in an order that does not depend on the file's."""
    labelled = sorted(
        (document.page, _split_keywords(document.keywords))
        for document in read_documents(documents, options)
        if document.keywords
    )
    if not labelled:
        raise InputError(
            "No document has keywords. Give a table with a column keywords, or name it with --column."
        )
    return [page for page, _ in labelled], [keywords for _, keywords in labelled]


def _split_keywords(keywords: list[str]) -> list[str]:
    """Splits keywords at commas and semicolons as well as at |, because no phrase runs over them."""
    parts = (part.strip() for keyword in keywords for part in _KEYWORD_SEPARATOR.split(keyword))
    return [part for part in parts if part]

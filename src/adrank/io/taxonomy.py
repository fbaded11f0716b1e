"""Reads a taxonomy file as each category's path from the top."""

from typing import Any

from adrank.core.errors import InputError
from adrank.io import checks
from adrank.io.files import Source
from adrank.io.frames import Frame, read_frame
from adrank.io.schema import TAXONOMY, TIERS, ReadOptions

MAX_CATEGORIES = 50_000
MAX_LEVELS = 32

type _Category = dict[str, Any]


def read_taxonomy(source: Source, encoding: str | None) -> list[list[str]]:
    """Returns each category's path, such as ["Pets", "Dogs"].

    A path comes from tier columns, from a name such as `Pets > Dogs`, or from parents' ids.
    """
    frame = read_frame(source, TAXONOMY, ReadOptions(encoding=encoding))
    if frame.values.height > MAX_CATEGORIES:
        raise InputError(f"{frame.name}: it has over {MAX_CATEGORIES:,} categories. Give its upper levels.")
    categories = frame.values.to_dicts()
    # A parent may be given by its name or by its id.
    parents = {category["name"]: category for category in categories}
    parents |= {category["id"]: category for category in categories if category.get("id")}
    if not any(tier in frame.values for tier in TIERS):
        checks.parent_is_listed(frame, list(parents))
    paths = [
        _path_from_tiers(category) or _path_from_parents(category, parents, frame, row)
        for row, category in enumerate(categories)
    ]
    return [path for path in paths if path]


def _path_from_tiers(category: _Category) -> list[str]:
    path = [category[tier] for tier in TIERS if category.get(tier)]
    if path and category["name"].casefold() != path[-1].casefold():
        path.append(category["name"])
    return path


def _path_from_parents(
    category: _Category, parents: dict[Any, _Category], frame: Frame, row: int
) -> list[str]:
    path = [part.strip() for part in category["name"].split(">") if part.strip()]
    while True:
        parent = parents.get(category.get("parent"))
        if parent is None or parent is category:
            return path
        path.insert(0, parent["name"])
        if len(path) > MAX_LEVELS:
            raise InputError(f"{frame.place(row)}: its parents go round in a circle. Correct them.")
        category = parent

"""A taxonomy file, as each category's path from the top."""

from adrank.core.errors import InputError
from adrank.io import checks
from adrank.io.files import Source
from adrank.io.frames import read_frame
from adrank.io.schema import TAXONOMY, TIERS, ReadOptions

MAX_CATEGORIES, MAX_LEVELS = 50_000, 32


def read_taxonomy(source: Source, encoding: str | None) -> list[list[str]]:
    """A path comes from tier columns, from a name such as `Pets > Dogs`, or from parents' ids."""
    frame = read_frame(source, TAXONOMY, ReadOptions(encoding=encoding))
    if frame.values.height > MAX_CATEGORIES:
        raise InputError(f"{frame.name}: it has over {MAX_CATEGORIES:,} categories. Give its upper levels.")
    rows = frame.values.to_dicts()
    by_id = {row["name"]: row for row in rows} | {row["id"]: row for row in rows if row.get("id")}
    if not any(tier in frame.values for tier in TIERS):
        checks.parent_is_listed(frame, list(by_id))
    paths = []
    for at, row in enumerate(rows):
        path = [row[tier] for tier in TIERS if row.get(tier)]
        if path:
            paths.append(path + [row["name"]] * (row["name"].casefold() != path[-1].casefold()))
            continue
        path = [part.strip() for part in row["name"].split(">") if part.strip()]
        while (parent := by_id.get(row.get("parent"))) and parent is not row:
            path, row = [parent["name"], *path], parent
            if len(path) > MAX_LEVELS:
                raise InputError(f"{frame.place(at)}: its parents go round in a circle. Correct them.")
        paths.append(path)
    return [path for path in paths if path]

"""Reads ad requests from a JSON Lines file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from adrank.core.errors import InputError
from adrank.io.decoding import read_text


def read_requests(path: Path, defaults: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each request with its place in the file.

    A request's fields override `defaults`, except that it cannot lower their floor.
    """
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            fields = msgspec.json.decode(line, type=dict[str, Any])
        except (msgspec.MsgspecError, RecursionError) as error:
            raise InputError(
                f"{place}: {error}. Write each request as one JSON object on one line."
            ) from error
        request = defaults | {name: value for name, value in fields.items() if value is not None}
        # An invalid floor is left as it is, so that it is reported when the request is parsed.
        has_valid_floor = type(request["floor"]) in (int, float) and request["floor"] >= 0
        if has_valid_floor and defaults["floor"] is not None:
            request["floor"] = max(request["floor"], defaults["floor"])
        yield place, request

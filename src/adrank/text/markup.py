"""Refuses HTML whose shape would keep a parser busy for long: its time grows with depth x size."""

import numpy as np

from adrank.core.kernels import kernel, leaf
from adrank.core.keys import KEY
from adrank.core.ragged import place_in

MAX_NESTING, MAX_ATTRIBUTES = 512, 256
# In bytes x their depth, of which a parser does 250 million a second. Ordinary pages have a twentieth.
MAX_WORK = 400_000_000
# An inline tag that is left open is built again in every later block.
REOPENING_WORK = 1_000
FINE, TOO_DEEP, TOO_MANY_ATTRIBUTES, TOO_MUCH_WORK = range(4)
PROBLEMS = {
    TOO_DEEP: f"nests its tags more than {MAX_NESTING} deep",
    TOO_MANY_ATTRIBUTES: f"has a tag with more than {MAX_ATTRIBUTES} attributes",
    TOO_MUCH_WORK: "nests its tags too deeply for its size, or leaves too many open",
}


def _names(names: str) -> np.ndarray:
    return np.sort(np.array([int.from_bytes(name.encode()[-8:]) for name in names.split()], KEY))


# These have no end tag, or end where the next one starts.
_FLAT = _names(
    "a area base body br col colgroup dd dt embed form head hr html img input li link meta option p param "
    "source tbody td tfoot th thead tr track wbr"
)
_INLINE = _names("b big code em font i nobr s small strike strong tt u")
# Their end tag also closes what is open inside them, unless that is a wall.
_BLOCKS = _names(
    "article aside blockquote button center div dl figure footer header main nav ol section svg ul"
)
_WALLS = _names("applet marquee object table template")
_RAW = _names("script style textarea title")
_SVG, _SCRIPT = _names("svg")[0], _names("script")[0]
_OPEN, _CLOSE, _SLASH, _EQUALS, _SPACE = b"<>/= "
_BETWEEN, _IN_NAME, _BEFORE_VALUE, _IN_VALUE = range(4)


def markup_problem(html: str) -> str | None:
    return PROBLEMS.get(_survey(np.frombuffer(bytearray(html, "utf-8", "replace"), np.uint8)))


@kernel
def _survey(html: np.ndarray) -> int:
    names, inline = np.zeros(MAX_NESTING + 1, KEY), np.zeros((MAX_NESTING + 1, 2), KEY)
    depth = left_open = work = at = last = 0
    raw, svg_depth = KEY(0), MAX_NESTING
    while at < len(html) - 2:
        at += 1
        if html[at - 1] != _OPEN:
            continue
        closing = html[at] == _SLASH
        name, stop = _name(html, at + closing)
        if not name or (raw and not (closing and name == raw)):
            continue
        at, attributes, whole = _tag_end(html, stop)
        work += (at - last) * depth + left_open * REOPENING_WORK
        last, raw = at, KEY(0)
        if attributes > MAX_ATTRIBUTES:
            return TOO_MANY_ATTRIBUTES
        in_svg = depth > svg_depth
        if place_in(_FLAT, name) >= 0 or (html[at - 1] == _SLASH and (in_svg or name == _SVG)):
            continue
        if place_in(_RAW, name) >= 0 and (not in_svg or name == _SCRIPT):
            raw = KEY(0) if closing else name
        elif closing:
            depth, left_open = _closed(names, depth, name), _without(inline, left_open, name)
            svg_depth = svg_depth if depth > svg_depth else MAX_NESTING
        else:
            svg_depth = min(svg_depth, depth) if name == _SVG else svg_depth
            names[depth], depth = name, depth + 1
            # A parser reopens no more than three that are alike.
            if place_in(_INLINE, name) >= 0 and (inline[:left_open, 1] == whole).sum() < 3:
                inline[left_open, 0], inline[left_open, 1], left_open = name, whole, left_open + 1
        if max(depth, left_open) > MAX_NESTING:
            return TOO_DEEP
    return TOO_MUCH_WORK if work + (len(html) - last) * depth > MAX_WORK else FINE


@leaf
def _name(html: np.ndarray, at: int) -> tuple[np.uint64, int]:
    """Its last eight bytes in lower case, or 0 if no tag starts here."""
    name = KEY(0)
    if ord("a") <= html[at] | 32 <= ord("z"):
        while at < len(html) and html[at] > _SPACE and html[at] != _CLOSE and html[at] != _SLASH:
            name, at = name << KEY(8) | KEY(html[at] | 32), at + 1
    return name, at


@leaf
def _tag_end(html: np.ndarray, at: int) -> tuple[int, int, np.uint64]:
    """Where the tag ends, how many attributes it has, and a hash of them."""
    attributes, quote, whole, state = 0, 0, KEY(html[at - 1]), _BETWEEN
    while at < len(html) and (quote or html[at] != _CLOSE):
        byte = int(html[at])
        if quote:
            quote *= byte != quote
        elif state == _BEFORE_VALUE and byte > _SPACE:
            quote, state = (byte, _BETWEEN) if byte in (34, 39) else (0, _IN_VALUE)
        elif state != _BEFORE_VALUE and (byte <= _SPACE or (byte == _SLASH and state != _IN_VALUE)):
            state = _BETWEEN
        elif state <= _IN_NAME:
            attributes += state == _BETWEEN and byte != _EQUALS
            state = _BEFORE_VALUE if byte == _EQUALS else _IN_NAME
        whole, at = whole * KEY(31) + KEY(byte), at + 1
    return at, attributes, whole


@leaf
def _closed(names: np.ndarray, depth: int, name: np.uint64) -> int:
    is_wall = place_in(_WALLS, name) >= 0
    for level in range(depth - 1, -1, -1):
        if names[level] == name:
            return level
        blocked = place_in(_BLOCKS, names[level]) >= 0 and place_in(_BLOCKS, name) < 0
        if not is_wall and (blocked or place_in(_WALLS, names[level]) >= 0):
            break
    return depth


@leaf
def _without(inline: np.ndarray, count: int, name: np.uint64) -> int:
    for at in range(count - 1, -1, -1):
        if inline[at, 0] == name:
            inline[at, 0], inline[at, 1] = inline[count - 1, 0], inline[count - 1, 1]
            return count - 1
    return count

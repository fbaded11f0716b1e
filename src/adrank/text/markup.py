"""Refuses HTML whose shape would keep a parser busy for long: its time grows with depth x size."""

import numpy as np

from adrank.core.kernels import kernel, leaf
from adrank.core.keys import KEY
from adrank.core.ragged import place_in

MAX_NESTING = 512
MAX_ATTRIBUTES = 256
# Work is bytes x their depth, of which a parser does 250 million a second.
# Ordinary pages need a twentieth of this.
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
    """Packs tag names into sorted integers, in the way that `_read_name` does."""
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
# An end tag inside a wall closes nothing outside it.
_WALLS = _names("applet marquee object table template")
# These hold text in which no tag counts.
_RAW = _names("script style textarea title")
_SVG = _names("svg")[0]
_SCRIPT = _names("script")[0]
_OPEN = ord("<")
_CLOSE = ord(">")
_SLASH = ord("/")
_EQUALS = ord("=")
_SPACE = ord(" ")
_QUOTES = (ord('"'), ord("'"))
_LOWER_CASE_BIT = 32
# These are the states of reading a tag's attributes.
_BETWEEN, _IN_NAME, _BEFORE_VALUE, _IN_VALUE = range(4)
# These are the columns of the table of inline tags that are left open.
_NAME, _HASH = range(2)


def markup_problem(html: str) -> str | None:
    """Says why a page would be too slow to parse, or returns None if it is fine."""
    data = np.frombuffer(bytearray(html, "utf-8", "replace"), np.uint8)
    return PROBLEMS.get(_survey(data))


@kernel
def _survey(html: np.ndarray) -> int:
    """Follows the nesting of tags roughly as a parser would, and returns FINE or a key of PROBLEMS."""
    open_tags = np.zeros(MAX_NESTING + 1, KEY)
    depth = 0
    inline_tags = np.zeros((MAX_NESTING + 1, 2), KEY)
    inline_count = 0
    raw_tag = KEY(0)  # the tag whose text is being skipped, if any
    svg_depth = MAX_NESTING  # where the outermost open svg stands, if any
    work = 0
    previous_tag_end = 0
    i = 0
    while i < len(html) - 2:
        i += 1
        if html[i - 1] != _OPEN:
            continue
        closing = html[i] == _SLASH
        name, name_end = _read_name(html, i + 1 if closing else i)
        if not name or (raw_tag and not (closing and name == raw_tag)):
            continue
        i, attributes, tag_hash = _read_attributes(html, name_end)
        work += (i - previous_tag_end) * depth + inline_count * REOPENING_WORK
        previous_tag_end = i
        raw_tag = KEY(0)
        if attributes > MAX_ATTRIBUTES:
            return TOO_MANY_ATTRIBUTES
        in_svg = depth > svg_depth
        closes_itself = html[i - 1] == _SLASH and (in_svg or name == _SVG)
        if closes_itself or place_in(_FLAT, name) >= 0:
            continue
        if place_in(_RAW, name) >= 0 and (not in_svg or name == _SCRIPT):
            if not closing:
                raw_tag = name
        elif closing:
            depth = _depth_after_closing(open_tags, depth, name)
            inline_count = _remove_inline(inline_tags, inline_count, name)
            if depth <= svg_depth:
                svg_depth = MAX_NESTING
        else:
            if name == _SVG:
                svg_depth = min(svg_depth, depth)
            open_tags[depth] = name
            depth += 1
            # A parser reopens no more than three that are alike.
            if place_in(_INLINE, name) >= 0 and (inline_tags[:inline_count, _HASH] == tag_hash).sum() < 3:
                inline_tags[inline_count, _NAME] = name
                inline_tags[inline_count, _HASH] = tag_hash
                inline_count += 1
        if max(depth, inline_count) > MAX_NESTING:
            return TOO_DEEP
    work += (len(html) - previous_tag_end) * depth
    return TOO_MUCH_WORK if work > MAX_WORK else FINE


@leaf
def _read_name(html: np.ndarray, i: int) -> tuple[np.uint64, int]:
    """Returns a tag name's last eight bytes in lower case, or 0 if no tag starts here, and where it ends."""
    name = KEY(0)
    if ord("a") <= html[i] | _LOWER_CASE_BIT <= ord("z"):
        while i < len(html) and html[i] > _SPACE and html[i] != _CLOSE and html[i] != _SLASH:
            name = name << KEY(8) | KEY(html[i] | _LOWER_CASE_BIT)
            i += 1
    return name, i


@leaf
def _read_attributes(html: np.ndarray, i: int) -> tuple[int, int, np.uint64]:
    """Returns where the tag ends, how many attributes it has, and a hash of them."""
    attributes = 0
    open_quote = 0
    tag_hash = KEY(html[i - 1])
    state = _BETWEEN
    while i < len(html) and (open_quote or html[i] != _CLOSE):
        byte = int(html[i])
        if open_quote:
            if byte == open_quote:
                open_quote = 0
        elif state == _BEFORE_VALUE:
            if byte in _QUOTES:
                open_quote = byte
                state = _BETWEEN
            elif byte > _SPACE:
                state = _IN_VALUE
        elif byte <= _SPACE or (byte == _SLASH and state != _IN_VALUE):
            state = _BETWEEN
        elif state != _IN_VALUE and byte == _EQUALS:
            state = _BEFORE_VALUE
        elif state == _BETWEEN:
            attributes += 1
            state = _IN_NAME
        tag_hash = tag_hash * KEY(31) + KEY(byte)
        i += 1
    return i, attributes, tag_hash


@leaf
def _depth_after_closing(open_tags: np.ndarray, depth: int, name: np.uint64) -> int:
    """Returns the depth after an end tag, which is unchanged if a block or a wall stands in its way."""
    is_wall = place_in(_WALLS, name) >= 0
    for level in range(depth - 1, -1, -1):
        if open_tags[level] == name:
            return level
        blocked = place_in(_BLOCKS, open_tags[level]) >= 0 and place_in(_BLOCKS, name) < 0
        if not is_wall and (blocked or place_in(_WALLS, open_tags[level]) >= 0):
            break
    return depth


@leaf
def _remove_inline(inline_tags: np.ndarray, count: int, name: np.uint64) -> int:
    """Removes the last open inline tag of this name, if there is one, and returns how many are left."""
    for row in range(count - 1, -1, -1):
        if inline_tags[row, _NAME] == name:
            inline_tags[row, _NAME] = inline_tags[count - 1, _NAME]
            inline_tags[row, _HASH] = inline_tags[count - 1, _HASH]
            return count - 1
    return count

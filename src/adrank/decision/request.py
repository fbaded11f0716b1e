"""A request and a decision, the same in Python and on the command line."""

from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY

MAX_QUERY_CHARACTERS, MAX_CANDIDATES, MAX_SLOTS, MAX_VALUES = 10_000, 100_000, 10_000, 1_000
DEFAULT_SLOTS, DEFAULT_FLOOR = 3, 0.01

Id = str | int
Value = str | int | float | bool | None


class Page(Struct, forbid_unknown_fields=True):
    id: Id | None = None
    url: str | None = None
    title: str | None = None
    text: str | None = None
    html: str | None = None
    categories: Annotated[list[Id], Meta(max_length=MAX_VALUES)] | None = None


class Request(Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(max_length=MAX_QUERY_CHARACTERS)] | int | None = None
    page: Page | None = None
    candidates: Annotated[list[Id], Meta(max_length=MAX_CANDIDATES)] | None = None
    categories: Annotated[list[Id], Meta(max_length=MAX_VALUES)] | None = None
    user_id: Id | None = None
    site: Id | None = None
    context: Annotated[dict[str, Value | list[Value]], Meta(max_length=MAX_VALUES)] | None = None
    slots: Annotated[int, Meta(ge=0, le=MAX_SLOTS)] = DEFAULT_SLOTS
    floor: Annotated[float, Meta(ge=0, le=MAX_MONEY)] = DEFAULT_FLOOR
    explain: bool = False
    request_id: Id | None = None
    reach_weight: Annotated[float, Meta(ge=0, le=1_000)] = 0.0


AnyRequest = TypeVar("AnyRequest", bound=Request)


def parse_request[AnyRequest: Request](fields: Any, kind: type[AnyRequest] = Request) -> AnyRequest:  # type: ignore[assignment]
    """A field that is None has its default."""
    try:
        plain = msgspec.to_builtins(fields, enc_hook=_plain)
        given = (
            {
                name: value
                for name, value in plain.items()
                if value is not None or name not in kind.__struct_fields__
            }
            if type(plain) is dict
            else plain
        )
        # Files and data frames write 3 as 3.0 or "3". Over HTTP the types are the schema's.
        return msgspec.convert(given, kind, strict=kind is not Request)
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise InputError(
            f"The request is not valid: {error}. Its fields are {', '.join(kind.__struct_fields__)}."
        ) from error


def _plain(value: Any) -> Any:
    """Arrays, series and their scalars."""
    converted = np.asarray(value).tolist()
    if converted is value:
        raise TypeError(f"it holds a {type(value).__name__}")
    return converted


def as_id(value: Value) -> str:
    """The text that a file would hold."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).removesuffix(".0" * isinstance(value, float)).strip()


class RankedAd(Struct, omit_defaults=True):
    position: int
    ad_id: str
    title: str | None
    description: str | None
    url: str | None
    ctr: float  # at this position, in this list
    score: float  # the log-odds of a click at position 1
    bid: float | None
    price: float | None
    image_url: str | None = None
    explanation: dict[str, Any] | None = None
    reach: float | None = None  # of a click, with `reach_weight`
    # From the server only.
    token: str | None = None
    click_url: str | None = None
    impression_url: str | None = None
    propensity: float | None = None  # the chance of this ad at this position
    explored: bool = False


class Decision(Struct, omit_defaults=True):
    request_id: str
    model: str
    ads: list[RankedAd]
    lost: list[dict[str, Any]] | None = None  # with `explain`
    keywords: list[str] | None = None  # the page's, with `explain`

    def to_dict(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

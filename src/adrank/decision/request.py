"""A request and a decision, the same in Python and on the command line."""

from typing import Annotated, Any, TypedDict

import msgspec
import numpy as np
from msgspec import Meta, Struct

from adrank.core.errors import InputError
from adrank.core.money import MAX_MONEY

MAX_QUERY_CHARACTERS = 10_000
MAX_CANDIDATES = 100_000
MAX_SLOTS = 10_000
MAX_VALUES = 1_000
MAX_EXCLUDED = 10_000
DEFAULT_SLOTS = 3
DEFAULT_FLOOR = 0.01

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
    product_id: Id | None = None
    candidates: Annotated[list[Id], Meta(max_length=MAX_CANDIDATES)] | None = None
    categories: Annotated[list[Id], Meta(max_length=MAX_VALUES)] | None = None
    exclude: Annotated[list[Id], Meta(max_length=MAX_EXCLUDED)] | None = None
    min_relevance: Annotated[float, Meta(ge=0, le=1)] | None = None
    ads_per_advertiser: Annotated[int, Meta(ge=1, le=MAX_SLOTS)] = 1
    allow_sensitive: bool = False
    user_id: Id | None = None
    site: Id | None = None
    context: Annotated[dict[str, Value | list[Value]], Meta(max_length=MAX_VALUES)] | None = None
    slots: Annotated[int, Meta(ge=0, le=MAX_SLOTS)] = DEFAULT_SLOTS
    floor: Annotated[float, Meta(ge=0, le=MAX_MONEY)] = DEFAULT_FLOOR
    explain: bool = False
    request_id: Id | None = None
    reach_weight: Annotated[float, Meta(ge=0, le=1_000)] = 0.0
    ip: Annotated[str, Meta(max_length=256, description="The visitor's address.")] | None = None
    why: Annotated[list[Id], Meta(max_length=MAX_VALUES)] | None = None


def read_request[AnyRequest: Request](
    fields: Any, kind: type[AnyRequest], strict: bool = False
) -> AnyRequest:
    """A field that is None has its default. Unless `strict`, 3.0 and "3" are 3, as in a file."""
    try:
        plain = msgspec.to_builtins(fields, enc_hook=_plain)
        if type(plain) is dict:
            known = kind.__struct_fields__
            plain = {name: value for name, value in plain.items() if value is not None or name not in known}
        return msgspec.convert(plain, kind, strict=strict)
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise InputError(
            f"The request is not valid: {error}. Its fields are {', '.join(kind.__struct_fields__)}."
        ) from error


def _plain(value: Any) -> Any:
    """Converts arrays, series and their scalars."""
    converted = np.asarray(value).tolist()
    if converted is value:
        raise TypeError(f"it holds a {type(value).__name__}")
    return converted


def as_id(value: Value) -> str:
    """Returns the text that a file would hold for a value."""
    if type(value) is str:
        return value.strip()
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
    advertiser_id: str | None
    campaign_id: str | None
    product_id: str | None
    relevance: float | None = None  # the chance that a person would call it a good match
    image_url: str | None = None
    explanation: dict[str, Any] | None = None
    reach: float | None = None  # of a click, with `reach_weight`
    # From the server only.
    token: str | None = None
    click_url: str | None = None
    impression_url: str | None = None
    propensity: float | None = None  # the chance of this ad at this position
    explored: bool = False


class Why(TypedDict):
    """What became of an ad that a request asked about."""

    ad_id: str
    stage: str
    reason: str
    detail: str


class Decision(Struct, omit_defaults=True):
    request_id: str
    model: str
    ads: list[RankedAd]
    lost: list[dict[str, Any]] | None = None  # with `explain`
    keywords: list[str] | None = None  # the page's, with `explain`
    why: list[Why] | None = None

    def to_dict(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

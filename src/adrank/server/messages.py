"""The bodies of the event routes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from adrank.core.money import MAX_MONEY
from adrank.server.settings import MAX_EVENTS, MAX_ID_LENGTH

Name = Annotated[str, Meta(max_length=MAX_ID_LENGTH, pattern="^[^\\x00]*$")]


class Event(Struct, forbid_unknown_fields=True):
    type: Literal["impression", "click", "conversion"]
    token: str
    value: Annotated[float, Meta(ge=0, le=MAX_MONEY, description="Of a conversion.")] | None = None
    order_id: Name | int | None = None
    user_agent: Annotated[str, Meta(description="The visitor's, to tell known bots.")] | None = None
    ip: Annotated[Name, Meta(description="The visitor's, to tell repeats where there is no user.")] | None = (
        None
    )


class Events(Struct, forbid_unknown_fields=True):
    events: Annotated[list[Event], Meta(max_length=MAX_EVENTS)]


class Result(Struct):
    status: Literal["accepted", "duplicate", "rejected"]
    reason: str | None


class Results(Struct):
    results: list[Result]


class Problem(Struct):
    error: str

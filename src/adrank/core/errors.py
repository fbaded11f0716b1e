"""Defines the errors that users are meant to read."""


class InputError(ValueError):
    """The input cannot be used. The message names the place, the cause and the remedy."""

    number: int | None = None  # which of several requests it is about


class NotFound(InputError):
    """There is no such thing, or it belongs to another advertiser."""


class Forbidden(InputError):
    """The caller's role may not do this."""


class Conflict(InputError):
    """The thing has changed since the caller read it."""


class Unavailable(RuntimeError):
    """The disk or the database did not do what was asked. A later attempt may succeed."""

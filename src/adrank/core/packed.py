"""Hands many arrays to a kernel as one argument.

numba inspects every array of every call, which takes about 0.7 microseconds for each array in a named tuple.
A packed record is inspected once, when it is packed. It shares its arrays, so it sees changes made in place.
"""

from typing import Any, cast

from numba import types
from numba.experimental import structref

from adrank.core.kernels import kernel


@structref.register
class _PackedType(types.StructRef):
    pass


class Packed[Record](structref.StructRefProxy):
    """A named tuple of arrays and numbers. Only kernels can read it, as `value`."""

    value: Record

    def __init__(self, value: Record) -> None:
        """This signature is for kernels. Python code calls `pack`."""


structref.define_proxy(Packed, _PackedType, ["value"])


@kernel
def _pack(record: Any) -> Any:
    return Packed(record)


def pack[Record](record: Record) -> Packed[Record]:
    return cast(Packed[Record], _pack(record))

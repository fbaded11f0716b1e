"""The one way to declare a compiled kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from adrank.runtime.progress import say

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "cache": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}

_LEAF_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False, "forceinline": True}

# In a kernel, signed and unsigned integers mix to a float, so indices are converted first.
signed = cast(Callable[[Any], int], np.int64)


def kernel(function: Function) -> Function:
    return cast(Function, numba.njit(**_OPTIONS)(function))


def leaf(function: Function) -> Function:
    """A small kernel that allocates nothing, and so counts no references, which would outweigh its work."""
    return cast(Function, numba.njit(**_LEAF_OPTIONS)(function))


class _CompileNotice(event.Listener):
    """Explains the wait. numba sends this event only when its cache has no answer."""

    def __init__(self) -> None:
        self.announced: set[str] = set()

    def on_start(self, started: event.Event) -> None:
        package, _, rest = started.data["dispatcher"].py_func.__module__.partition(".")
        layer = rest.partition(".")[0]
        if package == "adrank" and layer not in self.announced:
            self.announced.add(layer)
            say("Compiling the %s kernels (once; they are cached for later runs)", layer)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())

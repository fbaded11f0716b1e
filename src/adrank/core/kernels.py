"""The one way to declare a compiled kernel."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from adrank.core.progress import say

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}

_LEAF_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False, "forceinline": True}

# In a kernel, signed and unsigned integers mix to a float, so indices are converted first.
signed = cast(Callable[[Any], int], np.int64)


class _Cache(FunctionCache):
    """numba readies its whole compiler before it loads a cached kernel, which is half of a short command."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def _compiled[Function: Callable[..., Any]](function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(**options)(function)
    # With nowhere to write, kernels are compiled in every run.
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _compiled(function, _OPTIONS)


def leaf[Function: Callable[..., Any]](function: Function) -> Function:
    """A small kernel that allocates nothing, and so counts no references, which would outweigh its work."""
    return _compiled(function, _LEAF_OPTIONS)


class _CompileNotice(event.Listener):
    """Explains the wait. numba sends this event only when its cache has no answer."""

    def __init__(self) -> None:
        self.announced: set[str] = set()

    def on_start(self, started: event.Event) -> None:
        package, _, rest = str(started.data["dispatcher"].py_func.__module__).partition(".")
        layer = rest.partition(".")[0]
        if package == "adrank" and layer not in self.announced:
            self.announced.add(layer)
            say("Compiling the %s kernels (once; they are cached for later runs)", layer)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())

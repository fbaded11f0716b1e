"""The one way to declare a compiled kernel."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys
from xxhash import xxh3_64

from adrank.core.progress import say

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}
_LEAF_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False, "forceinline": True}

# In a kernel, signed and unsigned integers mix to a float, so indices are converted first.
signed = cast(Callable[[Any], int], np.int64)


def _source_digest(package: Path) -> str:
    digest = xxh3_64()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# A kernel holds the kernels and constants that it uses from other files, but numba only watches its own.
_PACKAGE_DIGEST = _source_digest(Path(__file__).parents[1])


class _CacheFiles(CompileResultCacheImpl):
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{_PACKAGE_DIGEST}-{super().get_filename_base(fullname, abiflags)}"


class _Cache(FunctionCache):
    """numba's cache, keyed by the source of the whole package. It builds on classes that numba may change."""

    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would ready its whole compiler first, which is half of a short command."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full disk must not fail a kernel that has been compiled.
        with suppress(OSError):
            super().save_overload(signature, compiled)
            for path in Path(self.cache_path).glob("*.nb[ic]"):
                if not path.name.startswith(_PACKAGE_DIGEST):
                    path.unlink()


def _compiled[Function: Callable[..., Any]](function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(**options)(function)
    # With nowhere to write, kernels are compiled in every run.
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _compiled(function, _OPTIONS)


def leaf[Function: Callable[..., Any]](function: Function) -> Function:
    """Declares a small kernel that allocates nothing, and so can skip the counting of references."""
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

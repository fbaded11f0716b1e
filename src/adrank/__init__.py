"""Ranked, priced ads from an ad inventory and click logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adrank.learn.ranker import PairwiseRanker as PairwiseRanker
    from adrank.model.logs import evaluate as evaluate
    from adrank.model.model import Model as Model
    from adrank.model.model import load as load
    from adrank.model.request import Decision as Decision
    from adrank.runtime.errors import InputError as InputError
    from adrank.social.network import Network as Network
    from adrank.training.compare import compare as compare
    from adrank.training.keywords import compare_keywords as compare_keywords
    from adrank.training.keywords import extract_keywords as extract_keywords
    from adrank.training.keywords import train_keywords as train_keywords
    from adrank.training.train import train as train

__version__ = "0.1.0"

# Imported on first use, so that `adrank --help` does not wait for numba.
_HOMES = {
    "Decision": "model.request",
    "InputError": "runtime.errors",
    "Model": "model.model",
    "Network": "social.network",
    "PairwiseRanker": "learn.ranker",
    "compare": "training.compare",
    "compare_keywords": "training.keywords",
    "extract_keywords": "training.keywords",
    "train_keywords": "training.keywords",
    "evaluate": "model.logs",
    "load": "model.model",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adrank' has no attribute {name!r}")
    return getattr(import_module(f"adrank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

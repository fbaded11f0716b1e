"""Ranked, priced ads from an ad inventory and click logs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adrank.api.keywords import compare_keywords as compare_keywords
    from adrank.api.keywords import extract_keywords as extract_keywords
    from adrank.api.keywords import train_keywords as train_keywords
    from adrank.api.model import Model as Model
    from adrank.api.model import load as load
    from adrank.api.training import train as train
    from adrank.core.errors import InputError as InputError
    from adrank.decision.request import Decision as Decision
    from adrank.evaluation.compare import compare as compare
    from adrank.evaluation.logs import evaluate as evaluate
    from adrank.learn.ranker import PairwiseRanker as PairwiseRanker
    from adrank.social.network import Network as Network

__version__ = "0.1.0"

# Imported on first use, so that `adrank --help` does not wait for numba.
_HOMES = {
    "Decision": "decision.request",
    "InputError": "core.errors",
    "Model": "api.model",
    "Network": "social.network",
    "PairwiseRanker": "learn.ranker",
    "compare": "evaluation.compare",
    "compare_keywords": "api.keywords",
    "extract_keywords": "api.keywords",
    "train_keywords": "api.keywords",
    "evaluate": "evaluation.logs",
    "load": "api.model",
    "train": "api.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adrank' has no attribute {name!r}")
    return getattr(import_module(f"adrank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

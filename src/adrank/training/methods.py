"""Defines the training methods that `--method` names."""

from typing import Literal, NamedTuple

from adrank.core.errors import InputError
from adrank.learn.losses import LOGISTIC, MARGINS, SQUARED_HINGE, Loss

POINTWISE = Loss(points=LOGISTIC)
COMBINED = Loss(points=LOGISTIC, softmax=True)


class Method(NamedTuple):
    """Says how a model is trained: with what loss, on which requests, and what follows the linear fit."""

    losses: tuple[Loss, ...]  # validation chooses among them
    requests: Literal["clicked", "sampled", "all"]  # those that the linear model is fitted on
    calibration: Literal["none", "sigmoid", "last stage"]  # how its scores become click rates
    trees: bool = False

    @property
    def extended(self) -> bool:
        """Says whether the method has all features, or only the paper's."""
        return self.calibration == "last stage"


METHODS = {
    "baseline": Method(losses=(POINTWISE,), requests="sampled", calibration="none"),
    "lr": Method(losses=(POINTWISE,), requests="clicked", calibration="none"),
    "svm": Method(losses=(Loss(points=SQUARED_HINGE),), requests="clicked", calibration="sigmoid"),
    "pairwise": Method(losses=(Loss(pairs=SQUARED_HINGE),), requests="clicked", calibration="sigmoid"),
    "listwise": Method(losses=(Loss(softmax=True),), requests="clicked", calibration="last stage"),
    "combined": Method(losses=(COMBINED,), requests="all", calibration="last stage"),
    "boosted": Method(losses=(POINTWISE,), requests="all", calibration="last stage", trees=True),
    "auto": Method(losses=(COMBINED, POINTWISE), requests="all", calibration="last stage", trees=True),
}
NO_PAIRS = "learns from requests that have both a clicked and a skipped ad, and the log has none"


def method_named(name: str, pair_loss: str | None = None) -> Method:
    """Returns the method with this name. `pair_loss` replaces the loss of the method pairwise."""
    if name not in METHODS:
        raise InputError(f"The method is {name!r}. Choose one of {', '.join(METHODS)}.")
    if pair_loss is None:
        return METHODS[name]
    if name != "pairwise" or pair_loss not in MARGINS:
        raise InputError(
            f"The loss is {pair_loss!r}. With the method pairwise, choose one of {', '.join(MARGINS)}."
        )
    return METHODS[name]._replace(losses=(Loss(pairs=MARGINS[pair_loss]),))

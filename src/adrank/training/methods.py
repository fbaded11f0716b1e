"""The methods that `--method` names."""

from typing import Literal, NamedTuple

from adrank.core.errors import InputError
from adrank.learn.losses import LOGISTIC, MARGINS, SQUARED_HINGE, Loss

POINTWISE, COMBINED = Loss(points=LOGISTIC), Loss(points=LOGISTIC, softmax=True)


class Method(NamedTuple):
    losses: tuple[Loss, ...]  # validation chooses among them
    requests: Literal["clicked", "sampled", "all"]  # those that the linear model is fitted on
    level: Literal["own", "sigmoid", "last stage"]  # how its scores become click rates
    trees: bool = False

    @property
    def extended(self) -> bool:
        """Whether it has all features, or the paper's."""
        return self.level == "last stage"


METHODS = {
    "baseline": Method((POINTWISE,), "sampled", "own"),
    "lr": Method((POINTWISE,), "clicked", "own"),
    "svm": Method((Loss(points=SQUARED_HINGE),), "clicked", "sigmoid"),
    "pairwise": Method((Loss(pairs=SQUARED_HINGE),), "clicked", "sigmoid"),
    "listwise": Method((Loss(softmax=True),), "clicked", "last stage"),
    "combined": Method((COMBINED,), "all", "last stage"),
    "boosted": Method((POINTWISE,), "all", "last stage", trees=True),
    "auto": Method((COMBINED, POINTWISE), "all", "last stage", trees=True),
}
NO_PAIRS = "learns from requests that have both a clicked and a skipped ad, and the log has none"


def method_named(name: str, pair_loss: str | None = None) -> Method:
    if name not in METHODS:
        raise InputError(f"The method is {name!r}. Choose one of {', '.join(METHODS)}.")
    if pair_loss is None:
        return METHODS[name]
    if name != "pairwise" or pair_loss not in MARGINS:
        raise InputError(
            f"The loss is {pair_loss!r}. With the method pairwise, choose one of {', '.join(MARGINS)}."
        )
    return METHODS[name]._replace(losses=(Loss(pairs=MARGINS[pair_loss]),))

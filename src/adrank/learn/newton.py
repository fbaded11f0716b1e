"""Minimises a convex function by truncated Newton steps, with preconditioned conjugate gradients.

It knows no loss: a `Problem` gives it values, gradients, Hessian products and a preconditioner.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from adrank.core.progress import warn
from adrank.core.threads import one_blas_thread

MAX_STEPS = 200
MAX_PRODUCTS = 250
MAX_HALVINGS = 30
# The preconditioner is built again once the value has fallen to this share of what it was built at.
REBUILD_SHARE = 0.8
# Armijo's rule: a step must gain this share of what the gradient promises.
SUFFICIENT_DECREASE = 0.01
# A gain below this share of the value is lost in rounding.
ROUNDING = 1e-14

type Precondition = Callable[[np.ndarray], np.ndarray]


class Problem(Protocol):
    """A function to minimise. Its Hessian is taken at the weights last given to `value_and_gradient`."""

    def value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]: ...
    def hessian_product(self, vector: np.ndarray) -> np.ndarray: ...
    def preconditioner(self) -> Precondition: ...


class Solution(NamedTuple):
    """Says where the solver stopped, and after how many passes over the data."""

    weights: np.ndarray
    value: float
    passes: int
    converged: bool


def minimise(problem: Problem, start: np.ndarray, tolerance: float) -> Solution:
    """Descends from `start` until a step can gain no more than `tolerance` times the value."""
    with one_blas_thread():
        solution = _descend(problem, start, tolerance)
    if not solution.converged:
        warn("The solver stopped before it converged. Scale the features, or lower C.")
    return solution


def newton_step(problem: Problem, weights: np.ndarray) -> np.ndarray:
    """Returns the step from `weights` to the minimum of the quadratic model there."""
    _, gradient = problem.value_and_gradient(weights)
    step, _, _ = _conjugate_gradients(problem, gradient, problem.preconditioner())
    return step


def _descend(problem: Problem, weights: np.ndarray, tolerance: float) -> Solution:
    value, gradient = problem.value_and_gradient(weights)
    passes = 1
    value_at_build = np.inf
    for _ in range(MAX_STEPS):
        if value < REBUILD_SHARE * value_at_build:
            precondition = problem.preconditioner()
            value_at_build = value
        step, predicted_gain, products = _conjugate_gradients(problem, gradient, precondition)
        passes += products
        if predicted_gain <= ROUNDING * value:
            return Solution(weights, value, passes, converged=True)
        for _ in range(MAX_HALVINGS):
            next_value, next_gradient = problem.value_and_gradient(weights + step)
            passes += 1
            if next_value <= value + SUFFICIENT_DECREASE * (gradient @ step):
                break
            step /= 2
        else:
            # No length of this step lowers the value.
            return Solution(weights, value, passes, converged=predicted_gain <= tolerance * value)
        weights = weights + step
        value = next_value
        gradient = next_gradient
        if predicted_gain <= tolerance * value:
            return Solution(weights, value, passes, converged=True)
    return Solution(weights, value, passes, converged=False)


def _conjugate_gradients(
    problem: Problem, gradient: np.ndarray, precondition: Precondition
) -> tuple[np.ndarray, float, int]:
    """Roughly solves H·step = -gradient.

    Returns the step, the gain that the quadratic model predicts for it, and the Hessian products spent.
    """
    step = np.zeros_like(gradient)
    residual = -gradient
    direction = precondition(residual)
    squared_norm = float(residual @ direction)
    predicted_gain = 0.0
    for products in range(1, MAX_PRODUCTS + 1):
        if squared_norm <= 0:
            break
        product = problem.hessian_product(direction)
        length = squared_norm / float(direction @ product)
        step += length * direction
        residual -= length * product
        gain = 0.5 * length * squared_norm
        predicted_gain += gain
        # Nash's rule: go on while a product still earns a fair share of the average so far.
        if products * gain <= 0.5 * predicted_gain:
            break
        preconditioned = precondition(residual)
        previous_norm = squared_norm
        squared_norm = float(residual @ preconditioned)
        direction *= squared_norm / previous_norm
        direction += preconditioned
    return step, predicted_gain, products

"""Truncated Newton with preconditioned conjugate gradients. It knows no loss."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from adrank.core.progress import warn
from adrank.core.threads import one_blas_thread

MAX_STEPS = 200
MAX_PRODUCTS = 250
MAX_HALVINGS = 30


class Problem(Protocol):
    def value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]: ...
    def hessian_product(self, vector: np.ndarray) -> np.ndarray: ...
    def preconditioner(self) -> Callable[[np.ndarray], np.ndarray]: ...


class Solution(NamedTuple):
    weights: np.ndarray
    value: float
    passes: int
    converged: bool


def minimise(problem: Problem, start: np.ndarray, tolerance: float) -> Solution:
    """Stops once a step can gain no more than `tolerance` times the value."""
    with one_blas_thread():
        solution = _descend(problem, start, tolerance)
    if not solution.converged:
        warn("The solver stopped before it converged. Scale the features, or lower C.")
    return solution


def newton_step(problem: Problem, weights: np.ndarray) -> np.ndarray:
    """To the minimum of the quadratic model at `weights`."""
    gradient = problem.value_and_gradient(weights)[1]
    return _newton_step(problem, gradient, problem.preconditioner())[0]


def _descend(problem: Problem, weights: np.ndarray, tolerance: float) -> Solution:
    value, gradient = problem.value_and_gradient(weights)
    passes, value_at_build = 1, np.inf
    for _ in range(MAX_STEPS):
        if value < 0.8 * value_at_build:
            precondition, value_at_build = problem.preconditioner(), value
        step, promised, products = _newton_step(problem, gradient, precondition)
        passes += products
        if promised <= 1e-14 * value:
            return Solution(weights, value, passes, True)
        for _ in range(MAX_HALVINGS):
            next_value, next_gradient = problem.value_and_gradient(weights + step)
            passes += 1
            if next_value <= value + 0.01 * (gradient @ step):
                break
            step /= 2
        else:
            return Solution(weights, value, passes, promised <= tolerance * value)
        weights, value, gradient = weights + step, next_value, next_gradient
        if promised <= tolerance * value:
            return Solution(weights, value, passes, True)
    return Solution(weights, value, passes, False)


def _newton_step(
    problem: Problem,
    gradient: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, float, int]:
    """Roughly solves H·step = -gradient. Also returns the gain that the quadratic model promises."""
    step, residual = np.zeros_like(gradient), -gradient
    direction = precondition(residual)
    size, promised = float(residual @ direction), 0.0
    for products in range(1, MAX_PRODUCTS + 1):
        if size <= 0:
            break
        bent = problem.hessian_product(direction)
        length = size / float(direction @ bent)
        step += length * direction
        residual -= length * bent
        gain = 0.5 * length * size
        promised += gain
        # Nash's rule: go on while a product still earns a fair share of the average so far.
        if products * gain <= 0.5 * promised:
            break
        solved = precondition(residual)
        previous, size = size, float(residual @ solved)
        direction *= size / previous
        direction += solved
    return step, promised, products

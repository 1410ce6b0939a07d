"""Expected loss and its minimizer, for any loss function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from mcbayes.numerics.arrays import Array

type Loss = Callable[[Any, float], Any]

MAX_BRACKET_EXPANSIONS = 100  # each doubles the search range
RELATIVE_TOLERANCE = 1e-8  # of the bracket's width; about the square root of the float precision


def check_loss(loss: Loss) -> None:
    """Raise TypeError unless `loss` is a callable instance."""
    if isinstance(loss, type):
        raise TypeError(f"loss is the class {loss.__name__}; call it to make a loss, as in {loss.__name__}(...).")
    if not callable(loss):
        raise TypeError(f"loss must be one of mcbayes.losses, such as Quadratic(), or loss(theta, a), not {loss!r}.")


@np.errstate(all="ignore")
def compute_expected_loss(loss: Loss, values: Array, weights: Array, estimate: float) -> float:
    """Return the weighted mean of `loss(values, estimate)`.

    Args:
        loss: A function of an array of values, or of one value at a time.
        values: Shape (n,).
        weights: Shape (n,), with a sum of 1.
        estimate: The reported value.
    """
    try:
        costs = np.asarray(loss(values.copy(), estimate), dtype=float)
    except TypeError, ValueError:
        costs = np.empty(0)
    if costs.shape != values.shape:
        costs = np.array([float(loss(value, estimate)) for value in values.tolist()])
    return float(weights @ costs)


def minimize_expected_loss(compute_risk: Callable[[float], float], candidates: Array, *, confined: bool) -> float:
    """Return the minimizer of an expected loss: the best candidate, refined between its neighbors.

    Args:
        compute_risk: The expected loss of an estimate.
        candidates: Ascending estimates, shape (n,).
        confined: Whether the minimum is known to lie within the range of `candidates`.

    Raises:
        ValueError: If the expected loss is nowhere finite, or has no minimum.
    """
    grid = candidates.tolist()
    risks = [compute_risk(estimate) for estimate in grid]
    if not np.isfinite(risks).any():
        raise ValueError("The expected loss is NaN or infinite for every estimate; check the loss function.")
    best = int(np.nanargmin(risks)) if confined else _extend_grid(compute_risk, grid, risks)
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    with np.errstate(invalid="ignore"):
        result = optimize.minimize_scalar(
            lambda fraction: compute_risk(low + fraction * (high - low)),
            bounds=(0, 1),
            options={"xatol": RELATIVE_TOLERANCE},
        )
    return float(low + result.x * (high - low) if result.fun < risks[best] else grid[best])


def _extend_grid(compute_risk: Callable[[float], float], grid: list[float], risks: list[float]) -> int:
    """Extend `grid` and `risks` in place until they bracket the minimum, and return its index."""
    for _ in range(MAX_BRACKET_EXPANSIONS):
        best = int(np.nanargmin(risks))
        if 0 < best < len(grid) - 1:
            return best
        best_risk = risks[best]
        step = grid[-1] - grid[0] or 1.0
        index, estimate = (len(grid), grid[-1] + step) if best else (0, grid[0] - step)
        grid.insert(index, estimate)
        risks.insert(index, compute_risk(estimate))
        if not risks[index] < best_risk:
            return best or 1
    raise ValueError("The expected loss has no minimum: it decreases away from the posterior. Check the sign of loss.")

"""The comparison of a likelihood's gradient with finite differences."""

import numpy as np

from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.protocols import Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.gradient.density import GradientDensity
from mcbayes.inference.gradient.starts import draw_starts
from mcbayes.numerics.arrays import Array, iterate_blocks

# All heuristic.
START_COUNT, CHECKED_POINT_COUNT = 3, 2
STEPS = (1e-5, 1e-3, 1e-4, 1e-2, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10)  # in units of the prior's scale; the likeliest first
RELATIVE_TOLERANCE = 0.01
ROUNDING_ERROR = 1e-12  # relative, of a log-likelihood that is a long sum
MIN_DISCREPANCY_RATIO = 10  # to the uncertainty of the differences
BATCH_SIZE = 128  # coordinates
MAX_NAME_COUNT = 5


@np.errstate(all="ignore")
def verify_gradient(problem: Problem, evaluator: Evaluator) -> None:
    """Compare every derivative with central differences at two points, for about 4 d + 30 calls.

    Raises:
        ValueError: A derivative is not finite at either point, or no step size reproduces it while two adjacent ones
            agree with each other.
    """
    density = GradientDensity.from_problem(problem, evaluator)
    space = density.space
    starts = draw_starts(density, ReferenceSampler(problem.reference, space), START_COUNT, 0, np.random.default_rng(0))
    evaluations = density.gradients.evaluate_points(density.to_points(starts))
    evaluations = evaluations[np.argsort(-evaluations.log_density)[:CHECKED_POINT_COUNT]]
    gradients = evaluations.blobs[:, -space.dimension :]
    is_undefined = ~np.isfinite(gradients).any(axis=0)
    for point, value, gradient in zip(evaluations.points, evaluations.log_likelihood, gradients, strict=True):
        is_checked = ~space.integer & (np.isfinite(gradient) | is_undefined)
        expected = _find_conflicting_derivatives(density, point, value, gradient, np.flatnonzero(is_checked))
        if len(indices := np.flatnonzero(np.isfinite(expected))):
            names = ", ".join(repr(space.names[index]) for index in indices[:MAX_NAME_COUNT])
            others = f" and {len(indices) - MAX_NAME_COUNT} others" if len(indices) > MAX_NAME_COUNT else ""
            error = ValueError(
                f"gradient disagrees with finite differences of log_likelihood for {names}{others}: for "
                f"{space.names[indices[0]]!r} it is {gradient[indices[0]]:.6g}, and they give "
                f"{expected[indices[0]]:.6g}. It must be the derivative of the log-likelihood alone, without the "
                "prior, in declared order."
            )
            error.add_note(f"mcbayes compared them at {space.format_point(point)}")
            raise error


def _find_conflicting_derivatives(
    density: GradientDensity, point: Array, value: float, gradient: Array, columns: Array
) -> Array:
    """Return the numerical derivatives that contradict `gradient` in any of `columns`, else NaN: shape (d,)."""
    scales = density.transform.compute_scales(point[None])[0][0]
    differences = np.full((len(STEPS), len(point)), np.nan)
    steps = np.sort(STEPS)[::-1, None] * scales
    steps = (point + steps) - point  # exactly representable
    for step in STEPS:
        row = sum(other > step for other in STEPS)
        differences[row, columns] = _compute_differences(density, point, steps[row], columns)
        discrepancies = np.abs(differences[row] - gradient)
        columns = columns[~(discrepancies <= RELATIVE_TOLERANCE * np.abs(differences[row]))[columns]]
    # Adjacent step sizes give an error estimate; that of the smaller one includes rounding.
    uncertainties = np.abs(np.diff(differences, axis=0)) + ROUNDING_ERROR * (abs(value) + 1) / steps[1:]
    best_rows = np.nan_to_num(uncertainties, nan=np.inf).argmin(axis=0)
    estimates, uncertainties = (each[best_rows, np.arange(len(point))] for each in (differences[1:], uncertainties))
    is_conflict = ~(np.abs(estimates - gradient) <= MIN_DISCREPANCY_RATIO * uncertainties) & np.isfinite(uncertainties)
    return np.where(is_conflict & np.isin(np.arange(len(point)), columns), estimates, np.nan)


def _compute_differences(density: GradientDensity, point: Array, steps: Array, columns: Array) -> Array:
    """Return the central differences of the log-likelihood in `columns`, with NaN where they leave the support."""
    differences = np.full(len(columns), np.nan)
    for block in iterate_blocks(len(columns), BATCH_SIZE) if len(columns) else ():
        offsets = np.equal.outer(columns[block], np.arange(len(point))) * steps
        above, below = np.split(
            density.values.evaluate_points(point + np.vstack([offsets, -offsets])).log_likelihood, 2
        )
        differences[block] = (above - below) / (2 * steps[columns[block]])
    return np.where(np.isfinite(differences), differences, np.nan)

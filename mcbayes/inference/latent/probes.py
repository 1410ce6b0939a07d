"""Finite differences along the coordinate axes, with steps that follow scales over hundreds of decades."""

from dataclasses import dataclass

import numpy as np

from mcbayes.inference.latent.density import LatentDensity
from mcbayes.numerics.arrays import Array

# All heuristic. Differences are relative to the magnitude of the log-density.
TARGET_DIFFERENCE = 1e-7  # of a second difference; rounding and truncation then both give relative errors near 1e-7
MIN_DIFFERENCE = 1e-13  # a smaller one is mostly rounding error
FIRST_DIFFERENCE_WEIGHT = 1e-4  # limits the step along an axis without curvature
INITIAL_STEP, MAX_STEP_GROWTH, STEP_TOLERANCE, MAX_ITERATION_COUNT = 1e-4, 1e3, 3, 9


@dataclass(frozen=True)
class AxisProbe:
    """The log-density `value` at a point, and its central differences along m axes. The arrays have shape (m,)."""

    value: float
    steps: Array
    first_differences: Array
    second_differences: Array

    @property
    def resolution(self) -> float:
        """The smallest difference that rounding errors leave meaningful."""
        return MIN_DIFFERENCE * (abs(self.value) + 1)

    @property
    def slopes(self) -> Array:
        return self.first_differences / self.steps

    @property
    def curvatures(self) -> Array:
        """The negative second derivatives."""
        return -self.second_differences / self.steps / self.steps

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.curvatures).all())


def compute_differences(density: LatentDensity, point: Array, value: float, offsets: Array) -> tuple[Array, Array]:
    """Return the first and second central differences, shape (n,) each, along `offsets`, shape (n, d)."""
    above, below = np.split(density.compute_log_target(point + np.vstack([offsets, -offsets])), 2)
    return (above - below) / 2, (above - value) + (below - value)


def probe_axes(density: LatentDensity, point: Array, columns: Array, steps: Array | None = None) -> AxisProbe:
    """Take differences at `point` along `columns`, adapting `steps` until each has about TARGET_DIFFERENCE."""
    value = float(density.compute_log_target(point[None])[0])
    trial_steps = np.full(len(columns), INITIAL_STEP) if steps is None else steps.copy()
    probe = AxisProbe(value, trial_steps.copy(), *np.full((2, len(columns)), np.nan))
    pending, axes = np.arange(len(columns)), np.eye(len(point))[columns]
    for iteration in range(MAX_ITERATION_COUNT if np.isfinite(value) else 0):
        first, second = compute_differences(density, point, value, trial_steps[pending, None] * axes[pending])
        is_finite = np.isfinite(second)
        measured = pending[is_finite]
        probe.steps[measured] = trial_steps[measured]
        probe.first_differences[measured], probe.second_differences[measured] = first[is_finite], second[is_finite]
        sizes = np.maximum(np.abs(second), FIRST_DIFFERENCE_WEIGHT * np.abs(first))
        factors = np.minimum(np.sqrt(TARGET_DIFFERENCE * (abs(value) + 1) / sizes), MAX_STEP_GROWTH)
        factors[~is_finite] = 0.1 ** (2**iteration)
        trial_steps[pending] *= factors
        pending = pending[np.abs(np.log(factors)) > np.log(STEP_TOLERANCE)]
        if not len(pending):
            break
    return probe

"""Which parameters are scale hyperparameters.

With t for those and y for the other coordinates, the log-density must have the form

    F(S(t) y) - sum(P(t) y^2) / 2 + c(t),

where S and P are diagonal. The non-centered form of a model varies the multipliers S, and the centered form varies the
prior precisions P. At y = 0 the gradient is proportional to S, so a change of t predicts the change of the off-diagonal
Hessian. That prediction is the test. A wrong outcome costs calls, and cannot bias the draws.
"""

import numpy as np

from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.probes import AxisProbe, compute_differences, probe_axes
from mcbayes.numerics.arrays import Array

# All heuristic. Lengths are in units of the prior's scale.
ORIGIN_CANDIDATE_COUNT = 32
SHORT_SHIFT, LONG_SHIFT, MAX_TEST_STEP = -0.3, -5.0, 1e-3
MIN_AFFECTED_COUNT = 3
SCREENING_PAIR_COUNT, MAX_SCALAR_COUNT = 4, 12
ROUNDING_FRACTION = 0.1  # of the resolution of a probe
DIRECTION_COUNT, MAX_RELATIVE_MISMATCH = 3, 0.01


def find_origin(density: LatentDensity) -> Array | None:
    """Return the prior's median with centered parameters at 0, or a variant of it whose scales do not underflow."""
    origin = np.where(density.is_centered, 0, np.median(density.prior_draws, axis=0))
    is_element = _mask_vector_elements(density)
    is_varied = ~density.is_centered | (~is_element & is_element.any())
    candidates = [origin, *np.where(is_varied, density.prior_draws[:ORIGIN_CANDIDATE_COUNT], origin)]
    return next((point for point in candidates if np.isfinite(density.compute_log_target(point[None])[0])), None)


def find_hyperparameters(density: LatentDensity, origin: Array, rng: np.random.Generator) -> Array:
    """Return the mask of the scale hyperparameters, shape (d,).

    A test takes 2 d calls, so cheaper ones come first: a Gaussian posterior is dismissed in about 8 d calls.
    """
    columns, is_found = np.arange(len(origin)), np.zeros(len(origin), bool)
    probe = probe_axes(density, origin, columns)
    if not probe.is_finite or not _has_hyperparameter(density, origin, probe, rng):
        return is_found
    # A prior far wider than the likelihood is invisible until a long shift narrows it, which may expose others.
    for shift in (SHORT_SHIFT, LONG_SHIFT, SHORT_SHIFT):
        candidates = columns[_mask_curvature_changes(density, origin, probe, shift) & ~is_found]
        found = [index for index in candidates if _test_shift(density, origin, probe, index, shift, columns, rng)]
        is_found[found] = True
        if shift == LONG_SHIFT:
            origin = origin + shift * np.isin(columns, found)
            if not found or not (probe := probe_axes(density, origin, columns)).is_finite:
                break
    return is_found


def _has_hyperparameter(density: LatentDensity, origin: Array, probe: AxisProbe, rng: np.random.Generator) -> bool:
    """Test the scalar parameters if they are few, and any other only if it passes on a few columns."""
    columns, is_scalar = np.arange(len(origin)), ~_mask_vector_elements(density)
    is_likely = is_scalar & (is_scalar.sum() <= MAX_SCALAR_COUNT)
    # Adjacent columns, since distant coefficients of a local basis do not interact.
    starts = np.linspace(0, len(origin) - 1, 2 * SCREENING_PAIR_COUNT + 1).astype(int)[1::2]
    pairs = np.union1d(starts, starts + 1)
    return any(
        (is_likely[index] or _test_shift(density, origin, probe, index, SHORT_SHIFT, pairs, rng))
        and _test_shift(density, origin, probe, index, SHORT_SHIFT, columns, rng)
        for index in columns[_mask_curvature_changes(density, origin, probe, SHORT_SHIFT)]
    ) or any(_test_shift(density, origin, probe, index, LONG_SHIFT, columns, rng) for index in columns[is_likely])


def _mask_vector_elements(density: LatentDensity) -> Array:
    return np.array([name.endswith("]") for name in density.space.names])


def _mask_curvature_changes(density: LatentDensity, origin: Array, probe: AxisProbe, shift: float) -> Array:
    """Return which coordinates change the curvature along one direction that involves all the others."""
    shifts = shift * np.eye(len(origin))
    direction = np.minimum(probe.steps, MAX_TEST_STEP) * density.is_centered
    points = np.vstack([origin, origin + shifts])
    above, center, below = (density.compute_log_target(points + sign * direction) for sign in (1, 0, -1))
    second_differences = (above - center) + (below - center)
    return np.abs(second_differences[1:] - second_differences[0]) > probe.resolution


def _test_shift(
    density: LatentDensity,
    origin: Array,
    full_probe: AxisProbe,
    index: int,
    shift: float,
    columns: Array,
    rng: np.random.Generator,
) -> bool:
    """Return whether `shift` in coordinate `index` only rescales several of `columns`, or their prior precisions."""
    columns = columns[columns != index]
    before = AxisProbe(
        full_probe.value,
        full_probe.steps[columns],
        full_probe.first_differences[columns],
        full_probe.second_differences[columns],
    )
    axes = np.eye(len(origin))
    shifted = origin + shift * axes[index]
    after = probe_axes(density, shifted, columns, before.steps)
    resolution = before.resolution + after.resolution
    has_new_slope = np.abs(after.slopes - before.slopes) * np.minimum(before.steps, after.steps) > resolution
    is_measurable = np.minimum(np.abs(before.first_differences), np.abs(after.first_differences)) > resolution
    multipliers = np.where(has_new_slope & is_measurable, after.slopes / before.slopes, 1)
    effects = np.abs(np.log(multipliers)) + np.abs(after.curvatures / before.curvatures - 1)
    changes = np.minimum(np.nan_to_num(effects), 1) * np.abs(before.second_differences)
    is_affected = changes > resolution
    if not after.is_finite or np.any(multipliers <= 0) or is_affected.sum() < MIN_AFFECTED_COUNT:
        return False
    if np.any(is_affected & ~density.is_centered[columns]):
        return False

    def compute_cross_terms(point: Array, probe: AxisProbe, offsets: Array) -> Array:
        _, second_differences = compute_differences(density, point, probe.value, offsets @ axes[columns])
        return second_differences - (offsets / probe.steps) ** 2 @ probe.second_differences

    steps = np.minimum(np.minimum(before.steps, after.steps * multipliers), MAX_TEST_STEP)
    offsets = steps * (is_measurable | ~has_new_slope) * rng.uniform(-1, 1, (DIRECTION_COUNT, len(columns)))
    mismatches = compute_cross_terms(shifted, after, offsets / multipliers) - compute_cross_terms(
        origin, before, offsets
    )
    tolerance = MAX_RELATIVE_MISMATCH * np.linalg.norm(changes * (steps / before.steps) ** 2)
    return bool(np.all(np.abs(mismatches) < tolerance + ROUNDING_FRACTION * resolution))

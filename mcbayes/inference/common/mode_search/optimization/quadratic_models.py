"""Local quadratic models of the log-density by finite differences: Gauss-Newton and Newton."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.mode_search.optimization.problem import SearchBox, SearchEvaluations, SearchTask
from mcbayes.numerics.arrays import Array

# Steps are in standard deviations of the previous model, so they depend on neither units nor correlations.
MIN_JACOBIAN_STEP = 1e-3
MIN_HESSIAN_STEP = 0.02
MAX_STEP = 1.5
CURVATURE_TO_NOISE_RATIO = 60.0  # heuristic: a second difference is this many standard deviations of the noise
ROUNDING_NOISE = 1e-14  # relative to the log-density
INITIAL_RELATIVE_STEP = 1e-4
MAX_RELATIVE_STEP = 0.02  # of a parameter's magnitude or range, for a smooth function
MAX_SPAN_FRACTION = 0.1
MAX_STEP_CHANGE = 100.0  # factor per model
MAX_STENCIL_ATTEMPTS = 5
MAX_CURVATURE_EXCESS = 1e4  # over the intended second difference, beyond which the stencil is rebuilt
SHRINK_FACTOR = 0.03  # after a stencil with a non-finite value
MIN_GRADIENT_DIMENSION = 8  # below it the corners are cheaper, if a gradient costs three values
MIN_STEP_ULPS = 64
REMAINDER_TOLERANCE = 1e-6  # of the change in log-density, below which residuals explain all of it


@dataclass(frozen=True)
class QuadraticModel:
    """The log-density near a point, in the k free parameters divided by `units`, so that no square overflows."""

    units: Array  # (k,)
    gradient: Array  # (k,)
    precision: Array  # (k, k), positive semidefinite
    steps: Array  # (k, k); its columns are the finite-difference steps for the next model


def get_parameter_scales(point: Array, box: SearchBox) -> Array:
    """Return each parameter's magnitude, limited to its range; the range for a periodic parameter or a zero."""
    scales = np.where(np.isfinite(box.upper - box.lower), np.minimum(np.abs(point), box.spans), np.abs(point))
    return np.where(box.periodic | (scales == 0), box.spans, scales)


def build_initial_steps(point: Array, box: SearchBox, is_free: Array, is_linear: Array, noise: float) -> Array:
    """Return finite-difference steps for a point whose curvature is unknown, shape (k, k)."""
    scales = get_parameter_scales(point, box)
    scales = np.where(is_linear, np.maximum(scales, INITIAL_RELATIVE_STEP * box.spans), scales)
    return np.diag(scales[is_free] * min(INITIAL_RELATIVE_STEP + noise, MAX_RELATIVE_STEP))


def _choose_step_length(center: SearchEvaluations, noise: float, min_length: float) -> float:
    """Return the step, in standard deviations, at which differences stand clear of noise and rounding."""
    noise_length = min(np.sqrt(CURVATURE_TO_NOISE_RATIO * noise), MAX_STEP)
    rounding_length = np.sqrt(ROUNDING_NOISE * abs(center.log_density)) / MIN_HESSIAN_STEP
    return float(max(min_length, noise_length, rounding_length))


def _get_step_limits(point: Array, box: SearchBox, is_free: Array) -> tuple[Array, Array]:
    """Return the shortest and the longest finite-difference step in each free parameter."""
    longest = MAX_SPAN_FRACTION * np.where(box.periodic, box.spans, box.upper - box.lower)
    return MIN_STEP_ULPS * np.spacing(np.abs(point[is_free])), longest[is_free]


def _offset_point(point: Array, is_free: Array, offsets: Array) -> Array:
    points = np.tile(point, (len(offsets), 1))
    points[:, is_free] += offsets
    return points


def fit_gauss_newton_model(
    center: SearchEvaluations,
    steps: Array,
    box: SearchBox,
    is_free: Array,
    noise: float,
    probes: SearchEvaluations | None = None,
) -> SearchTask[QuadraticModel | None]:
    """Model the log-density from the Jacobian of the residuals, in k calls.

    A parameter that also acts through the prior or the normalization, such as a jitter, takes one more call for its
    own second derivative.

    Args:
        center: One evaluated point.
        steps: Finite-difference steps, of which the diagonal is used, shape (k, k).
        box: The bounds.
        is_free: Mask of the k parameters to vary, shape (d,).
        noise: Standard deviation of the noise in the log-likelihood.
        probes: The reply to the task's first request, if it is known. That request depends on no value of `center`.
    """
    point = center.points
    shortest, longest = _get_step_limits(point, box, is_free)
    signs = np.where(box.upper - point > point - box.lower, 1, -1)[is_free]
    lengths = signs * np.clip(np.diag(steps), shortest, longest)
    if probes is None:
        probes = yield _offset_point(point, is_free, np.diag(lengths))
    if not (is_finite := np.isfinite(probes.log_density)).all():
        lengths = np.where(is_finite, lengths, -lengths)
        probes = yield _offset_point(point, is_free, np.diag(lengths))
        is_finite = np.isfinite(probes.log_density)

    changes = np.where(is_finite[:, None], probes.residuals - center.residuals, 0)
    gradient = -changes @ center.residuals
    precision = changes @ changes.T
    curvatures = np.diag(precision).copy()
    gains = np.where(is_finite, probes.log_density - center.log_density, 0)
    remainders = gains - gradient + curvatures / 2
    tolerances = REMAINDER_TOLERANCE * np.abs(gains) + ROUNDING_NOISE * abs(center.log_density)
    if (has_remainder := np.abs(remainders) > tolerances).any():
        far_probes = yield _offset_point(point, is_free, 2 * np.diag(lengths)[has_remainder])
        measured = 2 * gains[has_remainder] - (far_probes.log_density - center.log_density)
        measured = np.where(np.isfinite(measured), measured, 0)
        gradient[has_remainder] = gains[has_remainder] + measured / 2
        curvatures[has_remainder] = np.maximum(curvatures[has_remainder], measured)
        np.fill_diagonal(precision, curvatures)

    factors = _choose_step_length(center, noise, MIN_JACOBIAN_STEP) / np.sqrt(curvatures)
    next_lengths = np.abs(lengths) * np.minimum(factors, np.where(curvatures > 0, MAX_STEP_CHANGE, 2))
    return QuadraticModel(
        np.abs(lengths),
        gradient * np.sign(lengths),
        precision * np.outer(np.sign(lengths), np.sign(lengths)),
        np.diag(next_lengths),
    )


def fit_newton_model(
    center: SearchEvaluations,
    steps: Array,
    box: SearchBox,
    is_free: Array,
    noise: float,
    probes: SearchEvaluations | None = None,
    compute_gradients: Callable[[Array, Array], Array] | None = None,
) -> SearchTask[QuadraticModel | None]:
    """Model the log-density from its values, in k (k + 3) / 2 calls; negative curvatures are reflected.

    The arguments are those of `fit_gauss_newton_model`, but the columns of `steps` may point in any direction.
    With `compute_gradients`, as in `PosteriorDensity`, k + 1 gradients replace the stencil's k (k - 1) / 2 corners.

    Returns:
        The model, or None if no stencil has finite values.
    """
    point, free_count = center.points, len(steps)
    if free_count < MIN_GRADIENT_DIMENSION:
        compute_gradients = None
    rows, columns = np.triu_indices(0 if compute_gradients else free_count, 1)
    shortest, longest = _get_step_limits(point, box, is_free)
    step_length = _choose_step_length(center, noise, MIN_HESSIAN_STEP)
    for attempt in range(MAX_STENCIL_ATTEMPTS):
        steps = steps / np.maximum(np.max(np.abs(steps) / longest[:, None], axis=0), 1)
        steps = steps / np.minimum(np.max(np.abs(steps) / shortest[:, None], axis=0), 1)
        # The stencil moves off a bound, and the gradient is extrapolated back.
        reach = 2 * np.abs(steps).max(axis=1)
        shift = np.clip(0, (box.lower - point)[is_free] + reach, (box.upper - point)[is_free] - reach)
        corner_offsets = steps.T[rows] + steps.T[columns]  # in the same batch, which keeps more workers busy
        offsets = np.vstack([steps.T, -steps.T, corner_offsets, np.zeros((int(shift.any()), free_count))])
        if attempt or probes is None:
            probes = yield _offset_point(point, is_free, shift + offsets)
        values = probes.log_density
        middle = values[-1] if shift.any() else center.log_density
        forward, backward = values[:free_count] - middle, values[free_count : 2 * free_count] - middle
        curvatures = -forward - backward
        excess = np.abs(curvatures) / step_length**2
        is_finite = np.isfinite(curvatures)
        if is_finite.all() and (excess.max() < MAX_CURVATURE_EXCESS or attempt == MAX_STENCIL_ATTEMPTS - 1):
            break
        steps = steps * np.where(is_finite, np.clip(excess**-0.5, SHRINK_FACTOR**2, 1), SHRINK_FACTOR)
    else:
        return None

    corners = values[2 * free_count :][: len(rows)] - middle
    mixed = forward[rows] + forward[columns] - corners
    hessian = np.diag(curvatures)
    hessian[rows, columns] = hessian[columns, rows] = np.where(np.isfinite(mixed), mixed, 0)
    if compute_gradients:
        points = _offset_point(point, is_free, shift + np.vstack([np.zeros(free_count), steps.T]))
        slopes = compute_gradients(points, get_parameter_scales(point, box))[:, is_free] @ steps
        changes = np.nan_to_num(slopes[0] - slopes[1:], posinf=0, neginf=0)
        hessian = np.where(np.eye(free_count, dtype=bool), hessian, (changes + changes.T) / 2)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    units = np.abs(steps).max(axis=1)
    try:
        inverse_steps = np.linalg.inv(steps / units[:, None])
    except np.linalg.LinAlgError:
        return None
    gradient = inverse_steps.T @ ((forward - backward) / 2 + hessian @ (inverse_steps @ (shift / units)))
    root = np.sqrt(np.abs(eigenvalues))[:, None] * eigenvectors.T @ inverse_steps

    # The next steps whiten the curvature, plus a term that limits their growth and their extent in each parameter.
    limits = np.maximum(MAX_RELATIVE_STEP * get_parameter_scales(point, box)[is_free], np.abs(steps).max(axis=1))
    conditional_lengths = units * step_length / np.linalg.norm(root, axis=0)
    limits = np.minimum(np.maximum(limits, conditional_lengths), longest) if not noise else longest
    stacked = np.vstack(
        [root @ (steps / units[:, None]) / step_length, steps / limits[:, None], np.eye(free_count) / MAX_STEP_CHANGE]
    )
    if not np.isfinite(stacked).all():
        return None
    _, singular_values, directions = np.linalg.svd(stacked, full_matrices=False)
    return QuadraticModel(units, gradient, root.T @ root, steps @ directions.T / singular_values)

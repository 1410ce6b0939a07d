"""Detection of a narrow mode on top of a broad one, from the points that were evaluated to sample the broad one.

A polynomial describes the broad mode's log-density, so the residual at a point is its log importance weight under a
very accurate proposal. A residual far above those of its neighbors is the tail of a narrow mode, even if it is tiny.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import LogDensity, evaluate_density
from mcbayes.inference.common.mode_search.laplace import LaplaceMode
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import OptimizationState, maximize_bfgs, run_batched_tasks

# All heuristic.
MAX_MODE_COUNT = 3
MAX_DEGREE, MAX_TERM_COUNT, MIN_POINTS_PER_TERM = 4, 130, 10  # a quadratic has 120 terms in 14 dimensions
MAX_DEFICIT = 3.0  # in log-density below the mode, plus one per dimension
TESTED_POINT_COUNT, NEIGHBOR_COUNT = 40, 16
MIN_CONTRAST = 10.0  # of a residual to the median absolute residual of its neighbors
RELATIVE_ROUNDING_ERROR = 1e-13
MAX_START_COUNT, MAX_ITERATION_COUNT = 3, 12
MAX_TAIL_ITERATION_COUNT = 4  # the log of the excess is nearly quadratic, so a real mode is reached by then
INITIAL_STEP, MAX_STEP = 0.01, 0.5  # in standard deviations of the broad mode
MIN_LOG_EXCESS = 1.0  # of a narrow mode's top over the polynomial


@np.errstate(all="ignore")
def find_narrow_modes(evaluated: DensityPoints, modes: Sequence[LaplaceMode], density: LogDensity) -> DensityPoints:
    """Return the tops of narrow modes within `modes`. This costs no call unless `evaluated` has an outlier."""
    tops = [evaluated[:0]]
    if modes and not density.space.integer.any():
        evaluated = evaluated.select_finite()
        distances = np.array([mode.compute_squared_distance(evaluated.points) for mode in modes])
        labels = np.nan_to_num(distances, nan=np.inf).argmin(axis=0)
        for label, mode in enumerate(modes[:MAX_MODE_COUNT]):
            is_central = evaluated.log_density > mode.log_density - MAX_DEFICIT - density.space.dimension
            tops.append(_search_mode(evaluated[is_central & (labels == label)], mode, density))
    return DensityPoints.concatenate(tops)


def _search_mode(sample: DensityPoints, mode: LaplaceMode, density: LogDensity) -> DensityPoints:
    """Maximize the excess over the polynomial from the outliers of `sample`, which lies within `mode`."""
    space, dimension = density.space, density.space.dimension
    max_term_count = min(MAX_TERM_COUNT, len(sample) / MIN_POINTS_PER_TERM)
    degrees = [degree for degree in range(2, MAX_DEGREE + 1) if comb(dimension + degree, degree) <= max_term_count]
    if not degrees:
        return sample[:0]
    offsets, periods = sample.points - mode.location, np.ptp(space.bounds, axis=1)
    offsets = np.where(space.periodic, offsets - periods * np.rint(offsets / periods), offsets)
    scales = np.abs(offsets).max(axis=0)
    if not np.all((scales > 0) & np.isfinite(scales)):
        return sample[:0]
    left_vectors, singular_values, right_vectors = np.linalg.svd(offsets / scales, full_matrices=False)
    whitened = left_vectors * np.sqrt(len(sample))
    axes = singular_values[:, None] * right_vectors * scales / np.sqrt(len(sample))
    predict = _fit_polynomial(whitened, sample.log_density - mode.log_density, degrees[-1])
    residuals = sample.log_density - mode.log_density - predict(whitened)
    rounding_error = RELATIVE_ROUNDING_ERROR * (1 + np.abs(sample.log_density).max())

    def compute_log_excess(points: Array) -> Array:
        """Return the log of the narrow mode's density over the broad one's, which is nearly quadratic."""
        log_ratios = density.evaluate_points(mode.location + points @ axes).log_density - mode.log_density
        log_ratios -= predict(points)
        return np.where(log_ratios > 0, log_ratios + np.log(-np.expm1(-log_ratios)), -np.inf)

    def should_stop(point: Array, values: list[float]) -> bool:
        """Also stop outside the sample, where the excess is only the error of the polynomial."""
        max_iteration_count = MAX_ITERATION_COUNT if values[-1] > 0 else MAX_TAIL_ITERATION_COUNT
        return len(values) > max_iteration_count or bool(np.linalg.norm(point) > radius)

    radius = np.linalg.norm(whitened, axis=1).max()
    starts = whitened[_find_outliers(whitened, residuals, rounding_error)]
    tasks = [
        maximize_bfgs(
            OptimizationState(start, value, INITIAL_STEP * np.eye(dimension)),
            should_stop=should_stop,
            max_step=MAX_STEP,
        )
        for start, value in zip(starts, compute_log_excess(starts), strict=True)
        if np.isfinite(value)
    ]
    tops = [end.point for end in run_batched_tasks(tasks, compute_log_excess) if end.value > MIN_LOG_EXCESS]
    return evaluate_density(density, mode.location + np.reshape(tops, (-1, dimension)) @ axes)


def _fit_polynomial(points: Array, values: Array, degree: int) -> Callable[[Array], Array]:
    """Fit `values` (n,) at `points` (n, d) by least squares, and again without the largest residuals."""
    factor_indices = np.array(list(combinations_with_replacement(range(points.shape[1] + 1), degree))).T

    def compute_terms(points: Array) -> Array:
        factors = np.vstack([np.ones(len(points)), points.T])
        terms = factors[factor_indices[0]]
        for indices in factor_indices[1:]:
            terms *= factors[indices]
        return terms

    terms = compute_terms(points)
    gram = terms @ terms.T
    coefficients = np.linalg.lstsq(gram, terms @ values)[0]
    residuals = values - coefficients @ terms
    excluded = np.argsort(residuals)[-TESTED_POINT_COUNT // 2 :]
    residuals[excluded] = 0
    coefficients += np.linalg.lstsq(gram - terms[:, excluded] @ terms[:, excluded].T, terms @ residuals)[0]
    return lambda points: coefficients @ compute_terms(points)


def _find_outliers(points: Array, residuals: Array, rounding_error: float) -> Array:
    """Return the indices of the few residuals that most exceed those of their neighbors, if any does by enough."""
    # The polynomial is least accurate far from the center, where the largest residuals would otherwise all lie.
    scores = residuals / (1 + np.vecdot(points, points)) ** 2
    tested = np.argsort(scores)[-TESTED_POINT_COUNT:]
    squared_distances = np.vecdot(points, points) - 2 * points[tested] @ points.T
    neighbors = np.argpartition(squared_distances, NEIGHBOR_COUNT, axis=1)[:, :NEIGHBOR_COUNT]
    contrasts = residuals[tested] / (np.median(np.abs(residuals[neighbors]), axis=1) + rounding_error)
    order = np.argsort(-contrasts)[:MAX_START_COUNT]
    return tested[order[contrasts[order] > MIN_CONTRAST]]

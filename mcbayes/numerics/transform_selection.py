"""Selection of the elementwise transforms under which weighted points are most nearly Gaussian."""

import numpy as np

from mcbayes.numerics.arrays import TINY, Array, multiply_matrices
from mcbayes.numerics.cancellation import poll_cancellation
from mcbayes.numerics.transforms import ASINH, LINEAR, PROBIT, SOFT_LOG, ElementwiseTransform

# PROBIT cannot resolve distances to a bound below 1e-16 scales. Points this close, in scales, imply mass there.
MIN_PROBIT_DISTANCE = 1e-8
CORRELATION_JITTER = 1e-13  # above the rounding error of a correlation, so that collinear points can be solved for

# Heuristic values.
MAX_BOUND_DISTANCE = 30  # in scales from the center; a farther bound is ignored
LOGIT_SCALE_FACTOR = 4  # times the distance between the bounds: SOFT_LOG is then nearly a logit
LOG_SCALE_FACTOR = 100  # times the points' range: SOFT_LOG is then nearly a logarithm
PROBIT_SCALE_FACTORS = (1.5, 8)  # times the points' scale
ASINH_SCALE_FACTORS = (2, 0.4)  # likewise, for moderately heavy tails and for a Cauchy distribution
LINEAR_BONUS = 0.02  # log-likelihood per point; a user's log-density is smoothest in its own coordinates
ASINH_PENALTY = 0.05  # log-likelihood per point
SWEEP_COUNT = 2  # passes of coordinate ascent


def fit_gaussianizing_transforms(
    points: Array, weights: Array, linear: ElementwiseTransform
) -> list[ElementwiseTransform]:
    """Choose each coordinate's kind to maximize the likelihood of a multivariate Gaussian (Box & Cox 1964).

    Args:
        points: Shape (n, d).
        weights: They sum to 1, shape (n,).
        linear: The standardizing transform of the points.

    Returns:
        The distinct transforms among `linear`, the best without ASINH, and the best overall.
    """
    candidates = _build_candidates(points, linear)
    correlation, scores = _score_candidates(candidates, points, weights)
    scores[0] += LINEAR_BONUS
    asinh_start = len(candidates) - len(ASINH_SCALE_FACTORS)
    scores[asinh_start:] -= ASINH_PENALTY
    kinds = np.array([candidate.kind for candidate in candidates])
    scales = np.array([candidate.scale for candidate in candidates])
    min_distance = np.minimum(points - linear.low, linear.high - points).min(axis=0)
    has_pole = min_distance < MIN_PROBIT_DISTANCE * linear.scale
    scores[(kinds == PROBIT) & has_pole] = -np.inf

    local_optima = [_optimize_choice(correlation, scores[:asinh_start], initial_choice) for initial_choice in (0, 1)]
    _, best_without_asinh = max(local_optima, key=lambda optimum: optimum[0])
    _, best = _optimize_choice(correlation, scores, best_without_asinh)
    choices = {(0,) * len(best), tuple(best_without_asinh), tuple(best)}
    return [linear.replace_kinds(np.choose(choice, kinds), np.choose(choice, scales)) for choice in sorted(choices)]


def _build_candidates(points: Array, linear: ElementwiseTransform) -> list[ElementwiseTransform]:
    """Return the candidates, with `linear` first, SOFT_LOG second and ASINH last."""
    is_near_bound = linear.distance_to_bound < MAX_BOUND_DISTANCE * linear.scale

    def replace_near_bounds(kind: int, scale: Array) -> ElementwiseTransform:
        return linear.replace_kinds(np.where(is_near_bound, kind, LINEAR), np.where(is_near_bound, scale, linear.scale))

    has_both_bounds = np.isfinite(linear.low) & np.isfinite(linear.high)
    logit_scale = LOGIT_SCALE_FACTOR * (linear.high - linear.low)
    log_scale = LOG_SCALE_FACTOR * np.ptp(points, axis=0)
    return [
        linear,
        replace_near_bounds(SOFT_LOG, np.where(has_both_bounds, logit_scale, log_scale)),
        *(replace_near_bounds(PROBIT, factor * linear.scale) for factor in PROBIT_SCALE_FACTORS),
        *(
            linear.replace_kinds(np.full_like(linear.kind, ASINH), factor * linear.scale)
            for factor in ASINH_SCALE_FACTORS
        ),
    ]


def _score_candidates(candidates: list[ElementwiseTransform], points: Array, weights: Array) -> tuple[Array, Array]:
    """Return the correlations (c d, c d) of all transformed coordinates, and their marginal log-likelihoods (c, d)."""
    images = [candidate.transform_coordinates(points) for candidate in candidates]
    transformed, log_slopes = map(np.hstack, zip(*images, strict=True))
    is_finite = np.isfinite(transformed).all(axis=0) & np.isfinite(log_slopes).all(axis=0)
    transformed = np.where(is_finite, transformed, 0)
    centered = transformed - weights @ transformed
    deviations = np.sqrt(weights @ centered**2) + TINY
    correlation = multiply_matrices((centered * weights[:, None] / deviations).T, centered / deviations)
    correlation[np.diag_indices_from(correlation)] += CORRELATION_JITTER
    scores = np.where(is_finite, weights @ log_slopes - np.log(deviations), -np.inf)
    return correlation, scores.reshape(len(candidates), -1)


def _optimize_choice(correlation: Array, scores: Array, initial_choice: int | Array) -> tuple[float, Array]:
    """Return the joint log-likelihood and each coordinate's candidate index (d,), after coordinate ascent."""
    candidate_count, dimension = scores.shape
    columns = np.arange(dimension)
    choice = np.where(np.isfinite(scores[initial_choice, columns]), initial_choice, 0)
    for column in np.tile(columns, SWEEP_COUNT):
        poll_cancellation()
        others = np.delete(choice * dimension + columns, column)
        alternatives = np.arange(candidate_count) * dimension + column
        cross_correlation = correlation[np.ix_(others, alternatives)]
        coefficients = np.linalg.solve(correlation[np.ix_(others, others)], cross_correlation)
        residual_variance = np.maximum(1 - np.sum(cross_correlation * coefficients, axis=0), CORRELATION_JITTER)
        choice[column] = np.argmax(scores[:, column] - 0.5 * np.log(residual_variance))
    chosen = choice * dimension + columns
    log_determinant = np.linalg.slogdet(correlation[np.ix_(chosen, chosen)]).logabsdet
    return scores[choice, columns].sum() - 0.5 * log_determinant, choice

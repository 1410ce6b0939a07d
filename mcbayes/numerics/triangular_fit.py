"""Fit of a sparse triangular map to weighted draws, by one heteroscedastic regression per coordinate."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from mcbayes.numerics.arrays import TINY, Array, compute_upper_factor, multiply_matrices
from mcbayes.numerics.cancellation import poll_cancellation
from mcbayes.numerics.regression import fit_forward_selection, fit_log_scale
from mcbayes.numerics.triangular_map import TriangularMap, build_affine_map

# All values are heuristic.
RELATIVE_JITTER, ABSOLUTE_JITTER = 1e-9, 1e-14  # standard deviations added so that collinear points can be whitened

MAX_NONLINEAR_COORDINATES = 10  # leading coordinates that appear in cubes and pairwise products
MAX_CUBIC_PRODUCT_COORDINATES = 4  # leading coordinates that appear in terms u_i^2 u_j
MIN_TERM_CHI_SQUARED = 18  # a term must be significant at about 4.2 standard errors
MIN_TERM_GAIN = 0.004  # and explain this fraction of the residual variance
RESIDUAL_DEGREES_OF_FREEDOM = 4  # of the Student-t errors by which the second regression is weighted

MIN_RELATIVE_WEIGHT = 0.02  # of the mean weight; lighter points do not set the clip bounds
MIN_POINT_RANGE = 3.5  # standard deviations, so that a ridge is followed into a tail that has no points yet
CLIP_BOUND_FACTOR = 1.4  # times the points' range

MIN_UNEXPLAINED_VARIANCE = 1e-6  # guards the division in a partial correlation
LOG_SQUARE_OFFSET = 0.01  # shortens the left tail of a log squared residual


def fit_triangular_map(points: Array, weights: Array, ess: float) -> TriangularMap:
    """Fit a triangular map that takes weighted points to a standard normal.

    Args:
        points: Shape (n, d).
        weights: They sum to 1, shape (n,).
        ess: Effective sample size, which determines how many terms are significant.

    Returns:
        The map; it is affine if no term is significant.
    """
    dimension = points.shape[1]
    affine_map = _fit_affine_map(points, weights)
    whitened = affine_map.whiten_points(points)
    terms = _list_candidate_terms(dimension)
    full_map = replace(affine_map, clip_bounds=_compute_clip_bounds(whitened, weights), terms=terms)
    features = np.vstack([whitened, full_map.compute_monomials(whitened)])
    gram = multiply_matrices(features * weights, features.T)
    min_gain = max(MIN_TERM_CHI_SQUARED / ess, MIN_TERM_GAIN)

    locations = np.zeros((dimension, len(features)))
    log_scales = np.zeros((dimension, len(terms)))
    for index in range(1, dimension):
        locations[index], log_scales[index] = _fit_conditional(index, features, gram, terms, weights, min_gain)
    slopes, shifts = locations[:, :dimension], locations[:, dimension:]
    is_used = shifts.any(axis=0) | log_scales.any(axis=0)
    if not is_used[1:].any():  # term 0 is the constant
        return affine_map
    used = np.flatnonzero(is_used)
    return replace(full_map, terms=terms[used], slopes=slopes, shifts=shifts[:, used], log_scales=log_scales[:, used])


def _fit_affine_map(points: Array, weights: Array) -> TriangularMap:
    """Return the whitening map, with the coordinates that others depend on first."""
    mean = weights @ points
    centered = (points - mean) * np.sqrt(weights)[:, None]
    jitter = np.diag(RELATIVE_JITTER * np.linalg.norm(centered, axis=0) + ABSOLUTE_JITTER)
    factor = compute_upper_factor(np.vstack([centered, jitter])).T
    order = _order_coordinates(points, weights, build_affine_map(mean, factor))
    return build_affine_map(mean, factor, order)


def _order_coordinates(points: Array, weights: Array, affine_map: TriangularMap) -> Array:
    """Sort coordinates by how much each explains of the others' means and scales, less what they explain of it."""

    def standardize_rows(rows: Array) -> Array:
        poll_cancellation()
        centered = rows - (rows @ weights)[:, None]
        return centered / np.sqrt(centered**2 @ weights + TINY)[:, None]

    def compute_squared_correlations(left: Array, right: Array) -> Array:
        return multiply_matrices(left * weights, right.T) ** 2

    whitened = affine_map.whiten_points(points)
    coordinates = standardize_rows(points.T)
    squares = standardize_rows(coordinates**2)
    # Row i is the residual of coordinate i given all the others.
    residuals = standardize_rows(multiply_matrices(affine_map.whitening_matrix.T, whitened))
    log_squared_residuals = standardize_rows(np.log(residuals**2 + LOG_SQUARE_OFFSET))

    unexplained = 1 - compute_squared_correlations(squares, whitened).sum(axis=1)
    unexplained = np.maximum(unexplained, MIN_UNEXPLAINED_VARIANCE)
    location_gains = np.log1p(compute_squared_correlations(squares, residuals) / unexplained[:, None]) / 2
    gains = location_gains + compute_squared_correlations(coordinates, log_squared_residuals)
    return np.argsort(gains.sum(axis=0) - gains.sum(axis=1), kind="stable")


def _list_candidate_terms(dimension: int) -> Array:
    """Return monomials in the form of `TriangularMap.terms`, with the constant first."""
    indices = range(1, dimension)  # nothing depends on the last coordinate
    leading = indices[:MAX_NONLINEAR_COORDINATES]
    terms = [(0, 0, 0)]
    for i in indices:
        terms += [(i, 0, 0), (i, i, 0)]
    terms += [(i, j, 0) for i, j in combinations(leading, 2)]
    terms += [(i, i, i) for i in leading]
    for i, j in combinations(indices[:MAX_CUBIC_PRODUCT_COORDINATES], 2):
        terms += [(i, i, j), (i, j, j)]
    return np.array(sorted(terms, key=max))


def _compute_clip_bounds(whitened: Array, weights: Array) -> Array:
    significant = whitened[:, weights > MIN_RELATIVE_WEIGHT / len(weights)]
    low = significant.min(axis=1, initial=-MIN_POINT_RANGE)
    high = significant.max(axis=1, initial=MIN_POINT_RANGE)
    return CLIP_BOUND_FACTOR * np.array([low, high])


def _fit_conditional(
    index: int, features: Array, gram: Array, terms: Array, weights: Array, min_gain: float
) -> tuple[Array, Array]:
    """Regress whitened coordinate `index` on the earlier ones.

    `features` (d + t, n) holds the whitened coordinates, then the monomials `terms`. Returns the coefficients of the
    location (d + t,) and of the log scale (t,).
    """
    dimension = len(features) - len(terms)
    monomials = features[dimension:]
    is_earlier = terms.max(axis=1) <= index
    degrees = np.count_nonzero(terms, axis=1)
    is_square = (degrees == 2) & (terms[:, 0] == terms[:, 1])
    linear_rows = np.r_[:index, dimension]  # the earlier coordinates and the constant
    nonlinear_rows = dimension + np.flatnonzero(is_earlier & (degrees > 1))
    scale_terms = np.flatnonzero(is_earlier & ((degrees < 2) | is_square))

    def fit_location_and_scale(gram: Array) -> tuple[Array, Array, Array]:
        location = fit_forward_selection(gram, gram[index], gram[index, index], linear_rows, nonlinear_rows, min_gain)
        squared_residuals = (features[index] - location @ features) ** 2
        log_scale = np.zeros(len(terms))
        log_scale[scale_terms] = fit_log_scale(monomials[scale_terms], squared_residuals, weights, min_gain)
        return location, log_scale, squared_residuals

    location, log_scale, squared_residuals = fit_location_and_scale(gram)
    if log_scale[1:].any() or location[nonlinear_rows].any():  # one step of iteratively reweighted least squares
        variances = np.exp(2 * log_scale @ monomials)
        precisions = weights / (variances + squared_residuals / RESIDUAL_DEGREES_OF_FREEDOM)
        rows = np.r_[linear_rows, nonlinear_rows, index]
        reweighted_gram = np.zeros_like(gram)
        reweighted_gram[np.ix_(rows, rows)] = multiply_matrices(features[rows] * precisions, features[rows].T)
        location, log_scale, _ = fit_location_and_scale(reweighted_gram)
    return location, log_scale

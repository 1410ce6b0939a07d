"""Linear regression on a (features, n) design matrix: ridge, forward selection and log-scale models."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from mcbayes.numerics.arrays import TINY, Array, multiply_matrices
from mcbayes.numerics.cancellation import poll_cancellation

# Forward selection. The values are near the rounding error of the normal equations.
RELATIVE_JITTER = 1e-12  # added to the Gram matrix's diagonal
MIN_INDEPENDENT_FRACTION = 1e-8  # a feature with less of its sum of squares unexplained is collinear
MIN_RESIDUAL_FRACTION = 1e-12  # of the target's sum of squares; a smaller residual is rounding error

# Log-scale regression.
SQUARED_RESIDUAL_OFFSET = 1e-24  # keeps the log of an exact fit finite
LOG_SQUARE_OFFSET_FRACTION = 0.05  # of the geometric mean; heuristic: shortens the left tail of log(chi-squared)
NEGATIVE_MEAN_LOG_CHI_SQUARED = 1.27  # -E[log chi-squared] for 1 degree of freedom: Euler's constant + log(2)
MAX_VARIANCE_TERM = 16  # heuristic: the variance estimate winsorizes residuals at 4 standard deviations
MAX_SCORE_TERM = 25  # heuristic: the score winsorizes them at 5
SCORING_ITERATION_COUNT = 4  # heuristic; the first only sets the intercept
SCORING_STEP_SIZE = 0.4  # the Fisher scoring step of 0.5, with heuristic damping


def compute_quadratic_features(points: Array) -> Array:
    """Return the rows 1, x_i and x_i x_j for i <= j, shape ((d + 1)(d + 2) / 2, n), for points of shape (n, d)."""
    padded = np.vstack([np.ones(len(points)), points.T])
    return np.vstack([padded[index] * padded[index:] for index in range(len(padded))])


class RidgeRegression:
    """The normal equations of a weighted ridge regression, to which observations are added in batches.

    Attributes:
        gram: The weighted sum of the features' outer products, shape (p, p).
        cross_products: The weighted sum of features times target, shape (p,).
    """

    def __init__(self, feature_count: int) -> None:
        self.gram = np.zeros((feature_count, feature_count))
        self.cross_products = np.zeros(feature_count)

    def add_observations(self, features: Array, targets: Array, weights: Array | None = None) -> None:
        """Add observations with features (p, n), targets (n,) and nonnegative weights (n,), which default to 1."""
        if weights is not None:
            root_weights = np.sqrt(weights)
            features, targets = features * root_weights, root_weights * targets
        self.gram += multiply_matrices(features, features.T)
        self.cross_products += features @ targets

    def solve_coefficients(self, penalty: Array | float) -> Array:
        """Return the coefficients, shape (p,), with `penalty`, a scalar or shape (p,), added to the Gram diagonal."""
        return cho_solve((self._factorize_gram(penalty), False), self.cross_products, check_finite=False)

    def draw_coefficient_errors(
        self, penalty: Array | float, noise_scale: float, draw_count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Solve for the coefficients, and draw their errors from N(0, noise_scale^2 (gram + penalty)^-1).

        Args:
            penalty: As in `solve_coefficients`.
            noise_scale: Standard deviation of a target of weight 1.
            draw_count: Number of error vectors.
            rng: Source of the draws.

        Returns:
            The coefficients, shape (p,), and the errors, shape (p, draw_count).
        """
        factor = self._factorize_gram(penalty)
        noise = noise_scale * rng.standard_normal((len(factor), draw_count))
        coefficients = cho_solve((factor, False), self.cross_products, check_finite=False)
        return coefficients, solve_triangular(factor, noise, check_finite=False)

    def _factorize_gram(self, penalty: Array | float) -> Array:
        """Return the upper Cholesky factor of the penalized Gram matrix."""
        poll_cancellation()
        penalized = self.gram.copy().T  # Fortran order lets LAPACK work in place
        penalized[np.diag_indices_from(penalized)] += penalty
        return cholesky(penalized, overwrite_a=True, check_finite=False)


def fit_forward_selection(
    gram: Array, cross_products: Array, sum_of_squares: float, required: Array, optional: Array, min_gain: float
) -> Array:
    """Fit by least squares, greedily adding the optional feature that reduces the residual most.

    Args:
        gram: Weighted Gram matrix of the features, shape (p, p).
        cross_products: Weighted products of the features with the target, shape (p,).
        sum_of_squares: Weighted sum of the squared target.
        required: Indices of the features that are always used.
        optional: Indices of the candidate features.
        min_gain: Fraction of the residual sum of squares that a candidate must explain.

    Returns:
        Coefficients, shape (p,); 0 for unused features.
    """
    poll_cancellation()
    indices = np.r_[required, optional].astype(int)
    local_gram = gram[np.ix_(indices, indices)]
    feature_squares = np.diag(local_gram)
    local_gram = local_gram + np.diag(RELATIVE_JITTER * feature_squares + TINY)
    local_cross = cross_products[indices]
    augmented = np.block([[local_gram, local_cross[:, None]], [local_cross[None], np.array([[sum_of_squares]])]])

    # The Schur complement holds the products of the candidates and the target (last), given the selected features.
    head, tail = slice(len(required)), slice(len(required), None)
    projection = np.linalg.solve(local_gram[head, head], augmented[head, tail])
    complement = augmented[tail, tail] - augmented[tail, head] @ projection
    selected = list(range(len(required)))
    while len(selected) < len(indices):
        poll_cancellation()
        unexplained = np.diag(complement)[:-1]
        is_independent = unexplained > MIN_INDEPENDENT_FRACTION * feature_squares[tail]
        gains = np.where(is_independent, complement[-1, :-1] ** 2 / np.maximum(unexplained, TINY), 0)
        best = int(np.argmax(gains))
        residual = max(complement[-1, -1], MIN_RESIDUAL_FRACTION * sum_of_squares)
        if not gains[best] > min_gain * residual:
            break
        complement = complement - np.outer(complement[best], complement[best] / complement[best, best])
        selected.append(len(required) + best)
    coefficients = np.zeros(len(gram))
    coefficients[indices[selected]] = np.linalg.solve(local_gram[np.ix_(selected, selected)], local_cross[selected])
    return coefficients


def fit_log_scale(features: Array, squared_residuals: Array, weights: Array, min_gain: float) -> Array:
    """Model the log standard deviation of residuals as a sparse linear function of features.

    Forward selection on the log residuals chooses the features. Winsorized Fisher scoring refines the coefficients.

    Args:
        features: Shape (p, n). Row 0 is the constant 1.
        squared_residuals: Shape (n,).
        weights: They sum to 1, shape (n,).
        min_gain: As in `fit_forward_selection`.

    Returns:
        Coefficients, shape (p,); 0 for unused features.
    """
    gram = multiply_matrices(features * weights, features.T)
    squares = squared_residuals + SQUARED_RESIDUAL_OFFSET
    geometric_mean = np.exp(weights @ np.log(squares))
    targets = 0.5 * np.log(squares + LOG_SQUARE_OFFSET_FRACTION * geometric_mean)
    cross_products = features @ (weights * targets)
    required, optional = np.array([0]), np.arange(1, len(gram))
    coefficients = fit_forward_selection(gram, cross_products, weights @ targets**2, required, optional, min_gain)

    selected = np.union1d(0, np.flatnonzero(coefficients))
    features, gram = features[selected], gram[np.ix_(selected, selected)]
    for iteration in range(SCORING_ITERATION_COUNT if len(selected) > 1 else 1):
        poll_cancellation()
        scaled_squares = squares * np.exp(-2 * coefficients[selected] @ features)
        robust_variance = np.exp(weights @ np.log(scaled_squares) + NEGATIVE_MEAN_LOG_CHI_SQUARED)
        variance = weights @ np.minimum(scaled_squares, MAX_VARIANCE_TERM * robust_variance)
        coefficients[0] += 0.5 * np.log(variance)
        if iteration:
            score_terms = np.minimum(scaled_squares / variance, MAX_SCORE_TERM)
            score = features @ (weights * (score_terms - weights @ score_terms))
            coefficients[selected] += SCORING_STEP_SIZE * np.linalg.solve(gram, score)
    return coefficients

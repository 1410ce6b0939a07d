"""Mixtures of multivariate Student-t distributions, and their fit by expectation-maximization (EM)."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import gammaln

from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array, iterate_blocks, multiply_matrices
from mcbayes.numerics.cancellation import poll_cancellation
from mcbayes.numerics.regression import compute_quadratic_features
from mcbayes.numerics.weights import NEGLIGIBLE_LOG_TERM, compute_log_sum_exp, resample_systematic

# Each component has a nearly Gaussian core and a defensive tail (Hesterberg 1995). The values are heuristic.
TAIL_WEIGHT = 0.12
TAIL_DEGREES_OF_FREEDOM = 4.0
TAIL_SCALE = 1.3
CORE_DEGREES_OF_FREEDOM_FACTOR = 30.0  # times d + 1
PART_WEIGHTS = np.array([1 - TAIL_WEIGHT, TAIL_WEIGHT])  # the parts are the core and the tail
PART_SCALES = np.array([1, TAIL_SCALE])

# Fitting; heuristic values. Penalties and gains are in log-likelihood per point.
MAX_MIXTURE_DIMENSION = 24  # above this, a second component needs more points than it saves
MIN_RELATIVE_WEIGHT = 1e-2  # of the mean weight; lighter points are dropped
COMPONENT_COUNTS = (1, 3, 8, 20, 48)
MAX_PENALTY = 0.4  # a mixture with a larger Akaike penalty is not tried
MIN_ACCEPTED_GAIN = 0.01
MIN_CONTINUED_GAIN = 0.04  # after a smaller gain, no larger mixture is tried
MAX_EM_ITERATION_COUNT, EM_TOLERANCE = 20, 2e-3
VARIANCE_JITTER = 1e-6  # for points of unit variance


@dataclass(frozen=True)
class StudentMixture:
    """A mixture of k components, each the sum of a Student-t core and a wider Student-t tail.

    Attributes:
        weights: They sum to 1, shape (k,).
        means: Shape (k, d).
        factors: Lower Cholesky factors of the cores' scale matrices, shape (k, d, d).
    """

    weights: Array
    means: Array
    factors: Array

    def compute_log_density(self, points: Array) -> Array:
        """Return the log-density, shape (n,), at points (n, d)."""
        log_terms, _ = self._compute_log_terms(points)
        return compute_log_sum_exp(log_terms)

    def compute_gaussian_log_density(self, points: Array) -> Array:
        """Return the log-density, shape (n,), of the mixture with Gaussian components, as they were fitted."""
        coefficients = _compute_quadratic_coefficients(self.weights, self.means, self.factors)
        log_terms = coefficients @ compute_quadratic_features(points)
        return np.logaddexp.reduce(log_terms, axis=0) - 0.5 * points.shape[1] * np.log(2 * np.pi)

    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        """Return independent draws, shape (count, d)."""
        components = rng.choice(len(self.weights), count, p=self.weights)
        parts = rng.choice(len(PART_WEIGHTS), count, p=PART_WEIGHTS)
        degrees_of_freedom = self._degrees_of_freedom[parts]
        scales = PART_SCALES[parts] * np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom))
        return self.means[components] + self._draw_offsets(rng, components, scales)

    def propose_crank_nicolson(self, rng: np.random.Generator, points: Array, step_sizes: Array) -> Array:
        """Take a preconditioned Crank-Nicolson step (Cotter et al. 2013), which is reversible for this mixture.

        The component and its latent scale are drawn given the point, and the step leaves that Gaussian invariant.

        Args:
            rng: Source of the draws.
            points: Shape (n, d).
            step_sizes: In (0, 1], shape (n,). At 1, the result is an independent draw from that Gaussian.

        Returns:
            Shape (n, d).
        """
        point_count, dimension = points.shape
        log_terms, squared_distances = self._compute_log_terms(points)
        terms = np.argmax(log_terms + rng.gumbel(size=log_terms.shape), axis=0)  # a categorical draw
        parts, components = np.divmod(terms, len(self.weights))
        degrees_of_freedom = self._degrees_of_freedom[parts]
        sums_of_squares = degrees_of_freedom + squared_distances[terms, np.arange(point_count)]
        variances = sums_of_squares / rng.chisquare(degrees_of_freedom + dimension)
        contracted = np.sqrt(1 - step_sizes**2)[:, None] * (points - self.means[components])
        noise = self._draw_offsets(rng, components, step_sizes * PART_SCALES[parts] * np.sqrt(variances))
        return self.means[components] + contracted + noise

    @cached_property
    def _inverse_factors(self) -> Array:
        return np.linalg.inv(self.factors)

    @cached_property
    def _degrees_of_freedom(self) -> Array:
        return np.array([CORE_DEGREES_OF_FREEDOM_FACTOR * (self.means.shape[1] + 1), TAIL_DEGREES_OF_FREEDOM])

    @cached_property
    def _log_coefficients(self) -> Array:
        """Log of each term's weight times its normalizing constant, shape (2, k, 1)."""
        dimension, freedom = self.means.shape[1], self._degrees_of_freedom
        log_gamma_ratios = gammaln((freedom + dimension) / 2) - gammaln(freedom / 2)
        log_constants = log_gamma_ratios - dimension / 2 * np.log(np.pi * freedom * PART_SCALES**2)
        part_terms = np.log(PART_WEIGHTS) + log_constants
        component_terms = np.log(self.weights) - _compute_log_determinants(self.factors)
        return part_terms[:, None, None] + component_terms[:, None]

    def _compute_log_terms(self, points: Array) -> tuple[Array, Array]:
        """Return the weighted log-densities and the squared Mahalanobis distances, shape (2 k, n), cores first."""
        component_count, dimension = self.means.shape
        whitened = np.empty((component_count, dimension, len(points)))
        for block in iterate_blocks(len(points), MAX_BLOCK_ELEMENTS // dimension):
            whitened[:, :, block] = self._inverse_factors @ points[block].T
        whitened -= self._inverse_factors @ self.means[:, :, None]
        squared_distances = np.einsum("kdn,kdn->kn", whitened, whitened) / PART_SCALES[:, None, None] ** 2
        freedom = self._degrees_of_freedom[:, None, None]
        log_terms = self._log_coefficients - (freedom + dimension) / 2 * np.log(1 + squared_distances / freedom)
        shape = (len(PART_WEIGHTS) * component_count, len(points))
        return log_terms.reshape(shape), squared_distances.reshape(shape)

    def _draw_offsets(self, rng: np.random.Generator, components: Array, scales: Array) -> Array:
        """Return Gaussian noise (n, d) with the factors of `components` (n,), multiplied by `scales` (n,)."""
        offsets = rng.standard_normal((len(components), self.means.shape[1])) * scales[:, None]
        for component in np.unique(components):
            rows = components == component
            offsets[rows] = multiply_matrices(offsets[rows], self.factors[component].T)
        return offsets


def build_standard_mixture(dimension: int) -> StudentMixture:
    """Return one component with a zero mean and an identity scale matrix."""
    return StudentMixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])


def drop_negligible_points(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return the points (m, d) with over MIN_RELATIVE_WEIGHT of the mean weight, and their normalized weights (m,)."""
    is_kept = weights > MIN_RELATIVE_WEIGHT * weights.mean()
    return points[is_kept], weights[is_kept] / weights[is_kept].sum()


def fit_mixture(points: Array, weights: Array, ess: float, rng: np.random.Generator) -> StudentMixture:
    """Fit a mixture, choosing the number of components by Akaike's information criterion.

    Args:
        points: Approximately whitened, shape (n, d).
        weights: Nonnegative, shape (n,).
        ess: Effective sample size of the points.
        rng: Chooses the initial means.

    Returns:
        The best mixture; the standard one if no fit improves on it, or if d exceeds MAX_MIXTURE_DIMENSION.
    """
    dimension = points.shape[1]
    best = build_standard_mixture(dimension)
    if dimension > MAX_MIXTURE_DIMENSION:
        return best
    points, weights = drop_negligible_points(points, weights)
    features = compute_quadratic_features(points)
    best_score = weights @ best.compute_log_density(points)
    for component_count in COMPONENT_COUNTS:
        penalty = (component_count - 1) * len(features) / ess  # a component has one parameter per feature
        if penalty > MAX_PENALTY:
            break
        mixture = _run_expectation_maximization(points, features, weights, ess, component_count, rng)
        gain = weights @ mixture.compute_log_density(points) - penalty - best_score
        if gain > MIN_ACCEPTED_GAIN:
            best = mixture
            best_score += gain
        if component_count > 1 and gain < MIN_CONTINUED_GAIN:
            break
    return best


def _run_expectation_maximization(
    points: Array, features: Array, weights: Array, ess: float, component_count: int, rng: np.random.Generator
) -> StudentMixture:
    """Fit Gaussian components. Each E and M step is one product with the quadratic features of the points."""
    initial_means = points[resample_systematic(weights, component_count, rng)]
    log_responsibilities = initial_means @ points.T - 0.5 * np.sum(initial_means**2, axis=1)[:, None]
    log_likelihoods = []
    for _ in range(MAX_EM_ITERATION_COUNT if component_count > 1 else 1):
        poll_cancellation()
        maxima = log_responsibilities.max(axis=0)
        responsibilities = np.exp(np.maximum(log_responsibilities - maxima, NEGLIGIBLE_LOG_TERM))
        totals = responsibilities.sum(axis=0)
        log_likelihoods.append(weights @ (maxima + np.log(totals)))
        feature_sums = (responsibilities * (weights / totals)) @ features.T
        masses, means, factors = _estimate_components(feature_sums, points.shape[1], ess)
        if len(log_likelihoods) > 2 and abs(log_likelihoods[-1] - log_likelihoods[-2]) < EM_TOLERANCE:
            break
        log_responsibilities = _compute_quadratic_coefficients(masses, means, factors) @ features
    return StudentMixture(masses / masses.sum(), means, factors)


def _estimate_components(feature_sums: Array, dimension: int, ess: float) -> tuple[Array, Array, Array]:
    """Return the masses (k,), means (k, d) and factors (k, d, d) of the components with at least d + 2 points."""
    min_mass = min((dimension + 2) / ess, feature_sums[:, 0].max())
    feature_sums = feature_sums[feature_sums[:, 0] >= min_mass]
    masses = feature_sums[:, 0]
    rows, columns = _get_feature_indices(dimension)
    moments = np.empty((len(masses), dimension + 1, dimension + 1))
    moments[:, rows, columns] = moments[:, columns, rows] = feature_sums / masses[:, None]
    means = moments[:, 0, 1:]
    covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None, :]

    # Shrinkage towards a sphere, with the weight of d + 1 points, keeps small components nonsingular.
    mean_variances = np.einsum("kii->k", covariances) / dimension + VARIANCE_JITTER
    shrinkage = ((dimension + 1) / (ess * masses + dimension + 1))[:, None, None]
    covariances = (1 - shrinkage) * covariances + shrinkage * mean_variances[:, None, None] * np.eye(dimension)
    return masses, means, np.linalg.cholesky(covariances)


def _compute_quadratic_coefficients(masses: Array, means: Array, factors: Array) -> Array:
    """Return each Gaussian's log(mass * density), up to a constant, as coefficients of the quadratic features."""
    inverse_factors = np.linalg.inv(factors)
    affine_maps = np.concatenate([-inverse_factors @ means[:, :, None], inverse_factors], axis=2)
    rows, columns = _get_feature_indices(means.shape[1])
    multiplicities = np.where(rows == columns, 1, 2)
    coefficients = -0.5 * (affine_maps.mT @ affine_maps)[:, rows, columns] * multiplicities
    coefficients[:, 0] += np.log(masses) - _compute_log_determinants(factors)
    return coefficients


@cache
def _get_feature_indices(dimension: int) -> tuple[Array, ...]:
    """Return the two factors of each quadratic feature, as indices into (1, x_0, x_1, ...)."""
    return np.triu_indices(dimension + 1)


def _compute_log_determinants(factors: Array) -> Array:
    return np.log(np.einsum("kii->ki", factors)).sum(axis=1)

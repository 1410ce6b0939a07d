"""Checks for posterior mass that a reweighted sample lacks because the old posterior had no draws there.

Pareto k uses only the weights of existing draws. These checks evaluate the new model across its whole prior.
"""

import math
from dataclasses import replace

import numpy as np

from mcbayes.analysis.revised_model import ModelRevision
from mcbayes.exceptions import UnreliableReweightingError
from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import PosteriorDensity, evaluate_density, get_residual_function
from mcbayes.inference.common.map_estimate import find_map_estimate
from mcbayes.inference.common.mode_search.initializers import PointInitializer
from mcbayes.inference.common.mode_search.optimization.optima import select_significant_optima
from mcbayes.inference.common.mode_search.optimization.stages import find_optima
from mcbayes.inference.common.mode_search.search import build_search_problem
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import LINEAR, SOFT_LOG, build_linear_transform, fit_standardizing_transform
from mcbayes.numerics.weights import compute_log_sum_exp
from mcbayes.prior_analysis.reference import get_reference
from mcbayes.results.posterior import Posterior

# All heuristic.
CANDIDATE_COUNT = 512  # of each kind; they cost no call of the old likelihood
EVALUATED_CANDIDATE_COUNT = 64
MAX_TAIL_EXTENSION = 4.0
OPTIMIZATION_START_COUNT = 3
SEARCH_EFFORT = 0.25  # reweighting is meant to cost far fewer calls than sampling again
BOUND_TEST_POINT_COUNT = 8
BOUND_STEP_FRACTION, BOUND_RELATIVE_STEP = 1e-6, 1e-12  # of the draws' range, and of the bound
NEGLIGIBLE_LOG_PRIOR_DEFICIT = 15.0  # below the median over the draws
UNCOVERED_LOG_WEIGHT_EXCESS = 2.0  # a point whose log weight exceeds every draw's by this much has no draws nearby
MIN_MODE_DENSITY_QUANTILE = 0.05  # of the draws' log-densities; a higher uncovered mode is significant
MAX_UNCOVERED_MASS_RATIO = 0.02  # to the covered mass; comparable to the tail outside a 95% interval
NEAR_BOUND_DISTANCE = 6  # in scales; a nearer bound is mapped to infinity for the optimizer
COVARIANCE_JITTER = 1e-12  # for standardized draws
UNIFORM_VARIANCE = 1 / 12  # of a dequantized integer


class CoverageCheck:
    """Tests the new model at candidate points from across its prior.

    Attributes:
        reference: The new prior's reference distribution.
        call_count: The number of calls of the new likelihood so far.
    """

    def __init__(self, posterior: Posterior, revision: ModelRevision, rng: np.random.Generator) -> None:
        self.reference = get_reference(revision.new)
        self._posterior, self._revision, self._rng = posterior, revision, rng
        self._space = ParameterSpace.from_model(revision.new, self.reference)
        self._densities: list[PosteriorDensity] = []
        # In many dimensions a prior draw is poor in most of them, so half of the candidates change only one parameter.
        prior_draws = self.reference.draw_points(rng, CANDIDATE_COUNT)
        dimension = self._space.dimension
        is_changed = rng.integers(dimension, size=(CANDIDATE_COUNT, 1)) == np.arange(dimension)
        changed_draws = np.where(
            is_changed, self._extend_tails(prior_draws), rng.choice(posterior.points, CANDIDATE_COUNT)
        )
        self._candidates = np.vstack([prior_draws, changed_draws])

    @property
    def call_count(self) -> int:
        return sum(density.call_count for density in self._densities)

    def check_support(self, new_log_prior: Array) -> None:
        """Raise UnreliableReweightingError if the new prior has mass where the old one is zero.

        Args:
            new_log_prior: The new log-prior of each old draw, shape (n,).
        """
        old, new = self._revision.old, self._revision.new
        if not np.isfinite(new_log_prior).any():
            return
        draws, points = self._posterior.points, self._candidates
        for column, variable in enumerate(self._posterior.free):
            for bound, sign in zip(variable.bounds, (-1, 1), strict=True):
                if np.isfinite(bound):
                    step = BOUND_STEP_FRACTION * np.ptp(draws[:, column]) + BOUND_RELATIVE_STEP * abs(bound)
                    outside = self._rng.choice(draws, BOUND_TEST_POINT_COUNT)
                    outside[:, column] = bound + sign * (1 if variable.integer else step)
                    points = np.vstack([outside, points])
        min_log_prior = np.median(new_log_prior[np.isfinite(new_log_prior)]) - NEGLIGIBLE_LOG_PRIOR_DEFICIT
        is_new_support = (new.evaluate_prior(points) > min_log_prior) & (old.evaluate_prior(points) == -np.inf)
        if is_new_support.any():
            raise UnreliableReweightingError(
                f"the new prior allows {new.format_point(points[is_new_support.argmax()])}, which the old one excluded",
                "Truncate the new prior to the old range (as stats.truncnorm does), or sample the new model.",
            )

    def find_map_point(self, draws: DensityPoints, max_log_weight: float) -> Array:
        """Return the new MAP point, shape (d,), after checking that the draws cover the new posterior.

        Args:
            draws: The resampled draws, with their new log-density.
            max_log_weight: The largest log importance weight of an old draw.

        Raises:
            UnreliableReweightingError: If the new posterior has a mode, or significant mass, where there are no draws.
        """
        weight_threshold = max_log_weight + UNCOVERED_LOG_WEIGHT_EXCESS
        is_uncovered = self._revision.compute_log_weights(self._candidates) > weight_threshold
        indices = self._rng.permutation(np.flatnonzero(is_uncovered))[:EVALUATED_CANDIDATE_COUNT]
        uncovered = evaluate_density(self._create_density(), self._candidates[indices])
        old_map = self._posterior.mode()
        old_map_point = [old_map[name] for name in self._space.names]
        # The best draw may lie on a bound, which the density excludes.
        known_points = np.vstack([draws.select_highest(1).points, old_map_point, draws.points[len(draws) // 2]])
        uncovered_starts = uncovered.select_finite().select_highest(OPTIMIZATION_START_COUNT).points
        if len(uncovered_starts):
            uncovered_starts = np.vstack(
                [uncovered_starts, self._search_uncovered_modes(uncovered_starts, weight_threshold)]
            )

        geometry = _DrawGeometry(draws.points, self._space)
        start_sets = [known_points, *uncovered_starts[:, None]]
        optima = DensityPoints.concatenate([self._maximize_density(starts, geometry) for starts in start_sets])
        is_significant = optima.log_density > np.quantile(draws.log_density, MIN_MODE_DENSITY_QUANTILE)
        is_missed = is_significant & (self._revision.compute_log_weights(optima.points) > weight_threshold)
        if is_missed.any():
            location = self._space.format_point(optima.points[is_missed.argmax()])
            raise UnreliableReweightingError(f"the new posterior has a peak at {location}, where there are no draws")
        # A Gaussian has the largest entropy for its covariance, so this overestimates the covered mass.
        covered_log_mass = draws.log_density.mean() + geometry.gaussian_entropy
        uncovered_fraction = is_uncovered[:CANDIDATE_COUNT].mean()
        self._check_uncovered_mass(uncovered[indices < CANDIDATE_COUNT], uncovered_fraction, covered_log_mass)
        return optima.select_highest(1).points[0]

    def _extend_tails(self, points: Array) -> Array:
        """Move `points` (n, d) away from their median within the bounds, since data can favor a prior's far tail."""
        center = np.median(points[np.isfinite(points).all(axis=1)], axis=0)
        extended = center + (points - center) * MAX_TAIL_EXTENSION ** self._rng.random((len(points), 1))
        low, high = self.reference.bounds.T
        return np.where((extended > low) & (extended < high) & ~self._space.integer, extended, points)

    def _search_uncovered_modes(self, starts: Array, weight_threshold: float) -> Array:
        """Return the new posterior's highest optima (n, d) whose log weight exceeds `weight_threshold`."""
        reference = ReferenceSampler(self.reference, self._space)
        problem = build_search_problem(self._create_density(), reference, SEARCH_EFFORT, (PointInitializer(starts),))
        optima = select_significant_optima(find_optima(replace(problem, start=starts[0]), self._rng).optima)
        points = self._space.to_parameter_values(np.array([optimum.point for optimum in optima]))
        return points[self._revision.compute_log_weights(points) > weight_threshold][:OPTIMIZATION_START_COUNT]

    def _check_uncovered_mass(self, sample: DensityPoints, fraction: float, covered_log_mass: float) -> None:
        """Detect a low, wide region by importance sampling.

        `sample` holds reference draws within the uncovered region, whose reference probability is `fraction`.
        """
        if not len(sample):
            return
        log_ratios = sample.log_density - self.reference.compute_log_density(sample.points)
        log_mass = compute_log_sum_exp(log_ratios) + math.log(fraction / len(sample))
        if log_mass > covered_log_mass + math.log(MAX_UNCOVERED_MASS_RATIO):
            location = self._space.format_point(sample.points[log_ratios.argmax()])
            raise UnreliableReweightingError(f"the new posterior has mass around {location}, where there are no draws")

    def _create_density(self) -> PosteriorDensity:
        """Return the new posterior density, with an empty history."""
        model = self._revision.new
        evaluator = Evaluator(model)
        density = PosteriorDensity(
            self._space,
            model.evaluate_prior,
            evaluator.evaluate_likelihood,
            len(model.blobs),
            get_residual_function(model, evaluator),
        )
        self._densities.append(density)
        return density

    def _maximize_density(self, starts: Array, geometry: _DrawGeometry) -> DensityPoints:
        """Return the local maximum reached from the best of `starts` (m, d), as a record of one point."""
        space, density = self._space, self._create_density()
        density.evaluate_points(starts)
        start = density.history.best.points[0]
        # A scale that grows with the distance from the draws lets the optimizer take long steps from a remote start.
        scale = np.hypot(geometry.transform.scale, start - geometry.transform.center)
        transform = build_linear_transform(start, scale, space.bounds, space.periodic)
        is_near_bound = (transform.distance_to_bound < NEAR_BOUND_DISTANCE * scale) & ~space.periodic & ~space.integer
        transform = transform.replace_kinds(np.where(is_near_bound, SOFT_LOG, LINEAR), scale)
        slopes = geometry.transform.compute_relative_slopes(transform, start)
        axes = slopes[:, None] * geometry.covariance_factor
        axes /= np.maximum(np.hypot.reduce(np.abs(axes), axis=1, keepdims=True), 1)  # slopes diverge at a bound
        point = find_map_estimate(density, transform, axes)
        return DensityPoints(point[None], density.history.best.log_density[:1])


class _DrawGeometry:
    """The standardizing transform of draws, and their covariance factor in its coordinates."""

    def __init__(self, points: Array, space: ParameterSpace) -> None:
        self.transform = fit_standardizing_transform(points, np.ones(len(points)), space.bounds, space.periodic)
        standardized, _ = self.transform.transform_coordinates(points)
        variances = COVARIANCE_JITTER + UNIFORM_VARIANCE * (space.integer / self.transform.scale) ** 2
        self.covariance_factor = np.linalg.cholesky(np.cov(standardized.T) + np.diag(variances))

    @property
    def gaussian_entropy(self) -> float:
        """The entropy of the Gaussian with the draws' covariance, in the parameters' units."""
        log_widths = np.log(np.diag(self.covariance_factor)) + np.log(self.transform.scale)
        return float(np.sum(log_widths + 0.5 * math.log(2 * math.pi * math.e)))

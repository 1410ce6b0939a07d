"""The posterior density as quadrature evaluates it."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mcbayes.exceptions import RunStoppedError
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import PosteriorDensity, ResidualFunction
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import Problem
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation

NAN_SAMPLE_SIZE = 2000  # heuristic


class Integrand(PosteriorDensity):
    """A `PosteriorDensity` that includes its bounds, does not wrap periodic parameters, and has a point limit.

    Args:
        problem: The prior.
        evaluate_likelihood: Maps points (n, d) to the log-likelihood and blobs, shape (n, 1 + blobs).
        max_point_count: The number of points after which an evaluation raises RunStoppedError.
        residuals: Those of a declared likelihood.

    Attributes:
        bounds: The support, shape (d, 2). Unlike `space.bounds`, it is not widened for integers.
        nan_sample: Points with a NaN log-likelihood, thinned over the whole run. The latest ones, which `history`
            keeps, come from one line of the integral and need not be near the posterior.
    """

    def __init__(
        self,
        problem: Problem,
        evaluate_likelihood: Callable[[Array], Array],
        max_point_count: float = math.inf,
        residuals: ResidualFunction | None = None,
    ) -> None:
        space = ParameterSpace.from_model(problem.model, problem.reference)
        space = replace(space, periodic=np.zeros(space.dimension, bool))
        super().__init__(space, problem.evaluate_prior, evaluate_likelihood, len(problem.model.blobs), residuals)
        self.problem, self.bounds = problem, problem.reference.bounds
        self.nan_sample = np.empty((0, space.dimension))
        self._point_count, self._max_point_count = 0, max_point_count

    def evaluate_prior(self, points: Array) -> Array:
        """Return the log-prior at `points` (n, d), shape (n,)."""
        poll_cancellation()
        return self.problem.evaluate_prior(self.space.to_parameter_values(points))

    def evaluate_with_residuals(self, points: Array) -> tuple[Evaluations, Array]:
        """Evaluate `points` (n, d) with their integers rounded, as `history` must hold them."""
        return super().evaluate_with_residuals(self.space.to_parameter_values(points))

    def evaluate_unrecorded(self, points: Array, log_prior: Array | None = None) -> Evaluations:
        """Evaluate `points` (n, d), keeping NaN log-likelihoods and leaving `history` unchanged."""
        self._point_count += len(points)
        if self._point_count > self._max_point_count:
            raise RunStoppedError(f"{self._max_point_count:,} points were not enough")
        evaluations = super().evaluate_unrecorded(self.space.to_parameter_values(points), log_prior)
        nan_points = points[np.isnan(evaluations.log_likelihood)]
        if len(nan_points):
            earlier = self.nan_sample[::2] if len(self.nan_sample) > NAN_SAMPLE_SIZE else self.nan_sample
            self.nan_sample = np.vstack([earlier, nan_points[:: 1 + len(nan_points) // NAN_SAMPLE_SIZE]])
        return evaluations

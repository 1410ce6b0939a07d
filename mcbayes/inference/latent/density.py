"""The posterior density in coordinates that are linear, with the same origin, for every possible coefficient."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.gradient.coordinates import CoordinateTransform
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import ElementwiseTransform

REFERENCE_DRAW_COUNT = 1024
CENTRAL_LEVELS = (0.4, 0.6)  # of a prior whose median is 0, these quantiles enclose 0 by six standard errors


@dataclass(frozen=True)
class LatentWalkers(Evaluations):
    """Evaluations with their `coordinates`, shape (..., d), and the log-density of those, `log_target`, shape (...)."""

    coordinates: Array
    log_target: Array

    def to_evaluations(self) -> Evaluations:
        """Return the record without the fields of this class."""
        return Evaluations(self.points, self.log_prior, self.log_likelihood, self.blobs)


@dataclass(frozen=True)
class LatentDensity:
    """Evaluates points that are given in the coordinates of `transform`.

    Attributes:
        transform: A scaling where `is_centered`; elsewhere it removes the bounds.
        values: The posterior. It holds the run's history.
        is_centered: Mask of the parameters whose prior is centered on 0, shape (d,).
        prior_draws: The coordinates of draws from the prior, shape (n, d).
    """

    transform: ElementwiseTransform
    values: PosteriorDensity
    is_centered: Array
    prior_draws: Array

    @classmethod
    def from_problem(cls, problem: Problem, evaluator: Evaluator) -> Self:
        """Return the density of a model. It does not depend on the run's seed."""
        model = problem.model
        space = ParameterSpace.from_model(model, problem.reference)
        points = ReferenceSampler(problem.reference, space).draw_points(np.random.default_rng(0), REFERENCE_DRAW_COUNT)
        points = points[np.isfinite(points).all(axis=1)]
        lower, upper = np.quantile(points, CENTRAL_LEVELS, axis=0)
        is_centered = (lower <= 0) & (upper >= 0) & ~space.periodic
        bounds = np.where(is_centered[:, None], [-np.inf, np.inf], space.bounds)
        transform = CoordinateTransform.from_points(points, replace(space, bounds=bounds)).elementwise
        transform = replace(transform, center=np.where(is_centered, 0, transform.center))
        values = PosteriorDensity(space, problem.evaluate_prior, evaluator.evaluate_likelihood, len(model.blobs))
        return cls(transform, values, is_centered, transform.apply_forward(points)[0])

    @property
    def space(self) -> ParameterSpace:
        return self.values.space

    def evaluate_walkers(self, coordinates: Array) -> LatentWalkers:
        """Evaluate `coordinates`, shape (n, d)."""
        points = self.transform.apply_inverse(coordinates)
        evaluations = self.values.evaluate_points(points)
        log_target = evaluations.log_density - self.transform.apply_forward(points)[1]
        log_target[np.isnan(log_target)] = -np.inf
        return LatentWalkers(**evaluations.get_arrays(), coordinates=coordinates, log_target=log_target)

    def compute_log_target(self, coordinates: Array) -> Array:
        """Return the log-density of `coordinates`, shape (n, d), as shape (n,)."""
        return self.evaluate_walkers(coordinates).log_target

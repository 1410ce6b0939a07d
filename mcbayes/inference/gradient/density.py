"""The posterior density and its gradient, in coordinates without bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.gradient.coordinates import CoordinateTransform
from mcbayes.model.gradients import GRADIENT
from mcbayes.model.prior_gradient import compute_prior_gradient
from mcbayes.numerics.arrays import Array

REFERENCE_DRAW_COUNT = 256  # heuristic: gives the prior's scale to 10%


@dataclass(frozen=True)
class GradientWalkers(Evaluations):
    """Evaluations in unconstrained coordinates.

    Attributes:
        coordinates: The transformed points, shape (..., d). Periodic ones are not wrapped.
        log_jacobian: The log of the volume of points per volume of coordinates, shape (...).
        gradient: Of `log_target` with respect to the coordinates, shape (..., d).
    """

    coordinates: Array
    log_jacobian: Array
    gradient: Array

    @property
    def log_target(self) -> Array:
        """The log-density of the coordinates, shape (...)."""
        return self.log_density + self.log_jacobian

    def to_evaluations(self) -> Evaluations:
        """Return the record without the fields of this class."""
        return Evaluations(self.points, self.log_prior, self.log_likelihood, self.blobs)


@dataclass(frozen=True)
class GradientDensity:
    """Evaluates points that are given in the coordinates of `transform`.

    Attributes:
        transform: To coordinates without bounds.
        values: The posterior without gradients.
        gradients: The posterior with the likelihood's gradient as its last d blobs. It holds the run's history.
        compute_prior_gradient: As `model.prior_gradient.compute_prior_gradient`, without the model.
    """

    transform: CoordinateTransform
    values: PosteriorDensity
    gradients: PosteriorDensity
    compute_prior_gradient: Callable[[Array, Array], Array]

    @classmethod
    def from_problem(cls, problem: Problem, evaluator: Evaluator) -> Self:
        """Return the density of a model that has a gradient. It does not depend on the run's seed."""
        model = problem.model
        space, blob_count = ParameterSpace.from_model(model, problem.reference), len(model.blobs)
        points = ReferenceSampler(problem.reference, space).draw_points(np.random.default_rng(0), REFERENCE_DRAW_COUNT)
        expander = model.declared.expand_points
        simplexes = [np.searchsorted(expander.free_columns, columns[:-1]) for columns in expander.simplexes]
        ordered_vectors = [
            np.searchsorted(expander.free_columns, slot.columns) for slot in model.declared.ordered_slots
        ]
        evaluate_gradient = partial(evaluator.evaluate_output, GRADIENT)
        return cls(
            CoordinateTransform.from_points(points[~np.isnan(points).any(axis=1)], space, simplexes, ordered_vectors),
            PosteriorDensity(space, problem.evaluate_prior, evaluator.evaluate_likelihood, blob_count),
            PosteriorDensity(space, problem.evaluate_prior, evaluate_gradient, blob_count + space.dimension),
            partial(compute_prior_gradient, model),
        )

    @property
    def space(self) -> ParameterSpace:
        return self.values.space

    @property
    def periods(self) -> Array:
        """The period of each periodic coordinate, shape (periodic,)."""
        return (np.diff(self.space.bounds)[:, 0] / self.transform.elementwise.scale)[self.space.periodic]

    def to_coordinates(self, points: Array) -> Array:
        """Transform `points`, shape (n, d)."""
        return self.transform.apply_forward(points)[0]

    def to_points(self, coordinates: Array) -> Array:
        """Invert `to_coordinates`. A value that rounds onto a bound is NaN."""
        return self.space.wrap_points(self.transform.apply_inverse(coordinates))

    def compute_offsets(self, coordinates: Array, origin: Array) -> Array:
        """Return `coordinates - origin`, the shorter way around each period."""
        offsets = coordinates - origin
        offsets[..., self.space.periodic] -= self.periods * np.rint(offsets[..., self.space.periodic] / self.periods)
        return offsets

    def compute_mean(self, coordinates: Array) -> Array:
        """Return the mean of `coordinates`, shape (n, d), which is the circular mean for periodic ones."""
        mean, frequencies = coordinates.mean(axis=0), 2 * np.pi / self.periods
        resultant = np.exp(1j * frequencies * coordinates[:, self.space.periodic]).sum(axis=0)
        mean[self.space.periodic] = np.angle(resultant) / frequencies
        return mean

    def compute_log_target(self, coordinates: Array) -> Array:
        """Return the log-density of `coordinates`, shape (n, d), without evaluating gradients."""
        points = self.to_points(coordinates)
        log_target = self.values.compute_log_density(points) - self.transform.apply_forward(points)[1]
        return np.where(np.isnan(log_target), -np.inf, log_target)

    def evaluate_walkers(self, coordinates: Array, *, has_jacobian: bool = True) -> GradientWalkers:
        """Evaluate `coordinates`, shape (n, d). The gradient is NaN where the density is zero."""
        points, dimension = self.to_points(coordinates), self.space.dimension
        evaluations = self.gradients.evaluate_points(points)
        blobs, likelihood_gradient = np.hsplit(evaluations.blobs, [-dimension])
        gradient, log_jacobian = np.full_like(points, np.nan), np.zeros(len(points))
        if (in_support := np.isfinite(evaluations.log_density)).any():
            inner_points = points[in_support]
            scales, inner_log_jacobian = self.transform.compute_scales(inner_points)
            total = likelihood_gradient[in_support] + self.compute_prior_gradient(inner_points, scales)
            if has_jacobian:
                log_jacobian[in_support] = inner_log_jacobian
                total += self.transform.differentiate_log_jacobian(inner_points)
            gradient[in_support] = self.transform.transform_gradients(inner_points, scales, total)
        log_prior, log_likelihood = evaluations.log_prior, evaluations.log_likelihood
        return GradientWalkers(points, log_prior, log_likelihood, blobs, coordinates, log_jacobian, gradient)

    def evaluate_objective(self, coordinates: Array, *, has_jacobian: bool = True) -> Array:
        """Return the rows that `maximize_lbfgs` is sent. A point without a finite gradient is infeasible."""
        walkers = self.evaluate_walkers(coordinates, has_jacobian=has_jacobian)
        values = np.where(np.isfinite(walkers.gradient).all(axis=1), walkers.log_target, -np.inf)
        return np.column_stack([values, walkers.gradient])

"""The interface through which algorithms evaluate a density, and its implementation for a posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.evaluations import DensityPoints, Evaluations
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.likelihoods.base import Likelihood
from mcbayes.model.gradients import GRADIENT
from mcbayes.model.model import Model
from mcbayes.model.prior_gradient import compute_prior_gradient
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array, iterate_blocks
from mcbayes.numerics.cancellation import suspend_cancellation

MAX_BEST_POINT_COUNT = 32  # heuristic: enough to show where a run that stopped early had got to
MAX_NAN_POINT_COUNT = 256  # heuristic: the latest ones are nearest to the posterior
MAX_PRIOR_BATCH_SIZE = 1000  # points between polls: 1 s if a scalar log_prior takes 1 ms


class LogDensity(Protocol):
    """An unnormalized posterior, prior, tempered or surrogate density."""

    @property
    def space(self) -> ParameterSpace: ...

    def evaluate_points(self, points: Array, log_prior: Array | None = None) -> Evaluations:
        """Evaluate `points`, shape (n, d). `log_prior` is the result of `evaluate_prior`, if the caller has it."""
        ...

    def evaluate_prior(self, points: Array) -> Array:
        """Return the log-prior, shape (n,), at no likelihood call. It is -inf outside the support."""
        ...


@dataclass(frozen=True)
class EvaluationHistory:
    """A bounded summary of all evaluations of a run, which its checkpoint stores.

    Attributes:
        best: The points of highest density, in decreasing order.
        nan_points: The latest points at which the log-likelihood was NaN, shape (n, d).
        nan_count: The number of all such points.
    """

    best: Evaluations
    nan_points: Array
    nan_count: int = 0

    @classmethod
    def create_empty(cls, dimension: int, blob_count: int) -> Self:
        """Return the history of a run that has evaluated nothing."""
        points = np.empty((0, dimension))
        return cls(Evaluations(points, np.empty(0), np.empty(0), np.empty((0, blob_count))), points)

    def add_nan_points(self, points: Array) -> Self:
        """Return the history with `points`, shape (n, d), recorded as having a NaN log-likelihood."""
        nan_points = np.vstack([self.nan_points, points])[-MAX_NAN_POINT_COUNT:]
        return replace(self, nan_points=nan_points, nan_count=self.nan_count + len(points))

    def update_best(self, evaluations: Evaluations) -> Self:
        """Return the history with those of `evaluations` that are among the best."""
        threshold = self.best.log_density[-1] if len(self.best) == MAX_BEST_POINT_COUNT else -np.inf
        is_better = evaluations.log_density > threshold
        if not is_better.any():
            return self
        candidates = Evaluations.concatenate([self.best, evaluations[is_better]])
        order = np.argsort(-candidates.log_density, kind="stable")
        return replace(self, best=candidates[order[:MAX_BEST_POINT_COUNT]])


@dataclass(frozen=True)
class ResidualFunction:
    """The whitened residuals of a declared likelihood.

    Attributes:
        evaluate: Maps parameter values (n, d) to the log-likelihood with its blobs, and the residuals (n, count).
            `log_likelihood + sum(residuals**2) / 2` depends on noise parameters only.
        count: The number of residuals.
        has_known_errors: Whether their sum of squares follows a chi-squared distribution for a correct model.
    """

    evaluate: Callable[[Array], tuple[Array, Array]]
    count: int
    has_known_errors: bool


def get_residual_function(model: Model, evaluator: Evaluator) -> ResidualFunction | None:
    """Return the residuals of `model` as `evaluator` computes them, or None if its likelihood has none."""
    likelihood = model.likelihood
    if not isinstance(likelihood, Likelihood) or not likelihood.residual_count:
        return None
    return ResidualFunction(evaluator.evaluate_residuals, likelihood.residual_count, likelihood.has_known_errors)


def get_gradient_function(model: Model, evaluator: Evaluator) -> Callable[[Array, Array], Array] | None:
    """Return the `gradient` of `PosteriorDensity`, or None if `model` has no gradient or has integer parameters."""

    def compute_gradients(points: Array, scales: Array) -> Array:
        likelihood_gradients = evaluator.evaluate_output(GRADIENT, points)[:, -points.shape[1] :]
        return likelihood_gradients + compute_prior_gradient(model, points, np.broadcast_to(scales, points.shape))

    return compute_gradients if model.has_gradient and not model.declared.is_integer.any() else None


class PosteriorDensity:
    """The `LogDensity` of prior times likelihood. The likelihood is called only where the prior is nonzero.

    Args:
        space: The parameters.
        evaluate_prior: Maps parameter values, shape (n, d), to the log-prior, shape (n,).
        evaluate_likelihood: Maps parameter values to the log-likelihood and blobs, shape (n, 1 + blob_count).
        blob_count: The number of additional outputs of the likelihood.
        residuals: Those of a declared likelihood.
        gradient: Maps parameter values (n, d) and their magnitudes (d,) to the gradient of the log-density.

    Attributes:
        history: Replaced after every evaluation. A resumed run assigns the stored one.
        call_count: The number of points that this object has passed to `evaluate_likelihood`.
    """

    def __init__(
        self,
        space: ParameterSpace,
        evaluate_prior: Callable[[Array], Array],
        evaluate_likelihood: Callable[[Array], Array],
        blob_count: int = 0,
        residuals: ResidualFunction | None = None,
        gradient: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        self.residuals, self.gradient = residuals, gradient
        self.space = space
        self.history = EvaluationHistory.create_empty(space.dimension, blob_count)
        self.call_count = 0
        self._evaluate_prior = evaluate_prior
        self._evaluate_likelihood = evaluate_likelihood

    def evaluate_prior(self, points: Array) -> Array:
        """Return the log-prior at `points`, shape (n, d), as shape (n,). It is -inf on and outside the bounds."""
        space = self.space
        points = space.wrap_points(points)
        indices = np.flatnonzero(space.contains_points(points))
        log_prior = np.full(len(points), -np.inf)
        if not len(indices):
            return log_prior
        for block in iterate_blocks(len(indices), min(MAX_PRIOR_BATCH_SIZE, MAX_BLOCK_ELEMENTS // space.dimension)):
            log_prior[indices[block]] = self._evaluate_prior(space.to_model_values(points[indices[block]]))
        return log_prior

    def evaluate_unrecorded(self, points: Array, log_prior: Array | None = None) -> Evaluations:
        """Evaluate `points`, shape (n, d), keeping NaN log-likelihoods and leaving `history` unchanged."""
        log_prior = self.evaluate_prior(points) if log_prior is None else log_prior
        in_support = np.isfinite(log_prior)
        with suspend_cancellation():
            outputs = self._evaluate_likelihood(self.space.to_model_values(points[in_support]))
        return self._expand_outputs(points, log_prior, outputs)

    def evaluate_with_residuals(self, points: Array) -> tuple[Evaluations, Array]:
        """Return the result of `evaluate_points`, and the residuals (n, m), which are NaN outside the support."""
        assert self.residuals is not None
        log_prior = self.evaluate_prior(points)
        in_support = np.isfinite(log_prior)
        residuals = np.full((len(points), self.residuals.count), np.nan)
        with suspend_cancellation():
            outputs, residuals[in_support] = self.residuals.evaluate(self.space.to_model_values(points[in_support]))
        return self._record_evaluations(self._expand_outputs(points, log_prior, outputs)), residuals

    def compute_gradients(self, points: Array, scales: Array) -> Array:
        """Apply `gradient` to `points`, shape (n, d), which are in the support. Each counts as a call."""
        assert self.gradient is not None
        self.call_count += len(points)
        with suspend_cancellation():
            return self.gradient(self.space.to_parameter_values(points), scales)

    def _expand_outputs(self, points: Array, log_prior: Array, outputs: Array) -> Evaluations:
        """Count the `outputs` of the points in the support, and add -inf for the others."""
        in_support = np.isfinite(log_prior)
        self.call_count += len(outputs)
        all_outputs = np.full((len(points), outputs.shape[1]), -np.inf)
        all_outputs[in_support] = outputs
        return Evaluations(points, np.where(in_support, log_prior, -np.inf), all_outputs[:, 0], all_outputs[:, 1:])

    def evaluate_points(self, points: Array, log_prior: Array | None = None) -> Evaluations:
        """Evaluate `points`, shape (n, d), and record them in `history`. A NaN log-likelihood becomes -inf."""
        return self._record_evaluations(self.evaluate_unrecorded(points, log_prior))

    def _record_evaluations(self, evaluations: Evaluations) -> Evaluations:
        is_nan = np.isnan(evaluations.log_likelihood)
        if is_nan.any():
            evaluations.log_likelihood[is_nan] = -np.inf
            self.history = self.history.add_nan_points(evaluations.points[is_nan])
        self.history = self.history.update_best(evaluations)
        return evaluations

    def compute_log_density(self, points: Array) -> Array:
        """Return the log-density of `evaluate_points`, shape (n,)."""
        return self.evaluate_points(points).log_density


def evaluate_density(density: LogDensity, points: Array) -> DensityPoints:
    """Return `points`, shape (n, d), with their log-density."""
    return density.evaluate_points(points).to_density_points()

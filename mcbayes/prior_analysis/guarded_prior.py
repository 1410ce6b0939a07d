"""Evaluation of `log_prior` at extreme points, where it may raise or overflow."""

import numpy as np

from mcbayes.exceptions import ReturnValueError, RunStoppedError
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array

ORDINARY_MAGNITUDES = (1e-15, 1e15)  # heuristic: outside these, +inf is attributed to overflow


class GuardedLogPrior:
    """A model's log-prior, with NaN where `log_prior` raises. A sampler that reaches such a point still gets the error.

    Attributes:
        model: The model.
        declared: Its declared prior, with substitutes for vague factors.
        first_error: The first exception that was suppressed.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.declared = model.declared.substitute_vague_factors()
        self.first_error: Exception | None = None

    def __call__(self, points: Array, *, include_declared: bool = True) -> Array:
        """Return the log-prior, shape (n,), at points of shape (n, d). It is -inf outside the declared support.

        Without `include_declared`, the values are those of `log_prior` alone.

        Raises:
            ValueError: `log_prior` returned +inf at an ordinary point that is not a pole, or an invalid type.
        """
        declared_values = self.declared.compute_log_density(points)
        is_inside = declared_values > -np.inf
        values = np.full(len(points), -np.inf)
        if is_inside.any():
            values[is_inside] = self._evaluate_term(points[is_inside])
            if include_declared:
                values[is_inside] += declared_values[is_inside]
        is_infinite = values == np.inf
        if is_infinite.any():
            magnitudes = np.where(points == 0, 1, np.abs(points))
            is_ordinary = ((magnitudes > ORDINARY_MAGNITUDES[0]) & (magnitudes < ORDINARY_MAGNITUDES[1])).all(axis=1)
            self.model.evaluate_prior(points[is_infinite & is_ordinary])  # raises unless these are poles
        return np.where(is_infinite, -np.inf, values)

    def _evaluate_term(self, points: Array) -> Array:
        """Evaluate `log_prior`, and bisect the batch to isolate the points at which it raises."""
        if self.model.prior_term is None:
            return np.zeros(len(points))
        try:
            return self.model.prior_term.evaluate_rows(self.declared.expand_points(points))[:, 0]
        except ReturnValueError, RunStoppedError:
            raise
        except Exception as error:
            self.first_error = self.first_error or error
        if len(points) == 1:
            return np.array([np.nan])
        return np.concatenate([self._evaluate_term(half) for half in np.array_split(points, 2)])

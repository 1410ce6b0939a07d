"""The vectors that one likelihood call can produce for each point.

An output is a small picklable object. `execution.evaluator.Evaluator.evaluate_output` runs it on the workers, counts
each point as one call, and journals the rows under its name. A new output is one class here.
"""

from collections.abc import Callable, Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from mcbayes.exceptions import RunStoppedError
from mcbayes.model.callables import BoundTerm, LikelihoodEvaluator
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import suspend_cancellation


class LikelihoodOutput(Protocol):
    """How to compute a vector for each of a batch of points. A row must not depend on the others in its batch.

    Attributes:
        name: Identifies the rows in a checkpoint's journal, so it must be unique and must never change.
        includes_likelihood: Whether each row begins with the log-likelihood and the blobs.
    """

    name: str
    includes_likelihood: bool

    def count_columns(self, likelihood: LikelihoodEvaluator) -> int:
        """Return the length of a row, without calling the user's functions."""
        ...

    def compute_rows(self, likelihood: LikelihoodEvaluator, points: Array) -> Array:
        """Return the rows at `points` (n, d) in the prior's support: shape (n, columns)."""
        ...


@runtime_checkable
class _HasResiduals(Protocol):
    residual_count: int

    def evaluate_with_residuals(self, values: Mapping[str, Array]) -> tuple[Array, Array]: ...


@runtime_checkable
class _HasPointwiseTerms(Protocol):
    observed: Array

    def pointwise(self, values: Mapping[str, Array]) -> Array: ...


class LogLikelihoodOutput:
    """The log-likelihood and the blobs."""

    name = "log_likelihood"
    includes_likelihood = True

    def count_columns(self, likelihood: LikelihoodEvaluator) -> int:
        return 1 + len(likelihood.bound_function.return_spec.blobs)

    def compute_rows(self, likelihood: LikelihoodEvaluator, points: Array) -> Array:
        return likelihood(points)


class ResidualOutput:
    """The log-likelihood, the blobs and the whitened residuals. A plain function has no residuals."""

    name = "residuals"
    includes_likelihood = True

    def count_columns(self, likelihood: LikelihoodEvaluator) -> int:
        term = get_term(likelihood)
        residual_count = term.residual_count if isinstance(term, _HasResiduals) else 0
        return LOG_LIKELIHOOD.count_columns(likelihood) + residual_count

    def compute_rows(self, likelihood: LikelihoodEvaluator, points: Array) -> Array:
        term = get_term(likelihood)
        if not isinstance(term, _HasResiduals) or not term.residual_count:
            return likelihood(points)
        log_likelihood, residuals = call_term(term.evaluate_with_residuals, likelihood, points)
        if (is_infinite := log_likelihood == np.inf).any():
            likelihood(points[is_infinite])  # raises the error that names the point
        return np.hstack([likelihood.bound_function.return_spec.convert_batch(log_likelihood, len(points)), residuals])


class PointwiseOutput:
    """The log-density of each datum given the others. For independent data, their sum is the log-likelihood."""

    name = "pointwise"
    includes_likelihood = False

    def count_columns(self, likelihood: LikelihoodEvaluator) -> int:
        """Return the number of data. Raises TypeError for a plain function."""
        return self._require_term(likelihood).observed.size

    def compute_rows(self, likelihood: LikelihoodEvaluator, points: Array) -> Array:
        return call_term(self._require_term(likelihood).pointwise, likelihood, points)

    def _require_term(self, likelihood: LikelihoodEvaluator) -> _HasPointwiseTerms:
        term = get_term(likelihood)
        if not isinstance(term, _HasPointwiseTerms):
            raise TypeError("log_likelihood is a plain function, which has no pointwise terms. Use mb.likelihoods.")
        return term


LOG_LIKELIHOOD = LogLikelihoodOutput()
RESIDUALS = ResidualOutput()
POINTWISE_TERMS = PointwiseOutput()


def get_term(likelihood: LikelihoodEvaluator) -> object:
    """Return the built-in likelihood, or None for a plain function."""
    function = likelihood.bound_function
    return function.term if isinstance(function, BoundTerm) else None


def call_term[Result](
    method: Callable[[Mapping[str, Array]], Result], likelihood: LikelihoodEvaluator, points: Array
) -> Result:
    """Call a method of the built-in likelihood with the parameters by name."""
    values = likelihood.bound_function.layout.split_by_name(likelihood.expand_points(points))
    try:
        with np.errstate(all="ignore"), suspend_cancellation():
            return method(values)
    except RunStoppedError:
        raise
    except Exception:
        likelihood(points)  # if the user's function failed, this raises its error with the failing point
        raise

"""The interface between `api` and an inference method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from mcbayes.execution.run_context import RunContext
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.reference import PriorReference, get_reference
from mcbayes.stats.diagnostics import Diagnostics, Evidence

if TYPE_CHECKING:
    from mcbayes.distributions.closed_form import ClosedForm


@dataclass(frozen=True)
class Problem:
    """What a method is to infer. Its likelihood is evaluated by the `Evaluator` of the `RunContext`.

    Attributes:
        model: The declarations and the prior.
        start: The user's hint of where the posterior lies, by name.
        log_prior_offset: A constant added to the log-prior, to continue a state from a format 1 checkpoint.
    """

    model: Model
    start: Mapping[str, Any] | None = None
    log_prior_offset: float = 0.0

    @property
    def reference(self) -> PriorReference:
        """A normalized distribution that covers the prior."""
        return get_reference(self.model, self.start)

    def evaluate_prior(self, points: Array) -> Array:
        """Return the log-prior of `points` (n, d): shape (n,), and -inf outside the support."""
        return self.model.evaluate_prior(points) + self.log_prior_offset


@dataclass(frozen=True, kw_only=True)
class MethodResult:
    """The output of an inference method. In place of an integral, a string gives the reason that there is none.

    Attributes:
        points: Draws of the sampled parameters, shape (chain, draw, d).
        log_prior: Their log-prior, shape (chain, draw).
        log_likelihood: Their log-likelihood, shape (chain, draw).
        blobs: Their blobs, shape (chain, draw, blobs).
        diagnostics: The convergence diagnostics.
        map_point: The maximum a posteriori estimate, shape (d,).
        bounds: The support, shape (d, 2), where it may be narrower than declared.
        log_integral: The integral of prior times likelihood, not divided by the integral of the prior.
        prior_integral: The integral of the prior, or None for `api` to estimate it.
        closed_form: The exact marginals, if known.
        error: The exception from a check that failed after the draws were made. `api` raises it with the draws.
    """

    points: Array
    log_prior: Array
    log_likelihood: Array
    blobs: Array
    diagnostics: Diagnostics
    map_point: Array
    bounds: Array | None = None
    log_integral: Evidence | str
    prior_integral: Evidence | str | None = None
    closed_form: ClosedForm | None = None
    error: Exception | None = None

    def attach_error(self, error: Exception | None) -> Self:
        """Return the result with `error`, if there is one, also listed among its convergence problems."""
        if error is None:
            return self
        diagnostics = replace(self.diagnostics, problems=(*self.diagnostics.problems, str(error)))
        return replace(self, diagnostics=diagnostics, error=error)


class InferenceMethod(Protocol):
    """An algorithm that draws from a posterior. Its options are keyword arguments of its constructor."""

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Return the draws, or an unconverged partial result if the budget of `context` ends first.

        Raises:
            RunStoppedError: The budget ended before there was any result.
        """
        ...


@runtime_checkable
class PriorIntegrator(Protocol):
    """An inference method that integrates a prior more accurately than importance sampling does."""

    def integrate_prior(self, problem: Problem, should_stop: Callable[[], bool]) -> Evidence:
        """Return the integral of `problem.evaluate_prior`, without calling the likelihood.

        Raises:
            DivergentIntegralError: The integral diverges.
            RunStoppedError: `should_stop()` became true, or the method's own limit was reached.
        """
        ...

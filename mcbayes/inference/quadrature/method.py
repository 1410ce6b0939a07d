"""The quadrature method: find the modes, integrate with each parameter outermost, and draw from the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcbayes.distributions.closed_form import ClosedForm
from mcbayes.exceptions import DivergentIntegralError, RunStoppedError
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import get_residual_function
from mcbayes.inference.common.modes import build_modes
from mcbayes.inference.common.nan_boundary import check_nan_boundary
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.quadrature.draws import draw_independent_points
from mcbayes.inference.quadrature.integrand import Integrand
from mcbayes.inference.quadrature.iterated_integral import IteratedIntegral
from mcbayes.inference.quadrature.lines import LineIntegrals
from mcbayes.inference.quadrature.modes import GaussianMode, ModeLocations, find_map_point, locate_modes
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.numerics.transforms import wrap_periodic
from mcbayes.stats.diagnostics import Diagnostics, Evidence, Mode

TARGET_ERRORS = {1: 1e-6, 2: 1e-4, 3: 1e-4}  # the documented relative accuracy, by dimension
TYPICAL_CALL_COUNTS = {1: 11_000, 2: 30_000, 3: 250_000}  # measured on smooth unimodal posteriors
# The rest are heuristics.
MIN_ERROR_DIVISOR = 100  # the error is at least the target over this, for the gaps at discontinuities and panel ends
MAX_POINT_COUNT = 20_000_000  # unless the run has max_calls
NEGLIGIBLE_LOG_MASS_DEFICIT = 15.0  # a line this far below the total needs no relative accuracy
VERIFIED_POINT_COUNT = 2
MAX_LISTED_NAME_COUNT = 8
MODE_PATH_POINT_COUNT = 101
MAX_ANTIMODE_DENSITY_RATIO = 0.2  # two modes are distinct if a marginal falls below this fraction of the lower one


@dataclass(frozen=True)
class IntegrationResult:
    """The modes, the integral with the first parameter outermost, and each parameter's marginal."""

    locations: ModeLocations
    integral: IteratedIntegral
    marginals: list[LineIntegrals]

    @property
    def log_integral(self) -> Evidence:
        """The median over the orders of integration. Their range is a check on the estimated errors."""
        log_masses, log_errors = np.array([(line.log_mass[0], line.log_error[0]) for line in self.marginals]).T
        min_error = TARGET_ERRORS[len(log_masses)] / MIN_ERROR_DIVISOR
        error = max(np.exp(log_errors - log_masses).max(), np.ptp(log_masses), min_error)
        return Evidence(float(np.median(log_masses)), float(error))


@dataclass(frozen=True, kw_only=True)
class QuadratureMethod:
    """Adaptive iterated integration of one to three parameters, with tabulated marginals and independent draws.

    Attributes:
        ess: The number of draws.
        search: Multiplies the effort of the mode search.
    """

    ess: float
    search: float

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Integrate the posterior. If the budget ends first, return the best points as an unconverged result.

        Raises:
            ValueError: The model has more than three parameters, or the likelihood is random or zero everywhere.
            DivergentIntegralError: The posterior is improper.
            RunStoppedError: The budget ended before any point had nonzero density.
        """
        names = [variable.name for variable in problem.model.free]
        if len(names) not in TARGET_ERRORS:
            listed = ", ".join(names[:MAX_LISTED_NAME_COUNT]) + (", ..." if len(names) > MAX_LISTED_NAME_COUNT else "")
            raise ValueError(
                f'method="quadrature" integrates up to 3 parameters, and this model has {len(names)}: {listed}. '
                'Fix some, or use method="ensemble".'
            )
        max_point_count = math.inf if context.max_calls else MAX_POINT_COUNT
        residuals = get_residual_function(problem.model, context.evaluator)
        integrand = Integrand(problem, context.evaluator.evaluate_likelihood, max_point_count, residuals)
        try:
            with np.errstate(all="ignore"), enable_cancellation(context.poll_events):
                return self._integrate_and_draw(integrand, context)
        except RunStoppedError as stop:
            if not len(integrand.history.best):
                raise
            return _build_partial_result(integrand, context.call_count, str(stop))

    def integrate_prior(self, problem: Problem, should_stop: Callable[[], bool]) -> Evidence:
        """Return the integral of the prior, as `PriorIntegrator` specifies."""

        def check_stop() -> None:
            if should_stop():
                raise RunStoppedError("the run was stopped")

        output_count = 1 + len(problem.model.blobs)
        integrand = Integrand(problem, lambda points: np.zeros((len(points), output_count)), MAX_POINT_COUNT)
        with np.errstate(all="ignore"), enable_cancellation(check_stop):
            return _integrate_marginals(integrand, locate_modes(integrand, search=1), lambda _: None).log_integral

    def _integrate_and_draw(self, integrand: Integrand, context: RunContext) -> MethodResult:
        context.report_progress("searching")
        locations = locate_modes(integrand, self.search, should_search_globally=True)
        best = integrand.history.best[:VERIFIED_POINT_COUNT]
        context.evaluator.verify_determinism(best.points, np.column_stack([best.log_likelihood, best.blobs]))
        result = _integrate_marginals(integrand, locations, context.report_progress)

        context.report_progress("drawing")
        rng = np.random.default_rng(context.seed)
        draws = draw_independent_points(result.integral, result.marginals[0], math.ceil(self.ess), rng)
        nan_error = _find_nan_error(integrand, draws)
        map_point = find_map_point(integrand, locations)
        distributions = [
            marginal.build_distribution(tuple(bounds))
            for marginal, bounds in zip(result.marginals, integrand.bounds.tolist(), strict=True)
        ]
        problems, notes = _describe_accuracy(integrand.space.names, result)
        summary = locations.summary
        if summary and summary.unresolved_indices:
            problems += (summary.describe_unresolved_parameters(integrand.space.names),)
        modes = _weigh_modes(integrand.problem.model.free, locations.modes, distributions, draws.points)
        diagnostics = Diagnostics(
            len(draws),
            1.0,
            context.call_count,
            problems,
            notes,
            modes,
            locations.start_count,
            integrand.history.nan_count,
            basins=summary.basin_count if summary else 0,
            unseen_share=summary.unseen_share if summary else None,
        )
        return MethodResult(
            **draws[None].get_arrays(),
            diagnostics=diagnostics,
            map_point=map_point,
            bounds=integrand.bounds,
            log_integral=result.log_integral,
            closed_form=ClosedForm.from_marginals(dict(zip(integrand.space.names, distributions, strict=True))),
            error=nan_error,
        )


def _integrate_marginals(
    integrand: Integrand, locations: ModeLocations, report_progress: Callable[[str], None]
) -> IntegrationResult:
    """Integrate once with each parameter outermost, or raise DivergentIntegralError."""
    space, integrals, marginals = integrand.space, [], []
    log_mass_floor = locations.modes[0].log_mass - NEGLIGIBLE_LOG_MASS_DEFICIT
    for column, name in enumerate(space.names):
        report_progress(f"integrating for {name}")
        inner_columns = [int(other) for other in np.argsort(~space.integer, kind="stable") if other != column]
        integral = IteratedIntegral(integrand, locations, [column, *inner_columns], log_mass_floor)
        marginal = integral.integrate_outermost()
        if marginal.log_mass[0] < log_mass_floor + NEGLIGIBLE_LOG_MASS_DEFICIT / 2:  # the Laplace mass was too high
            integral = replace(integral, log_mass_floor=marginal.log_mass[0] - NEGLIGIBLE_LOG_MASS_DEFICIT)
            marginal = integral.integrate_outermost()
        if marginal.diverges:
            raise DivergentIntegralError(name)
        log_mass_floor = marginal.log_mass[0] - NEGLIGIBLE_LOG_MASS_DEFICIT
        integrals.append(integral)
        marginals.append(marginal)
    return IntegrationResult(locations, integrals[0], marginals)


def _find_nan_error(integrand: Integrand, draws: Evaluations) -> ValueError | None:
    """Return the error to raise if the log-likelihood is NaN where the posterior has mass."""
    try:
        check_nan_boundary(
            integrand.nan_sample,
            draws.points,
            draws.log_density,
            lambda points: integrand.evaluate_unrecorded(points).log_density,
            integrand.space.format_point,
        )
    except ValueError as error:
        return error
    return None


def _describe_accuracy(names: Sequence[str], result: IntegrationResult) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the problems and the notes for the diagnostics."""
    error, target_error = result.log_integral.error, TARGET_ERRORS[len(names)]
    if error <= target_error:
        return (), (f"Quadrature's estimated relative error is {error:.1e}.",)
    if error > 1:
        failed = [name for name, m in zip(names, result.marginals, strict=True) if m.log_error[0] > m.log_mass[0]]
        problem = (
            f"Quadrature's integral over {', '.join(failed or names)} did not converge, so the posterior may be "
            'improper. Give proper priors, or use method="ensemble".'
        )
    else:
        problem = (
            f"Quadrature's estimated relative error is {error:.1e}, above its target of {target_error:g}: the "
            'posterior is too rough or noisy for it. Use method="ensemble".'
        )
    return (problem,), ()


def _weigh_modes(
    variables: Sequence[Variable], modes: Sequence[GaussianMode], distributions: Sequence[Any], draws: Array
) -> tuple[Mode, ...]:
    """Assign each draw to the mode whose Gaussian is highest there, and merge modes that no marginal separates."""
    labels: list[int] = []
    for index, mode in enumerate(modes):
        connected = (
            label
            for label in sorted(set(labels))
            if not any(map(_has_antimode, variables, distributions, modes[label].point, mode.point, strict=True))
        )
        labels.append(next(connected, index))
    nearest = np.argmax([mode.compute_log_density(draws) for mode in modes], axis=0)
    hit_counts = np.bincount(labels, [mode.hit_count for mode in modes])
    locations = np.array([mode.point for mode in modes])
    return build_modes([variable.name for variable in variables], np.array(labels)[nearest], locations, hit_counts)


def _has_antimode(variable: Variable, distribution: Any, start: float, end: float) -> bool:
    """Return whether a marginal has a deep minimum on the shortest path between two values."""
    if variable.periodic:
        half_period = (variable.bounds[1] - variable.bounds[0]) / 2
        end = start + float(wrap_periodic(np.asarray(end - start), -half_period, half_period))
    x = np.linspace(start, end, MODE_PATH_POINT_COUNT)
    x = wrap_periodic(x, *variable.bounds) if variable.periodic else x
    density = distribution.pmf(np.round(x)) if variable.integer else distribution.pdf(x)
    return bool(density.min() < MAX_ANTIMODE_DENSITY_RATIO * min(density[0], density[-1]))


def _build_partial_result(integrand: Integrand, call_count: int, stop_reason: str) -> MethodResult:
    required_call_count = max(TYPICAL_CALL_COUNTS[integrand.space.dimension], 2 * call_count)
    problem = (
        f"Quadrature stopped because {stop_reason}, so these are the best points evaluated, not draws. It needs "
        f'about {required_call_count:,} calls or more; allow them, or use method="ensemble".'
    )
    history = integrand.history
    return MethodResult(
        **history.best[None].get_arrays(),
        diagnostics=Diagnostics(math.nan, math.nan, call_count, (problem,), undefined=history.nan_count),
        map_point=history.best.points[0],
        bounds=integrand.bounds,
        log_integral="Quadrature stopped before it finished.",
    )

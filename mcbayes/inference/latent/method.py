"""The latent method: its plan, and the only code of this package that holds the `RunContext`."""

from dataclasses import dataclass, replace

import numpy as np

from mcbayes.exceptions import NotLatentError
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.common.stages import MIN_ESS, compute_call_limit, is_limit_exceeded, run_recorded_stages
from mcbayes.inference.gradient.result import estimate_efficiency, summarize_chains
from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.detection import find_hyperparameters, find_origin
from mcbayes.inference.latent.evidence import estimate_log_integral
from mcbayes.inference.latent.optimization import MarginalOptimum, find_other_optima, locate_posterior, select_optima
from mcbayes.inference.latent.schemas import STATE_CODEC
from mcbayes.inference.latent.search import NEGLIGIBLE_LOG_MASS, find_conditional_modes
from mcbayes.inference.latent.state import LatentState
from mcbayes.inference.latent.warm_up import LatentWarmUp, run_warm_up_round, start_warm_up
from mcbayes.inference.mcmc.chains import ChainState
from mcbayes.inference.mcmc.final_checks import check_nan_regions
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import suspend_cancellation

# All heuristic.
CALLS_PER_ESS, EARLY_STOP_CALL_FRACTION = 2500, 0.1  # the limit on sampling without max_calls
MIN_AUTOMATIC_STEP_SIZE = 0.1  # below it, the conditional Gaussians are too poor to beat the general sampler
MIN_LOG_IMPROVEMENT = 3.0  # a factor of 20
NO_STRUCTURE_REASON = "no parameter only scales a vector of coefficients whose prior is normal and centered on 0"


@dataclass(frozen=True, kw_only=True)
class LatentMethod:
    """The `InferenceMethod` for coefficients with scale hyperparameters. If `is_automatic`, it declines poor fits."""

    ess: float
    search: float = 1
    is_automatic: bool = False

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Run until the chains converge or a budget ends.

        Raises:
            NotLatentError: The model has no scale hyperparameter, or the general sampler should take over.
            RunStoppedError: The budget ended before any point of nonzero density was evaluated.
        """
        if any(variable.integer or variable.periodic for variable in problem.model.free):
            raise NotLatentError("it has an integer or periodic parameter")
        try:
            state = context.restore_state(STATE_CODEC)
        except ValueError as error:
            raise NotLatentError("the checkpoint holds the state of another sampler") from error
        try:
            with np.errstate(all="ignore"):
                return _LatentRun(self, problem, context).run_stages(state)
        except NotLatentError:
            context.commit_state(None)
            raise


class _LatentRun:
    """One run. Each stage is a deterministic function of the previous state and the seed, and is then committed."""

    def __init__(self, method: LatentMethod, problem: Problem, context: RunContext) -> None:
        self.method, self.problem, self.context = method, problem, context
        self.density = LatentDensity.from_problem(problem, context.evaluator)
        self.target_ess = max(method.ess, MIN_ESS)
        self.call_limit = compute_call_limit(context, self.target_ess, CALLS_PER_ESS)
        self.error: ValueError | None = None

    def advance_plan(self, state: LatentState, rng: np.random.Generator) -> LatentState | None:
        """Run the next stage of the plan. Return None at its end."""
        warm_up, chains = state.warm_up, state.chains
        if warm_up is None:
            return replace(state, warm_up=self.initialize_walkers(rng))
        if not warm_up.is_finished:
            self.context.report_progress("adapting")
            return replace(state, warm_up=run_warm_up_round(warm_up, self.density, rng))
        if chains is None:
            if self.method.is_automatic and warm_up.step_size < MIN_AUTOMATIC_STEP_SIZE:
                raise NotLatentError("its coefficients are far from Gaussian")
            return replace(state, chains=ChainState.from_walkers(warm_up.walkers.to_evaluations(), self.density.space))
        if not self.is_sampling_finished(warm_up, chains):
            return self.extend_chains(state, warm_up, chains, rng)
        if state.checked_step_count != chains.step_count:
            return self.run_final_checks(state, warm_up, chains, rng)
        return None

    def run_stages(self, state: LatentState | None) -> MethodResult:
        """Resume or start the run, and follow the plan to its end."""
        context, values = self.context, self.density.values
        state = state or LatentState(history=values.history)
        state, stop_reason = run_recorded_stages(state, self.advance_plan, context, values)
        sweep_cost = state.warm_up.sweep_call_count if state.warm_up else 1
        result = summarize_chains(
            state, values.space, self.target_ess, sweep_cost, stop_reason, context.poll_grace_period
        )
        result = replace(result, diagnostics=replace(result.diagnostics, calls=context.call_count))
        if state.chains is not None and state.chains.step_count:  # the best point seen may lie in a funnel's neck
            result = replace(
                result,
                map_point=state.chains.draws.merge_leading_axes().to_density_points().select_highest(1).points[0],
            )
        return replace(result.attach_error(self.error), bounds=self.problem.reference.bounds)

    def initialize_walkers(self, rng: np.random.Generator) -> LatentWarmUp:
        """Find the hyperparameters, locate the posterior, and search for other modes."""
        density = self.density
        self.context.report_progress("searching")
        try:
            if (origin := find_origin(density)) is None:
                raise NotLatentError(NO_STRUCTURE_REASON)
            is_hyperparameter = find_hyperparameters(density, origin, rng)
        except (ArithmeticError, ValueError) as error:  # no other method needs the likelihood at exact zeros
            raise NotLatentError("its density is undefined where the coefficients are 0") from error
        optimum = self.locate_optimum(is_hyperparameter, origin, origin)
        best = density.values.history.best[:2]
        with suspend_cancellation():
            self.context.evaluator.verify_determinism(best.points, np.column_stack([best.log_likelihood, best.blobs]))

        table = optimum.model.table
        optima = select_optima([optimum, *find_other_optima(density, optimum, rng)])
        if optima[0] is not optimum:
            optima[0] = self.locate_optimum(table.is_hyperparameter, table.get_origin(optima[0].point), optima[0].point)
        table, point = optima[0].model.table, optima[0].point
        modes = find_conditional_modes(density, table, point, self.method.search, rng)
        if len(modes) > 1:
            raise NotLatentError("its posterior has several modes")
        if np.diff(density.compute_log_target(np.vstack([point, modes]))).sum() > MIN_LOG_IMPROVEMENT:
            optimum = self.locate_optimum(table.is_hyperparameter, table.get_origin(modes[0]), modes[0])
            optima = [
                optimum,
                *(each for each in optima if each.log_marginal > optimum.log_marginal - NEGLIGIBLE_LOG_MASS),
            ]
        return start_warm_up(density, optima, rng)

    def locate_optimum(self, is_hyperparameter: Array, origin: Array, point: Array) -> MarginalOptimum:
        """Return the result of `locate_posterior`, or raise NotLatentError if there is none."""
        if (optimum := locate_posterior(self.density, is_hyperparameter, origin, point)) is None:
            raise NotLatentError(NO_STRUCTURE_REASON)
        return optimum

    def extend_chains(
        self, state: LatentState, warm_up: LatentWarmUp, chains: ChainState[Evaluations], rng: np.random.Generator
    ) -> LatentState:
        """Run one block of sweeps, and measure convergence if that is due."""
        efficiency = estimate_efficiency(chains)
        self.context.report_progress("sampling", efficiency * chains.transition_count, self.target_ess)
        block, _ = warm_up.run_sweeps(chains.compute_block_length(self.target_ess, efficiency), self.density, rng)
        chains = chains.append_block(block.to_evaluations(), self.target_ess)
        if chains.count_steps_to_measurement(self.target_ess, efficiency) <= 1:
            chains = chains.measure_convergence(self.density.space)
        return replace(state, warm_up=replace(warm_up, walkers=block.concatenate([block[-1]])), chains=chains)

    def is_sampling_finished(self, warm_up: LatentWarmUp, chains: ChainState[Evaluations]) -> bool:
        """Return whether the chains have converged, or cannot within the call limit."""
        if not chains.step_count:
            return False
        spent, projected = chains.transition_count, self.target_ess / estimate_efficiency(chains)
        limit = self.call_limit / warm_up.sweep_call_count
        return chains.has_converged(self.target_ess) or is_limit_exceeded(
            spent, projected, limit, EARLY_STOP_CALL_FRACTION
        )

    def run_final_checks(
        self, state: LatentState, warm_up: LatentWarmUp, chains: ChainState[Evaluations], rng: np.random.Generator
    ) -> LatentState | None:
        """Check that no NaN region hides posterior mass, and estimate the evidence."""
        try:
            check_nan_regions(chains, self.density.values)
        except ValueError as error:  # returned with the draws
            self.error = error
            return None
        log_integral = estimate_log_integral(chains.draws, warm_up, self.density, rng)
        return replace(state, log_integral=log_integral, checked_step_count=chains.step_count)

"""The gradient method: its plan, and the only code of this package that holds the `RunContext`."""

from dataclasses import dataclass, replace

import numpy as np

from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.common.stages import MIN_ESS, compute_call_limit, is_limit_exceeded, run_recorded_stages
from mcbayes.inference.common.warm_start import WarmStart
from mcbayes.inference.gradient.density import GradientDensity
from mcbayes.inference.gradient.evidence import estimate_log_integral
from mcbayes.inference.gradient.result import build_result, estimate_efficiency, has_excess_divergences
from mcbayes.inference.gradient.schemas import STATE_CODEC
from mcbayes.inference.gradient.search import (
    GradientSearch,
    optimize_starts,
    run_search_round,
    select_initial_approximations,
)
from mcbayes.inference.gradient.state import GradientState
from mcbayes.inference.gradient.warm_up import WarmUpState, run_steps, run_warm_up_round, start_warm_up
from mcbayes.inference.mcmc.chains import ChainState
from mcbayes.inference.mcmc.final_checks import check_nan_regions
from mcbayes.numerics.cancellation import suspend_cancellation

# All heuristic.
WALKER_COUNT = 32
MAX_BLOCK_ELEMENTS = 4_000_000  # steps times walkers times d; emcee stores several such arrays
CALLS_PER_ESS, EARLY_STOP_CALL_FRACTION = 1000, 0.1  # the limit on sampling without max_calls
EARLY_STOP_DIVERGENCE_RATE = 0.02  # far above what passes the checks, and each divergence costs 13 trajectories


@dataclass(frozen=True, kw_only=True)
class GradientMethod:
    """The `InferenceMethod` that runs Hamiltonian Monte Carlo. The options are those of `sample`."""

    ess: float
    search: float = 1
    warm_start: WarmStart | None = None

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Run until the chains converge or a budget ends.

        Raises:
            RunStoppedError: The budget ended before any point of nonzero density was evaluated.
            ValueError: The model has no gradient or has integer parameters, or the likelihood is random or zero.
        """
        if not problem.model.has_gradient:
            raise ValueError("method='gradient' needs Model(..., gradient=function) or Model(..., backend='jax').")
        if names := [repr(variable.name) for variable in problem.model.free if variable.integer]:
            raise ValueError(f"method='gradient' cannot sample the integer {names[0]}. Use method='ensemble'.")
        with np.errstate(all="ignore"):
            return _GradientRun(self, problem, context).run_stages()


class _GradientRun:
    """One run. Each stage is a deterministic function of the previous state and the seed, and is then committed."""

    def __init__(self, method: GradientMethod, problem: Problem, context: RunContext) -> None:
        self.problem, self.context = problem, context
        self.density = GradientDensity.from_problem(problem, context.evaluator)
        self.reference = ReferenceSampler(problem.reference, self.density.space)
        self.target_ess, self.effort = max(method.ess, MIN_ESS), method.search
        self.call_limit = compute_call_limit(context, self.target_ess, CALLS_PER_ESS)
        self.warm_start = method.warm_start
        self.error: ValueError | None = None

    def advance_plan(self, state: GradientState, rng: np.random.Generator) -> GradientState | None:
        """Run the next stage of the plan. Return None at its end."""
        search, warm_up, chains = state.search, state.warm_up, state.chains
        if not search.is_finished(self.effort):
            return self.search_modes(state, rng)
        if warm_up is None or not warm_up.is_finished:
            return self.adapt_kernel(state, rng)
        if chains is None:
            return replace(state, chains=ChainState.from_walkers(warm_up.walkers.to_evaluations(), self.density.space))
        if warm_up.can_reduce_step_size and has_excess_divergences(state):
            warm_up = replace(warm_up, caution_level=warm_up.caution_level + 1, is_finished=False)
            return replace(state, warm_up=warm_up, chains=None, divergence_count=0, checked_step_count=-1)
        if not self.is_sampling_finished(state, warm_up, chains):
            return self.extend_chains(state, warm_up, chains, rng)
        if state.checked_step_count != chains.step_count:
            return self.run_final_checks(state, warm_up, chains, rng)
        return None

    def run_stages(self) -> MethodResult:
        """Resume or start the run, and follow the plan to its end."""
        context, recorder = self.context, self.density.gradients
        state = context.restore_state(STATE_CODEC) or GradientState(history=recorder.history, search=GradientSearch())
        state, stop_reason = run_recorded_stages(state, self.advance_plan, context, recorder)
        result = build_result(
            state, self.density, self.target_ess, context.call_count, stop_reason, context.poll_grace_period
        )
        return replace(result.attach_error(self.error), bounds=self.problem.reference.bounds)

    def search_modes(self, state: GradientState, rng: np.random.Generator) -> GradientState:
        """Run one round of optimizations. After the first, check that the likelihood is deterministic."""
        self.context.report_progress("searching")
        known_modes = self.warm_start.modes if self.warm_start else np.empty((0, self.density.space.dimension))
        search = run_search_round(state.search, self.density, self.reference, known_modes, rng)
        if not state.search.start_count:
            best = self.density.gradients.history.best[:2]
            outputs = np.column_stack([best.log_likelihood, best.blobs[:, : -self.density.space.dimension]])
            with suspend_cancellation():
                self.context.evaluator.verify_determinism(best.points, outputs)
        return replace(state, search=search)

    def adapt_kernel(self, state: GradientState, rng: np.random.Generator) -> GradientState:
        """Initialize the walkers, or run one round of warm-up."""
        self.context.report_progress("adapting")
        if state.warm_up is not None:
            return replace(state, warm_up=run_warm_up_round(state.warm_up, state.search.modes, self.density, rng))
        approximations = select_initial_approximations(state.search, self.density, rng)
        return replace(state, warm_up=start_warm_up(approximations, WALKER_COUNT, self.density, rng))

    def extend_chains(
        self, state: GradientState, warm_up: WarmUpState, chains: ChainState[Evaluations], rng: np.random.Generator
    ) -> GradientState:
        """Run one block of steps, and measure convergence if that is due."""
        efficiency = estimate_efficiency(chains)
        self.context.report_progress("sampling", efficiency * chains.transition_count, self.target_ess)
        max_step_count = max(1, MAX_BLOCK_ELEMENTS // warm_up.walkers.points.size)
        step_count = min(chains.compute_block_length(self.target_ess, efficiency), max_step_count)
        block, outcomes = run_steps(warm_up, step_count, state.search.modes, self.density, rng)
        chains = chains.append_block(block.to_evaluations(), self.target_ess)
        if chains.count_steps_to_measurement(self.target_ess, efficiency) <= 1:
            chains = chains.measure_convergence(self.density.space)
        divergence_count = state.divergence_count + int(sum(outcome.is_divergent.sum() for outcome in outcomes))
        warm_up = replace(warm_up, walkers=block.concatenate([block[-1]]))  # a copy, so that the block can be freed
        return replace(state, warm_up=warm_up, chains=chains, divergence_count=divergence_count)

    def is_sampling_finished(self, state: GradientState, warm_up: WarmUpState, chains: ChainState[Evaluations]) -> bool:
        """Return whether the chains have converged, or cannot within the call limit or because of divergences."""
        if not chains.step_count:
            return False
        if state.divergence_count > EARLY_STOP_DIVERGENCE_RATE * chains.transition_count and has_excess_divergences(
            state
        ):
            return True
        spent_cost = self.context.call_count
        projected_cost = self.target_ess / estimate_efficiency(chains) * warm_up.leapfrog_count
        is_over_limit = is_limit_exceeded(spent_cost, projected_cost, self.call_limit, EARLY_STOP_CALL_FRACTION)
        return chains.has_converged(self.target_ess) or is_over_limit

    def run_final_checks(
        self, state: GradientState, warm_up: WarmUpState, chains: ChainState[Evaluations], rng: np.random.Generator
    ) -> GradientState | None:
        """Check that no NaN region hides posterior mass, find the MAP point, and estimate the evidence."""
        density = self.density
        try:
            check_nan_regions(chains, density.gradients)
        except ValueError as error:  # returned with the draws
            self.error = error
            return None
        best_coordinates = density.to_coordinates(density.gradients.history.best.points[:1])
        optimize_starts(best_coordinates, warm_up.metric, density, has_jacobian=False)
        log_integral = estimate_log_integral(chains.draws, warm_up.metric, state.search.modes, density, rng)
        return replace(state, log_integral=log_integral, checked_step_count=chains.step_count)

"""The ensemble method: its plan, and the only code of this package that holds the `RunContext`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcbayes.exceptions import ImproperPosteriorError, RunStoppedError
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.common.log_density import (
    EvaluationHistory,
    PosteriorDensity,
    get_gradient_function,
    get_residual_function,
)
from mcbayes.inference.common.mode_search.initializers import PointInitializer
from mcbayes.inference.common.mode_search.optimization.problem import Initializer, SearchProblem
from mcbayes.inference.common.mode_search.scales import estimate_scale_hint, is_scale_suspect
from mcbayes.inference.common.mode_search.search import (
    advance_search,
    build_search_problem,
    resume_from_best_point,
    start_search,
)
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.propriety import check_sample_range
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.common.search_recording import attach_search_record
from mcbayes.inference.common.stages import MIN_ESS, compute_call_limit, is_limit_exceeded, run_recorded_stages
from mcbayes.inference.common.warm_search import start_warm_search
from mcbayes.inference.common.warm_start import WarmStart
from mcbayes.inference.mcmc import final_checks, sampling, smc
from mcbayes.inference.mcmc.adaptation import funnels, rounds, tail_profiles
from mcbayes.inference.mcmc.adaptation.coverage import MAX_MISSING_MASS
from mcbayes.inference.mcmc.adaptation.importance_sample import pool_samples
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.inference.mcmc.adaptation.warm_start import run_warm_round
from mcbayes.inference.mcmc.kernels.user_moves import validate_moves
from mcbayes.inference.mcmc.ordering import has_overlapping_elements, list_ordered_slices
from mcbayes.inference.mcmc.result import build_result
from mcbayes.inference.mcmc.schemas import STATE_CODEC
from mcbayes.inference.mcmc.state import SamplerState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import suspend_cancellation
from mcbayes.prior_analysis.reference import get_reference

# All heuristic.
MAX_READAPTATION_COUNT = 6
# Without max_calls, the warm-up and the sampling each have a call limit:
MIN_CALLS_PER_ESS, CALLS_PER_ESS_AND_DIMENSION = 400, 40
EARLY_STOP_CALL_FRACTION = 0.25


@dataclass(frozen=True, kw_only=True)
class EnsembleMethod:
    """The `InferenceMethod` that runs MCMC. The options are those of `sample`."""

    ess: float
    search: float = 1
    moves: Any = None
    warm_start: WarmStart | None = None

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Run until the chains converge or a budget ends.

        Raises:
            RunStoppedError: The budget ended before any point of nonzero density was evaluated.
            ImproperPosteriorError: The posterior cannot be normalized.
            TypeError: `moves` is not in a form that emcee accepts.
            ValueError: The likelihood is random or zero everywhere, or a move is biased.
        """
        return _EnsembleRun(self, problem, context).run_stages()


class _EnsembleRun:
    """One run. Each stage is a deterministic function of the previous state and the seed, and is then committed."""

    def __init__(self, method: EnsembleMethod, problem: Problem, context: RunContext) -> None:
        self.problem, self.context = problem, context
        self.space = ParameterSpace.from_model(problem.model, problem.reference)
        self.reference = ReferenceSampler(problem.reference, self.space)
        self.density = PosteriorDensity(
            self.space,
            problem.evaluate_prior,
            context.evaluator.evaluate_likelihood,
            len(problem.model.blobs),
            get_residual_function(problem.model, context.evaluator),
            get_gradient_function(problem.model, context.evaluator),
        )
        self.target_ess, self.effort = max(method.ess, MIN_ESS), method.search
        self.warm_start = method.warm_start
        self.moves = None if method.moves is None else validate_moves(method.moves)
        calls_per_ess = max(MIN_CALLS_PER_ESS, CALLS_PER_ESS_AND_DIMENSION * self.space.dimension)
        self.call_limit = compute_call_limit(context, self.target_ess, calls_per_ess)
        self.error: ValueError | None = None
        self.initializers: tuple[Initializer, ...] = () if self.warm_start is None else (self.warm_start,)

    @property
    def search_problem(self) -> SearchProblem:
        return build_search_problem(self.density, self.reference, self.effort, self.initializers)

    def advance_plan(self, state: SamplerState, rng: np.random.Generator) -> SamplerState | None:
        """Run the next stage of the plan. Return None at its end."""
        search, adaptation = state.search, state.adaptation
        if search is None or (adaptation is None and not search.is_finished):
            return self.search_modes(state, rng)
        can_use_gaps = adaptation is None and not (state.smc_runs or self.space.gap_slices or self.moves)
        if can_use_gaps and has_overlapping_elements(self.problem.model, search.modes, rng):
            return self.restart_in_gaps(state, search)
        if adaptation is None and smc.should_run_smc(
            search, state.smc_runs, self.context.call_count, self.space.integer.any()
        ):
            return self.run_smc_tempering(state, search, rng)
        if adaptation is None:
            return self.start_adaptation(state, search, rng)
        if not adaptation.is_finished:
            adaptation = self.adapt_proposal(adaptation, search, rng)
            if adaptation.is_finished:
                adaptation = tail_profiles.profile_tails(adaptation, self.density, rng)
            return self.resume_search_if_outdated(state, search, adaptation)
        if state.sampling is None or not self.is_sampling_finished(state.sampling):
            return self.sample_posterior(state, adaptation, rng)
        if not state.has_final_checks:
            return self.run_final_checks(state, adaptation, state.sampling, rng)
        return None

    def run_stages(self) -> MethodResult:
        """Resume or start the run, and follow the plan to its end."""
        context, density = self.context, self.density
        state = context.restore_state(STATE_CODEC) or SamplerState(density.history)
        self.apply_scale_hint(state.scale_hint)
        self.apply_gaps(state.gap_starts)
        state, stop_reason = run_recorded_stages(state, self.run_stage, context, density)
        result = build_result(
            state, self.space, self.target_ess, context.call_count, stop_reason, context.poll_grace_period
        )
        result = result.attach_error(self.error)
        search = None if self.space.gap_slices else state.search  # a later fit could not interpret its points
        diagnostics = attach_search_record(result.diagnostics, search, self.search_problem, self.warm_start)
        return replace(result, diagnostics=diagnostics, bounds=self.problem.reference.bounds)

    def run_stage(self, state: SamplerState, rng: np.random.Generator) -> SamplerState | None:
        """Advance the plan, unless the warm-up is over its call limit or improper priors need a scale first."""
        call_count = self.context.call_count
        if state.sampling is None and call_count > self.call_limit:
            raise RunStoppedError(
                f"it had not finished after {call_count:,} calls (set a larger max_calls to continue)"
            )
        can_rescale = state.scale_hint is None and self.space.improper.any()
        if can_rescale and state.adaptation is None and state.search and is_scale_suspect(state.search, self.space):
            return self.rescale_reference(state)
        try:
            return self.advance_plan(state, rng)
        except ImproperPosteriorError:
            if not can_rescale:
                raise
            return self.rescale_reference(state)

    def search_modes(self, state: SamplerState, rng: np.random.Generator) -> SamplerState:
        """Evaluate the reference draws, or run one stage of the search."""
        self.context.report_progress("searching")
        if state.search is not None:
            return replace(state, search=advance_search(state.search, self.search_problem, rng))
        if self.warm_start is None:
            search = start_search(self.search_problem, rng, self.context.max_calls)
        else:
            search = start_warm_search(self.search_problem, self.warm_start, rng, self.context.max_calls)
        best = self.density.history.best[:2]
        outputs = np.column_stack([best.log_likelihood, best.blobs])
        with suspend_cancellation():
            self.context.evaluator.verify_determinism(self.space.to_model_values(best.points), outputs)
        return replace(state, search=search)

    def run_smc_tempering(self, state: SamplerState, search: SearchState, rng: np.random.Generator) -> SamplerState:
        """Start an SMC run, with more particles each time, or advance the current one by one temperature."""
        self.context.report_progress("tempering")
        runs = state.smc_runs
        if not runs or runs[-1].is_finished:
            run = smc.start_smc(self.density, self.reference, self.effort * max(1, len(runs)), rng)
            return replace(state, smc_runs=(*runs, run))
        run = smc.advance_smc(runs[-1], self.density, self.reference, rng)
        search = resume_from_best_point(search, run.particles.log_density, self.search_problem)
        return replace(state, search=search, smc_runs=(*runs[:-1], run))

    def start_adaptation(self, state: SamplerState, search: SearchState, rng: np.random.Generator) -> SamplerState:
        """Build the first proposal from the modes and the finished SMC runs."""
        runs = tuple(run for run in state.smc_runs if run.is_finished)
        return replace(state, smc_runs=runs, adaptation=rounds.start_adaptation(search, runs, self.space, rng))

    def adapt_proposal(
        self, adaptation: AdaptationState, search: SearchState, rng: np.random.Generator
    ) -> AdaptationState:
        """Run one adaptation round, unless the previous ones show that the posterior is improper."""
        self.context.report_progress("adapting")
        if adaptation.samples and self.space.improper.any():
            sample = pool_samples(adaptation.samples, self.space)
            check_sample_range(self.density, search.unconstraining_transform, sample.draws.points, sample.log_weights)
        if self.warm_start is not None and not adaptation.efficiencies:
            return run_warm_round(adaptation, self.warm_start, search, self.density, self.target_ess, rng)
        funnel_state = funnels.try_funnel_proposal(adaptation, self.density, self.target_ess, rng)
        return funnel_state or rounds.run_adaptation_round(adaptation, self.density, self.target_ess, rng)

    def resume_search_if_outdated(
        self, state: SamplerState, search: SearchState, adaptation: AdaptationState
    ) -> SamplerState:
        """Keep `adaptation`, unless its latest draws lead to a much better mode than `search` found."""
        resumed = resume_from_best_point(search, adaptation.samples[-1].draws.log_density, self.search_problem)
        return replace(state, search=resumed, adaptation=adaptation if resumed.modes is search.modes else None)

    def sample_posterior(
        self, state: SamplerState, adaptation: AdaptationState, rng: np.random.Generator
    ) -> SamplerState:
        """Start the chains, extend them by one block, or return to adaptation."""
        current, density, target_ess = state.sampling, self.density, self.target_ess
        ess = 0 if current is None else current.efficiency * current.chains.transition_count
        self.context.report_progress("sampling", ess, target_ess)
        if current is None:
            return replace(
                state, sampling=sampling.start_sampling(adaptation, density, target_ess, bool(self.moves), rng)
            )
        can_readapt = state.readaptation_count < MAX_READAPTATION_COUNT and not self.moves
        if can_readapt and current.should_readapt(target_ess):
            return _discard_chains(state, sampling.resume_adaptation(adaptation, current, density, rng))
        return replace(state, sampling=sampling.extend_chains(current, density, target_ess, self.moves, rng))

    def is_sampling_finished(self, current: sampling.SamplingState) -> bool:
        """Return whether the chains have converged, or cannot within the call limit."""
        spent_cost, projected_cost = current.chains.transition_count, self.target_ess / current.efficiency
        is_over_limit = is_limit_exceeded(spent_cost, projected_cost, self.call_limit, EARLY_STOP_CALL_FRACTION)
        return current.has_converged(self.target_ess) or is_over_limit

    def run_final_checks(
        self,
        state: SamplerState,
        adaptation: AdaptationState,
        current: sampling.SamplingState,
        rng: np.random.Generator,
    ) -> SamplerState | None:
        """Find the MAP point, and check that neither a NaN region nor an undercovered region hides posterior mass."""
        chains = current.chains
        self.context.report_progress("sampling", current.efficiency * chains.transition_count, self.target_ess)
        try:
            final_checks.check_nan_regions(chains, self.density)
        except ValueError as error:  # returned with the draws
            self.error = error
            return None
        final_checks.refine_best_point(current.proposal, self.density)
        modes = state.search.modes if state.search else ()
        proposal, uncovered_mass = final_checks.cover_heavy_candidates(
            current, adaptation.archive, modes, self.density, rng
        )
        if uncovered_mass < MAX_MISSING_MASS:
            return replace(state, checked_step_count=chains.step_count)
        adaptation = replace(adaptation, uncovered_mass=uncovered_mass)
        if state.readaptation_count >= MAX_READAPTATION_COUNT:
            return replace(state, adaptation=adaptation, checked_step_count=chains.step_count)
        adaptation = replace(adaptation, proposal=proposal, uncovered_round_count=len(adaptation.efficiencies))
        return _discard_chains(state, adaptation)

    def rescale_reference(self, state: SamplerState) -> SamplerState:
        """Estimate the scales of parameters with improper priors, and restart if any is far from the default."""
        scale_hint = estimate_scale_hint(self.density)
        if np.isnan(scale_hint).all():
            return replace(state, scale_hint=scale_hint)
        self.apply_scale_hint(scale_hint)
        return SamplerState(self.density.history, scale_hint=scale_hint, gap_starts=state.gap_starts)

    def restart_in_gaps(self, state: SamplerState, search: SearchState) -> SamplerState:
        """Search again from the known modes, in the first element and the gaps of each ordered vector."""
        space, history = self.space.use_gaps(list_ordered_slices(self.problem.model)), self.density.history
        gap_starts = space.compute_gaps(np.array([mode.location for mode in search.modes]))
        self.apply_gaps(gap_starts)
        empty = EvaluationHistory.create_empty(space.dimension, history.best.blobs.shape[1])
        self.density.history = replace(empty, nan_count=history.nan_count)
        self.density.evaluate_points(gap_starts)
        return SamplerState(self.density.history, state.stage_index, scale_hint=state.scale_hint, gap_starts=gap_starts)

    def apply_gaps(self, gap_starts: Array | None) -> None:
        """Change to the coordinates of `restart_in_gaps`, unless `gap_starts` is None."""
        if gap_starts is not None:
            self.space = self.density.space = self.space.use_gaps(list_ordered_slices(self.problem.model))
            self.reference = replace(self.reference, space=self.space)
            self.warm_start, self.initializers = None, (PointInitializer(gap_starts),)

    def apply_scale_hint(self, scale_hint: Array | None) -> None:
        """Rebuild the reference on the scales in `scale_hint`. Its bounds and the user's start stay unchanged."""
        if scale_hint is None or np.isnan(scale_hint).all():
            return
        reference = self.problem.reference
        values = scale_hint if reference.start is None else np.where(np.isnan(scale_hint), reference.start, scale_hint)
        hint = {name: value for name, value in zip(self.space.names, values, strict=True) if not np.isnan(value)}
        distribution = get_reference(self.problem.model, hint).distribution
        self.reference = ReferenceSampler(replace(reference, distribution=distribution), self.space)


def _discard_chains(state: SamplerState, adaptation: AdaptationState) -> SamplerState:
    """Return to adaptation. Draws from before a change of the kernels are not kept."""
    adaptation = replace(adaptation, is_finished=False)
    return replace(state, adaptation=adaptation, sampling=None, readaptation_count=state.readaptation_count + 1)

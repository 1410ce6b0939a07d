"""The blocked method: its plan, and the only code of this package that holds the `RunContext`."""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from mcbayes.exceptions import NotHierarchicalError, RunStoppedError
from mcbayes.execution.run_context import RunContext
from mcbayes.inference.blocked import adaptation, applicability, checks, evidence, exploration
from mcbayes.inference.blocked.chains import MAX_DRAW_BYTES, BlockedChains
from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.dependencies import Dependencies, detect_dependencies
from mcbayes.inference.blocked.kernel import MAX_NAN_PAIR_COUNT, SweepKernel
from mcbayes.inference.blocked.levels import Hierarchy, build_hierarchy
from mcbayes.inference.blocked.result import build_result
from mcbayes.inference.blocked.schemas import STATE_CODEC
from mcbayes.inference.blocked.standardization import ONE_SIGMA_LEVELS, Standardizer
from mcbayes.inference.blocked.state import BlockedState
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.protocols import MethodResult, Problem
from mcbayes.inference.common.stages import MIN_ESS, compute_call_limit, is_limit_exceeded, run_stages
from mcbayes.inference.mcmc.driver import run_kernels
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import enable_cancellation

# All heuristic.
DETECTION_POINT_COUNT, MAX_DETECTION_COUNT = 3, 4
MIN_WINDOW_COUNT, MAX_WINDOW_COUNT = 2, 30
ROUND_SWEEP_COUNTS = (6, 12, 16, 24, 32, 48, 64, 96, 128, 192)
MAX_ROUND_STEP_COUNT = 32  # stored; a longer round is thinned
MIN_ROUND_ESS, ROUND_ESS_PER_GLOBAL = 120, 15  # that ends the adaptation
MAX_GENERAL_DIMENSION = 60  # up to which the general sampler takes over if the walkers do not mix
MAX_WALKER_COUNT, MAX_BATCH_ELEMENTS, MIN_ESS_PER_WALKER, RESTART_SPACING = 128, 2**17, 30, 3
PLANNED_EFFICIENCY = 0.8  # ESS per draw before the first measurement; optimistic, since an early one costs little
REFIT_DRAW_COUNT = 1500  # after which the global proposal is refitted, since the warm-up has only hundreds
MAX_READAPTATION_COUNT, READAPTATION_EFFICIENCY, MIN_READAPTATION_STEPS = 2, 0.12, 50
MAX_SWEEPS_PER_ESS, EARLY_STOP_FRACTION = 100, 0.1  # see `compute_call_limit` and `is_limit_exceeded`


@dataclass(frozen=True, kw_only=True)
class BlockedMethod:
    """The `InferenceMethod` for hierarchical models. If `is_automatic`, it declines small ones that mix poorly."""

    ess: float
    is_automatic: bool = False

    def run_inference(self, problem: Problem, context: RunContext) -> MethodResult:
        """Run until the chains converge or a budget ends.

        Raises:
            NotHierarchicalError: The model has no independent groups, or the general sampler should take over.
            RunStoppedError: The budget ended before any point of nonzero density was evaluated.
        """
        applicability.require_vectors(problem.model)
        try:
            state = context.restore_state(STATE_CODEC)
        except ValueError as error:  # as from a release without this method
            raise NotHierarchicalError("the checkpoint holds the state of another sampler") from error
        try:
            with np.errstate(all="ignore"):
                return _BlockedRun(self, problem, context).run_plan(state)
        except NotHierarchicalError:
            context.commit_state(None)
            raise


class _BlockedRun:
    """One run. Each stage is a deterministic function of the previous state and the seed, and is then committed."""

    def __init__(self, method: BlockedMethod, problem: Problem, context: RunContext) -> None:
        self.problem, self.context = problem, context
        self.density = FactorizedDensity(problem.model, context.evaluator)
        self.space = self.density.space
        self.target_ess = max(method.ess, MIN_ESS)
        self.can_delegate = method.is_automatic and self.space.dimension <= MAX_GENERAL_DIMENSION
        self.error: ValueError | None = None
        self._hierarchy_cache: tuple[Dependencies, Hierarchy] | None = None

    def advance_plan(self, state: BlockedState, rng: np.random.Generator) -> BlockedState | None:
        """Run the next stage of the plan. Return None at its end."""
        if state.phase == "detecting":
            return self.detect_structure(state, rng)
        if state.chains is not None and state.checked_step_count == state.chains.step_count:
            if self.is_sampling_finished(state, state.chains):
                return None
        elif not checks.verify_structure(self.build_standardizer(state), state.walkers.points, rng):
            return replace(state, phase="detecting", chains=None, checked_step_count=-1)
        if state.phase == "exploring":
            return self.explore_posterior(state, rng)
        if state.chains is None:
            return self.adapt_kernel(state, rng)
        if not self.is_sampling_finished(state, state.chains):
            return self.sample_posterior(state, state.chains, rng)
        return self.run_final_checks(state, state.chains, rng)

    def run_plan(self, state: BlockedState | None) -> MethodResult:
        """Resume or start the run, and follow the plan to its end."""
        context = self.context
        with enable_cancellation(context.poll_events):
            state = state or self.draw_walkers(np.random.default_rng([context.seed, 0]))
        state, stop = run_stages(state, self.advance_plan, context, stream=(1,))
        if stop and not np.isfinite(state.walkers.log_density).any():
            raise stop
        if state.chains is not None and state.chains.step_count and not state.chains.is_fully_measured:
            # On timeout the previous measurement stands, and the diagnostics report the run as unconverged.
            with contextlib.suppress(RunStoppedError), enable_cancellation(context.poll_grace_period):
                state = replace(state, chains=state.chains.measure_all_parameters())
        result = build_result(state, self.space, self.target_ess, context.call_count, str(stop) if stop else None)
        if isinstance(result.log_integral, str):
            return result.attach_error(self.error)
        return replace(result, prior_integral=evidence.estimate_prior_integral(self.density, np.random.default_rng(0)))

    def draw_walkers(self, rng: np.random.Generator) -> BlockedState:
        """Evaluate draws from the prior."""
        self.context.report_progress("searching")
        points = exploration.draw_initial_points(
            self.density, self.problem.model.parse_start(self.problem.start or {}), rng
        )
        terms = self.density.compute_terms(points)
        walkers = self.density.sum_terms(points, terms)
        best = walkers[np.argsort(-walkers.log_density)[:2]]
        if np.isfinite(best.log_density).all():
            values = self.space.to_parameter_values(best.points)
            self.context.evaluator.verify_determinism(values, self.context.evaluator.evaluate_likelihood(values))
        quantiles = np.quantile(points, ONE_SIGMA_LEVELS, axis=0)
        return BlockedState(walkers, quantiles, tuple(each.shape[1] for each in terms), {})

    def detect_structure(self, state: BlockedState, rng: np.random.Generator) -> BlockedState:
        """Find the dependencies at the best walkers: at first, and whenever a verification has failed."""
        if state.detection_count == MAX_DETECTION_COUNT:
            raise NotHierarchicalError("the latent variables that a term depends on change with the parameters")
        points = state.walkers.points[:: len(state.walkers) // exploration.WALKER_COUNT]
        walkers = self.density.sum_terms(points, self.density.compute_terms(points))
        order = np.lexsort([rng.random(len(walkers)), -walkers.log_density])
        dependencies = detect_dependencies(self.density, points[order[:DETECTION_POINT_COUNT]], state.dependencies)
        state = replace(state, walkers=walkers, dependencies=dependencies, sites=(), phase="exploring", round_index=0)
        plan = exploration.plan_exploration(self.build_standardizer(state), points)
        return replace(state, plan=plan, detection_count=state.detection_count + 1)

    def explore_posterior(self, state: BlockedState, rng: np.random.Generator) -> BlockedState:
        """Run one window of independent walkers, and start the adaptation once they have settled."""
        self.context.report_progress("searching")
        standardizer = self.build_standardizer(state)
        draws, plan, is_stationary = exploration.run_exploration_window(state.walkers, standardizer, state.plan, rng)
        state = replace(state, walkers=draws[-1], plan=plan, round_index=state.round_index + 1)
        if state.round_index < (MIN_WINDOW_COUNT if is_stationary else MAX_WINDOW_COUNT):
            return state
        if not np.isfinite(draws.log_density[-1]).any():
            raise NotHierarchicalError("no walker found a point at which the likelihood is nonzero")
        standardizer, plan = adaptation.start_adaptation(draws, standardizer, plan, rng)
        state = replace(state, sites=standardizer.sites, plan=plan, phase="adapting", round_index=0)
        state, draws = self.restart_outliers(state, draws, rng)
        draws = draws.merge_leading_axes()
        draws = draws[np.isfinite(draws.log_density)]
        group_proposals = adaptation.refit_group_proposals(draws, standardizer, rng, searches_modes=False)
        plan = replace(plan, group_proposals=group_proposals)
        plan = adaptation.refit_global_proposal(draws, len(state.walkers), standardizer, plan, rng)
        return replace(state, plan=adaptation.assign_rates(plan, self.space.dimension, is_cautious=True))

    def adapt_kernel(self, state: BlockedState, rng: np.random.Generator) -> BlockedState:
        """Run one round and refit the kernel. Start the chains if the round mixed well, or was the last."""
        self.context.report_progress("adapting")
        sweep_count = ROUND_SWEEP_COUNTS[state.round_index]
        thinning = math.ceil(sweep_count / MAX_ROUND_STEP_COUNT)
        kernel = SweepKernel(self.build_standardizer(state), replace(state.plan, sweep_count=thinning))
        draws = run_kernels(state.walkers, [kernel], np.zeros(sweep_count // thinning, int), self.density, rng)
        plan = adaptation.tune_updates(state.plan, kernel.acceptances)
        is_improving = adaptation.is_still_improving(state.plan, plan)
        state = replace(
            state, plan=plan, round_index=state.round_index + 1, nan_count=state.nan_count + kernel.nan_count
        )
        efficiency = adaptation.estimate_efficiency(draws, kernel.standardizer)
        ess = efficiency * draws.log_prior.size
        state, draws = self.restart_outliers(replace(state, efficiency=efficiency / thinning), draws, rng)
        global_count = np.size(kernel.standardizer.hierarchy.levels[0].columns)
        is_mixed = state.round_index > 1 and ess > MIN_ROUND_ESS + ROUND_ESS_PER_GLOBAL * global_count
        is_last = state.round_index == len(ROUND_SWEEP_COUNTS)
        if is_last and not is_mixed and self.can_delegate:
            raise NotHierarchicalError("its walkers do not mix")
        return self.refit_kernel(state, draws, ess, rng, is_final=(is_mixed and not is_improving) or is_last)

    def restart_outliers(
        self, state: BlockedState, draws: Evaluations, rng: np.random.Generator
    ) -> tuple[BlockedState, Evaluations]:
        """Replace the walkers in negligible local modes, and their `draws`, by copies of other walkers."""
        is_outlier = adaptation.find_outlier_walkers(draws, self.build_standardizer(state))
        if is_outlier.any():
            indices = np.where(
                is_outlier, rng.choice(np.flatnonzero(~is_outlier), len(is_outlier)), np.arange(len(is_outlier))
            )
            draws = draws[:, indices]
        walkers = Evaluations.concatenate([draws[-1]])  # a copy, so that the draws can be freed
        return replace(state, walkers=walkers), draws

    def refit_kernel(
        self, state: BlockedState, draws: Evaluations, ess: float, rng: np.random.Generator, *, is_final: bool
    ) -> BlockedState:
        """Fit the sites, proposals and rates to `draws`. If `is_final`, freeze them and start new chains."""
        standardizer = adaptation.refit_sites(state.walkers.points, self.build_standardizer(state), rng)
        merged = draws.merge_leading_axes()
        group_proposals = adaptation.refit_group_proposals(merged, standardizer, rng, searches_modes=is_final)
        plan = replace(state.plan, group_proposals=group_proposals)
        plan = adaptation.refit_global_proposal(merged, max(ess, len(state.walkers)), standardizer, plan, rng)
        is_cautious = not is_final or state.readaptation_count > 0
        plan = adaptation.assign_rates(plan, self.space.dimension, is_cautious=is_cautious)
        state = replace(state, sites=standardizer.sites, plan=plan)
        return self.start_chains(state, draws) if is_final else state

    def start_chains(self, state: BlockedState, draws: Evaluations) -> BlockedState:
        """Start several walkers from each one's last `draws` if the model is small, since a step has a fixed cost."""
        dimension, walker_count = self.space.dimension, len(state.walkers)
        max_count = min(
            MAX_WALKER_COUNT,
            MAX_BATCH_ELEMENTS / max(dimension, *state.term_counts),
            self.target_ess / MIN_ESS_PER_WALKER,
        )
        step_indices = -1 - RESTART_SPACING * np.arange(max(1, max_count // walker_count), dtype=int)
        walkers = draws[step_indices, np.arange(walker_count)[:, None]].merge_leading_axes()  # copies share an ensemble
        efficiency = min(state.efficiency, adaptation.predict_efficiency(state.plan))
        draw_bytes = self.target_ess / efficiency * walkers.points[0].nbytes
        plan = replace(state.plan, sweep_count=math.ceil(min(draw_bytes / MAX_DRAW_BYTES, 1 / efficiency)))
        is_global = np.isin(np.arange(dimension), self.build_standardizer(state).hierarchy.levels[0].columns)
        chains = replace(BlockedChains.from_walkers(walkers, self.space), is_global=is_global)
        state = replace(state, walkers=walkers, plan=plan, efficiency=efficiency, chains=chains)
        return replace(state, phase="sampling", checked_step_count=-1)

    def sample_posterior(self, state: BlockedState, chains: BlockedChains, rng: np.random.Generator) -> BlockedState:
        """Extend the chains by one block, or refit the kernel to their draws if they mix far worse than they could."""
        target_ess = self.target_ess
        efficiency = chains.measured_efficiency if chains.measured_step_count else PLANNED_EFFICIENCY
        self.context.report_progress("sampling", efficiency * chains.transition_count, target_ess)
        sweep_efficiency = efficiency / state.plan.sweep_count
        is_slow = chains.measured_step_count > MIN_READAPTATION_STEPS and sweep_efficiency < min(
            READAPTATION_EFFICIENCY, state.efficiency / 2
        )
        if is_slow and state.readaptation_count < MAX_READAPTATION_COUNT and np.min(chains.ess) < target_ess / 2:
            state = replace(state, readaptation_count=state.readaptation_count + 1)
            return self.refit_kernel(state, chains.draws, np.nanmedian(chains.ess), rng, is_final=True)
        step_count = chains.compute_block_length(target_ess, efficiency)
        kernel = SweepKernel(self.build_standardizer(state), state.plan)
        block = run_kernels(chains.walkers, [kernel], np.zeros(step_count, int), self.density, rng)
        chains = chains.reserve_steps(step_count, target_ess).append_block(block, target_ess)
        if chains.transition_count - block.log_prior.size < REFIT_DRAW_COUNT <= chains.transition_count:
            # The chains are stationary under both proposals, so one change needs no new warm-up.
            draws, ess = chains.draws.merge_leading_axes(), sweep_efficiency * chains.transition_count
            state = replace(
                state, plan=adaptation.refit_global_proposal(draws, ess, kernel.standardizer, state.plan, rng)
            )
        if chains.count_steps_to_measurement(target_ess, efficiency) <= 1:
            chains = chains.measure_as_needed(target_ess)
        nan_pairs = (*state.nan_pairs, *kernel.nan_pairs)[-MAX_NAN_PAIR_COUNT:]
        nan_count = state.nan_count + kernel.nan_count
        return replace(state, walkers=chains.walkers, chains=chains, nan_pairs=nan_pairs, nan_count=nan_count)

    def is_sampling_finished(self, state: BlockedState, chains: BlockedChains) -> bool:
        """Return whether the chains have converged, or cannot within the default limit."""
        if not chains.measured_step_count:
            return False
        limit = compute_call_limit(self.context, self.target_ess, MAX_SWEEPS_PER_ESS) / state.plan.sweep_count
        projected_count = self.target_ess / chains.measured_efficiency
        is_over_limit = is_limit_exceeded(chains.transition_count, projected_count, limit, EARLY_STOP_FRACTION)
        return chains.has_converged(self.target_ess) or is_over_limit

    def run_final_checks(
        self, state: BlockedState, chains: BlockedChains, rng: np.random.Generator
    ) -> BlockedState | None:
        """Check that no NaN region hides posterior mass, and estimate the integral."""
        self.context.report_progress("sampling", np.min(chains.ess), self.target_ess)
        if not chains.has_converged(self.target_ess):
            if self.can_delegate:
                raise NotHierarchicalError("its chains do not converge")
            return None
        try:
            checks.check_nan_pairs(state.nan_pairs, self.density)
        except ValueError as error:  # returned with the draws
            self.error = error
            return None
        log_integral = evidence.estimate_log_integral(
            self.build_standardizer(state), state.plan, _find_central_point(chains), rng
        )
        return replace(state, checked_step_count=chains.step_count, log_integral=log_integral)

    def build_standardizer(self, state: BlockedState) -> Standardizer:
        """Return the maps of `state`. The levels are rebuilt only when the dependencies have changed."""
        if self._hierarchy_cache is None or self._hierarchy_cache[0] is not state.dependencies:
            hierarchy = build_hierarchy(self.density, state.dependencies, list(state.term_counts))
            applicability.require_levels(hierarchy)
            is_small = self.space.dimension <= applicability.MAX_SEARCHED_DIMENSION
            if self.can_delegate and is_small and hierarchy.crossed_pairs:
                raise NotHierarchicalError("its levels are crossed, so only the general sampler gives the evidence")
            self._hierarchy_cache = state.dependencies, hierarchy
        hierarchy = self._hierarchy_cache[1]
        return Standardizer(
            self.density, hierarchy, state.prior_quantiles, state.sites or (None,) * len(hierarchy.levels)
        )


def _find_central_point(chains: BlockedChains) -> Array:
    """Return the walker whose global parameters are nearest to their medians."""
    offsets = (chains.walkers.points - chains.transform.center) / chains.transform.scale
    return np.asarray(chains.walkers.points[np.square(offsets * chains.is_global).sum(axis=1).argmin()])

"""The `MethodResult` of a run's last state."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mcbayes.exceptions import RunStoppedError
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.mode_search.optimization.stopping import compute_min_call_count
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import MethodResult
from mcbayes.inference.mcmc.adaptation.coverage import MAX_MISSING_MASS
from mcbayes.inference.mcmc.adaptation.funnels import find_neck_problems
from mcbayes.inference.mcmc.diagnostics import find_chain_problems, find_pole_problems, format_call_count
from mcbayes.inference.mcmc.evidence import estimate_log_integral
from mcbayes.inference.mcmc.mode_report import summarize_modes
from mcbayes.inference.mcmc.poles import estimate_unresolved_masses
from mcbayes.inference.mcmc.state import SamplerState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.stats.diagnostics import Diagnostics, Evidence

# Heuristic lower bounds on the remaining cost of a run that stopped during warm-up.
MIN_ASSUMED_EFFICIENCY, ADAPTATION_CALLS_PER_DIMENSION, SEARCH_COST_FACTOR = 0.05, 200, 1.5


def build_result(
    state: SamplerState,
    space: ParameterSpace,
    target_ess: float,
    call_count: int,
    stop_reason: str | None,
    poll_deadline: Callable[[], None],
) -> MethodResult:
    """Return the draws with their diagnostics and integral, or the best points if there are no draws.

    Args:
        state: Its history has at least one best point.
        space: The parameters.
        target_ess: The requested effective sample size.
        call_count: The run's likelihood calls.
        stop_reason: Why the run stopped early, as a clause, or None.
        poll_deadline: Raises `RunStoppedError` when there is no time left to measure convergence.
    """
    sampling, history = state.sampling, state.history
    log_integral: Evidence | str
    draws: Evaluations
    if sampling is None or not sampling.chains.step_count:
        draws = history.best[:, None]
        problems: tuple[str, ...] = (_describe_unfinished_warm_up(state, space.dimension, target_ess, stop_reason),)
        if state.search and (summary := state.search.summary) and summary.unresolved_indices:
            problems += (summary.describe_unresolved_parameters(space.names),)
        diagnostics = Diagnostics(np.nan, np.nan, call_count, problems, undefined=history.nan_count)
        log_integral = "The run stopped before it drew from the posterior."
    else:
        if sampling.chains.measured_step_count != sampling.chains.step_count:
            # On timeout the previous measurement stands, and the diagnostics report the run as unconverged.
            with suppress(RunStoppedError), enable_cancellation(poll_deadline):
                sampling = replace(sampling, chains=sampling.chains.measure_convergence(space))
        draws = sampling.chains.draws
        unresolved_masses = estimate_unresolved_masses(draws.points.reshape(-1, space.dimension), space)
        state = replace(state, sampling=sampling)
        diagnostics = _compute_diagnostics(state, space, unresolved_masses, target_ess, call_count, stop_reason)
        log_integral = estimate_log_integral(sampling, unresolved_masses)
    return MethodResult(
        points=space.to_model_values(draws.points).swapaxes(0, 1),
        log_prior=draws.log_prior.T,
        log_likelihood=draws.log_likelihood.T,
        blobs=draws.blobs.swapaxes(0, 1),
        diagnostics=diagnostics,
        map_point=space.to_model_values(history.best.points[0]),
        log_integral=log_integral,
    )


def _describe_unfinished_warm_up(
    state: SamplerState, dimension: int, target_ess: float, stop_reason: str | None
) -> str:
    if state.adaptation and state.adaptation.efficiencies:
        call_count = target_ess / max(state.adaptation.efficiencies[-1], MIN_ASSUMED_EFFICIENCY)
    else:
        call_count = 2 * target_ess + ADAPTATION_CALLS_PER_DIMENSION * dimension
    if not state.adaptation:
        call_count += SEARCH_COST_FACTOR * compute_min_call_count(dimension)
    return (
        f"The run stopped during warm-up, because {stop_reason}: these are the best points seen, not posterior draws. "
        f"It needs at least {format_call_count(call_count)} more calls, and many times that for a difficult posterior."
    )


def _compute_diagnostics(
    state: SamplerState,
    space: ParameterSpace,
    unresolved_masses: Array,
    target_ess: float,
    call_count: int,
    stop_reason: str | None,
) -> Diagnostics:
    search, adaptation, sampling = state.search, state.adaptation, state.sampling
    assert search is not None and adaptation is not None and sampling is not None
    chains = sampling.chains
    problems = find_chain_problems(chains, space, target_ess, sampling.efficiency, stop_reason)
    if np.all(chains.ess >= target_ess) and stop_reason and not state.has_final_checks:
        problems.insert(0, f"The final checks did not run, because {stop_reason}. They need a few hundred more calls.")
    if not problems and not sampling.has_converged(target_ess):
        problems.append(
            "The importance weights show a part of the posterior that the chains visit too rarely to estimate its "
            "mass. Run for longer, or reparametrize the model."
        )
    if adaptation.uncovered_mass > MAX_MISSING_MASS:
        problems.append(
            "Tail profiling was still finding new regions of the posterior when the warm-up reached its limit, so some "
            "mass may be missing. Reparametrize to straighten long, thin ridges, or narrow the priors."
        )
    draws = chains.draws.merge_leading_axes().to_density_points()
    problems += find_neck_problems(adaptation, sampling.proposal, draws, space)
    problems += find_pole_problems(unresolved_masses, space, MAX_MISSING_MASS)
    modes, mode_problems = summarize_modes(state, space)
    return Diagnostics(
        float(np.min(chains.ess)),
        float(np.max(chains.rhat)),
        call_count,
        (*problems, *mode_problems),
        modes=modes,
        starts=search.start_count + len(state.smc_runs),
        undefined=state.history.nan_count,
        basins=search.summary.basin_count if search.summary else 0,
        unseen_share=search.summary.unseen_share if search.summary else None,
    )

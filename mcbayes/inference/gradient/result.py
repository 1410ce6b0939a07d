"""The `MethodResult` of the gradient method's last state."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mcbayes.exceptions import RunStoppedError
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import MethodResult
from mcbayes.inference.gradient.approximations import find_nearest_indices
from mcbayes.inference.gradient.density import GradientDensity
from mcbayes.inference.gradient.state import ChainRecord, GradientState
from mcbayes.inference.mcmc.adaptation.coverage import MAX_MISSING_MASS
from mcbayes.inference.mcmc.chains import ChainState
from mcbayes.inference.mcmc.diagnostics import find_chain_problems, find_pole_problems
from mcbayes.inference.mcmc.poles import estimate_unresolved_masses
from mcbayes.numerics.cancellation import enable_cancellation
from mcbayes.stats.diagnostics import Diagnostics, Mode

ASSUMED_EFFICIENCY = 0.75  # ESS per trajectory before any measurement: a Gaussian has up to 0.65, so this stops early
# Heuristic: a region that trajectories reach this rarely has about the mass of one draw at the default ess.
MAX_DIVERGENCE_RATE, MAX_ISOLATED_DIVERGENCE_COUNT = 2.5e-4, 1


def estimate_efficiency(chains: ChainState[Evaluations]) -> float:
    """Return the ESS per trajectory."""
    return chains.measured_efficiency if chains.measured_step_count else ASSUMED_EFFICIENCY


def has_excess_divergences(state: GradientState) -> bool:
    """Return whether trajectories diverge so often that the chains may miss a region of high curvature."""
    transition_count = state.chains.transition_count if state.chains else 0
    return state.divergence_count > max(MAX_DIVERGENCE_RATE * transition_count, MAX_ISOLATED_DIVERGENCE_COUNT)


def build_result(
    state: GradientState,
    density: GradientDensity,
    target_ess: float,
    call_count: int,
    stop_reason: str | None,
    poll_deadline: Callable[[], None],
) -> MethodResult:
    """Return the draws, or the best points if there are none. The arguments are as in `mcmc.result.build_result`."""
    best, chains = state.history.best, state.chains
    history = replace(state.history, best=replace(best, blobs=best.blobs[:, : -density.space.dimension]))
    calls_per_transition = state.warm_up.leapfrog_count if state.warm_up else 1
    result = summarize_chains(
        replace(state, history=history), density.space, target_ess, calls_per_transition, stop_reason, poll_deadline
    )
    diagnostics = replace(result.diagnostics, calls=call_count)
    if chains is not None and chains.step_count:
        diagnostics = replace(
            diagnostics,
            problems=(*diagnostics.problems, *_find_problems(state, chains)),
            modes=_summarize_modes(state, chains.draws, density),
            starts=state.search.start_count,
            divergences=state.divergence_count,
        )
    return replace(result, diagnostics=diagnostics)


def summarize_chains(
    state: ChainRecord,
    space: ParameterSpace,
    target_ess: float,
    calls_per_transition: float,
    stop_reason: str | None,
    poll_deadline: Callable[[], None],
) -> MethodResult:
    """Return the part of `build_result` that depends on no kernel. Its call count is 0."""
    chains, best = state.chains, state.history.best
    diagnostics = Diagnostics(np.nan, np.nan, 0, undefined=state.history.nan_count)
    if chains is None or not chains.step_count:
        draws = best[:, None]
        problems = [
            f"The run stopped during warm-up, because {stop_reason}: these are the best points seen, not posterior "
            "draws. Raise the budget."
        ]
    else:
        if chains.measured_step_count != chains.step_count:
            with suppress(RunStoppedError), enable_cancellation(poll_deadline):
                chains = chains.measure_convergence(space)
        draws, efficiency = chains.draws, estimate_efficiency(chains)
        problems = find_chain_problems(chains, space, target_ess, efficiency, stop_reason, calls_per_transition)
        if not problems and state.checked_step_count != chains.step_count and stop_reason:
            problems.append(
                f"The final checks did not run, because {stop_reason}. They need a few thousand more calls."
            )
        unresolved_masses = estimate_unresolved_masses(draws.points.reshape(-1, space.dimension), space)
        problems += find_pole_problems(unresolved_masses, space, MAX_MISSING_MASS)
        diagnostics = replace(diagnostics, ess=float(np.min(chains.ess)), rhat=float(np.max(chains.rhat)))
    return MethodResult(
        points=draws.points.swapaxes(0, 1),
        log_prior=draws.log_prior.T,
        log_likelihood=draws.log_likelihood.T,
        blobs=draws.blobs.swapaxes(0, 1),
        diagnostics=replace(diagnostics, problems=tuple(problems)),
        map_point=best.points[0],
        log_integral=state.log_integral,
    )


def _find_problems(state: GradientState, chains: ChainState[Evaluations]) -> list[str]:
    problems = []
    if has_excess_divergences(state):
        problems.append(
            f"{state.divergence_count:,} of {chains.transition_count:,} trajectories diverged, so the draws may miss a "
            "region of high curvature, or one where the gradient is not finite. Write a scale and its latent variables "
            "in the non-centered form, z = mean + scale * raw, or use method='latent'."
        )
    if state.search.may_lack_modes:
        problems.append(
            f"After {state.search.start_count} optimizations, the search was still finding new modes, so some may be "
            "missing. Increase search, narrow the priors, or remove any symmetry between the parameters."
        )
    return problems


def _summarize_modes(state: GradientState, draws: Evaluations, density: GradientDensity) -> tuple[Mode, ...]:
    modes, space = state.search.modes, density.space
    if not modes:
        return ()
    indices = find_nearest_indices(modes, density.to_coordinates(draws.points.reshape(-1, space.dimension)), density)
    weights = np.bincount(indices, minlength=len(modes)) / len(indices)
    locations = density.to_points(np.array([mode.mean for mode in modes])).tolist()
    return tuple(
        Mode(dict(zip(space.names, locations[index], strict=True)), float(weights[index]), modes[index].hit_count)
        for index in np.argsort(-weights)
        if weights[index]
    )

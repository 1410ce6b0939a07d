"""The `MethodResult` of a blocked run's last state."""

import numpy as np

from mcbayes.inference.blocked.chains import BlockedChains
from mcbayes.inference.blocked.state import BlockedState
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import MethodResult
from mcbayes.inference.mcmc.diagnostics import find_chain_problems, format_call_count
from mcbayes.stats.diagnostics import Diagnostics

MIN_CALLS_PER_ESS = 3  # about the lowest measured cost
MAX_MIXED_ESS_PER_WALKER = 3  # heuristic: chains that stay in different modes have about one effective draw each


def build_result(
    state: BlockedState, space: ParameterSpace, target_ess: float, call_count: int, stop_reason: str | None
) -> MethodResult:
    """Return the draws with their diagnostics, or the walkers' positions if there are no draws."""
    chains = state.chains
    if chains is None or not chains.step_count:
        draws, ess, rhat = state.walkers[np.isfinite(state.walkers.log_density)][None], np.nan, np.nan
        problems = [
            f"The run stopped during warm-up, because {stop_reason}: these are the walkers' last points, not posterior "
            f"draws. It needs at least {format_call_count(MIN_CALLS_PER_ESS * target_ess)} more calls."
        ]
    else:
        draws, ess, rhat = chains.draws, float(np.min(chains.ess)), float(np.max(chains.rhat))
        problems = _find_problems(state, chains, space, target_ess, stop_reason)
    best = np.unravel_index(draws.log_density.argmax(), draws.log_density.shape)
    return MethodResult(
        points=np.ascontiguousarray(space.to_parameter_values(draws.points).swapaxes(0, 1)),  # lets the chains be freed
        log_prior=draws.log_prior.T,
        log_likelihood=draws.log_likelihood.T,
        blobs=draws.blobs.swapaxes(0, 1),
        diagnostics=Diagnostics(ess, rhat, call_count, tuple(problems), undefined=state.nan_count),
        map_point=space.to_parameter_values(draws.points[best]),
        log_integral=state.log_integral if not problems else "The chains have not converged, so there is no evidence.",
    )


def _find_problems(
    state: BlockedState, chains: BlockedChains, space: ParameterSpace, target_ess: float, stop_reason: str | None
) -> list[str]:
    calls_per_step = state.plan.sweep_count * sum(update.rate for update in state.plan.updates)
    efficiency = chains.measured_efficiency if chains.measured_step_count else state.efficiency
    problems = find_chain_problems(chains, space, target_ess, efficiency, stop_reason, calls_per_step)
    if not problems and state.checked_step_count != chains.step_count:
        problems.append(f"The final checks did not run, because {stop_reason}. They need a few thousand more calls.")
    if not stop_reason and np.min(chains.ess) < MAX_MIXED_ESS_PER_WALKER * len(chains.walkers):
        problems.append(
            "The walkers stay in separate regions, so the posterior may be multimodal, and the draws do not give the "
            "weights of its modes. Remove any symmetry, or restrict the priors to one mode at a time."
        )
    return problems

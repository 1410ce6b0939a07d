"""The integral of prior times likelihood, by bridge sampling (Meng & Wong 1996)."""

import numpy as np

from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.kernels.walkers import WalkerState
from mcbayes.inference.mcmc.sampling import SamplingState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bridge_sampling import estimate_log_normalizer_ratio
from mcbayes.stats.arviz_adapter import compute_mean_ess
from mcbayes.stats.diagnostics import Evidence

MAX_ACCEPTANCE_POINT_COUNT = 2000  # gives a mean acceptance probability to within 0.01


def estimate_log_integral(state: SamplingState, unresolved_masses: Array) -> Evidence:
    """Bridge between the independent draws from the proposal and the chains' draws.

    Args:
        state: After at least one step.
        unresolved_masses: From `estimate_unresolved_masses`. They are extrapolated, so they also count as error.
    """
    chains, sums = state.chains, state.rejection_sums
    draw_log_weights = chains.draws.log_weight.T
    ess = min(np.nan_to_num(np.median(chains.ess), nan=1.0), draw_log_weights.size)
    log_ratio, candidate_terms, draw_terms = estimate_log_normalizer_ratio(
        state.log_weights, draw_log_weights.ravel(), ess
    )
    term_ess = np.nan_to_num(
        compute_mean_ess(draw_terms.reshape(*draw_log_weights.shape, 1))[0], nan=len(chains.walkers)
    )
    # The draws are the accepted candidates, so the two errors are added as if fully correlated.
    bridge_error = np.sqrt(candidate_terms.var() / len(candidate_terms)) + np.sqrt(draw_terms.var() / term_ess)
    log_normalizer, normalizer_variance = sums.estimate_log_normalizer()
    # The normalizer uses the same envelope draws, whose acceptance probability correlates with their weight.
    draw_acceptance = _estimate_mean_acceptance(state.proposal, chains.draws.merge_leading_axes())
    acceptance_excess = draw_acceptance - _estimate_mean_acceptance(state.proposal, state.candidates)
    covariance = max(0.0, acceptance_excess) / max(sums.acceptance_sum, 1)
    pole_correction = -np.log1p(-unresolved_masses.sum(axis=1)).sum()
    variance = normalizer_variance + bridge_error**2 + 2 * covariance + pole_correction**2
    return Evidence(float(log_ratio + log_normalizer + pole_correction), float(np.sqrt(variance)))


def _estimate_mean_acceptance(proposal: Proposal, walkers: WalkerState) -> float:
    """Return the mean probability with which `proposal` accepts an envelope draw at the points of `walkers`."""
    walkers = walkers[:: 1 + len(walkers) // MAX_ACCEPTANCE_POINT_COUNT]
    log_envelope = proposal.compute_log_envelope(walkers.points)
    is_used = np.isfinite(log_envelope) & np.isfinite(walkers.log_proposal)
    return float(np.exp(walkers.log_proposal[is_used] - log_envelope[is_used]).sum() / max(is_used.sum(), 1))

"""The preconditioned Crank-Nicolson kernel (Cotter et al. 2013), in the latent coordinates of the proposal."""

import numpy as np

from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.kernels.local import LocalKernel
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp

LOG_STEP_SIZE_SD = 0.6  # heuristic: random step sizes make the tuning less critical


class CrankNicolsonKernel(LocalKernel):
    """Moves partway to an independent draw, so that a walker can leave a region that `proposal` covers poorly.

    The step is reversible with respect to the envelope. A `step_size` of 1 gives an independent draw.
    """

    INITIAL_STEP_SIZE = 0.5  # heuristic

    def propose_points(self, points: Array, space: ParameterSpace, rng: np.random.Generator) -> tuple[Array, Array]:
        step_sizes = np.minimum(self.step_size * np.exp(LOG_STEP_SIZE_SD * rng.normal(size=len(points))), 1)
        log_terms = self.proposal.compute_log_terms(points)
        component_indices = np.argmax(log_terms + rng.gumbel(size=log_terms.shape), axis=0)
        candidates = np.empty_like(points)
        for index in np.unique(component_indices):
            fitted, is_member = self.proposal.components[index].density, component_indices == index
            latent = fitted.transform_points(points[is_member]).latent
            latent = fitted.mixture.propose_crank_nicolson(rng, latent, step_sizes[is_member])
            candidates[is_member] = fitted.invert_latent(latent)
        old_log_envelope = compute_log_sum_exp(log_terms)
        new_log_envelope = self.proposal.compute_log_envelope(candidates)
        is_reversible = np.isfinite(old_log_envelope) & np.isfinite(new_log_envelope)
        log_hastings_ratio = np.full(len(points), -np.inf)
        np.subtract(old_log_envelope, new_log_envelope, out=log_hastings_ratio, where=is_reversible)
        return candidates, log_hastings_ratio

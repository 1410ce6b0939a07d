"""The integral of prior times likelihood, by bridge sampling from the kernel's own proposals."""

import numpy as np
from scipy import stats

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.gradient.evidence import bridge_log_ratios
from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.warm_up import LatentWarmUp
from mcbayes.numerics.arrays import Array
from mcbayes.stats.diagnostics import Evidence

STEP_COUNT = 40  # heuristic: of the chains, and as many batches of proposals


def estimate_log_integral(
    draws: Evaluations, warm_up: LatentWarmUp, density: LatentDensity, rng: np.random.Generator
) -> Evidence | str:
    """Return the estimate from `draws`, with the leading axes (step, walker), or the reason that there is none."""
    model, proposal, table = warm_up.model, warm_up.proposal, warm_up.model.table

    def compute_log_proposal(hyperparameters: Array, residuals: Array, log_determinants: Array) -> Array:
        return (
            proposal.compute_log_density(hyperparameters) + stats.norm.logpdf(residuals).sum(axis=1) - log_determinants
        )

    proposal_ratios, draw_ratios = [], []
    for step_index in range(0, len(draws), 1 + len(draws) // STEP_COUNT):
        coordinates, log_slope = density.transform.apply_forward(draws.points[step_index])
        hyperparameters, others = table.split_coordinates(coordinates)
        conditionals = model.compute_conditionals(hyperparameters)
        residuals = conditionals.whiten_values(others)
        log_proposal = compute_log_proposal(hyperparameters, residuals, conditionals.log_determinants)
        draw_ratios.append(draws.log_density[step_index] - log_slope - log_proposal)

        hyperparameters, residuals = proposal.draw_values(rng, len(others)), rng.standard_normal(others.shape)
        conditionals = model.compute_conditionals(hyperparameters)
        coordinates = table.join_coordinates(hyperparameters, conditionals.unwhiten_residuals(residuals))
        log_proposal = compute_log_proposal(hyperparameters, residuals, conditionals.log_determinants)
        proposal_ratios.append(density.compute_log_target(coordinates) - log_proposal)
    return bridge_log_ratios(np.concatenate(proposal_ratios), np.array(draw_ratios))

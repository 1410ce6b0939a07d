"""The integral of prior times likelihood, by bridge sampling from Gaussians (Meng & Wong 1996)."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.gradient.approximations import GaussianApproximation, find_nearest_indices
from mcbayes.inference.gradient.density import GradientDensity
from mcbayes.inference.gradient.metric import Metric
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bridge_sampling import estimate_log_normalizer_ratio
from mcbayes.stats.arviz_adapter import compute_mean_ess
from mcbayes.stats.diagnostics import Evidence

# All heuristic.
PROPOSAL_COUNT = 2000
MAX_STEP_COUNT = 256  # longer chains are thinned
MIN_MODE_DRAW_COUNT = 50  # to refit a mode's mean
MAX_ERROR = 0.15  # beyond it, under 50 effective points overlap, and the error estimate is itself unreliable

POOR_OVERLAP_REASON = (
    "The posterior is too far from Gaussian, in this many dimensions, for bridge sampling to estimate the evidence. "
    "Integrate out or reparametrize the latent variables."
)


def estimate_log_integral(
    draws: Evaluations,
    metric: Metric,
    modes: tuple[GaussianApproximation, ...],
    density: GradientDensity,
    rng: np.random.Generator,
) -> Evidence | str:
    """Fit a Gaussian per mode to the first half of `draws`, and bridge between those and the second half.

    Args:
        draws: The leading axes are (step, walker).
        metric: The shape of the Gaussian, unless there are several modes.
        modes: The search's modes.
        density: The posterior.
        rng: The source of randomness.

    Returns:
        The estimate, or the reason that there is none.
    """
    draws = draws[:: 1 + len(draws) // MAX_STEP_COUNT]
    early, late = draws[: len(draws) // 2].merge_leading_axes(), draws[len(draws) // 2 :]
    components, weights = _fit_components(density.to_coordinates(early.points), metric, modes, density)

    def compute_log_proposal(coordinates: Array) -> Array:
        terms = [component.compute_log_density(coordinates, density) for component in components]
        return logsumexp(terms, axis=0, b=weights[:, None])

    proposal_ratios = []
    for component, count in zip(components, rng.multinomial(PROPOSAL_COUNT, weights), strict=True):
        coordinates = component.draw_coordinates(rng, count)
        ratios = density.compute_log_target(coordinates) - compute_log_proposal(coordinates)
        is_within_period = (density.compute_offsets(coordinates, component.mean) == coordinates - component.mean).all(1)
        proposal_ratios.append(np.where(is_within_period, ratios, -np.inf))
    flat = late.merge_leading_axes()
    coordinates, log_slope = density.transform.apply_forward(flat.points)
    draw_ratios = flat.log_density - log_slope - compute_log_proposal(coordinates)
    return bridge_log_ratios(np.concatenate(proposal_ratios), draw_ratios.reshape(len(late), -1))


def bridge_log_ratios(proposal_ratios: Array, draw_ratios: Array) -> Evidence | str:
    """Return the integral of a density, or the reason that there is none, from its log ratios to a proposal.

    Args:
        proposal_ratios: At independent draws from the normalized proposal, shape (n,).
        draw_ratios: At Markov chains of the density, shape (step, walker).
    """

    def compute_ess(values: Array) -> float:
        ess = compute_mean_ess(values.reshape(draw_ratios.shape).T[..., None])[0]
        return float(min(np.nan_to_num(ess, nan=1), values.size))

    if not np.isfinite(proposal_ratios).any():
        return POOR_OVERLAP_REASON
    estimate, proposal_terms, draw_terms = estimate_log_normalizer_ratio(
        proposal_ratios, draw_ratios.ravel(), compute_ess(draw_ratios)
    )
    error = np.sqrt(proposal_terms.var() / len(proposal_ratios) + draw_terms.var() / compute_ess(draw_terms))
    return Evidence(estimate, float(error)) if error < MAX_ERROR else POOR_OVERLAP_REASON


def _fit_components(
    coordinates: Array, metric: Metric, modes: tuple[GaussianApproximation, ...], density: GradientDensity
) -> tuple[list[GaussianApproximation], Array]:
    """Return a Gaussian per mode, with the mean and overall scale of its share of `coordinates`, and the weights."""
    indices = find_nearest_indices(modes, coordinates, density)
    components = list(modes) if len(modes) > 1 else [GaussianApproximation(coordinates[0], metric, 0)]
    counts = np.bincount(indices, minlength=len(components))
    for index in np.flatnonzero(counts >= MIN_MODE_DRAW_COUNT):
        members, shape = coordinates[indices == index], components[index].metric
        mean = density.compute_mean(members)
        scale = np.sqrt(np.mean(shape.whiten_offsets(density.compute_offsets(members, mean)) ** 2))
        components[index] = replace(components[index], mean=mean, metric=shape.multiply_scales(scale))
    return components, (counts + 1) / np.sum(counts + 1)

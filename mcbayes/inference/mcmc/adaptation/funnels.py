"""Detection of a funnel during adaptation, and the round that tests a proposal for it."""

from dataclasses import replace

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.transformed_density import transform_density_points
from mcbayes.inference.mcmc.adaptation.coverage import build_boundary_transform
from mcbayes.inference.mcmc.adaptation.funnel_profile import fit_funnel_density
from mcbayes.inference.mcmc.adaptation.importance_sample import pool_samples
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, ProposalComponent
from mcbayes.inference.mcmc.adaptation.rounds import MIN_MEDIAN_ESS, run_adaptation_round
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import fit_standardizing_transform
from mcbayes.numerics.weights import clip_weights, compute_weighted_quantile

# All heuristic. Detection:
MAX_DIMENSION = 100  # above this, the Hessians cost over 150,000 calls
NECK_LOG_DENSITY_MARGIN = 3  # over the d / 2 by which a Gaussian's maximum exceeds its median
MIN_LOG_DENSITY_SLOPE = 0.7  # per standard deviation of the scale parameter; skewness alone gives about 0.5
MIN_NECK_DISTANCE, SEPARATE_MODE_DISTANCE = 2.5, 4  # in standard deviations
MIN_EFFICIENCY, SUFFICIENT_EFFICIENCY = 0.03, 0.15  # of the new proposal, which later refits improve
# The final check:
TAIL_MASSES, MIN_NECK_MASS = (0.5, 0.15, 0.03, 0.005), 2e-4
UNREACHABLE_LOG_RATIO = 4.5  # of posterior / envelope to its mean


def try_funnel_proposal(
    state: AdaptationState, density: PosteriorDensity, target_ess: float, rng: np.random.Generator
) -> AdaptationState | None:
    """Run a round with a proposal from `fit_funnel_density`, once per run, if the posterior appears to be a funnel.

    Returns:
        The state after that round, or with the previous proposal if the new one is inefficient. None without a funnel.
    """
    space = density.space
    if state.has_tried_funnel or not state.samples or space.integer.any() or not 2 <= space.dimension <= MAX_DIMENSION:
        return None
    sample = pool_samples(state.samples[-1:], space)
    if len(sample.draws) < MIN_MEDIAN_ESS:
        return None
    draws, weights = sample.draws.to_density_points(), clip_weights(sample.log_weights, MIN_MEDIAN_ESS)
    column = _find_scale_column(draws, weights, density.history.best[:1].to_density_points(), state.proposal)
    if column is None:
        return None
    state = replace(state, has_tried_funnel=True)
    standardizing = fit_standardizing_transform(draws.points, weights, space.bounds, space.periodic)
    funnel = fit_funnel_density(density, standardizing, column)
    if funnel is None:
        return state
    proposal = _keep_separate_modes(funnel, state.proposal)
    trial = run_adaptation_round(replace(state, proposal=proposal, particles=None), density, target_ess, rng)
    required_efficiency = np.clip(state.efficiencies[-1], MIN_EFFICIENCY, SUFFICIENT_EFFICIENCY)
    return trial if trial.efficiencies[-1] > required_efficiency else state


def find_neck_problems(
    state: AdaptationState, proposal: Proposal, draws: DensityPoints, space: ParameterSpace
) -> list[str]:
    """Return a message if the `draws` enter a funnel whose neck continues beyond the reach of `proposal`."""
    median, lower, upper, highest = np.quantile(draws.log_density, 1 - np.array(TAIL_MASSES))
    if highest < median + space.dimension / 2 + NECK_LOG_DENSITY_MARGIN:
        return []
    # In a neck, the mass above a log-density decreases about exponentially. Optima are d / 2 above the typical set.
    decay_length = (upper - lower) / np.log(TAIL_MASSES[1] / TAIL_MASSES[2])
    max_log_density = upper + decay_length * np.log(TAIL_MASSES[2] / MIN_NECK_MASS) + space.dimension / 2
    known = DensityPoints.concatenate([state.archive, state.optimizer_iterates])
    known = known[(known.log_density > upper) & (known.log_density < max_log_density)]
    log_ratios = known.log_density - proposal.compute_log_envelope(known.points) - proposal.log_integral
    if not np.any(log_ratios > UNREACHABLE_LOG_RATIO):
        return []
    return [
        f"The posterior has a funnel whose neck the draws do not reach, near "
        f"{space.format_point(known.points[log_ratios.argmax()])}, so about 1% of the mass may be missing. Declare the "
        "hierarchy with Conditional priors, or write it in the non-centered form, z = mean + scale * raw."
    ]


@np.errstate(all="ignore")
def _find_scale_column(draws: DensityPoints, weights: Array, best: DensityPoints, proposal: Proposal) -> int | None:
    """Return the parameter along which the log-density rises through the `draws` to a remote `best` point, if any."""
    median = compute_weighted_quantile(draws.log_density, weights, 0.5)
    if best.log_density[0] < median + best.points.shape[1] + NECK_LOG_DENSITY_MARGIN:
        return None
    # Logarithmic near bounds, where a pole or a log-uniform prior would otherwise give a slope.
    transform = build_boundary_transform(proposal.components[proposal.weights.argmax()].density)
    transformed = transform_density_points(transform, draws)
    offsets = transformed.points - weights @ transformed.points
    deviations = np.sqrt(weights @ offsets**2)
    slopes = (weights * transformed.log_density) @ offsets / deviations
    best_offsets = transform.transform_coordinates(best.points)[0][0] - weights @ transformed.points
    is_remote = np.sign(slopes) * best_offsets > MIN_NECK_DISTANCE * deviations
    scores = np.where(is_remote, np.abs(slopes), 0)
    return int(scores.argmax()) if scores.max() > MIN_LOG_DENSITY_SLOPE else None


def _keep_separate_modes(funnel: FittedDensity, previous: Proposal) -> Proposal:
    """Combine `funnel` with the components of `previous` whose centers are far from its axis."""
    assert funnel.conditional_map is not None
    dimension = len(funnel.triangular_map.mean)
    centers = np.vstack([each.density.invert_latent(np.zeros((1, dimension))) for each in previous.components])
    offsets = np.delete(funnel.transform_points(centers).latent, funnel.conditional_map.column, axis=1)
    is_separate = np.linalg.norm(offsets, axis=1) > np.sqrt(dimension) + SEPARATE_MODE_DISTANCE
    components = [previous.components[index] for index in np.flatnonzero(is_separate)]
    weights = np.r_[max(previous.weights[~is_separate].sum(), 0.5), previous.weights[is_separate]]
    return Proposal((ProposalComponent(funnel), *components), weights / weights.sum(), previous.log_integral)

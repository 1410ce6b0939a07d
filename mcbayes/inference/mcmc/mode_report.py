"""The modes among the draws, and whether the search has confirmed them."""

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.mode_search.confirmation import MAX_UNCONFIRMED_MASS
from mcbayes.inference.common.mode_search.label_switching import MAX_MODE_COUNT
from mcbayes.inference.common.mode_search.state import get_mode_points
from mcbayes.inference.common.modes import build_modes
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.initial_components import label_overlapping_components
from mcbayes.inference.mcmc.state import SamplerState
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array
from mcbayes.stats.diagnostics import Mode

MAX_DRAW_COUNT = 20_000  # gives each mode's weight to within 0.4%
# The rest are heuristic. A search result counts for a mode only if its log-density is in the range of the draws':
LOW_QUANTILE, LOG_DENSITY_MARGIN, SMOOTH_MODE_MARGIN = 0.001, 3, 5
MAX_UNREPORTED_MASS = 1.5 * MAX_UNCONFIRMED_MASS


def summarize_modes(state: SamplerState, space: ParameterSpace) -> tuple[tuple[Mode, ...], list[str]]:
    """Return the modes of a run that has draws, and messages if further modes may be missing."""
    search, sampling = state.search, state.sampling
    assert search is not None and sampling is not None
    max_draw_count = min(MAX_DRAW_COUNT, MAX_BLOCK_ELEMENTS // space.dimension)
    stride = 1 + sampling.chains.draws.log_prior.size // max_draw_count
    draws = sampling.chains.draws[::stride].merge_leading_axes().to_density_points()
    component_labels = label_overlapping_components(
        sampling.proposal, draws.points, np.full(len(draws), 1 / len(draws))
    )
    min_log_density = np.quantile(draws.log_density, LOW_QUANTILE) - LOG_DENSITY_MARGIN

    def label_points(points: Array) -> Array:
        return component_labels[sampling.proposal.compute_log_terms(points).argmax(axis=0)]

    mode_count = component_labels.max() + 1
    hit_counts, group_hit_counts = np.zeros((2, mode_count), int)  # the second includes those of permuted modes
    for group in search.mode_groups:
        for mode in group:
            if mode.log_density + SMOOTH_MODE_MARGIN * mode.is_smooth > min_log_density:
                [label] = label_points(mode.location[None])
                hit_counts[label] += mode.hit_count
                group_hit_counts[label] += sum(member.hit_count for member in group)
    for run in state.smc_runs:
        labels = np.unique(label_points(run.particles.points[run.particles.log_density > min_log_density]))
        hit_counts[labels] += 1
        group_hit_counts[labels] += 1

    maxima = [state.history.best[:1].to_density_points(), get_mode_points(search.modes, space.dimension)]
    known = DensityPoints.concatenate([draws, *maxima])
    labels = label_points(known.points)
    best_indices = [np.where(labels == label, known.log_density, -np.inf).argmax() for label in range(mode_count)]
    draw_labels = labels[: len(draws)]
    modes = build_modes(space.names, draw_labels, space.to_model_values(known.points[best_indices]), hit_counts)

    problems = []
    summary, unconfirmed_mass = search.summary, np.mean(group_hit_counts[draw_labels] < 2)
    if summary and summary.unresolved_indices:
        problems.append(summary.describe_unresolved_parameters(space.names))
    elif unconfirmed_mass > MAX_UNREPORTED_MASS and not (summary and summary.is_exhaustive):
        problems.append(
            f"The mode search reached {unconfirmed_mass:.0%} of the posterior only once, so other modes may be "
            "missing. Pass search=4 or more for a longer search, or narrow the priors."
        )
    if len(modes) > MAX_MODE_COUNT / 2 and len(search.modes) >= MAX_MODE_COUNT:
        problems.append(
            f"There are more than {MAX_MODE_COUNT} modes, too many to estimate their weights. If components are "
            "exchangeable, order them with a log_prior; otherwise narrow the priors."
        )
    return modes, problems

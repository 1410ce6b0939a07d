"""The last likelihood calls of a run, after its chains have converged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.map_estimate import find_map_estimate
from mcbayes.inference.common.mode_search.laplace import LaplaceMode
from mcbayes.inference.common.mode_search.narrow_modes import find_narrow_modes
from mcbayes.inference.common.nan_boundary import check_nan_boundary
from mcbayes.inference.mcmc.adaptation.coverage import add_covering_components
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.chains import ChainState
from mcbayes.inference.mcmc.sampling import SamplingState


def check_nan_regions(chains: ChainState[Any], density: PosteriorDensity) -> None:
    """Raise ValueError if the log-likelihood is NaN in a region that has posterior mass."""
    draws = chains.draws.merge_leading_axes()
    check_nan_boundary(
        chains.transform.wrap_points(density.history.nan_points),
        chains.transform.wrap_points(draws.points),
        draws.log_density,
        lambda points: density.evaluate_unrecorded(points).log_density,
        density.space.format_point,
    )


def refine_best_point(proposal: Proposal, density: PosteriorDensity) -> None:
    """Make the MAP point the first of `density.history.best`, with the nearest component as the preconditioner."""
    nearest = proposal.find_nearest_density(density.history.best.points[0])
    find_map_estimate(density, nearest.elementwise_transform, nearest.triangular_map.axes)


def cover_heavy_candidates(
    state: SamplingState,
    archive: DensityPoints,
    modes: Sequence[LaplaceMode],
    density: PosteriorDensity,
    rng: np.random.Generator,
) -> tuple[Proposal, float]:
    """Apply `add_covering_components` to the MAP point, the independent draws of high density, and narrow modes.

    Those are detected within `modes`, from the independent draws and the evaluations of the warm-up in `archive`.
    """
    if not state.renewal:  # local kernels explore where the proposal does not
        return state.proposal, 0.0
    median = np.median(state.chains.draws.log_density)
    parts = [state.candidates.to_density_points(), density.history.best[:1].to_density_points()]
    narrow_modes = find_narrow_modes(DensityPoints.concatenate([archive, parts[0]]), modes, density)
    candidates = DensityPoints.concatenate([*parts, narrow_modes])
    return add_covering_components(state.proposal, candidates[candidates.log_density > median], median, density, rng)

"""The first adaptation round of a refit, with a proposal that is fitted to the reweighted draws of the earlier fit."""

from dataclasses import replace

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints, Evaluations
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.warm_start import WarmStart
from mcbayes.inference.mcmc.adaptation.importance_sample import WeightedSample
from mcbayes.inference.mcmc.adaptation.initial_components import add_missed_modes, fit_clustered_proposal
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.adaptation.refit import refit_proposal
from mcbayes.inference.mcmc.adaptation.rounds import run_adaptation_round
from mcbayes.inference.mcmc.adaptation.state import POOR_EFFICIENCY, AdaptationState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.regression import compute_quadratic_features
from mcbayes.numerics.weights import compute_kish_ess, compute_log_sum_exp, normalize_log_weights

# All heuristic.
MIN_DRAW_COUNT, MIN_DRAWS_PER_DIMENSION = 100, 10
POINTS_PER_FEATURE, EXTRA_POINT_COUNT = 2, 8
MAX_ERROR = 0.1  # in log-density; below it, a shift and a common scale factor describe the change
MAX_QUADRATIC_DIMENSION = 24  # above this, the regression would cost more than a round


def run_warm_round(
    state: AdaptationState,
    warm_start: WarmStart,
    search: SearchState,
    density: PosteriorDensity,
    target_ess: float,
    rng: np.random.Generator,
) -> AdaptationState:
    """Run the first round with a proposal from `warm_start`, or with that of `state` if that one proves poor."""
    is_smooth = all(mode.is_smooth for mode in search.modes) and not len(state.smc_points)
    if is_smooth and (proposal := _fit_warm_proposal(state, warm_start, search, density, rng)):
        warm = run_adaptation_round(replace(state, proposal=proposal), density, target_ess, rng)
        if warm.efficiencies[-1] > POOR_EFFICIENCY:
            # A refit has seen far fewer draws, but only those show the true tails of a new parameter.
            is_kept = warm.is_finished and not np.isnan(warm_start.draws).any()
            return replace(warm, proposal=proposal) if is_kept else warm
    return run_adaptation_round(state, density, target_ess, rng)


@np.errstate(all="ignore")
def _fit_warm_proposal(
    state: AdaptationState,
    warm_start: WarmStart,
    search: SearchState,
    density: PosteriorDensity,
    rng: np.random.Generator,
) -> Proposal | None:
    """Return a proposal that covers the earlier draws and all new modes, or None if too few draws are of use."""
    space, old_log_density = density.space, warm_start.log_density
    draws = DensityPoints(
        warm_start.draws, np.zeros(len(warm_start.draws)) if old_log_density is None else old_log_density
    )
    if np.isnan(draws.points).any():
        if old_log_density is None or len(search.modes) > 1 or not search.optimization:
            return None
        draws = _add_new_parameters(draws, search.optimization.optima[0], rng)
    draws = replace(draws, points=space.wrap_points(draws.points))[np.isfinite(density.evaluate_prior(draws.points))]
    min_draw_count = MIN_DRAW_COUNT + MIN_DRAWS_PER_DIMENSION * space.dimension
    _, distinct_indices = np.unique(draws.points, axis=0, return_index=True)
    if len(distinct_indices) < min_draw_count:
        return None
    clustered = fit_clustered_proposal(draws.points, np.ones(len(draws)), space, rng)
    if old_log_density is None:
        log_integral = float(compute_log_sum_exp(np.array([mode.log_mass for mode in search.modes])))
        return add_missed_modes(clustered, search.modes, draws.points, log_integral)

    log_weights = _predict_log_weights(draws, clustered, density, rng)
    if not np.isfinite(log_weights).any() or compute_kish_ess(normalize_log_weights(log_weights)) < min_draw_count:
        return None
    # The earlier draws are nearly the envelope's, which gives the integral of their log-density.
    old_log_integral = np.median(draws.log_density - clustered.compute_log_envelope(draws.points))
    predicted = DensityPoints(draws.points, draws.log_density + log_weights)
    evaluations = Evaluations(draws.points, np.zeros(len(draws)), predicted.log_density, np.empty((len(draws), 0)))
    is_used = np.isfinite(log_weights)
    sample = WeightedSample(evaluations[is_used], log_weights[is_used] + old_log_integral - np.log(len(draws)))
    proposal = add_missed_modes(clustered, search.modes, draws.points, sample.log_integral)
    # The predictions train the surrogate, but never enter the run's own archive.
    archive = predicted[rng.permutation(distinct_indices)].select_finite()
    training_state = replace(state, proposal=proposal, archive=archive, efficiencies=(1.0,))
    return refit_proposal(training_state, sample, draws.points[:0], density, rng)


def _add_new_parameters(draws: DensityPoints, optimum: LocalOptimum, rng: np.random.Generator) -> DensityPoints:
    """Draw the NaN columns from the Laplace approximation at `optimum`, and shift the others to their conditional mode.

    The shift has a unit Jacobian, so the result's log-density is still that of the distribution of its points.
    """
    is_new = np.isnan(draws.points[0])
    axes = optimum.compute_axes()
    basis, _ = np.linalg.qr((axes / optimum.widths[:, None])[is_new].T)  # the directions that change new parameters
    normals = rng.normal(size=(len(draws), is_new.sum()))
    offsets = np.nan_to_num(draws.points - draws.points[draws.log_density.argmax()])
    points = optimum.point + normals @ (axes @ basis).T + offsets
    return DensityPoints(points, draws.log_density - np.vecdot(normals, normals) / 2)


def _predict_log_weights(
    draws: DensityPoints, proposal: Proposal, density: PosteriorDensity, rng: np.random.Generator
) -> Array:
    """Return the change of the log-density at each draw, from a regression in each component on a few evaluations."""
    dimension, labels = density.space.dimension, proposal.compute_log_responsibilities(draws.points).argmax(axis=0)
    log_weights = np.full(len(draws), -np.inf)
    for label, component in enumerate(proposal.components):
        indices = rng.permutation(np.flatnonzero(labels == label))
        latent = np.nan_to_num(component.density.transform_points(draws.points[indices]).latent)
        changes = np.empty(0)
        feature_sets = [np.column_stack([np.ones(len(latent)), latent, np.vecdot(latent, latent)])]
        if dimension <= MAX_QUADRATIC_DIMENSION:
            feature_sets.append(compute_quadratic_features(latent).T)
        for features in feature_sets:
            added = draws[indices[len(changes) : POINTS_PER_FEATURE * features.shape[1] + EXTRA_POINT_COUNT]]
            changes = np.r_[changes, density.compute_log_density(added.points) - added.log_density]
            rows = np.flatnonzero(np.isfinite(changes))
            if len(rows) <= features.shape[1]:
                break
            log_weights[indices] = features @ np.linalg.lstsq(features[rows], changes[rows])[0]
            if np.std(log_weights[indices[rows]] - changes[rows]) < MAX_ERROR:
                break
    return log_weights

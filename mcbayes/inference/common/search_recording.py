"""The `SearchRecord` of a finished mode search, at no likelihood call."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from mcbayes.execution.point_selection import select_even_indices
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.mode_search.confirmation import has_confirmed_modes
from mcbayes.inference.common.mode_search.optimization.magnitudes import draw_multiscale_points
from mcbayes.inference.common.mode_search.optimization.multistart import MAX_DRAW_COUNT, UNEXPLAINED_START_COUNT
from mcbayes.inference.common.mode_search.optimization.optima import NEGLIGIBLE_LOG_RATIO, select_significant_optima
from mcbayes.inference.common.mode_search.optimization.problem import SearchBox, SearchProblem
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.stopping import compute_base_budget, compute_call_budget
from mcbayes.inference.common.mode_search.optimization.trust_region import UNIFORM_PRECISION
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.warm_start import WarmStart
from mcbayes.numerics.arrays import Array
from mcbayes.stats.diagnostics import Diagnostics
from mcbayes.stats.search_record import SearchRecord

# All heuristic.
MAX_DIMENSION, MAX_OPTIMUM_COUNT = 64, 64
MIN_PROBE_COUNT, MAX_PROBE_COUNT, PRIOR_PROBE_COUNT = 48, 256, 128
# Of the search, so that repeating the probes stays a small part of its cost. A plain function has no other check.
CALLS_PER_PROBE, PLAIN_FUNCTION_CALLS_PER_PROBE = 7, 4
EVEN_PROBE_FRACTION = 0.25  # these follow the draws to small magnitudes; the others fill the range
RANGE_MARGIN = 0.25  # exceeds the noise of a quantile
EXHAUSTIVE_HIT_COUNT = 6  # confirms any mode
MIN_RELATIVE_AMPLITUDE, MAX_INSENSITIVE_FRACTION = 0.25, 0.35
MAX_QUADRATIC_ERROR = 0.05  # the median relative error of a predicted decrease of the log-density


@np.errstate(all="ignore")
def attach_search_record(
    diagnostics: Diagnostics, search: SearchState | None, problem: SearchProblem, warm_start: WarmStart | None
) -> Diagnostics:
    """Return `diagnostics` with the record of `search`, or unchanged unless it and the run have both converged."""
    space = problem.density.space
    if not (diagnostics.converged and search and search.optimization and search.summary):
        return diagnostics
    state, rng = search.optimization, np.random.default_rng(0)
    if not has_confirmed_modes(search) or space.integer.any() or space.dimension > MAX_DIMENSION:
        return diagnostics
    significant, probes = select_significant_optima(state.optima), _select_probes(state, problem, rng)
    if len(probes) < MIN_PROBE_COUNT or len(significant) > MAX_OPTIMUM_COUNT:
        return diagnostics
    significant_ids = set(map(id, significant))
    optima = sorted(state.optima, key=lambda optimum: id(optimum) not in significant_ids)[:MAX_OPTIMUM_COUNT]
    prior_probes = rng.uniform(state.box.low, state.box.high, (PRIOR_PROBE_COUNT, space.dimension))
    points = np.vstack([[optimum.point for optimum in optima], probes.points, prior_probes])
    log_density = np.r_[[each.log_density for each in optima], probes.log_density, np.full(PRIOR_PROBE_COUNT, np.nan)]
    log_prior = problem.density.evaluate_prior(points)
    min_hit_count = EXHAUSTIVE_HIT_COUNT if search.summary.is_exhaustive else 1
    budget = compute_call_budget(state, problem, compute_base_budget(problem))  # a concave search ends before it
    earlier_gain = warm_start.record.min_feature_gain if warm_start and warm_start.record else np.inf
    record = SearchRecord(
        names=space.names,
        ranges=compute_search_ranges(state.box, space, RANGE_MARGIN),
        points=points,
        log_prior=log_prior,
        log_likelihood=log_density - log_prior,
        hit_counts=np.array([max(optimum.hit_count, min_hit_count) for optimum in significant]),
        noise=float(state.noise),
        call_count=int(max(state.call_count - state.grid_call_count, budget)),
        min_feature_gain=min(earlier_gain, _compute_min_feature_gain(state, search.summary.basin_count)),
        reduced_chi_squared=search.summary.chi_squared / max(search.summary.degrees_of_freedom, 1),
    )
    return replace(diagnostics, _search_record=record)


def compute_search_ranges(box: SearchBox, space: ParameterSpace, margin: float) -> Array:
    """Return the bounds (d, 2). An infinite one of a proper prior becomes a quantile, plus `margin` times the span."""
    quantiles = np.column_stack([box.low - margin * box.spans, box.high + margin * box.spans])
    return np.where(np.isfinite(space.bounds) | space.improper[:, None], space.bounds, quantiles)


def _select_probes(state: GlobalSearchState, problem: SearchProblem, rng: np.random.Generator) -> DensityPoints:
    """Return some of the draws that the search screened."""
    draws = DensityPoints(state.draws, state.draw_log_density)
    if np.isneginf(draws.log_density).sum() <= UNEXPLAINED_START_COUNT * state.round_count:
        draws = draws.select_finite()  # -inf only marks the draws that were starts
    if state.is_concave:  # such a search keeps few draws, but its quadratic predicts the density at any others
        best = state.optima[0]
        points = draw_multiscale_points(problem, state.box, np.zeros(len(best.point)), MAX_DRAW_COUNT, rng)
        points = np.vstack([draws.points, points[~np.isnan(points).any(axis=1)]])
        offsets = points - best.point
        prior_terms = UNIFORM_PRECISION * np.sum((offsets / state.box.spans) ** 2, axis=1)  # they limit its widths
        deficits = (best.compute_squared_distance(offsets) - prior_terms) / 2
        errors = deficits[: len(draws)] / (best.log_density - draws.log_density) - 1
        if np.median(np.abs(errors)) < MAX_QUADRATIC_ERROR:
            predicted = DensityPoints(points, best.log_density - deficits)[len(draws) :]
            draws = DensityPoints.concatenate([draws, predicted])
    calls_per_probe = CALLS_PER_PROBE if problem.residual_count else PLAIN_FUNCTION_CALLS_PER_PROBE
    probe_count = int(np.clip(state.call_count / calls_per_probe, MIN_PROBE_COUNT, MAX_PROBE_COUNT))
    draws = draws[np.isfinite(draws.points).all(axis=1)]
    return draws[_select_dispersed_indices(draws.points / state.box.spans, probe_count)]


def _select_dispersed_indices(points: Array, max_count: int) -> Array:
    """Return distinct indices of `points` (n, d): a few evenly spaced ones, then each farthest from those before."""
    indices = list(select_even_indices(len(points), int(EVEN_PROBE_FRACTION * max_count)))
    distances = cdist(points, points, "sqeuclidean")
    nearest = distances[indices].min(axis=0)
    while len(indices) < max_count and nearest.max() > 0:
        indices.append(nearest.argmax())
        nearest = np.minimum(nearest, distances[indices[-1]])
    return np.array(indices)


def _compute_min_feature_gain(state: GlobalSearchState, basin_count: int) -> float:
    """See `SearchRecord`. A probe at which a component's amplitude is about zero shows no new feature."""
    best = state.optima[0]
    amplitudes = [component.amplitude for component in state.components if component.amplitude is not None]
    is_off = np.abs(state.draws[:, amplitudes]) < MIN_RELATIVE_AMPLITUDE * np.abs(best.point[amplitudes])
    if state.grids:
        return 0.0
    if basin_count == 1 and np.all(is_off.mean(axis=0) < MAX_INSENSITIVE_FRACTION):
        return np.inf
    significances = (best.point / np.linalg.norm(best.compute_axes(), axis=1))[amplitudes]
    deficits = [best.log_density - optimum.log_density for optimum in state.optima]
    gains = [*significances**2 / 2, *(deficit for deficit in deficits if deficit > NEGLIGIBLE_LOG_RATIO)]
    return float(min(gains, default=0))

"""The mode search: a global optimization, then Laplace approximations, and more of both until they are confirmed."""

from dataclasses import replace

import numpy as np

from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.map_estimate import MAX_STEP
from mcbayes.inference.common.mode_search.confirmation import MAX_UNCONFIRMED_MASS, compute_unconfirmed_mass
from mcbayes.inference.common.mode_search.initializers import PointInitializer, SymmetryInitializer
from mcbayes.inference.common.mode_search.laplace import LaplaceMode, fit_laplace_mode
from mcbayes.inference.common.mode_search.optimization.problem import Initializer, SearchEvaluator, SearchProblem
from mcbayes.inference.common.mode_search.optimization.rounds import optimize_starts
from mcbayes.inference.common.mode_search.optimization.stages import advance_optimization, survey_prior
from mcbayes.inference.common.mode_search.optimization.stopping import compute_base_budget
from mcbayes.inference.common.mode_search.optimization.summary import summarize_search
from mcbayes.inference.common.mode_search.refinement import refine_optima
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.propriety import DIVERGENCE_THRESHOLD, check_divergence
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.common.transformed_density import run_transformed_tasks, transform_density_points
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import OptimizationState, maximize_bfgs

# All heuristic.
UNCONFIRMED_BUDGET_FACTOR, BUDGET_GROWTH = 16, 1.3
MIN_LOG_IMPROVEMENT = 3.0  # a factor of 20
RESUME_QUANTILE = 0.9


def build_search_problem(
    density: PosteriorDensity, reference: ReferenceSampler, effort: float, initializers: tuple[Initializer, ...] = ()
) -> SearchProblem:
    """Return the problem whose starts come from `reference`, its start, symmetries and further `initializers`."""
    if reference.start is not None:
        initializers = (PointInitializer(reference.start[None]), *initializers)
    return SearchProblem(
        density, reference.draw_points, reference.start, (*initializers, SymmetryInitializer()), effort
    )


def find_modes(problem: SearchProblem, rng: np.random.Generator) -> SearchState:
    """Run a whole search. A caller that checkpoints between stages calls the same two functions itself.

    Returns:
        The final state. Its `modes` are in decreasing order of mass, and empty if all parameters are integers.

    Raises:
        ValueError: The density is zero at the user's start or at every draw.
        ImproperPosteriorError: The posterior cannot be normalized.
    """
    search = start_search(problem, rng)
    while not search.is_finished:
        search = advance_search(search, problem, rng)
    return search


def start_search(problem: SearchProblem, rng: np.random.Generator, max_calls: int | None = None) -> SearchState:
    """Evaluate the first draws, in a first batch of at most `max_calls`. See `find_modes`."""
    state = survey_prior(problem, rng, max_calls)
    is_discrete = bool(state.box.integer.all())
    return SearchState(state.box.transform, state.iterates, state, call_count=state.call_count, is_finished=is_discrete)


def advance_search(search: SearchState, problem: SearchProblem, rng: np.random.Generator) -> SearchState:
    """Run one stage of an unfinished search. See `find_modes`."""
    state, density = search.optimization, problem.density
    assert state is not None
    initial_call_count = density.call_count
    if following := advance_optimization(state, problem, rng, search.min_budget_factor):
        return replace(
            search, optimization=following, call_count=search.call_count + density.call_count - initial_call_count
        )
    state, modes = refine_optima(state, search.modes, density)
    summary = summarize_search(state, problem)
    search = replace(
        search,
        iterates=state.iterates,
        optimization=state,
        modes=modes,
        summary=summary,
        start_count=summary.start_count,
        call_count=search.call_count + density.call_count - initial_call_count,
    )
    if not modes or not modes[0].is_smooth or density.space.integer.any():  # tempering takes over
        return replace(search, is_finished=True)
    uncertainty = min(compute_unconfirmed_mass(search) / MAX_UNCONFIRMED_MASS, 1)
    spent_factor = max(
        search.min_budget_factor, (state.call_count - state.grid_call_count) / compute_base_budget(problem)
    )
    is_finished = not spent_factor < UNCONFIRMED_BUDGET_FACTOR * uncertainty**2
    return replace(search, min_budget_factor=BUDGET_GROWTH * spent_factor, is_finished=is_finished)


@np.errstate(all="ignore")
def resume_from_best_point(search: SearchState, log_densities: Array, problem: SearchProblem) -> SearchState:
    """Optimize from the best known point if many of a later phase's `log_densities`, shape (n,), exceed every mode.

    If that finds a much better mode, the result has new `modes` and the search may no longer be finished.
    """
    density, transform = problem.density, search.unconstraining_transform
    log_density = float(np.quantile(np.r_[log_densities, -np.inf], RESUME_QUANTILE, method="lower"))
    threshold = max((max(mode.log_density, search.resumed_log_density) for mode in search.modes), default=np.inf)
    if density.space.integer.any() or not log_density > threshold + 2 + np.sqrt(density.space.dimension):
        return search
    best = density.history.best[:1].to_density_points()
    unconstrained, log_slopes = transform.transform_coordinates(best.points)
    is_at_bound = (np.abs(unconstrained) > DIVERGENCE_THRESHOLD) & (log_slopes > DIVERGENCE_THRESHOLD / 2)
    if not np.isfinite(log_slopes).all() or is_at_bound.any():  # a pole, which has no maximum
        return replace(search, resumed_log_density=log_density)
    best = transform_density_points(transform, best)
    task = maximize_bfgs(
        OptimizationState(best.points[0], best.log_density[0], np.eye(density.space.dimension)),
        should_stop=lambda point, _: bool(np.abs(point).max() > DIVERGENCE_THRESHOLD),
        max_step=MAX_STEP,
    )
    [optimum] = run_transformed_tasks([task], density, transform)
    check_divergence(density, optimum.point)
    # Without the known modes, since a narrow mode would be assigned to the broad one around it.
    mode = fit_laplace_mode(density, transform, optimum, ())
    if not (mode.is_smooth and _dominates_mode(mode, search.modes[0])):
        return replace(search, resumed_log_density=log_density)
    search = replace(search, modes=(mode, *search.modes), start_count=search.start_count + 1)
    if search.optimization is None:
        return search
    state = optimize_starts(search.optimization, SearchEvaluator(problem), mode.location[None])
    state = replace(state, calls_at_improvement=state.call_count - state.grid_call_count)
    return replace(search, optimization=state, is_finished=False)


def _dominates_mode(candidate: LaplaceMode, incumbent: LaplaceMode) -> bool:
    """Return whether both log mass and log-density improve by over MIN_LOG_IMPROVEMENT."""
    log_mass_gain = candidate.log_mass - incumbent.log_mass
    log_density_gain = candidate.log_density - incumbent.log_density
    return min(log_mass_gain, log_density_gain) > MIN_LOG_IMPROVEMENT

"""The plan of the mode search: survey, then multistart rounds, structure detection and component scans."""

from dataclasses import replace

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import evaluate_density
from mcbayes.inference.common.mode_search.optimization.magnitudes import (
    DEFAULT_DECADE_COUNT,
    draw_multiscale_points,
    probe_magnitudes,
)
from mcbayes.inference.common.mode_search.optimization.optima import MIN_LOG_IMPROVEMENT
from mcbayes.inference.common.mode_search.optimization.problem import (
    SearchBox,
    SearchEvaluator,
    SearchProblem,
    build_search_box,
)
from mcbayes.inference.common.mode_search.optimization.projection import count_projection_calls
from mcbayes.inference.common.mode_search.optimization.quadratic_models import get_parameter_scales
from mcbayes.inference.common.mode_search.optimization.rounds import optimize_starts, run_round
from mcbayes.inference.common.mode_search.optimization.state import MIN_ROUND_COUNT, GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.stopping import (
    MAX_BUDGET_FACTOR,
    compute_base_budget,
    compute_call_budget,
)
from mcbayes.inference.common.mode_search.optimization.structure import (
    confirm_linearity,
    find_active_point,
    find_components,
    find_linear_parameters,
)
from mcbayes.inference.common.propriety import check_divergence
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.noise import build_noise_offsets, estimate_noise

SURVEY_POINT_COUNT = 64
MAX_SURVEY_POINT_COUNT = 16_384
BASE_POINT_COUNT = 3
MAX_PROJECTION_CALLS = 110  # per point: 13 linear parameters of a plain function, or 100 with residuals
MAX_COMPONENT_DIMENSION = 40  # detecting components takes about 3 d^2 calls
MAX_NOISE = 0.5  # a larger value is structure, or is too rough for an optimizer


@np.errstate(all="ignore")
def survey_prior(problem: SearchProblem, rng: np.random.Generator, max_calls: int | None = None) -> GlobalSearchState:
    """Start a search by evaluating draws until some have a nonzero density.

    The first batch fits within `max_calls`, so that the smallest budget has a best point to report.

    Raises:
        ValueError: The density is zero at the user's start or at every draw.
    """
    evaluator, box, space = SearchEvaluator(problem), build_search_box(problem, rng), problem.density.space
    decade_counts = np.full(space.dimension, DEFAULT_DECADE_COUNT)
    draws = DensityPoints.create_empty(space.dimension)
    while len(draws.select_finite()) < BASE_POINT_COUNT and len(draws) < MAX_SURVEY_POINT_COUNT * problem.effort:
        point_count = len(draws) or min(SURVEY_POINT_COUNT, max_calls or SURVEY_POINT_COUNT)
        points = draw_multiscale_points(problem, box, decade_counts, point_count, rng)
        if problem.start is not None and not len(draws):
            points[0] = box.clip_points(problem.start)
        draws = DensityPoints.concatenate([draws, evaluate_density(problem.density, points)])
        if problem.start is not None and not np.isfinite(draws.log_density[0]):
            raise ValueError(
                f"The likelihood excludes start ({space.format_values(problem.start)}): it is -inf or NaN there. "
                "Choose another start, or omit it."
            )
    if not len(finite := draws.select_finite()):
        raise ValueError(
            f"The log-likelihood is {'NaN or -inf' if problem.density.history.nan_count else '-inf'} everywhere that "
            f"was tried: {len(draws)} draws from the prior, such as {space.format_point(draws.points[0])}. "
            "Check it and the data, narrow the priors, or pass start= where it is finite."
        )
    # The best points often have a component switched off, so the bases also include typical ones.
    ranks = np.linspace(0, (len(finite) - 1) // 2, BASE_POINT_COUNT).astype(int)
    has_flat_prior = len(finite) == len(draws) and np.ptp(problem.density.evaluate_prior(draws.points)) == 0
    no_parameters = np.zeros(space.dimension, bool)
    return GlobalSearchState(
        box=box,
        noise=np.nan,
        is_linear=no_parameters,
        decade_counts=decade_counts,
        is_noise_scale=no_parameters,
        base_points=finite.select_highest(len(finite)).points[ranks],
        has_flat_prior=bool(has_flat_prior),
        draws=finite.points,
        draw_log_density=finite.log_density,
        iterates=draws[:0],
        call_count=evaluator.call_count,
    )


@np.errstate(all="ignore")
def advance_optimization(
    state: GlobalSearchState, problem: SearchProblem, rng: np.random.Generator, min_budget_factor: float = 0
) -> GlobalSearchState | None:
    """Run one stage, and return the next state, or None if the search has ended.

    Args:
        state: The result of `survey_prior` or of the previous stage.
        problem: The posterior.
        rng: The source of randomness.
        min_budget_factor: The search continues at least to this multiple of its base budget.

    Raises:
        ImproperPosteriorError: The best optimization diverged.
    """
    evaluator, base_budget = SearchEvaluator(problem), compute_base_budget(problem)
    spent_calls = state.call_count - state.grid_call_count
    best_log_density = state.optima[0].log_density if state.optima else -np.inf
    if np.isnan(state.noise):
        following = _probe_likelihood(state, evaluator, rng)
    elif np.isnan(state.initialized_log_density):
        following = _run_initializers(state, evaluator, rng)
    elif state.is_concave:
        if state.round_count and state.optima:
            return None
        following = replace(optimize_starts(state, evaluator, state.base_points[-1:]), round_count=1)
    elif not state.round_count or not state.optima:
        following = run_round(state, evaluator, rng)
    elif state.optima[0].is_singular or spent_calls > MAX_BUDGET_FACTOR * base_budget:
        return None
    elif best_log_density > state.analyzed_log_density + MIN_LOG_IMPROVEMENT:
        following = _detect_structure(state, evaluator, rng)
    elif state.pending_components:
        following = run_round(state, evaluator, rng, has_multistart=state.round_count < MIN_ROUND_COUNT)
    elif best_log_density > state.initialized_log_density + MIN_LOG_IMPROVEMENT:
        following = _run_initializers(state, evaluator, rng)
    elif state.round_count < MIN_ROUND_COUNT or spent_calls < max(
        compute_call_budget(state, problem, base_budget), min_budget_factor * base_budget
    ):
        following = run_round(state, evaluator, rng)
    else:
        return None
    if state.optima and following.optima[0].log_density > best_log_density + MIN_LOG_IMPROVEMENT:
        pending = tuple(range(len(following.components)))
        following = replace(following, pending_components=pending, calls_at_improvement=spent_calls)
        if state.round_count >= MIN_ROUND_COUNT:  # a long search has large rounds, so this one counts too
            total_calls = state.call_count + evaluator.call_count
            following = replace(following, calls_at_improvement=total_calls - following.grid_call_count)
    elif (
        state.optima
        and following.round_count > state.round_count >= MIN_ROUND_COUNT
        and _has_ungated_inert_member(following)
    ):
        following = replace(following, analyzed_log_density=-np.inf)  # the detection is random, so it may now succeed
    if following.optima:
        check_divergence(problem.density, state.box.compute_log_distances(following.optima[0].point))
    return replace(following, call_count=state.call_count + evaluator.call_count)


def find_optima(problem: SearchProblem, rng: np.random.Generator) -> GlobalSearchState:
    """Run all stages without checkpoints, and return the last state. Raises as `survey_prior` does."""
    state = survey_prior(problem, rng)
    while following := advance_optimization(state, problem, rng):
        state = following
    return state


def _has_ungated_inert_member(state: GlobalSearchState) -> bool:
    members = [index for component in state.components if component.amplitude is None for index in component.members]
    return bool(state.optima[0].find_inert_parameters(state.box)[members].any())


def _run_initializers(
    state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator
) -> GlobalSearchState:
    log_density = state.optima[0].log_density if state.optima else -np.inf
    starts = [initializer.propose_points(state, evaluator, rng) for initializer in evaluator.problem.initializers]
    state = optimize_starts(state, evaluator, np.vstack([state.base_points[:0], *starts]))
    return replace(state, initialized_log_density=log_density)


def _probe_likelihood(
    state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator
) -> GlobalSearchState:
    """Detect noise, linear parameters and relevant magnitudes at the base points."""
    box, bases = state.box, state.base_points
    noise = _measure_noise(evaluator, box, bases[0], rng)
    is_linear = _select_projected_parameters(state, evaluator, bases, noise, rng)
    probed_points = np.tile(bases[-1], (len(is_linear), 1))
    decade_counts, is_noise_scale = probe_magnitudes(evaluator, box, probed_points, np.flatnonzero(~is_linear))
    return replace(state, noise=noise, is_linear=is_linear, decade_counts=decade_counts, is_noise_scale=is_noise_scale)


def _select_projected_parameters(
    state: GlobalSearchState, evaluator: SearchEvaluator, bases: Array, noise: float, rng: np.random.Generator
) -> Array:
    """Return the mask of the linear parameters, or an empty one if solving for them costs too many calls."""
    is_linear = find_linear_parameters(evaluator, state.box, bases, noise, rng)
    if is_linear.all() and not state.is_linear.all() and not confirm_linearity(evaluator, noise, rng):
        return np.zeros_like(is_linear)
    call_count = count_projection_calls(int(is_linear.sum()), evaluator.residual_count > 0)
    return is_linear & (call_count <= MAX_PROJECTION_CALLS or (is_linear.all() and state.has_flat_prior))


def _measure_noise(evaluator: SearchEvaluator, box: SearchBox, point: Array, rng: np.random.Generator) -> float:
    signs = np.where(box.upper - point > point - box.lower, 1, -1) * ~box.integer
    direction = signs * get_parameter_scales(point, box) * rng.uniform(0.5, 1, len(point))
    offsets = build_noise_offsets()
    line = evaluator.evaluate_points(point + offsets.reshape(-1, 1) * direction)
    noise = estimate_noise(line.log_likelihood.reshape(offsets.shape))
    return noise if noise < MAX_NOISE else 0.0


def _detect_structure(
    state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator
) -> GlobalSearchState:
    """Detect noise, linear parameters, magnitudes and components at the best optimum, where more parameters matter."""
    box, best = state.box, state.optima[0]
    noise = _measure_noise(evaluator, box, best.point, rng)
    active = find_active_point(evaluator, box, best, state.decade_counts, rng)
    is_linear = _select_projected_parameters(state, evaluator, np.array([active, state.base_points[-1]]), noise, rng)
    draws = evaluator.problem.draw_prior(rng, 2 * BASE_POINT_COUNT).reshape(2, BASE_POINT_COUNT, -1)
    bases = np.array([active, draws[0, 1], state.base_points[-1]])
    bases[2] = np.where(is_linear, draws[0, 2], bases[2])
    is_finite = np.isfinite(evaluator.evaluate_points(bases).log_density)
    bases = np.where(is_finite[:, None], bases, active)
    probed_points = np.where(best.find_inert_parameters(box)[:, None], active, best.point)
    decade_counts, _ = probe_magnitudes(evaluator, box, probed_points, np.flatnonzero(~is_linear))
    is_scanned = ~is_linear & ~state.is_noise_scale
    if len(is_linear) <= MAX_COMPONENT_DIMENSION:
        components = find_components(evaluator, box, best, is_linear, is_scanned, bases, draws[1], decade_counts, noise)
    else:
        components = ()
    is_amplitude = np.array([any(each.amplitude == index for each in components) for index in range(len(active))])
    return replace(
        state,
        noise=noise,
        is_linear=is_linear,
        components=components,
        decade_counts=np.where(is_amplitude, decade_counts, np.maximum(decade_counts, state.decade_counts)),
        idle_components=(),
        pending_components=tuple(range(len(components))),
        analyzed_log_density=best.log_density,
    )

"""The call budget of a mode search, which grows with every sign that a better optimum may be missing."""

import numpy as np

from mcbayes.inference.common.mode_search.optimization.optima import MIN_LOG_IMPROVEMENT
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.summary import (
    SAME_BASIN_NOISE_GAP,
    summarize_search,
)

# All factors are heuristic multiples of the base budget, chosen on tests/benchmarks/mode_search.py.
BASE_CALLS, CALLS_PER_PARAMETER = 400, 200  # heuristic: a quarter of the calls of an easy fit
PLAIN_FUNCTION_FACTOR = 1.5
UNSEEN_SHARE_RANGE = (0.15, 0.6)  # over which the budget grows from its base
UNSEEN_BUDGET_FACTOR = 3.0
UNCONFIRMED_BUDGET_FACTOR = 6.0
POOR_FIT_BUDGET_FACTOR = 25.0
MISSED_FEATURE_BUDGET_FACTOR = 8.0
SINGLE_BASIN_BUDGET_FACTOR = 1.5
MIN_CONFIRMING_HITS = 3
IMPROVEMENT_BUDGET_FACTOR = 2.0  # times the calls at the last improvement
MAX_BUDGET_FACTOR = 40.0
ROUND_RESERVE_FACTOR = 0.15  # times the growth: about a third of the next round, which would overshoot the budget
MAX_CORRELATION_SCORE = 3.0
# A log-likelihood is usually -chi-squared / 2 plus a term of the order of the number of data, so a value below this
# hints at a poor fit, and counts as one if the first round missed the best optimum. That never changes the diagnostics.
LOW_LOG_LIKELIHOOD = -500.0


def compute_min_call_count(dimension: int) -> int:
    """Return the base budget with residuals and the default effort."""
    return BASE_CALLS + CALLS_PER_PARAMETER * dimension


def compute_base_budget(problem: SearchProblem) -> float:
    """Return the calls that a search spends on a posterior that shows no sign of difficulty."""
    call_count = compute_min_call_count(problem.density.space.dimension)
    return problem.effort * call_count * (1 if problem.residual_count else PLAIN_FUNCTION_FACTOR)


def compute_call_budget(state: GlobalSearchState, problem: SearchProblem, base_budget: float) -> float:
    """Return the calls, apart from those of grids, after which a search with at least one optimum may end."""
    summary = summarize_search(state, problem)
    factors = [1.0, IMPROVEMENT_BUDGET_FACTOR * state.calls_at_improvement / base_budget]
    unseen_factor = float(np.interp(summary.unseen_share, UNSEEN_SHARE_RANGE, (1, UNSEEN_BUDGET_FACTOR)))
    if summary.best_hit_count < MIN_CONFIRMING_HITS:
        factors.append(UNCONFIRMED_BUDGET_FACTOR)
    if summary.has_poor_fit:
        factors.append(POOR_FIT_BUDGET_FACTOR)
    has_inert_member = _has_inert_member(state, summary.basin_count)
    has_alternatives = summary.basin_count > 1 or has_inert_member
    misfit_factor = MISSED_FEATURE_BUDGET_FACTOR if has_alternatives else SINGLE_BASIN_BUDGET_FACTOR
    if state.optima[0].correlation_score > MAX_CORRELATION_SCORE:
        factors.append(misfit_factor)
    if np.isnan(summary.fit_probability):  # a good fit would leave little room for a much better one
        factors.append(unseen_factor)
        if not problem.residual_count and _count_independent_hits(state) < MIN_CONFIRMING_HITS:
            factors.append(UNCONFIRMED_BUDGET_FACTOR * unseen_factor)
        if state.optima[0].log_likelihood < LOW_LOG_LIKELIHOOD:
            factors.append(POOR_FIT_BUDGET_FACTOR if state.calls_at_improvement else misfit_factor)
        if has_inert_member:
            factors.append(MISSED_FEATURE_BUDGET_FACTOR)
    return base_budget * (min(max(factors), MAX_BUDGET_FACTOR) - ROUND_RESERVE_FACTOR * state.growth)


def _count_independent_hits(state: GlobalSearchState) -> int:
    """Count the starts that came close to the best density without deriving from an optimum."""
    min_log_density = state.optima[0].log_density - MIN_LOG_IMPROVEMENT - SAME_BASIN_NOISE_GAP * state.noise
    return sum(each.hit_count - each.scan_hit_count for each in state.optima if each.log_density > min_log_density)


def _has_inert_member(state: GlobalSearchState, basin_count: int) -> bool:
    """Return whether a component is idle, or the data leave one of its members as wide as the prior.

    Without an amplitude, that may be an unused parameter if there is one basin, or a plateau if all are inert.
    """
    is_inert = state.optima[0].find_inert_parameters(state.box)
    is_suspect = basin_count > 1 and not is_inert.all()
    components = [component for component in state.components if component.amplitude is not None or is_suspect]
    return bool(state.idle_components) or any(is_inert[list(component.members)].any() for component in components)

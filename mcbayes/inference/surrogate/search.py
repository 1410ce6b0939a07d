"""A short multistart search, from the parts of the full mode search. It gives up where that one is needed."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from mcbayes.exceptions import EmulationError
from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.log_density import evaluate_density
from mcbayes.inference.common.mode_search.initializers import SymmetryInitializer
from mcbayes.inference.common.mode_search.optimization.optima import find_unexplained_points, select_significant_optima
from mcbayes.inference.common.mode_search.optimization.problem import SearchEvaluator, SearchProblem
from mcbayes.inference.common.mode_search.optimization.rounds import optimize_starts
from mcbayes.inference.common.mode_search.optimization.stages import survey_prior
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.stopping import compute_base_budget
from mcbayes.inference.common.mode_search.optimization.summary import summarize_search
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.noise import build_noise_offsets, estimate_noise

# All heuristic.
# In log-likelihood. A solver's error is amplified far from the mode, and long finite differences stall on a ridge.
NOISE_RANGE = (1e-4, 1e-2)
SCALAR_DRAWS_PER_DIMENSION = 12  # further draws, since values alone show less than residuals do
ROUND_START_COUNT, MAX_ROUND_COUNT = 2, 6
CANDIDATE_FRACTION = 0.25  # of the draws; the best ones can be starts
MIN_HIT_COUNT, MIN_HIT_FRACTION = 2, 1 / 3


class ShortSearch:
    """Optimizes from a few starts at a time, until the best optimum is confirmed.

    Attributes:
        state: After the last complete round; None before the first.
    """

    def __init__(self) -> None:
        self.state: GlobalSearchState | None = None

    @np.errstate(all="ignore")
    def find_optima(self, problem: SearchProblem, rng: np.random.Generator) -> GlobalSearchState:
        """Return the state with a confirmed optimum.

        Args:
            problem: The true posterior. Its `effort` multiplies the starts of each round.
            rng: The source of randomness.

        Raises:
            EmulationError: It was not confirmed, there are several, or the density has no maximum.
            ValueError: The density is zero at the user's start or at every draw.
        """
        state = survey_prior(problem, rng)
        evaluator, survey_call_count = SearchEvaluator(problem), state.call_count
        state = replace(state, noise=_measure_noise(evaluator, state.base_points[0], state.base_points[-1]))
        draws = DensityPoints(state.draws, state.draw_log_density)
        if not problem.residual_count:
            points = problem.draw_prior(rng, SCALAR_DRAWS_PER_DIMENSION * problem.density.space.dimension)
            draws = DensityPoints.concatenate([draws, evaluate_density(problem.density, points).select_finite()])
        is_unused = np.ones(len(draws), bool)
        for round_index in range(MAX_ROUND_COUNT):
            order, start_count = _rank_isolated_points(draws), math.ceil(problem.effort * ROUND_START_COUNT)
            if state.optima:
                unexplained = find_unexplained_points(state.optima, draws.points, draws.log_density, state.box)
                order = np.r_[unexplained[is_unused[unexplained]][:1], order]
                if _is_confirmed(state, problem, round_index):  # so this round only looks for other modes
                    start_count = math.ceil(problem.effort)
            indices = [index for index in dict.fromkeys(order) if is_unused[index]][:start_count]
            is_unused[indices] = False
            starts = [draws.points[indices]]
            if not round_index and problem.start is not None:
                starts.append(state.box.clip_points(problem.start[None]))
            state = optimize_starts(state, evaluator, np.unique(np.vstack(starts), axis=0))
            is_finished = round_index > 0 and _is_confirmed(state, problem, round_index)
            if is_finished:
                state = optimize_starts(state, evaluator, SymmetryInitializer().propose_points(state, evaluator, rng))
            self.state = state = replace(
                state,
                draws=draws.points[is_unused],
                draw_log_density=draws.log_density[is_unused],
                call_count=survey_call_count + evaluator.call_count,
            )
            if not state.optima or state.optima[0].is_singular:
                raise EmulationError("the posterior density has no maximum")
            if sum(optimum.has_converged for optimum in select_significant_optima(state.optima)) > 1:
                raise EmulationError("the posterior has several modes, so a short search may miss others")
            if is_finished:
                return state
            if state.call_count > compute_base_budget(problem):
                break
        raise EmulationError("a few local optimizations did not agree on the modes")

    def export_state(self) -> SearchState | None:
        """Return the state from which the full search continues, with this search as its first round."""
        if self.state is None:
            return None
        state = replace(self.state, noise=np.nan, round_count=1)  # NaN makes it probe the likelihood
        return SearchState(state.box.transform, state.iterates, state, call_count=state.call_count)


def _measure_noise(evaluator: SearchEvaluator, origin: Array, target: Array) -> float:
    """Return the noise of the log-likelihood on the line from `origin` to `target` (d,), within `NOISE_RANGE`."""
    offsets = build_noise_offsets()
    line = evaluator.evaluate_points(origin + offsets.reshape(-1, 1) * (target - origin))
    return float(np.clip(estimate_noise(line.log_likelihood.reshape(offsets.shape)), *NOISE_RANGE))


def _is_confirmed(state: GlobalSearchState, problem: SearchProblem, round_index: int) -> bool:
    """Return whether enough starts reached the best density. A poor fit suggests a better optimum, so it needs more."""
    summary = summarize_search(state, problem)
    if summary.has_poor_fit and round_index < MAX_ROUND_COUNT - 1:
        return False
    return summary.best_hit_count >= max(MIN_HIT_COUNT, MIN_HIT_FRACTION * summary.start_count)


def _rank_isolated_points(draws: DensityPoints) -> Array:
    """Return the indices of the best draws, by decreasing distance to any better one (Preuss 2010), then the others."""
    order = np.argsort(-draws.log_density, kind="stable")
    candidates = order[: math.ceil(CANDIDATE_FRACTION * len(order))]
    ranks = rankdata(draws.points, axis=0)[candidates]
    distances = np.where(np.tri(len(ranks), k=-1, dtype=bool), cdist(ranks, ranks), np.inf).min(axis=1)
    return np.r_[candidates[np.argsort(-distances, kind="stable")], order[len(candidates) :]]

"""The statistics of a mode search, for the stopping rule and the diagnostics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.stats.diagnostics import POOR_FIT_PROBABILITY, compute_fit_probability

SAME_BASIN_GAP = 0.1  # in log-density; symmetric copies and plateaus count as one basin
SAME_BASIN_NOISE_GAP = 20.0  # in standard deviations of the noise, which stalls optimizations early
SAME_BASIN_RELATIVE_GAP = 0.02  # of the deficit, because optimizations far below the best end early


@dataclass(frozen=True)
class SearchSummary:
    """What a search can say about its own completeness.

    Attributes:
        start_count: Local optimizations.
        basin_count: Their distinct final log-densities.
        best_hit_count: The starts that reached the best log-density.
        unseen_share: The Good-Turing probability that another start ends in a new basin.
        chi_squared: At the best optimum; NaN unless the errors are known.
        degrees_of_freedom: Residuals minus parameters.
        fit_probability: Of a larger chi-squared; NaN unless the errors are known.
        unresolved_indices: Parameters along which the likelihood has more cycles than the search resolved.
        is_exhaustive: Whether the posterior can have only one optimum, or a grid has resolved all its aliases.
    """

    start_count: int
    basin_count: int
    best_hit_count: int
    unseen_share: float
    chi_squared: float
    degrees_of_freedom: int
    fit_probability: float
    unresolved_indices: tuple[int, ...]
    is_exhaustive: bool

    @property
    def has_poor_fit(self) -> bool:
        """Whether the best optimum is incompatible with the stated errors."""
        return self.fit_probability < POOR_FIT_PROBABILITY

    @property
    def has_covered_prior(self) -> bool:
        """False if an oscillation is unresolved, or if only one start reached the best optimum."""
        return self.is_exhaustive or (not self.unresolved_indices and self.best_hit_count > 1)

    def describe_unresolved_parameters(self, parameter_names: Sequence[str]) -> str:
        """Return the convergence problem for `unresolved_indices`, with its remedy."""
        names = ", ".join(parameter_names[index] for index in self.unresolved_indices)
        return (
            f"The likelihood oscillates along {names} more often than the mode search resolved, so a better mode may "
            f"be missing. Narrow the prior of {names}, or pass search=4 or more for a finer grid. If a phase is "
            "defined far from the data, as with Julian dates, subtract an epoch within the data from the times."
        )


def summarize_search(state: GlobalSearchState, problem: SearchProblem) -> SearchSummary:
    """Summarize a search that has at least one optimum."""
    hit_counts = count_basin_hits(state.optima, state.noise)
    has_known_errors = (
        problem.residual_count and problem.density.residuals and problem.density.residuals.has_known_errors
    )
    chi_squared = state.optima[0].chi_squared if has_known_errors else np.nan
    degrees_of_freedom = problem.residual_count - len(state.is_linear)
    latest_grids = {grid.index: grid for grid in state.grids}
    unresolved_indices = tuple(grid.index for grid in latest_grids.values() if not grid.is_resolved)
    return SearchSummary(
        start_count=sum(hit_counts),
        basin_count=len(hit_counts),
        best_hit_count=hit_counts[0],
        unseen_share=0.0 if state.is_concave else estimate_unseen_share(hit_counts),
        chi_squared=chi_squared,
        is_exhaustive=state.is_concave or (bool(latest_grids) and not unresolved_indices),
        degrees_of_freedom=degrees_of_freedom,
        fit_probability=compute_fit_probability(chi_squared, degrees_of_freedom),
        unresolved_indices=unresolved_indices,
    )


def count_basin_hits(optima: Sequence[LocalOptimum], noise: float) -> list[int]:
    """Group `optima`, sorted by decreasing log-density, into basins of equal log-density; return the hits of each."""
    hit_counts: list[int] = []
    level = np.inf
    for optimum in optima:
        deficit = optima[0].log_density - optimum.log_density
        tolerance = SAME_BASIN_GAP + SAME_BASIN_NOISE_GAP * noise + SAME_BASIN_RELATIVE_GAP * deficit
        if not hit_counts or level - optimum.log_density > tolerance:
            hit_counts.append(0)
            level = optimum.log_density
        hit_counts[-1] += optimum.hit_count
    return hit_counts


def estimate_unseen_share(hit_counts: Sequence[int]) -> float:
    """Return the probability that another start ends in a new basin: the share of singletons (Good 1953)."""
    return hit_counts.count(1) / sum(hit_counts) if sum(hit_counts) else 1.0

"""The state of a mode search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.common.mode_search.label_switching import group_permuted_modes
from mcbayes.inference.common.mode_search.laplace import LaplaceMode
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.summary import SearchSummary
from mcbayes.numerics.transforms import ElementwiseTransform


@dataclass(frozen=True)
class SearchState:
    """A mode search between two stages.

    Attributes:
        unconstraining_transform: To coordinates without units or bounds.
        iterates: Optimizer iterates of high density, which lie along ridges.
        optimization: The global optimization; None if the search was restored from a format 1 checkpoint.
        modes: In decreasing order of mass. They are updated whenever the global optimization ends.
        summary: The statistics of the global optimization when it last ended; None if it has not.
        start_count: The number of local optimizations.
        call_count: The likelihood calls of all stages.
        min_budget_factor: The global optimization continues at least to this multiple of its base budget.
        is_finished: Whether there is no further stage.
        resumed_log_density: The log-density at which `resume_from_best_point` last found no better mode.
    """

    unconstraining_transform: ElementwiseTransform
    iterates: DensityPoints
    optimization: GlobalSearchState | None = None
    modes: tuple[LaplaceMode, ...] = ()
    summary: SearchSummary | None = None
    start_count: int = 0
    call_count: int = 0
    min_budget_factor: float = 0.0
    is_finished: bool = False
    resumed_log_density: float = -np.inf

    @cached_property
    def mode_groups(self) -> list[list[LaplaceMode]]:
        """The modes, grouped with those that are permutations of them."""
        return group_permuted_modes(self.modes)


def get_mode_points(modes: Sequence[LaplaceMode], dimension: int) -> DensityPoints:
    """Return the location and log-density of each mode."""
    locations = np.reshape([mode.location for mode in modes], (-1, dimension))
    return DensityPoints(locations, np.array([mode.log_density for mode in modes], float))

"""What the mode search knows about a posterior, and the one object through which it evaluates it."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.bfgs import run_batched_tasks
from mcbayes.numerics.transforms import LINEAR, ElementwiseTransform, fit_unconstraining_transform

if TYPE_CHECKING:
    from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState

MAX_RESIDUAL_COUNT = 10_000  # with more, a batch of residuals takes over 100 MB
MAX_RESIDUAL_DIMENSION = 100  # a Gauss-Newton step takes d^3 operations for each damping
RANGE_DRAW_COUNT = 2000
RANGE_TAIL_PROBABILITY = 0.02  # cut from each unbounded side of the prior
BOUND_MARGIN = 1e-14  # relative; the prior's support is an open box
ZERO_BOUND_MARGIN = 1e-40  # relative to the range, at a bound of exactly 0


class Initializer(Protocol):
    """A source of starts for local optimizations, beside the draws and scans of the search itself."""

    def propose_points(self, state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator) -> Array:
        """Return starts, shape (n, d). Called while `state.optima` is empty, and after each new best optimum."""
        ...


@dataclass(frozen=True)
class SearchProblem:
    """A posterior density in the user's coordinates.

    Attributes:
        density: The posterior.
        draw_prior: Maps a generator and a count to points (n, d) from the prior or its reference distribution.
        start: A point from the user, shape (d,), at which the density must not be zero.
        initializers: Further sources of starts.
        effort: Multiplies the length of the search.
    """

    density: PosteriorDensity
    draw_prior: Callable[[np.random.Generator, int], Array]
    start: Array | None = None
    initializers: tuple[Initializer, ...] = ()
    effort: float = 1

    @property
    def residual_count(self) -> int:
        """The number of residuals that the search uses; 0 if it treats the likelihood as a plain function."""
        residuals = self.density.residuals
        if residuals is None or self.density.space.dimension > MAX_RESIDUAL_DIMENSION:
            return 0
        return residuals.count if residuals.count <= MAX_RESIDUAL_COUNT else 0


@dataclass(frozen=True)
class SearchBox:
    """Limits of the parameters; every array has shape (d,).

    Attributes:
        lower: Smallest value that an optimizer may take; -inf for a periodic parameter.
        upper: Largest such value.
        low: Finite lower end of the range to scan: the bound, or a quantile of the prior.
        high: Finite upper end of that range.
        periodic: Mask of periodic parameters.
        integer: Mask of integer parameters.
        transform: To coordinates without units or bounds.
    """

    lower: Array
    upper: Array
    low: Array
    high: Array
    periodic: Array
    integer: Array
    transform: ElementwiseTransform

    @property
    def spans(self) -> Array:
        """The widths of the ranges to scan."""
        return self.high - self.low

    def compare_ranges(self) -> Array:
        """Return whether each pair of parameters has the same range, shape (d, d)."""
        return (self.low == self.low[:, None]) & (self.high == self.high[:, None])

    def clip_points(self, points: Array) -> Array:
        """Return the nearest points that an optimizer may take."""
        return np.clip(points, self.lower, self.upper)

    def compute_log_distances(self, point: Array) -> Array:
        """Return the log of each distance from the range to scan, in units of that range; 0 within it. Shape (d,)."""
        return np.log1p(np.abs(point - np.clip(point, self.low, self.high)) / self.spans)

    def compute_offsets(self, points: Array, origin: Array) -> Array:
        """Return `points - origin`, by the shorter way in periodic parameters."""
        offsets = points - origin
        return np.where(self.periodic, offsets - self.spans * np.rint(offsets / self.spans), offsets)


@dataclass(frozen=True)
class SearchEvaluations:
    """Evaluated points. Indexing selects among them; an integer index drops the first axis."""

    points: Array  # (n, d)
    log_density: Array  # (n,); -inf where the prior excludes the point or the likelihood is NaN
    log_likelihood: Array  # (n,)
    residuals: Array  # (n, m); NaN where log_density is -inf

    def __getitem__(self, index: Any) -> SearchEvaluations:
        return SearchEvaluations(
            self.points[index], self.log_density[index], self.log_likelihood[index], self.residuals[index]
        )


type SearchTask[T] = Generator[Array, SearchEvaluations, T]


class SearchEvaluator:
    """Evaluates batches for one stage of the search, and counts the likelihood calls."""

    def __init__(self, problem: SearchProblem) -> None:
        self.problem = problem
        self.residual_count = problem.residual_count
        self._initial_call_count = problem.density.call_count

    @property
    def call_count(self) -> int:
        """The likelihood calls since this object was created."""
        return self.problem.density.call_count - self._initial_call_count

    def evaluate_points(self, points: Array) -> SearchEvaluations:
        """Evaluate points (n, d). Those that the prior excludes cost no call."""
        density = self.problem.density
        points = density.space.wrap_points(points)
        if self.residual_count:
            evaluations, residuals = density.evaluate_with_residuals(points)
        else:
            evaluations, residuals = density.evaluate_points(points), np.empty((len(points), 0))
        is_finite = np.isfinite(evaluations.log_density)
        residuals[~is_finite] = np.nan
        log_density = np.where(is_finite, evaluations.log_density, -np.inf)
        return SearchEvaluations(
            points, log_density, np.where(is_finite, evaluations.log_likelihood, -np.inf), residuals
        )

    def run_tasks[T](self, tasks: Iterable[SearchTask[T]]) -> list[T]:
        """Run tasks concurrently, so that they share batches; return their results in order."""
        return run_batched_tasks(tasks, self.evaluate_points)

    def run_task[T](self, task: SearchTask[T]) -> T:
        """Run one task and return its result."""
        return self.run_tasks([task])[0]


def build_search_box(problem: SearchProblem, rng: np.random.Generator) -> SearchBox:
    """Combine the bounds with quantiles of the prior; makes no likelihood call."""
    space, draws = problem.density.space, problem.draw_prior(rng, RANGE_DRAW_COUNT)
    draws = draws[~np.isnan(draws).any(axis=1)]
    quantiles = np.quantile(draws, [RANGE_TAIL_PROBABILITY, 1 - RANGE_TAIL_PROBABILITY], axis=0).T
    is_bounded = np.isfinite(space.bounds)
    ends = np.where(is_bounded, space.bounds, quantiles)
    margins = np.where(ends == 0, ZERO_BOUND_MARGIN * np.diff(ends), BOUND_MARGIN * np.abs(ends))
    ends = ends + margins * [1, -1]
    limits = np.where(is_bounded & ~space.periodic[:, None], ends, [-np.inf, np.inf])
    transform = fit_unconstraining_transform(draws, space.bounds, space.improper)
    extension = np.where(space.periodic, np.inf, 0)  # an optimizer may cross the end of a period
    kind = np.where(space.periodic, LINEAR, transform.kind)
    transform = replace(transform, kind=kind, low=transform.low - extension, high=transform.high + extension)
    return SearchBox(limits[:, 0], limits[:, 1], ends[:, 0], ends[:, 1], space.periodic, space.integer, transform)

"""Implementations of `Initializer`: starts from prior knowledge, and symmetric images of the best optimum."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcbayes.inference.common.mode_search.optimization.optima import find_heaviest_alias
from mcbayes.inference.common.mode_search.optimization.problem import SearchEvaluator
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation

# All heuristic.
MAX_COMPONENT_SPACING, MAX_COMPONENT_SIZE, MAX_PAIR_COUNT = 8, 5, 2000
MIN_SQUARED_DISTANCE, MIN_SQUARED_DISTANCE_PER_DIMENSION = 25, 4
BASE_CANDIDATE_COUNT, CANDIDATES_PER_DIMENSION = 60, 10
SYMMETRY_START_COUNT = 4
MAX_CLIPPED_WIDTHS = 3.0
MAX_IMAGE_LOG_DENSITY_DECREASE, MAX_ALIAS_LOG_DENSITY_DECREASE = 10, 2


@dataclass(frozen=True)
class PointInitializer:
    """Starts from the given `points`, shape (n, d), before the first round: a user's start, or earlier modes."""

    points: Array

    def propose_points(self, state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator) -> Array:
        return self.points[:0] if state.round_count else state.box.clip_points(self.points)


class SymmetryInitializer:
    """Changes signs in the best optimum, or exchanges two blocks of parameters."""

    def propose_points(self, state: GlobalSearchState, evaluator: SearchEvaluator, rng: np.random.Generator) -> Array:
        if not state.optima:
            return state.base_points[:0]
        # Among aliases of about equal density, the highest one may have almost no mass.
        best = state.optima[find_heaviest_alias(state.optima, MAX_ALIAS_LOG_DENSITY_DECREASE)]
        dimension = len(state.is_linear)
        images = _build_images(best.point, rng)
        clipped = state.box.clip_points(images)  # a mode just beyond a bound still has mass within it
        images = np.where(np.abs(clipped - images) < MAX_CLIPPED_WIDTHS * best.widths, clipped, images)
        offsets = state.box.compute_offsets(images, best.point)
        min_squared_distance = MIN_SQUARED_DISTANCE + MIN_SQUARED_DISTANCE_PER_DIMENSION * dimension
        is_distant = best.compute_squared_distance(offsets) > min_squared_distance
        images = rng.permutation(images[is_distant & np.isfinite(evaluator.problem.density.evaluate_prior(images))])
        candidates = evaluator.evaluate_points(images[: BASE_CANDIDATE_COUNT + CANDIDATES_PER_DIMENSION * dimension])
        candidates = candidates[np.argsort(-candidates.log_density, kind="stable")[:SYMMETRY_START_COUNT]]
        return candidates.points[candidates.log_density > best.log_density - MAX_IMAGE_LOG_DENSITY_DECREASE]


def _iterate_component_pairs(dimension: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Yield the indices of two possible model components, each evenly spaced in the declared order."""
    grid = np.indices((dimension, min(dimension, MAX_COMPONENT_SPACING), MAX_COMPONENT_SIZE)).reshape(3, -1)
    second, spacing, size = grid[0], grid[1] + 1, grid[2] + 1
    blocks = []
    for first in range(dimension):
        poll_cancellation()
        is_disjoint = np.where(spacing == 1, second - first >= size, (second - first < spacing) & (size > 1))
        is_valid = (first < second) & is_disjoint & (second + spacing * (size - 1) < dimension)
        blocks.append(np.column_stack([np.full(len(second), first), second, spacing, size])[is_valid])
    pairs = np.vstack(blocks)
    for first, second, spacing, size in pairs[rng.permutation(len(pairs))[:MAX_PAIR_COUNT]]:
        yield first + spacing * np.arange(size), second + spacing * np.arange(size)


def _build_images(location: Array, rng: np.random.Generator) -> Array:
    """Return `location` with one or two adjacent signs changed, or with two components exchanged."""
    images = []
    indices = np.arange(len(location))
    for first in indices:
        images += [np.where((indices - first) // size == 0, -location, location) for size in (1, 2)]
    for first_component, second_component in _iterate_component_pairs(len(location), rng):
        image = location.copy()
        image[first_component], image[second_component] = location[second_component], location[first_component]
        images.append(image)
    return np.array(images)

"""Deterministic choices of the points at which a stored fit is compared with a model."""

import numpy as np

from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array

MAX_CANDIDATE_COUNT = 4096  # heuristic: bounds the cost of selecting points
MAX_COLUMN_COUNT = 200  # heuristic: bounds the cost of whitening, which is quadratic in it
SURROUNDING_POINT_COUNT = 512  # finds a region that holds 1% of the sample with probability 0.99
SURROUNDING_STEP_SIZES = (0.0, 0.5, 1.0, 2.0)  # heuristic: multiples of the difference between two points
RANK_TOLERANCE = 1e-12  # a smaller relative singular value is rounding error


def draw_surrounding_points(model: Model, points: Array) -> Array:
    """Return a fixed sample, shape (m, d), that covers `points` (n, d) and extends beyond them."""
    rng = np.random.default_rng(0)
    origins, heads, tails = points[rng.integers(len(points), size=(3, SURROUNDING_POINT_COUNT))]
    step_sizes = np.resize(SURROUNDING_STEP_SIZES, (SURROUNDING_POINT_COUNT, 1))
    sample = origins + step_sizes * (heads - tails)
    return np.where([variable.integer for variable in model.free], np.rint(sample), sample)


def select_even_indices(row_count: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices below `row_count`."""
    return np.linspace(0, row_count - 1, min(row_count, max_count)).astype(int)


def select_extreme_indices(points: Array, max_count: int) -> Array:
    """Return the indices of up to `max_count` distinct rows of `points` (n, d), by farthest-point sampling.

    A change to part of a posterior usually affects its edge. Distances are whitened, so that includes the edges across
    a narrow ridge.
    """
    candidates = select_even_indices(len(points), MAX_CANDIDATE_COUNT)
    offsets = points[np.ix_(candidates, select_even_indices(points.shape[1], MAX_COLUMN_COUNT))]
    offsets = offsets - offsets.mean(axis=0)
    scales = np.abs(offsets).max(axis=0)
    directions, singular_values, _ = np.linalg.svd(offsets / np.where(scales > 0, scales, 1), full_matrices=False)
    whitened = directions[:, singular_values > RANK_TOLERANCE * singular_values[0]]
    whitened = np.asfortranarray(whitened)  # reductions over a short last axis are faster in this order
    distances = np.square(whitened).sum(axis=1)
    selected = [distances.argmax()]
    while len(selected) < max_count:
        distances = np.minimum(distances, np.square(whitened - whitened[selected[-1]]).sum(axis=1))
        if not distances.any():
            break
        selected.append(distances.argmax())
    return candidates[selected]

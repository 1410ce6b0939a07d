"""Scans along a straight, flat ridge, as when one line of a doublet fits the data and the other lies outside them."""

import numpy as np

from mcbayes.inference.common.mode_search.optimization.magnitudes import draw_multiscale_points
from mcbayes.inference.common.mode_search.optimization.optima import MIN_LOG_IMPROVEMENT
from mcbayes.inference.common.mode_search.optimization.problem import SearchProblem, SearchTask
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.numerics.arrays import Array

# All heuristic.
MAX_TESTED_OPTIMUM_COUNT, MAX_RIDGE_COUNT = 12, 2
MAX_RIDGE_EIGENVALUE = 1e-3  # the ridge is 30 conditional standard deviations long
MIN_RIDGE_LOADING = 0.3  # of a parameter in the unit eigenvector
SPACING_WIDTHS, POINT_COUNT_RANGE = 10.0, (10, 600)  # the spacing is in conditional standard deviations


def scan_ridges(state: GlobalSearchState, problem: SearchProblem, rng: np.random.Generator) -> SearchTask[Array]:
    """Return the highest point along the ridge of each of a few optima, if it exceeds that optimum; shape (n, d)."""
    box, lines = state.box, []
    for optimum in state.optima[:MAX_TESTED_OPTIMUM_COUNT]:
        eigenvalues, eigenvectors = np.linalg.eigh(optimum.scaled_precision)
        is_moved = np.abs(eigenvectors[:, 0]) > MIN_RIDGE_LOADING
        if eigenvalues[0] > MAX_RIDGE_EIGENVALUE or is_moved.sum() < 2 or state.is_linear[is_moved].any():
            continue
        direction = is_moved * eigenvectors[:, 0] * optimum.widths
        index = np.argmax(np.abs(direction) / box.spans)  # the parameter that leaves its range first
        point_count = int(np.clip(box.spans[index] / optimum.widths[index] / SPACING_WIDTHS, *POINT_COUNT_RANGE))
        values = draw_multiscale_points(problem, box, state.decade_counts, point_count, rng)[:, index]
        lines.append((optimum, optimum.point + np.outer(values - optimum.point[index], direction / direction[index])))
    starts = [state.base_points[:0]]
    for optimum, points in lines[:MAX_RIDGE_COUNT]:
        gains = (yield points).log_density - optimum.log_density
        starts.append(points[[gains.argmax()]] if gains.max() > MIN_LOG_IMPROVEMENT else points[:0])
    return np.vstack(starts)

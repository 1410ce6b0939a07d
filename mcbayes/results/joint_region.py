"""Highest posterior density (HPD) regions in several dimensions, from a nearest-neighbor density estimate."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import dequantize_bounds
from mcbayes.results.marginal import Marginal
from mcbayes.stats.marginals.antimodes import find_antimodes, generate_golden_sequence, thin_draws
from mcbayes.stats.region import check_probability

# The tuning values are heuristic.
MIN_DRAWS_PER_DIMENSION = 20
MAX_TREE_DRAWS = 10_000
QUERY_CHUNK_SIZE = 10_000
NEIGHBOR_FACTOR = 1.5  # times the square root of the draw count: the rank of the farthest neighbor
NEAREST_NEIGHBOR_DIVISOR = 4  # nearer neighbors are skipped, so that a draw and its repeats do not raise its density
NEIGHBOR_RANK_COUNT = 12
MAX_REFLECTED_COLUMNS = 3  # each can triple the number of points
EDGE_LEVELS = (0.01, 0.99)
MAX_EDGE_GAP = 0.05  # a bound this close to those quantiles, relative to their distance, is reflected
TRIMMED_FRACTION = 0.05  # of the draws, in the within-mode covariance
MIN_EIGENVALUE = 1e-14  # of the correlation matrix; near its rounding error


class JointRegion:
    """The smallest region of several quantities that holds a given probability. It can be curved or disconnected.

    Args:
        draws: Shape (n, d).
        variables: The description of each column.
        prob: The probability of the region.

    Attributes:
        names: The quantities, in the column order of `contains`.
        mass: The fraction of the draws inside.

    Raises:
        ValueError: If there are too few draws, or a quantity is constant.
    """

    def __init__(self, draws: Array, variables: Sequence[Variable], prob: float) -> None:
        check_probability(prob)
        self.names = tuple(variable.name for variable in variables)
        min_draw_count = MIN_DRAWS_PER_DIMENSION * len(variables)
        if len(draws) < min_draw_count:
            raise ValueError(f"A region of {', '.join(self.names)} needs {min_draw_count} draws, not {len(draws)}.")
        self._marginals = list(map(Marginal.from_variable, draws.T, variables, strict=True))
        unbounded = (-np.inf, np.inf)
        self._lows, self._highs = np.transpose(
            [marginal.variable.bounds if marginal.branch_cut is None else unbounded for marginal in self._marginals]
        )
        self._is_integer = np.array([marginal.discrete for marginal in self._marginals]) & np.all(
            draws % 1 == 0, axis=0
        )
        if (constant_columns := np.flatnonzero(np.ptp(draws, axis=0) == 0)).size:
            raise ValueError(f"{self.names[constant_columns[0]]} is constant, so it has no region. Omit it from names.")

        points = self._unwrap_points(thin_draws(draws, MAX_TREE_DRAWS))
        offsets = generate_golden_sequence(points.size).reshape(points.shape[::-1]).T - 0.5
        dequantized = points + self._is_integer * offsets
        self._center, self._scale = np.median(dequantized, axis=0), np.ptp(dequantized, axis=0)
        self._whitening_matrix = _fit_whitening_matrix((dequantized - self._center) / self._scale)
        self._tree = KDTree(self._whiten_points(self._add_boundary_images(dequantized)))
        max_rank = math.ceil(NEIGHBOR_FACTOR * math.sqrt(len(points)))
        ranks = np.linspace(max_rank / NEAREST_NEIGHBOR_DIVISOR, max_rank, NEIGHBOR_RANK_COUNT)
        self._neighbor_ranks = np.unique(ranks.astype(int) + 1)
        distances = self._compute_neighbor_distances(points)
        self._max_distance = np.quantile(distances, prob, method="inverted_cdf")
        self.mass = float(np.mean(distances <= self._max_distance))

    def contains(self, points: Any) -> Any:
        """Test whether points lie in the region.

        Args:
            points: Shape (..., d) in the order of `names`, or a mapping from each name to broadcastable values.

        Returns:
            Booleans of shape (...).

        Raises:
            ValueError: If a quantity is missing.
        """
        names = ", ".join(self.names)
        if hasattr(points, "keys"):
            if missing := [name for name in self.names if name not in points]:
                raise ValueError(f"points lacks {missing[0]!r}; give a value for each of {names}.")
            points = np.stack(np.broadcast_arrays(*(points[name] for name in self.names)), axis=-1)
        points = np.asarray(points, dtype=float)
        if len(self.names) == 1 and points.shape[-1:] != (1,):
            points = points[..., None]
        if points.shape[-1:] != (len(self.names),):
            raise ValueError(f"points must have a column for each of {names}, not shape {points.shape}.")
        rows = points.reshape(-1, len(self.names))
        is_in_bounds = np.isfinite(rows) & (rows >= self._lows) & (rows <= self._highs)
        is_inside = np.all(is_in_bounds & (~self._is_integer | (rows == np.round(rows))), axis=1)
        is_inside[is_inside] = (
            self._compute_neighbor_distances(self._unwrap_points(rows[is_inside])) <= self._max_distance
        )
        return is_inside.reshape(points.shape[:-1])[()]

    def __contains__(self, point: ArrayLike | Mapping[str, ArrayLike]) -> bool:
        return bool(self.contains(point))

    def __repr__(self) -> str:
        return f"<Joint HPD region of {', '.join(self.names)}, holding {self.mass:.1%}>"

    def _unwrap_points(self, points: Array) -> Array:
        return np.column_stack(list(map(Marginal.unwrap, self._marginals, points.T, strict=True)))

    def _whiten_points(self, points: Array) -> Array:
        return (points - self._center) / self._scale @ self._whitening_matrix

    def _compute_neighbor_distances(self, points: Array) -> Array:
        """Return each point's mean distance to the selected neighbors, which decreases with the density."""
        chunks = np.array_split(self._whiten_points(points), len(points) // QUERY_CHUNK_SIZE + 1)
        return np.concatenate([self._tree.query(chunk, self._neighbor_ranks)[0].mean(axis=1) for chunk in chunks])

    def _add_boundary_images(self, points: Array) -> Array:
        """Append reflections at each nearby bound, and translations at a branch cut, to remove the boundary bias."""
        bounds = np.array([marginal.variable.bounds for marginal in self._marginals])
        bounds = dequantize_bounds(bounds, self._is_integer)
        images, reflected_count = points, 0
        for column, marginal in enumerate(self._marginals):
            low, high = bounds[column]
            period = high - low
            if marginal.branch_cut is not None:
                low, high = marginal.branch_cut, marginal.branch_cut + period
            first, last = np.quantile(points[:, column], EDGE_LEVELS)
            copies = []
            for edge, gap, direction in ((low, first - low, -1), (high, high - last, 1)):
                if gap < MAX_EDGE_GAP * (last - first) and reflected_count < MAX_REFLECTED_COLUMNS:
                    copy = images.copy()
                    if marginal.branch_cut is None:
                        copy[:, column] = 2 * edge - copy[:, column]
                    else:
                        copy[:, column] += direction * period
                    copies.append(copy)
            images = np.concatenate([images, *copies])
            reflected_count += bool(copies)
        return images


def label_modes(values: Array) -> Array:
    """Return the index of the mode of each of one quantity's draws, shape (n,)."""
    antimodes, _ = find_antimodes(values)
    return np.searchsorted(antimodes, values)


def compute_within_mode_covariance(points: Array, mode_labels: Sequence[Array]) -> Array:
    """Return the trimmed covariance within a mode, pooled over the modes.

    Args:
        points: Shape (n, d).
        mode_labels: The result of `label_modes` for each column.

    Returns:
        Shape (d, d).
    """
    joint_labels = np.zeros(len(points), dtype=int)
    for labels in mode_labels:
        joint_labels = np.unique(joint_labels * (labels.max() + 1) + labels, return_inverse=True)[1]
    residuals = points.copy()
    for label in range(joint_labels.max() + 1):
        residuals[joint_labels == label] -= np.median(points[joint_labels == label], axis=0)
    limits = np.quantile(np.abs(residuals), 1 - TRIMMED_FRACTION / points.shape[1], axis=0)
    trimmed = residuals[np.all(np.abs(residuals) <= limits, axis=1)]
    return trimmed.T @ trimmed / len(trimmed)


def _fit_whitening_matrix(points: Array) -> Array:
    covariance = compute_within_mode_covariance(points, [label_modes(column) for column in points.T])
    sds = np.sqrt(np.diag(covariance))
    sds[sds == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(sds, sds))
    return eigenvectors / np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE)) / sds[:, None]

"""The slow directions of crossed levels, such as a constant that moves from the row effects to the column effects.

Updates of one element at a time cannot follow them. They show as principal components of the upper levels' residuals
with a variance far above 1, so their scores are proposed with the global parameters, and the lower levels respond.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcbayes.inference.blocked.candidates import TermState
from mcbayes.inference.blocked.standardization import Standardizer
from mcbayes.numerics.arrays import Array

# All heuristic.
MAX_AXIS_COUNT = 24
MAX_DRAW_COUNT = 1000
MIN_VARIANCE_RATIO = 2.0  # to the largest variance that sampling noise gives (Marchenko & Pastur 1967)


@dataclass(frozen=True)
class CollectiveAxes:
    """Orthonormal directions in the joined residuals of the levels `level_indices`, by level: shape (k, groups)."""

    level_indices: tuple[int, ...] = ()
    axes: tuple[Array, ...] = ()

    @classmethod
    def fit(cls, standardizer: Standardizer, points: Array) -> Self:
        """Find at least one direction if the levels are crossed. `points`, shape (n, d), are in random order."""
        level_indices = tuple(sorted({upper for upper, _ in standardizer.hierarchy.crossed_pairs}))
        if not level_indices:
            return cls()
        state = TermState(points[:MAX_DRAW_COUNT], [])
        parts = [state.compute_residuals(standardizer, index) for index in level_indices]
        residuals = np.nan_to_num(np.hstack(parts), posinf=0, neginf=0)
        _, singular_values, axes = np.linalg.svd(residuals - residuals.mean(axis=0), full_matrices=False)
        count = np.sum(singular_values**2 > MIN_VARIANCE_RATIO * np.sqrt(residuals.shape).sum() ** 2)
        boundaries = np.cumsum([part.shape[1] for part in parts])[:-1]
        blocks = np.split(axes[: np.clip(count, 1, MAX_AXIS_COUNT)], boundaries, axis=1)
        return cls(level_indices, tuple(block.copy() for block in blocks))

    def compute_scores(self, standardizer: Standardizer, state: TermState) -> Array:
        """Return each walker's coordinates along the axes, shape (n, k)."""
        pairs = zip(self.level_indices, self.axes, strict=True)
        parts = [state.compute_residuals(standardizer, index) @ axes.T for index, axes in pairs]
        return np.sum(parts, axis=0) if parts else np.empty((len(state.points), 0))

    def shift_residuals(self, index: int, residuals: Array, score_changes: Array) -> Array:
        """Return the `residuals` of level `index` after its part of `score_changes`, shape (n, k)."""
        if index not in self.level_indices:
            return residuals
        return np.asarray(residuals + score_changes @ self.axes[self.level_indices.index(index)])

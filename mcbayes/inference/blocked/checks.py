"""Checks of the detected structure, and of regions where the log-likelihood is NaN."""

from collections.abc import Iterable

import numpy as np

from mcbayes.inference.blocked.candidates import Candidate, TermState
from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.kernel import NanPair
from mcbayes.inference.blocked.standardization import Standardizer
from mcbayes.inference.common.nan_boundary import check_nan_boundary
from mcbayes.numerics.arrays import Array

# All heuristic.
VERIFIED_WALKER_COUNT = 4
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-6, 1e-11  # rounding error of a log-density
NAN_LOG_DENSITY_MARGIN = 4.0  # a boundary this far below a draw's density has under 1% of its group's mass beyond it


def verify_structure(standardizer: Standardizer, points: Array, rng: np.random.Generator) -> bool:
    """Move a random half of each level's groups, and compare the tracked terms with the full prior and likelihood."""
    density = standardizer.density
    points = points[rng.permutation(len(points))[:VERIFIED_WALKER_COUNT]]
    state = TermState(points, density.compute_terms(points))
    for index, level in list(enumerate(standardizer.hierarchy.levels))[1:]:
        values = np.roll(points[:, level.columns], 1, axis=0)
        candidate = Candidate(standardizer, state, index, values, np.zeros(values.shape), "fitted")
        moved = candidate.accept_groups(np.isfinite(candidate.log_ratio) & (rng.random(values.shape) < 0.5))
        tracked = density.sum_terms(moved.points, moved.terms).log_density
        expected = density.evaluate_unrecorded(moved.points).log_density
        is_equal = np.isclose(tracked, expected, rtol=RELATIVE_TOLERANCE, atol=ABSOLUTE_TOLERANCE)
        if not is_equal[np.isfinite(tracked)].all():
            return False
    return True


def check_nan_pairs(pairs: Iterable[NanPair], density: FactorizedDensity) -> None:
    """Raise ValueError if the log-likelihood is NaN in a region that has posterior mass."""

    def compute_log_density(points: Array) -> Array:
        return density.evaluate_unrecorded(points).log_density

    for pair in pairs:
        threshold = compute_log_density(pair.point[None]) - NAN_LOG_DENSITY_MARGIN
        check_nan_boundary(
            pair.nan_point[None], pair.point[None], threshold, compute_log_density, density.space.format_point
        )

"""Orders of magnitude of parameters with improper priors, which carry no scale of their own.

The search first assumes unit scale. If its result contradicts that, a scan over decades supplies the scales.
"""

import numpy as np

from mcbayes.distributions.diffuse_prior import DiffusePrior
from mcbayes.inference.common.log_density import LogDensity, PosteriorDensity
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.numerics.arrays import Array

SCAN_DISTANCES = 10.0 ** np.arange(-40, 41, 2)  # covers 1e-30 to 1e30 with a margin
REFINEMENT_FACTORS = 10.0 ** np.array([-1.5, -1, -0.5, 0, 0.5, 1, 1.5])  # fills the gaps of the scan
MAX_SWEEP_COUNT = 4  # heuristic
MAX_DEFAULT_DECADES = 2.0  # nearer to the default scale than this, a restart gains nothing
MAX_TRUSTED_DECADES = 6.0  # heuristic: optimizers converge reliably within this range of their initial scale


@np.errstate(all="ignore")
def is_scale_suspect(search: SearchState, space: ParameterSpace) -> bool:
    """Return whether the best mode is not smooth, or the best optimum is many decades from the assumed scale."""
    if search.modes and not search.modes[0].is_smooth:
        return True
    if search.optimization is None or not search.optimization.optima:
        return False
    best, indices = search.optimization.optima[0], np.flatnonzero(space.improper)
    origins = np.array([DiffusePrior.from_bounds(*space.bounds[index]).center for index in indices])
    extents = np.abs(best.point[indices] - origins) + best.widths[indices]
    decades = np.abs(np.log10(extents / search.unconstraining_transform.scale[indices]))
    return not np.all(decades < MAX_TRUSTED_DECADES)


@np.errstate(all="ignore")
def estimate_scale_hint(density: PosteriorDensity) -> Array:
    """Maximize the posterior mass per decade along each improper coordinate in turn.

    The scan starts at the origin, where no parameter is too large: one that is would dominate the log-density, and
    round away its dependence on the others.

    Returns:
        A value of the posterior's order of magnitude for each parameter, shape (d,). It is NaN where the default scale
        serves, and where the mass per decade has no maximum.
    """
    space = density.space
    is_scanned = space.improper & ~space.integer & np.isinf(space.bounds).any(axis=1)
    defaults = {int(index): DiffusePrior.from_bounds(*space.bounds[index]) for index in np.flatnonzero(is_scanned)}
    point, scale_hint = density.history.best.points[0].copy(), np.full(space.dimension, np.nan)
    for index, default in defaults.items():
        point[index] = default.center + (default.side or 1) * max(SCAN_DISTANCES[0], np.spacing(abs(default.center)))
    for _ in range(MAX_SWEEP_COUNT):
        previous_point = point.copy()
        for index, default in defaults.items():
            signs = [default.side] if default.side else [-1, 1]
            offset = _select_offset(density, point, index, default.center, np.outer(signs, SCAN_DISTANCES).ravel())
            if not abs(offset) < SCAN_DISTANCES[-1]:
                point[index], scale_hint[index] = density.history.best.points[0, index], np.nan
                continue
            offset = _select_offset(density, point, index, default.center, offset * REFINEMENT_FACTORS)
            point[index] = default.center + offset
            is_near_default = abs(np.log10(abs(offset) / default.scale)) < MAX_DEFAULT_DECADES
            scale_hint[index] = np.nan if is_near_default else point[index]
        if np.array_equal(point, previous_point):
            break
    return scale_hint


def _select_offset(density: LogDensity, point: Array, index: int, origin: float, offsets: Array) -> float:
    """Return the offset of coordinate `index` from `origin` with the most mass per decade, or NaN if none has any."""
    points = np.tile(point, (len(offsets), 1))
    points[:, index] = origin + offsets
    log_densities = density.evaluate_points(points).log_density
    if not np.isfinite(log_densities).any():
        return np.nan
    log_masses = (log_densities - log_densities.max()) + np.log(np.abs(offsets))
    return float(offsets[log_masses.argmax()])

"""The multipliers S and the prior precisions P of `detection`, tabulated along each hyperparameter.

Their logarithms are taken to be sums of one function per hyperparameter, as for an amplitude times a spectrum.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from mcbayes.inference.latent.density import LatentDensity
from mcbayes.inference.latent.probes import AxisProbe, probe_axes
from mcbayes.numerics.arrays import TINY, Array

# All heuristic.
NODE_OFFSETS = 0.3 * np.sinh(0.18 * np.arange(1, 22))  # on each side of the center, up to 7 of the prior's scales
MIN_VARIATION = 0.01  # relative; below it, a slope or a curvature is constant
MIN_SLOPE_RESOLUTIONS = 100
MIN_PRECISION_FRACTION = 1e-6  # of the curvature; a smaller precision is within the error of the differences


@dataclass(frozen=True)
class ScaleTable:
    """Log-multipliers and log-precisions of the m other coordinates, as functions of k hyperparameters.

    Attributes:
        is_hyperparameter: Mask of shape (d,).
        origin: The point through which the tables run, shape (d,). There, the multipliers are 1.
        log_precisions: At `origin`, shape (m,).
        nodes: For each hyperparameter, its values in increasing order, shape (n,).
        changes: For each hyperparameter, the changes of log S and log P from `origin`, shape (n, 2, m).
    """

    is_hyperparameter: Array
    origin: Array
    log_precisions: Array
    nodes: tuple[Array, ...]
    changes: tuple[Array, ...]

    @property
    def is_scaled(self) -> Array:
        """The mask of the other coordinates that depend on a hyperparameter, shape (m,)."""
        return np.any([changes.any(axis=(0, 1)) for changes in self.changes], axis=0)

    def interpolate_scales(self, hyperparameters: Array) -> tuple[Array, Array]:
        """Return log S and log P, shape (n, m) each, at `hyperparameters`, shape (n, k). They are constant outside."""
        columns = zip(self._splines, self.nodes, hyperparameters.T, strict=True)
        changes = np.sum([spline(np.clip(values, nodes[0], nodes[-1])) for spline, nodes, values in columns], axis=0)
        return changes[:, 0], self.log_precisions + changes[:, 1]

    def compute_log_volumes(self, hyperparameters: Array) -> Array:
        """Return the log of the volume of the prior of S y, shape (n,), at `hyperparameters`, shape (n, k)."""
        log_multipliers, log_precisions = self.interpolate_scales(hyperparameters)
        return np.sum(log_multipliers - log_precisions / 2, axis=1)

    def join_coordinates(self, hyperparameters: Array, others: Array) -> Array:
        """Return the points, shape (n, d), of `hyperparameters`, shape (n, k), and `others`, shape (n, m) or (m,)."""
        coordinates = np.empty((len(hyperparameters), len(self.origin)))
        coordinates[:, self.is_hyperparameter], coordinates[:, ~self.is_hyperparameter] = hyperparameters, others
        return coordinates

    def split_coordinates(self, coordinates: Array) -> tuple[Array, Array]:
        """Invert `join_coordinates`."""
        return coordinates[..., self.is_hyperparameter], coordinates[..., ~self.is_hyperparameter]

    def get_origin(self, point: Array) -> Array:
        """Return `point`, shape (d,), with its scaled coordinates at 0."""
        hyperparameters, others = self.split_coordinates(point[None])
        return self.join_coordinates(hyperparameters, np.where(self.is_scaled, 0, others))[0]

    @cached_property
    def _splines(self) -> list[CubicSpline]:
        return [CubicSpline(nodes, changes) for nodes, changes in zip(self.nodes, self.changes, strict=True)]


@dataclass(frozen=True)
class _Scan:
    """Measurements at n `nodes` of one hyperparameter. The other arrays have shape (n, m)."""

    nodes: Array
    log_multipliers: Array
    curvatures: Array


def tabulate_scales(density: LatentDensity, origin: Array, is_hyperparameter: Array) -> ScaleTable | None:
    """Scan each hyperparameter through `origin`, whose scaled coordinates are 0. Return None if none is a scale."""
    is_hyperparameter = is_hyperparameter.copy()
    if not is_hyperparameter.any():
        return None
    if not (center := probe_axes(density, origin, np.flatnonzero(~is_hyperparameter))).is_finite:
        return None
    scans = []
    for index in np.flatnonzero(is_hyperparameter):
        if (scan := _scan_hyperparameter(density, origin, index, np.flatnonzero(~is_hyperparameter), center)) is None:
            is_hyperparameter[index] = False
            return tabulate_scales(density, origin, is_hyperparameter)
        scans.append(scan)

    # The curvature is P + S^2 F''. Its minimum over S^2 is where the prior is widest, and estimates F''.
    data_curvatures = np.vstack([scan.curvatures * np.exp(-2 * scan.log_multipliers) for scan in scans]).min(axis=0)

    def compute_log_precisions(curvatures: Array, log_multipliers: Array | float) -> Array:
        precisions = curvatures - data_curvatures * np.exp(2 * log_multipliers)
        return np.log(np.maximum(precisions, MIN_PRECISION_FRACTION * np.abs(curvatures)) + TINY)

    central_log_precisions = compute_log_precisions(center.curvatures, 0.0)
    log_precisions, changes = central_log_precisions.copy(), []
    for scan in scans:
        values = compute_log_precisions(scan.curvatures, scan.log_multipliers)
        # A hyperparameter acts on either S or P. A constant P is measured best where S is smallest.
        is_multiplier = scan.log_multipliers.any(axis=0)
        best_values = np.take_along_axis(values, scan.log_multipliers.argmin(axis=0)[None], axis=0)[0]
        log_precisions[is_multiplier] = best_values[is_multiplier]
        is_varying = ~is_multiplier & (np.ptp(scan.curvatures, axis=0) > MIN_VARIATION * np.abs(center.curvatures))
        changes.append(np.stack([scan.log_multipliers, (values - central_log_precisions) * is_varying], axis=1))
    return ScaleTable(is_hyperparameter, origin, log_precisions, tuple(scan.nodes for scan in scans), tuple(changes))


def _scan_hyperparameter(
    density: LatentDensity, origin: Array, index: int, columns: Array, center: AxisProbe
) -> _Scan | None:
    """Probe outward on both sides while the density is finite. Return None if a slope changes sign."""
    probes = {origin[index]: center}
    for sign in (-1, 1):
        point, probe = origin.copy(), center
        for offset in NODE_OFFSETS:
            point[index] = origin[index] + sign * offset
            probe = probe_axes(density, point, columns, probe.steps)
            if not probe.is_finite:
                break
            probes[point[index]] = probe
    nodes = np.array(sorted(probes))
    slopes = np.array([probes[node].slopes for node in nodes])
    min_slopes = np.array([MIN_SLOPE_RESOLUTIONS * probes[node].resolution / probes[node].steps for node in nodes])
    is_measurable = np.abs(slopes) > min_slopes
    if len(nodes) < 2 or np.any(
        (is_measurable & (slopes > 0)).any(axis=0) & (is_measurable & (slopes < 0)).any(axis=0)
    ):
        return None
    log_slopes = np.log(np.maximum(np.abs(slopes), min_slopes))
    highest = np.max(log_slopes, axis=0, where=is_measurable, initial=-np.inf)
    is_multiplier = highest - log_slopes.min(axis=0) > MIN_VARIATION
    log_multipliers = (log_slopes - log_slopes[nodes == origin[index]]) * is_multiplier
    return _Scan(nodes, log_multipliers, np.array([probes[node].curvatures for node in nodes]))

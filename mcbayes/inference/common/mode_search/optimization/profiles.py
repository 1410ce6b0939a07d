"""The gain in log-likelihood from inserting one component, maximized over its amplitude."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from mcbayes.inference.common.evaluations import PointArrays
from mcbayes.inference.common.mode_search.optimization.problem import SearchBox, SearchEvaluations, SearchTask
from mcbayes.inference.common.mode_search.optimization.projection import evaluate_projected
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState
from mcbayes.inference.common.mode_search.optimization.structure import Component, get_off_values
from mcbayes.numerics.arrays import Array

MAX_BATCH_ELEMENTS = 2_000_000  # residuals held at once
MIN_PROBE_RATIO = 0.01  # to the default probe
LINEAR_PROBE_FRACTION = 0.1  # of the amplitude's range
TANGENT_RELATIVE_STEP = 1e-6
MIN_INDEPENDENT_FRACTION = 1e-12  # of a candidate's squared norm; a smaller remainder is rounding error
ROUNDING_LEVEL = 1e-12  # relative to the log-likelihood


@dataclass(frozen=True)
class ProfiledPoints(PointArrays):
    """Candidates with their best amplitude."""

    gains: Array  # (n,), over the fit without the component; for one without an amplitude, over the best fit
    unbounded_gains: Array  # (n,), if the amplitude had no bounds


@dataclass(frozen=True)
class ComponentProfile:
    """Scores values of a component's members, in one call each with residuals and two without.

    A component without an amplitude is scored by variable projection instead.

    Attributes:
        box: The parameters' ranges.
        is_linear: Mask of the linear parameters, shape (d,).
        amplitude: The index of the component's amplitude.
        is_member: Mask of the component's members, shape (d,).
        null_fit: The best fit with the component switched off and the other linear parameters solved for.
        tangents: An orthonormal basis of the changes in residuals that those parameters can make, shape (m, k).
        default_probe: The amplitude at which a candidate is evaluated if the best fit suggests none.
    """

    box: SearchBox
    is_linear: Array
    amplitude: int | None
    is_member: Array
    null_fit: SearchEvaluations
    tangents: Array
    default_probe: float

    def score_points(self, points: Array) -> SearchTask[ProfiledPoints]:
        """Score the members' values in `points` (n, d); the other parameters come from the null fit."""
        if self.amplitude is None:
            chunks = []
            for chunk in self._split_points(points, 1 + int(self.is_linear.sum())):
                fits = yield from evaluate_projected(chunk, self.box, self.is_linear)
                chunks.append((fits.points, fits.log_density))
            points, log_density = map(np.concatenate, zip(*chunks, strict=True))
            gains = log_density - self.null_fit.log_density
            return ProfiledPoints(points, gains, gains)
        points, probes, slopes, curvatures = yield from self._fit_parabolas(points)
        off_value = self.null_fit.points[self.amplitude]
        vertices = np.where(curvatures > 0, slopes / curvatures, 1.0 * (slopes > 0))
        limits = self.box.lower[self.amplitude], self.box.upper[self.amplitude]
        points[:, self.amplitude] = np.clip(off_value + vertices * probes, *limits)
        fractions = np.array([(points[:, self.amplitude] - off_value) / probes, vertices])
        gains = fractions * (slopes - curvatures * fractions / 2)
        return ProfiledPoints(points, *np.where(np.isfinite(gains), gains, -np.inf))

    def compute_signal(self, points: Array) -> SearchTask[Array]:
        """Return a smooth function of the members that oscillates as the likelihood does, shape (n,)."""
        if self.amplitude is None:
            return (yield points).log_likelihood
        _, probes, slopes, curvatures = yield from self._fit_parabolas(points)
        return np.sign(probes) * slopes / np.sqrt(curvatures)

    def compute_sensitivities(self, points: Array) -> SearchTask[Array]:
        """Return how strongly the data constrain the amplitude, whatever their values, shape (n,)."""
        _, probes, _, curvatures = yield from self._fit_parabolas(points)
        return np.nan_to_num(curvatures / (probes / self.box.spans[self.amplitude]) ** 2, posinf=0)

    def _split_points(self, points: Array, calls_per_point: int) -> list[Array]:
        element_count = len(points) * calls_per_point * len(self.null_fit.residuals)
        return np.array_split(points, min(1 + element_count // MAX_BATCH_ELEMENTS, len(points)))

    def _fit_parabolas(self, points: Array) -> SearchTask[tuple[Array, Array, Array, Array]]:
        """Return the completed points, the probe amplitudes, and the slope and curvature in units of those."""
        amplitude, null_fit = self.amplitude, self.null_fit
        off_value = null_fit.points[amplitude]
        probes = np.full(len(points), self.default_probe)
        if not self.is_linear[amplitude]:  # the parabola is only approximate, so it is fitted near the likely amplitude
            likely_probes = points[:, amplitude] - off_value
            probes = np.where(np.abs(likely_probes) > MIN_PROBE_RATIO * np.abs(probes), likely_probes, probes)
        points = np.where(self.is_member, points, null_fit.points)
        points[:, amplitude] = off_value + probes
        if null_fit.residuals.size:
            coefficients = []
            for chunk in self._split_points(points, 1):
                coefficients.append(self._regress_residuals((yield chunk).residuals))
            slopes, curvatures = np.concatenate(coefficients, axis=1)
            return points, probes, slopes, curvatures
        halfway = points.copy()
        halfway[:, amplitude] = off_value + probes / 2
        values = (yield np.vstack([points, halfway])).log_likelihood
        full, half = values.reshape(2, -1) - null_fit.log_likelihood
        curvatures = 8 * half - 4 * full
        is_resolved = np.abs(curvatures) > ROUNDING_LEVEL * abs(null_fit.log_likelihood)
        return points, probes, np.where(is_resolved, 4 * half - full, 0), np.where(is_resolved, curvatures, 0)

    def _regress_residuals(self, residuals: Array) -> Array:
        """Return the slopes and curvatures after the other linear parameters adjust, shape (2, n)."""
        changes = residuals - self.null_fit.residuals
        min_curvatures = MIN_INDEPENDENT_FRACTION * np.vecdot(changes, changes) + ROUNDING_LEVEL**2
        changes -= changes @ self.tangents @ self.tangents.T
        curvatures = np.vecdot(changes, changes)
        return np.where(curvatures < min_curvatures, 0, [-changes @ self.null_fit.residuals, curvatures])


def build_profile(state: GlobalSearchState, component: Component, point: Array) -> SearchTask[ComponentProfile]:
    """Switch `component` off at `point` (d,), and solve for the other linear parameters."""
    box, amplitude, indices = state.box, component.amplitude, np.arange(len(point))
    is_adjustable = state.is_linear & (indices != amplitude)
    null_point = np.where(indices == amplitude, get_off_values(box), point)
    null_fit = (yield from evaluate_projected(null_point[None], box, is_adjustable))[0]
    signs = np.where(box.upper - null_fit.points >= null_fit.points - box.lower, 1, -1)
    tangents, default_probe = np.empty((len(null_fit.residuals), 0)), np.nan
    if amplitude is not None:
        fraction = LINEAR_PROBE_FRACTION if state.is_linear[amplitude] else 10 ** -state.decade_counts[amplitude]
        default_probe = signs[amplitude] * fraction * box.spans[amplitude]
        if null_fit.residuals.size and np.isfinite(null_fit.log_density):
            offsets = np.diag(signs * TANGENT_RELATIVE_STEP * box.spans)[is_adjustable]
            changes = (yield null_fit.points + offsets).residuals - null_fit.residuals
            norms = np.linalg.norm(changes, axis=1)
            is_usable = np.isfinite(norms) & (norms > 0)
            tangents = orth(changes[is_usable].T / norms[is_usable])
    is_member = np.isin(indices, component.members)
    return ComponentProfile(box, state.is_linear, amplitude, is_member, null_fit, tangents, default_probe)

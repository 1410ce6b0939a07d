"""A transport map for a density that is Gaussian given one coordinate, such as the scale of a funnel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import solve_triangular

from mcbayes.numerics.arrays import Array, compute_upper_factor
from mcbayes.numerics.cancellation import poll_cancellation

MAX_LOG_SCALE = 100  # prevents overflow far beyond the knots


def factorize_gaussian(mean: Array, axes: Array) -> Array:
    """Return the regression of each coordinate of a Gaussian on the earlier ones.

    In a funnel's neck these coefficients tend to constants and the log scales to straight lines, so unlike a
    covariance they can be interpolated.

    Args:
        mean: Shape (m,).
        axes: The covariance is `axes @ axes.T`. Shape (m, m).

    Returns:
        Shape (m, m + 2). Each row has the slopes on the earlier coordinates, the intercept, and the log scale.
    """
    factor = compute_upper_factor(axes.T).T
    scales, identity = np.diag(factor), np.eye(len(mean))
    residual_matrix = solve_triangular(factor / scales, identity, lower=True)
    return np.column_stack([identity - residual_matrix, residual_matrix @ mean, np.log(np.abs(scales))])


def interpolate_gaussian(knots: Sequence[float], regressions: Sequence[Array], value: float) -> tuple[Array, Array]:
    """Return the mean and the axes at `value`, from results of `factorize_gaussian` at `knots` in any order."""
    order = np.argsort(knots)
    spline = make_interp_spline(np.array(knots)[order], np.array(regressions)[order], k=min(len(knots) - 1, 1))
    regression = spline(value)
    identity = np.eye(len(regression))
    unit_factor = solve_triangular(identity - regression[:, :-2], identity, lower=True)
    return unit_factor @ regression[:, -2], unit_factor * np.exp(
        np.clip(regression[:, -1], -MAX_LOG_SCALE, MAX_LOG_SCALE)
    )


@dataclass(frozen=True)
class ConditionalGaussianMap:
    """A `Transform` that takes coordinate `column` to its normal score, and whitens the others given that one.

    Every table is interpolated and extrapolated linearly.

    Attributes:
        column: The index of the conditioning coordinate.
        knots: Increasing values of that coordinate, shape (k,).
        regressions: `factorize_gaussian` of the other coordinates at each knot, shape (k, d - 1, d + 1).
        quantiles: Increasing values of that coordinate, shape (g,).
        normal_scores: The standard normal's quantiles at the same levels, shape (g,).
    """

    column: int
    knots: Array
    regressions: Array
    quantiles: Array
    normal_scores: Array

    def apply_forward(self, points: Array) -> tuple[Array, Array]:
        """Return the latent points (n, d) and the log-Jacobian (n,) for points (n, d)."""
        values, others = points[:, self.column], np.delete(points, self.column, axis=1)
        latent, log_jacobian = np.empty_like(others), np.log(self._score_spline(values, nu=1))
        for index in range(others.shape[1]):
            means, log_scales = self._predict_coordinate(values, others[:, :index])
            latent[:, index] = (others[:, index] - means) * np.exp(-log_scales)
            log_jacobian -= log_scales
        return np.insert(latent, self.column, self._score_spline(values), axis=1), log_jacobian

    def apply_inverse(self, latent: Array) -> Array:
        """Return the points (n, d) that map to latent points (n, d)."""
        values = make_interp_spline(self.normal_scores, self.quantiles, k=1)(latent[:, self.column])
        others = np.delete(latent, self.column, axis=1)
        for index in range(others.shape[1]):
            means, log_scales = self._predict_coordinate(values, others[:, :index])
            others[:, index] = means + np.exp(log_scales) * others[:, index]
        return np.insert(others, self.column, values, axis=1)

    def _predict_coordinate(self, values: Array, earlier: Array) -> tuple[Array, Array]:
        """Return the mean and log scale, shape (n,), of the coordinate that follows those in `earlier` (n, i)."""
        poll_cancellation()
        rows = self._regression_splines[earlier.shape[1]](values)
        means = np.einsum("ni,ni->n", rows[:, :-2], earlier) + rows[:, -2]
        return means, np.clip(rows[:, -1], -MAX_LOG_SCALE, MAX_LOG_SCALE)

    @cached_property
    def _score_spline(self) -> BSpline:
        return make_interp_spline(self.quantiles, self.normal_scores, k=1)

    @cached_property
    def _regression_splines(self) -> list[BSpline]:
        tables = np.unstack(self.regressions, axis=1)
        return [
            make_interp_spline(self.knots, table[:, np.r_[:index, -2, -1]], k=1) for index, table in enumerate(tables)
        ]

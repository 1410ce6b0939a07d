"""A triangular map fitted to log-density values, in which the first coordinate sets the others' location and scale.

Draws determine a funnel or ridge only over the range that they cover. Log-density values also determine it beyond.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcbayes.numerics.arrays import Array, multiply_matrices
from mcbayes.numerics.triangular_map import MAX_LOG_SCALE, TriangularMap, build_affine_map

POWER_TERMS = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)])  # powers 0 to 3 of the first coordinate

# All other values are heuristic.
MAX_DENSE_DIMENSION = 16  # above this, only the slopes on the first coordinate are fitted
MAX_EXHAUSTIVE_DIMENSION = 5  # up to this, every coordinate is tried as the first
CANDIDATES_PER_SCORE = 2  # above it, this many by each of the two screening scores
SCREENING_RESIDUAL_SCALE = 3  # in log-density; larger residuals saturate
CLIP_BOUND_FACTOR, CLIP_BOUND_MARGIN = 2, 3  # the clip bound is factor * largest |first coordinate| + margin
MIN_RESIDUAL_FREEDOM = 0.05  # lower limit of the residual degrees of freedom per effective point

# Levenberg-Marquardt iteration.
RIDGE_PENALTY = 0.1  # per mean square of a feature
MAX_ITERATIONS = 20
INITIAL_DAMPING = 1e-3
DAMPING_DECREASE, DAMPING_INCREASE = 5, 20  # factors after an accepted and a rejected step
DIAGONAL_JITTER = 1e-9
MIN_LOSS_RATIO = 1.01  # the iteration ends when a step reduces the loss by less


def fit_funnel_map(
    points: Array, values: Array, weights: Array, initial_map: TriangularMap
) -> tuple[TriangularMap, float]:
    """Fit a map under which the standard normal reproduces the given log-density values.

    Args:
        points: Shape (n, d).
        values: Finite log-densities at `points`, up to a constant, shape (n,).
        weights: Weight of each residual, shape (n,).
        initial_map: Supplies the Gaussian from which the fit starts.

    Returns:
        The best map over the candidates for the first coordinate, and its typical error in log-density.
    """
    mean = initial_map.mean[np.argsort(initial_map.order)]
    candidates = np.arange(len(mean))
    if len(mean) > MAX_EXHAUSTIVE_DIMENSION:
        candidates = _screen_coordinates(points, values, weights, initial_map, mean)
    fits = []
    for first in candidates:
        order = np.r_[first, initial_map.order[initial_map.order != first]]
        regression = _FunnelRegression(build_affine_map(mean, initial_map.axes, order), points, values, weights)
        fits.append(regression.fit_map())
    return min(fits, key=lambda fit: fit[1])


def _screen_coordinates(points: Array, values: Array, weights: Array, initial_map: TriangularMap, mean: Array) -> Array:
    """Return the coordinates whose funnel or ridge terms correlate most with the residuals of a Gaussian fit."""
    whitened = initial_map.whiten_points(points)
    standardized = (points - mean).T / np.linalg.norm(initial_map.axes, axis=1)[:, None]
    squared_norms = np.sum(whitened**2, axis=0)
    root_weights = np.sqrt(weights)
    features = np.vstack([np.ones(len(points)), whitened, squared_norms]) * root_weights
    targets = root_weights * values
    residuals = targets - np.linalg.lstsq(features.T, targets)[0] @ features
    residuals = root_weights * np.tanh(residuals / SCREENING_RESIDUAL_SCALE)

    funnel_terms = standardized * (squared_norms - np.average(squared_norms, weights=weights))
    funnel_scores = np.abs(funnel_terms @ residuals)
    ridge_scores = np.linalg.norm(multiply_matrices((standardized**2 - 1) * residuals, whitened.T), axis=1)
    return np.union1d(*(np.argsort(-scores)[:CANDIDATES_PER_SCORE] for scores in (funnel_scores, ridge_scores)))


class _Iterate(NamedTuple):
    parameters: Array  # the log normalizer, then the free coefficients of the locations and of the log scales
    loss: float
    residuals: Array  # (n,)
    latent: Array  # (d, n)
    inverse_scales: Array  # (d, n)


class _FunnelRegression:
    """Levenberg-Marquardt on the Cauchy loss of log-density residuals, with a ridge penalty towards `affine_map`."""

    def __init__(self, affine_map: TriangularMap, points: Array, values: Array, weights: Array) -> None:
        self.affine_map, self.values, self.weights = affine_map, values, weights
        self.whitened = affine_map.whiten_points(points)
        self.powers = self.whitened[0] ** np.arange(len(POWER_TERMS))[:, None]
        self.features = np.vstack([self.whitened, self.powers])

        # Masks of the free coefficients. Every coordinate has intercepts; the later ones depend on the first.
        dimension = len(self.whitened)
        degrees = np.arange(len(POWER_TERMS))
        is_later = np.arange(dimension)[:, None] > 0
        is_free_slope = np.tri(dimension, k=-1, dtype=bool)
        if dimension > MAX_DENSE_DIMENSION:
            is_free_slope[:, 1:] = False
        self.is_free_location = np.hstack([is_free_slope, (degrees == 0) | (is_later & (degrees > 1))])
        self.is_free_log_scale: Array = (degrees == 0) | (is_later & (degrees == 1))
        self.location_rows, self.location_columns = np.nonzero(self.is_free_location)
        self.scale_rows, self.scale_columns = np.nonzero(self.is_free_log_scale)

        location_squares = np.mean(self.features**2, axis=1)[self.location_columns]
        scale_squares = np.mean(self.powers**2, axis=1)[self.scale_columns]
        self.penalties = RIDGE_PENALTY * np.r_[0, location_squares, scale_squares]

    def fit_map(self) -> tuple[TriangularMap, float]:
        """Return the fitted map, and its typical residual inflated for the number of parameters."""
        optimum = self._minimize_loss()
        locations, log_scales = self._unpack_parameters(optimum.parameters)
        dimension = len(self.whitened)
        clip_bound = CLIP_BOUND_FACTOR * np.abs(self.whitened[0]).max() + CLIP_BOUND_MARGIN
        fitted_map = replace(
            self.affine_map,
            clip_bounds=np.outer([-1, 1], np.full(dimension, clip_bound)),
            terms=POWER_TERMS,
            slopes=locations[:, :dimension],
            shifts=locations[:, dimension:].copy(),
            log_scales=log_scales,
        )
        total_weight = self.weights.sum()
        parameters_per_point = len(optimum.parameters) * (self.weights @ self.weights) / total_weight**2
        typical_residual = np.sqrt(np.expm1(optimum.loss / total_weight))
        return fitted_map, float(typical_residual / max(1 - parameters_per_point, MIN_RESIDUAL_FREEDOM))

    def _minimize_loss(self) -> _Iterate:
        parameters = np.zeros(len(self.penalties))
        is_heavy = self.weights >= np.median(self.weights)
        parameters[0] = -np.median(self._evaluate_loss(parameters).residuals[is_heavy])
        current = self._evaluate_loss(parameters)
        damping = INITIAL_DAMPING
        for _ in range(MAX_ITERATIONS):
            trial = self._evaluate_loss(current.parameters - self._solve_step(current, damping))
            if not trial.loss < current.loss:
                damping *= DAMPING_INCREASE
                continue
            if current.loss / trial.loss < MIN_LOSS_RATIO:
                return trial
            current = trial
            damping /= DAMPING_DECREASE
        return current

    def _evaluate_loss(self, parameters: Array) -> _Iterate:
        locations, log_scales = self._unpack_parameters(parameters)
        log_scale = np.clip(log_scales @ self.powers, -MAX_LOG_SCALE, MAX_LOG_SCALE)
        inverse_scales = np.exp(-log_scale)
        latent = (self.whitened - multiply_matrices(locations, self.features)) * inverse_scales
        residuals = parameters[0] - np.sum(latent**2 / 2 + log_scale, axis=0) - self.values
        loss = self.weights @ np.log1p(residuals**2) + self.penalties @ parameters**2
        return _Iterate(parameters, loss, residuals, latent, inverse_scales)

    def _solve_step(self, current: _Iterate, damping: float) -> Array:
        """Return the damped Gauss-Newton step to subtract, with the Cauchy loss expressed as weights."""
        root_weights = np.sqrt(self.weights / (1 + current.residuals**2))
        location_derivatives = (current.latent * current.inverse_scales)[self.location_rows]
        location_derivatives *= self.features[self.location_columns]
        scale_derivatives = (current.latent**2 - 1)[self.scale_rows] * self.powers[self.scale_columns]
        jacobian = np.vstack([np.ones(len(self.values)), location_derivatives, scale_derivatives]) * root_weights
        hessian = multiply_matrices(jacobian, jacobian.T) + np.diag(self.penalties)
        hessian += np.diag(damping * np.diag(hessian) + DIAGONAL_JITTER)
        gradient = jacobian @ (current.residuals * root_weights) + self.penalties * current.parameters
        return np.linalg.solve(hessian, gradient)

    def _unpack_parameters(self, parameters: Array) -> tuple[Array, Array]:
        """Return the coefficients of the locations (d, d + 4) and of the log scales (d, 4)."""
        locations = np.zeros(self.is_free_location.shape)
        log_scales = np.zeros(self.is_free_log_scale.shape)
        locations[self.is_free_location] = parameters[1 : 1 + len(self.location_rows)]
        log_scales[self.is_free_log_scale] = parameters[1 + len(self.location_rows) :]
        return locations, log_scales

"""Gaussian process regression with a linear trend in given features (Rasmussen & Williams 2006, sections 2.7 and 5.4).

All outputs share one squared-exponential kernel, with one length scale per input. Its variance is the sum over the
outputs, so the outputs that are hardest to predict determine the hyperparameters.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, qr, solve_triangular
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from mcbayes.numerics.arrays import TINY, Array
from mcbayes.numerics.cancellation import poll_cancellation

RELATIVE_JITTER = 1e-11  # of the kernel's variance; above the rounding error of a Cholesky factor of order 2,000
# Heuristic ranges and initial values, for inputs of unit variance and outputs in units of their required accuracy.
LENGTH_RANGE, AMPLITUDE_RANGE, NOISE_RANGE = (0.1, 1e3), (1e-4, 1e7), (1e-4, 1e5)
INITIAL_LENGTH, INITIAL_AMPLITUDE, INITIAL_NOISE = 8.0, 10.0, 1e-2
# Short length scales turn the kernel into white noise, a plateau that an optimizer cannot leave, so they are penalized.
SHORT_LENGTH, SHORT_LENGTH_PRECISION = 3.0, 2.0
RESCALING_COUNT = 2
OBJECTIVE_TOLERANCE = 1e-4  # relative


@dataclass(frozen=True)
class Observations:
    """Training data. Indexing selects rows.

    Attributes:
        inputs: Of the kernel, shape (n, d).
        trend_features: Of full column rank, shape (n, p) with p < n.
        targets: Shape (n, k).
        noise: The known part of the standard deviation of each row's norm, shape (n,).
    """

    inputs: Array
    trend_features: Array
    targets: Array
    noise: Array

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.inputs[rows], self.trend_features[rows], self.targets[rows], self.noise[rows])


class GaussianProcess:
    """The posterior given `data`, with a flat prior on the trend's coefficients.

    Args:
        data: The training data.
        hyperparameters: The logs of the d length scales, the amplitude and the additional noise, shape (d + 2,).
    """

    def __init__(self, data: Observations, hyperparameters: Array) -> None:
        poll_cancellation()
        self.data, self.hyperparameters = data, hyperparameters
        self._lengths = np.exp(hyperparameters[:-2])
        self._variance, self._fitted_noise_variance = np.exp(2 * hyperparameters[-2:])
        self.noise_variance = self._fitted_noise_variance + RELATIVE_JITTER * self._variance
        self._kernel = self._compute_kernel(data.inputs, data.inputs)
        covariance = self._kernel + np.diag(self.noise_variance + data.noise**2)
        self._factor = cholesky(covariance, lower=True, check_finite=False)
        self._basis, self._trend_factor = qr(self._whiten_rows(data.trend_features), mode="economic")
        whitened_targets = self._whiten_rows(data.targets)
        projections = self._basis.T @ whitened_targets
        self._trend_coefficients = solve_triangular(self._trend_factor, projections)
        self._residuals = whitened_targets - self._basis @ projections
        self._weights = solve_triangular(self._factor, self._residuals, lower=True, trans="T", check_finite=False)

    def predict_targets(self, inputs: Array, trend_features: Array) -> tuple[Array, Array]:
        """Return the mean (m, k) and the variance of its norm (m,), with the fitted noise, at m points."""
        kernel = self._compute_kernel(inputs, self.data.inputs)
        explained, trend_errors = self._decompose_covariance(kernel, trend_features)
        variance = self._variance - np.einsum("nm,nm->m", explained, explained) + np.sum(trend_errors**2, axis=0)
        mean = kernel @ self._weights + trend_features @ self._trend_coefficients
        return mean, np.maximum(variance, 0) + self.noise_variance

    def predict_covariance(self, inputs: Array, trend_features: Array) -> Array:
        """Return the covariance between m points, without noise: shape (m, m)."""
        kernel = self._compute_kernel(inputs, self.data.inputs)
        explained, trend_errors = self._decompose_covariance(kernel, trend_features)
        return self._compute_kernel(inputs, inputs) - explained.T @ explained + trend_errors.T @ trend_errors

    def predict_left_out(self) -> tuple[Array, Array]:
        """Return the leave-one-out mean (n, k) and variance (n,) of each observation (Dubrule 1983)."""
        precisions = np.diag(self._compute_precision())
        return self.data.targets - self._weights / precisions[:, None], 1 / precisions

    def estimate_scale_ratio(self) -> float:
        """Return the factor on all standard deviations that maximizes the restricted marginal likelihood."""
        observation_count, feature_count = self._basis.shape
        return float(np.sqrt(np.sum(self._residuals**2) / (observation_count - feature_count)))

    def compute_objective(self) -> tuple[float, Array]:
        """Return the negative log of the restricted marginal likelihood, and its gradient in the hyperparameters."""
        log_determinant = np.log(np.diag(self._factor)).sum() + np.log(np.abs(np.diag(self._trend_factor))).sum()
        sensitivity = self._compute_precision() - self._weights @ self._weights.T
        weighted = sensitivity * self._kernel
        scaled, row_sums = self.data.inputs / self._lengths, weighted.sum(axis=1)
        length_gradient = row_sums @ scaled**2 - np.sum(scaled * (weighted @ scaled), axis=0)
        amplitude_gradient = row_sums.sum() + RELATIVE_JITTER * self._variance * np.trace(sensitivity)
        noise_gradient = self._fitted_noise_variance * np.trace(sensitivity)
        objective = np.sum(self._residuals**2) / 2 + log_determinant
        return float(objective), np.r_[length_gradient, amplitude_gradient, noise_gradient]

    def _compute_kernel(self, first: Array, second: Array) -> Array:
        return self._variance * np.exp(-0.5 * cdist(first / self._lengths, second / self._lengths, "sqeuclidean"))

    def _whiten_rows(self, matrix: Array) -> Array:
        return solve_triangular(self._factor, matrix, lower=True, check_finite=False)

    def _decompose_covariance(self, kernel: Array, trend_features: Array) -> tuple[Array, Array]:
        """Return A (n, m) and B (p, m) such that the covariance is the prior's, minus AᵀA, plus BᵀB."""
        explained = self._whiten_rows(kernel.T)
        trend = solve_triangular(self._trend_factor, trend_features.T, trans="T", check_finite=False)
        return explained, trend - self._basis.T @ explained

    def _compute_precision(self) -> Array:
        """Return the inverse covariance of the observations with the trend integrated out, shape (n, n)."""
        inverse_factor, _ = dtrtri(self._factor, lower=True)
        projected = inverse_factor - self._basis @ (self._basis.T @ inverse_factor)
        return projected.T @ projected


def fit_hyperparameters(data: Observations, initial: Array | None, max_iterations: int) -> Array:
    """Maximize the restricted marginal likelihood from `initial` or a default; see `GaussianProcess` for the result."""
    dimension = data.inputs.shape[1]
    if initial is None:
        initial = np.log([*[INITIAL_LENGTH] * dimension, INITIAL_AMPLITUDE, INITIAL_NOISE])

    bounds = np.log([*[LENGTH_RANGE] * dimension, AMPLITUDE_RANGE, NOISE_RANGE])
    is_length = np.arange(dimension + 2) < dimension
    for _ in range(RESCALING_COUNT):
        log_ratio = np.log(max(GaussianProcess(data, initial).estimate_scale_ratio(), TINY))
        initial = np.clip(initial + log_ratio * ~is_length, *bounds.T)

    def compute_mean_objective(hyperparameters: Array) -> tuple[float, Array]:
        objective, gradient = GaussianProcess(data, hyperparameters).compute_objective()
        shortfalls = is_length * np.maximum(np.log(SHORT_LENGTH) - hyperparameters, 0)
        objective += SHORT_LENGTH_PRECISION * shortfalls @ shortfalls / 2
        return objective / len(data.inputs), (gradient - SHORT_LENGTH_PRECISION * shortfalls) / len(data.inputs)

    options = {"maxiter": max_iterations, "maxfun": 2 * max_iterations, "ftol": OBJECTIVE_TOLERANCE}
    return minimize(compute_mean_objective, initial, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x

"""The emulated likelihood: a Gaussian process for the forward model's predictions, with a trust region."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcbayes.exceptions import EmulationError
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.surrogate.forward_model import ForwardModel
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array, iterate_blocks
from mcbayes.numerics.gaussian_process import GaussianProcess, Observations, fit_hyperparameters
from mcbayes.numerics.regression import compute_quadratic_features

# All heuristic. A deficit is the decrease of the log-density from its highest known value.
TRUSTED_ERROR = 2.0  # in log-likelihood; beyond this standard error the emulated density is penalized
BULK_DEFICIT_OFFSET, BULK_DEFICIT_SPREADS = 4.0, 3.0
NOISE_SLOPE, NOISE_DEFICIT_SCALE = 0.1, 20.0  # the error that is tolerated at points beyond the bulk
MIN_POINTS_PER_TREND_FEATURE = 1.5
LOG_INPUT_OFFSET = 0.1  # in standard deviations
CORRELATION_JITTER = 1e-12
SENSITIVITY_STEP = 1e-3  # of a prediction's standard deviation
NEGLIGIBLE_COMPONENT = 1e-5  # the root mean square of a principal component, in units of log-likelihood
MAX_FIT_POINT_COUNT = 400  # for the hyperparameters, whose every iteration costs the cube of this
INITIAL_ITERATION_COUNT, UPDATE_ITERATION_COUNT = 30, 10
NORMAL_MEDIAN_MAGNITUDE = 0.674  # of a standard normal variable
MIN_ERROR_SCALE = 0.1  # so that an exact fit is still distrusted far from its data
MAX_CALIBRATION_ERROR = 10.0  # in log-likelihood


@dataclass(frozen=True)
class InputMap:
    """The features of the forward model's inputs.

    The kernel receives each input, the logarithm of each positive one, and the whitened inputs. Its length scales
    then select the coordinates in which the predictions are smoothest.
    """

    is_input: Array  # (d,)
    periods: Array  # (inputs,), like the following; 0 if not periodic
    center: Array
    scales: Array
    is_positive: Array
    whitening: Array  # (inputs, inputs)
    trend_feature_count: int

    @classmethod
    def from_points(cls, points: Array, is_bulk: Array, space: ParameterSpace, is_input: Array) -> Self:
        """Fit the map to the training `points` (n, d) in the mask `is_bulk`, of which the first is the best."""
        periods = np.where(space.periodic, np.ptp(space.bounds, axis=1), 0)[is_input]
        center = points[is_bulk][0, is_input]
        offsets = _wrap_offsets(points[is_bulk][:, is_input] - center, periods)
        scales, input_count = offsets.std(axis=0), len(center)
        correlation = np.atleast_2d(np.cov(offsets / scales, rowvar=False)) + CORRELATION_JITTER * np.eye(input_count)
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        whitening = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T
        is_positive = ((space.bounds[:, 0] >= 0) & ~space.periodic)[is_input]
        quadratic_count = count_quadratic_features(input_count)
        is_quadratic = len(points) >= MIN_POINTS_PER_TREND_FEATURE * quadratic_count
        feature_count = quadratic_count if is_quadratic else 1 + input_count
        return cls(is_input, periods, center, scales, is_positive, whitening, feature_count)

    def compute_features(self, points: Array) -> tuple[Array, Array]:
        """Return the kernel's inputs and the trend's features, with one row for each of `points` (n, d)."""
        standardized = _wrap_offsets(points[:, self.is_input] - self.center, self.periods) / self.scales
        whitened = standardized @ self.whitening
        origins = (self.center / self.scales + LOG_INPUT_OFFSET)[self.is_positive]
        logarithms = np.hypot(origins, 1) * np.log1p(standardized[:, self.is_positive] / origins)
        trend_features = compute_quadratic_features(whitened)[: self.trend_feature_count].T
        return np.hstack([standardized, logarithms, whitened]), trend_features


@dataclass(frozen=True)
class OutputMap:
    """The principal components of the predictions, in units of their effect on the log-likelihood."""

    center: Array  # (m,), like `offsets`, `lower` and `upper`
    offsets: Array  # a nonnegative prediction is emulated as log(prediction + offset); NaN for any other
    decoder: Array  # (components, m)
    lower: Array
    upper: Array

    def decode_targets(self, targets: Array) -> Array:
        """Return the predictions (n, m) for the principal components (n, components)."""
        changes = targets @ self.decoder
        levels = self.center + self.offsets
        changes = np.where(np.isnan(levels), changes, levels * np.expm1(changes / levels))
        return np.clip(self.center + changes, self.lower, self.upper)


@dataclass(frozen=True)
class Emulator:
    """An emulated likelihood, raised to the power `inverse_temperature`.

    `error_scale` converts the process's standard error to that of the log-likelihood before tempering.
    """

    forward_model: ForwardModel
    input_map: InputMap
    output_map: OutputMap
    process: GaussianProcess
    error_scale: float
    inverse_temperature: float

    @np.errstate(all="ignore")
    def predict_likelihood(self, points: Array, with_residuals: bool = False) -> tuple[Array, Array]:
        """Return the result of `ForwardModel.compute_likelihood`, and the log-likelihood's standard error (n,).

        Where that error exceeds `TRUSTED_ERROR`, the log-likelihood decreases quadratically with it. The penalty is
        continuous, so that validation points can fall within it and show whether it removes posterior mass.
        """
        targets, variances = self.process.predict_targets(*self.input_map.compute_features(points))
        rows = self.forward_model.compute_likelihood(points, self.output_map.decode_targets(targets), with_residuals)
        errors = self.inverse_temperature * self.error_scale * np.sqrt(variances)
        rows[:, 0] *= self.inverse_temperature
        rows[:, 0] -= np.maximum(errors - TRUSTED_ERROR, 0) ** 2 / 2
        rows[~np.isfinite(rows[:, 0]), 0] = -np.inf
        return rows, errors

    def predict_covariance(self, points: Array) -> Array:
        """Return the covariance of the process between `points` (n, d), shape (n, n)."""
        return self.process.predict_covariance(*self.input_map.compute_features(points))


def count_quadratic_features(dimension: int) -> int:
    """Return the number of coefficients of a quadratic."""
    return (dimension + 1) * (dimension + 2) // 2


def compute_bulk_deficit(dimension: int) -> float:
    """Return the deficit that contains all but about 0.1% of a Gaussian posterior."""
    return dimension / 2 + BULK_DEFICIT_SPREADS * np.sqrt(dimension / 2) + BULK_DEFICIT_OFFSET


@np.errstate(all="ignore")
def fit_emulator(
    forward_model: ForwardModel,
    space: ParameterSpace,
    evaluations: Evaluations,
    predictions: Array,
    inverse_temperature: float,
    previous: Emulator | None,
    rng: np.random.Generator,
) -> Emulator:
    """Fit an emulator that is accurate where the density is high.

    Args:
        forward_model: Converts predictions to the log-likelihood.
        space: The parameters.
        evaluations: The n training points with their true density. Those of zero density are ignored.
        predictions: Their true predictions, shape (n, m).
        inverse_temperature: The power of the likelihood whose posterior is of interest.
        previous: Supplies the initial hyperparameters.
        rng: Selects the points for the hyperparameters.

    Raises:
        EmulationError: Too few points have finite values.
    """
    evaluations = replace(evaluations, log_likelihood=inverse_temperature * evaluations.log_likelihood)
    is_finite = np.isfinite(evaluations.log_density) & np.isfinite(predictions).all(axis=1)
    order = np.flatnonzero(is_finite)[np.argsort(-evaluations.log_density[is_finite], kind="stable")]
    evaluations, predictions = evaluations[order], predictions[order]
    min_point_count = 2 * (space.dimension + 2)
    if len(order) < min_point_count:
        raise EmulationError("the likelihood or its blobs are not finite at most points near the mode")
    points, deficits = evaluations.points, evaluations.log_density[0] - evaluations.log_density
    excess = np.maximum(deficits - compute_bulk_deficit(space.dimension), 0)
    is_bulk = (excess == 0) | (np.arange(len(points)) < min_point_count)
    noise = NOISE_SLOPE * excess**2 / (excess + NOISE_DEFICIT_SCALE)
    if not forward_model.is_scalar:
        noise /= np.sqrt(inverse_temperature * (1 + 2 * deficits))  # the residuals multiply a prediction's error

    input_map = InputMap.from_points(points, is_bulk, space, forward_model.is_input)
    output_map, targets = _fit_output_map(forward_model, points[0], predictions, is_bulk)
    data = Observations(*input_map.compute_features(points), targets, noise)
    subset = rng.permutation(len(points))[: max(MAX_FIT_POINT_COUNT, 2 * input_map.trend_feature_count)]
    initial = None if previous is None else previous.process.hyperparameters
    iteration_count = INITIAL_ITERATION_COUNT if previous is None else UPDATE_ITERATION_COUNT
    process = GaussianProcess(data, fit_hyperparameters(data[subset], initial, iteration_count))

    left_out, variances = process.predict_left_out()
    left_out_rows = forward_model.compute_likelihood(points, output_map.decode_targets(left_out))
    errors = np.fmin(
        np.abs(inverse_temperature * left_out_rows[:, 0] - evaluations.log_likelihood), MAX_CALIBRATION_ERROR
    )
    ratios = (errors / np.sqrt(variances))[is_bulk] / inverse_temperature
    # Far from the posterior the errors have heavy tails, which the later fits do not inherit.
    error_scale = (
        np.sqrt(np.mean(ratios**2)) if inverse_temperature == 1 else np.median(ratios) / NORMAL_MEDIAN_MAGNITUDE
    )
    error_scale = max(float(error_scale), MIN_ERROR_SCALE)
    return Emulator(forward_model, input_map, output_map, process, error_scale, inverse_temperature)


def _fit_output_map(
    forward_model: ForwardModel, best_point: Array, predictions: Array, is_bulk: Array
) -> tuple[OutputMap, Array]:
    """Return the map, and the principal components of `predictions` (n, m), whose first row is at `best_point`."""
    center, spreads = predictions[0], predictions[is_bulk].std(axis=0)
    spreads = np.where(spreads > 0, spreads, 1)
    if forward_model.is_scalar:
        scales = np.r_[1, spreads[1:]]
        unbounded = np.full(len(center), np.inf)
        return OutputMap(center, np.nan * center, np.diag(scales), -unbounded, unbounded), (
            predictions - center
        ) / scales
    sensitivities = _measure_sensitivities(forward_model, best_point, center, SENSITIVITY_STEP * spreads)
    # A prediction without an effect at the best point may have one elsewhere, and must still be reproduced.
    scales = 1 / np.fmax(sensitivities, SENSITIVITY_STEP / spreads)
    is_nonnegative = (predictions >= 0).all(axis=0)
    offsets = np.where(is_nonnegative, scales, np.nan)
    changes, levels = predictions - center, center + offsets
    changes = np.where(is_nonnegative, levels * np.log1p(changes / levels), changes)
    left, singular_values, right = np.linalg.svd(changes / scales, full_matrices=False)
    count = max(1, np.sum(singular_values > NEGLIGIBLE_COMPONENT * np.sqrt(len(predictions))))
    # Without these limits, an error in a rate near 0 or a probability near 1 would exclude valid points.
    lower = np.where(is_nonnegative, 0, -np.inf)
    upper = np.where(is_nonnegative & (predictions <= 1).all(axis=0), 1, np.inf)
    return OutputMap(center, offsets, right[:count] * scales, lower, upper), left[:, :count] * singular_values[:count]


def _measure_sensitivities(forward_model: ForwardModel, point: Array, prediction: Array, steps: Array) -> Array:
    """Return sqrt(slope² + |curvature|) of the log-likelihood in each prediction (m,); NaN if that is not finite."""

    def compute_log_likelihood(offsets: Array) -> Array:
        return forward_model.compute_likelihood(np.tile(point, (len(offsets), 1)), prediction + offsets)[:, 0]

    count = len(prediction)
    center, changes = compute_log_likelihood(np.zeros((1, count))), np.empty((2, count))
    for block in iterate_blocks(count, max(1, MAX_BLOCK_ELEMENTS // count)):
        offsets = steps * (np.arange(count)[block, None] == np.arange(count))
        changes[:, block] = compute_log_likelihood(offsets) - center, compute_log_likelihood(-offsets) - center
    sensitivities = np.sqrt((changes[0] - changes[1]) ** 2 / 4 + np.abs(changes.sum(axis=0))) / steps
    return np.where(np.isfinite(sensitivities), sensitivities, np.nan)


def _wrap_offsets(offsets: Array, periods: Array) -> Array:
    return offsets - periods * np.rint(offsets / np.where(periods > 0, periods, np.inf))

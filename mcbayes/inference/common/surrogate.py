"""A surrogate for a log-density: ridge regression on quadratic features and the hidden features of a neural network.

The regression target is the deficit: the decrease of the log-density from its typical value, in units of its spread.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mcbayes.distributions.fitted_density import TransformedPoints
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation
from mcbayes.numerics.neural_network import NetworkLayers, compute_hidden_features, initialize_layers, train_layers
from mcbayes.numerics.regression import RidgeRegression, compute_quadratic_features

MAX_SURROGATE_DIMENSION = 64  # above this, the normal equations of the quadratic features cost too much
BLOCK_ELEMENT_COUNT = 60_000  # features times points, so that a block stays in the processor's cache

# The remaining constants are heuristic. Prediction:
COMPRESSION_DEFICIT = 4.0  # larger deficits are compressed logarithmically, since such points have no mass
MAX_COMPRESSED_DEFICIT = 50
MAX_INPUT_MAGNITUDE = 40
MAX_ERROR_SHIFT = 3  # in log-density
COEFFICIENT_DRAW_COUNT = 7  # draws of the coefficient errors, which give the standard error of a prediction
EXTRA_TAIL_EXPONENT = 8  # beyond the trust radius, the density decreases as distance^-(d + this)
# Selection of the training points:
MIN_CENTRAL_POINT_COUNT = 10
UPPER_QUANTILE, UPPER_QUANTILE_SPREADS = 0.9, 1.3  # that quantile of a Gaussian is 1.3 standard deviations high
MAX_DEFICIT = 100
MAX_INFORMATIVE_DEFICIT = 3
MIN_POINTS_PER_FEATURE, MIN_EXTRA_POINT_COUNT = 1.3, 10
MAX_SQUARED_RADIUS_FACTOR = 9  # of the squared radius that contains a standard normal
TRUST_RADIUS_FACTOR = 1.15
# Regression:
WEIGHT_DECAY_EXPONENT = -1.5
NEGLIGIBLE_ERROR = 0.08  # in log-density; a smaller one does not justify training a network
PENALTIES, COARSE_PENALTIES = (1e-3, 0.03, 1.0, 30.0), (0.03, 30.0)
COARSE_PENALTY_FEATURE_COUNT = 700
INTERCEPT_PENALTY, RELATIVE_JITTER = 1e-6, 1e-10
SQUARED_ERROR_OFFSET, WEIGHT_SUM_OFFSET = 1e-6, 1e-9  # keep the validation error positive and finite
INPUT_MAP_PENALTY = 1e-3  # per point


class Surrogate(Protocol):
    """An inexpensive approximation of a log-density in the latent coordinates of a fitted density."""

    @property
    def error(self) -> float:
        """The root-mean-square error in log-density, on validation points."""
        ...

    @property
    def typical_log_density(self) -> float:
        """The median log-density of draws."""
        ...

    def predict_log_density(self, points: TransformedPoints, standard_error_multiplier: float = 0.0) -> Array:
        """Return the prediction plus `standard_error_multiplier` times its standard error, shape (n,)."""
        ...


@dataclass(frozen=True)
class RegressionSurrogate:
    """The `Surrogate` that `fit_surrogate` returns.

    Attributes:
        layers: The neural network. It is empty where a quadratic is accurate enough.
        coefficients: Shape (1 + COEFFICIENT_DRAW_COUNT, feature_count): the estimate, then draws of its error.
        typical_log_density: The log-density at which the deficit is zero.
        min_deficit: Keeps predictions from rising far above the training values.
        trust_radius: The latent distance from the origin beyond which predictions decrease as a power law.
        error: The root-mean-square error in log-density, on validation points.
    """

    layers: NetworkLayers
    coefficients: Array
    typical_log_density: float
    min_deficit: float
    trust_radius: float
    error: float

    def predict_log_density(self, points: TransformedPoints, standard_error_multiplier: float = 0.0) -> Array:
        """Return the prediction plus `standard_error_multiplier` times its standard error, shape (n,)."""
        point_count, dimension = points.latent.shape
        spread = compute_log_density_spread(dimension)
        distances = np.sqrt(np.einsum("ni,ni->n", points.latent, points.latent))
        clipped_latent = points.latent * (self.trust_radius / np.maximum(distances, self.trust_radius))[:, None]
        inputs = _build_network_inputs(points)
        block_size = 1 + BLOCK_ELEMENT_COUNT // self.coefficients.shape[1]
        blocks = [slice(start, start + block_size) for start in range(0, point_count + 1, block_size)]
        block_features = (_compute_features(clipped_latent[block], inputs[block], self.layers) for block in blocks)
        outputs = np.hstack([self.coefficients @ features for features in block_features])
        standard_errors = np.sqrt(np.einsum("kn,kn->n", outputs[1:], outputs[1:]) / COEFFICIENT_DRAW_COUNT)
        shifts = np.minimum(standard_error_multiplier * standard_errors, MAX_ERROR_SHIFT / spread)
        deficits = _expand_deficits(np.clip(outputs[0] - shifts, self.min_deficit, MAX_COMPRESSED_DEFICIT))
        tail_penalties = (dimension + EXTRA_TAIL_EXPONENT) * np.log(np.maximum(distances / self.trust_radius, 1))
        return self.typical_log_density - spread * deficits - tail_penalties


def compute_log_density_spread(dimension: int) -> float:
    """Return about the standard deviation of a log-density over its own draws: sqrt(d / 2) for a Gaussian, plus 1."""
    return 1 + float(np.sqrt(dimension / 2))


def compute_flattening(surrogate: Surrogate, predictions: Array, flattening: float, dimension: int) -> Array:
    """Return the term that tempers `predictions`, so that draws lie about `flattening` spreads lower."""
    max_decrease = COMPRESSION_DEFICIT * compute_log_density_spread(dimension)
    decreases = np.clip(surrogate.typical_log_density - predictions, 0, max_decrease)
    return flattening / (flattening + np.sqrt(dimension / 2)) * decreases


def transfer_layers(layers: NetworkLayers, source: TransformedPoints, target: TransformedPoints) -> NetworkLayers:
    """Adapt the input layer to new coordinates, by regression between the same points in `source` and `target`."""
    if not layers:
        return layers
    is_central = np.sum(target.latent**2, axis=1) < (np.sqrt(target.latent.shape[1]) + 2) ** 2
    old_inputs = _build_network_inputs(source)[is_central].astype(float)
    new_inputs = _build_network_inputs(target)[is_central].astype(float)
    penalty = (1 + INPUT_MAP_PENALTY * len(new_inputs)) * np.eye(new_inputs.shape[1])
    input_map = np.linalg.solve(new_inputs.T @ new_inputs + penalty, new_inputs.T @ old_inputs)
    return (input_map @ layers[0]).astype(np.float32), *layers[1:]


def fit_surrogate(
    points: TransformedPoints,
    log_density: Array,
    is_validation: Array,
    layers: NetworkLayers,
    training_step_count: int,
    rng: np.random.Generator,
) -> RegressionSurrogate | None:
    """Regress a log-density on its points.

    Args:
        points: n points in the coordinates of a fitted density.
        log_density: The log-density in those coordinates, shape (n,).
        is_validation: Mask of the points that measure the error, and on which the network never trains, shape (n,).
        layers: The network to train further, or an empty tuple.
        training_step_count: The number of gradient steps. With 0, the network stays unchanged.
        rng: The source of randomness.

    Returns:
        The surrogate, or None if there are too many dimensions or too few points of high density.
    """
    dimension = points.latent.shape[1]
    squared_distances = np.sum(points.latent**2, axis=1)
    is_central = (squared_distances < (np.sqrt(dimension) + 1) ** 2) & np.isfinite(log_density)
    if dimension > MAX_SURROGATE_DIMENSION or is_central.sum() < MIN_CENTRAL_POINT_COUNT:
        return None
    typical_log_density = _estimate_typical_log_density(log_density[is_central], dimension)
    spread = compute_log_density_spread(dimension)
    deficits = _compress_deficits(np.minimum((typical_log_density - log_density) / spread, MAX_DEFICIT))
    max_squared_distance = MAX_SQUARED_RADIUS_FACTOR * (np.sqrt(dimension) + 2) ** 2
    is_relevant = (deficits < COMPRESSION_DEFICIT + 1) & (squared_distances < max_squared_distance)
    quadratic_count = (dimension + 1) * (dimension + 2) // 2
    informative_count = np.sum(is_relevant & (deficits < MAX_INFORMATIVE_DEFICIT))
    if informative_count < MIN_POINTS_PER_FEATURE * quadratic_count + MIN_EXTRA_POINT_COUNT:
        return None

    trust_radius = TRUST_RADIUS_FACTOR * np.sqrt(squared_distances[is_relevant].max())
    is_used = squared_distances < trust_radius**2
    latent, inputs = points.latent[is_used], _build_network_inputs(points)[is_used]
    deficits, is_validation = deficits[is_used], is_validation[is_used]
    gaussian_deficits = (squared_distances[is_used] - dimension) / (2 * spread)  # the penalty shrinks towards these
    if training_step_count:
        features = compute_quadratic_features(latent)
        network_deficits = (compute_hidden_features(layers, inputs) @ layers[-1])[:, 0] / spread if layers else 0
        baseline = gaussian_deficits + network_deficits
        coefficients, error = _fit_validated_ridge(features, deficits, baseline, is_validation, rng)
        remainders = deficits - gaussian_deficits - coefficients[0] @ features
        if spread * error > NEGLIGIBLE_ERROR:
            predictions = deficits - remainders + network_deficits
            weights = _compute_loss_weights(deficits, predictions, remainders - network_deficits) * ~is_validation
            layers = layers or initialize_layers(inputs.shape[1], rng)
            layers = train_layers(layers, inputs, spread * remainders, weights, training_step_count, rng)

    features = _compute_features(latent, inputs, layers)
    coefficients, error = _fit_validated_ridge(features, deficits, gaussian_deficits, is_validation, rng)
    gaussian_form = np.diag(np.r_[-dimension, np.ones(dimension)])
    coefficients[0, :quadratic_count] += gaussian_form[np.triu_indices(dimension + 1)] / (2 * spread)
    min_deficit = float(min(deficits.min() - 1 / spread, -dimension / (2 * spread)))
    return RegressionSurrogate(
        layers, coefficients, typical_log_density, min_deficit, float(trust_radius), spread * error
    )


def _estimate_typical_log_density(log_density: Array, dimension: int) -> float:
    """Return the median, unless an upper quantile shows that most points lie far below the typical set."""
    ordered = np.sort(log_density)
    upper_value = ordered[int(UPPER_QUANTILE * len(ordered))]
    return float(max(ordered[len(ordered) // 2], upper_value - 1 - UPPER_QUANTILE_SPREADS * np.sqrt(dimension / 2)))


def _compress_deficits(deficits: Array) -> Array:
    excess = np.maximum(deficits - COMPRESSION_DEFICIT, 0)
    return np.where(excess > 0, COMPRESSION_DEFICIT + 2 * np.log1p(excess / 2), deficits)


def _expand_deficits(compressed: Array) -> Array:
    excess = compressed - COMPRESSION_DEFICIT
    return np.where(excess > 0, COMPRESSION_DEFICIT + 2 * np.expm1(excess / 2), compressed)


def _build_network_inputs(points: TransformedPoints) -> Array:
    """Latent coordinates straighten ridges and whitened ones are smooth, so the network receives both."""
    inputs = np.hstack([points.latent, points.whitened, np.ones((len(points.latent), 1))])
    return np.clip(inputs, -MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE).astype(np.float32)


def _compute_features(latent: Array, inputs: Array, layers: NetworkLayers) -> Array:
    """Return the regression features, shape (feature_count, n)."""
    poll_cancellation()
    features = compute_quadratic_features(latent)
    return np.vstack([features, compute_hidden_features(layers, inputs).T]) if layers else features


def _compute_weights(deficits: Array) -> Array:
    return (1 + np.maximum(deficits, 0) ** 2) ** WEIGHT_DECAY_EXPONENT


def _compute_loss_weights(deficits: Array, predictions: Array, residuals: Array) -> Array:
    """Weight points of high density, and points of low density that are predicted to be high."""
    return np.maximum(_compute_weights(deficits), _compute_weights(predictions) / (1 + residuals**2))


def _fit_validated_ridge(
    features: Array, deficits: Array, baseline: Array, is_validation: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Regress `deficits - baseline` on `features`, shape (feature_count, n), with the penalty that validates best.

    Returns:
        The coefficients followed by draws of their error, and the root-mean-square validation error.
    """
    feature_count = len(features)
    weights, targets = _compute_weights(deficits), deficits - baseline
    regression = RidgeRegression(feature_count)

    def add_points(mask: Array, weights: Array) -> None:
        regression.add_observations(features[:, mask], targets[mask], weights[mask])

    def build_diagonal(penalty: float) -> Array:
        return np.r_[INTERCEPT_PENALTY, np.full(feature_count - 1, penalty)] + RELATIVE_JITTER * np.diag(
            regression.gram
        )

    add_points(~is_validation, weights)
    penalties = PENALTIES if feature_count < COARSE_PENALTY_FEATURE_COUNT else COARSE_PENALTIES
    solutions = [regression.solve_coefficients(build_diagonal(penalty)) for penalty in penalties]
    residuals = np.array(solutions) @ features - targets
    loss_weights = _compute_loss_weights(deficits, deficits + residuals, residuals)
    losses = np.sum((loss_weights * residuals**2)[:, is_validation], axis=1)
    variances = (losses + SQUARED_ERROR_OFFSET) / (weights[is_validation].sum() + WEIGHT_SUM_OFFSET)
    best_index = int(np.argmin(variances))

    add_points(is_validation, weights)
    add_points(loss_weights[best_index] > 2 * weights, loss_weights[best_index] - weights)
    noise_scale = np.sqrt(variances[best_index] * weights.mean())
    diagonal = build_diagonal(penalties[best_index])
    solution, error_draws = regression.draw_coefficient_errors(diagonal, noise_scale, COEFFICIENT_DRAW_COUNT, rng)
    return np.vstack([solution, error_draws.T]), float(np.sqrt(variances[best_index]))

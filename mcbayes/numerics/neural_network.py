"""A regression network with two hidden layers, trained by Adam (Kingma & Ba 2015).

It is too small to justify the start-up time of a deep-learning framework. Layers are float32 matrices without biases.
"""

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation

type NetworkLayers = tuple[Array, ...]

# Heuristic values.
HIDDEN_WIDTHS = (64, 32)
INITIAL_GAINS = (0.7, 1.0, 0.1)  # of each layer; initial weights have a standard deviation of gain / sqrt(inputs)
BATCH_SIZE = 160
LEARNING_RATE = 0.015
WARMUP_STEP_COUNT = 40
FIRST_MOMENT_RATE = 0.1  # Adam's 1 - beta_1
SECOND_MOMENT_RATE = 0.01  # Adam's 1 - beta_2
SECOND_MOMENT_OFFSET = 1e-8  # guards the division


def initialize_layers(input_count: int, rng: np.random.Generator) -> NetworkLayers:
    """Return random weight matrices for a network with `input_count` inputs and one output."""
    layers = []
    for fan_in, fan_out, gain in zip((input_count, *HIDDEN_WIDTHS), (*HIDDEN_WIDTHS, 1), INITIAL_GAINS, strict=True):
        weights = gain / np.sqrt(fan_in) * rng.normal(size=(fan_in, fan_out))
        layers.append(weights.astype(np.float32))
    return tuple(layers)


def compute_hidden_features(layers: NetworkLayers, inputs: Array) -> Array:
    """Return the activations of the last hidden layer, shape (n, width), for float32 inputs (n, input_count)."""
    activations = inputs
    for layer in layers[:-1]:
        activations = _compute_hyperbola(activations @ layer) - 1
    return activations


def train_layers(
    layers: NetworkLayers, inputs: Array, targets: Array, weights: Array, step_count: int, rng: np.random.Generator
) -> NetworkLayers:
    """Minimize the pseudo-Huber loss, with a learning rate that warms up and then decays linearly to 0.

    Args:
        layers: Initial weights, which are not modified.
        inputs: float32, shape (n, input_count).
        targets: Shape (n,).
        weights: Relative probability that a row is drawn into a batch, shape (n,).
        step_count: Number of batches.
        rng: Source of the batches.

    Returns:
        The trained weights.
    """
    parameters = np.concatenate([layer.ravel() for layer in layers])
    gradient, first_moment, second_moment = np.zeros((3, len(parameters)), np.float32)
    layer_views, gradient_views = _split_into_layers(parameters, layers), _split_into_layers(gradient, layers)
    repeat_counts = rng.multinomial(step_count * BATCH_SIZE, weights / weights.sum())
    batches = rng.permutation(np.repeat(np.arange(len(inputs)), repeat_counts)).reshape(step_count, BATCH_SIZE)
    targets = targets.astype(np.float32)[:, None]
    for step, rows in enumerate(batches, 1):
        poll_cancellation()
        _backpropagate_loss(layer_views, inputs.take(rows, axis=0), targets[rows], gradient_views)
        first_moment += FIRST_MOMENT_RATE * (gradient - first_moment)
        second_moment += SECOND_MOMENT_RATE * (gradient * gradient - second_moment)
        learning_rate = LEARNING_RATE * min(step / WARMUP_STEP_COUNT, 1 - step / step_count)
        parameters -= learning_rate * first_moment / np.sqrt(second_moment + SECOND_MOMENT_OFFSET)
    return tuple(layer.copy() for layer in layer_views)


def _backpropagate_loss(layers: NetworkLayers, inputs: Array, targets: Array, gradients: NetworkLayers) -> None:
    """Write the gradient of the summed loss into `gradients`. The derivative of h(x) = sqrt(1 + x^2) is x / h(x)."""
    first_layer, second_layer, output_layer = layers
    first_sums = inputs @ first_layer
    first_roots = _compute_hyperbola(first_sums)
    first_activations = first_roots - 1
    second_sums = first_activations @ second_layer
    second_roots = _compute_hyperbola(second_sums)
    second_activations = second_roots - 1
    residuals = second_activations @ output_layer - targets

    output_deltas = residuals / _compute_hyperbola(residuals)
    second_deltas = second_sums * (output_deltas * output_layer.T / second_roots)
    first_deltas = first_sums * (second_deltas @ second_layer.T / first_roots)
    np.matmul(inputs.T, first_deltas, out=gradients[0])
    np.matmul(first_activations.T, second_deltas, out=gradients[1])
    np.matmul(second_activations.T, output_deltas, out=gradients[2])


def _compute_hyperbola(values: Array) -> Array:
    """Return sqrt(1 + x^2): quadratic near 0, like a log-density, and linear far away, which limits extrapolation."""
    result = values * values
    result += 1
    return np.sqrt(result, out=result)


def _split_into_layers(vector: Array, layers: NetworkLayers) -> NetworkLayers:
    """Return views of a flat vector with the shapes of `layers`."""
    parts = np.split(vector, np.cumsum([layer.size for layer in layers])[:-1])
    return tuple(part.reshape(layer.shape) for part, layer in zip(parts, layers, strict=True))

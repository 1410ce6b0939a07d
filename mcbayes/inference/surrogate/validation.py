"""The errors of an emulated posterior, estimated by importance sampling from true calls that it was not fitted to."""

import numpy as np

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.surrogate.design import INVERSE_TEMPERATURE, PARTICLE_COUNT, EmulatedDensity, move_particles
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_log_sum_exp, normalize_log_weights, resample_systematic
from mcbayes.stats.diagnostics import SurrogateValidation

QUANTILE_LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])  # the median, and the ends of 68% and 95% intervals
# All heuristic.
MAX_LOG_RATIO = 50.0  # avoids overflow
MAX_KNOWN_ERROR = 1.0  # in log-density, at an evaluated point of significant density


def draw_validation_points(
    posterior: Evaluations, density: EmulatedDensity, point_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw half of the points from a tempered copy, and half from the posterior with a preference for large errors.

    Args:
        posterior: Draws from the emulated posterior, as `density` evaluates them.
        density: The frozen emulator.
        point_count: An even number, at most `PARTICLE_COUNT`.
        rng: The source of randomness.

    Returns:
        The points (point_count, d), and the weights that convert them to the emulated posterior, which sum to 1.
    """
    mean_variance = np.mean(posterior.blobs[:, 0] ** 2)

    def compute_preferences(evaluations: Evaluations) -> Array:
        return (1 + evaluations.blobs[:, 0] ** 2 / mean_variance) / 2

    log_ratios = (INVERSE_TEMPERATURE - 1) * posterior.log_likelihood
    particles = posterior[resample_systematic(normalize_log_weights(log_ratios), PARTICLE_COUNT, rng)]
    particles = move_particles(particles, density, rng)
    # The log of the tempered copy's integral over the posterior's, from the side on which the weights are bounded.
    log_normalizer = np.log(PARTICLE_COUNT) - compute_log_sum_exp((1 - INVERSE_TEMPERATURE) * particles.log_likelihood)
    preferred = posterior[resample_systematic(compute_preferences(posterior), point_count // 2, rng)]
    selected = Evaluations.concatenate([preferred, particles[: point_count // 2]])
    log_tempered = (INVERSE_TEMPERATURE - 1) * selected.log_likelihood - log_normalizer
    return selected.points, normalize_log_weights(-np.logaddexp(np.log(compute_preferences(selected)), log_tempered))


def estimate_errors(
    draws: Array, points: Array, weights: Array, log_ratios: Array, tolerance: float
) -> SurrogateValidation:
    """Estimate how the marginals and the evidence would change under the true likelihood.

    Each error is the magnitude of an importance sampling estimate plus its standard error.

    Args:
        draws: From the emulated posterior, shape (n, d).
        points: The validation points, shape (m, d).
        weights: Their weights under the emulated posterior, which sum to 1, shape (m,).
        log_ratios: Their true minus their emulated log-likelihood, shape (m,).
        tolerance: Copied to the result.
    """
    ratios = np.exp(np.clip(log_ratios, -MAX_LOG_RATIO, MAX_LOG_RATIO))
    mean_ratio = weights @ ratios
    weight_changes = weights * (ratios / mean_ratio - 1)
    evidence_error = abs(np.log(mean_ratio)) + np.linalg.norm(weight_changes)
    levels = QUANTILE_LEVELS[:, None]
    is_below = points[:, None] <= np.quantile(draws, QUANTILE_LEVELS, axis=0)
    terms = weight_changes[:, None, None] * (is_below - levels) / np.sqrt(levels * (1 - levels))
    quantile_errors = np.abs(terms.sum(axis=0)) + np.linalg.norm(terms, axis=0)
    return SurrogateValidation(float(quantile_errors.max()), float(evidence_error), tolerance, len(points))


def estimate_blob_error(draws: Array, errors: Array, weights: Array) -> float:
    """Return the largest root-mean-square of the blobs' `errors` (m, blobs), in standard deviations of `draws`."""
    root_mean_squares = np.sqrt(weights @ np.where(np.isnan(errors), np.inf, errors) ** 2)
    with np.errstate(all="ignore"):
        return float(np.where(root_mean_squares > 0, root_mean_squares / draws.std(axis=0), 0).max(initial=0))


def find_contradictions(known: Evaluations, density: EmulatedDensity, min_log_density: float) -> Array:
    """Return the mask of the true evaluations `known` that the emulator misses where either log-density is high."""
    emulated = density.evaluate_points(known.points).log_density
    is_significant = np.maximum(emulated, known.log_density) > min_log_density
    with np.errstate(invalid="ignore"):
        return is_significant & (np.abs(emulated - known.log_density) > MAX_KNOWN_ERROR)

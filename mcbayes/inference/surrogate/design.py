"""The choice of training points, from particles that follow a tempered copy of the emulated posterior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mcbayes.exceptions import EmulationError
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.surrogate.emulator import Emulator
from mcbayes.numerics.arrays import TINY, Array
from mcbayes.numerics.cancellation import poll_cancellation
from mcbayes.numerics.weights import clip_weights, normalize_log_weights, resample_systematic

# All heuristic.
PARTICLE_COUNT, MOVE_COUNT = 512, 24
INVERSE_TEMPERATURE = 0.5  # of the likelihood; widens a Gaussian by a factor of 1.4
STEP_FACTOR_RANGE, JUMP_PROBABILITY = (0.05, 1.0), 0.1
MIN_RESAMPLING_ESS = PARTICLE_COUNT / 3
ANCHOR_COUNT = 16
LAPLACE_INFLATION, MAX_LAPLACE_ROUND_COUNT = 1.2, 50
MAX_OPTIMISM = 3.0  # in log-density
FRONTIER_ERROR = 1.0  # in log-likelihood; below the error at which the emulator penalizes a point
FRONTIER_POWER, FRONTIER_MARGIN = 4.0, 3.0  # the search maximizes error^power x density, up to e^margin x its limit
FRONTIER_PARTICLE_COUNT, MIN_FRONTIER_ESS, FRONTIER_ROUND_COUNT = 192, 48, 3
TEMPERED_WEIGHT = 0.05  # in the variance that the design minimizes; the posterior has the rest


@dataclass(frozen=True)
class EmulatedDensity:
    """The `LogDensity` of an emulator. Its first blob is the standard error of the log-likelihood."""

    emulator: Emulator
    true_density: LogDensity

    def evaluate_points(self, points: Array) -> Evaluations:
        """Evaluate `points`, shape (n, d), at no true call."""
        poll_cancellation()
        points = self.true_density.space.wrap_points(points)
        log_prior = self.true_density.evaluate_prior(points)
        values, in_support = np.full((len(points), 2), -np.inf), np.isfinite(log_prior)
        if in_support.any():
            rows, errors = self.emulator.predict_likelihood(
                self.true_density.space.to_parameter_values(points[in_support])
            )
            values[in_support] = np.column_stack([rows[:, 0], errors])
        return Evaluations(points, log_prior, values[:, 0], values[:, 1:])


def compute_tempered_density(particles: Evaluations) -> Array:
    """Return the unnormalized log-density of the tempered copy, shape (n,)."""
    return particles.log_prior + INVERSE_TEMPERATURE * particles.log_likelihood


def compute_posterior_weights(particles: Evaluations) -> Array:
    """Return the normalized weights (n,) that convert tempered particles to the posterior, plus one standard error."""
    optimism = np.minimum(particles.blobs[:, 0], MAX_OPTIMISM)
    return normalize_log_weights((1 - INVERSE_TEMPERATURE) * particles.log_likelihood + optimism)


def estimate_emulator_error(particles: Evaluations) -> float:
    """Return the predicted root-mean-square error of the log-likelihood under the posterior."""
    return float(np.sqrt(compute_posterior_weights(particles) @ particles.blobs[:, 0] ** 2))


def draw_laplace_points(
    optima: Sequence[LocalOptimum], density: LogDensity, point_count: int, rng: np.random.Generator
) -> Array:
    """Draw equally from the inflated Laplace approximations of `optima`, within the prior: shape (point_count, d).

    Raises:
        EmulationError: The prior excludes almost every draw.
    """
    centers = np.array([optimum.point for optimum in optima])
    axes = np.array([optimum.compute_axes() for optimum in optima])
    points = centers[:0]
    for _ in range(MAX_LAPLACE_ROUND_COUNT):
        indices = np.arange(PARTICLE_COUNT) % len(optima)
        offsets = np.matvec(axes[indices], rng.standard_normal((PARTICLE_COUNT, centers.shape[1])))
        draws = density.space.wrap_points(centers[indices] + LAPLACE_INFLATION * offsets)
        points = np.vstack([points, draws[np.isfinite(density.evaluate_prior(draws))]])
        if len(points) >= point_count:
            return points[:point_count]
    raise EmulationError("the prior excludes most of the region around the mode")


def update_particles(
    particles: Evaluations, density: EmulatedDensity, anchors: Array, rng: np.random.Generator
) -> Evaluations:
    """Reweight, resample and move `particles` to a new emulator.

    A few of `anchors` (n, d), points of high true density, rejoin them, so that no known region is lost.

    Raises:
        EmulationError: The emulated density is zero at every particle.
    """
    current = density.evaluate_points(particles.points)
    log_weights = compute_tempered_density(current) - compute_tempered_density(particles)
    if not np.isfinite(log_weights).any():
        raise EmulationError("the emulated likelihood is zero around the mode")
    resampled = current[resample_systematic(clip_weights(log_weights, MIN_RESAMPLING_ESS), PARTICLE_COUNT, rng)]
    rejoined = density.evaluate_points(rng.permutation(anchors)[:ANCHOR_COUNT])
    combined = Evaluations.concatenate([rejoined[np.isfinite(rejoined.log_density)], resampled])
    return move_particles(combined[:PARTICLE_COUNT], density, rng)


def move_particles(
    particles: Evaluations,
    density: EmulatedDensity,
    rng: np.random.Generator,
    compute_target: Callable[[Evaluations], Array] = compute_tempered_density,
) -> Evaluations:
    """Take differential evolution steps (ter Braak 2006) of random length under the log-density `compute_target`."""
    count = len(particles)
    for _ in range(MOVE_COUNT):
        differences = particles.points[rng.permutation(count)] - particles.points[rng.permutation(count)]
        factors = np.exp(rng.uniform(*np.log(STEP_FACTOR_RANGE), count))
        factors[rng.random(count) < JUMP_PROBABILITY] = 1  # between modes
        proposals = density.evaluate_points(particles.points + factors[:, None] * differences)
        log_ratios = compute_target(proposals) - compute_target(particles)
        is_accepted = log_ratios > -rng.exponential(size=count)
        particles = Evaluations.concatenate([particles, proposals])[np.arange(count) + count * is_accepted]
    return particles


def find_frontier(
    particles: Evaluations, density: EmulatedDensity, min_log_density: float, rng: np.random.Generator
) -> Evaluations:
    """Return points above `min_log_density` at which the emulator is unreliable, from a search around `particles`.

    Such a point can have little mass and still lead to much more, as where the training points end on a thin ridge.
    """

    def compute_target(evaluations: Evaluations) -> Array:
        errors = np.clip(evaluations.blobs[:, 0], TINY, FRONTIER_ERROR)
        return np.minimum(evaluations.log_density - min_log_density, FRONTIER_MARGIN) + FRONTIER_POWER * np.log(errors)

    for _ in range(FRONTIER_ROUND_COUNT):
        weights = clip_weights(compute_target(particles), MIN_FRONTIER_ESS)
        particles = particles[resample_systematic(weights, FRONTIER_PARTICLE_COUNT, rng)]
        particles = move_particles(particles, density, rng, compute_target)
    return particles[(particles.blobs[:, 0] > FRONTIER_ERROR) & (particles.log_density > min_log_density)]


def select_design_points(particles: Evaluations, emulator: Emulator, point_count: int) -> Array:
    """Greedily select the particles that most reduce the weighted variance at all of them (Cohn 1996).

    Returns:
        Shape (min(point_count, len(particles)), d).
    """
    weights = (1 - TEMPERED_WEIGHT) * compute_posterior_weights(particles) + TEMPERED_WEIGHT / len(particles)
    covariance = emulator.predict_covariance(particles.points)
    indices: list[int] = []
    for _ in range(min(point_count, len(particles))):
        poll_cancellation()
        variances = np.maximum(np.diag(covariance), 0) + emulator.process.noise_variance
        reductions = weights @ covariance**2 / variances
        reductions[indices] = -1
        indices.append(best := int(reductions.argmax()))
        covariance -= np.outer(covariance[best], covariance[best] / variances[best])
    return particles.points[indices]

"""Sequential design: alternately fit the emulator, and evaluate the points that most improve its posterior."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcbayes.exceptions import EmulationError
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import PosteriorDensity
from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.nan_boundary import MIN_DENSITY_QUANTILE
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.surrogate import design
from mcbayes.inference.surrogate.archive import EvaluationArchive
from mcbayes.inference.surrogate.emulator import Emulator, compute_bulk_deficit, count_quadratic_features, fit_emulator
from mcbayes.inference.surrogate.validation import find_contradictions
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import resample_systematic, solve_tempering_exponent

# All heuristic. Errors are predicted errors of the log-likelihood, as from `estimate_emulator_error`.
BATCH_SIZE = 16  # design and validation batches are multiples of this, whatever the number of workers
INITIAL_POINTS_PER_DIMENSION, INITIAL_POINTS_PER_FEATURE = 8, 1.6
DESIGN_GROWTH, MAX_DESIGN_BATCH_SIZE = 0.15, 128
ANNEALING_GROWTH, INITIAL_ESS_FRACTION = 2.0, 0.5
MAX_ANNEALING_ERROR = 1.0  # the inverse temperature rises only while the tempered error is below this
MAX_ANNEALING_POINT_COUNT, MAX_TRAINING_POINT_COUNT = 800, 2000
MAX_SCALAR_POINT_COUNT = 800  # a tenth of an easy exact fit; a log-likelihood seldom repays more
RETAINED_DEFICIT_RATIO = 3.0
MIN_STALLED_POINT_COUNT, MIN_GAIN_PER_DOUBLING, STALL_WINDOW = 400, 1.5, 3
TRAINING_DENSITY_MARGIN = 1.0  # so that the check on the final draws, which reach further, rarely fails
MAX_LOCALIZED_ERROR = 0.5  # below it, the particles show where the posterior is


def round_to_batches(point_count: float) -> int:
    """Round up to a multiple of `BATCH_SIZE`."""
    return BATCH_SIZE * math.ceil(point_count / BATCH_SIZE)


class EmulatorTrainer:
    """Trains an emulator of the true `density`, whose calls go through `archive`. Call a `start_` method first.

    Every method raises `EmulationError` if emulation fails, and `RunStoppedError` if the budget ends.

    Attributes:
        training: The training points with their true values.
        emulator: The latest fit.
        particles: From the tempered copy of its posterior.
    """

    def __init__(self, density: PosteriorDensity, archive: EvaluationArchive, rng: np.random.Generator) -> None:
        self.density, self.archive, self.rng = density, archive, rng
        self.training = self.particles = density.history.best[:0]
        self.emulator: Emulator | None = None
        self._design_round_count = 0

    def start_from_prior(self, reference: ReferenceSampler) -> None:
        """Anneal from the prior to the posterior, no faster than the emulator becomes accurate at each temperature."""
        points = reference.draw_points(self.rng, design.PARTICLE_COUNT)
        if reference.start is not None:
            points[0] = reference.start
        points = points[np.isfinite(self.density.evaluate_prior(points))]
        draws = self._initialize_points(points, INITIAL_POINTS_PER_DIMENSION * points.shape[1]).log_likelihood
        finite = draws[np.isfinite(draws)]
        if len(finite) < len(draws) / 2 or (reference.start is not None and not np.isfinite(draws[0])):
            raise EmulationError("the likelihood excludes start, or most of the prior")
        density = self._update_emulator(
            solve_tempering_exponent(finite - finite.max(), INITIAL_ESS_FRACTION * len(finite))
        )
        while (inverse_temperature := density.emulator.inverse_temperature) < 1:
            if design.estimate_emulator_error(self.particles) < MAX_ANNEALING_ERROR:
                inverse_temperature = min(1, ANNEALING_GROWTH * inverse_temperature)
                density = self._move_particles(replace(density.emulator, inverse_temperature=inverse_temperature))
            elif len(self.training) < MAX_ANNEALING_POINT_COUNT:
                self._add_design_points(density.emulator)
                density = self._update_emulator(inverse_temperature)
            else:
                raise EmulationError("the forward model is too irregular over the prior")
        # A stationary kernel fits the posterior's region better without the distant points.
        best = self.training[np.argsort(-self.training.log_density, kind="stable")]
        max_deficit = RETAINED_DEFICIT_RATIO * compute_bulk_deficit(points.shape[1])
        is_retained = best.log_density > best.log_density[0] - max_deficit
        self.training = best[: max(is_retained.sum(), INITIAL_POINTS_PER_DIMENSION * points.shape[1] // 2, BATCH_SIZE)]
        self._add_design_points(density.emulator)

    def start_from_optima(self, optima: Sequence[LocalOptimum]) -> None:
        """Begin with draws from the Laplace approximations of `optima`."""
        points = design.draw_laplace_points(optima, self.density, design.PARTICLE_COUNT, self.rng)
        dimension = points.shape[1]
        feature_count = count_quadratic_features(dimension) if self.archive.forward_model.is_scalar else 0
        self._initialize_points(
            points, max(INITIAL_POINTS_PER_DIMENSION * dimension, INITIAL_POINTS_PER_FEATURE * feature_count)
        )

    def train_emulator(self, target_error: float, max_error: float) -> design.EmulatedDensity:
        """Add points until the error is below `target_error`, and no true evaluation contradicts the emulator.

        An error that has stopped decreasing, as with a solver's numerical noise, need only be below `max_error`.
        """
        errors_by_count: dict[int, float] = {}
        while True:
            density = self._update_emulator(1.0)
            point_count, error = len(self.training), design.estimate_emulator_error(self.particles)
            earlier_errors = [value for count, value in errors_by_count.items() if count <= point_count / 2]
            earlier_error = max(earlier_errors[-STALL_WINDOW:], default=np.inf)
            has_stalled = point_count > MIN_STALLED_POINT_COUNT and earlier_error < MIN_GAIN_PER_DOUBLING * error
            # A first fit underestimates its error.
            is_accurate = error < (max_error if has_stalled else target_error) and self._design_round_count > 0
            if is_accurate and self.check_coverage(density, self._draw_posterior(), TRAINING_DENSITY_MARGIN):
                return density
            if error < MAX_LOCALIZED_ERROR:
                self.find_missed_points(density, self._draw_posterior())
            if has_stalled and not is_accurate:
                raise EmulationError(f"the emulator's error in log-likelihood stopped decreasing, at {error:.2g}")
            errors_by_count[point_count] = error
            if len(self.training) == point_count:
                self._add_design_points(density.emulator)

    def add_points(self, points: Array) -> Evaluations:
        """Evaluate `points` (n, d) for the next fit, and return their true values."""
        evaluations = self.density.evaluate_points(points)
        self.training = Evaluations.concatenate([self.training, evaluations[np.isfinite(evaluations.log_prior)]])
        return evaluations

    def check_coverage(self, density: design.EmulatedDensity, draws: Evaluations, margin: float = 0.0) -> bool:
        """Return whether the emulator is reliable wherever the density is as high as at its posterior `draws`.

        If it is not, some points at which it is unreliable or wrong join the training points. `margin` extends the
        region to a lower log-density.
        """
        missed = self.find_missed_points(density, draws)
        is_trained = (missed[:, None] == self.training.points).all(axis=2).any(axis=1)
        new_points = [self.rng.permutation(missed[~is_trained])[:BATCH_SIZE]]
        starts = Evaluations.concatenate([self.particles, draws])
        frontier = design.find_frontier(starts, density, _compute_min_log_density(draws) - margin, self.rng)
        if len(frontier):
            new_points.append(design.select_design_points(frontier, density.emulator, BATCH_SIZE))
        self.add_points(np.vstack(new_points))
        return not len(missed) and not len(frontier)

    def find_missed_points(self, density: design.EmulatedDensity, draws: Evaluations) -> Array:
        """Return the evaluated points that contradict `density`. No training can correct one of zero true density."""
        known = self.density.evaluate_points(self.archive.get_points())
        missed = known[find_contradictions(known, density, _compute_min_log_density(draws))]
        if (is_excluded := ~np.isfinite(missed.log_density)).any():
            point = self.density.space.format_point(missed.points[is_excluded][0])
            raise EmulationError(f"the log-likelihood is -inf or NaN at {point}, beside the posterior's mass")
        return missed.points

    def _initialize_points(self, points: Array, training_count: float) -> Evaluations:
        """Make `points` the particles, and the first of them the training points."""
        zeros = np.zeros(len(points))
        self.particles, self.training = Evaluations(points, zeros, zeros, zeros[:, None]), self.training[:0]
        self.emulator, self._design_round_count = None, 0
        return self.add_points(points[: round_to_batches(max(training_count, 2 * BATCH_SIZE))])

    def _add_design_points(self, emulator: Emulator) -> None:
        point_count = round_to_batches(min(DESIGN_GROWTH * len(self.training), MAX_DESIGN_BATCH_SIZE))
        self.add_points(design.select_design_points(self.particles, emulator, point_count))
        self._design_round_count += 1

    def _update_emulator(self, inverse_temperature: float) -> design.EmulatedDensity:
        space, forward_model = self.density.space, self.archive.forward_model
        predictions = self.archive.evaluate_predictions(space.to_parameter_values(self.training.points))
        if len(self.training) > (MAX_SCALAR_POINT_COUNT if forward_model.is_scalar else MAX_TRAINING_POINT_COUNT):
            raise EmulationError(f"the emulator was not accurate after {self.archive.request_count:,} calls")
        try:
            emulator = fit_emulator(
                forward_model, space, self.training, predictions, inverse_temperature, self.emulator, self.rng
            )
        except ValueError as error:  # scipy's response to a singular or non-finite matrix
            raise EmulationError(f"the emulator could not be fitted ({error})") from error
        return self._move_particles(emulator)

    def _move_particles(self, emulator: Emulator) -> design.EmulatedDensity:
        density, training = design.EmulatedDensity(emulator, self.density), self.training
        log_densities = training.log_prior + emulator.inverse_temperature * training.log_likelihood
        is_anchor = log_densities > log_densities.max() - compute_bulk_deficit(self.density.space.dimension)
        self.particles = design.update_particles(self.particles, density, training.points[is_anchor], self.rng)
        self.emulator = emulator
        return density

    def _draw_posterior(self) -> Evaluations:
        weights = design.compute_posterior_weights(self.particles)
        return self.particles[resample_systematic(weights, design.PARTICLE_COUNT, self.rng)]


def _compute_min_log_density(draws: Evaluations) -> float:
    return float(np.quantile(draws.log_density, MIN_DENSITY_QUANTILE))

"""Trust-region maximization of the posterior density in the user's coordinates, within bounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcbayes.inference.common.mode_search.optimization.optima import (
    NEGLIGIBLE_LOG_RATIO,
    LocalOptimum,
    find_optimum_index,
)
from mcbayes.inference.common.mode_search.optimization.problem import SearchBox, SearchEvaluations, SearchTask
from mcbayes.inference.common.mode_search.optimization.projection import evaluate_projected, project_points
from mcbayes.inference.common.mode_search.optimization.quadratic_models import (
    QuadraticModel,
    build_initial_steps,
    fit_gauss_newton_model,
    fit_newton_model,
    get_parameter_scales,
)
from mcbayes.inference.common.mode_search.optimization.quasi_newton import maximize_unconstrained
from mcbayes.inference.common.propriety import DIVERGENCE_THRESHOLD
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.box_quadratic import maximize_box_quadratic

# Without residuals, a Newton model takes d (d + 3) / 2 calls. Above these dimensions BFGS is cheaper.
MAX_NEWTON_DIMENSION, MAX_QUADRATIC_DIMENSION = 20, 100
BFGS_PROGRESS_WINDOW = 4  # iterations, plus half the dimension
MAX_ITERATIONS = 80
MAX_TRIALS = 7  # per quadratic model
GAIN_TOLERANCE = 0.01  # in log-density
NOISE_GAIN_TOLERANCE = 3.0  # in standard deviations of the noise
DAMPING_FACTORS = np.append(4.0 ** -np.arange(15), 0)  # of the damping that gives a steepest-ascent step
BOUNDARY_FRACTION = 0.9  # a nonlinear parameter covers at most this share of its distance to a bound
RADIUS_GROWTH, RADIUS_SHRINKAGE = 3.0, 0.25
GOOD_GAIN_RATIO, POOR_GAIN_RATIO = 0.6, 0.2  # of actual to predicted gain
MIN_TRUST_WIDTHS = 3.0  # conditional standard deviations in a unit trust radius
PROGRESS_WINDOW = 3  # iterations
PROGRESS_EXTRAPOLATION = 10.0  # heuristic: windows of the present gain within which a start must become competitive
SINGULARITY_WINDOW = 6  # iterations
SINGULARITY_LOG_CHANGE = 3.0  # heuristic
MAX_CAPTURE_DEFICIT, CAPTURE_TOLERANCE = 8.0, 0.3  # heuristic: four standard deviations, and a relative error
MIN_PREFETCH_GAIN = 0.1  # heuristic, in log-density: after a smaller step the optimization is likely to end
MAX_CONVERGED_STEP_GROWTH, MAX_STEP_GROWTH_ITERATIONS = 3.0, 8  # heuristic
UNIFORM_PRECISION = 12.0  # of a uniform distribution of unit width


def _is_singular(path: Sequence[LocalOptimum]) -> bool:
    """Return whether the density keeps rising while the Laplace mass falls, as in the neck of a funnel."""
    window = path[-1 - SINGULARITY_WINDOW :]
    if len(window) <= SINGULARITY_WINDOW:
        return False
    gains = np.diff([iterate.log_density for iterate in window])
    if gains.min() < SINGULARITY_LOG_CHANGE / SINGULARITY_WINDOW:
        return False
    mass_changes = np.diff([iterate.log_mass for iterate in window])
    return bool(np.median(mass_changes) < 0 and mass_changes.sum() < -SINGULARITY_LOG_CHANGE)


@dataclass(frozen=True)
class _Step:
    """The result of one trust-region iteration.

    Attributes:
        end: The next iterate.
        radius: The next trust radius.
        predicted_gain: The gain of the undamped model.
        is_reliable: Whether the first trial was accepted as it was, so that the next one probably is too.
        probes: The first stencil of the model at `end`, if it was evaluated in the same batch.
    """

    end: SearchEvaluations
    radius: float
    predicted_gain: float = np.inf
    is_reliable: bool = False
    probes: SearchEvaluations | None = None


@dataclass
class LocalOptimizer:
    """Creates the concurrent optimizations of one batch of starts, which share the best log-density.

    Attributes:
        box: The bounds.
        is_linear: Mask of the parameters that variable projection solves for, shape (d,).
        has_residuals: Whether evaluations have residuals.
        noise: Standard deviation of the noise in the log-likelihood.
        known_optima: An optimization stops near one of these. Each converged optimization adds its own.
        best_log_density: An optimization that progresses slowly far below this value is abandoned.
        iterates: The point and log-density of every iterate so far.
        compute_gradients: As in `PosteriorDensity`, if the model has a gradient.
    """

    box: SearchBox
    is_linear: Array
    has_residuals: bool
    noise: float = 0.0
    known_optima: list[LocalOptimum] = field(default_factory=list)
    best_log_density: float = -np.inf
    iterates: list[tuple[Array, float]] = field(default_factory=list)
    compute_gradients: Callable[[Array, Array], Array] | None = None

    def maximize_density(self, start: Array, is_free: Array | None = None) -> SearchTask[LocalOptimum | None]:
        """Maximize from `start` (d,) over the parameters in `is_free`, by default all continuous ones.

        Returns:
            The end point, or None if the density is zero at `start`.
        """
        box = self.box
        is_free = ~box.integer if is_free is None else is_free & ~box.integer
        if self._should_use_bfgs(is_free):
            return (yield from self._maximize_by_bfgs(start, is_free))
        current = (yield from evaluate_projected(start[None], box, self.is_linear & is_free))[0]
        if not np.isfinite(current.log_density):
            return None
        steps = build_initial_steps(current.points, box, is_free, self.is_linear, self.noise)
        tolerance = GAIN_TOLERANCE + NOISE_GAIN_TOLERANCE * self.noise
        history, model, has_converged = [float(current.log_density)], None, False
        step = _Step(current, radius=1.0)
        path: list[LocalOptimum] = []
        for iteration in range(MAX_ITERATIONS if is_free.any() else 0):
            self.best_log_density = max(self.best_log_density, history[-1])
            if known := self._find_known_optimum(current.points, history[-1]):
                return replace(known, hit_count=1)
            if (new_model := (yield from self._fit_model(current, steps, is_free, step.probes))) is None:
                break
            model, steps = new_model, new_model.steps
            if iteration:
                path.append(self._build_optimum(current, model, is_free, has_converged=False))
            if _is_singular(path):
                return replace(path[-1 - SINGULARITY_WINDOW], is_singular=True)
            step = yield from self._take_step(step, model, is_free, tolerance)
            current, predicted_gain = step.end, step.predicted_gain
            history.append(float(current.log_density))
            self.iterates.append((current.points, history[-1]))
            # The first model's finite-difference steps are a guess, so it cannot end the optimization.
            # Nor can one whose steps are so short that its curvature is noise.
            is_noise = self.noise and np.max(np.abs(steps) / model.units[:, None]) > MAX_CONVERGED_STEP_GROWTH
            is_final = iteration and not (is_noise and iteration < MAX_STEP_GROWTH_ITERATIONS)
            if is_final and (predicted_gain < tolerance or history[-1] - history[-3] < tolerance):
                has_converged = True
                break
            has_diverged = box.compute_log_distances(current.points).max() > DIVERGENCE_THRESHOLD
            if has_diverged or (iteration and self._is_uncompetitive(history)):
                break
        optimum = self._build_optimum(current, model, is_free, has_converged)
        if has_converged and np.array_equal(is_free, ~box.integer):
            self.known_optima.append(optimum)
        return optimum

    def _fit_model(
        self, center: SearchEvaluations, steps: Array, is_free: Array, probes: SearchEvaluations | None = None
    ) -> SearchTask[QuadraticModel | None]:
        if self.has_residuals:
            return fit_gauss_newton_model(center, steps, self.box, is_free, self.noise, probes)
        return fit_newton_model(center, steps, self.box, is_free, self.noise, probes, self.compute_gradients)

    def _find_known_optimum(self, point: Array, log_density: float) -> LocalOptimum | None:
        """Return the known optimum that is near `point` and whose Laplace approximation predicts `log_density`."""
        for optimum in self.known_optima:
            deficit = optimum.log_density - log_density
            if -GAIN_TOLERANCE - NOISE_GAIN_TOLERANCE * self.noise < deficit < MAX_CAPTURE_DEFICIT:
                error = optimum.compute_squared_distance(self.box.compute_offsets(point, optimum.point)) / 2 - deficit
                has_same_integers = np.array_equal(*np.rint([point, optimum.point])[:, self.box.integer])
                if has_same_integers and abs(error) < CAPTURE_TOLERANCE * (1 + deficit):
                    return optimum
        return None

    def _should_use_bfgs(self, is_free: Array) -> bool:
        if self.has_residuals:
            return False
        return is_free.sum() > (MAX_QUADRATIC_DIMENSION if self.is_linear.all() else MAX_NEWTON_DIMENSION)

    def _maximize_by_bfgs(self, start: Array, is_free: Array) -> SearchTask[LocalOptimum | None]:
        """Maximize in unconstrained coordinates, with gradients alone."""
        known_optima, window, is_abandoned = self.known_optima, BFGS_PROGRESS_WINDOW + len(start) // 2, False

        def should_stop(point: Array, log_density: float, values: list[float]) -> bool:
            nonlocal is_abandoned
            self.best_log_density = max(self.best_log_density, log_density)
            self.iterates.append((point, log_density))
            is_abandoned = self._is_uncompetitive([value - values[-1] + log_density for value in values], window)
            return is_abandoned or find_optimum_index(known_optima, point, log_density, self.box) is not None

        result = yield from maximize_unconstrained(start, self.box.transform, is_free, should_stop)
        if result is None:
            return None
        return self._build_optimum(*result, is_free, has_converged=not is_abandoned)

    def _is_uncompetitive(self, history: list[float], window: int = PROGRESS_WINDOW) -> bool:
        deficit = self.best_log_density - history[-1] - NEGLIGIBLE_LOG_RATIO - len(self.is_linear)
        if len(history) <= window:
            return False
        return PROGRESS_EXTRAPOLATION * (history[-1] - history[-1 - window]) < deficit

    def _take_step(self, previous: _Step, model: QuadraticModel, is_free: Array, tolerance: float) -> SearchTask[_Step]:
        """Try shorter and shorter steps from `previous.end`, until one raises the density."""
        current, radius = previous.end, previous.radius
        box, point = self.box, current.points
        is_damped = ~self.is_linear[is_free]
        fractions = np.where(is_damped, BOUNDARY_FRACTION, 1)
        lower, upper = fractions * (box.lower - point)[is_free], fractions * (box.upper - point)[is_free]
        lower, upper = lower / model.units, upper / model.units
        scales = self._compute_trust_scales(point, model, is_free) / model.units
        for attempt in range(MAX_TRIALS):
            damping = np.linalg.norm((model.gradient * scales)[is_damped]) / radius
            penalties = np.diag(np.where(is_damped, damping / scales**2, 0))
            precisions = model.precision + DAMPING_FACTORS[:, None, None] * penalties
            gradients = np.broadcast_to(model.gradient, precisions.shape[:2])
            steps = maximize_box_quadratic(gradients, precisions, lower, upper)[0]
            gains = steps @ model.gradient - np.vecdot(steps @ model.precision, steps) / 2
            lengths = np.linalg.norm(steps / scales * is_damped, axis=1)
            index = np.argmax(np.where(lengths <= max(radius, lengths[0]), gains, -np.inf))
            if not gains[index] > 0:
                break
            trial_point = point.copy()
            trial_point[is_free] += steps[index] * model.units
            points = box.clip_points(trial_point)[None]
            # Evaluating the next stencil with a trial that is likely to succeed halves the sequential batches.
            should_prefetch = previous.is_reliable and not attempt and gains[index] > MIN_PREFETCH_GAIN
            if should_prefetch and not self._find_known_optimum(points[0], current.log_density + gains[index]):
                points = np.vstack(
                    [points, next(self._fit_model(replace(current, points=points[0]), model.steps, is_free))]
                )
            evaluations = yield points
            trial = evaluations[:1]
            if gains[index] > tolerance and trial.log_density[0] - current.log_density < GOOD_GAIN_RATIO * gains[index]:
                trial = yield from project_points(trial, box, self.is_linear & is_free)  # follows a curved valley
            gain_ratio = (trial.log_density[0] - current.log_density) / gains[index]
            if gain_ratio > GOOD_GAIN_RATIO:
                radius = max(radius, RADIUS_GROWTH * lengths[index])
            elif gain_ratio < POOR_GAIN_RATIO and gains[index] > tolerance and lengths[index] > 0:
                radius = RADIUS_SHRINKAGE * lengths[index]
            if gain_ratio > 0:
                is_unprojected = trial.log_density[0] == evaluations.log_density[0]
                is_reliable = is_unprojected and not attempt and gain_ratio > POOR_GAIN_RATIO
                probes = evaluations[1:] if is_unprojected and len(points) > 1 else None
                return _Step(trial[0], radius, float(gains.max()), is_reliable, probes)
            if gains[index] < tolerance or not lengths[index]:
                break
        return _Step(current, radius, float(gains.max()))

    def _compute_trust_scales(self, point: Array, model: QuadraticModel, is_free: Array) -> Array:
        """Return Marquardt's scaling, limited by each parameter's magnitude so that an inert one cannot diverge."""
        widths = np.diag(model.precision) ** -0.5
        distance = np.nanmax(np.append(np.abs(model.gradient * widths), MIN_TRUST_WIDTHS))
        widths = widths * model.units
        magnitudes = get_parameter_scales(point, self.box)[is_free]
        can_change_sign = ((self.box.lower < 0) & (self.box.upper > 0))[is_free]
        floors = np.minimum(
            MIN_TRUST_WIDTHS * widths, np.where(can_change_sign, self.box.spans[is_free], 10 * magnitudes)
        )
        return np.fmin(np.maximum(magnitudes, floors), distance * widths)

    def _build_optimum(
        self, current: SearchEvaluations, model: QuadraticModel | None, is_free: Array, has_converged: bool
    ) -> LocalOptimum:
        box = self.box
        is_bounded = np.isfinite(box.upper - box.lower) | box.periodic
        widths = np.where(is_bounded, box.spans, np.maximum(box.spans, np.abs(current.points)))
        widths = np.where(box.integer, 1, widths)
        units, precision = widths.copy(), np.zeros((len(widths), len(widths)))
        if model is not None and np.isfinite(model.precision).all():
            # At a bound the density falls exponentially, at the rate of the gradient.
            gaps = np.where(
                model.gradient > 0, (box.upper - current.points)[is_free], (current.points - box.lower)[is_free]
            )
            rates = np.where(np.abs(model.gradient) * gaps < model.units, model.gradient, 0)
            precision[np.ix_(is_free, is_free)] += model.precision + np.diag(rates**2)
            units[is_free] = model.units
        precision += np.diag(np.maximum(UNIFORM_PRECISION * (units / widths) ** 2, np.finfo(float).tiny))
        inverse_widths = np.sqrt(np.diag(precision))
        residuals = current.residuals
        chi_squared = float(residuals @ residuals)
        lag_product = residuals[1:] @ residuals[:-1]
        return LocalOptimum(
            point=current.points,
            log_density=float(current.log_density),
            log_likelihood=float(current.log_likelihood),
            widths=units / inverse_widths,
            scaled_precision=precision / inverse_widths / inverse_widths[:, None],
            chi_squared=chi_squared,
            correlation_score=float(np.sqrt(len(residuals)) * lag_product / chi_squared) if chi_squared else 0.0,
            has_converged=has_converged,
        )

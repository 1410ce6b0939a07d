"""Mistakes that show in a log-density's values: a wrong sign, a missing logarithm, or too little precision."""

import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mcbayes.model.callables import BoundCallable
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior

# These thresholds are heuristics, unless an origin is given.
VANISHING_RATIO = 1e-6  # of the maximum: a density falls this low, and a log-density rarely levels off at 0
MIN_VANISHING_FRACTION = 0.25
UNIT_INTEGRAL_TOLERANCE = 0.02
INTEGRATION_POINT_COUNT = 1024
BISECTION_COUNT = 30  # the bracket shrinks to 1e-9, over which a square root changes by 3e-5
MIN_JUMP_RATIO = 1e-3  # of the change over the whole bisected segment
MIN_VARYING_LEVELS = 4  # fewer distinct values may be deliberate weights or penalties
PLATEAU_TRIAL_COUNT = 16
MAX_DENSITY_FLOOR = 0.2  # of the maximum: a Gaussian falls below it at 1.8 standard deviations
MIN_LOG2_RAY_FRACTION = -32.0
HALF_WIDTH_BISECTION_COUNT = 11  # locates the half width to 1%
MIN_TAIL_RATIO = 0.02  # at twice the half width: 1/16 for a Gaussian, and under 0.02 for log(1 + 15 Gaussian)
MIN_FALLING_EXPONENT = 0.1
MIN_PENALTY_VARIATION = 0.1
EXTREME_RANK = 0.02  # a likelihood maximum within this quantile of the edge of the draws is not a peak
MAX_EXTREME_RANK = 0.15  # in d dimensions the best draw is less extreme in each: EXTREME_RANK ** (1 / d), up to this
MAX_PROFILE_COUNT = 6
PROFILE_POINT_COUNT = 13
MIN_LOG_RISE = 1.0
MIN_PARABOLA_CURVATURE = MIN_LOG_RISE / 4  # on [-1, 1], such a parabola rises by at least MIN_LOG_RISE / 4
LOCAL_STEP_QUANTILE = 0.25  # of the draws' distances from the best one, so that a step stays within one mode
MIN_SLOPE_RATIO = 0.7  # of successive slopes towards the maximum; a Gaussian peak gives 1/3
MAX_SLOPE_RATIO = 4.0  # a parabola gives under 2, and the pole of an arcsine density over 10
PARABOLA_TOLERANCE = 1e-6  # relative; above float32 rounding
MAX_QUANTIZATION_STEP = 0.5  # rounding to this step changes a density by up to 28%
MAX_PLATEAU_COUNT = 8
MIN_LATTICE_STEP = 2.0  # a step of 1 also arises from counting
MIN_LATTICE_LEVELS = 4
LATTICE_POINT_COUNT = 32
MAX_LATTICE_EXPANSION = 4.0
FLOAT32_OFFSETS = (0, 0.2, -1, 1)  # in spacings: a float32 value, a point that rounds to it, and its neighbors

OVERRIDE_ADVICE = "If these are the intended log-densities, subtract a constant so that some are negative."
INDICATOR_MESSAGE = (
    "log_prior returns only 1 and 0, like an indicator function, so it excludes nothing. "
    f"Return 0 where allowed and -np.inf elsewhere. {OVERRIDE_ADVICE}"
)


def check_log_prior(model: Model, points: Array) -> None:
    """Report a mistaken `log_prior` before the run, from its values at `points`, shape (n, d).

    Raises:
        ValueError: It is an indicator function.

    Warns:
        UserWarning: It resembles a density or has the wrong sign. A valid log-density can too, so the run continues.
    """
    message = diagnose_log_prior(model, points)
    if message == INDICATOR_MESSAGE:
        raise ValueError(message)
    if message:
        warnings.warn(message, UserWarning, stacklevel=1)


def diagnose_log_prior(model: Model, points: Array) -> str | None:
    """Return a message if a plain `log_prior` is an indicator or a density at `points`, shape (n, d)."""
    if not isinstance(model.prior_term, BoundCallable):
        return None
    values = _evaluate_prior_term(model, points)
    points, values = points[np.isfinite(values)], values[np.isfinite(values)]
    if not len(values) or values.min() < 0 or values.min() == values.max():
        return None
    if np.isin(values, (0, 1)).all():
        return INDICATOR_MESSAGE
    if _is_power_law(model, points, values):
        return None
    if _is_upward_parabola(points, values):
        return f"log_prior has the wrong sign: it is a parabola with a minimum. Negate it. {OVERRIDE_ADVICE}"
    is_vanishing = values < VANISHING_RATIO * values.max()
    has_vanishing_tail = is_vanishing.mean() > MIN_VANISHING_FRACTION and values[is_vanishing].any()
    has_zero_region = _has_jump_to_zero(functools.partial(_evaluate_prior_term, model), points, values)
    if (
        has_vanishing_tail
        or has_zero_region
        or _has_density_form(points, values)
        or _has_unit_integral(model, model.prior_term)
    ):
        return (
            "log_prior is never negative and has the form of a probability density. "
            f"Return its logarithm (logpdf, not pdf), and -np.inf where the density is 0. {OVERRIDE_ADVICE}"
        )
    return None


def _evaluate_prior_term(model: Model, points: Array) -> Array:
    with np.errstate(all="ignore"):
        return GuardedLogPrior(model)(points, include_declared=False)


def _fit_exactly(regressors: Array, values: Array) -> Array | None:
    """Return the slopes, shape (k,), if `values` is affine in `regressors` (n, k). Non-finite columns get 0."""
    design = np.column_stack([np.where(np.isfinite(regressors).all(axis=0), regressors, 0), np.ones(len(values))])
    scales = np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny)
    coefficients, _, rank, _ = np.linalg.lstsq(design / scales, values)
    is_exact = np.abs(design / scales @ coefficients - values).max() < PARABOLA_TOLERANCE * np.ptp(values)
    return (coefficients / scales)[:-1] if is_exact and len(values) > 2 * rank else None


@np.errstate(all="ignore")
def _is_power_law(model: Model, points: Array, values: Array) -> bool:
    """Return whether `values` is the logarithm of a power law. `-log(x)` integrates to 1 on (0, 1) by coincidence."""
    low, high = np.array([variable.bounds for variable in model.free]).T
    distances = np.abs(np.hstack([points, 1 - points, points - low, high - points]))
    return _fit_exactly(np.log(distances), values) is not None


@np.errstate(all="ignore")
def _is_upward_parabola(points: Array, values: Array) -> bool:
    """Return whether `values` is a sum of parabolas, one of which rises to both sides of a minimum among `points`."""
    standardized = (points - points.mean(axis=0)) / points.std(axis=0)
    if (coefficients := _fit_exactly(np.hstack([standardized, standardized**2]), values)) is None:
        return False
    slopes, curvatures = coefficients.reshape(2, -1)
    vertices = -slopes / (2 * curvatures)
    margins = np.minimum(vertices - standardized.min(axis=0), standardized.max(axis=0) - vertices)
    return bool(((margins > 0) & (curvatures * margins**2 > MIN_LOG_RISE)).any())


@np.errstate(all="ignore")
def _has_density_form(points: Array, values: Array) -> bool:
    """Return whether the positive `values` follow a Gaussian, an exponential or a falling power law such as 1 / x."""
    is_positive = values > np.finfo(float).tiny
    if len(np.unique(values[is_positive])) < MIN_VARYING_LEVELS:
        return False
    points, log_values = points[is_positive], np.log(values[is_positive])
    centered = points - np.median(points, axis=0)
    if _fit_exactly(np.hstack([centered, centered**2]), log_values) is not None:
        return True
    exponents = _fit_exactly(np.log(np.abs(points)), log_values)
    return exponents is not None and bool(exponents.min() < -MIN_FALLING_EXPONENT)


def _has_jump_to_zero(evaluate: Callable[[Array], Array], points: Array, values: Array) -> bool:
    """Return whether a function varies in one region and jumps to exactly 0 in another, as in `else: return 0`.

    Args:
        evaluate: The function, from shape (n, d) to (n,).
        points: Shape (n, d).
        values: Its values there, shape (n,).
    """
    is_zero, is_nonzero = values == 0, np.isfinite(values) & (values != 0)
    if not is_zero.any() or len(np.unique(values[is_nonzero])) < MIN_VARYING_LEVELS:
        return False
    zero_point, edge_point = points[is_zero][0], points[is_nonzero][0]
    edge_value = initial_value = values[is_nonzero][0]
    is_integer = (np.rint(points) == points).all(axis=0)
    for _ in range(BISECTION_COUNT):
        midpoint = np.where(is_integer, edge_point, (zero_point + edge_point) / 2)
        if (value := evaluate(midpoint[None])[0]) == 0:
            zero_point = midpoint
        else:
            edge_point, edge_value = midpoint, value
    is_bracketed = edge_value != initial_value and np.array_equal(zero_point[is_integer], edge_point[is_integer])
    return bool(is_bracketed and np.isfinite(edge_value) and abs(edge_value) > MIN_JUMP_RATIO * abs(initial_value))


def _has_unit_integral(model: Model, prior_term: BoundCallable) -> bool:
    """Return whether `log_prior` itself integrates to 1 over the bounds of the parameters that it reads."""
    from scipy.stats import qmc

    low, high = np.array([variable.bounds for variable in model.free]).T
    if not np.isfinite(high - low).all():
        return False
    points = low + (high - low) * qmc.Sobol(len(low), rng=0).random(INTEGRATION_POINT_COUNT)
    is_read = [variable.name.partition("[")[0] in prior_term.names for variable in model.free]
    integral = _evaluate_prior_term(model, points).mean() * np.prod((high - low)[is_read])
    return bool(abs(integral - 1) < UNIT_INTEGRAL_TOLERANCE)


@dataclass(frozen=True)
class LikelihoodCheck:
    """Tests of a user's log-likelihood. They call it only if its values at the posterior draws are suspicious.

    Args:
        model: The fitted model.
        draws: Posterior draws, shape (n, d).
        values: Their log-likelihood, shape (n,).
        prior_points: Points that cover the prior, shape (m, d).
        evaluate_likelihood: Maps points inside the prior's support to their log-likelihood and blobs.
    """

    model: Model
    draws: Array
    values: Array
    prior_points: Array
    evaluate_likelihood: Callable[[Array], Array]

    def find_problems(self) -> Iterator[str]:
        """Yield a message, with the remedy, for each mistake found."""
        if self._lacks_logarithm():
            yield (
                "log_likelihood is never negative and falls towards 0 like a probability density. If it returns the "
                f"likelihood, return its logarithm: -chi2 / 2, not exp(-chi2 / 2). {OVERRIDE_ADVICE}"
            )
        elif self._has_zero_plateau():
            yield (
                "log_likelihood is exactly 0 at most draws, and jumps to varying negative values elsewhere, so the "
                "result lies in the region where it returns 0. To exclude that region, return -np.inf there. If the "
                "shape is intended, subtract a constant."
            )
        elif name := self._find_inverted_parameter():
            yield (
                f"log_likelihood has the wrong sign: it is positive, and has a minimum in {name} in place of a "
                "maximum. If it returns chi-squared, return -chi2 / 2; if a negative log-likelihood, negate it. "
                "If the shape is intended, subtract a constant so that the values are negative."
            )
        if (step := self._estimate_quantization_step()) >= MAX_QUANTIZATION_STEP:
            yield (
                f"log_likelihood is quantized in steps of {step:g}, which distorts the posterior. Compute it in "
                "float64, not float32, and leave out large constant terms so that no precision is lost."
            )
        if name := self._find_quantized_parameter():
            yield (
                f"log_likelihood rounds {name} to float32, whose precision is too low for the width of its "
                f"posterior. Compute in float64, or subtract a reference value from {name} and the data."
            )

    @property
    def _best_point(self) -> Array:
        return self.draws[self.values.argmax()]

    @property
    def _is_continuous(self) -> Array:
        return np.array([not variable.integer for variable in self.model.free])

    def _evaluate_allowed(self, points: Array) -> Array:
        """Return the log-likelihood, shape (n,), with NaN outside the prior's support."""
        is_allowed = np.isfinite(self.model.evaluate_prior(points, probing=True))
        values = np.full(len(points), np.nan)
        values[is_allowed] = self.evaluate_likelihood(points[is_allowed])[:, 0]
        return values

    def _evaluate_profile(self, index: int, coordinates: Array) -> Array:
        """Return the log-likelihood at the best point, with parameter `index` set to each of `coordinates`."""
        points = np.tile(self._best_point, (len(coordinates), 1))
        points[:, index] = coordinates
        return self._evaluate_allowed(points)

    def _lacks_logarithm(self) -> bool:
        """Return whether the function is non-negative and either a probability or a Gaussian-like peak above 1."""
        peak = self.values.max()
        if self.values.min() < 0 or peak == 0:
            return False
        if peak <= 1:  # the draws cover the prior
            if np.median(self.values) < VANISHING_RATIO * peak:
                return True
            centered = self.draws - self.draws.mean(axis=0)
            is_parabola = _fit_exactly(np.hstack([centered, centered**2]), self.values) is not None
            return bool(self.values.min() < MAX_DENSITY_FLOOR * peak) and not is_parabola
        for point in self.prior_points[:PLATEAU_TRIAL_COUNT]:
            if (value := self._evaluate_allowed(point[None])[0]) < 0:
                return False
            if value < VANISHING_RATIO * peak:
                return self._has_gaussian_tail(point)
        return False

    def _has_gaussian_tail(self, far_point: Array) -> bool:
        """Return whether, towards `far_point` (d,), the value at twice the half width is that of a bell curve.

        A log-likelihood that levels off at 0, such as log(1 + signal / background), has fallen much further there.
        """
        peak = self.values.max()

        def evaluate_ray(log_fraction: float) -> float:
            offset = 2**log_fraction * (far_point - self._best_point) * self._is_continuous
            return float(self._evaluate_allowed((self._best_point + offset)[None])[0] / peak)

        inner, outer = MIN_LOG2_RAY_FRACTION, 0.0
        for _ in range(HALF_WIDTH_BISECTION_COUNT):
            midpoint = (inner + outer) / 2
            inner, outer = (midpoint, outer) if evaluate_ray(midpoint) > 0.5 else (inner, midpoint)
        return MIN_TAIL_RATIO < evaluate_ray(outer + 1) < 0.5

    def _has_zero_plateau(self) -> bool:
        if self.values.max() != 0 or np.median(self.values) != 0:
            return False
        points = np.vstack([self._best_point, self.prior_points[:PLATEAU_TRIAL_COUNT]])
        values = self._evaluate_allowed(points)
        penalties = -values[np.isfinite(values) & (values != 0)]
        if not len(penalties) or np.ptp(penalties) < MIN_PENALTY_VARIATION * penalties.min():
            return False  # a large, nearly constant penalty in place of -inf
        return _has_jump_to_zero(self._evaluate_allowed, points, values)

    def _find_inverted_parameter(self) -> str | None:
        if self.values.max() <= 0 or not np.ptp(self.values) or not len(self.prior_points):
            return None
        ranks = np.minimum(
            np.mean(self.draws < self._best_point, axis=0), np.mean(self.draws > self._best_point, axis=0)
        )
        is_periodic = np.array([variable.periodic for variable in self.model.free])
        max_rank = min(EXTREME_RANK ** (1 / len(ranks)), MAX_EXTREME_RANK)
        is_candidate = (ranks < max_rank) & self._is_continuous & ~is_periodic
        indices = [index for index in np.argsort(ranks, kind="stable") if is_candidate[index]]
        return next((self.model.free[i].name for i in indices[:MAX_PROFILE_COUNT] if self._is_inverted(i)), None)

    def _is_inverted(self, index: int) -> bool:
        """Return whether the profile is an upward parabola, or falls to one interior minimum and rises again."""
        column, best = self.draws[:, index], self._best_point[index]
        step = np.sign(column.mean() - best) * np.quantile(np.abs(column - best), LOCAL_STEP_QUANTILE)
        near, far = -np.diff([self.values.max(), *self._evaluate_profile(index, best + step * np.array([0.5, 1]))])
        if near < MIN_SLOPE_RATIO * far or near > MAX_SLOPE_RATIO * far:
            return False  # it levels off, as at a peak, or has an integrable pole
        quantiles = np.quantile(self.prior_points[:, index], np.linspace(0, 1, PROFILE_POINT_COUNT))
        coordinates = np.unique([best, *quantiles])
        profile = self._evaluate_profile(index, coordinates)
        coordinates, profile = coordinates[np.isfinite(profile)], profile[np.isfinite(profile)]
        if len(profile) < PROFILE_POINT_COUNT // 2:
            return False
        tolerance = PARABOLA_TOLERANCE * np.abs(profile).max()
        parabola, _ = np.polynomial.Polynomial.fit(coordinates, profile, 2, full=True)  # full: no RankWarning
        is_parabola = np.abs(parabola(coordinates) - profile).max() < tolerance
        if is_parabola and parabola.coef[2] > max(tolerance, MIN_PARABOLA_CURVATURE):
            return True
        minimum_index, differences = profile.argmin(), np.diff(profile)
        is_unimodal = (differences[:minimum_index] < 0).all() and (differences[minimum_index:] > 0).all()
        return bool(is_unimodal and min(profile[0], profile[-1]) - profile.min() > MIN_LOG_RISE)

    def _estimate_quantization_step(self) -> float:
        """Return the spacing of the values that the log-likelihood can take near the posterior."""
        levels = np.unique(self.values)
        is_float32 = np.array_equal(levels.astype(np.float32), levels)
        step = float(np.spacing(np.abs(levels).min().astype(np.float32 if is_float32 else float)))
        if step >= MAX_QUANTIZATION_STEP or len(levels) > MAX_PLATEAU_COUNT or not self._is_continuous.all():
            return step
        # A constant added in float64 hides the type, but the values remain on a lattice whose step is a power of 2.
        center = self.draws.mean(axis=0)
        indices = np.linspace(0, len(self.draws) - 1, LATTICE_POINT_COUNT).astype(int)
        expansions = np.linspace(1, MAX_LATTICE_EXPANSION, LATTICE_POINT_COUNT)[:, None]
        outer_values = self._evaluate_allowed(center + expansions * (self.draws[indices] - center))
        gaps = np.diff(np.union1d(levels, outer_values[np.isfinite(outer_values)]))
        if len(gaps) + 1 < MIN_LATTICE_LEVELS:
            return step
        lattice_step = 2 ** np.rint(np.log2(gaps.min()))
        is_lattice = np.allclose(gaps / lattice_step, np.rint(gaps / lattice_step), rtol=0, atol=PARABOLA_TOLERANCE)
        return float(lattice_step) if is_lattice and lattice_step >= MIN_LATTICE_STEP else step

    def _find_quantized_parameter(self) -> str | None:
        """Return a parameter in which the log-likelihood is constant between, but not across, float32 values."""
        rounded = self._best_point.astype(np.float32)
        spacings = np.spacing(np.abs(rounded)).astype(float)
        is_candidate = (spacings > self.draws.std(axis=0) / 2) & (np.abs(rounded) >= np.finfo(np.float32).tiny)
        for index in np.flatnonzero(is_candidate & self._is_continuous)[:MAX_PROFILE_COUNT]:
            coordinates = float(rounded[index]) + spacings[index] * np.array(FLOAT32_OFFSETS)
            central, same_cell, *adjacent = self._evaluate_profile(index, coordinates)
            if np.isfinite(central) and central == same_cell and np.nanmax(np.abs([0, *(adjacent - central)])) > 0:
                return self.model.free[index].name
        return None

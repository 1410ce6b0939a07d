"""The likelihood of a curve through points with errors in both coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, softmax

from mcbayes.likelihoods.arguments import NON_NEGATIVE, POSITIVE, ParameterValues, build_argument, count_parameter_sets
from mcbayes.likelihoods.curves import Curve
from mcbayes.likelihoods.independent import NORMAL_SCORES, IndependentLikelihood
from mcbayes.likelihoods.population import NODE_WEIGHTS, build_population, build_posterior_nodes, compute_normal_logpdf
from mcbayes.model.term import DeclaredUnits
from mcbayes.numerics.arrays import Array
from mcbayes.validation.alignment import DataIndex
from mcbayes.validation.data import (
    convert_attribute_unit,
    get_attribute_unit_text,
    get_unit,
    require_elements,
    require_exact_integers,
    validate_column,
)

# Heuristic grid for each true x, in standard deviations from its mean. The two end segments extend to infinity.
GRID_SCORES = np.linspace(-5, 5, 41)
SEGMENT_MIDPOINTS = (GRID_SCORES[1:] + GRID_SCORES[:-1]) / 2
SEGMENT_VARIANCE = (GRID_SCORES[1] - GRID_SCORES[0]) ** 2 / 12  # of a uniform distribution over one segment
RELATIVE_ROUNDING_ERROR = 1e-14  # of a second difference: about 50 times the machine epsilon
LINEARITY_TOLERANCE = 1e-10  # heuristic: second differences, relative to the noise, that are treated as zero
KNOT_SD_FACTOR = 1.5  # heuristic: covers the skewed tail that curvature causes
SEGMENT_STARTS, SEGMENT_ENDS = np.r_[-np.inf, GRID_SCORES[1:-1]], np.r_[GRID_SCORES[1:-1], np.inf]
SEGMENT_MASSES = ndtr(SEGMENT_ENDS) - ndtr(SEGMENT_STARTS)


class NormalXY(IndependentLikelihood):
    """Points on a curve, with Gaussian errors in x and y. Each true x is integrated out, exactly for a line.

    The data are the y values, given the measured x.

    Args:
        x: The measured abscissae.
        y: The measured ordinates.
        f: The curve, `f(x, ...)`, with parameters by name. It must be elementwise in x.
        x_sd: The errors in x, which may be zero.
        y_sd: The errors in y.
        scatter: Extra scatter in y, added in quadrature.
        correlation: The correlation of each point's two errors.
        population: The distribution of the true x, which corrects the attenuation of a slope. "fitted" is a normal
            distribution whose mean and sd are inferred and marginalized, and `(mean, sd)` a known one. "plug-in" fixes
            them at their maximum likelihood, which is faster but understates the errors if `x_sd` is large. Use "flat"
            if `x` is a setting about which the true value varies (Berkson errors).
    """

    has_tails = False

    def __init__(
        self,
        x: Any,
        y: Any,
        f: Callable[..., Any],
        x_sd: Any,
        y_sd: Any,
        *,
        scatter: Any = 0,
        correlation: Any = 0,
        population: Any = "fitted",
    ) -> None:
        self.unit = get_unit(y)
        self.observed = validate_column("y", y, self.unit)
        size = self.observed.size
        self.index = index = DataIndex.from_data("y", y)
        curve = Curve(f, x).bind_to_data(size, self.unit, index)
        if curve.x is None:
            raise ValueError(f"x has shape {np.shape(x)}, but there are {size} data. Give one number for each.")
        require_exact_integers("x", x)
        x_sd = convert_attribute_unit("x_sd", index.align("x_sd", x_sd), get_attribute_unit_text(x))
        y_sd = convert_attribute_unit("y_sd", y_sd, get_attribute_unit_text(y))
        correlation = index.align("correlation", correlation)
        self.x, self.curve = validate_column("x", curve.x), curve.at
        self.x_sd = np.broadcast_to(validate_column("x_sd", x_sd, get_unit(x), size), size)
        require_elements("x_sd", self.x_sd, self.x_sd >= 0, "zero or more")
        correlation = validate_column("correlation", correlation, size=size)
        require_elements("correlation", correlation, np.abs(correlation) < 1, "between -1 and 1")
        self._correlation = np.where(self.x_sd > 0, correlation, 0)

        estimate = build_population(population, self.x, self.x_sd, get_unit(x))
        true_x_mean, true_x_sd = estimate.condition_on(self.x, self.x_sd)
        true_x = true_x_mean[:, None] + true_x_sd[:, None] * GRID_SCORES
        if isinstance(population, str) and population == "fitted" and np.isfinite(estimate.sd):
            node_means, node_sds = build_posterior_nodes(estimate, self.x, self.x_sd).condition_on(self.x, self.x_sd)
            # The mean and sd of each true x at each population node, in the units of GRID_SCORES: (nodes, 1, data).
            score_unit = np.where(self.x_sd > 0, true_x_sd, 1)
            self._score_means = ((node_means - true_x_mean) / score_unit)[:, None]
            self._score_sds = np.where(self.x_sd > 0, node_sds / score_unit, 1)[:, None]
            self.latent_weights = NODE_WEIGHTS
        self._x_residuals = (self.x[:, None] - true_x) / np.where(self.x_sd > 0, self.x_sd, 1)[:, None]
        no_scatter = isinstance(scatter, int | float) and scatter == 0
        self.arguments = {
            "f": curve.moved_to(true_x.ravel()),
            "y_sd": build_argument("y_sd", y_sd, size, POSITIVE, self.unit, index),
            "scatter": build_argument("scatter", scatter, size, NON_NEGATIVE, None if no_scatter else self.unit, index),
        }

    def _convert_arguments(self, units: DeclaredUnits) -> None:
        super()._convert_arguments(units)
        self.curve = self.arguments["f"].at  # type: ignore[attr-defined]

    @property
    def width(self) -> int:
        return self._x_residuals.size

    def build_distribution(self, values: ParameterValues) -> ConvolvedCurve:
        ordinates, y_sd, scatter = (argument.evaluate(values) for argument in self.arguments.values())
        ordinates = np.broadcast_to(ordinates, (len(ordinates), self.width)).reshape(
            len(ordinates), *self._x_residuals.shape
        )
        if self._correlation.any():
            ordinates = ordinates + (self._correlation * y_sd)[..., None] * self._x_residuals
        sd = np.sqrt(y_sd**2 * (1 - self._correlation**2) + scatter**2)
        return ConvolvedCurve(ordinates, sd, (y_sd <= 0) | (scatter < 0))

    def compute_latent_logpdf(self, values: ParameterValues) -> Array:
        """Reweight each datum's integral over its true x from the estimated population to each node.

        The weight is averaged over a normal approximation to the true x given y, which is exact for a line.
        """
        if self.latent_weights is None:
            return super().compute_latent_logpdf(values)
        terms, mean, variance = self.build_distribution(values).condition_on(self.observed)
        # The log weight at the score u is offset + slope * u - precision * u² / 2.
        precision = self._score_sds**-2 - 1
        slope = self._score_means / self._score_sds**2
        offset = -0.5 * slope * self._score_means - np.log(self._score_sds)
        shrinkage = 1 + precision * variance
        exponent = (slope * (mean + 0.5 * slope * variance) - 0.5 * precision * mean**2) / shrinkage
        return np.where(np.isfinite(terms), terms + offset + exponent - 0.5 * np.log(shrinkage), terms)

    def _draw_data(self, values: ParameterValues, rng: np.random.Generator) -> Array:
        if self.latent_weights is None:
            return super()._draw_data(values, rng)
        set_count = count_parameter_sets(values)
        nodes = rng.choice(self.latent_weights.size, set_count, p=self.latent_weights)
        shape = (set_count, self.observed.size)
        return self.build_distribution(values).draw(shape, rng, self._score_means[nodes, 0], self._score_sds[nodes, 0])

    def _compute_expected(self, values: ParameterValues) -> Array:
        return self.build_distribution(values).compute_moments()[0]

    def _compute_spread(self, values: ParameterValues) -> Array:
        return self.build_distribution(values).compute_moments()[1]

    def _replace_data(self, data: Any) -> None:
        self.observed = validate_column("y", data, self.unit if get_unit(data) else None, self.observed.size).reshape(
            -1
        )


@dataclass(frozen=True)
class ConvolvedCurve:
    """The distribution of g(u) + noise, for a standard normal u and a piecewise linear g through `ordinates`.

    Each segment is integrated exactly, so the noise may be far smaller than the change of g over a segment.
    """

    ordinates: Array  # (n, data, grid)
    sd: Array
    impossible: Array

    @cached_property
    def _second_differences(self) -> Array:
        return np.diff(self.ordinates, 2)

    @cached_property
    def _segments(self) -> tuple[Array, Array, Array]:
        """The intercepts, slopes and weights. Segments where the curve is undefined have weight 0."""
        # A chord lies, on average, a twelfth of the second difference above the curve.
        second_differences = np.pad(
            np.nan_to_num(self._second_differences, posinf=0, neginf=0), ((0, 0), (0, 0), (1, 1)), mode="edge"
        )
        ordinates = self.ordinates - second_differences / 12
        slopes = np.diff(ordinates) / np.diff(GRID_SCORES)
        intercepts = ordinates[..., :-1] - slopes * GRID_SCORES[:-1]
        is_defined = np.isfinite(slopes)
        weights = is_defined / (is_defined * SEGMENT_MASSES).sum(axis=-1, keepdims=True)
        return np.where(is_defined, intercepts, 0), np.where(is_defined, slopes, 0), weights

    def logpdf(self, x: Array) -> Array:
        return self.condition_on(x)[0]

    def condition_on(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the log-density at `x`, and the mean and variance (at most 1) of u given `x`."""
        first, last = self.ordinates[..., 0], self.ordinates[..., -1]
        rounding_error = RELATIVE_ROUNDING_ERROR * (np.abs(first) + np.abs(last))
        is_linear = np.abs(self._second_differences).max(axis=-1) < LINEARITY_TOLERANCE * self.sd + rounding_error
        result = _condition_line(x - (first + last) / 2, (last - first) / np.ptp(GRID_SCORES), self.sd)
        if not is_linear.all():
            pairs = zip(result, self._condition_segments(x), strict=True)
            result = tuple(np.where(is_linear, linear, curved) for linear, curved in pairs)
        terms, mean, variance = result
        return np.where(self.impossible, -np.inf, terms), mean, variance

    def _condition_segments(self, x: Array) -> tuple[Array, Array, Array]:
        intercepts, slopes, weights = self._segments
        line_terms, means, variances = _condition_line(x[..., None] - intercepts, slopes, self.sd[..., None])
        sds = np.sqrt(variances)
        log_masses = _compute_log_normal_mass((SEGMENT_STARTS - means) / sds, (SEGMENT_ENDS - means) / sds)
        segment_terms = line_terms + log_masses + np.log(weights)
        # Approximate the truncation to each segment by a normal window with the segment's moments.
        gain = SEGMENT_VARIANCE / (SEGMENT_VARIANCE + variances)
        positions = np.clip(SEGMENT_MIDPOINTS + gain * (means - SEGMENT_MIDPOINTS), SEGMENT_STARTS, SEGMENT_ENDS)
        probabilities = softmax(segment_terms, axis=-1)
        mean = (probabilities * positions).sum(axis=-1)
        variance = (probabilities * ((positions - mean[..., None]) ** 2 + gain * variances)).sum(axis=-1)
        return logsumexp(segment_terms, axis=-1), mean, np.minimum(variance, 1)

    def compute_log_tail(self, x: Array, below: bool) -> Array:
        raise TypeError("With errors in x there are no tail probabilities.")

    def draw(self, shape: tuple[int, int], rng: np.random.Generator, u_mean: Any = 0.0, u_sd: Any = 1.0) -> Array:
        """Return random data of `shape`, for u ~ N(`u_mean`, `u_sd`²) restricted to where the curve is defined."""
        intercepts, slopes, weights = (np.broadcast_to(part, (*shape, SEGMENT_MASSES.size)) for part in self._segments)
        u_mean, u_sd = np.broadcast_to(u_mean, shape), np.broadcast_to(u_sd, shape)
        start_levels = ndtr((SEGMENT_STARTS - u_mean[..., None]) / u_sd[..., None])
        masses = np.diff(start_levels, append=1)
        cumulative_masses = np.cumsum(weights * masses, axis=-1)
        segments = (cumulative_masses[..., :-1] < rng.random((*shape, 1)) * cumulative_masses[..., -1:]).sum(axis=-1)
        index = (*np.indices(shape, sparse=True), segments)
        u = u_mean + u_sd * ndtri(start_levels[index] + masses[index] * rng.random(shape))
        draws = intercepts[index] + slopes[index] * u + self.sd * rng.standard_normal(shape)
        return np.where(self.impossible | np.isnan(weights[..., 0]), np.nan, draws)

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the mean and standard deviation, each of shape (n, data)."""
        is_defined = np.isfinite(self.ordinates)
        ordinates, weights = np.where(is_defined, self.ordinates, 0), is_defined * np.exp(-(GRID_SCORES**2) / 2)
        weights /= weights.sum(axis=-1, keepdims=True)
        mean = (weights * ordinates).sum(axis=-1)
        return mean, np.sqrt((weights * (ordinates - mean[..., None]) ** 2).sum(axis=-1) + self.sd**2)

    def compute_knots(self) -> Array:
        mean, sd = self.compute_moments()
        return mean + KNOT_SD_FACTOR * sd * NORMAL_SCORES


def _compute_log_normal_mass(low: Array, high: Array) -> Array:
    """Return log(Φ(high) - Φ(low)), reflected into the lower tail to preserve precision."""
    log_upper, log_lower = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
    return np.where(log_upper > -np.inf, log_upper + np.log(-np.expm1(log_lower - log_upper)), -np.inf)


def _condition_line(residual: Array, slope: Array, sd: Array) -> tuple[Array, Array, Array]:
    """Return the log-density of `residual` = slope * u + noise, and the mean and variance of u given it."""
    total_variance = sd**2 + slope**2
    return compute_normal_logpdf(residual, total_variance), slope * residual / total_variance, sd**2 / total_variance

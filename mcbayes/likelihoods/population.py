"""The normal population of the true x values behind measurements with errors, and its posterior uncertainty."""

from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, optimize, special

from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import require_elements, validate_column

# Gauss-Hermite orders. The y values narrow the posterior of the mean by up to √2, and that of the variance by up to 2.
MEAN_NODE_COUNT = 5
VARIANCE_NODE_COUNT = 13
VARIANCE_GRID_SIZE = 301  # heuristic: points at which the posterior of the variance is tabulated
MAX_LOG_VARIANCE_OFFSET = 30  # from the maximum likelihood estimate; the posterior tail is below 1e-6 for two data
FIT_TOLERANCE = 1e-10  # on the population's sd, relative to the range of x

_MEAN_SCORES, _MEAN_WEIGHTS = special.roots_hermitenorm(MEAN_NODE_COUNT)
_VARIANCE_SCORES, _VARIANCE_WEIGHTS = special.roots_hermitenorm(VARIANCE_NODE_COUNT)
NODE_WEIGHTS = np.outer(_VARIANCE_WEIGHTS, _MEAN_WEIGHTS).ravel() / (2 * np.pi)


class Population(NamedTuple):
    """A normal distribution of the true x. Its fields are scalars, or have shape (nodes, 1)."""

    mean: Any
    sd: Any

    def condition_on(self, x: Array, x_sd: Array) -> tuple[Array, Array]:
        """Return the mean and sd of each true x, given its measurement `x` with error `x_sd`."""
        reliability = 1 / (1 + (x_sd / self.sd) ** 2)
        return x + (1 - reliability) * (self.mean - x), x_sd * np.sqrt(reliability)


def compute_normal_logpdf(residual: Array, variance: Array) -> Array:
    """Return the log-density of a zero-mean normal distribution."""
    return -0.5 * (residual**2 / variance + np.log(2 * np.pi * variance))


def build_population(declaration: Any, x: Array, x_sd: Array, unit: Any) -> Population:
    """Return the population for the `population` argument of `NormalXY`, by maximum likelihood if it is fitted.

    Raises:
        ValueError: If `declaration` is invalid, or the fitted sd does not exceed the median of `x_sd`.
    """
    if not isinstance(declaration, str):
        mean, sd = (float(validate_column("population", value, unit, 1).item()) for value in declaration)
        require_elements("The population's sd", np.array(sd), sd > 0, "positive")
        return Population(mean, sd)
    if declaration not in ("fitted", "plug-in", "flat"):
        raise ValueError(f"population must be 'fitted', 'plug-in', 'flat' or (mean, sd), got {declaration!r}.")
    if declaration == "flat" or not x_sd.any():
        return Population(0.0, np.inf)
    x_range = np.ptp(x)

    def compute_cost(relative_sd: float) -> float:
        return -_profile_mean(x, (relative_sd * x_range) ** 2 + x_sd**2).log_likelihood

    sd = 0.0
    if x_range:
        sd = optimize.minimize_scalar(compute_cost, bounds=(0, 1), options={"xatol": FIT_TOLERANCE}).x * x_range
    if sd <= np.median(x_sd):
        raise ValueError(
            "x varies little more than its errors x_sd, so the spread of the true x cannot be fitted well enough. "
            "Give population=(mean, sd), or population='flat' if x is a setting."
        )
    return Population(_profile_mean(x, sd**2 + x_sd**2).mean, sd)


def build_posterior_nodes(estimate: Population, x: Array, x_sd: Array) -> Population:
    """Return quadrature nodes, with NODE_WEIGHTS, for the posterior of the population given `x`.

    The prior is uniform in the mean and in log(sd² + median(x_sd)²), the reference prior for equal errors.

    Args:
        estimate: The maximum likelihood population.
        x: The measurements, shape (data,).
        x_sd: Their errors, shape (data,).
    """
    error_variance = np.median(x_sd) ** 2
    total_variance = estimate.sd**2 + error_variance
    min_offset = np.log(max(error_variance / total_variance, np.exp(-MAX_LOG_VARIANCE_OFFSET)))
    offset_sd = np.sqrt(2 / x.size)  # asymptotic
    grid_start, grid_end = np.arcsinh(np.array([min_offset, MAX_LOG_VARIANCE_OFFSET]) / offset_sd)
    offsets = offset_sd * np.sinh(np.linspace(grid_start, grid_end, VARIANCE_GRID_SIZE + 1)[1:])  # excludes sd = 0

    def fit_mean(offset: float) -> _MeanProfile:
        return _profile_mean(x, total_variance * np.exp(offset) - error_variance + x_sd**2)

    log_posterior = np.array([fit.log_likelihood + np.log(fit.standard_error) for fit in map(fit_mean, offsets)])
    cdf = integrate.cumulative_trapezoid(special.softmax(log_posterior), offsets, initial=0)
    node_offsets = np.interp(special.ndtr(_VARIANCE_SCORES), cdf / cdf[-1], offsets)
    means = [fit.mean + fit.standard_error * _MEAN_SCORES for fit in map(fit_mean, node_offsets)]
    sds = np.sqrt(total_variance * np.exp(node_offsets) - error_variance)
    return Population(np.reshape(means, (-1, 1)), np.repeat(sds, MEAN_NODE_COUNT)[:, None])


class _MeanProfile(NamedTuple):
    mean: float
    standard_error: float
    log_likelihood: float


def _profile_mean(x: Array, variances: Array) -> _MeanProfile:
    """Return the maximum likelihood mean of `x` for known total `variances`."""
    mean = float(np.average(x, weights=1 / variances))
    return _MeanProfile(mean, np.sum(1 / variances) ** -0.5, compute_normal_logpdf(x - mean, variances).sum())

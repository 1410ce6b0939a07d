"""Normalization of user-defined priors, whose density need not integrate to 1 over their support."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from mcbayes.distributions.base import UnivariateDistribution
from mcbayes.distributions.fitted_density import fit_density
from mcbayes.distributions.scipy_adapter import as_distribution, has_explicit_quantiles
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.density_scan import scan_density
from mcbayes.numerics.quadrature import QuadratureRule, build_gauss_legendre_rule
from mcbayes.numerics.transforms import dequantize_bounds, dequantize_points, quantize_points
from mcbayes.numerics.weights import compute_weighted_norm

FINE_RULE, COARSE_RULE = build_gauss_legendre_rule(12), build_gauss_legendre_rule(7)  # they differ by the error
INITIAL_NODE_COUNT = 512  # heuristic; evenly spaced over a finite support
INITIAL_OFFSET_RANGE = (1e-6, 1e6)  # heuristic; of geometrically spaced nodes on an infinite support
QUANTILE_LEVELS = np.linspace(0.005, 0.995, 100)  # midpoints of the percentiles, which locate the mass
LOG_MASS_TOLERANCE = 1e-7  # below the accuracy that quadrature states for the evidence
SIGNIFICANT_ERRORS = 4.0  # heuristic: a log mass within this many errors of 0 is taken to be 0
MAX_ENUMERATED_INTEGERS = 2**20  # on each side of the median; heuristic: 16 MB for each array
MAX_TAIL_RATIO = 15.0  # of the mass beyond the enumerated integers to that in their outer half, for a tail of k^-1.1

# Importance sampling of a joint density; heuristic values.
TRAINING_DRAW_COUNT = 4000
IMPORTANCE_BATCH_SIZE = 20_000
MAX_IMPORTANCE_BATCHES = 10
TARGET_LOG_ERROR = 0.002


class LogMass(NamedTuple):
    """The log of a density's integral, and its standard error."""

    log: float = 0.0
    error: float = 0.0

    @property
    def is_significant(self) -> bool:
        """Whether the integral differs from 1 by more than its error."""
        return abs(self.log) > SIGNIFICANT_ERRORS * self.error + LOG_MASS_TOLERANCE


class RenormalizedDistribution(UnivariateDistribution):
    """A distribution defined by the density of `source` alone, integrated over cells.

    Args:
        source: Supplies `logpdf`, `support` and `repr`. Its cdf and its draws are not used.
        edges: Sorted cell edges, shape (n + 1,); for an integer distribution, its n values.
    """

    def __init__(self, source: UnivariateDistribution, edges: Array) -> None:
        self.source, self.integer, self.edges = source, source.integer, edges
        if self.integer:
            self._nodes = edges[:, None]
            log_weights = coarse_log_weights = _evaluate_log_density(source, self._nodes)
        else:
            self._nodes, log_weights = self._apply_rule(edges[:-1], edges[1:], FINE_RULE)
            coarse_log_weights = self._apply_rule(edges[:-1], edges[1:], COARSE_RULE)[1]
        log_mass = float(special.logsumexp(log_weights))
        self._weights = np.exp(log_weights - log_mass)
        cell_errors = self._weights.sum(axis=1) - np.exp(coarse_log_weights - log_mass).sum(axis=1)
        self.log_mass = LogMass(log_mass, float(np.abs(cell_errors).sum()))
        self._cumulative = np.r_[0, self._weights.sum(axis=1).cumsum()]

    def logpdf(self, x: Any) -> Array:
        return self.source.logpdf(x) - self.log_mass.log

    def cdf(self, x: Any) -> Array:
        if self.integer:
            return np.minimum(self._cumulative[np.searchsorted(self.edges, x, side="right")], 1)
        x = np.clip(x, self.edges[0], self.edges[-1])
        cell = np.searchsorted(self.edges[:-1], x, side="right") - 1
        log_weights = self._apply_rule(self.edges[cell], x, FINE_RULE)[1]
        return np.minimum(self._cumulative[cell] + np.exp(log_weights - self.log_mass.log).sum(axis=-1), 1)

    def ppf(self, q: Any) -> Array:
        q = np.asarray(q, float)
        level = q * min(self._cumulative[-1], 1)
        cell = np.searchsorted(self._cumulative[1:-1], level)
        x = self.edges[cell]
        if not self.integer:
            bracket = (x, self.edges[cell + 1])
            root = elementwise.find_root(lambda x, level: self.cdf(x) - level, bracket, args=(level,)).x
            x = np.where(np.isnan(root), bracket[1], root)
        return np.select([q == 0, q == 1], self.support(), x)[()]

    def mean(self) -> float:
        return float(np.sum(self._weights * self._nodes))

    def std(self) -> float:
        return compute_weighted_norm(self._nodes - self.mean(), self._weights)

    def support(self) -> tuple[Any, Any]:
        return self.source.support()

    def __repr__(self) -> str:
        return repr(self.source)

    def _apply_rule(self, left: Array, right: Array, rule: QuadratureRule) -> tuple[Array, Array]:
        """Return Gauss-Legendre nodes and log weights, density included, along a new last axis."""
        return rule.compute_log_terms(partial(_evaluate_log_density, self.source), left, right)


def normalize_distribution(prior: Any) -> UnivariateDistribution:
    """Return `as_distribution(prior)`, divided by its integral if it is user-defined and that is not 1.

    Raises:
        ValueError: If the integral is zero or diverges.
    """
    distribution = as_distribution(prior)
    if not distribution.user_defined or np.isnan(distribution.support()).any():
        return distribution
    if np.ndim(distribution.support()[0]):
        for index in range(np.size(distribution.support()[0])):
            require_normalized(_ArrayElement(distribution, index))
        return distribution
    renormalized = _integrate_distribution(distribution)
    return renormalized if renormalized is not None and renormalized.log_mass.is_significant else distribution


def require_normalized(distribution: Any) -> None:
    """Raise ValueError unless a density whose arguments vary integrates to 1 for these arguments."""
    renormalized = _integrate_distribution(distribution)
    if renormalized is not None and renormalized.log_mass.is_significant:
        raise ValueError(
            f"The density of {distribution!r} integrates to {np.exp(renormalized.log_mass.log):.7g} over its support. "
            "A family with array or Conditional arguments must be normalized: divide its density by its integral."
        )


class _ArrayElement:
    """One element of a distribution with array arguments."""

    def __init__(self, distribution: UnivariateDistribution, index: int) -> None:
        self.distribution, self.index, self.integer = distribution, index, distribution.integer

    def logpdf(self, x: Array) -> Array:
        return self.distribution.logpdf(np.asarray(x)[..., None])[..., self.index]

    def support(self) -> Array:
        return np.array(np.broadcast_arrays(*self.distribution.support()))[:, self.index]

    def __repr__(self) -> str:
        return repr(self.distribution)


def _evaluate_log_density(distribution: Any, x: Array) -> Array:
    """Return the log-density, with -inf in place of NaN and at a pole."""
    with np.errstate(all="ignore"):
        try:
            values = distribution.logpdf(x)
        except ValueError, TypeError, ArithmeticError:  # a density written for scalars, or overflow in `math`
            if not np.ndim(x):
                return np.array(-np.inf)
            values = np.reshape([_evaluate_log_density(distribution, value) for value in np.ravel(x)], np.shape(x))
    return np.where(values < np.inf, values, -np.inf)


@np.errstate(all="ignore")
def _integrate_distribution(distribution: Any) -> RenormalizedDistribution | None:
    """Return the renormalized distribution, or None if its mass cannot be located or enumerated."""
    quantiles = np.empty(0)
    if has_explicit_quantiles(distribution):
        quantiles = np.asarray(distribution.ppf(QUANTILE_LEVELS), float)
        quantiles = quantiles[np.isfinite(quantiles)]
    integrate = _integrate_discrete if distribution.integer else _integrate_continuous
    return integrate(distribution, quantiles)


def _integrate_discrete(distribution: Any, quantiles: Array) -> RenormalizedDistribution | None:
    low, high = np.array(distribution.support(), float)
    center = np.clip(np.round(np.median(quantiles)) if len(quantiles) else 0, low, high)
    first, last = max(low, center - MAX_ENUMERATED_INTEGERS), min(high, center + MAX_ENUMERATED_INTEGERS)
    table = RenormalizedDistribution(distribution, np.arange(first, last + 1))
    lower_tail = table.cdf(center - MAX_ENUMERATED_INTEGERS / 2) * (first > low)
    upper_tail = table.sf(center + MAX_ENUMERATED_INTEGERS / 2) * (last < high)
    table.log_mass = LogMass(table.log_mass.log, float(lower_tail + upper_tail) * MAX_TAIL_RATIO)
    return table if np.isfinite(table.log_mass.log) else None


def _integrate_continuous(distribution: Any, quantiles: Array) -> RenormalizedDistribution | None:
    low, high = bounds = np.array(distribution.support(), float)
    if np.isfinite(bounds).all():
        grid = np.linspace(low, high, INITIAL_NODE_COUNT)
    else:
        offsets = np.geomspace(*INITIAL_OFFSET_RANGE, INITIAL_NODE_COUNT // 2)
        grid = np.clip(0, low, high) + np.r_[-offsets, offsets]
    grid = np.unique(np.r_[grid, quantiles].clip(low, high))
    values = _evaluate_log_density(distribution, grid)
    if values.max() == -np.inf:
        return None
    profile = scan_density(lambda x: _evaluate_log_density(distribution, x), grid[values.argmax()], bounds, (), grid)
    if profile.is_proper:
        return RenormalizedDistribution(distribution, profile.nodes)
    if len(quantiles):  # a pole such as x^-0.999 is integrable, though the scan reports divergence
        return None
    raise ValueError(
        f"The density of {distribution!r} cannot be normalized: its integral over [{low:g}, {high:g}] diverges. "
        "Narrow its support, or move an improper density to log_prior."
    )


@np.errstate(all="ignore")
def estimate_joint_log_mass(
    log_density: Callable[[Array], Array],
    draw: Callable[[np.random.Generator, int], Array],
    bounds: Array,
    integer: Array,
) -> LogMass:
    """Integrate a joint density over its bounds, by importance sampling from a density fitted to its draws.

    Args:
        log_density: From points (n, k) to log-densities (n,).
        draw: From a generator and a count to points (n, k) inside `bounds`.
        bounds: Shape (k, 2).
        integer: Whether each column is summed over integers, shape (k,).

    Returns:
        The log of the integral, and its standard error.
    """
    rng = np.random.default_rng(0)  # the same prior always gives the same value
    draws = dequantize_points(draw(rng, TRAINING_DRAW_COUNT), integer, rng)
    bounds = dequantize_bounds(bounds, integer)
    proposal = fit_density(draws, np.ones(len(draws)), bounds, np.zeros(len(bounds), bool), rng)
    log_weights = np.empty(0)
    for batch_count in range(1, MAX_IMPORTANCE_BATCHES + 1):
        points = proposal.draw_points(rng, IMPORTANCE_BATCH_SIZE)
        points = points[((points > bounds[:, 0]) & (points < bounds[:, 1])).all(axis=1)]
        batch = log_density(quantize_points(points, integer)) - proposal.compute_log_density(points)
        log_weights = np.r_[log_weights, batch[np.isfinite(batch)]]
        draw_count = batch_count * IMPORTANCE_BATCH_SIZE
        weights = special.softmax(log_weights)
        error = math.sqrt(max(weights @ weights - 1 / draw_count, 0))
        if error < TARGET_LOG_ERROR:
            break
    return LogMass(float(special.logsumexp(log_weights) - math.log(draw_count)), error)

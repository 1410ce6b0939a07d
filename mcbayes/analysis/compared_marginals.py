"""A marginal distribution in a comparison, given either analytically or by autocorrelated draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic
from mcbayes.results.marginal import Marginal
from mcbayes.stats.arviz_adapter import compute_mean_ess
from mcbayes.stats.marginals.analytic import AnalyticMarginalDistribution
from mcbayes.stats.marginals.circular import UnwrappedDistribution, find_branch_cut
from mcbayes.stats.region import Region

# Probability cells for the midpoint rule: 2,000 equal ones, subdivided in the tails out to 6 sigma.
CELL_EDGES = np.unique([*np.linspace(0, 1, 2001), *special.ndtr(np.linspace(-6, 6, 121))])
CELL_MIDPOINTS = (CELL_EDGES[:-1] + CELL_EDGES[1:]) / 2
BRACKET_LEVELS = special.ndtr(np.linspace(-6.5, 6.5, 27))  # every half sigma, beyond all midpoints
CDF_TOLERANCE = 1e-13  # far below the smallest cell
ANALYTIC_ESS = 1e7  # two analytic marginals are compared to about 0.001 standard deviations
BRANCH_CUT_LEVELS = np.arange(0.5, 32) / 32  # heuristic: enough quantiles to locate the lowest density on a circle
PERIOD_TOLERANCE = 1e-9  # relative rounding error of a support that is one period wide


@dataclass(frozen=True)
class Expectation:
    """The posterior mean of a function, the function's variance, and the effective sample size of the mean."""

    value: float
    variance: float
    ess: float


@dataclass(frozen=True, eq=False)
class SampledMarginal:
    """The empirical distribution of draws of shape (chain, draw). `cdf`, `ppf`, `mean` and `std` follow scipy."""

    draws: Array
    variable: Variable

    @cached_property
    def _sort_order(self) -> Array:
        return np.argsort(self.draws, axis=None)

    @cached_property
    def _sorted_draws(self) -> Array:
        return self.draws.ravel()[self._sort_order]

    @cached_property
    def ess(self) -> float:
        """The effective sample size of the ranks; the chain count if they are constant."""
        return _estimate_ess(self.map_draws(self.cdf)) or len(self.draws)

    @property
    def grid(self) -> Array:
        """Quantiles that cover the distribution and its tails."""
        return self.ppf(CELL_MIDPOINTS)

    def map_draws(self, function: Callable[[Array], Array]) -> Array:
        """Return `function` of each draw, shape (chain, draw). It receives them sorted, which speeds up searches."""
        values = np.empty(self.draws.size)
        values[self._sort_order] = function(self._sorted_draws)
        return values.reshape(self.draws.shape)

    def cdf(self, x: Array) -> Array:
        return np.searchsorted(self._sorted_draws, x, side="right") / self.draws.size

    def ppf(self, q: Any) -> Array:
        indices = np.ceil(np.asarray(q) * self.draws.size).astype(int) - 1
        return self._sorted_draws[np.clip(indices, 0, self.draws.size - 1)]

    def mean(self) -> float:
        return float(self.draws.mean())

    def std(self) -> float:
        scale = float(np.ptp(self.draws)) or 1.0  # unscaled squares underflow or overflow at extreme scales
        return scale * float((self.draws / scale).std())

    def estimate_mean(self, values: Array) -> Expectation:
        """Return the mean of values of shape (chain, draw), one for each draw."""
        return Expectation(float(values.mean()), float(values.var()), _estimate_ess(values) or self.ess)

    def estimate_expectation(self, function: Callable[[Array], Array]) -> Expectation:
        """Return the mean of an elementwise function of the quantity."""
        return self.estimate_mean(function(self.draws))

    def estimate_mass(self, intervals: list[tuple[float, float]]) -> Expectation:
        """Return the probability of a union of closed intervals."""
        is_inside = np.any([(self.draws >= low) & (self.draws <= high) for low, high in intervals], axis=0)
        return self.estimate_mean(is_inside.astype(float))

    def fit_hpd_region(self, prob: float) -> tuple[Region, SampledMarginal]:
        """Return the HPD region of half of the draws, and the other half, in which its mass is unbiased."""
        training, holdout = self._halves
        return training.hpd(prob), holdout

    @cached_property
    def _halves(self) -> tuple[Marginal, SampledMarginal]:
        training, holdout = np.array_split(self.draws, 2, axis=0 if len(self.draws) > 1 else 1)
        return Marginal.from_variable(training.ravel(), self.variable), SampledMarginal(holdout, self.variable)


@dataclass(frozen=True, eq=False)
class AnalyticMarginal:
    """A distribution with the methods of `SampledMarginal`, and `pdf` and `support` as in scipy."""

    distribution: Any
    variable: Variable
    shift: float = 0.0  # a multiple of the period, for a periodic quantity
    ess: float = math.inf

    @cached_property
    def grid(self) -> Array:
        """Quantiles that cover the distribution and its tails."""
        return self.ppf(CELL_MIDPOINTS)

    def pdf(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.distribution.pdf(x - self.shift)

    def cdf(self, x: Array) -> Array:
        return self.distribution.cdf(x - self.shift)

    def ppf(self, q: Any) -> Array:
        if np.size(q) <= BRACKET_LEVELS.size or self._is_discrete:
            return self.distribution.ppf(q) + self.shift
        # scipy inverts the CDF of some families one level at a time; one vectorized root search is faster.
        indices = np.searchsorted(BRACKET_LEVELS[1:-1], q)
        low, high = self._brackets[indices], self._brackets[indices + 1]
        tolerances = {"fatol": CDF_TOLERANCE}
        x = elementwise.find_root(lambda x, q: self.cdf(x) - q, (low, high), args=(q,), tolerances=tolerances).x
        return np.where(np.isnan(x), np.where(self.cdf(low) >= q, low, high), x)

    def mean(self) -> float:
        if isinstance(self.distribution, UnwrappedDistribution):
            return self.estimate_expectation(lambda x: x).value
        return float(self.distribution.mean())

    def std(self) -> float:
        if isinstance(self.distribution, UnwrappedDistribution):
            period = self.distribution.period
            return period * math.sqrt(self.estimate_expectation(lambda x: x / period).variance)
        return AnalyticMarginalDistribution(self.distribution).compute_moments()[1]

    def support(self) -> Array:
        return np.add(self.distribution.support(), self.shift)

    def estimate_expectation(self, function: Callable[[Array], Array]) -> Expectation:
        """Return the mean of an elementwise function of the quantity, by the midpoint rule in probability."""
        values, weights = function(self.grid), np.diff(CELL_EDGES)
        mean = float(weights @ values)
        return Expectation(mean, float(weights @ (values - mean) ** 2), self.ess)

    def estimate_mass(self, intervals: list[tuple[float, float]]) -> Expectation:
        """Return the probability of a union of disjoint closed intervals."""
        low, high = np.transpose(intervals)
        masses = self.cdf(high) - self.cdf(np.nextafter(low, -np.inf))
        mass = float(np.clip(masses.sum(), 0, 1))
        return Expectation(mass, mass * (1 - mass), self.ess)

    def fit_hpd_region(self, prob: float) -> tuple[Region, AnalyticMarginal]:
        """Return the HPD region, and this marginal, which needs no holdout."""
        return self._marginal.hpd(prob), self

    @property
    def _is_discrete(self) -> bool:
        return hasattr(self.distribution, "pmf")

    @cached_property
    def _brackets(self) -> Array:
        return self.ppf(BRACKET_LEVELS)

    @cached_property
    def _marginal(self) -> Marginal:
        variable = replace(self.variable, integer=self._is_discrete)
        return Marginal.from_distribution(self.distribution if self._is_discrete else self, variable)


type ComparedMarginal = SampledMarginal | AnalyticMarginal


def build_marginal_pair(sources: list[Any], variable: Variable) -> tuple[ComparedMarginal, ComparedMarginal]:
    """Build the marginals of one quantity under two posteriors.

    Args:
        sources: Two items, each a (chain, draw) array or a distribution.
        variable: The quantity. If it is periodic, both marginals are unwrapped at one branch cut.
    """
    distributions = [source for source in sources if not isinstance(source, np.ndarray)]
    ess = ANALYTIC_ESS if len(distributions) == 2 else math.inf
    lower_bound, upper_bound = variable.bounds
    cut, period = None, upper_bound - lower_bound
    if variable.periodic:
        values = distributions[0].ppf(BRANCH_CUT_LEVELS) if distributions else np.concatenate(sources, axis=None)
        cut = find_branch_cut(values, lower_bound, period)
        if np.median(wrap_periodic(values, cut, cut + period)) > upper_bound:
            cut -= period
        variable = replace(variable, bounds=(cut, cut + period), periodic=False)

    def build_marginal(source: Any) -> ComparedMarginal:
        if isinstance(source, np.ndarray):
            return SampledMarginal(source if cut is None else wrap_periodic(source, cut, cut + period), variable)
        if cut is None:
            return AnalyticMarginal(source, variable, ess=ess)
        low, high = source.support()
        is_within_period = high - low <= period * (1 + PERIOD_TOLERANCE)
        start = float(low) if is_within_period else float(source.ppf(0.5)) - period / 2
        source_cut = float(wrap_periodic(np.asarray(cut), start, start + period))
        unwrapped = UnwrappedDistribution(source, start, period, source_cut)
        return AnalyticMarginal(unwrapped, variable, cut - source_cut, ess)

    return build_marginal(sources[0]), build_marginal(sources[1])


def compute_z_score(difference: float, a: Expectation, b: Expectation) -> tuple[float, float]:
    """Return the Monte Carlo error of a difference of two expectations, and the difference divided by it.

    Both use the larger variance, because draws that miss a tail underestimate their own.
    """
    error = math.sqrt(max(a.variance, b.variance) * (1 / a.ess + 1 / b.ess))
    if error:
        return error, difference / error
    return error, math.copysign(math.inf, difference) if difference else 0.0


def _estimate_ess(values: Array) -> float | None:
    """Return the ESS of the mean of (chain, draw) values, at most their count; None if it is undefined."""
    if values.min() == values.max():
        return None
    ess = float(compute_mean_ess(values[..., None])[0])
    return None if math.isnan(ess) else min(ess, values.size)

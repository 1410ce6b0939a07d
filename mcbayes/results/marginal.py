"""The marginal posterior of one quantity: its density, point estimates and credible regions."""

import math
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from mcbayes.distributions.scipy_adapter import as_distribution, is_distribution
from mcbayes.model.variable import Variable
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import wrap_periodic
from mcbayes.stats import losses
from mcbayes.stats.expected_loss import Loss, check_loss, compute_expected_loss, minimize_expected_loss
from mcbayes.stats.marginals.analytic import AnalyticMarginalDistribution
from mcbayes.stats.marginals.base import HpdInterval, MarginalDistribution
from mcbayes.stats.marginals.circular import UnwrappedDistribution, find_branch_cut, find_distribution_branch_cut
from mcbayes.stats.marginals.discrete import DiscreteMarginalDistribution
from mcbayes.stats.marginals.sampled import SampledMarginalDistribution
from mcbayes.stats.region import Region, check_probability

QUADRATIC = losses.Quadratic()
MAX_INFERRED_INTEGER = 2**40  # heuristic: floats near 2**52 are all integers, whatever the quantity
# Heuristic: a computed quantity is discrete if a subsample holds few distinct values, each drawn many times.
DISCRETENESS_SAMPLE_SIZE = 5000
MAX_DISCRETE_VALUES = 20
MIN_DRAWS_PER_VALUE = 50
TIE_TOLERANCE = 1e-9  # exceeds the rounding error of a discrete distribution function
PERIOD_TOLERANCE = 1e-9  # relative; a region this close to both sides of the branch cut crosses it
CANDIDATE_LEVELS = np.linspace(1e-4, 1 - 1e-4, 101)  # quantiles at which an expected loss is first evaluated
CANDIDATE_PHASES = np.linspace(-0.1, 1.1, 25)  # further candidates on a circle, in periods from the branch cut


class Marginal:
    """The distribution of one quantity, from `posterior.marginal(name)` or `Marginal.from_draws`.

    For an integer quantity, `pdf` is the probability of each value. For a periodic quantity, errors are the shorter
    distance around the circle, and `cdf`, `ppf` and `interval` start at a branch cut where the density is lowest.
    """

    def __init__(
        self,
        distribution: MarginalDistribution,
        variable: Variable,
        branch_cut: float | None = None,
        *,
        exact: bool = False,
    ) -> None:
        self.variable = variable
        self.branch_cut = branch_cut  # None unless the quantity is periodic and continuous
        self.discrete = isinstance(distribution, DiscreteMarginalDistribution)
        self.exact = exact
        self._distribution = distribution
        self._period = variable.bounds[1] - variable.bounds[0]
        self._periodic_bounds = None if branch_cut is None else variable.bounds

    @classmethod
    def from_draws(cls, draws: ArrayLike, *, bounds: tuple[float, float] | None = None, periodic: bool = False) -> Self:
        """Estimate a marginal from the draws of any sampler.

        Args:
            draws: Shape (n,), in sampling order, from which their autocorrelation is estimated. If all are integers,
                the quantity is discrete.
            bounds: The support, so that a region can end on a bound.
            periodic: Whether the quantity wraps around at `bounds`.

        Raises:
            ValueError: If `draws` is not one-dimensional, not finite or outside `bounds`, or `bounds` is invalid.
        """
        values = _validate_draws(draws)
        low, high = validate_bounds(bounds, periodic)
        if not periodic and (outside := np.flatnonzero((values < low) | (values > high))).size:
            raise ValueError(f"draws[{outside[0]}] = {values[outside[0]]} lies outside bounds={bounds}; widen them.")
        return cls.from_variable(values, Variable("draws", "derived", (low, high), periodic))

    @classmethod
    def from_variable(cls, draws: Array, variable: Variable) -> Self:
        """Estimate the marginal of `variable` from draws of shape (n,). Raises ValueError unless all are finite."""
        if (non_finite := np.flatnonzero(~np.isfinite(draws))).size:
            raise ValueError(
                f"{variable.name} is not finite in {non_finite.size} of {draws.size} draws, first at index "
                f"{non_finite[0]}, so it has no distribution. Correct or remove those values."
            )
        infers_type = variable.role != "sampled" and not variable.periodic
        is_integer = variable.integer or (infers_type and _is_integer_valued(draws))
        if is_integer or (infers_type and _has_few_values(draws)) or draws.min() == draws.max():
            return cls(DiscreteMarginalDistribution.from_draws(draws, variable.bounds, is_integer), variable)
        if not variable.periodic:
            return cls(SampledMarginalDistribution(draws, variable.bounds), variable)
        low, high = variable.bounds
        period = high - low
        branch_cut = find_branch_cut(draws, low, period)
        if np.mean(wrap_periodic(draws, low, high) < branch_cut) > 0.5:  # most draws keep their values
            branch_cut -= period
        support = branch_cut, branch_cut + period
        return cls(SampledMarginalDistribution(wrap_periodic(draws, *support), support), variable, branch_cut)

    @classmethod
    def from_distribution(cls, dist: Any, variable: Variable | None = None) -> Self:
        """Build the marginal of a known distribution.

        Args:
            dist: A frozen or new-style scipy distribution, or an object with the methods of a frozen one.
            variable: The description of the quantity; by default it is inferred from `dist`.

        Raises:
            TypeError: If `dist` lacks a required method.
        """
        if is_distribution(dist) and not (hasattr(dist, "ppf") and hasattr(dist, "pdf")):
            dist = as_distribution(dist)
        if missing := [name for name in ("cdf", "ppf", "mean", "std", "support") if not hasattr(dist, name)]:
            raise TypeError(
                f"dist has no {missing[0]} method; pass a frozen scipy distribution, such as stats.norm(0, 1)."
            )
        low, high = map(float, dist.support())
        variable = variable or Variable("x", bounds=(low, high), integer=hasattr(dist, "pmf"))
        if variable.integer:
            return cls(DiscreteMarginalDistribution.from_distribution(dist), variable, exact=True)
        if not variable.periodic:
            return cls(AnalyticMarginalDistribution(dist), variable, exact=True)
        low, high = variable.bounds
        branch_cut = find_distribution_branch_cut(dist, low, high)
        unwrapped = UnwrappedDistribution(dist, low, high - low, branch_cut)
        return cls(AnalyticMarginalDistribution(unwrapped), variable, branch_cut, exact=True)

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density, or for an integer quantity the probability, in the shape of `x`."""
        return self._distribution.pdf(self.unwrap(x))[()]

    def cdf(self, x: ArrayLike) -> Any:
        """Return the probability of a value of `x` or less, in the shape of `x`."""
        return self._distribution.cdf(self.unwrap(x))[()]

    def ppf(self, q: ArrayLike) -> Any:
        """Return the quantiles at the probabilities `q`, in its shape. Raises ValueError outside [0, 1]."""
        levels = np.asarray(q, dtype=float)
        if not np.all((levels >= 0) & (levels <= 1)):
            raise ValueError(f"q must lie between 0 and 1, not {q!r}.")
        return self._wrap_values(self._distribution.ppf(levels))[()]

    def mean(self) -> float:
        """Return the mean; for a periodic quantity, the circular mean."""
        if self.branch_cut is None:
            return self._distribution.compute_moments()[0]
        values, weights = self._distribution.get_quadrature_nodes()
        origin, radian = values[values.size // 2], self._period / math.tau
        resultant = weights @ np.exp(1j * (values - origin) / radian)
        return float(self._wrap_values(origin + radian * np.angle(resultant)))

    def median(self) -> float:
        """Return the median."""
        return float(self.ppf(0.5))

    def std(self) -> float:
        """Return the standard deviation; for a periodic quantity, the RMS distance from the circular mean."""
        if self.branch_cut is None:
            return self._distribution.compute_moments()[1]
        values, weights = self._distribution.get_quadrature_nodes()
        phases = wrap_periodic((values - self.mean()) / self._period, -0.5, 0.5)
        return self._period * math.sqrt(weights @ phases**2)

    def interval(self, prob: float = 0.68) -> tuple[float, float]:
        """Return the equal-tailed credible interval that holds `prob`, as (low, high)."""
        return self.equal_tailed(prob).intervals[0]

    def compute_limit(self, prob: float, side: Literal["upper", "lower"] = "upper") -> float:
        """Return the one-sided credible limit: the quantity is at most its upper limit with probability `prob`.

        For a discrete quantity it is the tightest value that holds at least `prob`, and the limit itself is included.

        Raises:
            ValueError: If `prob` or `side` is invalid, or the quantity is periodic.
        """
        if side not in ("upper", "lower"):
            raise ValueError(f"side must be 'upper' or 'lower', not {side!r}.")
        if self.variable.periodic:
            raise ValueError(f"{self.variable.name} is periodic, so it has no one-sided limit. Use hpd({prob}).")
        prob = check_probability(prob)
        if side == "upper":
            return float(self.ppf(prob))
        return float(self.ppf(min(1, 1 - prob + TIE_TOLERANCE * self.discrete)))

    def equal_tailed(self, prob: float = 0.68) -> Region:
        """Return the equal-tailed credible interval as a `Region`, with the probability that it actually holds."""
        endpoints = self._distribution.ppf([(1 - check_probability(prob)) / 2, (1 + prob) / 2])
        low, high = self._wrap_values(endpoints)
        mass = self._distribution.compute_mass(*endpoints)
        return Region([(float(low), float(high))], [float(mass)], self._periodic_bounds, self.discrete)

    def hpd(self, prob: float = 0.68) -> Region:
        """Return the highest posterior density (HPD) region: the smallest union of intervals that holds `prob`."""
        intervals = self._distribution.compute_hpd_intervals(check_probability(prob))
        if self.branch_cut is not None:
            intervals = self._wrap_intervals(intervals)
        endpoints = [(interval.low, interval.high) for interval in intervals]
        return Region(endpoints, [interval.mass for interval in intervals], self._periodic_bounds, self.discrete)

    def is_unimodal(self) -> bool:
        """Return whether the quantity is continuous, not periodic, and has a single significant mode."""
        return self.branch_cut is None and self._distribution.is_unimodal()

    def find_mode(self, low: float, high: float) -> float:
        """Return the point of highest density from `low` to `high`. `low > high` wraps around a period."""
        if self.branch_cut is None:
            return self._distribution.find_mode(low, high)
        first, last = self.branch_cut, self.branch_cut + self._period
        start, stop = (first, last) if (low, high) == self.variable.bounds else self.unwrap([low, high]).tolist()
        spans = [(start, stop)] if start <= stop else [(start, last), (first, stop)]
        modes = [self._distribution.find_mode(*span) for span in spans]
        return float(self._wrap_values(max(modes, key=self.pdf)))

    def estimate(self, loss: Loss = QUADRATIC) -> float:
        """Return the Bayes estimate: the value that minimizes the posterior expected loss.

        Args:
            loss: One of `mcbayes.losses`, or any function `loss(theta, a)`.

        Raises:
            TypeError: If `loss` is not a callable instance.
            ValueError: If the expected loss is nowhere finite, or has no minimum.
        """
        check_loss(loss)
        is_periodic = self.branch_cut is not None
        match loss:
            case losses.ZeroOne(epsilon=half_width):
                return float(self._wrap_values(self._distribution.find_modal_interval(half_width)))
            case losses.Quadratic() if not is_periodic:
                return self.mean()
            case losses.Absolute() if not is_periodic:
                return self.median()
            case losses.Linear(over=over, under=under) if not is_periodic:
                return float(self.ppf(under / (over + under)))
        candidates = self._distribution.ppf(CANDIDATE_LEVELS)
        if self.branch_cut is not None:
            candidates = np.append(candidates, self.branch_cut + self._period * CANDIDATE_PHASES)
        best = minimize_expected_loss(
            lambda estimate: self.expected_loss(estimate, loss), np.unique(candidates), confined=is_periodic
        )
        return float(self._wrap_values(best))

    def expected_loss(self, a: float, loss: Loss = QUADRATIC) -> float:
        """Return the posterior mean of `loss(theta, a)`, for the estimate `a`.

        Raises:
            TypeError: If `loss` is not a callable instance.
            ValueError: If `a` is not one finite number.
        """
        check_loss(loss)
        if np.ndim(a) or not np.isfinite(a):
            raise ValueError(f"a must be one finite number, not {a!r}.")
        if isinstance(loss, losses.ZeroOne):
            centers = a if self.branch_cut is None else self.unwrap(a) + self._period * np.array([-1, 0, 1])
            masses = self._distribution.compute_mass(centers - loss.epsilon, centers + loss.epsilon)
            return max(0.0, 1 - float(masses.sum()))
        if self.branch_cut is None and self.exact:
            mean, sd = self._distribution.compute_moments()
            if isinstance(loss, losses.Quadratic):
                return sd * sd + (mean - a) * (mean - a) if math.isfinite(sd) else math.inf
            if isinstance(loss, losses.Absolute | losses.Linear) and not math.isfinite(mean):
                return math.inf
        values, weights = self._distribution.get_quadrature_nodes()
        if self.branch_cut is not None:
            values = wrap_periodic(values, a - self._period / 2, a + self._period / 2)
        return compute_expected_loss(loss, values, weights, float(a))

    def unwrap(self, x: ArrayLike) -> Array:
        """Return `x`, shifted into the period that starts at `branch_cut` if the quantity is periodic."""
        x = np.asarray(x, dtype=float)
        return x if self.branch_cut is None else wrap_periodic(x, self.branch_cut, self.branch_cut + self._period)

    def __repr__(self) -> str:
        return f"<Marginal of {self.variable.name}: {self.hpd()}>"

    def _wrap_values(self, x: ArrayLike) -> Array:
        return np.asarray(x) if self.branch_cut is None else wrap_periodic(np.asarray(x), *self.variable.bounds)

    def _wrap_intervals(self, intervals: list[HpdInterval]) -> list[HpdInterval]:
        """Map intervals to the declared period, and join those that meet at the branch cut."""
        first, last = intervals[0], intervals[-1]
        if last.high - first.low > (1 - PERIOD_TOLERANCE) * self._period:
            if len(intervals) == 1:
                return [HpdInterval(*self.variable.bounds, mass=1.0)]
            intervals = [*intervals[1:-1], HpdInterval(last.low, first.high, last.mass + first.mass)]
        return sorted(
            HpdInterval(float(self._wrap_values(low)), float(self._wrap_values(high)), mass)
            for low, high, mass in intervals
        )


def validate_bounds(bounds: Any, periodic: bool) -> tuple[float, float]:
    """Return `bounds` as floats, with None as infinite. Raises ValueError if they are invalid."""
    if np.shape(bounds) != (2,) and bounds is not None:
        raise ValueError(f"bounds must be (low, high), not {bounds!r}.")
    low, high = (None, None) if bounds is None else bounds
    low = -math.inf if low is None else float(low)
    high = math.inf if high is None else float(high)
    if not low < high:
        raise ValueError(f"bounds must be (low, high) with low < high, not {bounds!r}.")
    if periodic and not math.isfinite(high - low):
        raise ValueError("periodic=True needs finite bounds that span one period, such as (0, 2 * np.pi) or (0, 360).")
    return low, high


def _validate_draws(draws: ArrayLike) -> Array:
    """Return a float copy of the unmasked draws, shape (n,)."""
    if np.ma.is_masked(draws):
        if np.ndim(draws) != 1:
            raise ValueError("draws is a masked array of more than one dimension; pass draws.compressed().")
        draws = np.ma.compressed(draws)
    values = np.array(draws, dtype=float)
    if values.size == 0 or values.size not in values.shape:
        raise ValueError(
            f"draws must be one quantity's draws, of shape (n,), not {values.shape}; pick a column or ravel the chains."
        )
    return values.ravel()


def _is_integer_valued(draws: Array) -> bool:
    return bool(abs(draws[0]) < MAX_INFERRED_INTEGER and draws[0] % 1 == 0 and np.all(draws % 1 == 0))


def _has_few_values(draws: Array) -> bool:
    subsample = draws[:: draws.size // DISCRETENESS_SAMPLE_SIZE + 1]
    return np.unique(subsample).size <= min(MAX_DISCRETE_VALUES, draws.size / MIN_DRAWS_PER_VALUE)

"""The reference distribution: a normalized distribution that covers the prior, from which searches start."""

import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from mcbayes.distributions.diffuse_prior import DiffusePrior
from mcbayes.distributions.histogram import Histogram
from mcbayes.model.declared_prior import DeclaredPrior
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.prior_analysis.axis_scan import ProfileOrigin, build_histogram, scan_axes
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior
from mcbayes.prior_analysis.importance_sampling import adapt_distribution, draw_weighted_points
from mcbayes.prior_analysis.reference_distributions import (
    CategoricalDistribution,
    DeclaredDistribution,
    ProductDistribution,
    ReferenceDistribution,
    ReferenceMixture,
)
from mcbayes.prior_analysis.start import complete_start, make_excluded_start_error
from mcbayes.prior_analysis.structure import find_box_bounds, is_separable
from mcbayes.prior_analysis.support import find_exterior_points, find_support

# All of these are heuristics.
TRIAL_DRAW_COUNT = 1000
MIN_EFFICIENCY = 0.2  # importance-sampling ESS per draw at which a distribution is accepted
DEFENSIVE_WEIGHTS = (0.98, 0.02)  # of an accepted distribution, and of the wide one
FALLBACK_WEIGHTS = (0.5, 0.5)
LOCAL_WEIGHT = 0.25  # in the first adaptive proposal: of the profile products, and of their shrunken copies
GLOBAL_WEIGHTS = (0.4, 0.1)  # there, of the profiled and the wide distribution
SHRINKAGE_EXPONENT = 0.75  # of the dimension; between 0.5 for a ball and 1 for a simplex
WIDTH_QUANTILES = np.array([0.1, 0.5, 0.9])
TAIL_DEGREES_OF_FREEDOM = 2


@dataclass(frozen=True, eq=False)
class PriorReference:
    """The declared prior or, with a `log_prior`, a distribution fitted to the whole prior.

    Attributes:
        distribution: The normalized distribution.
        bounds: The declared bounds, tightened to the axis-aligned edges of `log_prior`, shape (d, 2).
        improper_names: The parameters over which the integral of the prior diverges.
        start: The user's start, validated and completed, shape (d,).
        prior_distribution: If `distribution` has substitutes for vague priors, the same with the declared ones.
    """

    distribution: ReferenceDistribution
    bounds: Array
    improper_names: tuple[str, ...]
    start: Array | None
    prior_distribution: ReferenceDistribution | None = None

    def remove_substitutes(self) -> PriorReference:
        """Return the reference for drawing from the prior or integrating it, rather than for a search."""
        if self.prior_distribution is None:
            return self
        return replace(self, distribution=self.prior_distribution, prior_distribution=None)

    @property
    def improper_message(self) -> str:
        return (
            f"The prior of {', '.join(self.improper_names)} is improper: its integral does not converge. "
            "Give finite bounds or a proper distribution."
        )

    @np.errstate(all="ignore")
    def draw_points(self, rng: np.random.Generator, count: int) -> Array:
        """Return draws, shape (count, d). The prior may exclude some, and those may contain NaN."""
        if not count:
            return np.empty((0, len(self.bounds)))
        points = self.distribution.draw_points(rng, count)
        # Draws beyond an edge of `log_prior` would distort the location and scale that a search estimates from them.
        is_outside = ((points < self.bounds[:, 0]) | (points > self.bounds[:, 1])).any(axis=1)
        return np.where(is_outside[:, None], np.nan, points)

    @np.errstate(all="ignore")
    def compute_log_density(self, points: Array) -> Array:
        """Return the normalized log-density, shape (n,), at points of shape (n, d)."""
        return self.distribution.compute_log_density(points)


class _PriorFit(NamedTuple):
    distribution: ReferenceDistribution
    bounds: Array
    is_improper: Array


_references: weakref.WeakKeyDictionary[Model, dict[bytes, PriorReference]] = weakref.WeakKeyDictionary()


def get_reference(model: Model, start: Mapping[str, Any] | None = None) -> PriorReference:
    """Return the reference distribution of a model's prior. It is cached, deterministic, and calls no likelihood.

    Args:
        model: The model.
        start: Values of some parameters, by name. They set the scale of unbounded ones, and seed the support search.

    Raises:
        ValueError: No point of the prior's support was found, or the prior excludes `start`.
    """
    point = None if start is None else model.parse_start(start)
    key = b"" if point is None else point.tobytes()
    cache = _references.setdefault(model, {})
    if key not in cache:
        cache[key] = _build_reference(model, point)
    return cache[key]


@np.errstate(all="ignore")
def _build_reference(model: Model, start: Array | None) -> PriorReference:
    declared = model.declared
    log_prior = GuardedLogPrior(model)
    rng = np.random.default_rng(0)
    hint = np.full(len(model.free), np.nan) if start is None else start
    with warnings.catch_warnings(action="ignore"):  # the user's function is called with extreme values
        if model.log_prior is None:
            marginals = list(map(_cover_range, *declared.bounds.T, hint, strict=True))
            fit = _PriorFit(_replace_flat_priors(log_prior, marginals), declared.bounds, declared.is_unbounded)
        else:
            fit = _fit_prior(log_prior, hint, rng)
        if start is not None:
            start = complete_start(log_prior, hint, fit.distribution.draw_points(rng, TRIAL_DRAW_COUNT))
    improper_names = tuple(model.free[column].name for column in np.flatnonzero(fit.is_improper))
    prior_distribution = None if log_prior.declared is declared else _restore_declared(fit.distribution, declared)
    return PriorReference(fit.distribution, fit.bounds, improper_names, start, prior_distribution)


def _restore_declared(distribution: ReferenceDistribution, declared: DeclaredPrior) -> ReferenceDistribution:
    if isinstance(distribution, ReferenceMixture):
        return replace(distribution, components=[_restore_declared(each, declared) for each in distribution.components])
    return replace(distribution, declared=declared) if isinstance(distribution, DeclaredDistribution) else distribution


def _fit_prior(log_prior: GuardedLogPrior, hint: Array, rng: np.random.Generator) -> _PriorFit:
    """Return the first efficient distribution among a box, a product of profiles and an adaptive fit."""
    origins, support_points, bounds = _scan_support(log_prior, hint, rng)
    columns = range(len(hint))
    is_improper = np.zeros(len(hint), bool)
    for origin in origins:
        is_improper[[column for column, profile in origin.profiles.items() if not profile.is_proper]] = True

    def is_efficient(distribution: ReferenceDistribution) -> bool:
        sample = draw_weighted_points(log_prior, distribution, TRIAL_DRAW_COUNT, rng)
        return sample.compute_efficiency() > MIN_EFFICIENCY

    if not is_improper.any() and np.isfinite(bounds[log_prior.declared.is_flat]).all():
        box = _replace_flat_priors(log_prior, [_cover_range(*limits) for limits in bounds])
        if is_efficient(box):
            return _PriorFit(box, bounds, is_improper)

    separable = is_separable(log_prior, support_points, rng)
    marginal_sets = [[_fit_marginal(origin, j, hint[j], support_points) for j in columns] for origin in origins]
    products = [_replace_flat_priors(log_prior, marginals) for marginals in marginal_sets]
    profiled = ReferenceMixture([1 / len(origins)] * len(origins), products)
    wide_marginals = [_widen_marginal(marginal_sets[0][j], bounds[j], hint[j], separable) for j in columns]
    wide = _replace_flat_priors(log_prior, wide_marginals)
    if separable and (is_improper.any() or is_efficient(profiled)):
        return _PriorFit(ReferenceMixture(DEFENSIVE_WEIGHTS, (profiled, wide)), bounds, is_improper)

    if not is_improper.any():
        shrunken_sets = [[_shrink_marginal(each, len(hint)) for each in marginals] for marginals in marginal_sets]
        local = [ProductDistribution(marginals) for marginals in marginal_sets + shrunken_sets]
        local_weights = [LOCAL_WEIGHT / len(origins)] * len(local)
        initial = ReferenceMixture([*local_weights, *GLOBAL_WEIGHTS], [*local, profiled, wide])
        fitted, is_improper = adapt_distribution(log_prior, initial, bounds, rng)
        if not is_improper.any():
            return _PriorFit(ReferenceMixture(DEFENSIVE_WEIGHTS, (fitted, wide)), bounds, is_improper)
    return _PriorFit(ReferenceMixture(FALLBACK_WEIGHTS, (profiled, wide)), bounds, is_improper)


def _scan_support(
    log_prior: GuardedLogPrior, hint: Array, rng: np.random.Generator
) -> tuple[list[ProfileOrigin], Array, Array]:
    """Return the profile origins, the allowed points found, and the bounds of the support."""
    support_points, breakpoints = find_support(log_prior, hint, rng)
    if not len(support_points):
        raise _make_empty_support_error(log_prior, hint)
    origins, support_points = scan_axes(log_prior, support_points, breakpoints, rng)
    bounds = find_box_bounds(log_prior, origins, support_points, rng)
    exterior_points = find_exterior_points(log_prior, bounds, rng.spawn(1)[0])
    if len(exterior_points):
        origins, support_points = scan_axes(log_prior, np.vstack([exterior_points, support_points]), breakpoints, rng)
        bounds = find_box_bounds(log_prior, origins, support_points, rng)
    return origins, support_points, bounds


def _replace_flat_priors(log_prior: GuardedLogPrior, marginals: list[Any]) -> ReferenceDistribution:
    """Return the declared priors, with the entry of `marginals` for each flat column."""
    flat_marginals = [marginals[column] for column in np.flatnonzero(log_prior.declared.is_flat)]
    return DeclaredDistribution(log_prior.declared, ProductDistribution(flat_marginals))


def _cover_range(low: float, high: float, hint: float = np.nan) -> Histogram | DiffusePrior:
    return Histogram.from_bounds(low, high) if high - low < np.inf else DiffusePrior.from_bounds(low, high, hint)


def _fit_marginal(origin: ProfileOrigin, column: int, hint: float, support_points: Array) -> Any:
    profile = origin.profiles.get(column)
    if profile is None:  # an integer parameter
        values, counts = np.unique(support_points[:, column], return_counts=True)
        return CategoricalDistribution(values, counts / len(support_points))
    return build_histogram(profile) if profile.is_proper else _cover_range(*profile.extent, hint)


def _shrink_marginal(marginal: Any, dimension: int) -> Any:
    """Shrink towards the median, because a product of whole profiles lies mostly outside a ball or a simplex."""
    if not isinstance(marginal, Histogram):
        return marginal
    median = marginal.ppf(np.array(0.5))
    return Histogram(median + (marginal.edges - median) / dimension**SHRINKAGE_EXPONENT, marginal.masses)


def _widen_marginal(marginal: Any, bounds: Array, hint: float, separable: bool) -> Any:
    """Cover the whole range. Unless the prior is separable, one profile does not determine the marginal's width."""
    low, high = bounds
    if high - low < np.inf or not isinstance(marginal, Histogram):
        return _cover_range(low, high, hint)
    lower, median, upper = marginal.ppf(WIDTH_QUANTILES)
    return stats.t(TAIL_DEGREES_OF_FREEDOM, median, upper - lower) if separable else DiffusePrior(median, upper - lower)


def _make_empty_support_error(log_prior: GuardedLogPrior, hint: Array) -> ValueError:
    if not np.isnan(hint).any():
        return make_excluded_start_error(log_prior, hint, np.empty((0, len(hint))))
    variables = log_prior.model.free
    names = [variables[column].name for column in np.flatnonzero(log_prior.declared.is_unbounded)]
    remedy = f"bounds for {', '.join(names)}" if names else "narrower bounds"
    example = names[0] if names else variables[0].name
    error = ValueError(
        f"log_prior was -inf or NaN at every point tried. Declare {remedy}, as in {{{example!r}: (low, high)}}, or "
        f"give a point in its support as start={{{example!r}: ..., ...}}."
    )
    error.__cause__ = log_prior.first_error
    return error

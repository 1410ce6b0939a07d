"""Maps from latent variables to residuals that are nearly independent of the levels above them.

A latent variable's conditional is approximated by the product of two Gaussians in its unbounded coordinate: one for
its population, and a site for its data. Holding the residuals fixed while a level above moves interpolates between the
centred and non-centred forms for each group (Papaspiliopoulos et al. 2007). An error costs only efficiency.

If the population has an end, the Gaussians can instead be in the variable itself, and truncated there.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse, special, stats

from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.levels import Hierarchy, Level
from mcbayes.inference.blocked.maps import IDENTITY, ResidualMap, TruncatedMap
from mcbayes.model.conditional_factor import ConditionalFactor
from mcbayes.numerics.arrays import Array

type Parameterization = Literal["centred", "noncentred", "fitted"]
type Support = tuple[Array, Array]

ONE_SIGMA_LEVELS = special.ndtr([-1.0, 0.0, 1.0])
STENCIL = np.array([-1.0, 0.0, 1.0])
MAX_OFFSET = 8.0  # heuristic: posterior standard deviations beyond which a response is not extrapolated
SUPPORT_MARGIN = 1.5  # heuristic: difference steps between a point and an end of its support
MIN_TRUNCATED_PRECISION = 0.01  # heuristic: of a flat or convex log-density, in units of the spread of the population


@dataclass(frozen=True)
class SiteResponse:
    """The dependence of a site on the features of one level above it, or crossed with it.

    Attributes:
        level_index: That level.
        uses_values: The mask of the columns whose feature is the value, not the unbounded coordinate.
        origin: The typical features, shape (columns,).
        unit: Their spread, shape (columns,).
        slope_derivatives: Per unit, shape (k, groups). k is the number of global parameters, or 1 for a latent level.
        log_weight_derivatives: Likewise.
        pairs: For a crossed level, the element and the group of each of m slope derivatives, shape (2, m). The
            derivatives then have the shape (1, m), and the weight does not change.
    """

    level_index: int
    uses_values: Array
    origin: Array
    unit: Array
    slope_derivatives: Array
    log_weight_derivatives: Array
    pairs: Array | None = None

    def compute_changes(self, hierarchy: Hierarchy, index: int, points: Array) -> tuple[Array, Array]:
        """Return the changes of the slope and the log weight of level `index`, shape (n, groups) each."""
        level = hierarchy.levels[self.level_index]
        features = points[:, level.columns]
        if level.transform is not None:
            features = np.where(self.uses_values, features, level.unconstrain_values(features)[0])
        offsets = np.clip((features - self.origin) / self.unit, -MAX_OFFSET, MAX_OFFSET)
        if self.level_index == 0:
            return offsets @ self.slope_derivatives, offsets @ self.log_weight_derivatives
        if self.pairs is not None:
            return (self._matrix @ offsets.T).T, self.log_weight_derivatives
        offsets = level.groups.descendants[index].expand_groups(offsets)
        return offsets * self.slope_derivatives, offsets * self.log_weight_derivatives

    @cached_property
    def _matrix(self) -> Any:
        assert self.pairs is not None
        shape = (self.log_weight_derivatives.shape[1], len(self.origin))
        return sparse.csr_array((self.slope_derivatives[0], tuple(self.pairs[::-1])), shape)


@dataclass(frozen=True)
class Site:
    """Each group's log-likelihood as weight * (slope * v - precision * v**2 / 2), with v = u - origin.

    It is what remains of the conditional after the population and the descendants' message. Arrays are (groups,).

    Attributes:
        origin: The typical coordinate.
        step: For finite differences of the coordinate.
        slope: At the origin of every response.
        precision: Nonnegative.
        responses: They change the slope, and the weight from 1.
        is_exact: Whether the residuals are standard normal to within a few percent.
        is_truncated: Whether the coordinate is the value itself, within the support of the population.
    """

    origin: Array
    step: Array
    slope: Array
    precision: Array
    responses: tuple[SiteResponse, ...] = ()
    is_exact: bool = False
    is_truncated: bool = False


@dataclass(frozen=True)
class Standardizer:
    """Computes the `ResidualMap` of a level from the levels above it.

    Attributes:
        density: The posterior.
        hierarchy: Its levels.
        prior_quantiles: The prior's quantiles at ONE_SIGMA_LEVELS, shape (3, d). They stand for the population of a
            vector whose prior is not a `Conditional` with explicit quantiles.
        sites: By level index; None for the global level, for integers and before the first fit.
        fixed_levels: Crossed levels that do not move in an update, so that the maps above them can read them too.
    """

    density: FactorizedDensity
    hierarchy: Hierarchy
    prior_quantiles: Array
    sites: tuple[Site | None, ...]
    fixed_levels: frozenset[int] = frozenset()

    def fix_crossed_levels(self, index: int) -> Self:
        """Return the maps for an update of level `index`, which are conditional on the levels that stay."""
        moved = {index, *self.hierarchy.levels[index].groups.descendants}
        crossed = {lower for upper, lower in self.hierarchy.crossed_pairs if upper in moved}
        return replace(self, fixed_levels=frozenset(crossed - moved))

    def compute_map(self, index: int, points: Array, parameterization: Parameterization) -> ResidualMap:
        """Return the map of level `index` at `points`, shape (n, d). It reads only the levels above, and fixed ones."""
        if index == 0 or parameterization == "centred" or self.is_integer(index):
            return IDENTITY
        site = self.sites[index]
        if parameterization == "noncentred" or site is None:
            return self._match_quantiles(index, points)
        population, support = self.approximate_population(index, points)
        center, scale = _multiply_gaussians(population, site.origin, *self._compute_data_term(index, site, points))
        return (
            TruncatedMap.from_support(center, scale, *support) if support else ResidualMap(center, scale, np.log(scale))
        )

    def approximate_population(self, index: int, points: Array) -> tuple[ResidualMap, Support | None]:
        """Return the Gaussian that stands for the prior of level `index` near its site, and where it is truncated."""
        site, factor = self.sites[index], self.get_factor(index)
        if site is None or factor is None or not site.is_truncated:
            return self._match_quantiles(index, points), None
        # The parabola through three log-densities is exact for a uniform, exponential or truncated normal population.
        table = self.density.build_table(points)
        low, lower, median, upper, high = factor.compute_quantiles(table, np.r_[0, ONE_SIGMA_LEVELS, 1])
        middle, step = fit_stencil(site.origin, site.step, low, high)
        stencil = middle + STENCIL[:, None, None] * step
        below, at, above = factor.compute_log_terms(stencil, factor.evaluate_compact_arguments(table))
        min_precision = MIN_TRUNCATED_PRECISION / np.maximum((upper - lower) / 2, np.abs(middle - median)) ** 2
        scale = 1 / np.sqrt(np.maximum((2 * at - below - above) / step**2, min_precision))
        center = middle + (above - below) / (2 * step) * scale**2
        bounds = self.density.space.bounds[self.hierarchy.levels[index].columns]
        support = np.maximum(low, bounds[:, 0].min()), np.minimum(high, bounds[:, 1].max())  # in case of rounding
        return ResidualMap(center, scale, np.log(scale)), support

    def get_factor(self, index: int) -> ConditionalFactor | None:
        """Return the `Conditional` prior of level `index`, if it has one with explicit quantiles."""
        name, factors = self.hierarchy.levels[index].name, self.density.model.declared.conditional_factors
        return next((factor for factor in factors if factor.name == name and factor.has_explicit_quantiles), None)

    def get_site_level(self, index: int) -> Level:
        """Return level `index` with the transform to the coordinate of its site."""
        level, site = self.hierarchy.levels[index], self.sites[index]
        return replace(level, transform=None) if site and site.is_truncated else level

    def compute_message(self, index: int, points: Array) -> tuple[Array, Array] | None:
        """Integrate the Gaussians of the descendants of level `index`, and expand the result about its site's origin.

        Returns:
            The slope and precision, shape (n, groups); None if no descendant has a site.
        """
        level, site = self.get_site_level(index), self.sites[index]
        children = [
            child for child in level.groups.descendants if self.sites[child] and self.hierarchy.is_nested(child, index)
        ]
        if site is None or not children:
            return None
        probes = np.tile(points, (len(STENCIL), 1))
        for lower_index in set(range(index + 1, len(self.sites))) - self.fixed_levels:
            lower, lower_site = self.get_site_level(lower_index), self.sites[lower_index]
            probes[:, lower.columns] = (
                lower.constrain_coordinates(lower_site.origin[None])[0]
                if lower_site
                else self.prior_quantiles[1, lower.columns]
            )
        values, _ = level.constrain_coordinates(site.origin + STENCIL[:, None] * site.step)
        probes[:, level.columns] = np.repeat(values, len(points), axis=0)
        log_integrals = sum(
            level.groups.descendants[child].sum_by_group(self._integrate_level(child, probes)) for child in children
        )
        below, middle, above = np.split(log_integrals, len(STENCIL))
        slope, precision = (above - below) / (2 * site.step), (2 * middle - below - above) / site.step**2
        is_defined = np.isfinite(precision)
        return np.where(is_defined, slope, 0), np.where(is_defined, precision, 0)

    def compute_all_residuals(self, points: Array) -> dict[int, tuple[Array, Array]]:
        """Return the fitted residuals and log-Jacobians of each latent level, by index."""
        return {
            index: self.compute_map(index, points, "fitted").compute_residuals(level, points)
            for index, level in enumerate(self.hierarchy.levels)
            if index
        }

    def is_integer(self, index: int) -> bool:
        """Return whether the latent level `index` is discrete."""
        return self.density.model.declared.layout.slots[self.hierarchy.levels[index].name].integer

    def _compute_data_term(self, index: int, site: Site, points: Array) -> tuple[Array, Array]:
        """Return the slope and precision of the site together with the message from the descendants."""
        slope, precision = site.slope, site.precision
        if changes := [
            response.compute_changes(self.hierarchy, index, points)
            for response in site.responses
            if response.level_index < index or response.level_index in self.fixed_levels
        ]:
            slope_change, log_weight = map(sum, zip(*changes, strict=True))
            weight = np.exp(log_weight)
            slope, precision = weight * (slope + slope_change), weight * precision
        if (message := self.compute_message(index, points)) is None:
            return slope, precision
        return slope + message[0], np.maximum(precision + message[1], 0)

    def _integrate_level(self, index: int, points: Array) -> Array:
        """Return the log integral of each group's population times its data term, shape (n, groups)."""
        site = self.sites[index]
        assert site is not None
        population, support = self.approximate_population(index, points)
        slope, precision = self._compute_data_term(index, site, points)
        offset, variance_ratio = population.center - site.origin, 1 + precision * population.scale**2
        quadratic = (population.scale * slope) ** 2 + offset * (2 * slope - precision * offset)
        log_integrals = 0.5 * (quadratic / variance_ratio - np.log(variance_ratio))
        if support:
            product = TruncatedMap.from_support(
                *_multiply_gaussians(population, site.origin, slope, precision), *support
            )
            log_mass = TruncatedMap.from_support(population.center, population.scale, *support).log_mass
            log_integrals = log_integrals + product.log_mass - log_mass
        return np.broadcast_to(log_integrals, (len(points), len(site.origin)))

    def _match_quantiles(self, index: int, points: Array) -> ResidualMap:
        """Return the Gaussian with the median and the central interval of the prior, in unbounded coordinates."""
        level, factor = self.hierarchy.levels[index], self.get_factor(index)
        if factor is None:
            quantiles = self.prior_quantiles[:, None, level.columns]
        elif factor.family is stats.norm:
            arguments = factor.evaluate_compact_arguments(self.density.build_table(points))
            scale = arguments.get("scale", IDENTITY.scale)
            return ResidualMap(arguments.get("loc", IDENTITY.center), scale, np.log(scale))
        else:
            quantiles = factor.compute_quantiles(self.density.build_table(points), ONE_SIGMA_LEVELS)
        shape = (quantiles.shape[1], level.groups.count if level.transform else quantiles.shape[2])
        lower, median, upper = (level.unconstrain_values(np.broadcast_to(each, shape))[0] for each in quantiles)
        # A quantile that rounds to a bound, as for a gamma prior with a tiny shape, must not give an undefined map.
        is_defined = (upper > lower) & np.isfinite(upper - lower) & np.isfinite(median)
        scale = np.where(is_defined, (upper - lower) / 2, 1.0)
        return ResidualMap(np.where(is_defined, median, 0.0), scale, np.log(scale))


def fit_stencil(values: Array, steps: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return the nearest `values` and `steps` at which a central difference stays between `low` and `high`."""
    steps = np.minimum(steps, (high - low) / (2 * SUPPORT_MARGIN))
    return np.clip(values, low + SUPPORT_MARGIN * steps, high - SUPPORT_MARGIN * steps), steps


def _multiply_gaussians(population: ResidualMap, origin: Array, slope: Array, precision: Array) -> tuple[Array, Array]:
    """Return the center and scale of `population` times exp(slope * v - precision * v**2 / 2), v = u - `origin`."""
    population_precision = 1 / population.scale**2
    variance = 1 / (population_precision + precision)
    return origin + variance * (slope + population_precision * (population.center - origin)), np.sqrt(variance)

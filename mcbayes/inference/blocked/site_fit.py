"""The fit of the sites, from finite differences at a few walkers. Each likelihood call serves all groups."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcbayes.inference.blocked.candidates import Candidate, TermState
from mcbayes.inference.blocked.dependencies import NO_ELEMENT
from mcbayes.inference.blocked.standardization import Site, SiteResponse, Standardizer, fit_stencil
from mcbayes.numerics.arrays import Array

# All heuristic.
DIFFERENCE_STEP = 0.7  # conditional standard deviations: wide enough to average over a kink
RESPONSE_STEP = 0.05  # posterior standard deviations of a level above
DISAGREEMENT_PENALTY = 4.0
MAX_LOG_WEIGHT_DERIVATIVE = 1.0  # per posterior standard deviation; a precision near 0 has a noisy logarithm
MAX_COORDINATE_SPREAD = 0.25  # the standard deviation of a logarithm, beyond which a response is linear in the value
MIN_RESPONSE = 1e-4  # conditional standard deviations; a smaller response is rounding error
MAX_EXACT_ERROR = 0.03  # of the standardized slope and precision


class _Derivatives(NamedTuple):
    """The first and the negated second derivative of each group's site, shape (n, groups)."""

    slope: Array
    precision: Array


def fit_sites(standardizer: Standardizer, points: Array, log_scales: dict[int, Array]) -> Standardizer:
    """Fit each level's site, from the lowest level up.

    Args:
        standardizer: The current maps.
        points: Typical points, shape (n, d).
        log_scales: By level index, the log conditional standard deviations of the values there, shape (n, groups).
    """
    for index in reversed(range(1, len(standardizer.sites))):
        if not standardizer.is_integer(index):
            fits = [
                _fit_site(standardizer.fix_crossed_levels(index), index, points, log_scales[index], is_truncated)
                for is_truncated in _list_site_forms(standardizer, index, points)
            ]
            site, _ = min(fits, key=lambda fit: fit[1])
            standardizer = _replace_site(standardizer, index, site)
    return standardizer


def _compute_support(standardizer: Standardizer, index: int, points: Array) -> Array:
    """Return the ends of the `Conditional` of a level, or infinities. They broadcast to (2, n, groups)."""
    if (factor := standardizer.get_factor(index)) is None:
        return np.reshape([-np.inf, np.inf], (2, 1, 1))
    return factor.compute_quantiles(standardizer.density.build_table(points), np.array([0.0, 1.0]))


def _list_site_forms(standardizer: Standardizer, index: int, points: Array) -> list[bool]:
    """Return the values of `Site.is_truncated` to try. A fixed end can also be transformed away."""
    has_end = np.isfinite(_compute_support(standardizer, index, points))
    has_bound = np.isfinite(standardizer.density.space.bounds[standardizer.hierarchy.levels[index].columns])
    if (has_end & ~has_bound.T[:, None]).any():
        return [True]
    return [False, True] if has_end.any() else [False]


def _replace_site(standardizer: Standardizer, index: int, site: Site) -> Standardizer:
    return replace(standardizer, sites=(*standardizer.sites[:index], site, *standardizer.sites[index + 1 :]))


def _fit_site(
    standardizer: Standardizer, index: int, points: Array, log_scales: Array, is_truncated: bool
) -> tuple[Site, float]:
    """Return the site and its typical error.

    It averages the local curvature, which also suits a multimodal group: each mode then shifts by the right amount.
    """
    hierarchy, zero = standardizer.hierarchy, np.zeros(1)
    site = Site(zero, zero, zero, zero, is_truncated=is_truncated)
    standardizer = _replace_site(standardizer, index, site)
    level = standardizer.get_site_level(index)
    _, log_jacobian = level.unconstrain_values(points[:, level.columns])
    scales = np.exp(np.ma.median(np.ma.masked_invalid(log_scales - log_jacobian), axis=0).filled(0))
    steps = DIFFERENCE_STEP * scales
    if is_truncated:
        low, high = _compute_support(standardizer, index, points)
        points = points.copy()
        points[:, level.columns], steps = fit_stencil(points[:, level.columns], steps, low, high)
        steps = steps.min(axis=0)
    coordinates, log_jacobian = level.unconstrain_values(points[:, level.columns])
    origin = coordinates.mean(axis=0)
    site = replace(site, origin=origin, step=steps)
    standardizer = _replace_site(standardizer, index, site)

    def differentiate_at(base_points: Array) -> _Derivatives:
        return _Derivatives(*_differentiate_site(standardizer, index, base_points, site))

    base = differentiate_at(points)
    offsets = coordinates - origin
    responses, log_weight, slope_change = [], np.zeros_like(offsets), np.zeros_like(offsets)
    upper_indices = [upper for upper in range(index) if hierarchy.is_nested(index, upper)]
    for response, shifted_points in _shift_levels(standardizer, index, upper_indices, points):
        shifted = np.array([differentiate_at(each) for each in shifted_points])
        slope_steps, precision_steps = np.moveaxis(shifted - np.array(base), 1, 0) / RESPONSE_STEP
        if _is_negligible(slope_steps * scales) and _is_negligible(precision_steps * scales**2):
            continue
        log_weight_derivatives = _estimate_log_derivatives(base.precision, precision_steps, scales)
        unweighted_slopes = shifted[:, 0] * np.exp(-RESPONSE_STEP * log_weight_derivatives[:, None])
        response = replace(response, log_weight_derivatives=log_weight_derivatives)
        responses.append((response, (unweighted_slopes - base.slope) / RESPONSE_STEP))
        log_weight += response.compute_changes(hierarchy, index, points)[1]

    weight, fitted_responses = np.exp(log_weight), []
    for response, weighted_derivatives in responses:
        fitted_responses.append(replace(response, slope_derivatives=_average_finite(weighted_derivatives / weight)))
    fitted_responses += _fit_crossed_responses(standardizer, index, points, weight)
    for response in fitted_responses:
        slope_change += response.compute_changes(hierarchy, index, points)[0]
    precision = np.maximum(_average_finite(base.precision / weight), 0)
    slopes = base.slope / weight + precision * offsets - slope_change
    slope = _average_finite(slopes)
    site = replace(site, slope=slope, precision=precision, responses=tuple(fitted_responses))
    fitted_map = _replace_site(standardizer, index, site).compute_map(index, points, "fitted")
    fitted_scales = np.exp(fitted_map.compute_residuals(level, points)[1] - log_jacobian)
    errors = [weight * (slopes - slope) * fitted_scales, (base.precision - weight * precision) * fitted_scales**2]
    group_errors = np.nan_to_num(np.sqrt(np.mean(np.square(errors), axis=(0, 1))), nan=np.inf)
    return replace(site, is_exact=bool(group_errors.max() < MAX_EXACT_ERROR)), float(np.minimum(group_errors, 1).mean())


def _fit_crossed_responses(standardizer: Standardizer, index: int, points: Array, weight: Array) -> list[SiteResponse]:
    """Fit the response to each crossed level term by term, since a term reads one element of each."""
    hierarchy, level, site = standardizer.hierarchy, standardizer.get_site_level(index), standardizer.sites[index]
    assert site is not None
    partners = [sum(pair) - index for pair in hierarchy.crossed_pairs if index in pair]
    groups = level.groups.terms[-1].group_indices

    def compute_term_slopes(base_points: Array) -> Array:
        coordinates, _ = level.unconstrain_values(base_points[:, level.columns])
        probes = np.tile(base_points, (2, 1))
        probes[:, level.columns], _ = level.constrain_coordinates(
            np.r_[coordinates + site.step, coordinates - site.step]
        )
        differences = np.subtract(*np.split(standardizer.density.compute_terms(probes)[-1], 2))
        return np.asarray(differences / (2 * site.step * weight)[:, groups])

    responses = []
    continuous_partners = [partner for partner in partners if not standardizer.is_integer(partner)]
    for response, (shifted_points,) in _shift_levels(standardizer, index, continuous_partners, points):
        derivatives = _average_finite(compute_term_slopes(shifted_points) - compute_term_slopes(points)) / RESPONSE_STEP
        pairs = np.array([hierarchy.levels[response.level_index].groups.terms[-1].group_indices, groups])
        is_used = (pairs != NO_ELEMENT).all(axis=0) & (derivatives != 0)
        responses.append(replace(response, slope_derivatives=derivatives[None, is_used], pairs=pairs[:, is_used]))
    return responses


def _estimate_log_derivatives(precisions: Array, derivatives: Array, scales: Array) -> Array:
    """Return the derivatives of the log precision, shape (k, groups), shrunk to 0 where the walkers disagree."""
    ratios = np.log1p(RESPONSE_STEP * derivatives / precisions) / RESPONSE_STEP
    mean = ratios.mean(axis=1)
    shrunk = mean**3 / (mean**2 + DISAGREEMENT_PENALTY * ratios.var(axis=1))
    is_defined = np.isfinite(shrunk) & (precisions * scales**2 > MIN_RESPONSE).all(axis=0)
    return np.where(is_defined, shrunk, 0).clip(-MAX_LOG_WEIGHT_DERIVATIVE, MAX_LOG_WEIGHT_DERIVATIVE)


def _differentiate_site(standardizer: Standardizer, index: int, points: Array, site: Site) -> tuple[Array, Array]:
    """Differentiate the log-density, with the descendants' residuals fixed, less the population and message."""
    level, steps = standardizer.get_site_level(index), site.step
    state = TermState(points, standardizer.density.compute_terms(points))
    coordinates, log_jacobian = level.unconstrain_values(points[:, level.columns])
    changes = []
    for sign in (1, -1):
        values, new_log_jacobian = level.constrain_coordinates(coordinates + sign * steps)
        log_ratio = np.broadcast_to(new_log_jacobian - log_jacobian, values.shape)
        changes.append(Candidate(standardizer, state, index, values, log_ratio, "fitted").log_ratio)
    population, _ = standardizer.approximate_population(index, points)
    slope = (changes[0] - changes[1]) / (2 * steps) + (coordinates - population.center) / population.scale**2
    precision = -(changes[0] + changes[1]) / steps**2 - 1 / population.scale**2
    message_slope, message_precision = standardizer.compute_message(index, points) or (0.0, 0.0)
    return slope - message_slope + message_precision * (coordinates - site.origin), precision - message_precision


def _shift_levels(
    standardizer: Standardizer, index: int, level_indices: list[int], points: Array
) -> Iterator[tuple[SiteResponse, list[Array]]]:
    """Yield a zero response of level `index` to each of `level_indices`, with `points` shifted in its k directions."""
    levels = standardizer.hierarchy.levels
    for other_index in level_indices:
        other = levels[other_index]
        coordinates, _ = other.unconstrain_values(points[:, other.columns])
        if not coordinates.size:
            continue
        # In a logarithmic coordinate, the response to a scale near 0 would be extrapolated far into the funnel's neck.
        values, uses_values = points[:, other.columns], coordinates.std(axis=0) > MAX_COORDINATE_SPREAD
        features = np.where(uses_values, values, coordinates)
        unit = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1.0)
        low, high = standardizer.density.space.bounds[other.columns].T
        shifted_points = []
        for direction in np.diag(unit) if other_index == 0 else [unit]:
            shifted = features + RESPONSE_STEP * direction
            shifted = np.where(uses_values, shifted, other.constrain_coordinates(shifted)[0])
            shifted_points.append(points.copy())
            shifted_points[-1][:, other.columns] = np.where((shifted > low) & (shifted < high), shifted, values)
        zeros = np.zeros((len(shifted_points), levels[index].groups.count))
        yield SiteResponse(other_index, uses_values, features.mean(axis=0), unit, zeros, zeros), shifted_points


def _average_finite(values: Array) -> Array:
    """Return the mean of the finite `values` over the walkers, on the axis before last; 0 where there is none."""
    is_finite = np.isfinite(values)
    return np.asarray(values.sum(axis=-2, where=is_finite) / np.maximum(is_finite.sum(axis=-2), 1))


def _is_negligible(values: Array) -> bool:
    return not (np.abs(values) > MIN_RESPONSE).any()

"""The steps that all fitted priors share: fitting components, normalization and the comparison of draws."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.transforms import dequantize_bounds
from mcbayes.numerics.weights import compute_log_sum_exp, compute_weighted_quantile
from mcbayes.results.fitted_prior import FittedPrior
from mcbayes.results.prior_components import fit_component, split_at_gaps

# The tuning values are heuristic.
MAX_TRAINING_DRAWS = 16_000
NORMALIZATION_DRAW_COUNT = 2**16
ENVELOPE_LEVEL = 0.999  # rejection sampling truncates the density ratio above this quantile
MAX_DIVERGENCE = 0.05
MAX_MISPLACED_MASS = 0.02
MISPLACED_ERROR_COUNT = 4  # standard errors of a difference between distribution functions that count as noise
CORRECTION_DECIMALS = 3  # rounding preserves the ties where the correction is constant


class PriorCandidate(NamedTuple):
    """A normalized fit with the results of its check."""

    prior: FittedPrior
    divergence: float
    misplaced_mass: float
    points: Array  # the draws at which it was checked
    log_ratios: Array  # of the fitted to the true density, at those draws
    offset_error: float

    @property
    def total_error(self) -> float:
        return self.divergence + self.misplaced_mass

    @property
    def is_rejected(self) -> bool:
        return self.misplaced_mass > MAX_MISPLACED_MASS or not self.divergence <= MAX_DIVERGENCE


def generate_uncorrected_fits(
    template: FittedPrior, points: Array, ess: float, rng: np.random.Generator
) -> Iterator[FittedPrior]:
    """Yield unnormalized fits to `points` (n, k): with one component and then, if they have gaps, with several."""
    integer = template.integer
    support = dequantize_bounds(template.bounds, integer)
    partition = split_at_gaps(support, points, integer)
    for boxes in [[support], partition] if len(partition) > 1 else [partition]:
        components = tuple(
            fit_component(box, points, template.periodic & (box == support).all(axis=1), integer, ess, rng)
            for box in boxes
        )
        yield replace(template, components=components)


def normalize_fit(fit: FittedPrior, rng: np.random.Generator) -> tuple[FittedPrior, Array, float]:
    """Return `fit` normalized by importance sampling, draws from it, and the standard error of its log normalizer."""
    points, log_ratios = fit.draw_proposals(rng, NORMALIZATION_DRAW_COUNT)
    log_normalizer = float(compute_log_sum_exp(log_ratios) - np.log(NORMALIZATION_DRAW_COUNT))
    log_ratios -= log_normalizer
    ratios = np.exp(log_ratios)
    ratio_variance = max(ratios @ ratios / NORMALIZATION_DRAW_COUNT - 1, 0)
    max_log_ratio = compute_weighted_quantile(log_ratios, ratios, ENVELOPE_LEVEL)
    is_accepted = log_ratios + rng.exponential(size=len(points)) > max_log_ratio
    prior = replace(fit, log_normalizer=log_normalizer, max_log_ratio=max_log_ratio)
    return prior, points[is_accepted][:MAX_TRAINING_DRAWS], math.sqrt(ratio_variance / NORMALIZATION_DRAW_COUNT)


def estimate_misplaced_mass(prior: FittedPrior, draws: Array, prior_draws: Array, ess: float) -> float:
    """Return the largest significant difference between two samples' distribution functions, over several statistics.

    The divergence is measured where the posterior has draws, so it cannot detect fitted mass elsewhere.
    """
    # Statistics are computed once per distinct point, so that ties stay exact.
    points, indices = np.unique(np.vstack([draws, prior_draws]), axis=0, return_inverse=True)
    draw_indices, prior_indices = np.split(indices.ravel(), [len(draws)])
    standardized = (points - np.median(draws, axis=0)) / (draws.std(axis=0) + prior.integer)
    _, principal_axes = np.linalg.eigh(np.atleast_2d(np.cov(standardized[draw_indices].T)))
    log_densities = prior.logpdf(points)
    uncorrected = replace(prior, components=tuple(replace(part, correction=None) for part in prior.components))
    corrections = (log_densities - uncorrected.logpdf(points)).round(CORRECTION_DECIMALS)
    statistics = np.column_stack([points, standardized @ principal_axes, log_densities, corrections])

    misplaced_mass, variance_factor = 0.0, 1 / ess + 1 / len(prior_draws)
    for statistic in statistics.T:
        values, prior_values = np.sort(statistic[draw_indices]), np.sort(statistic[prior_indices])
        for side in ("left", "right"):
            cdf = np.searchsorted(values, values, side) / len(values)
            prior_cdf = np.searchsorted(prior_values, values, side) / len(prior_values)
            errors = np.sqrt((cdf * (1 - cdf) + variance_factor) * variance_factor)
            excess = np.abs(prior_cdf - cdf) - MISPLACED_ERROR_COUNT * errors
            misplaced_mass = max(misplaced_mass, float(excess.max()))
    return misplaced_mass

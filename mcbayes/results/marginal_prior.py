"""Fitting a prior to draws whose density is unknown: a marginal of a sampled posterior, or imported draws."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.numerics.arrays import Array
from mcbayes.results.fitted_prior import FittedPrior
from mcbayes.results.moment_correction import match_moments
from mcbayes.results.prior_candidates import (
    MAX_TRAINING_DRAWS,
    PriorCandidate,
    estimate_misplaced_mass,
    generate_uncorrected_fits,
    normalize_fit,
)

# The tuning values are heuristic.
HEAVY_TAIL_WEIGHT = 0.01
MIN_CELL_ESS = 25
MAX_CELL_DEPTH = 6  # 64 cells
CHI_SQUARED_ERROR_COUNT = 2  # standard errors of the statistic that count as noise
MAX_LOG_RATIO = 2  # limits the influence of a single draw in the far tail


@dataclass(frozen=True, eq=False)
class _TailCorrection:
    """Reduces the heavy tails of `density`, which suit a proposal but would widen a prior, to HEAVY_TAIL_WEIGHT."""

    density: FittedDensity

    @np.errstate(all="ignore")
    def __call__(self, points: Array) -> Array:
        latent, mixture = self.density.transform_points(points).latent, self.density.mixture
        ratios = np.exp(mixture.compute_gaussian_log_density(latent) - mixture.compute_log_density(latent))
        return np.log(HEAVY_TAIL_WEIGHT + (1 - HEAVY_TAIL_WEIGHT) * np.nan_to_num(ratios, posinf=0))


class _Fit(NamedTuple):
    prior: FittedPrior
    draws: Array
    normalizer_error: float


def generate_marginal_candidates(
    template: FittedPrior, points: Array, ess: float, rng: np.random.Generator
) -> Iterator[PriorCandidate]:
    """Yield normalized fits to all of `points` (n, k), in sampling order, with estimates of their errors.

    The Monte Carlo error of a fit is half the difference between fits to the two halves of the draws. Its bias is
    measured by comparing its own draws with `points`.
    """

    def generate_fits(draws: Array) -> Iterator[_Fit]:
        subsample = rng.permutation(draws)[:MAX_TRAINING_DRAWS]
        subsample_ess = min(ess * len(draws) / len(points), len(subsample))
        for fit in generate_uncorrected_fits(template, subsample, subsample_ess, rng):
            corrected = tuple(replace(part, correction=_TailCorrection(part.density)) for part in fit.components)
            for variant in (match_moments(replace(fit, components=corrected), subsample, rng), fit):
                yield _Fit(*normalize_fit(variant, rng))

    test_points = rng.permutation(points)[:MAX_TRAINING_DRAWS]
    test_ess = min(ess, len(test_points))
    half_fits = [generate_fits(half) for half in np.array_split(points, 2)]
    halves: list[_Fit | None] = [None, None]
    for prior, prior_draws, normalizer_error in generate_fits(points):
        halves = [next(fits, previous) for fits, previous in zip(half_fits, halves, strict=True)]
        first, second = (half.prior.logpdf(test_points) for half in filter(None, halves))
        with np.errstate(invalid="ignore"):
            log_ratios = np.nan_to_num((first - second) / 2).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        divergence = np.mean(log_ratios**2) / 2 + _estimate_cell_divergence(test_points, prior_draws, test_ess)
        misplaced_mass = estimate_misplaced_mass(prior, test_points, prior_draws, test_ess)
        # A divergence D corresponds to log-ratios with a standard deviation of sqrt(2 D).
        offset_error = math.hypot(normalizer_error, math.sqrt(2 * divergence), misplaced_mass)
        yield PriorCandidate(prior, float(divergence), misplaced_mass, test_points, log_ratios, offset_error)


def _estimate_cell_divergence(draws: Array, prior_draws: Array, ess: float) -> float:
    """Return the significant divergence of `draws` (n, k) from `prior_draws` (m, k), over the cells of a k-d tree.

    Unlike a comparison of marginal distribution functions, it detects a wrong dependence, such as a filled-in ring.
    """
    depth = int(np.clip(np.log2(ess / MIN_CELL_ESS), 1, MAX_CELL_DEPTH))
    cells = [(draws, prior_draws)]
    for level in range(depth):
        column, children = level % draws.shape[1], []
        for cell in cells:
            median = np.median(cell[1][:, column])
            for is_below in (True, False):
                children.append(tuple(points[(points[:, column] <= median) == is_below] for points in cell))
                if not len(children[-1][1]):  # an integer column can leave a cell without prior draws
                    children.pop()
        cells = children
    observed, expected = (
        np.array([[len(points) for points in cell] for cell in cells]) / [len(draws), len(prior_draws)]
    ).T
    degrees_of_freedom = len(cells) - 1
    noise = degrees_of_freedom + CHI_SQUARED_ERROR_COUNT * math.sqrt(2 * degrees_of_freedom)
    chi_squared = np.sum((observed - expected) ** 2 / expected)
    return max(0.0, float(chi_squared - noise * (1 / ess + 1 / len(prior_draws))) / 2)

"""Importance sampling of a prior, and the adaptive fit of a reference distribution to it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcbayes.distributions.fitted_density import fit_density
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import clip_weights, compute_kish_ess, normalize_log_weights
from mcbayes.prior_analysis.guarded_prior import GuardedLogPrior
from mcbayes.prior_analysis.reference_distributions import (
    BlockProductDistribution,
    CategoricalDistribution,
    ProductDistribution,
    ReferenceDistribution,
    ReferenceMixture,
)

# All of these are heuristics. A pair (a, b) means a + b * dimension.
MAX_ROUND_COUNT = 40
DRAW_COUNT = (2000, 100)
MIN_POINT_COUNT = (10, 2)
DRAWS_PER_EFFECTIVE_POINT = 20  # weights are clipped to an ESS of draws / this + ESS_PER_DIMENSION * dimension
ESS_PER_DIMENSION = 15
DEFENSIVE_WEIGHTS = (0.9, 0.1)  # of the fitted and the initial distribution
NEIGHBOR_WEIGHTS = (0.05, 0.9, 0.05)  # of k - 1, k and k + 1, so that an integer's range can grow
SPREAD_QUANTILES = (0.05, 0.95)

GOOD_EFFICIENCY = 0.5
FAST_STABLE_ROUND_COUNT = 3  # at GOOD_EFFICIENCY
STABLE_ROUND_COUNT = 8
MAX_STABLE_GROWTH = 1.3
FINAL_DRAW_FACTOR = 6  # corners and edges need many more points

# A column is improper if its spread has grown by DIVERGENT_GROWTH, and by RECENT_GROWTH in the recent rounds.
DIVERGENT_GROWTH = 1e6
RECENT_GROWTH = 3
RECENT_ROUND_COUNT = 4
MIN_DIVERGENT_ROUND_COUNT = 7
SLOW_DIVERGENT_GROWTH = 10  # over the second half of MAX_ROUND_COUNT


class WeightedPoints(NamedTuple):
    """Draws, shape (n, d), and their log importance weights, shape (n,). A zero weight is -inf."""

    points: Array
    log_weights: Array

    def drop_zero_weights(self) -> WeightedPoints:
        is_kept = self.log_weights > -np.inf
        return WeightedPoints(self.points[is_kept], self.log_weights[is_kept])

    def compute_efficiency(self) -> float:
        """Return the Kish effective sample size per draw."""
        log_weights = self.drop_zero_weights().log_weights
        return compute_kish_ess(normalize_log_weights(log_weights)) / len(self.points) if len(log_weights) else 0.0


def draw_weighted_points(
    evaluate_log_prior: Callable[[Array], Array],
    distribution: ReferenceDistribution,
    count: int,
    rng: np.random.Generator,
) -> WeightedPoints:
    """Draw from `distribution`, and weight each draw by the ratio of the prior to it.

    Args:
        evaluate_log_prior: Maps points, shape (n, d), to their log-prior. It may stop early and return the leading
            values only, in which case the other draws are dropped.
        distribution: The proposal.
        count: The number of draws.
        rng: The source of randomness.
    """
    points = distribution.draw_points(rng, count)
    log_weights = evaluate_log_prior(points)
    points = points[: len(log_weights)]
    is_allowed = log_weights > -np.inf
    log_weights[is_allowed] -= distribution.compute_log_density(points[is_allowed])
    return WeightedPoints(points, np.where(log_weights < np.inf, log_weights, -np.inf))


def adapt_distribution(
    log_prior: GuardedLogPrior, initial: ReferenceDistribution, bounds: Array, rng: np.random.Generator
) -> tuple[ReferenceDistribution, Array]:
    """Fit a distribution to the prior by adaptive importance sampling.

    Args:
        log_prior: The prior.
        initial: The first proposal, which remains a defensive component of the others.
        bounds: Limits of the support, shape (d, 2).
        rng: The source of randomness.

    Returns:
        The last proposal, and whether the spread of each column diverged, shape (d,).
    """
    is_integer = log_prior.declared.is_integer
    is_unbounded = np.isinf(bounds).any(axis=1)
    dimension = len(bounds)
    draw_count = DRAW_COUNT[0] + DRAW_COUNT[1] * dimension
    distribution = initial
    spreads: list[Array] = []
    is_final_stage = False
    for _ in range(MAX_ROUND_COUNT):
        sample = draw_weighted_points(log_prior, distribution, draw_count, rng)
        points, log_weights = sample.drop_zero_weights()
        if len(points) < MIN_POINT_COUNT[0] + MIN_POINT_COUNT[1] * dimension:
            break
        min_ess = min(len(points) / 2, draw_count / DRAWS_PER_EFFECTIVE_POINT + ESS_PER_DIMENSION * dimension)
        weights = clip_weights(log_weights, min_ess)
        lower, upper = np.quantile(points, SPREAD_QUANTILES, axis=0, weights=weights, method="inverted_cdf")
        spreads.append(upper - lower + is_integer)
        if _is_diverging(spreads, is_unbounded):
            return initial, is_unbounded & (spreads[-1] > np.sqrt(DIVERGENT_GROWTH) * spreads[0])
        fitted = _fit_distribution(points, weights, bounds, is_integer, rng)
        distribution = ReferenceMixture(DEFENSIVE_WEIGHTS, (fitted, initial))
        is_efficient = sample.compute_efficiency() > GOOD_EFFICIENCY
        window = FAST_STABLE_ROUND_COUNT if is_efficient else STABLE_ROUND_COUNT
        if len(spreads) >= window and np.all(spreads[-1] < MAX_STABLE_GROWTH * spreads[-window]):
            if is_efficient or is_final_stage:
                break
            draw_count *= FINAL_DRAW_FACTOR
            is_final_stage = True
    else:
        return initial, is_unbounded & (spreads[-1] > SLOW_DIVERGENT_GROWTH * spreads[MAX_ROUND_COUNT // 2])
    return distribution, np.zeros(dimension, bool)


def _is_diverging(spreads: list[Array], is_unbounded: Array) -> bool:
    if len(spreads) < MIN_DIVERGENT_ROUND_COUNT:
        return False
    has_grown = spreads[-1] > DIVERGENT_GROWTH * spreads[0]
    is_growing = spreads[-1] > RECENT_GROWTH * spreads[-RECENT_ROUND_COUNT]
    return bool(np.any(is_unbounded & has_grown & is_growing))


def _fit_distribution(
    points: Array, weights: Array, bounds: Array, is_integer: Array, rng: np.random.Generator
) -> ReferenceDistribution:
    marginals = []
    for column in points[:, is_integer].T:
        values, indices = np.unique(column + np.array([[-1], [0], [1]]), return_inverse=True)
        masses = np.bincount(indices.ravel(), np.outer(NEIGHBOR_WEIGHTS, weights).ravel())
        marginals.append(CategoricalDistribution(values, masses))
    if is_integer.all():
        return ProductDistribution(marginals)
    is_periodic = np.zeros((~is_integer).sum(), bool)
    density = fit_density(points[:, ~is_integer], weights, bounds[~is_integer], is_periodic, rng)
    return BlockProductDistribution(is_integer, ProductDistribution(marginals), density)

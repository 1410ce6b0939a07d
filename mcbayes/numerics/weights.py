"""Importance weights: normalization, tempering, clipping, resampling, and the MCMC efficiency that they predict."""

import numpy as np
from scipy.optimize import brentq

from mcbayes.numerics.arrays import TINY, Array

NEGLIGIBLE_LOG_TERM = -100.0  # relative to the largest term of a sum; exp is four times slower where it underflows
MIN_LOG_EXPONENT = -700.0  # its exponential is near the smallest normal float64
LOG_EXPONENT_TOLERANCE = 1e-2  # heuristic: the tempering exponent is solved to 1%
MIN_ACCEPTANCE_PROBABILITY = 1e-12  # keeps the holding time of every state finite


def compute_log_sum_exp(log_values: Array, axis: int = 0) -> Array:
    """Return log(sum(exp(log_values))) along `axis`; several times faster than scipy's on small arrays."""
    maxima = np.max(log_values, axis=axis, keepdims=True)
    terms = np.maximum(log_values - np.where(np.isfinite(maxima), maxima, 0.0), NEGLIGIBLE_LOG_TERM)
    return np.log(np.sum(np.exp(terms), axis=axis)) + np.squeeze(maxima, axis)


def normalize_log_weights(log_weights: Array) -> Array:
    """Return weights that sum to 1, from unnormalized log weights of the same shape."""
    weights = np.exp(log_weights - np.max(log_weights))
    return weights / weights.sum()


def compute_kish_ess(weights: Array) -> float:
    """Return the effective sample size (sum w)^2 / sum w^2 of weights (n,) (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def solve_tempering_exponent(log_weights: Array, min_ess: float, max_exponent: float = 1.0) -> float:
    """Find the largest exponent to which weights can be raised while keeping an effective sample size.

    Args:
        log_weights: Finite, unnormalized log weights, shape (n,).
        min_ess: Kish effective sample size to keep.
        max_exponent: Upper limit of the result.

    Returns:
        The exponent, or exp(MIN_LOG_EXPONENT) if no positive one keeps `min_ess`.
    """

    def compute_excess_ess(log_exponent: float) -> float:
        return compute_kish_ess(normalize_log_weights(np.exp(log_exponent) * log_weights)) - min_ess

    max_log_exponent = np.log(max_exponent)
    if compute_excess_ess(max_log_exponent) >= 0:
        return max_exponent
    log_exponent = MIN_LOG_EXPONENT
    if compute_excess_ess(MIN_LOG_EXPONENT) > 0:
        log_exponent = brentq(compute_excess_ess, MIN_LOG_EXPONENT, max_log_exponent, xtol=LOG_EXPONENT_TOLERANCE)
    return float(np.exp(log_exponent))


def clip_weights(log_weights: Array, min_ess: float) -> Array:
    """Clip the largest importance weights (Koblents & Miguez 2015).

    Args:
        log_weights: Unnormalized log weights, shape (n,). -inf is a zero weight.
        min_ess: Kish effective sample size to reach. If it exceeds the number of nonzero weights, those become equal.

    Returns:
        Weights that sum to 1, shape (n,).
    """
    # Each weight is a candidate threshold. The sums cover the unclipped weights, in units of that threshold.
    ascending = np.sort(log_weights[np.isfinite(log_weights)])
    thresholds = ascending[::-1]
    clipped_counts = np.arange(len(thresholds))
    log_sums = np.logaddexp.accumulate(ascending)[::-1] - thresholds
    log_square_sums = np.logaddexp.accumulate(2 * ascending)[::-1] - 2 * thresholds
    ess = (clipped_counts + np.exp(log_sums)) ** 2 / (clipped_counts + np.exp(log_square_sums))
    sufficient = thresholds[ess >= min_ess]
    threshold = sufficient[0] if len(sufficient) else thresholds[-1]
    return normalize_log_weights(np.minimum(log_weights, threshold))


def resample_systematic(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` indices into the unnormalized weights (n,), by systematic resampling, in random order."""
    cumulative = np.cumsum(weights)
    levels = (np.arange(count) + rng.random()) / count
    indices = np.searchsorted(cumulative, levels * cumulative[-1], side="right")
    return rng.permutation(np.minimum(indices, len(weights) - 1))


def compute_weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """Return the smallest of the values (n,) at which the empirical cdf with weights (n,) reaches `level`."""
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def compute_weighted_norm(values: Array, weights: Array) -> float:
    """Return sqrt(sum(weights * values^2)) for arrays of one shape, without overflow or underflow of the squares."""
    return float(np.hypot.reduce((np.sqrt(weights) * values).ravel()))


def estimate_independence_efficiency(log_ratios: Array, point_weights: Array | None = None) -> float:
    """Estimate the effective draws per proposal of an independence Metropolis chain.

    A state with acceptance probability a has a geometric holding time, so the autocorrelation time is about
    E[2 / a - 1] under the target.

    Args:
        log_ratios: log(target / proposal) at draws from the proposal, up to a constant, shape (n,).
        point_weights: Weights relative to the proposal, shape (n,), if the points came from another distribution.

    Returns:
        The inverse autocorrelation time; 0 if no ratio is finite.
    """
    if not np.isfinite(log_ratios).any():
        return 0.0
    order = np.argsort(log_ratios)
    if point_weights is None:
        point_weights = np.ones(len(order))
    proposal_masses = point_weights[order] / point_weights.sum()
    ratios = np.maximum(normalize_log_weights(log_ratios[order]), TINY)
    target_masses = proposal_masses * ratios
    downward_acceptance = np.cumsum(target_masses) / ratios
    upward_acceptance = np.maximum(1 - np.cumsum(proposal_masses), 0)
    acceptance = np.maximum(downward_acceptance + upward_acceptance, MIN_ACCEPTANCE_PROBABILITY)
    return float(target_masses.sum() / (target_masses @ (2 / acceptance - 1)))


def estimate_renewal_efficiency(log_ratios: Array, point_weights: Array | None = None) -> float:
    """Estimate the effective draws per proposal of a chain that repeats each proposal in proportion to its weight.

    The repeat count is the weight over the mean weight, stochastically rounded.

    Args:
        log_ratios: log(target / proposal) at draws from the proposal, up to a constant, shape (n,).
        point_weights: Weights relative to the proposal, shape (n,), if the points came from another distribution.

    Returns:
        1 / E[repeat count^2]; 0 if no ratio is finite.
    """
    if not np.isfinite(log_ratios).any():
        return 0.0
    weights = normalize_log_weights(log_ratios)
    mean_counts = weights / np.average(weights, weights=point_weights)
    fractions = mean_counts % 1
    rounding_variances = fractions * (1 - fractions)
    return float(1 / np.average(mean_counts**2 + rounding_variances, weights=point_weights))

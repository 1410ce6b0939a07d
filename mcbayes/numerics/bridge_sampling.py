"""Optimal bridge sampling (Meng & Wong 1996), with the error estimate of Frühwirth-Schnatter (2004)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from mcbayes.numerics.arrays import Array

BRACKET_MARGIN = 50  # beyond the extreme log ratios; the terms there are 0 or 1 to within exp(-50)
LOG_RATIO_TOLERANCE = 1e-8  # far below any Monte Carlo error
MAX_ITERATIONS = 2000  # bisection crosses the whole float64 range in about 1,050


def estimate_log_normalizer_ratio(
    proposal_log_ratios: Array, target_log_ratios: Array, target_ess: float
) -> tuple[float, Array, Array]:
    """Estimate the log of the ratio of a target's normalizing constant to a proposal's.

    Args:
        proposal_log_ratios: log(target / proposal) at independent draws from the proposal, shape (m,).
        target_log_ratios: The same at draws from the target, shape (n,).
        target_ess: Effective sample size of the draws from the target.

    Returns:
        The estimate, and the bridge terms of the proposal draws (m,) and of the target draws (n,). Each set of terms
        has mean 1, and the variances of the two means add up to the variance of the estimate.
    """
    log_odds = np.log(target_ess / len(proposal_log_ratios))

    def compute_terms(estimate: float) -> tuple[Array, Array]:
        return expit(proposal_log_ratios - estimate + log_odds), expit(estimate - target_log_ratios - log_odds)

    def compute_residual(estimate: float) -> float:
        proposal_terms, target_terms = compute_terms(estimate)
        return float(proposal_terms.sum() - target_ess * target_terms.mean())

    log_ratios = np.r_[proposal_log_ratios, target_log_ratios]
    log_ratios = log_ratios[np.isfinite(log_ratios)]
    low, high = log_ratios.min() - BRACKET_MARGIN, log_ratios.max() + BRACKET_MARGIN
    estimate = brentq(compute_residual, low, high, xtol=LOG_RATIO_TOLERANCE, maxiter=MAX_ITERATIONS)
    proposal_terms, target_terms = compute_terms(estimate)
    return float(estimate), proposal_terms / proposal_terms.mean(), target_terms / target_terms.mean()

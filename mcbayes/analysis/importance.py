"""Pareto-smoothed importance weights for a posterior's draws, with reliability checks (Vehtari et al. 2024)."""

import math
from typing import NamedTuple

import numpy as np

from mcbayes.exceptions import UnreliableReweightingError
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_kish_ess
from mcbayes.results.posterior import Posterior
from mcbayes.stats import arviz_adapter

MIN_REWEIGHTED_ESS = 100  # heuristic: a Monte Carlo error of 0.1 standard deviations
MAX_PARETO_K = 0.7  # Vehtari et al. 2024
MIN_RELATIVE_ESS = 0.01  # heuristic floor, also used if the ESS is unknown
# Heuristic. Pareto k is scale-free, so it can be large for log weights that differ by less than this.
NEGLIGIBLE_LOG_WEIGHT_RANGE = 0.05


class ImportanceWeights(NamedTuple):
    """Normalized weights of shape (n,), the Pareto k of their tail, and the resulting effective sample size."""

    weights: Array
    pareto_k: float
    ess: float


def compute_pareto_k_limit(draw_count: int) -> float:
    """Return the largest Pareto k at which `draw_count` draws give a reliable estimate."""
    return min(MAX_PARETO_K, 1 - 1 / math.log10(max(draw_count, 10)))


def compute_relative_ess(posterior: Posterior, draw_count: int) -> float:
    """Return the effective sample size per draw of `draw_count` evenly spaced draws."""
    return float(np.clip(np.nan_to_num(posterior.diagnostics.ess) / draw_count, MIN_RELATIVE_ESS, 1))


def compute_importance_weights(posterior: Posterior, log_weights: Array) -> ImportanceWeights:
    """Smooth and normalize the log weights, shape (n,), of the draws of `posterior`.

    Raises:
        UnreliableReweightingError: If every weight is zero, Pareto k is too large or the ESS is too small.
    """
    is_finite = np.isfinite(log_weights)
    if not is_finite.any():
        raise UnreliableReweightingError("the new model excludes every draw")
    relative_ess = compute_relative_ess(posterior, len(log_weights))
    smoothed, pareto_k = arviz_adapter.smooth_log_weights(log_weights, relative_ess)
    limit = compute_pareto_k_limit(len(log_weights))
    if pareto_k > limit and log_weights.max() - np.median(log_weights[is_finite]) > NEGLIGIBLE_LOG_WEIGHT_RANGE:
        raise UnreliableReweightingError(
            f"Pareto k is {pareto_k:.2f}, above {limit:.2f}, so the new posterior has mass beyond the draws"
        )
    weights = np.exp(smoothed)
    ess = compute_kish_ess(weights) * relative_ess
    check_reweighted_ess(ess, pareto_k)
    return ImportanceWeights(weights, pareto_k, ess)


def check_reweighted_ess(ess: float, pareto_k: float) -> None:
    """Raise UnreliableReweightingError if `ess` is NaN or below MIN_REWEIGHTED_ESS."""
    if not ess >= MIN_REWEIGHTED_ESS:
        raise UnreliableReweightingError(
            f"only {ess:.0f} effective draws would remain (Pareto k is {pareto_k:.2f})",
            "Sample the new model, or the old one with a larger ess.",
        )

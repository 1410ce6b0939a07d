"""Convergence diagnostics of another sampler's draws."""

import math
from collections.abc import Sequence

import numpy as np

from mcbayes.numerics.arrays import Array
from mcbayes.numerics.weights import compute_kish_ess
from mcbayes.results.io.emcee_diagnostics import MIN_ESS
from mcbayes.stats.arviz_adapter import MIN_DRAWS_PER_CHAIN, compute_ess_and_rhat, compute_min_ess
from mcbayes.stats.diagnostics import Diagnostics

MAX_RHAT = 1.01  # Vehtari et al. (2021)
MIN_UNORDERED_ESS = 100  # heuristic: below it, a 95% interval rests on two draws in each tail
MIN_SERIAL_CORRELATION = 0.2  # heuristic: an autocorrelation time of 1.5
MAX_SORTED_TREND = 0.5  # heuristic: correlation with the row index; 0 for a chain, near 1 for nested sampling

NO_SEARCH_NOTE = "Chains can agree and still miss a mode; no search for other modes was run."
UNKNOWN_ORDER_NOTE = (
    "These draws are not known to be Markov chains in sampling order, so their convergence cannot be checked and the "
    "ESS is an upper limit. Rely on the diagnostics of their sampler, or import MCMC output chain by chain."
)


def diagnose_chains(draws: Array, lengths: Array, names: Sequence[str], max_ess: float) -> Diagnostics:
    """Check the ESS and the split R-hat of Markov chains.

    Args:
        draws: The concatenated chains, with equal weights; shape (n, d).
        lengths: The draw count of each chain.
        names: The d parameter names.
        max_ess: An upper limit of the ESS.
    """
    half_length = lengths.min() // 2
    if half_length < MIN_DRAWS_PER_CHAIN:
        problem = f"A chain has only {lengths.min()} draws, too few to check convergence. Extend it, or omit it."
        return Diagnostics(math.nan, math.nan, 0, (problem,))
    # Longer chains are thinned, so that the halves of all chains have one length and still span their chains.
    offsets = np.cumsum(lengths) - lengths
    indices = offsets[:, None] + np.arange(2 * half_length) * lengths[:, None] // (2 * half_length)
    halves = draws[indices.reshape(-1, half_length)]
    rhat = compute_ess_and_rhat(halves, np.arange(len(halves)))[1]
    chain_count = len(lengths) if np.ptp(lengths) == 0 else 1
    ess = np.minimum(compute_min_ess(draws.reshape(chain_count, -1, len(names))), max_ess)

    problems = []
    if not ess.min() >= MIN_ESS:
        problems.append(
            f"{names[ess.argmin()]} has an ESS of {ess.min():,.0f}, and convergence requires {MIN_ESS}. "
            "Run the chains for longer."
        )
    if not rhat.max() <= MAX_RHAT:
        problems.append(
            f"{names[rhat.argmax()]} has a split R-hat of {rhat.max():.3f}, above {MAX_RHAT}: the chains, or their "
            "halves, disagree. Discard more burn-in, or run them for longer."
        )
    return Diagnostics(float(ess.min()), float(rhat.max()), 0, tuple(problems), (NO_SEARCH_NOTE,))


def diagnose_unordered_draws(points: Array, weights: Array, serial_indices: Array | None) -> Diagnostics:
    """Find an upper limit of the ESS of draws whose order is unknown.

    Args:
        points: Shape (n, d). Identical rows count as one, with the sum of their weights.
        weights: Positive, shape (n,).
        serial_indices: The rows of the equally weighted draws, if their order shows autocorrelation.
    """
    row_bytes = np.ascontiguousarray(points).view(np.dtype((np.void, points.shape[1] * points.itemsize))).ravel()
    # Independent draws of discrete parameters coincide.
    is_discrete = np.all(points == np.round(points))
    groups = np.arange(len(points)) if is_discrete else np.unique(row_bytes, return_inverse=True)[1]
    ess = compute_kish_ess(np.bincount(groups, weights / weights.max()))
    if serial_indices is not None:
        ess = float(np.fmin(ess, compute_min_ess(points[serial_indices][None]).min()))
    problem = f"The draws have an ESS of at most {ess:,.0f}, and estimates need {MIN_UNORDERED_ESS}. Draw more."
    problems = (problem,) if ess < MIN_UNORDERED_ESS else ()
    return Diagnostics(ess, math.nan, 0, problems, (UNKNOWN_ORDER_NOTE,), checked=False)


def is_serially_correlated(points: Array, weights: Array) -> bool:
    """Return whether consecutive rows of `points` (n, d) are correlated, other than by being sorted.

    A nested sampler's rows are independent, but they contract toward the mode, and their weights follow one curve.
    """
    from scipy.stats import rankdata

    if len(points) < 2 * MIN_DRAWS_PER_CHAIN:
        return False
    ranks = rankdata(points, axis=0)
    distances = np.abs(ranks - np.median(ranks[-len(ranks) // 10 :], axis=0)).sum(axis=1)  # from the last rows
    row_indices = np.arange(len(points))[:, None]
    trends = _correlate_columns(np.column_stack([distances, rankdata(weights)]), row_indices)
    is_sorted = np.ptp(weights) > 0 and np.abs(trends).max() > MAX_SORTED_TREND
    return not is_sorted and bool(_correlate_columns(ranks[1:], ranks[:-1]).max() > MIN_SERIAL_CORRELATION)


def _correlate_columns(first: Array, second: Array) -> Array:
    """Return the correlation of each pair of columns; 0 if one is constant."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return (first * second).sum(axis=0) / np.where(norms > 0, norms, 1)

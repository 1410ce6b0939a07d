"""Burn-in detection and convergence diagnostics for one emcee ensemble. Chains have shape (walker, step, d)."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mcbayes.numerics.arrays import Array

MIN_CHAIN_LENGTH = 50  # autocorrelation times, as emcee requires; a shorter chain underestimates them
MIN_ESS = 400  # Vehtari et al. (2021)
STEP_COUNT_MARGIN = 2.0  # heuristic: covers burn-in, the lower tail ESS and the error of the autocorrelation time
MIN_RESOLVED_LENGTH = 10  # autocorrelation times; in a shorter chain the ensemble may still be expanding
STRETCH_TIME_PER_DIMENSION = 12.0  # StretchMove on a Gaussian has autocorrelation time 29 at d=2 and 117 at d=10
MAX_TRANSIENT_SHIFT = 0.05  # heuristic, in standard deviations: the Monte Carlo error at MIN_ESS


def find_equilibration_step(chain: Array, log_density: Array) -> int:
    """Return the first step by which the ensemble's center, spread and log-density have crossed their late medians.

    Args:
        chain: Shape (walker, step, d).
        log_density: Shape (walker, step).
    """
    spread = np.abs(chain - np.median(chain, axis=0)).mean(axis=0)
    series = np.column_stack([chain.mean(axis=0), spread, np.median(log_density, axis=0), log_density.min(axis=0)])
    second_half = series[len(series) // 2 :]
    late_medians = np.sort(second_half, axis=0)[len(second_half) // 2]
    has_crossed = np.where(series[0] < late_medians, series >= late_medians, series <= late_medians)
    return int(has_crossed.argmax(axis=0).max())


def has_significant_transient(chain: Array, transient_length: int) -> bool:
    """Return whether the first `transient_length` steps shift a mean or standard deviation by MAX_TRANSIENT_SHIFT."""
    if transient_length <= 0:
        return False
    stationary = chain[:, transient_length:]
    origin, scale = stationary[0, 0], np.ptp(stationary, axis=(0, 1)) + np.finfo(float).tiny
    chain, stationary = (chain - origin) / scale, (stationary - origin) / scale
    shifts = [statistic(chain, axis=(0, 1)) - statistic(stationary, axis=(0, 1)) for statistic in (np.mean, np.std)]
    return bool(np.any(np.abs(shifts) > MAX_TRANSIENT_SHIFT * stationary.std(axis=(0, 1))))


def generate_chain_problems(
    chain: Array, log_density: Array, ess: Array, names: Sequence[str], burn_in: int
) -> Iterator[str]:
    """Yield a message for each failed convergence check.

    Args:
        chain: The steps after burn-in, shape (walker, step, d).
        log_density: Shape (walker, step).
        ess: Shape (d,); NaN if the chain is too short.
        names: The d parameter names.
        burn_in: The number of discarded steps.
    """
    walker_count, step_count, _ = chain.shape
    if excluded_count := int(np.sum(~np.isfinite(log_density).all(axis=1))):
        yield (
            f"{excluded_count} of {walker_count} walkers have no finite log-probability. "
            "Start them all inside the prior's support."
        )
    is_constant = np.ptp(chain, axis=1) == 0
    if stuck_count := int(is_constant.any(axis=1).sum()):
        yield (
            f"{stuck_count} of {walker_count} walkers never moved in {names[is_constant.sum(axis=0).argmax()]}. "
            "Start them at distinct points near the mode."
        )
    required_ess = max(MIN_CHAIN_LENGTH * walker_count, MIN_ESS)
    min_ess = ess.min()
    if np.isnan(min_ess):
        yield (
            f"{step_count} steps are too few to estimate the ESS. "
            f"Run at least {_recommend_step_count(chain, min_ess, burn_in):,} stored steps in total."
        )
    elif min_ess < required_ess:
        yield (
            f"{names[int(ess.argmin())]} has an ESS of {min_ess:,.0f}, or {min_ess / walker_count:.1f} per walker, and "
            f"convergence requires {required_ess:,}. Run at least {_recommend_step_count(chain, min_ess, burn_in):,} "
            "stored steps in total; if that does not help, the walkers are in separate modes."
        )


def _estimate_autocorrelation_time(chain: Array) -> float:
    """Extrapolate the longest autocorrelation time.

    Summed autocorrelations cannot exceed the chain's length. This fits exponential decay to the variogram, scaled by
    the variance over all walkers, at the lag where each parameter's autocorrelation first falls below 1/2.
    """
    ranges = np.ptp(chain, axis=(0, 1))
    scaled = ((chain - chain[0, 0]) / np.where(ranges > 0, ranges, 1))[:, :, ranges > 0]
    longest_time = 1.0
    for column in np.moveaxis(scaled, 2, 0):
        lag, autocorrelation_time = 1, 1.0
        while lag < column.shape[1]:
            correlation = 1 - np.mean((column[:, lag:] - column[:, :-lag]) ** 2) / (2 * column.var())
            if 0 < correlation < 1:
                autocorrelation_time = -2 * lag / math.log(correlation)
            if correlation < 0.5:
                break
            lag *= 2
        longest_time = max(longest_time, autocorrelation_time)
    return longest_time


def _recommend_step_count(chain: Array, min_ess: float, burn_in: int) -> int:
    """Return the total number of stored steps that should reach the ESS thresholds, to two significant digits."""
    walker_count, step_count, dimension = chain.shape
    autocorrelation_time = float(np.fmax(_estimate_autocorrelation_time(chain), walker_count * step_count / min_ess))
    if step_count < MIN_RESOLVED_LENGTH * autocorrelation_time:
        autocorrelation_time = max(autocorrelation_time, STRETCH_TIME_PER_DIMENSION * dimension)
    required_length = max(MIN_CHAIN_LENGTH, MIN_ESS / walker_count)
    total = burn_in + STEP_COUNT_MARGIN * required_length * autocorrelation_time
    return int(float(f"{total:.2g}"))

"""Quantile residuals (normal scores) for every kind of data, and the test statistics computed from them."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtri, ndtri_exp

from mcbayes.likelihoods import Censored, Normal
from mcbayes.likelihoods.arguments import ParameterValues, count_parameter_sets, iterate_chunks, select_parameter_sets
from mcbayes.numerics.arrays import Array

MAX_SCORE = 1e100  # replaces the infinite score of an impossible datum; its square is finite
MIN_SUM_OF_SQUARES = 1e-300  # avoids 0 / 0
MIN_RESOLVED_LOG_TAIL = -25  # below it, subtracting 1 from the sum of both tails leaves only rounding error

# Histogram heuristics.
MAX_POOLED_VALUES_PER_SET = 1000  # simulated values that determine the range
MIN_TAIL_FRACTION = 1e-4  # of the simulated values, outside the range at each end
MAX_INTERQUARTILE_RANGES = 12  # beyond the quartiles, which limits the range of heavy tails
MIN_SAMPLE_SIZE = 10  # assumed in choosing the bins
BIN_COUNT_FACTOR, BIN_COUNT_EXPONENT = 2.5, 0.4  # the n^(2/5) rule for chi-squared tests
BIN_COUNT_BOUNDS = (6, 100)


@lru_cache(maxsize=1)  # reused for every batch of draws
def _compute_normal_quantiles(size: int) -> Array:
    return ndtri((np.arange(size) + 0.5) / size)


# Each maps normal scores of shape (n, data), in the order of x, to n values that are large for a poor fit.
STATISTICS: dict[str, Callable[[Array], Array]] = {
    "misfit": lambda z: np.sum(z**2, axis=1),
    "outlier": lambda z: np.abs(z).max(axis=1),
    "trend": lambda z: np.sum(z[:, 1:] * z[:, :-1], axis=1) / np.maximum(np.sum(z**2, axis=1), MIN_SUM_OF_SQUARES),
    "shape": lambda z: np.sum((np.sort(z) - _compute_normal_quantiles(z.shape[1])) ** 2, axis=1),
}


class Histograms(NamedTuple):
    """Bin edges (bins + 1,), and the observed (bins,) and simulated (n, bins) counts."""

    edges: Array
    observed: Array
    simulated: Array


def iterate_score_batches(
    likelihood: Any, data_sets: Any, values: ParameterValues, batches: list[ParameterValues]
) -> Iterator[tuple[Array, ...]]:
    """Yield the normal scores of the observed and of the simulated data, in the order of x.

    Args:
        likelihood: One term of a built-in likelihood. Events are binned first.
        data_sets: One simulated data set for each parameter set; an iterable that can be read repeatedly.
        values: The parameter sets.
        batches: `values` in consecutive chunks. One pair of arrays is yielded for each.
    """
    if likelihood.kind == "events":
        _, observed, simulated = compute_histograms(likelihood, data_sets)
        scores = np.broadcast_arrays(compute_bin_scores(observed, simulated), compute_bin_scores(simulated, simulated))
        split_indices = np.cumsum([count_parameter_sets(batch) for batch in batches])[:-1]
        yield from zip(*(np.split(array, split_indices) for array in scores), strict=True)
        return
    order, iterator = _get_trend_order(likelihood, values), iter(data_sets)
    for batch in batches:
        simulated = np.array(list(islice(iterator, count_parameter_sets(batch))))
        yield tuple(
            compute_normal_scores(likelihood, batch, data)[:, order] for data in (likelihood.observed, simulated)
        )


def compute_normal_scores(likelihood: Any, values: ParameterValues, data: Array) -> Array:
    """Convert each datum's tail probability to a standard normal deviate. Correlated errors are whitened.

    Args:
        likelihood: One term of a built-in likelihood.
        values: n parameter sets.
        data: One data set, shape (data,), or one for each parameter set, shape (n, data).

    Returns:
        Finite scores, shape (n, data).
    """
    data = np.broadcast_to(data, (count_parameter_sets(values), likelihood.observed.size))
    chunks = list(iterate_chunks(values, likelihood.width))
    data_chunks = np.split(data, np.cumsum([count_parameter_sets(chunk) for chunk in chunks])[:-1])
    with np.errstate(all="ignore"):
        scores = [_compute_chunk_scores(likelihood, *pair) for pair in zip(chunks, data_chunks, strict=True)]
    return np.nan_to_num(np.vstack(scores), posinf=MAX_SCORE, neginf=-MAX_SCORE)


def _compute_chunk_scores(likelihood: Any, values: ParameterValues, data: Array) -> Array:
    if isinstance(likelihood, Censored):  # a censored value is scored at the median of its tail
        distribution = likelihood.uncensored.build_distribution(values)
        scores = _compute_chunk_scores(likelihood.uncensored, values, data)
        floor_scores = ndtri_exp(distribution.compute_log_tail(data, True) - np.log(2))
        ceiling_scores = -ndtri_exp(distribution.compute_log_tail(data, False) - np.log(2))
        return np.select([data >= likelihood.ceiling, data <= likelihood.floor], [ceiling_scores, floor_scores], scores)
    if isinstance(likelihood, Normal) and not likelihood.is_independent:
        correlated: Any = likelihood.build_distribution(values)
        return correlated.factor.whiten(data - correlated.location)
    if isinstance(likelihood, Normal) or not likelihood.has_tails:
        return (data - likelihood.expected(values)) / likelihood.spread(values)
    distribution = likelihood.build_distribution(values)
    log_lower, log_upper = distribution.compute_log_tail(data, True), distribution.compute_log_tail(data, False)
    if likelihood.kind != "counts":
        return _convert_tails_to_scores(log_lower, log_upper)
    log_pmf = distribution.logpdf(data) if likelihood.is_independent else _compute_log_pmf(log_lower, log_upper)
    return _convert_tails_to_scores(log_lower, log_upper, log_pmf)


def _compute_log_pmf(log_lower: Array, log_upper: Array) -> Array:
    """Return the log-probability of a count from those of its two tails, which both include it."""
    smaller, larger = np.minimum(log_lower, log_upper), np.maximum(log_lower, log_upper)
    return np.where(smaller < MIN_RESOLVED_LOG_TAIL, smaller, np.log(np.exp(smaller) + np.expm1(larger)))


def _convert_tails_to_scores(log_lower: Array, log_upper: Array, log_pmf: Array | None = None) -> Array:
    """Return the normal score of the smaller tail; with `log_pmf`, of the mid-p value."""
    log_tail = np.minimum(log_lower, log_upper)
    if log_pmf is not None:
        log_tail = log_tail + np.log1p(-0.5 * np.exp(np.fmin(log_pmf - log_tail, 0)))
    return np.where(log_lower < log_upper, 1, -1) * ndtri_exp(log_tail)


def is_iid_sample(likelihood: Any, values: ParameterValues) -> bool:
    """Return whether there are several uncensored data, independent and identically distributed."""
    is_plain = likelihood.x is None and likelihood.upper is None and likelihood.is_independent and likelihood.has_tails
    if not is_plain or likelihood.observed.size < 2:
        return False
    with np.errstate(all="ignore"):
        distribution = likelihood.build_distribution(select_parameter_sets(values, [0]))
        return distribution.logpdf(likelihood.observed[:1].copy()).size == 1


def _get_trend_order(likelihood: Any, values: ParameterValues) -> Array | slice:
    """Return the order of the data for the trend test: by x, or as given. A sorted i.i.d. sample is shuffled."""
    if np.ndim(likelihood.x) == 1:
        return np.argsort(likelihood.x, kind="stable")
    steps = np.diff(likelihood.observed)
    if (np.all(steps >= 0) or np.all(steps <= 0)) and is_iid_sample(likelihood, values):
        return np.random.default_rng(0).permutation(likelihood.observed.size)
    return slice(None)


def compute_histograms(likelihood: Any, data_sets: Any) -> Histograms:
    """Bin the observed and simulated data. The first and last bins include the overflow.

    Args:
        likelihood: One term of a built-in likelihood.
        data_sets: The simulated data; an iterable that can be read twice. They alone determine the bins, so that the
            observed data are exchangeable with them.
    """
    edges = _choose_bin_edges(likelihood, data_sets)

    def count_per_bin(data: Array) -> Array:
        return np.bincount(np.searchsorted(edges[1:-1], data, side="right"), minlength=len(edges) - 1)

    return Histograms(edges, count_per_bin(likelihood.observed), np.array([count_per_bin(data) for data in data_sets]))


def _choose_bin_edges(likelihood: Any, data_sets: Any) -> Array:
    sizes, subsets = zip(*((len(data), data[:MAX_POOLED_VALUES_PER_SET].copy()) for data in data_sets), strict=True)
    sample_size = max(float(np.mean(sizes)), MIN_SAMPLE_SIZE)
    pooled = np.concatenate(subsets)
    tail_fraction = max(0.5 / sample_size, MIN_TAIL_FRACTION)
    levels = [tail_fraction, 0.25, 0.75, 1 - tail_fraction]
    low, lower_quartile, upper_quartile, high = np.quantile(pooled if pooled.size else [0], levels).tolist()
    if max_distance := MAX_INTERQUARTILE_RANGES * (upper_quartile - lower_quartile):
        low, high = max(low, lower_quartile - max_distance), min(high, upper_quartile + max_distance)
    window_low, window_high = getattr(likelihood, "window", (-np.inf, np.inf))
    width = high - low or np.inf
    low = window_low if low - window_low < width else low
    high = window_high if window_high - high < width else high
    bin_count = int(np.clip(BIN_COUNT_FACTOR * sample_size**BIN_COUNT_EXPONENT, *BIN_COUNT_BOUNDS))
    if likelihood.kind != "counts":
        return np.histogram_bin_edges([], bin_count, (low, high))
    bin_width = np.ceil((high - low + 1) / bin_count)
    return np.arange(np.floor(low), np.ceil(high) + bin_width + 1, bin_width) - 0.5


def compute_bin_scores(counts: Array, simulated: Array) -> Array:
    """Return the normal scores of bin counts, under Poisson distributions with the means of `simulated` (n, bins)."""
    poisson = stats.poisson(np.maximum(simulated.mean(axis=0), 0.5 / len(simulated)))
    with np.errstate(all="ignore"):
        scores = _convert_tails_to_scores(poisson.logcdf(counts), poisson.logsf(counts - 1), poisson.logpmf(counts))
    return np.where(np.isfinite(scores), scores, (counts - poisson.mean()) / poisson.std())
